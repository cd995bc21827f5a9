"""The record keeps the time of each key's last change, which tells outdated pods from others."""

import json
import random
from datetime import timedelta

from ophooks.base.metadata_keys import RECORD
from ophooks.kube.objects import Secret
from ophooks.secrets import records
from ophooks.secrets.records import ANY_KEY, DataChange
from tests.quick.helpers.harness import START


def rotate(hooks, item_id, **values):
    hooks.clock.advance(60)
    hooks.account.edit(item_id, values)
    hooks.restart()
    hooks.settle()


def minutes(hooks):
    times = records.read(Secret(hooks.secret())).changed.key_times
    return {key: (at - START).seconds // 60 for key, at in times.items()}


def test_a_record_of_an_earlier_release_is_not_written_and_says_what_it_lacks(hooks):
    item_id = hooks.synced({"a": "1", "b": "1", "c": "1"})
    rotate(hooks, item_id, a="2")
    rotate(hooks, item_id, b="2")
    assert minutes(hooks) == {"a": 1, "b": 2}

    record = json.loads(hooks.secret()["metadata"]["annotations"][RECORD])
    del record["changed"]["times"]
    text = json.dumps(record, separators=(",", ":"))
    hooks.edit_secret(metadata={"annotations": {RECORD: text}})
    assert hooks.settle().annotations[RECORD] == text
    rotate(hooks, item_id, c="2")
    assert minutes(hooks) == {ANY_KEY: 2, "b": 2, "c": 3}


def test_no_change_is_forgotten_and_the_times_stay_few():
    dice, change, present, truth = random.Random(1), None, set(), {}
    for step in range(2000):
        at, keys = START + timedelta(seconds=step), {f"k{dice.randrange(90)}" for _ in range(3)}
        present = present - keys if dice.random() < 0.7 else present | keys
        truth |= dict.fromkeys(keys, at)
        new = DataChange(at, tuple(keys))
        if dice.random() < 0.01:  # An earlier release writes unknown fields back as they are.
            change = DataChange(at, tuple(keys), times=change.times)
        else:
            change = new.after(change, present)
            assert len(change.times) <= len(present) + 24
        times = change.key_times
        assert all(at == times.get(key) or at <= times[ANY_KEY] for key, at in truth.items())
