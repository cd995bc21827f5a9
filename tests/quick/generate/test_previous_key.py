"""previousKey: the value from before the last renewal."""

import random

import pytest

from ophooks.kube.objects import Secret
from tests.quick.helpers.custom_resources import Parent
from tests.quick.helpers.generators import PASSWORD, STRING, made, parse, refusal
from tests.quick.helpers.readers import Reader
from tests.quick.helpers.writing import Stored, allow_writes, edit_item, fields
from tests.quick.secrets.lifecycle.steps import ALLOWED, settle
from tests.support import pods


def with_previous(key="old"):
    return {"fields": [{"fieldName": "password", "previousKey": key}]}


@pytest.mark.parametrize("mode", ["Own", "Merge"])
@pytest.mark.parametrize("seed", range(4))
def test_it_has_the_value_from_before_the_last_renewal_after_each_sync(hooks, seed, mode):
    rng, name, key, revision = random.Random(seed), "a", "old", 0
    for each in "ab" if mode == "Merge" else ():
        hooks.put_secret({}, each, metadata=ALLOWED)
    spec = with_previous() | {"templates": {"both": "{{ password }} {{ old }}"}}
    parent = Parent(hooks, spec | {"secret": {"name": name, "mode": mode}}, STRING)
    settle(parent)
    present = previous = parent.data(name)["password"]
    for _ in range(12):
        hooks.clock.advance(30)
        action = rng.choice(["renew", "renew", "rename the key", "rename the Secret", "wipe"])
        if action == "renew":
            parent.edit(revision=str(revision := revision + 1)).sync()
            previous, present = present, parent.data(name)["password"]
            assert previous == parent.data(name)[key] != present
        elif action == "rename the key":
            key = rng.choice(["old", "before"])
            both = f"{{{{ password }}}} {{{{ {key} }}}}"
            parent.edit(**with_previous(key), templates={"both": both})
        elif action == "rename the Secret":
            parent.edit(secret={"name": (name := rng.choice("ab"))})
        elif mode == "Merge":
            hooks.edit_secret(name, data=dict.fromkeys(Secret(hooks.secret(name)).data))
        settle(parent)
        both = b" ".join((present, previous))
        assert parent.data(name) == {"password": present, key: previous, "both": both}


def test_adding_it_renews_nothing_and_a_renewal_restarts_its_reader_once(hooks):
    parent = made(hooks)
    first = parent.data()["password"]
    settle(parent.edit(**with_previous()))
    assert parent.data() == {"password": first, "old": first}
    reader = Reader(hooks, pods.env_from("app"))
    assert reader.settle() == 0
    settle(parent.edit(revision="2"))
    assert reader.settle() == 1
    settle(parent.edit(**PASSWORD))
    assert parent.data().keys() == {"password"}


def test_with_a_store_it_follows_the_item_and_is_not_stored(hooks):
    allow_writes(hooks)
    parent = Stored(hooks, with_previous())
    parent.settle()
    first = parent.data()["password"]
    parent.edit(revision="2").settle()
    second = parent.data()["password"]
    assert (parent.data()["old"], "old" in fields(hooks), second == first) == (first, False, False)
    edit_item(hooks, {"password": "typed"})
    hooks.age_caches()
    parent.settle()
    assert parent.data() == {"password": b"typed", "old": second}


@pytest.mark.parametrize(
    "more",
    [
        {"fields": [{"fieldName": "old"}]},
        {"fields": [{"fieldName": "other", "previousKey": "old"}]},
        {"fields": [{"fieldName": "other", "previousKey": "other"}]},
        {"templates": {"old": "text"}},
    ],
)
def test_a_key_that_is_taken_is_refused(more):
    spec = more | {"fields": with_previous()["fields"] + more.get("fields", [])}
    message = refusal(parse, spec).message
    assert "is taken" in message or "has this key already" in message
