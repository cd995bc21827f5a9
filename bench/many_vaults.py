"""Many vaults in use, each with one Secret: the cost at rest, and then rotations."""

import random
import time

from bench import scenarios
from bench.rig import Arrivals

VAULTS = 200
ITEMS_PER_VAULT = 250
IDLE_SECONDS = 30
ROTATIONS = 8


def measure(rig):
    ids = []
    for number in range(VAULTS):
        vault = rig.account.add_vault(f"vault-{number}")
        titles = (f"item-{index}" for index in range(ITEMS_PER_VAULT))
        added = [rig.account.add_item(vault, title, {"password": "first"}) for title in titles]
        ids.append(added[0])
    secrets = Arrivals(rig.api, "Secret", scenarios.password)

    def ask(name):
        rig.api.create("OnePasswordItem", name, spec={"itemPath": f"vaults/{name}/items/item-0"})

    rig.create_all(ask, [f"vault-{number}" for number in range(VAULTS)])
    secrets.wait("first", VAULTS)
    # A new vault has the watch look at every Secret now, and not within 30 s.
    rig.account.add_vault("unused")
    time.sleep(6)
    rig.wait_until_idle()

    writes = len(rig.plane.writes())
    lists, cpu, began = rig.connect.count("items"), rig.cpu_seconds(), time.monotonic()
    time.sleep(IDLE_SECONDS)
    lists, took = rig.connect.count("items") - lists, time.monotonic() - began
    figures = {
        "idle seconds": IDLE_SECONDS,
        "replica cpu": (rig.cpu_seconds()["replica"] - cpu["replica"]) * 100 / took,
        "lists a vault": lists / VAULTS * 30 / took,
        "idle writes": len(rig.plane.writes()) - writes,
    }
    delays, fetches = scenarios.rotate(rig, secrets, random.Random(1).sample(ids, ROTATIONS))
    figures |= {"rotation": scenarios.spread(delays), "rotation fetches": fetches}
    return figures | {"memory": rig.resident_mib(), "failed calls": rig.failed_hook_calls()}
