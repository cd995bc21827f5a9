"""StringSecret, BasicAuth and SSHKeyPair: a value is made once, and changes only when asked."""

import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from ophooks.base import metadata_keys
from tests.cluster.rollouts import Rollouts
from tests.cluster.stack import NO_POLLING
from tests.cluster.strategies import dynamic_only, server_side_only
from tests.support import files, pods
from tests.support.api import data, encode, raw_data
from tests.support.waiting import eventually

pytestmark = pytest.mark.usefixtures("generators")

STRING = "StringSecret"
PASSWORD = {"fields": [{"fieldName": "password"}]}
NO_CREDENTIALS = {"OP_CONNECT_HOST": "", "OP_CONNECT_TOKEN": ""}


def made(tenant, name="app", kind=STRING, spec=PASSWORD, **fields):
    tenant.api.create(kind, name, spec=spec, **fields)
    tenant.status(name, "True", "Synced", kind)
    return data(tenant.secret(spec.get("secret", {}).get("name", name)))


def edit(tenant, name="app", kind=STRING, outcome=("True", "Synced"), **spec):
    tenant.api.patch(kind, name, spec=spec)
    return tenant.status(name, *outcome, kind)


class History:
    """Every version of every Secret in the namespace, from now on."""

    def __init__(self, tenant):
        self.api = tenant.api
        self.since = self.api.call("GET", self.api.path("Secret"))["metadata"]["resourceVersion"]

    def events(self):
        return [(one["type"], one["object"]) for one in self.api.watch("Secret", self.since)]

    def values(self, key="password"):
        """Return, for each Secret, the values that a key has had. An absent key is None."""
        seen = {}
        for _, secret in self.events():
            seen.setdefault(secret["metadata"]["name"], set()).add(raw_data(secret).get(key))
        return seen


@pytest.mark.settings(**NO_CREDENTIALS)
def test_each_kind_works_with_no_1password_credentials(tenant, tmp_path):
    fields = [{"fieldName": "a"}, {"fieldName": "b", "length": "16B", "encoding": "hex"}]
    spec = {"fields": fields, "data": {"user": "{{ literal }}"}, "type": "example.com/own"}
    strings = made(tenant, spec=spec, metadata={"labels": {"team": "a"}})
    assert re.fullmatch(r"[A-Za-z0-9+/]{40} [0-9a-f]{32}", f"{strings['a']} {strings['b']}")
    secret = tenant.secret("app")
    assert (strings["user"], secret["type"]) == ("{{ literal }}", "example.com/own")
    assert secret["metadata"]["labels"]["team"] == "a"
    reference = tenant.api.get(STRING, "app")["status"]["secret"]
    assert reference.items() >= {"kind": "Secret", "uid": secret["metadata"]["uid"]}.items()

    login = made(tenant, "login", "BasicAuth", {"username": "ada"})
    (tmp_path / "users").write_text(login["auth"])
    check = [files.program("htpasswd"), "-vi", tmp_path / "users", "ada"]
    assert subprocess.run(check, input=login["password"], text=True).returncode == 0
    pair = made(tenant, "key", "SSHKeyPair", {"length": "40"})
    assert pair["ssh-publickey"].startswith("ssh-rsa ")

    tenant.ask("item", "item")
    tenant.status("item", "False", "NotConfigured")
    writes = tenant.settled()
    tenant.resynced("login")
    assert tenant.writes() == writes
    assert not any(value in tenant.stack.logs() for value in (strings["a"], login["password"]))


@pytest.mark.settings(**NO_POLLING)
def test_200_made_at_once_each_show_one_value_though_the_service_and_the_engine_are_killed(tenant):
    history, names = History(tenant), [f"app-{number}" for number in range(200)]
    with ThreadPoolExecutor(8) as pool:
        pool.map(lambda name: tenant.api.create(STRING, name, spec=PASSWORD), names)
        eventually(lambda: len(tenant.api.list("Secret")) > 20)
        tenant.stack.kill(tenant.stack.replicas[0])
        tenant.stack.start_metacontroller()
    for name in names:
        tenant.status(name, "True", "Synced", STRING)
    tenant.stack.kill_service()
    tenant.stack.serve(**NO_POLLING)
    for name in names[:20]:
        tenant.api.patch(STRING, name, spec={"data": {"user": "app"}})
    for name in names[:20]:
        tenant.status(name, "True", "Synced", STRING)

    seen = history.values()
    assert {name: len(values) for name, values in seen.items()} == dict.fromkeys(names, 1)
    assert len(set.union(*seen.values()) - {None}) == 200
    tenant.stack.balancer.calls.clear()  # Calls to the replica that was killed have failed.


