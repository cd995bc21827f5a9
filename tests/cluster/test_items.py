"""A OnePasswordItem becomes a Secret, and the Secret stays current."""

import pytest
from msgspec.structs import replace

from ophooks.base import metadata_keys
from ophooks.kube.objects import Resource
from ophooks.secrets import records
from tests.cluster.stack import NO_POLLING
from tests.cluster.strategies import dynamic_only, server_side_only
from tests.cluster.tenant import ITEM
from tests.support import files
from tests.support.api import data, encode, raw_data
from tests.support.waiting import eventually


def test_fields_urls_and_files_become_keys(tenant):
    binary = bytes(range(256))
    item_id = tenant.store(
        "[Database] App",
        {"API Key": " k\n", "empty": "", "..data": "x"},
        {"key store.p12": binary, "API-Key": b"loses"},
        urls=[{"label": "website", "href": "https://example.com"}],
    )
    item = tenant.ask("app", "[Database] App")
    conditions = tenant.status("app", "True", "Synced")

    secret = tenant.secret("app")
    assert raw_data(secret) == {
        "API-Key": b" k\n",
        "key-store.p12": binary,
        "website": b"https://example.com",
    }
    assert secret["type"] == "Opaque"
    annotations = secret["metadata"]["annotations"]
    assert annotations[metadata_keys.ITEM_PATH] == f"vaults/{tenant.vault}/items/{item_id}"
    assert annotations[metadata_keys.ITEM_VERSION] == "1"
    (owner,) = secret["metadata"]["ownerReferences"]
    assert (owner["uid"], owner["controller"]) == (item["metadata"]["uid"], True)
    assert '"API-Key"' in conditions["KeyClash"]["message"]
    assert '"..data"' in conditions["KeySkipped"]["message"]
    assert "finalizers" not in tenant.api.get(ITEM, "app")["metadata"]


@dynamic_only
def test_paths_by_id_by_title_and_mixed(tenant):
    home = tenant.store("Fold@Home", {"key": "home"})
    tenant.store("SFTP - Server", {"key": "sftp"})
    paths = {
        "ids": (f"vaults/{tenant.vault}/items/{home}", "home"),
        "titles": (tenant.path("Fold@Home"), "home"),
        "item-id": (tenant.path(home), "home"),
        "vault-id": (f"vaults/{tenant.vault}/items/SFTP - Server", "sftp"),
    }
    for name, (path, _) in paths.items():
        tenant.api.create(ITEM, name, spec={"itemPath": path})
    for name, (_, value) in paths.items():
        tenant.holds(name, {"key": value})


@server_side_only
def test_the_example_works(tenant):
    vault = tenant.account.add_vault("Demo")
    tenant.account.add_item(vault, "Postgres", {"password": "p"})
    plane, namespace = tenant.stack.plane, f"--namespace={tenant.namespace}"
    plane.kubectl("apply", namespace, "-f", files.ROOT / "examples/item.yaml")
    plane.kubectl("wait", namespace, "--for=condition=Ready", "opi/postgres")
    assert data(tenant.secret("postgres")) == {"password": "p"}

    header, row = plane.kubectl("get", "opi", namespace).stdout.splitlines()
    assert header.split() == ["NAME", "READY", "SYNCED", "REASON", "VERSION", "EXPIRES", "AGE"]
    assert row.split()[:5] == ["postgres", "True", "True", "Synced", "1"]


def test_type_works_in_both_places(tenant):
    tenant.store("tls", {"tls.crt": "c", "tls.key": "k"})
    tenant.ask("outer", "tls", type="kubernetes.io/tls")
    tenant.ask("inner", "tls", spec={"type": "kubernetes.io/tls"})
    for name in ("outer", "inner"):
        assert tenant.holds(name, {"tls.crt": "c", "tls.key": "k"})["type"] == "kubernetes.io/tls"


def test_adding_or_dropping_opaque_is_no_change(tenant):
    tenant.synced("app", {"key": "1"})
    tenant.settled()
    before = tenant.secret("app")
    for secret_type in ("Opaque", None):
        tenant.api.patch(ITEM, "app", type=secret_type)
        tenant.status("app", "True", "Synced")
    assert tenant.secret("app") == before


