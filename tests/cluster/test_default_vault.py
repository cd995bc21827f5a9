"""Two namespaces share their manifests, and the policy gives each its own vault."""

import json

import pytest

from ophooks.base.metadata_keys import ACCEPT_VAULT, ITEM_NAME, ITEM_PATH, PUSH_TO
from tests.cluster.stack import NO_POLLING
from tests.cluster.strategies import server_side_only
from tests.cluster.tenant import ITEM, Tenant
from tests.support.api import data
from tests.support.waiting import eventually

DB, HELD = "vaults/./items/db", "DefaultVaultChanged"


def apply_manifests(tenant):
    tenant.api.create(ITEM, "item", spec={"itemPath": DB})
    tenant.run("Pod", "pod", {ITEM_PATH: DB, ITEM_NAME: "annotated"})
    store = {"itemPath": "vaults/./items/stored"}
    tenant.api.create(
        "StringSecret", "stored", spec={"fields": [{"fieldName": "key"}], "store": store}
    )
    pushed = {"annotations": {PUSH_TO: "vaults/./items/pushed"}}
    tenant.api.create("Secret", "pushed", metadata=pushed, stringData={"key": tenant.namespace})


def vault_values(tenant):
    items = (
        item for item in list(tenant.account.items.values()) if item["vault"]["id"] == tenant.vault
    )
    fields = ((item["title"], field) for item in items for field in item["fields"])
    return {title: field["value"] for title, field in fields if field["label"] == "key"}


@server_side_only
@pytest.mark.usefixtures("generators")
def test_each_namespace_has_its_own_values_and_a_changed_default_holds_them(tenant, tmp_path):
    def set_defaults(*pairs):
        rules = [
            {
                "namespaces": [reader.namespace],
                "vaults": ["*"],
                "write": True,
                "defaultVault": owner.namespace,
            }
            for reader, owner in pairs
        ]
        (tmp_path / "next").write_text(json.dumps({"rules": rules}))
        (tmp_path / "next").replace(tmp_path / "policy.yaml")

    def has_own_values(each):
        each.status("stored", "True", "Synced", "StringSecret")
        own = {
            "db": each.namespace,
            "pushed": each.namespace,
            "stored": data(each.secret("stored"))["key"],
        }
        for name in "item", "annotated":
            each.holds(name, {"key": each.namespace})
        return eventually(lambda: vault_values(each) == own)

    production, staging = tenant, Tenant(tenant.stack)
    set_defaults((production, production), (staging, staging))
    policy = {"POLICY_FILE": str(tmp_path / "policy.yaml")}
    tenant.stack.serve(ALLOW_WRITES="true", MAX_READ_LAG="1", **policy, **NO_POLLING)
    try:
        for each in production, staging:
            each.store("db", {"key": each.namespace})
            apply_manifests(each)
        assert all(map(has_own_values, (production, staging)))

        # Nothing polls, so it is the watch that notices the policy.
        set_defaults((production, staging), (staging, staging))
        production.status("item", "True", HELD)
        production.status("stored", "True", HELD, "StringSecret")
        production.annotate("Secret", "pushed", {"example.com/sync": "now"})
        for name in "pod", "pushed":
            eventually(lambda name=name: HELD in str(production.events(name)))
        production.annotate(ITEM, "item", {ACCEPT_VAULT: staging.vault})
        production.holds("item", {"key": staging.namespace})
        assert data(production.secret("annotated")) == {"key": production.namespace}

        set_defaults((production, production), (staging, staging))
        production.annotate(ITEM, "item", {ACCEPT_VAULT: production.vault})
        assert all(map(has_own_values, (production, staging)))
    finally:
        staging.clear()
