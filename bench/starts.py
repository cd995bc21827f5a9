"""A rotation while Metacontroller starts, which queues every parent as a cache flush does."""

import time

from bench import scenarios
from bench.rig import Arrivals
from ophooks.sync.retries import LONGEST_POSTPONEMENT
from tests.support.waiting import eventually

PAUSE_SECONDS = 7


def measure(rig, count, is_cold):
    """With `is_cold` the replica starts too, and has nothing in memory."""
    secrets = Arrivals(rig.api, "Secret", scenarios.password)
    _, ids = scenarios.fill(rig, secrets, count)
    rig.wait_until_idle()
    rig.plane.stop("metacontroller")
    if is_cold:
        rig.start_replica()
    rig.connect.requests.clear()
    syncs = rig.syncs()
    rig.start_metacontroller()
    eventually(lambda: rig.syncs() > syncs + 20)
    # The queue is in no order that we know, so items from all over it rotate.
    rotated, delays = list(ids.values())[:: count // 10], {}
    # The later rotations meet the syncs that were postponed.
    for value in ("at once", "later", "last"):
        began = time.monotonic()
        for item_id in rotated:
            rig.account.edit(item_id, {"password": value})
        secrets.wait(value, len(rotated))
        delays[value] = [at - began for at in secrets.seen[value].values()]
        time.sleep(PAUSE_SECONDS)
    eventually(lambda: rig.syncs() > syncs + count, timeout=900)
    time.sleep(LONGEST_POSTPONEMENT)
    rig.wait_until_idle()
    return {
        "rotation": scenarios.spread(delays["at once"]),
        "later rotation": scenarios.spread(delays["later"] + delays["last"]),
        "needless fetches": rig.connect.count("item") - len(delays) * len(rotated),
        "failed calls": rig.failed_hook_calls(),
    }
