"""Edits and deletions by hand, with the API server's own field managers."""

from ophooks.base.metadata_keys import ALLOW_MERGE, IGNORE_TAG, RECORD
from ophooks.kube import managed_fields
from ophooks.kube.objects import Secret
from tests.cluster.strategies import server_side_only
from tests.cluster.tenant import ITEM
from tests.support.api import data
from tests.support.waiting import eventually

NAMES = ("app", "asked")


def test_an_edit_is_undone_with_a_warning_and_stays_under_the_ignore_tag(tenant):
    def edit(name):
        patch = ("--patch", '{"stringData": {"key": "by hand"}}')
        tenant.stack.plane.kubectl("patch", "secret", name, "-n", tenant.namespace, *patch)

    item_id = tenant.synced("app", {"key": "1", "other": "1"})
    tenant.run("Deployment", "web", tenant.asking("app", "asked"))
    tenant.holds("asked", {"key": "1", "other": "1"})
    for name in NAMES:
        tenant.settled()
        edit(name)
        tenant.holds(name, {"key": "1", "other": "1"})
    tenant.settled()
    tenant.api.delete("Secret", "app")
    tenant.holds("app", {"key": "1", "other": "1"})

    tenant.account.edit(item_id, tags=[IGNORE_TAG])
    for name in NAMES:
        eventually(lambda n=name: '"ignored"' in Secret(tenant.secret(n)).annotations[RECORD])
        edit(name)
    tenant.status("app", "True", "UpdatesIgnored")
    tenant.settled()
    assert [data(tenant.secret(name)) for name in NAMES] == [{"key": "by hand", "other": "1"}] * 2
    warnings = [one for name in ("app", "web") for one in tenant.events(name) if one[0] != "Normal"]
    assert sorted((reason, "kubectl-patch" in text) for _, reason, text in warnings) == [
        ("EditUndone", True),
        ("EditUndone", True),
        ("SecretRecreated", False),
    ]

    tenant.account.edit(item_id, {"key": "2", "other": None}, tags=[])
    for name in NAMES:
        tenant.holds(name, {"key": "2"})
    assert tenant.sync_errors() == []


@server_side_only
def test_the_keys_of_a_deleted_manifest_are_no_longer_managed_by_ophooks(tenant):
    tenant.api.create("Secret", "app", metadata={"annotations": {ALLOW_MERGE: "true"}})
    tenant.synced("app", {"key": "1"}, spec={"secret": {"mode": "Merge"}})
    assert managed_fields.synced_keys(Secret(tenant.secret("app"))) == ("key",)
    tenant.api.delete(ITEM, "app")
    tenant.annotate("Secret", "app", {"touched": "true"})
    eventually(lambda: managed_fields.synced_keys(Secret(tenant.secret("app"))) == ())
    assert data(tenant.secret("app")) == {"key": "1"}
