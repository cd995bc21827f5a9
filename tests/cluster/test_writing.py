"""Writes to 1Password on the real engine, up to the loss of the whole control plane."""

import contextlib
import json

import pytest

from ophooks.base.metadata_keys import ALLOW_PUSH, PUSH_TO, TAKEN_AT
from ophooks.kube.objects import Secret, encoded
from ophooks.push import write_records
from tests.cluster import own_cluster
from tests.cluster.stack import NO_POLLING
from tests.cluster.strategies import dynamic_only
from tests.cluster.tenant import Tenant
from tests.support import files, install
from tests.support.account import Account
from tests.support.api import raw_data
from tests.support.certificates import certificate
from tests.support.connect import ConnectStandIn, Fault
from tests.support.waiting import eventually

WRITES = {"ALLOW_WRITES": "true", "MAX_READ_LAG": "1"} | NO_POLLING
EXAMPLES = files.ROOT / "examples/writing"


def item_values(account, title):
    (item,) = (one for one in list(account.items.values()) if one["title"] == title)
    return {one["label"]: one["value"] for one in item["fields"]}


def pushed(tenant, name, version):
    def check():
        record = write_records.stored(Secret(tenant.secret(name)))
        return record and not record.problem and record.known and record.known.version == version

    eventually(check)


@pytest.mark.usefixtures("generators")
@pytest.mark.settings(**WRITES)
def test_two_writers_share_one_item_through_lost_replies_and_then_rest(tenant):
    tenant.store("Something else", {"key": "value"})
    title, path, before = (
        tenant.namespace,
        tenant.path(tenant.namespace),
        len(tenant.account.writes),
    )
    for route in "create", "update":
        tenant.connect.misbehave(Fault("cut", route))
    spec = {"fields": [{"fieldName": "password"}], "store": {"itemPath": path}}
    tenant.api.create("StringSecret", "app", spec=spec)
    annotated = {"annotations": {PUSH_TO: path}}
    tenant.api.create("Secret", "plain", metadata=annotated, data=encoded({"key": b"one"}))
    tenant.status("app", "True", "Synced", "StringSecret")
    first = raw_data(tenant.secret("app"))["password"]
    eventually(lambda: item_values(tenant.account, title).get("key") == "one")

    # Our own child is pushed too, and Metacontroller's apply must leave the annotations on it.
    tenant.annotate("Secret", "app", {PUSH_TO: f"{path} copy"})
    pushed(tenant, "app", 1)
    tenant.api.patch("StringSecret", "app", spec={"revision": "2"})
    tenant.api.patch("Secret", "plain", data=encoded({"key": b"two"}))
    pushed(tenant, "app", 2)
    second = raw_data(tenant.secret("app"))["password"]
    assert item_values(tenant.account, title)["password"] == second.decode() != first.decode()
    assert item_values(tenant.account, f"{title} copy")["password"] == second.decode()
    tenant.status("app", "True", "Synced", "StringSecret")
    tenant.settled()
    assert item_values(tenant.account, title)["key"] == "two"
    assert len(tenant.account.writes) - before == 6


@contextlib.contextmanager
def new_cluster(folder, account):
    folder.mkdir()
    with own_cluster.started(folder) as stack:
        stack.connect.server.stop()
        stack.connect = ConnectStandIn(account, stack.connect.token)
        stack.connect.server.start()
        install.apply(stack.plane, stack.balancer.url, stack.token, "tests/cluster/with_generators")
        stack.serve(**WRITES)
        stack.start_metacontroller()
        tenant = Tenant(stack, "shop")
        yield tenant
        assert own_cluster.refused(stack) == []


def apply(tenant, manifest):
    tenant.api.create(manifest["kind"], manifest["metadata"]["name"], spec=manifest["spec"])


def generated(tenant, manifests):
    for one in manifests:
        tenant.status(one["metadata"]["name"], "True", "Synced", one["kind"])
    return [raw_data(tenant.secret(one["metadata"]["name"])) for one in manifests]


def test_a_new_control_plane_gets_the_same_bytes(tmp_path):
    account = Account()
    account.lag = 1
    account.add_item(account.add_vault("Production"), "Something else", {"key": "value"})
    (password,) = files.documents(EXAMPLES / "stored-password.yaml")
    (issued,) = files.documents(EXAMPLES / "certificate.yaml")
    (restore,) = files.documents(EXAMPLES / "restore-certificate.yaml")
    manifests = [password] + [
        {
            "kind": kind,
            "metadata": {"name": kind.lower()},
            "spec": {"store": {"itemPath": f"vaults/Production/items/{kind}"}},
        }
        for kind in ("BasicAuth", "SSHKeyPair")
    ]
    template, first = issued["spec"]["secretTemplate"], certificate(day=1, days=36_500)

    with new_cluster(tmp_path / "lost", account) as tenant:
        for one in manifests:
            apply(tenant, one)
        # As cert-manager would make it.
        fields = {"metadata": template, "type": "kubernetes.io/tls", "data": encoded(first)}
        tenant.api.create("Secret", "shop-tls", **fields)
        before = generated(tenant, manifests)
        pushed(tenant, "shop-tls", 1)

    with new_cluster(tmp_path / "new", account) as tenant:
        for one in (*manifests, restore):
            apply(tenant, one)
        assert generated(tenant, manifests) == before
        tenant.status("shop-tls", "True", "LeftToOthers")
        assert raw_data(tenant.secret("shop-tls")) == first
        tenant.annotate("Secret", "shop-tls", template["annotations"])
        pushed(tenant, "shop-tls", 1)
        assert len(account.writes) == 4

        renewed = certificate(day=2, days=36_500)
        tenant.api.patch("Secret", "shop-tls", data=encoded(renewed))
        pushed(tenant, "shop-tls", 2)
        assert item_values(account, "Shop certificate")["tls.key"].encode() == renewed["tls.key"]
        assert raw_data(tenant.secret("shop-tls")) == renewed


