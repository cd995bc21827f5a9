"""When a generated value is replaced, and when it must not be."""

import logging
import random
from dataclasses import replace
from datetime import timedelta

import pytest

from ophooks.base import metadata_keys
from tests.quick.helpers.custom_resources import Parent
from tests.quick.helpers.generators import (
    PASSWORD,
    STRING,
    FakeRandomness,
    events,
    generated_secret,
    made,
    plain_secret,
    plan,
    texts,
)
from tests.quick.helpers.harness import START
from tests.support.connect import Fault

FORCED, HOURLY = {"forceRegenerate": True}, {"rotateEvery": "1h"}


@pytest.mark.parametrize(
    ("before", "after", "change", "is_renewed"),
    [
        ({}, {}, {"generation": 3}, False),
        ({}, {"revision": "1"}, {}, True),
        ({"revision": "1"}, {"revision": "2"}, {}, True),
        ({"revision": "1"}, {}, {}, False),
        (HOURLY, HOURLY, {"now": START + timedelta(seconds=3599)}, False),
        (HOURLY, HOURLY, {"now": START + timedelta(seconds=3600)}, True),
        (FORCED, FORCED, {}, False),
        (FORCED, FORCED, {"generation": 3}, True),
        # A generation counts only within one manifest.
        (FORCED, FORCED, {"uid": "restored", "generation": 1}, False),
        (FORCED, FORCED, {"uid": "restored", "generation": 5}, False),
    ],
)
def test_a_value_is_renewed_only_when_it_is_due(before, after, change, is_renewed):
    randomness = FakeRandomness()
    secret = generated_secret(plan(PASSWORD | before, randomness=randomness, generation=2))
    planned = plan(PASSWORD | after, STRING, secret, randomness, **{"generation": 2} | change)
    assert texts(planned) == {"password": "new-2" if is_renewed else "new-1"}
    assert events(planned) == [("Normal", "Renewed")] * is_renewed


def test_a_schedule_renews_when_it_is_due_and_not_before(hooks):
    parent = made(hooks, PASSWORD | {"rotateEvery": "1d1.5h"})
    first = parent.data()
    hooks.clock.advance(25.5 * 3600 - 10)
    assert parent.sync().resync == pytest.approx(10, abs=0.1)
    assert parent.data() == first
    hooks.clock.advance(10)
    answer = parent.settle()
    assert parent.data() != first
    assert answer.status["generatedAt"] == "2025-01-02T01:30:00Z"
    assert parent.events() == [("Normal", "Renewed")]


def test_an_old_copy_of_the_spec_cannot_renew_again(hooks):
    parent = made(hooks, PASSWORD | {"revision": "1"})
    old = parent.raw
    renewed = parent.edit(revision="2").settle().raw_data
    assert hooks.metacontroller.sync(old).status_code == 429
    assert parent.data() == renewed


def test_a_new_name_keeps_the_value_though_the_first_secret_was_never_observed(hooks):
    parent = Parent(hooks, PASSWORD | {"secret": {"name": "first"}}, STRING)
    first = parent.sync().raw_data
    parent.edit(secret={"name": "second"})
    assert parent.sync(cache=[]).raw_data == first


def test_the_warning_of_new_values_waits_out_an_outage(hooks):
    hooks.store("App", {"key": "1"})
    parent = made(hooks, PASSWORD | {"templates": {"a": "op://Prod/App/key"}})
    parent.delete_secret()
    hooks.connect.misbehave(Fault(500))
    hooks.restart()
    outage = [("Warning", "Unreachable")]
    assert (parent.settle().outcome, parent.events()) == (("Unknown", "Unreachable"), outage)
    hooks.connect.behave()
    hooks.restart()
    parent.settle()
    assert parent.events() == [*outage, ("Warning", "ValuesReplaced")]


@pytest.mark.parametrize("seed", range(8))
def test_a_value_changes_exactly_when_the_revision_does(hooks, caplog, seed):
    rng, parent = random.Random(seed), made(hooks)
    caplog.set_level(logging.INFO)
    value, revision = parent.data()["password"], None
    stale = parent.children()
    for _ in range(40):
        name = parent.raw["status"]["secretName"]
        match rng.randrange(8):
            case 0:
                parent.edit(revision=rng.choice(["a", "b", None]))
            case 1:
                parent.edit(secret={"name": rng.choice(["app", "x", "y"])})
            case 2:
                parent.edit(data={rng.choice("ab"): rng.choice(["1", "2", None])})
            case 3:
                parent.edit(rotateEvery=rng.choice(["bad", "999h", None]))
            case 4:
                hooks.edit_secret(
                    name,
                    metadata={
                        "ownerReferences": None,
                        "labels": {metadata_keys.CONTROLLER_UID: None},
                    },
                )
            case 5:
                hooks.restart()
            case 6:
                stale = parent.children()
        lagging = [child for name, child in stale.items() if name in parent.children()]
        parent.sync(cache=lagging)
        answer = parent.settle()
        spec, now = parent.raw["spec"], parent.data(answer.status["secretName"])["password"]
        is_due = spec.get("rotateEvery") != "bad" and spec.get("revision") not in (None, revision)
        assert (now != value) == is_due
        assert now.decode() not in caplog.text + str(answer.status)
        value, revision = now, spec["revision"] if is_due else revision


def restored(hooks, parent, spec):
    name = parent.raw["status"]["secretName"]
    hooks.edit_secret(name, metadata={"ownerReferences": None})
    return Parent(hooks, spec, parent.address.kind)


def test_a_restore_under_another_name_keeps_the_values_and_an_old_copy_never_wins(hooks):
    first = made(hooks)
    leaked = first.data()
    parent = restored(hooks, first, PASSWORD | {"secret": {"name": "new"}})
    assert parent.settle().raw_data == leaked
    renewed = parent.edit(revision="leak").settle().raw_data
    parent.edit(revision=None, secret=None).settle()
    parent.settle()
    assert (parent.secrets().keys(), parent.data()) == ({"app"}, renewed)
    assert renewed != leaked


def test_a_renewal_that_comes_with_a_new_name_is_announced(hooks):
    parent = made(hooks)
    parent.edit(revision="2", secret={"name": "new"}).settle()
    assert parent.events() == [("Normal", "Renewed")]


@pytest.mark.parametrize(
    ("secret", "event"),
    [
        pytest.param(plain_secret({}), ("Warning", "ValuesReplaced"), id="lost with the record"),
        pytest.param(
            generated_secret(plan(PASSWORD), {"password": None}),
            ("Warning", "ValuesReplaced"),
            id="lost alone",
        ),
        pytest.param(
            generated_secret(replace(plan({"data": {"password": "x"}}), data={"password": b"x"})),
            ("Normal", "Renewed"),
            id="a literal of the spec",
        ),
    ],
)
def test_a_value_that_is_lost_or_was_a_literal_is_made_and_announced(secret, event):
    planned = plan(PASSWORD, secret=secret)
    assert (texts(planned), events(planned)) == ({"password": "new-1"}, [event])