def test_labels_follow_the_item_and_annotations_stay_behind(tenant):
    labels = {"team": "a", "app.kubernetes.io/instance": "shop", "controller-uid": "forged"}
    annotations = {"note": "x", metadata_keys.AUTO_RESTART: "TRUE"}
    tenant.synced("app", {"key": "1"}, metadata={"labels": labels, "annotations": annotations})
    metadata = tenant.secret("app")["metadata"]
    assert metadata["labels"]["team"] == "a"
    assert metadata["labels"]["controller-uid"] == metadata["ownerReferences"][0]["uid"]
    assert "app.kubernetes.io/instance" not in metadata["labels"]
    assert metadata["annotations"][metadata_keys.AUTO_RESTART] == "TRUE"
    assert "note" not in metadata["annotations"]

    changes = {
        "labels": {"team": None, "tier": "db"},
        "annotations": {metadata_keys.AUTO_RESTART: None},
    }
    tenant.api.patch(ITEM, "app", metadata=changes)
    eventually(lambda: "tier" in tenant.secret("app")["metadata"]["labels"])
    metadata = tenant.secret("app")["metadata"]
    assert "team" not in metadata["labels"]
    assert metadata_keys.AUTO_RESTART not in metadata["annotations"]


def test_a_change_arrives_by_polling_and_old_keys_go(tenant):
    tenant.account.moves_content_version = False
    item_id = tenant.synced("app", {"old": "1", "kept": "1"})
    uid = tenant.secret("app")["metadata"]["uid"]
    tenant.account.edit(item_id, {"kept": "2"})
    tenant.holds("app", {"old": "1", "kept": "2"})
    tenant.account.edit(item_id, {"old": None, "new": "3"})
    secret = tenant.holds("app", {"kept": "2", "new": "3"})
    assert secret["metadata"]["uid"] == uid
    assert secret["metadata"]["annotations"][metadata_keys.ITEM_VERSION] == "3"
    eventually(lambda: tenant.api.get(ITEM, "app")["status"]["itemVersion"] == 3)
    assert all(call.answer.get("resyncAfterSeconds", 0) < 2 for call in tenant.calls())


def test_another_writers_keys_stay_even_when_none_is_ours(tenant):
    tenant.synced("app", {})
    tenant.api.patch("Secret", "app", manager="argocd", data=encode({"theirs": "x"}))
    tenant.resynced("app")
    assert data(tenant.secret("app")) == {"theirs": "x"}


def test_an_emptied_item_is_held_and_another_writers_keys_outlive_ours(tenant):
    item_id = tenant.synced("app", {"ours": "1"})
    tenant.api.patch("Secret", "app", manager="argocd", data=encode({"theirs": "x"}))
    tenant.account.edit(item_id, {"ours": None})
    tenant.status("app", "True", "ItemEmpty")
    assert data(tenant.secret("app")) == {"ours": "1", "theirs": "x"}
    tenant.account.edit(item_id, {"new": "2"})
    tenant.holds("app", {"new": "2", "theirs": "x"})


def test_the_ignore_tag_holds_the_data_and_its_version(tenant):
    item_id = tenant.store("app", {"key": "1"}, tags=[metadata_keys.IGNORE_TAG])
    tenant.ask("app", "app")
    tenant.status("app", "True", "Synced")
    tenant.account.edit(item_id, {"key": "2"})
    tenant.status("app", "True", "UpdatesIgnored")

    tenant.api.patch(ITEM, "app", metadata={"labels": {"team": "a"}})
    eventually(lambda: "team" in tenant.secret("app")["metadata"]["labels"])
    assert data(tenant.secret("app")) == {"key": "1"}
    assert tenant.secret("app")["metadata"]["annotations"][metadata_keys.ITEM_VERSION] == "1"

    tenant.account.edit(item_id, tags=[])
    tenant.holds("app", {"key": "2"})


def test_a_sync_with_no_change_writes_nothing(tenant):
    tenant.synced("app", {"key": "1"}, metadata={"labels": {"team": "a"}})
    tenant.synced("no-keys", {})
    tenant.ask("typo", "nothing")
    tenant.status("typo", "False", "ItemNotFound")
    before = tenant.settled()
    assert before
    tenant.stack.kill_service()
    tenant.stack.serve()
    for name in ("app", "no-keys", "typo"):
        tenant.resynced(name)
    assert [write for write in tenant.writes()[len(before) :] if "/events" not in write[2]] == []
    ours = [one for one in tenant.writes()[len(before) :] if one[0] != "metacontroller"]
    reasons = [[one[1] for one in tenant.events(name)] for name in ("app", "no-keys", "typo")]
    assert (ours, reasons) == ([], [[], [], ["ItemNotFound"]])


