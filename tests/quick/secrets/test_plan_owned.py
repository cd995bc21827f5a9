"""The plan for a Secret that is a parent's child, with no cluster and no hook."""

import copy
import itertools

import pytest

from ophooks.base.metadata_keys import ADOPT, CONTROLLER_UID, ITEM_PATH, ITEM_VERSION, LAST_APPLIED
from ophooks.kube.objects import Resource
from ophooks.secrets import plan_owned
from ophooks.secrets.ownership import Peer
from ophooks.secrets.plans import Action, Offer
from tests.quick.helpers.plans import (
    OUTAGE,
    deployment,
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

ITEM, WEB, API = item(), deployment("web"), deployment("api")
NAMESPACE = Resource(
    {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop", "uid": "n"}}
)

OURS = secret_of(ITEM)
OWNERLESS = secret_of(ITEM, metadata={"ownerReferences": None})
STRANGERS = plain_secret()
GIVEN = plain_secret(annotations={ADOPT: ITEM.reference})
OPERATORS = plain_secret({"key": "old"}, {ITEM_PATH: "vaults/v/items/i", ITEM_VERSION: "1"})
WITH_THEIRS = secret_of(ITEM, data=encode({"theirs": "x"}))
KEPT = secret_of(ITEM, NAMESPACE)
OF_ANOTHER_GROUP = {"apiVersion": "other.example/v1", "kind": ITEM.kind, "name": "app", "uid": "x"}
SUSPENDED, ONCE = item(spec={"suspend": True}), item(spec={"updates": "Once"})


def on_delete(policy):
    return item(spec={"secret": {"onDelete": policy}})


# The parent, the Secret and the values; and the action, whether it has a patch, and its problem.
REQUESTED = {
    "missing": (ITEM, None, None, (Action.CREATE, False, None)),
    "missing in an outage": (ITEM, None, OUTAGE, (Action.NONE, False, "Unreachable")),
    "up to date": (ITEM, OURS, None, (Action.UPDATE, False, None)),
    "a new value": (ITEM, OURS, values({"key": "two"}, 2), (Action.UPDATE, False, None)),
    "a dropped key": (ITEM, OURS, values({"other": "x"}), (Action.UPDATE, True, None)),
    "an outage": (ITEM, OURS, OUTAGE, (Action.RETAIN, False, "Unreachable")),
    "an older version": (
        ITEM,
        secret_of(ITEM, resolved=values(version=2)),
        None,
        (Action.RETAIN, False, "SourceBehind"),
    ),
    "its owner was removed": (ITEM, OWNERLESS, None, (Action.ADOPT, True, None)),
    "given by annotation": (ITEM, GIVEN, None, (Action.ADOPT, True, None)),
    "the operator's": (ITEM, OPERATORS, None, (Action.ADOPT, True, None)),
    "the operator's, of another item": (
        ITEM,
        OPERATORS,
        values(item_id="j"),
        (Action.NONE, False, "SecretConflict"),
    ),
    "the operator's, in an outage": (ITEM, OPERATORS, OUTAGE, (Action.NONE, False, "Unreachable")),
    "of a refused type": (
        ITEM,
        edited(OPERATORS, type="kubernetes.io/service-account-token"),
        None,
        (Action.NONE, False, "SecretConflict"),
    ),
    "owned in another API group": (
        ITEM,
        edited(OPERATORS, metadata={"ownerReferences": [OF_ANOTHER_GROUP]}),
        None,
        (Action.NONE, False, "SecretConflict"),
    ),
    "a stranger's": (ITEM, STRANGERS, None, (Action.NONE, False, "SecretConflict")),
    "a workload's": (ITEM, secret_of(WEB), None, (Action.NONE, False, "SecretConflict")),
    "to be shared": (API, secret_of(WEB), None, (Action.SHARE, True, None)),
    "shared": (API, secret_of(WEB, API), None, (Action.SHARE, False, None)),
    "immutable": (ITEM, edited(OURS, immutable=True), None, (Action.UPDATE, False, None)),
    "immutable, with a new value": (
        ITEM,
        edited(OURS, immutable=True),
        values({"key": "two"}, 2),
        (Action.RETAIN, False, "SecretImmutable"),
    ),
    "being deleted": (
        ITEM,
        edited(OURS, metadata={"deletionTimestamp": "2025-01-01T00:00:00Z"}),
        None,
        (Action.RETAIN, False, "SecretTerminating"),
    ),
    "of another type": (item(type="corp/other"), OURS, None, (Action.RETAIN, False, "TypeChanged")),
    "suspended": (SUSPENDED, OURS, OUTAGE, (Action.RETAIN, True, None)),
    "suspended and missing": (SUSPENDED, None, None, (Action.NONE, False, None)),
    "once, and missing": (ONCE, None, None, (Action.CREATE, False, None)),
    "once, and a stranger's": (ONCE, plain_secret({"a": "1"}), None, (Action.NONE, False, None)),
    "once, and a workload's": (ONCE, secret_of(WEB), None, (Action.NONE, False, "SecretConflict")),
}


@pytest.mark.parametrize(("parent", "live", "resolved", "want"), REQUESTED.values(), ids=REQUESTED)
def test_a_requested_secret(parent, live, resolved, want):
    planned = plan(parent, live, resolved)
    assert (planned.action, planned.patch is not None, reason(planned)) == want
    assert (planned.desired is None) == (planned.action in (Action.NONE, Action.SHARE))


def test_a_restored_secret_is_adopted_by_the_restored_item():
    metadata = plan(item(metadata={"uid": "restored"}), OURS).patch["metadata"]
    assert [owner["uid"] for owner in metadata["ownerReferences"]] == ["restored"]
    assert metadata["labels"][CONTROLLER_UID] == "restored"


@pytest.mark.parametrize(
    ("parent", "live", "needs_namespace", "owners"),
    [
        (ITEM, OURS, False, None),
        (ITEM, WITH_THEIRS, True, None),
        (ITEM, KEPT, False, [ITEM.kind]),
        (on_delete("Keep"), OURS, True, None),
        (on_delete("Keep"), KEPT, True, None),  # No status vouches for the Namespace's UID.
        (
            item(spec={"secret": {"onDelete": "Keep"}}, status={"secretUID": "secret"}),
            KEPT,
            False,
            None,
        ),
        (on_delete("Delete"), WITH_THEIRS, False, None),
    ],
)
def test_the_namespace_is_an_owner_of_what_must_outlive_its_manifest(
    parent, live, needs_namespace, owners
):
    planned = plan(parent, live)
    patched = planned.patch and [
        owner["kind"] for owner in planned.patch["metadata"]["ownerReferences"]
    ]
    assert (planned.needs_namespace, patched) == (needs_namespace, owners)


def test_a_paused_secret_is_answered_with_no_data_once_metacontrollers_copy_is_gone():
    with_copy = edited(OURS, metadata={"annotations": {LAST_APPLIED: '{"data": {"key": ""}}'}})
    seen = observed(SUSPENDED, with_copy)
    planned = plan_owned.with_own_write(plan(SUSPENDED, with_copy), seen)
    assert '"data"' not in planned.patch["metadata"]["annotations"][LAST_APPLIED]
    assert plan_owned.children([planned], seen)[0]["data"] == OURS.raw["data"]
    assert "data" not in plan_owned.children([plan(SUSPENDED, OURS)], seen)[0]


@pytest.mark.parametrize(
    ("parent", "live", "is_replaced", "want"),
    [
        (ITEM, OURS, False, (Action.RETAIN, False, None)),
        (ITEM, OURS, True, (Action.DELETE, False, None)),
        (ITEM, WITH_THEIRS, True, (Action.RELEASE, True, None)),
        (on_delete("Keep"), OURS, True, (Action.RELEASE, True, None)),
        (ITEM, secret_of(ITEM, metadata={"namespace": "copy"}), True, (Action.RELEASE, True, None)),
        (ITEM, secret_of(WEB), True, (Action.RELEASE, False, None)),
        (WEB, secret_of(WEB), True, (Action.DELETE, False, Offer.AND_LEAVE)),
        (WEB, secret_of(WEB), False, (Action.RETAIN, False, None)),
        (WEB, secret_of(WEB, API), False, (Action.RETAIN, False, Offer.AND_SHARE)),
    ],
)
def test_a_child_that_is_no_longer_asked_for(parent, live, is_replaced, want):
    planned = plan_owned.unrequested(
        observed(parent, live), is_replaced=is_replaced, successor=OURS
    )
    assert (planned.action, planned.patch is not None, planned.offer) == want


@pytest.mark.parametrize(
    ("offer", "can_write", "owners"),
    [
        (Offer.AND_LEAVE, [], None),
        (Offer.AND_LEAVE, [False], ["api"]),
        (Offer.AND_LEAVE, [True], ["api"]),
        (Offer.AND_SHARE, [False], None),
        (Offer.AND_SHARE, [True], ["api", "web"]),
    ],
)
def test_an_offered_secret_goes_to_the_peers(offer, can_write, owners):
    live = secret_of(WEB, API)
    peers = [Peer(API.as_owner(controller=False), is_able) for is_able in can_write]
    planned = plan_owned.transfer(observed(WEB, live), live, offer, peers)
    assert owners == (
        planned and [owner["name"] for owner in planned.patch["metadata"]["ownerReferences"]]
    )


def test_a_secret_that_may_need_another_owner():
    leaderless = secret_of(WEB, metadata={"ownerReferences": [API.as_owner(controller=False)]})
    plans = [
        plan_owned.renamed(observed(ITEM), OWNERLESS),
        plan_owned.renamed(observed(ITEM), OURS),
        plan_owned.parent_deleted(observed(WEB, secret_of(WEB))),
        plan_owned.parent_deleted(observed(WEB, secret_of(WEB, API))),
        plan_owned.controller_gone(leaderless),
        plan_owned.controller_gone(secret_of(WEB, API)),
    ]
    assert [(each.action, each.patch is not None, each.offer) for each in plans] == [
        (Action.ADOPT, True, None),
        (Action.NONE, False, None),
        (Action.NONE, False, None),
        (Action.NONE, False, Offer.AND_LEAVE),
        (Action.TRANSFER, True, Offer.AND_LEAVE),
        (Action.NONE, False, None),
    ]


def test_no_plan_changes_its_input_or_touches_a_secret_that_the_parent_has_no_claim_to():
    secrets = [OURS, secret_of(WEB, API), OWNERLESS, STRANGERS, WITH_THEIRS, KEPT]
    for parent, live in itertools.product((ITEM, SUSPENDED, WEB), secrets):
        before, seen = copy.deepcopy(live.raw), observed(parent, live)
        replaced = plan_owned.unrequested(seen, is_replaced=True)
        others = [
            plan(parent, live),
            plan(parent, live, OUTAGE),
            plan_owned.unrequested(seen, is_replaced=False),
            plan_owned.renamed(seen, live),
            plan_owned.parent_deleted(seen),
            plan_owned.controller_gone(live),
        ]
        assert live.raw == before
        assert Action.DELETE not in [each.action for each in others]
        assert replaced.action is not Action.DELETE or parent.controls(live)
        for each in (replaced, *others) if live is STRANGERS else ():
            assert (each.patch, each.desired, each.offer) == (None, None, None)
