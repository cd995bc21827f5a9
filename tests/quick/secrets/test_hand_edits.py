"""An edit of a Secret is undone with a Warning, and stays while its item has the ignore tag."""

from types import SimpleNamespace

import pytest

from ophooks.base.metadata_keys import (
    ALLOW_MERGE,
    AUTO_RESTART,
    IGNORE_TAG,
    ITEM_NAME,
    ITEM_PATH,
    KUBECTL_LAST_APPLIED,
)
from ophooks.kube import managed_fields
from ophooks.kube.cluster import Address
from ophooks.kube.objects import Secret
from ophooks.secrets import records
from tests.quick.helpers.fake_cluster import address_of, merged
from tests.quick.helpers.generators import made
from tests.quick.helpers.harness import NAMESPACE
from tests.support import pods
from tests.support.api import data, encode
from tests.support.connect import Fault

PATH = "vaults/Prod/items/App"
VALUES = {"key": "one", "other": "1"}
REPAIRED = VALUES | {"key": "by hand"}


def only(*kinds):
    return pytest.mark.parametrize("app", kinds, indirect=True)


@pytest.fixture(params=["server-side-apply", "dynamic-apply"], autouse=True)
def _strategy(hooks, request):
    hooks.metacontroller.strategy = request.param


@pytest.fixture(params=["item", "workload", "filled", "merged"])
def app(hooks, request):
    """The Secret app, with each kind of requester."""
    item_id = hooks.store("App", VALUES)
    match request.param:
        case "item":
            parent = hooks.ask()
        case "workload":
            parent = hooks.put_deployment("web", {ITEM_PATH: PATH, ITEM_NAME: "app"})
        case "filled":
            parent = hooks.put_secret({}, metadata={"annotations": {ITEM_PATH: PATH}})
        case "merged":
            hooks.put_secret({}, metadata={"annotations": {ALLOW_MERGE: "true"}})
            parent = hooks.ask(spec={"secret": {"mode": "Merge"}})

    def settle():
        for _ in range(3):
            hooks.metacontroller.sync(hooks.cluster.get(address_of(parent)))
        return data(hooks.secret() or {})

    def change(values=None, **raw):
        hooks.account.edit(item_id, values, **raw)
        hooks.age_caches()
        return settle()

    assert settle() == VALUES
    return SimpleNamespace(item_id=item_id, parent=parent, settle=settle, change=change)


def edit(hooks, value="by hand", manager="kubectl-patch"):
    hooks.cluster.put(merged(hooks.secret(), {"data": encode({"key": value})}), manager)


def warnings(hooks):
    events = hooks.cluster.list(Address("v1", "Event", NAMESPACE))
    return [(one["reason"], one["message"]) for one in events if one["type"] == "Warning"]


def test_each_edit_is_undone_with_one_warning_that_names_its_manager(hooks, app):
    app.change({"other": "2"})
    assert warnings(hooks) == []
    for count in (1, 2):
        edit(hooks)
        assert app.settle() == VALUES | {"other": "2"}
        hooks.restart()
        app.settle()
        assert [reason for reason, _ in warnings(hooks)] == ["EditUndone"] * count
    assert warnings(hooks)[0][1].startswith('The field manager "kubectl-patch" changed "key" in')


def test_a_removed_key_is_put_back_with_a_warning(hooks, app):
    hooks.edit_secret(data={"key": None})
    assert app.settle() == VALUES
    assert [message[:22] for _, message in warnings(hooks)] == ['Somebody changed "key"']


def test_another_key_is_no_edit(hooks, app):
    hooks.edit_secret(data=encode({"theirs": "x"}))
    assert app.change({"key": "two"}) == VALUES | {"key": "two", "theirs": "x"}
    assert warnings(hooks) == []


def test_an_edit_of_a_generated_value_is_not_undone_or_warned_of(hooks):
    parent = made(hooks)
    hooks.edit_secret(data=encode({"password": "by hand"}))
    parent.settle()
    assert (parent.data()["password"], warnings(hooks)) == (b"by hand", [])


@only("filled", "merged")
@pytest.mark.parametrize("tags", [[], [IGNORE_TAG]])
@pytest.mark.parametrize("manager", ["argocd-controller", "kubectl-client-side-apply", "helm"])
def test_a_placeholder_that_a_tool_applies_again_is_no_edit(hooks, app, tags, manager):
    app.change(tags=tags)
    edit(hooks, "placeholder", manager)
    assert (app.settle(), warnings(hooks)) == (VALUES, [])