@dynamic_only
def test_an_item_made_after_its_manifest_is_found(tenant):
    tenant.ask("late", "late")
    conditions = tenant.status("late", "False", "ItemNotFound")
    assert "Stalled" not in conditions
    tenant.store("late", {"key": "1"})
    tenant.status("late", "True", "Synced")


def test_a_secret_that_was_replaced_whole_is_known_by_its_uid(tenant):
    tenant.synced("app", {"key": "1"})
    bare = {"metadata": {"name": "app"}, "data": encode({"key": "replaced"})}
    uid = tenant.api.call("PUT", tenant.api.path("Secret", "app"), bare)["metadata"]["uid"]
    assert tenant.holds("app", {"key": "1"})["metadata"]["uid"] == uid


def test_deleting_the_item_deletes_its_secret(tenant):
    tenant.synced("app", {"key": "1"})
    tenant.api.delete(ITEM, "app")
    tenant.gone("Secret", "app")


@dynamic_only
def test_a_namespace_deletes_while_the_hooks_are_down(tenant):
    for number in range(5):
        tenant.synced(f"app-{number}", {"key": "1"})
    tenant.stack.kill_service()
    cluster = tenant.stack.plane.api
    cluster.delete("Namespace", tenant.namespace)
    eventually(lambda: cluster.get("Namespace", tenant.namespace) is None)


@pytest.mark.settings(**NO_POLLING)
class TestWithoutPolling:
    def test_a_new_path_arrives_though_the_version_is_the_same(self, tenant):
        tenant.synced("app", {"first": "1"})
        tenant.store("other", {"second": "2"})
        tenant.api.patch(ITEM, "app", spec={"itemPath": tenant.path("other")})
        tenant.status("app", "True", "Synced")
        assert data(tenant.secret("app")) == {"second": "2"}
        assert tenant.api.get(ITEM, "app")["status"]["itemPath"] == tenant.path("other")

    def test_a_deleted_secret_comes_back(self, tenant):
        tenant.synced("app", {"key": "1"})
        tenant.api.delete("Secret", "app")
        tenant.holds("app", {"key": "1"})

    def test_hand_edits_are_put_right(self, tenant):
        tenant.synced("app", {"key": "1", "other": "2"})
        tenant.settled()
        before = tenant.secret("app")
        edits = [
            {"data": encode({"key": "edited"})},
            {"data": {"other": None}},
            {"data": None},
            {"metadata": {"annotations": {metadata_keys.ITEM_VERSION: "999"}}},
            {"metadata": {"annotations": {metadata_keys.RECORD: "{"}}},
            {"metadata": {"annotations": None}},
            {"metadata": {"labels": None}},
            {"metadata": {"ownerReferences": None}},
        ]

        def essence(secret):
            """Leave out the record's note of the last repair, and Metacontroller's copy of it."""
            metadata, record = secret["metadata"], records.read(Resource(secret))
            annotations = metadata.get("annotations", {}).keys()
            exact = annotations - {metadata_keys.RECORD, metadata_keys.LAST_APPLIED}
            return (
                secret.get("data"),
                record and replace(record, changed=None, stored={}),
                {key: key in exact and metadata["annotations"][key] for key in annotations},
                [metadata.get(field) for field in ("uid", "labels", "ownerReferences")],
            )

        for edit in edits:
            tenant.api.patch("Secret", "app", **edit)
            eventually(lambda: essence(tenant.secret("app")) == essence(before))


@pytest.mark.settings(ENABLE_ANNOTATIONS="true", ALLOW_EMPTY_VALUES="true")
def test_annotations_and_empty_values_when_asked_for(tenant):
    annotations = {
        "note": "x",
        "argocd.argoproj.io/sync-wave": "1",
        metadata_keys.ITEM_VERSION: "99",
    }
    tenant.synced("app", {"empty": ""}, metadata={"annotations": annotations})
    secret = tenant.holds("app", {"empty": ""})
    assert secret["metadata"]["annotations"]["note"] == "x"
    assert secret["metadata"]["annotations"][metadata_keys.ITEM_VERSION] == "1"
    assert "argocd.argoproj.io/sync-wave" not in secret["metadata"]["annotations"]
    before = tenant.settled()
    tenant.resynced("app")
    assert tenant.writes() == before
