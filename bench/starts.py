"""A rotation while Metacontroller starts, which queues every parent as a cache flush does."""

import time

from bench import scenarios
from bench.rig import Arrivals
from tests.support.waiting import eventually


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
    rotated = list(ids.values())[:: count // 10]
    began = time.monotonic()
    for item_id in rotated:
        rig.account.edit(item_id, {"password": "second"})
    secrets.wait("second", len(rotated))
    delays = [at - began for at in secrets.seen["second"].values()]
    eventually(lambda: rig.syncs() > syncs + count, timeout=900)
    rig.wait_until_idle()
    return {
        "rotation": scenarios.spread(delays),
        "needless fetches": rig.connect.count("item") - len(rotated),
        "failed calls": rig.failed_hook_calls(),
    }
