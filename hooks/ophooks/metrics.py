"""What /metrics counts. A replica is one worker process, so its figures are in one place.

A label's value is a fixed word or a token's name, and never comes from a tenant. The install's own
token has an empty name, which Prometheus takes for no label. Prometheus cannot see the step from
no series to 1, so a series whose first step matters starts at 0.
"""

from prometheus_client import Counter, Gauge, Histogram, disable_created_metrics

from ophooks.base.problems import Reason
from ophooks.version import VERSION

disable_created_metrics()  # type: ignore[no-untyped-call]

Gauge("ophooks_build_info", "Always 1.", ["version"]).labels(VERSION).set(1)
SYNCS = Counter("ophooks_syncs_total", "Hook calls.", ["route", "outcome", "reason"])
SYNC_SECONDS = Histogram(
    "ophooks_sync_duration_seconds",
    "The time that a hook call took.",
    ["route"],
    # A hook waits 2 s for 1Password at most, and Metacontroller waits 10 s for the hook.
    buckets=(0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10),
)
WARNINGS = Counter(
    "ophooks_warnings_total",
    "Warning Events, counted at each sync that meets one.",
    ["reason"],
)
REQUESTS = Counter(
    "ophooks_onepassword_requests_total",
    "Finished requests to 1Password.",
    ["request", "outcome", "token"],
)
CACHE_HITS = Counter(
    "ophooks_cache_hits_total", "Requests to 1Password that the cache saved.", ["request", "token"]
)
RESTARTS = Counter("ophooks_restarts_total", "Restarts of workloads.")
LIST_CACHE_USAGE = Gauge(
    "ophooks_list_cache_usage_ratio",
    "The share of the cache of lists that the vaults in use need. Above 1 they do not fit.",
)

# The last two come only once for each occasion.
for _reason in (*map(str, Reason), "OldSecretKept", "ValuesReplaced"):
    WARNINGS.labels(_reason)


def add_token(label: str) -> None:
    for kind in ("vaults", "items", "item", "file", "health"):
        REQUESTS.labels(kind, "ok", label)
        CACHE_HITS.labels(kind, label)
