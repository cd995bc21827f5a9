"""suspend and updates: Once. Both leave the data to others."""

import pytest

from ophooks.base.metadata_keys import NUDGE
from tests.quick.helpers import watching
from tests.quick.helpers.readers import Reader
from tests.quick.secrets.lifecycle.steps import (
    ALLOWED,
    by_hand,
    item,
    owners,
    password,
    settle,
    version,
)
from tests.support import pods
from tests.support.api import data
from tests.support.connect import Fault

SUSPEND, ONCE = {"suspend": True}, {"updates": "Once"}
VALUES = {"key": "one", "other": "1"}


@pytest.fixture(autouse=True)
def item_id(hooks):
    return hooks.store("App", VALUES)


@pytest.fixture(params=["Own", "Merge"])
def app(hooks, request):
    if request.param == "Merge":
        hooks.put_secret({}, metadata=ALLOWED)
    app = item(hooks, secret={"mode": request.param})
    settle(app)
    return app


@pytest.mark.parametrize(
    ("pause", "reason"),
    [(SUSPEND, "Suspended"), (ONCE, "LeftToOthers"), (ONCE | SUSPEND, "Suspended")],
)
def test_nothing_is_read_written_or_nudged(hooks, app, item_id, pause, reason):
    hooks.edit_secret(metadata={"annotations": {NUDGE: "denied"}})
    answer = settle(app.edit(**pause))
    assert (answer.outcome, answer.resync >= 10) == (("True", reason), True)
    assert ("Suspended" in answer.conditions) == (reason == "Suspended")
    by_hand(hooks, key="edited", other=None)
    before = version(hooks.secret())
    hooks.account.edit(item_id, {"key": "two"})
    hooks.restart()
    hooks.connect.requests.clear()
    assert settle(app).status == answer.status
    assert not hooks.connect.requests
    assert watching.run(hooks, 40) == []
    assert (version(hooks.secret()), data(hooks.secret())) == (before, {"key": "edited"})


@pytest.mark.parametrize("change", [SUSPEND, ONCE, SUSPEND | {"data": {"a": "{{"}}])
def test_an_edit_that_races_with_an_answer_stands(hooks, app, change):
    app.edit(**change)
    for value in ("first", "second", "third"):
        answer = hooks.sync()
        by_hand(hooks, key=value)
        hooks.save(answer)
        assert data(hooks.secret()) == VALUES | {"key": value}


def test_a_sync_for_the_spec_before_the_suspension_repairs_nothing(hooks, app):
    cached = app.raw
    app.edit(**SUSPEND)
    by_hand(hooks, key="edited")
    assert hooks.metacontroller.sync(cached).status_code == 429
    assert data(hooks.secret())["key"] == "edited"


def test_the_data_is_repeated_if_the_fields_could_not_be_taken_over(hooks, monkeypatch):
    app = item(hooks)
    settle(app)
    monkeypatch.setattr(hooks.cluster, "patch", lambda target, _patch: target.raw)
    app.edit(**SUSPEND).settle()
    assert data(hooks.secret()) == VALUES


def test_the_apply_strategy_can_change_during_a_pause(hooks, app):
    settle(app.edit(**SUSPEND))
    for strategy in ("dynamic-apply", "server-side-apply", "dynamic-apply"):
        hooks.metacontroller.strategy = strategy
        settle(app)
        assert data(hooks.secret()) == VALUES


def test_a_rollback_restarts_once_and_so_does_resuming(hooks, app):
    reader = Reader(hooks, pods.env_from("app"))
    assert reader.settle() == 0
    for _ in range(2):
        settle(app.edit(**SUSPEND))
        assert reader.settle() == 0
        by_hand(hooks, key="rolled back")
        settle(app)
        assert reader.settle() == 1
        assert settle(app.edit(suspend=False)).outcome == ("True", "Synced")
        assert (data(hooks.secret()), reader.settle()) == (VALUES, 1)


def test_after_resuming_the_watch_follows_and_a_dropped_key_goes(hooks, app, item_id):
    settle(app.edit(**SUSPEND))
    settle(app.edit(suspend=None, data={"key": "{{ key }}"}))
    assert data(hooks.secret()) == {"key": "one"}
    assert watching.run(hooks, 4) == []
    hooks.account.edit(item_id, {"key": "two"})
    assert watching.run(hooks, 4) == ["app"]


def test_a_suspended_manifest_makes_renames_and_deletes_nothing(hooks):
    app = item(hooks, **SUSPEND)
    assert (settle(app).outcome, app.secrets()) == (("False", "Suspended"), {})
    settle(app.edit(suspend=False))
    answer = settle(app.edit(**SUSPEND, secret={"name": "new"}))
    by_hand(hooks, key="edited")
    settle(app)
    assert (answer.outcome, list(app.secrets())) == (("False", "Suspended"), ["app"])
    assert data(hooks.secret())["key"] == "edited"


def test_a_suspended_status_is_not_ready_for_another_spec(app):
    assert settle(app.edit(**SUSPEND, data={"a": "b"})).outcome == ("False", "Suspended")


