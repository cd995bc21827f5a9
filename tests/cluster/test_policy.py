"""The policy and WATCH_NAMESPACE hold for every kind of parent."""

import json

import pytest

from ophooks.base import metadata_keys
from tests.cluster.stack import NO_POLLING
from tests.cluster.strategies import server_side_only
from tests.cluster.tenant import ITEM
from tests.support.api import data
from tests.support.waiting import eventually

pytestmark = pytest.mark.usefixtures("generators")

NAMES = ("item", "shaped", "generated", "annotated", "filled")


def ask_in_every_way(tenant):
    reference = {"key": f"op://{tenant.vault}/db/key"}
    tenant.ask("item", "db")
    tenant.api.create(ITEM, "shaped", spec={"data": reference})
    tenant.api.create("StringSecret", "generated", spec={"templates": reference})
    tenant.run("Deployment", "web", tenant.asking("db", "annotated"), replicas=0)
    annotations = {metadata_keys.ITEM_PATH: tenant.path("db")}
    tenant.api.create("Secret", "filled", metadata={"annotations": annotations})


def values(tenant):
    return {one["metadata"]["name"]: data(one) for one in tenant.api.list("Secret")}


def all_are_denied(tenant, ready):
    for name, kind in [("item", ITEM), ("shaped", ITEM), ("generated", "StringSecret")]:
        tenant.status(name, ready, "PolicyDenied", kind)
    for name in ("web", "filled"):
        eventually(lambda name=name: "PolicyDenied" in str(tenant.events(name)))


@server_side_only
def test_a_rule_is_given_withdrawn_and_given_again(tenant, tmp_path):
    def allow(*vaults):
        rules = [{"namespaces": ["test-*"], "vaults": vaults}]
        (tmp_path / "next").write_text(json.dumps({"rules": rules}))
        (tmp_path / "next").replace(tmp_path / "policy.yaml")

    allow("Another")
    tenant.stack.serve(POLICY_FILE=str(tmp_path / "policy.yaml"), **NO_POLLING)
    item_id = tenant.store("db", {"key": "1"})
    ask_in_every_way(tenant)
    all_are_denied(tenant, "False")
    assert values(tenant) == {"filled": {}}
    assert tenant.connect.count(about=tenant.vault) == 0

    allow(tenant.namespace)
    eventually(lambda: values(tenant) == {name: {"key": "1"} for name in NAMES})
    allow()
    tenant.account.edit(item_id, {"key": "2"})
    all_are_denied(tenant, "True")
    tenant.resynced("web")
    assert values(tenant) == {name: {"key": "1"} for name in NAMES}

    allow(tenant.vault)
    eventually(lambda: values(tenant) == {name: {"key": "2"} for name in NAMES})


@server_side_only
@pytest.mark.settings(WATCH_NAMESPACE="elsewhere")
def test_no_parent_outside_watch_namespace_gets_a_write(tenant):
    tenant.store("db", {"key": "1"})
    ask_in_every_way(tenant)
    for name in ("item", "shaped", "generated", "web", "filled"):
        eventually(lambda name=name: tenant.calls(name))
    assert tenant.settled() == []
    assert tenant.connect.count(about=tenant.vault) == 0
