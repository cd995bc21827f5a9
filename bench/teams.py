"""Many tokens, and what one tenant's load or one crowded Secret costs."""

import json
import random
import time

from bench import scenarios
from bench.rig import Arrivals
from ophooks.base import metadata_keys
from tests.support.account import Account
from tests.support.api import data
from tests.support.connect import ConnectStandIn, Fault

TOKENS = 50
IDLE_SECONDS = 30
ROTATIONS = 8
HASHING_MANIFESTS, HASHES = 60, 16
WRITERS = 40


def many_tokens(rig, items_each):
    """Each team has a Connect server of its own. The first one hangs during the rotations."""
    servers, ids, rules = {}, {}, []
    for team in (f"team-{number}" for number in range(TOKENS)):
        connect = servers[team] = ConnectStandIn(Account(), f"token-of-{team}")
        connect.server.start()
        rig.exits.callback(connect.server.stop)
        rig.exits.callback(connect.behave)
        vault = connect.account.add_vault("Team")
        for title in (f"{team}-{number}" for number in range(items_each)):
            ids[title] = team, connect.account.add_item(vault, title, {"password": "first"})
        (rig.team_tokens / team).write_text(connect.token)
        rules.append(
            {
                "namespaces": [team],
                "vaults": ["*"],
                "token": team,
                "connectHost": connect.server.url,
            }
        )
        rig.plane.api.create("Namespace", team)
    rig.policy.write_text(json.dumps({"rules": rules}))
    secrets = Arrivals(rig.plane.api, "Secret", scenarios.password)

    def ask(title):
        spec = {"itemPath": f"vaults/Team/items/{title}"}
        rig.api.within(ids[title][0]).create("OnePasswordItem", title, spec=spec)

    def requests():
        return sum(connect.count() for connect in servers.values())

    def rotate(title, password):
        team, item_id = ids[title]
        servers[team].account.edit(item_id, {"password": password})

    began = time.monotonic()
    rig.create_all(ask, ids)
    figures = {"first sync": secrets.wait("first", len(ids)) - began}
    rig.wait_until_idle()
    before, idle = requests(), scenarios.idle(rig, IDLE_SECONDS)
    figures |= idle | {"idle requests": (requests() - before) * 60 / IDLE_SECONDS}
    servers["team-0"].misbehave(Fault("hang"))
    others = random.Random(1).sample(list(ids)[items_each:], ROTATIONS)
    figures["rotation"] = scenarios.spread(scenarios.delays(rig, secrets, others, rotate))
    return figures | {"memory": rig.resident_mib(), "failed calls": rig.failed_hook_calls()}


def many_hashes(rig):
    """One namespace asks for about a thousand bcrypt hashes, while another's item rotates."""
    secrets = Arrivals(rig.api, "Secret", scenarios.password)
    scenarios.warm_up(rig, secrets)
    ids = scenarios.store(rig, ROTATIONS)
    rig.create_all(lambda title: scenarios.ask(rig, title), ids)
    secrets.wait("first", len(ids))
    rig.plane.api.create("Namespace", "greedy")
    greedy = rig.api.within("greedy")
    hashed = Arrivals(greedy, "Secret", lambda _: "made")
    hashes = {f"hash-{number}": "{{ password | bcrypt }}" for number in range(HASHES)}
    began = time.monotonic()
    for number in range(HASHING_MANIFESTS):
        spec = {"itemPath": "vaults/Bench/items/warm-up", "data": hashes}
        greedy.create("OnePasswordItem", f"hashes-{number}", spec=spec)
    return {
        "rotation": scenarios.spread(scenarios.rotate(rig, secrets, list(ids.values()))[0]),
        "first sync": hashed.wait("made", HASHING_MANIFESTS) - began,
        "failed calls": rig.failed_hook_calls(),
    }


def many_writers(rig):
    """Manifests merge one item into one Secret, which a Deployment reads."""
    secrets = Arrivals(rig.api, "Secret", _common_value)
    workloads = Arrivals(rig.api, "Deployment", scenarios.restart_state)
    item_id = rig.account.add_item(rig.vault, "shared", {"password": "first"})
    rig.api.create("Secret", "app", metadata={"annotations": {metadata_keys.ALLOW_MERGE: "true"}})
    for key in (f"key-{number}" for number in range(WRITERS)):
        spec = {"itemPath": "vaults/Bench/items/shared", "data": {key: "{{ password }}"}}
        rig.api.create(
            "OnePasswordItem", key, spec=spec | {"secret": {"name": "app", "mode": "Merge"}}
        )
    secrets.wait("first", 1)
    scenarios.deploy(rig, "app")
    workloads.wait("has baseline", 1)
    rig.wait_until_idle()
    began, cpu = time.monotonic(), rig.cpu_seconds()
    rig.account.edit(item_id, {"password": "second"})
    took = secrets.wait("second", 1) - began
    workloads.wait("restarted", 1)
    spent = rig.cpu_seconds(since=cpu)
    time.sleep(15)
    return {
        "rotation to keys": took,
        "restart cpu": spent,
        "extra restarts": scenarios.extra_restarts(rig),
        "warnings": sum(event["type"] == "Warning" for event in rig.api.list("Event")),
    }


def _common_value(secret):
    values = list(data(secret).values())
    return values[0] if values == values[:1] * WRITERS and values else ""