@pytest.mark.parametrize("pause", [SUSPEND, ONCE])
def test_a_secret_that_is_replaced_whole_stays_the_manifests_with_its_new_data(hooks, pause):
    app = item(hooks, secret={"onDelete": "Keep"})
    settle(app)
    settle(app.edit(**pause))
    hooks.put_secret({"key": "theirs"}, metadata={"uid": hooks.secret()["metadata"]["uid"]})
    settle(app)
    assert data(hooks.secret()) == {"key": "theirs"}
    assert owners(hooks) == ["OnePasswordItem", "Namespace"]


def test_pausing_renews_no_generated_value_and_a_due_one_waits(hooks):
    app = password(hooks, forceRegenerate=True, rotateEvery="1h")
    settle(app)
    first = app.data()
    settle(app.edit(**SUSPEND))
    settle(app.edit(suspend=False))
    settle(app.edit(**SUSPEND))
    hooks.clock.advance(7200)
    assert (settle(app).resync > 60, app.data()) == (True, first)
    settle(app.edit(suspend=False))
    assert app.data() != first


def test_once_writes_again_what_is_missing(hooks, app, item_id):
    settle(app.edit(**ONCE))
    hooks.account.edit(item_id, {"key": "two"})
    hooks.age_caches()
    if owners(hooks):
        app.delete_secret()
    else:
        by_hand(hooks, key=None, other=None)
    assert settle(app).outcome == ("True", "LeftToOthers")
    assert data(hooks.secret()) == VALUES | {"key": "two"}


def test_once_recovers_from_a_deletion_that_races_with_an_answer(hooks):
    app = item(hooks, **ONCE)
    settle(app)
    answer = hooks.sync()
    app.delete_secret()
    hooks.save(answer)
    settle(app)
    assert data(hooks.secret()) == VALUES


def test_once_leaves_a_strangers_secret_alone_and_looks_again(hooks):
    before = hooks.put_secret({"key": "theirs"})
    app = item(hooks, **ONCE)
    answer = settle(app)
    assert (answer.outcome, answer.resync) == (("True", "LeftToOthers"), 10)
    assert (hooks.secret(), "secretUID" in answer.status) == (before, False)
    app.delete_secret()
    settle(app)
    assert data(hooks.secret()) == VALUES
    second = item(hooks, "second", secret={"name": "app"}, **ONCE)
    assert settle(second).outcome == ("False", "SecretConflict")


def test_once_does_not_lose_renewed_values_in_a_rename(hooks, app):
    settle(app.edit(**ONCE))
    by_hand(hooks, key="renewed")
    if not owners(hooks):
        hooks.put_secret({}, "new", metadata=ALLOWED)
    settle(app.edit(secret={"name": "new"}))
    assert (data(hooks.secret())["key"], data(hooks.secret("new"))) == ("renewed", VALUES)


@pytest.mark.parametrize(
    "spec", [{"data": {"a": "{{"}}, {"secret": {"name": "missing", "mode": "Merge"}}]
)
def test_the_status_says_suspended_beside_any_problem(app, spec):
    answer = settle(app.edit(**SUSPEND, **spec))
    assert (answer.outcome[0], "Suspended" in answer.conditions) == ("False", True)


def deleted_during_a_sync(hooks, kind, pause):
    """Return a paused manifest whose Secret was deleted just before an apply, and its reader."""
    app, reader = kind(hooks), Reader(hooks, pods.env_from("app"))
    settle(app)
    assert reader.settle() == 0
    settle(app.edit(**pause))
    answer = hooks.answer(hooks.metacontroller.request(app.raw))
    app.delete_secret()
    hooks.save(answer)
    return app, reader


@pytest.mark.parametrize("kind", [item, password])
def test_a_suspended_secret_that_comes_back_empty_is_not_ready_and_restarts_nothing(hooks, kind):
    app, reader = deleted_during_a_sync(hooks, kind, SUSPEND)
    assert (settle(app).outcome, reader.settle()) == (("False", "Suspended"), 0)
    assert (settle(app.edit(suspend=False)).outcome, bool(app.data())) == (("True", "Synced"), True)


@pytest.mark.parametrize("change", [{"data": {"a": "{{"}}, {"secret": {"name": "new"}}])
def test_a_rollback_restarts_beside_an_invalid_spec_or_a_new_name(hooks, app, change):
    reader = Reader(hooks, pods.env_from("app"))
    assert reader.settle() == 0
    settle(app.edit(**SUSPEND, **change))
    by_hand(hooks, key="rolled back")
    settle(app)
    assert (data(hooks.secret())["key"], reader.settle()) == ("rolled back", 1)


@pytest.mark.parametrize(("value", "restarts"), [("one", 0), ("two", 1)])
@pytest.mark.parametrize("pause", [SUSPEND, ONCE])
def test_an_outage_restarts_nothing_into_a_secret_that_came_back_empty(
    hooks, item_id, pause, value, restarts
):
    app, reader = deleted_during_a_sync(hooks, item, pause)
    hooks.connect.misbehave(Fault(500))
    hooks.restart()
    assert settle(app.edit(suspend=False)).outcome[1] == "Unreachable"
    assert (any(map(data, app.secrets().values())), reader.settle()) == (False, 0)
    hooks.account.edit(item_id, {"key": value})
    hooks.connect.behave()
    hooks.age_caches()
    settle(app)
    assert (data(hooks.secret()), reader.settle()) == (VALUES | {"key": value}, restarts)
