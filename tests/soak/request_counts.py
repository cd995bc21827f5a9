"""What the syncs may cost in requests.

Replicas serve many syncs at once from one cache, so a request has no one sync. The requests of each
stretch of time are held against the syncs of that stretch. The watch's calls count as syncs.
"""

from collections import Counter

from tests.soak.history import OPHOOKS, Violation

WINDOW_SECONDS = 20
CEILINGS = {"Connect": 1, "the API server": 3}
# Fewer count as so many: one call of the watch may nudge many Secrets, or follow a cold start.
MIN_SYNCS = 50
# For the policy's selectors, each of the two replicas reads a Namespace every 5 s at most. That
# cost follows the time, and not the syncs.
LABEL_READS = 2 * WINDOW_SECONDS // 5


def too_many(history):
    for target, rate in worst(history).items():
        if rate > CEILINGS[target]:
            what = f"{rate} requests a sync, and the ceiling is {CEILINGS[target]}"
            yield Violation("too many requests", target, what)


def worst(history):
    """Return each target's requests a sync, in the stretch that had the most."""
    syncs = _by_window(call.began for call in history.hook_calls)
    # A staged restart also reads the workload's ReplicaSets and pods, and its group's Lease.
    staged = _by_window(call.began for call in history.hook_calls if call.is_staged)
    counted = {"Connect": syncs, "the API server": syncs + staged}
    requests = {"Connect": history.connect_requests, "the API server": _api_times(history)}
    return {
        target: max(
            (
                round(count / max(counted[target][window], MIN_SYNCS), 2)
                for window, count in _by_window(times).items()
            ),
            default=0,
        )
        for target, times in requests.items()
    }


def _api_times(history):
    reads = Counter()
    for request in (one for one in history.api_requests if one.client == OPHOOKS):
        if (request.verb, request.resource) == ("get", "namespaces"):
            reads[key := (request.name, request.seconds // WINDOW_SECONDS)] += 1
            if reads[key] <= LABEL_READS:
                continue
        yield request.seconds


def _by_window(times):
    return Counter(seconds // WINDOW_SECONDS for seconds in times)