def test_a_value_outlives_edits_a_bad_spec_a_lost_label_and_a_new_name(tenant):
    history = History(tenant)
    password = made(tenant)["password"]
    fields = [{"fieldName": "password", "length": "10", "encoding": "hex"}, {"fieldName": "pin"}]
    edit(tenant, fields=fields, data={"user": "a"}, secret={"labels": {"tier": "db"}})
    assert data(tenant.secret("app")).keys() == {"password", "pin", "user"}
    edit(tenant, fields=fields[:1], data={"user": "b"}, secret={"labels": {"tier": None}})
    assert data(tenant.secret("app")) == {"password": password, "user": "b"}
    assert "tier" not in tenant.secret("app")["metadata"]["labels"]

    before = tenant.settled() and tenant.secret("app")
    edit(tenant, outcome=("False", "InvalidSpec"), fields=[{"fieldName": "x", "length": "0"}])
    assert tenant.secret("app") == before
    edit(tenant, **PASSWORD)
    tenant.api.patch("Secret", "app", metadata={"labels": {metadata_keys.CONTROLLER_UID: None}})
    eventually(
        lambda: metadata_keys.CONTROLLER_UID in tenant.secret("app")["metadata"].get("labels", {})
    )
    for name in ("second", "third", "app"):
        tenant.api.patch(STRING, "app", spec={"secret": {"name": name}})
    edit(tenant, secret={"name": "last"})
    eventually(lambda: [one["metadata"]["name"] for one in tenant.api.list("Secret")] == ["last"])

    assert set.union(*history.values().values()) == {password.encode()}
    existing = set()
    for change, secret in history.events():
        (existing.discard if change == "DELETED" else existing.add)(secret["metadata"]["name"])
        assert existing
    assert [event[:2] for event in tenant.events("app")] == [("Warning", "InvalidSpec")]


def test_a_carried_key_outlives_the_loss_of_our_record(tenant):
    made(tenant)
    tenant.api.patch("Secret", "app", data=encode({"legacy": "the only copy"}))
    edit(tenant, secret={"name": "new"})
    tenant.gone("Secret", "app")
    before = data(tenant.secret("new"))
    tenant.api.patch("Secret", "new", metadata={"annotations": {metadata_keys.RECORD: None}})
    tenant.resynced("app")
    assert (data(tenant.secret("new")), before["legacy"]) == (before, "the only copy")


def test_a_restore_from_backup_renews_nothing_even_with_force(tenant):
    spec = PASSWORD | {"forceRegenerate": True, "revision": "1"}
    made(tenant, spec=spec)
    edit(tenant, data={"user": "app"})
    backup = tenant.secret("app")
    values = data(backup)
    tenant.api.delete(STRING, "app")
    # The garbage collector may not know the new kind yet.
    tenant.api.delete("Secret", "app")
    tenant.settled()
    tenant.api.delete("Secret", "app")
    history = History(tenant)
    metadata = {key: backup["metadata"][key] for key in ("labels", "annotations")}
    tenant.api.create("Secret", "app", manager="velero", metadata=metadata, data=backup["data"])
    assert made(tenant, spec=spec | {"data": {"user": "app"}}) == values
    assert history.values() == {"app": {values["password"].encode()}}
    assert tenant.secret("app")["metadata"]["ownerReferences"][0]["kind"] == STRING


@pytest.mark.parametrize("evidence", ["status", "owner reference"])
def test_a_take_over_from_mittwald_keeps_all_values_and_keys(tenant, evidence):
    tenant.stack.plane.stop("metacontroller")
    old = {"password": "made-by-mittwald", "no-longer-named": "still needed"}
    specs = {
        "app": PASSWORD | {"forceRegenerate": True},
        "typo": {"fields": [{"fieldName": "password", "encoding": "hexx"}]},
    }
    for name, spec in specs.items():
        parent = tenant.api.create(STRING, name, spec=spec)
        owner = {key: parent[key] for key in ("apiVersion", "kind")} | {
            "name": name,
            "uid": parent["metadata"]["uid"],
            "controller": True,
        }
        secret = tenant.api.create(
            "Secret",
            name,
            manager="manager",
            metadata={"ownerReferences": [owner]},
            data=encode(old),
        )
        if evidence == "status":
            status = {"secret": {"name": name, "uid": secret["metadata"]["uid"]}}
            tenant.api.patch(STRING, f"{name}/status", status=status)
    # The generator passes over a manifest of another kind that asks for the same name.
    tenant.api.create("BasicAuth", "typo", spec={"username": "twin"})
    history = History(tenant)
    tenant.stack.start_metacontroller()

    tenant.status("app", "True", "Synced", STRING)
    tenant.status("typo", "False", "InvalidSpec", STRING)
    tenant.status("typo", "False", "SecretConflict", "BasicAuth")
    tenant.api.delete("BasicAuth", "typo")
    tenant.resynced("typo")
    edit(tenant, "typo", **PASSWORD)
    edit(tenant, "typo", secret={"name": "moved"})
    tenant.gone("Secret", "typo")
    edit(tenant, "typo", data={"user": "app"})
    assert data(tenant.secret("app")) == old
    assert data(tenant.secret("moved")) == old | {"user": "app"}
    for key, value in old.items():
        assert set.union(*history.values(key).values()) == {value.encode()}