@only("filled", "merged")
@pytest.mark.parametrize("tags", [[], [IGNORE_TAG]])
def test_a_key_that_an_apply_removes_with_its_placeholder_is_no_edit(hooks, app, tags):
    app.change(tags=tags)
    hooks.clock.advance(2)
    change = {"data": {"key": None}, "metadata": {"annotations": {KUBECTL_LAST_APPLIED: "{}"}}}
    hooks.cluster.put(merged(hooks.secret(), change), "kubectl-client-side-apply")
    assert (app.settle(), warnings(hooks)) == (VALUES, [])


@only("item", "workload")
@pytest.mark.parametrize("in_outage", [False, True])
def test_a_deleted_secret_is_made_again_with_one_warning(hooks, app, in_outage):
    hooks.delete_secret()
    if in_outage:
        hooks.connect.misbehave(Fault(500))
        hooks.age_caches()
        assert app.settle() == {}
        hooks.connect.behave()
        hooks.age_caches()
    assert app.settle() == VALUES
    assert [reason for reason, _ in warnings(hooks) if reason != "Unreachable"] == [
        "SecretRecreated"
    ]


@only("item")
def test_a_new_name_is_no_deletion(hooks, app):
    for name in ("new", "app"):
        hooks.edit(spec={"secret": {"name": name}})
        app.settle()
    assert (data(hooks.secret()), warnings(hooks)) == (VALUES, [])


def test_an_edit_stays_while_the_item_has_the_ignore_tag(hooks, app):
    app.change(tags=[IGNORE_TAG])
    edit(hooks)
    assert app.settle() == REPAIRED
    hooks.restart()
    assert (app.change({"key": "two"}), warnings(hooks)) == (REPAIRED, [])
    assert app.change(tags=[]) == VALUES | {"key": "two"}


def test_an_edit_right_after_the_tag_stays_though_the_lists_are_cached(hooks, app):
    hooks.account.edit(app.item_id, tags=[IGNORE_TAG])
    edit(hooks)
    assert app.settle() == REPAIRED


@only("item", "workload")
@pytest.mark.parametrize("in_outage", [False, True])
def test_an_answer_that_crosses_the_edit_does_not_undo_it(hooks, app, in_outage):
    app.change(tags=[IGNORE_TAG])
    if in_outage:
        hooks.connect.misbehave(Fault(500))
        hooks.restart()
    request = hooks.metacontroller.request(hooks.cluster.get(address_of(app.parent)))
    response = hooks.metacontroller.send(request)
    edit(hooks)
    hooks.metacontroller.carry_out(request, response)
    assert data(hooks.secret()) == app.settle() == REPAIRED


def test_a_wiped_secret_is_filled_again_under_the_tag(hooks, app):
    app.change({"key": "two"}, tags=[IGNORE_TAG])
    hooks.edit_secret(data=None)
    assert app.settle() == VALUES | {"key": "two"}


@only("item")
@pytest.mark.parametrize(("tags", "expected"), [([IGNORE_TAG], REPAIRED), ([], VALUES)])
def test_a_replace_that_removes_the_record_is_an_edit_too(hooks, app, tags, expected):
    app.change(tags=tags)
    bare = dict.fromkeys(["annotations", "labels", "ownerReferences"])
    replaced = merged(hooks.secret(), {"metadata": bare, "data": encode(REPAIRED)})
    hooks.cluster.put(replaced, "kubectl-replace")
    assert app.settle() == expected
    assert ['"kubectl-replace"' in text for _, text in warnings(hooks)] == [True] * (not tags)


@only("item")
def test_an_edit_under_the_tag_goes_with_a_new_name(hooks, app):
    app.change(tags=[IGNORE_TAG])
    edit(hooks)
    hooks.edit(spec={"secret": {"name": "new"}})
    app.settle()
    assert (hooks.secret(), data(hooks.secret("new"))) == (None, REPAIRED)


def test_an_edit_restarts_readers_only_if_it_stays(hooks, app):
    hooks.put_deployment("reader", {AUTO_RESTART: "true"}, pods.env("app", "key"))

    def has_restarted():
        hooks.let_data_settle()
        hooks.metacontroller.sync(hooks.deployment("reader"))
        return bool(hooks.deployment("reader")["spec"]["template"]["metadata"].get("annotations"))

    assert not has_restarted()
    edit(hooks)
    assert not has_restarted()
    app.settle()
    app.change(tags=[IGNORE_TAG])
    assert not has_restarted()
    edit(hooks)
    assert has_restarted()


@only("merged")
def test_the_keys_of_a_deleted_manifest_are_no_longer_managed_by_ophooks(hooks, app):
    hooks.cluster.delete(address_of(app.parent))
    hooks.metacontroller.sync(hooks.secret())
    secret = Secret(hooks.secret())
    assert [record.is_abandoned for record in records.read_all(secret)] == [True]
    assert (data(secret.raw), managed_fields.synced_keys(secret)) == (VALUES, ())
