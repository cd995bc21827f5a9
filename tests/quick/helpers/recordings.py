"""Requests of the real Metacontroller, as tests/cluster/record.py saved them."""

import json
from pathlib import Path

from tests.support import account

STRATEGIES = ("server-side-apply", "dynamic-apply")
NAMES = ("first-sync", "steady", "migration", "deletion", "workload", "plain-secret")


def load(strategy, name):
    """Return a `request`, and the `secret` that the API server had at that moment."""
    return json.loads((Path(__file__).parent / f"recorded/{strategy}/{name}.json").read_text())


def restore(hooks, strategy, name):
    """Put the cluster and 1Password as they were for a request, and return the request."""
    recording = load(strategy, name)
    hooks.account = hooks.connect.account = account.sample()
    hooks.metacontroller.strategy = strategy
    parent = recording["request"].get("parent") or recording["request"]["object"]
    for raw in filter(None, (parent, recording["secret"])):
        hooks.cluster.restore(raw)
    return recording["request"]