def test_the_docs_move_a_secret_out_of_annotation_mode(tenant):
    page = (files.ROOT / "docs/generators.md").read_text().partition("### Moving to a manifest")[2]
    manifest = re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1]
    commands = re.search(r"```sh\n(.*?)```", page, re.DOTALL)[1].replace("\\\n", "").splitlines()
    prefix = "secret-generator.v1.mittwald.de/"
    annotations = {f"{prefix}autogenerate": "password", f"{prefix}secure": "yes"}
    old = {"password": "from-annotation-mode", "username": "app"}
    before = tenant.api.create(
        "Secret", "database", metadata={"annotations": annotations}, data=encode(old)
    )
    plane, namespace = tenant.stack.plane, f"--namespace={tenant.namespace}"
    plane.kubectl("apply", namespace, "--filename=-", stdin=manifest)
    tenant.status("database", "False", "SecretConflict", STRING)
    waiting = tenant.secret("database")
    assert (data(waiting), waiting["metadata"].get("ownerReferences")) == (old, None)

    for command in commands:
        plane.kubectl(*command.split()[1:], namespace)
    tenant.status("database", "True", "Synced", STRING)
    after = tenant.secret("database")
    assert (after["metadata"]["uid"], data(after)) == (before["metadata"]["uid"], old)


def test_a_deleted_secret_is_made_anew_with_a_warning(tenant):
    old = made(tenant)
    tenant.resynced("app")  # The apply that follows the new owner would bring the old value back.
    tenant.api.delete("Secret", "app")
    eventually(lambda: tenant.secret("app"))
    assert data(tenant.secret("app")) != old
    tenant.resynced("app")
    ((event_type, reason, message),) = tenant.events("app")
    assert (event_type, reason) == ("Warning", "ValuesReplaced")
    assert "values are new" in message


@dynamic_only
def test_a_revision_renews_once_and_restarts_the_workload_once(tenant):
    history, rollouts = History(tenant), Rollouts(tenant)
    made(tenant)
    rollouts.run("web", pods.env_from("app"))
    edit(tenant, revision="after the leak")
    rollouts.reach(web=1)
    edit(tenant, revision=None, secret={"labels": {"tier": "db"}})
    tenant.resynced("app")
    assert len(history.values()["app"]) == 2
    assert [reason for _, reason, _ in tenant.events("app")] == ["Renewed"]


def test_force_renews_once_for_each_generation(tenant):
    history = History(tenant)
    made(tenant, "app", "BasicAuth", {"username": "a", "forceRegenerate": True})
    tenant.api.patch("BasicAuth", "app", metadata={"labels": {"no": "generation"}})
    tenant.resynced("app")
    assert len(history.values()["app"]) == 1
    edit(tenant, kind="BasicAuth", username="b")
    tenant.resynced("app")
    assert len(history.values()["app"]) == len(history.values("auth")["app"]) == 2


@server_side_only
@pytest.mark.settings(**NO_POLLING)
def test_a_schedule_renews_with_no_polling(tenant):
    history, started = History(tenant), time.time()
    tenant.api.create(STRING, "app", spec=PASSWORD | {"rotateEvery": "2s"})
    eventually(lambda: len(history.values().get("app", ())) >= 3)
    edit(tenant, rotateEvery="720h")
    assert len(history.values()["app"]) <= 2 + (time.time() - started) / 2


@dynamic_only
@pytest.mark.settings(**NO_POLLING)
def test_a_template_follows_1password_and_leaves_the_value(tenant):
    item_id = tenant.store("db", {"host": "one"})
    url = f"db://app:{{{{ password }}}}@{{{{ op://{tenant.namespace}/db/host }}}}"
    password = made(tenant, spec=PASSWORD | {"templates": {"url": url}})["password"]
    tenant.account.edit(item_id, {"host": "two"})
    secret = tenant.holds("app", {"password": password, "url": f"db://app:{password}@two"})
    assert metadata_keys.ITEM_PATH not in secret["metadata"]["annotations"]
