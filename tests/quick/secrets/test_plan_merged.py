"""The plan for keys that are merged into somebody else's Secret, with no cluster and no hook."""

import pytest

from ophooks.base.metadata_keys import ADOPT, ALLOW_MERGE
from ophooks.resources import manifests
from ophooks.secrets import plan_merged, records
from ophooks.secrets.plans import Action
from tests.quick.helpers.plans import (
    OUTAGE,
    edited,
    item,
    observed,
    plain_secret,
    plan,
    reason,
    secret_of,
    values,
)
from tests.support.api import encode

ALLOWED = {ALLOW_MERGE: "true"}


def merging(name="app", secret=None, **spec):
    return item(name, spec={"secret": {"mode": "Merge", "name": "app", **(secret or {})}, **spec})


def merged_by(parent, live):
    return edited(live, **plan(parent, live).patch)


ITEM, OPEN = merging(), plain_secret({"theirs": "1"}, ALLOWED)
WRITTEN, TAKEN = merged_by(ITEM, OPEN), plain_secret({"key": "theirs"}, ALLOWED)
ONCE = merging(data={"key": "{{ key }}"}, updates="Once")

# The parent, the Secret and the values; and the action, the patch's data, and the problem.
REQUESTED = {
    "missing": (ITEM, None, None, (Action.NONE, None, "SecretNotFound")),
    "not allowed": (ITEM, plain_secret(), None, (Action.NONE, None, "SecretConflict")),
    "a refused type": (
        ITEM,
        edited(OPEN, type="bootstrap.kubernetes.io/token"),
        None,
        (Action.NONE, None, "SecretConflict"),
    ),
    "another type": (merging(type="corp/a"), OPEN, None, (Action.NONE, None, "SecretConflict")),
    "a free key": (ITEM, OPEN, None, (Action.UPDATE, {"key": "one"}, None)),
    "up to date": (ITEM, WRITTEN, None, (Action.UPDATE, None, None)),
    "a renamed key": (
        ITEM,
        WRITTEN,
        values({"new": "x"}, 2),
        (Action.UPDATE, {"key": None, "new": "x"}, None),
    ),
    "an outage": (ITEM, WRITTEN, OUTAGE, (Action.RETAIN, None, "Unreachable")),
    "the owner's key": (ITEM, TAKEN, None, (Action.NONE, None, "SecretConflict")),
    "the owner's key, given": (
        ITEM,
        edited(TAKEN, metadata={"annotations": {ADOPT: ITEM.reference}}),
        None,
        (Action.UPDATE, {"key": "one"}, None),
    ),
    "another manifest's key": (
        merging("other"),
        WRITTEN,
        None,
        (Action.NONE, None, "SecretConflict"),
    ),
    "its own Secret before": (ITEM, secret_of(item()), None, (Action.RELEASE, None, None)),
    "suspended": (
        merging(suspend=True),
        WRITTEN,
        values({"key": "two"}, 2),
        (Action.RETAIN, None, None),
    ),
    "suspended before any write": (merging(suspend=True), OPEN, None, (Action.NONE, None, None)),
    "once": (ONCE, OPEN, None, (Action.UPDATE, {"key": "one"}, None)),
    "once, and the key is there": (ONCE, TAKEN, None, (Action.NONE, None, None)),
}


@pytest.mark.parametrize(("parent", "live", "resolved", "want"), REQUESTED.values(), ids=REQUESTED)
def test_requested_keys(parent, live, resolved, want):
    planned, (action, data, problem) = plan(parent, live, resolved), want
    patched = (planned.patch or {}).get("data")
    assert (planned.action, patched, reason(planned)) == (action, data and encode(data), problem)


@pytest.mark.parametrize(
    ("parent", "is_replaced", "data"),
    [
        (ITEM, False, None),
        (ITEM, True, {"key": None}),
        (merging(secret={"onDelete": "Keep"}), True, None),
    ],
)
def test_keys_leave_an_earlier_secret_once_the_new_one_has_them(parent, is_replaced, data):
    live = records.view(WRITTEN, manifests.record_id(parent))
    planned = plan_merged.unrequested(observed(parent), live, is_replaced=is_replaced)
    assert (planned.patch or {}).get("data") == data
