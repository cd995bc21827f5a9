"""The gauges that are computed when /metrics is read."""

from dataclasses import dataclass

from prometheus_client import REGISTRY
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector, CollectorRegistry

from ophooks.base.problems import Reason
from ophooks.onepassword import fetcher
from ophooks.sync.context import Context
from ophooks.sync.retries import Labels
from ophooks.watch.hook import Watcher

_HEALTH_SECONDS = 59.0  # Where the watch has not asked, every second scrape at 30 s does.
_OBJECT = ("uid", "namespace", "kind")
_GAUGES = {
    "objects_not_synced": (
        Labels._fields,
        "Objects whose last sync on this replica met a problem. Count each uid once.",
    ),
    "watch_age_seconds": (
        ("token",),
        "The time since this replica's last good watch with a token, or +Inf if it has had none.",
    ),
    "connect_healthy": (("part", "token"), "Whether Connect's /health reports a part as healthy."),
    "restarts_waiting": (
        _OBJECT,
        "Workloads whose restart waits for a window, its turn or a backoff. Count each uid once.",
    ),
    "restarts_failed": (_OBJECT, "Workloads whose last restart has failed. Count each uid once."),
    "secrets_not_pushed": (
        ("uid", "namespace", "reason"),
        "Pushed Secrets whose item lacks their values. Count each uid once.",
    ),
    "expiry_timestamp_seconds": (
        _OBJECT,
        "When the first certificate or item in an object's Secrets expires, in Unix time.",
    ),
}


def registry(context: Context) -> CollectorRegistry:
    """Return all that /metrics serves: these gauges, and the metrics of `ophooks.metrics`."""
    context.singleton(Watcher, context)  # Logs a policy with no rules at the start.
    combined = CollectorRegistry(auto_describe=True)  # `?name[]=` needs to know the names.
    combined.register(REGISTRY)
    combined.register(_Gauges(context))
    return combined


@dataclass(eq=False)
class _Gauges(Collector):
    context: Context

    def describe(self) -> list[GaugeMetricFamily]:
        """Return the gauges without samples, so that registering them does not ask Connect."""
        return [
            GaugeMetricFamily(f"ophooks_{name}", text, labels=labels)
            for name, (labels, text) in _GAUGES.items()
        ]

    def collect(self) -> list[GaugeMetricFamily]:
        context, gauges = self.context, dict(zip(_GAUGES, self.describe(), strict=True))

        def count(name: str, labels: Labels, number: int) -> None:
            gauges[name].add_metric([getattr(labels, label) for label in _GAUGES[name][0]], number)

        for labels, number in context.unsynced.counts().items():
            count("objects_not_synced", labels, number)
        for labels, number in context.unpushed.counts().items():
            count("secrets_not_pushed", labels, number)
        for labels, number in context.deferred_restarts.counts().items():
            has_failed = labels.reason == Reason.RESTART_FAILED
            count("restarts_failed" if has_failed else "restarts_waiting", labels, number)
        for names, at in context.expiries.soonest().items():
            gauges["expiry_timestamp_seconds"].add_metric(names, at.timestamp())
        tokens = context.singleton(Watcher, context).current_tokens()
        # A token that rules send to several servers has the worst age and health.
        oldest_last = sorted(tokens, key=lambda token: token.last_good, reverse=True)
        last_good = {token.connection.label: token.last_good for token in oldest_last}
        for label, moment in last_good.items():
            gauges["watch_age_seconds"].add_metric([label], context.clock() - moment)
        for token in tokens:  # Ask all servers at once, and wait no longer than a hook would.
            with fetcher.ahead():
                token.catalog.health(_HEALTH_SECONDS)
        health: dict[tuple[str, str], bool] = {}
        with context.connections.for_one_call():
            for token in tokens:
                for part, is_healthy in token.catalog.health(_HEALTH_SECONDS).items():
                    key = part, token.connection.label
                    health[key] = is_healthy and health.get(key, True)
        for key, is_healthy in health.items():
            gauges["connect_healthy"].add_metric(key, is_healthy)
        return list(gauges.values())
