"""A value that exists nowhere else is kept. One that is lost all the same restarts nothing."""

import pytest

from ophooks.base.metadata_keys import ADOPT, AUTOGENERATE, CONTROLLER_UID, MITTWALD
from ophooks.kube.cluster import Forbidden
from ophooks.kube.objects import Secret
from ophooks.secrets import records
from tests.quick.generate import test_annotations as annotated
from tests.quick.helpers import reloading
from tests.quick.helpers.custom_resources import Parent
from tests.quick.helpers.generators import AUTH, KEYS, PASSWORD, STRING, taken_over
from tests.quick.helpers.harness import NAMESPACE
from tests.quick.helpers.readers import ON, Reader
from tests.quick.helpers.writing import Stored, allow_writes, items
from tests.quick.secrets.lifecycle.steps import ALLOWED, by_hand, delete, owners, password, settle
from tests.support import pods
from tests.support.api import data

DELETE = {"onDelete": "Delete"}
WITH_URL = {"data": {"user": "app"}, "templates": {"url": "db://{{ password }}", "host": "db"}}
WARNING = ("Warning", "ValuesReplaced")


@pytest.fixture(autouse=True)
def namespace(hooks):
    hooks.cluster.put({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}})


def running(hooks, reads, annotations=ON):
    """Return a workload with its baseline, and a pod that has been running for a while."""
    hooks.clock.advance(5)
    reader = Reader(hooks, reads, annotations)
    state = {"running": {"startedAt": reader.now()}}
    reader.add_pod("web-1", phase="Running", containerStatuses=[{"state": state}])
    assert reader.settle() == 0
    return reader


def replaced(hooks):
    secret = Secret(hooks.secret())
    return {key for key in secret.data if records.replaced_at(secret, [key])}


@pytest.mark.parametrize(
    ("kind", "spec", "is_kept"),
    [
        (STRING, PASSWORD, True),
        (AUTH, {}, True),
        (KEYS, {"algorithm": "ed25519"}, True),
        (STRING, PASSWORD | {"updates": "Once"}, True),
        (STRING, PASSWORD | {"secret": DELETE}, False),
        (STRING, {"data": {"nothing": "random"}}, False),
    ],
)
def test_a_secret_with_a_random_value_outlives_its_manifest(hooks, kind, spec, is_kept):
    parent = Parent(hooks, spec, kind)
    settle(parent)
    delete(parent)
    assert ("app" in parent.secrets()) == is_kept


def test_a_secret_is_kept_while_its_takeover_fails(hooks):
    parent = taken_over(hooks, {"auth": "admin:hash"}, {}, AUTH)
    assert settle(parent).outcome[1] == "InvalidValue"
    hooks.edit_secret(metadata={"annotations": {"ophooks/adopt": None}})
    settle(parent)
    assert owners(hooks) == [AUTH, "Namespace"]


def test_a_stored_value_is_kept_only_while_the_item_may_lack_it(hooks):
    allow_writes(hooks)
    parent = Stored(hooks).edit(store=None)
    parent.settle()
    assert owners(hooks) == [STRING, "Namespace"]
    parent = Stored(hooks)
    parent.settle()
    settle(parent)
    assert owners(hooks) == [STRING]
    by_hand(hooks, password="only here")
    assert parent.settle().outcome[1] == "WriteConflict"
    assert owners(hooks) == [STRING, "Namespace"]


@pytest.mark.parametrize("is_released", [False, True])
def test_a_new_name_leaves_no_copy_behind(hooks, is_released):
    parent = password(hooks)
    settle(parent)
    values = parent.data()
    if is_released:
        namespace = [Secret(hooks.secret()).namespace_owner]
        hooks.edit_secret(metadata={"ownerReferences": namespace, "labels": {CONTROLLER_UID: None}})
    settle(parent.edit(secret={"name": "new"}))
    assert (list(parent.secrets()), parent.data("new")) == (["new"], values)


@pytest.mark.parametrize("secret", [{}, {"name": "shared", "mode": "Merge"}], ids=["own", "merge"])
def test_a_new_manifest_says_once_that_it_takes_old_values(hooks, secret):
    name, shared = secret.get("name", "app"), {"name": "shared", "metadata": ALLOWED}
    hooks.put_secret({}, **shared)
    first = password(hooks, secret=secret)
    settle(first)
    values = first.data(name)
    delete(first)
    hooks.delete_secret("shared")
    hooks.put_secret({}, **shared)
    again = password(hooks, secret=secret)
    settle(again)
    assert (again.data(name), again.events().count(("Normal", "ValuesReused"))) == (values, 1)


def lose_key(hooks, parent):
    hooks.edit_secret(data={"password": None})
    return parent


def lose_secret(_hooks, parent):
    parent.delete_secret()
    return parent


def lose_manifest(hooks, parent):
    delete(parent)
    return password(hooks, secret=DELETE, **WITH_URL)


@pytest.mark.parametrize("annotations", [ON, {"reloader.stakater.com/auto": "true"}])
@pytest.mark.parametrize("lose", [lose_key, lose_secret, lose_manifest])
@pytest.mark.parametrize("ending", ["put back", "renewed"])
def test_a_lost_value_restarts_nothing_until_it_is_renewed(hooks, annotations, lose, ending):
    reloading.switch_component(hooks)
    parent = password(hooks, secret=DELETE, **WITH_URL)
    settle(parent)
    old, reader = data(hooks.secret()), running(hooks, pods.env_from("app"), annotations)
    parent = lose(hooks, parent)
    settle(parent)
    assert parent.events().count(WARNING) == 1
    assert replaced(hooks) - {"host"} == {"password", "url"}
    assert reader.settle() == 0
    if ending == "put back":
        by_hand(hooks, password=old["password"])
    settle(parent if ending == "put back" else parent.edit(revision="2"))
    assert (replaced(hooks), reader.settle()) == (set(), ending == "renewed")
    assert (data(hooks.secret()) == old) == (ending == "put back")