@dynamic_only
@pytest.mark.settings(**WRITES)
def test_a_write_deletes_an_unused_lease_and_no_other(tenant):
    def lease(name, labels):
        metadata = {"name": name, "namespace": "ophooks", "labels": labels}
        return {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata}

    kubectl = tenant.stack.plane.kubectl
    for one in lease("unused", {TAKEN_AT: "2020-01-01T00"}), lease("foreign", {}):
        kubectl("apply", "-f", "-", stdin=json.dumps(one))
    tenant.store("Something else", {"key": "value"})
    annotated = {"annotations": {PUSH_TO: tenant.path(tenant.namespace)}}
    tenant.api.create("Secret", "plain", metadata=annotated, data=encoded({"key": b"one"}))
    pushed(tenant, "plain", 1)
    left = kubectl("get", "leases", "-n", "ophooks", "-o", "name").stdout
    assert [name in left for name in ("unused", "foreign", "ophooks-item-")] == [False, True, True]


@dynamic_only
@pytest.mark.settings(**WRITES)
def test_a_secret_that_is_replaced_with_a_new_value_is_pushed(tenant):
    tenant.store("Something else", {"key": "value"})
    metadata = {"name": "plain", "annotations": {PUSH_TO: tenant.path(tenant.namespace)}}
    tenant.api.create("Secret", "plain", metadata=metadata, data=encoded({"key": b"one"}))
    pushed(tenant, "plain", 1)
    replacement = {"metadata": metadata, "data": encoded({"key": b"two"})}
    tenant.api.call("PUT", tenant.api.path("Secret", "plain"), replacement)
    pushed(tenant, "plain", 2)


@pytest.mark.settings(**WRITES)
def test_a_onepasswordpush_waits_for_consent_follows_its_secret_and_leaves_it_alone(tenant):
    tenant.store("Something else", {"key": "value"})
    (example,) = files.documents(EXAMPLES / "push.yaml")
    kind, name, title = example["kind"], example["spec"]["secretName"], tenant.namespace
    tenant.api.create(kind, "login", spec=example["spec"] | {"itemPath": tenant.path(title)})
    spec = {"secretName": name, "itemPath": tenant.path(f"{title} 2"), "encode": "Base64"}
    tenant.api.create(kind, "all", spec=spec)
    refusal = tenant.status("login", "False", "PushNotAllowed", kind)
    data = {"username": b"app", "password": b"one", "uri": b"db"}
    tenant.api.create("Secret", name, data=encoded(data))
    assert tenant.status("login", "False", "PushNotAllowed", kind) == refusal

    tenant.annotate("Secret", name, {ALLOW_PUSH: "true"})
    for push in "login", "all":
        tenant.status(push, "True", "Synced", kind)
    changed = tenant.api.patch("Secret", name, data=encoded({"password": b"two"}))
    eventually(lambda: item_values(tenant.account, title)["password"] == "two")
    eventually(lambda: item_values(tenant.account, f"{title} 2")["password"] == "dHdv")
    for push in "login", "all":
        eventually(lambda push=push: tenant.api.get(kind, push)["status"]["itemVersion"] == 2)
    # Nothing polls, so only the watch can bring this sync.
    tenant.connect.misbehave(Fault(401))
    tenant.status("login", "True", "Unauthorized", kind)
    tenant.connect.behave()
    for push in "login", "all":
        tenant.status(push, "True", "Synced", kind)
    tenant.settled()
    tenant.api.delete(kind, "login")
    assert (tenant.secret(name), tenant.sync_errors()) == (changed, [])
    assert item_values(tenant.account, title)["url"] == "db"


@dynamic_only
@pytest.mark.settings(**WRITES)
def test_two_replicas_take_turns_to_write_to_one_vault(tenant, monkeypatch):
    tenant.store("Something else", {"key": "value"})
    monkeypatch.setattr(tenant.account, "busy_for", 0.3)
    names, conflicts = [f"secret-{number}" for number in range(8)], tenant.account.conflicts
    for name in names:
        annotated = {"annotations": {PUSH_TO: tenant.path(f"{tenant.namespace} {name}")}}
        tenant.api.create("Secret", name, metadata=annotated, data=encoded({"key": b"one"}))
    for name in names:
        pushed(tenant, name, 1)
        assert item_values(tenant.account, f"{tenant.namespace} {name}")["key"] == "one"
    # On a busy machine a write can start late, and so meet the next.
    assert tenant.account.conflicts - conflicts <= 2
    assert tenant.sync_errors() == []
