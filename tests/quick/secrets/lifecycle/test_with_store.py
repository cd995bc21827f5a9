"""The lifecycle fields of a generator that keeps its values in 1Password."""

import pytest

from tests.quick.helpers import writing
from tests.quick.secrets.lifecycle.steps import ALLOWED, delete
from tests.support.api import data

SYNCED = ("True", "Synced")


@pytest.fixture(params=["Own", "Merge"])
def spec(hooks, request):
    writing.allow_writes(hooks)
    if request.param == "Merge":
        hooks.put_secret({}, metadata=ALLOWED)
    secret = {"mode": request.param, "onDelete": "Keep"}
    return {"fields": [{"fieldName": "key"}], "forceRegenerate": True, "secret": secret}


def both_sides(hooks):
    return data(hooks.secret()), writing.fields(hooks), writing.items(hooks)[0]["version"]


@pytest.mark.parametrize("pause", [{"suspend": True}, {"updates": "Once"}])
def test_a_pause_renews_nothing_and_a_renewal_waits_for_its_end(hooks, spec, pause):
    app, resume = writing.Stored(hooks, spec), dict.fromkeys(pause)
    app.settle()
    first = both_sides(hooks)
    for change in (pause, resume, pause | {"revision": "2"}):
        app.edit(**change).settle()
        assert both_sides(hooks) == first
    assert app.edit(**resume).settle().outcome == SYNCED
    secret, stored, version = both_sides(hooks)
    assert (secret, secret != first[0], version) == (stored, True, first[2] + 1)


def test_a_manifest_that_comes_back_changes_neither_side(hooks, spec):
    app = writing.Stored(hooks, spec)
    app.settle()
    first = both_sides(hooks)
    delete(app)
    assert (writing.Stored(hooks, spec).settle().outcome, both_sides(hooks)) == (SYNCED, first)


@pytest.mark.parametrize("updates", ["Always", "Once"])
def test_a_lost_secret_gets_the_stored_value_back(hooks, spec, updates):
    app = writing.Stored(hooks, spec | {"updates": updates})
    app.settle()
    first = both_sides(hooks)
    app.delete_secret()
    if spec["secret"]["mode"] == "Merge":
        hooks.put_secret({}, metadata=ALLOWED)
    assert (app.settle().outcome[0], both_sides(hooks)) == ("True", first)


def test_a_suspended_generator_makes_no_item(hooks, spec):
    answer = writing.Stored(hooks, spec | {"suspend": True}).settle()
    assert (answer.outcome, writing.items(hooks)) == (("False", "Suspended"), [])
