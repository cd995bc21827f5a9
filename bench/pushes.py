"""Secrets that are pushed to one vault: their first writes, and a change to one of them."""

import time

from bench import scenarios
from ophooks.base.metadata_keys import PUSH_TO
from tests.support.api import encode
from tests.support.waiting import eventually

SETTINGS = {"ALLOW_WRITES": "true"}
CHANGES = 5
COUNT = 16
CONFLICT_SECONDS = 0.5  # For this long after a write, another to its vault is refused.


def measure(rig, count):
    rig.account.add_item(rig.vault, "Something else", {"password": "first"})
    rig.account.busy_for = CONFLICT_SECONDS
    names, writes = [f"pushed-{number}" for number in range(count)], rig.account.writes

    def add(name):
        metadata = {"annotations": {PUSH_TO: f"vaults/Bench/items/{name}"}}
        rig.api.create("Secret", name, metadata=metadata, data=encode({"key": "first"}))

    rig.wait_until_idle()
    began = time.monotonic()
    rig.create_all(add, names)
    eventually(lambda: len(writes) >= count, timeout=600)
    took, delays = time.monotonic() - began, []
    for number, name in enumerate(names[:CHANGES], count + 1):
        rig.wait_until_idle()
        began = time.monotonic()
        rig.api.patch("Secret", name, data=encode({"key": "second"}))
        eventually(lambda number=number: len(writes) >= number)
        delays.append(time.monotonic() - began)
    rig.wait_until_idle()
    return {
        "all pushed": took,
        "change to item": scenarios.spread(delays),
        "extra writes": len(writes) - count - len(delays),
        "conflicts": rig.account.conflicts,
        "failed calls": rig.failed_hook_calls(),
    }