def test_an_annotated_secret_that_is_made_again_restarts_nothing(hooks):
    annotated.put(hooks, autogenerate="password")
    reader = running(hooks, pods.env_from("app"))
    hooks.delete_secret()
    annotated.put(hooks, autogenerate="password")
    assert (annotated.reasons(hooks), replaced(hooks)) == (["ValuesReplaced"], {"password"})
    assert reader.settle() == 0
    annotated.edit(hooks, regenerate="yes")
    assert (replaced(hooks), reader.settle()) == (set(), 1)


@pytest.mark.parametrize(
    ("values", "reads"),
    [({"own": "x"}, pods.env_from("app")), ({"password": ""}, pods.env("app", "password"))],
)
def test_a_first_value_is_no_loss_to_a_pod_that_started_without_it(hooks, values, reads):
    hooks.put_secret(values)
    running(hooks, reads)
    hooks.edit_secret(
        metadata={"annotations": {AUTOGENERATE: "password", f"{MITTWALD}length": "9"}}
    )
    assert len(annotated.settle(hooks)["password"]) == 9
    assert (replaced(hooks), "ValuesReplaced" in annotated.reasons(hooks)) == (set(), False)


def test_an_added_field_restarts_its_readers(hooks):
    parent = password(hooks)
    settle(parent)
    reader = running(hooks, pods.env_from("app"))
    settle(parent.edit(fields=[*PASSWORD["fields"], {"fieldName": "more"}]))
    assert (replaced(hooks), reader.settle()) == (set(), 1)


@pytest.mark.parametrize("loses_item", [False, True])
@pytest.mark.parametrize("lost", ["key", "secret", "manifest"])
def test_a_stored_value_is_lost_only_with_its_item(hooks, lost, loses_item):
    allow_writes(hooks)
    parent = Stored(hooks)
    parent.settle()
    settle(parent)
    running(hooks, pods.env_from("app"))
    if loses_item:
        hooks.account.delete(items(hooks)[0]["id"])
    if lost == "manifest":
        delete(parent)
        parent = Stored(hooks)
    else:
        (lose_key if lost == "key" else lose_secret)(hooks, parent)
    hooks.age_caches()
    assert parent.settle().outcome == ("True", "Synced")
    assert (bool(replaced(hooks)), WARNING in parent.events()) == (loses_item, loses_item)


def test_a_change_of_another_secret_restarts_no_pod_that_has_a_lost_value(hooks):
    parent, other = password(hooks), password(hooks, "other", secret={"annotations": ON})
    settle(parent)
    settle(other)
    old = data(hooks.secret())
    reader = running(hooks, pods.env_from("app", "other"), {})
    settle(lose_secret(hooks, parent))
    settle(other.edit(revision="2"))
    assert reader.settle() == 0
    by_hand(hooks, password=old["password"])
    settle(parent)
    assert reader.settle() == 1


def test_an_added_field_is_no_loss_to_a_pod_that_is_older_than_a_restored_secret(hooks):
    allow_writes(hooks)
    parent = Stored(hooks)
    parent.settle()
    reader = running(hooks, pods.env_from("app"))
    lose_secret(hooks, parent).settle()
    assert reader.settle() == 0
    parent.edit(fields=[*PASSWORD["fields"], {"fieldName": "more"}]).settle()
    assert (replaced(hooks), WARNING in parent.events(), reader.settle()) == (set(), False, 1)


@pytest.mark.parametrize("history", ["adopted", "renewed"])
def test_a_stored_value_that_is_dated_after_the_pods_is_no_loss_to_a_new_manifest(hooks, history):
    allow_writes(hooks)
    if history == "adopted":
        hooks.put_secret({"password": "old"}, metadata={"annotations": {ADOPT: f"{STRING}/app"}})
    else:
        Stored(hooks).settle()
    running(hooks, pods.env_from("app"), {})
    spec = PASSWORD | {"revision": "2", "secret": DELETE}
    parent = Stored(hooks, spec)
    parent.settle()
    settle(parent)
    values = parent.data()
    delete(parent)
    assert not parent.secrets()
    parent = Stored(hooks, spec)
    parent.settle()
    assert (parent.data(), replaced(hooks), WARNING in parent.events()) == (values, set(), False)


def test_a_first_secret_that_comes_late_is_no_loss(hooks):
    reader = running(hooks, pods.optional(pods.env_from("app")))
    parent = password(hooks)
    parent.sync()
    parent.delete_secret()  # As if the API server had refused it.
    hooks.clock.advance(5)
    settle(parent)
    assert (replaced(hooks), WARNING in parent.events(), reader.settle()) == (set(), False, 1)


@pytest.mark.parametrize(("secret", "ready"), [({}, "False"), (DELETE, "True")])
def test_a_generator_is_not_ready_while_its_only_copy_cannot_be_kept(
    hooks, monkeypatch, secret, ready
):
    def refuse(target, patch, send=hooks.cluster.patch):
        if "ownerReferences" in patch["metadata"]:
            raise Forbidden("403")
        return send(target, patch)

    monkeypatch.setattr(hooks.cluster, "patch", refuse)
    assert settle(password(hooks, secret=secret)).conditions["Ready"]["status"] == ready
