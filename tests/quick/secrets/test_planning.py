"""The plan for one Secret, with no cluster and no hook."""

import copy
import itertools
from dataclasses import replace

import pytest

from ophooks.base import formats
from ophooks.base.metadata_keys import ADOPT
from ophooks.base.problems import Problem, Reason
from ophooks.base.seals import Keyring
from ophooks.kube.objects import Resource, Secret
from ophooks.onepassword.items import ItemPath, ItemVersion
from ophooks.onepassword.values import ResolvedData
from ophooks.resources import reported_status
from ophooks.resources.requests import SecretRequest, Source, Target
from ophooks.secrets import patches, plan_owned
from ophooks.secrets.ownership import Peer
from ophooks.secrets.plans import Action, Handover, Observed, Requested, Unrequested
from tests.quick.helpers.fake_cluster import merged
from tests.quick.helpers.harness import manifest
from tests.support.api import encode

KEYRING = Keyring(["token"])
PATH = ItemPath("Prod", "App")
VALUES = ResolvedData({"key": b"one"}, {PATH: ItemVersion("v", "i", 1)})
OUTAGE = Problem(Reason.UNREACHABLE, "It is down.")
ITEM = Resource(manifest())
WEB, API = (
    Resource(merged(manifest(name=name), {"apiVersion": "apps/v1", "kind": "Deployment"}))
    for name in ("web", "api")
)
ABLE, UNSURE = ((Peer(API.as_owner(controller=False), can_write),) for can_write in (True, False))


def requested(parent, values=VALUES):
    return Requested(SecretRequest(parent, Source((PATH,)), Target("app")), values)


def mark(parent):
    return patches.composite_mark(parent) if parent is ITEM else patches.decorator_mark("ours")


def secret_of(parent, *sharers, **changes):
    """Return the Secret as Metacontroller stores it for a parent."""
    desired = plan_owned.plan(requested(parent), Observed(parent), KEYRING).desired
    owners = [one.as_owner(controller=one is parent) for one in (parent, *sharers)]
    metadata = {"uid": "secret", "ownerReferences": owners, **vars(mark(parent))}
    return Secret(merged(merged(desired.manifest(None), {"metadata": metadata}), changes))


def plan(intent, parent, live, peers=None):
    children = {"app": live} if live else {}
    reported = reported_status.read(parent) if parent is ITEM else reported_status.ReportedStatus()
    observed = Observed(parent, mark(parent), children, reported, live, peers=peers)
    return plan_owned.plan(intent, observed, KEYRING)


OWNERLESS = secret_of(ITEM, metadata={"ownerReferences": None})
STRANGERS = Secret({"metadata": {"name": "app", "namespace": "shop", "uid": "x"}})
GIVEN = Secret(merged(STRANGERS.raw, {"metadata": {"annotations": {ADOPT: ITEM.reference}}}))
WITH_THEIRS = secret_of(ITEM, data=encode({"theirs": "x"}))
LEADERLESS = secret_of(WEB, metadata={"ownerReferences": [API.as_owner(controller=False)]})
GOING, STAYING = Unrequested(is_replaced=True), Unrequested(is_replaced=False)


@pytest.mark.parametrize(
    ("intent", "parent", "live", "peers", "action", "is_patched"),
    [
        (requested(ITEM), ITEM, None, None, Action.CREATE, False),
        (requested(ITEM, OUTAGE), ITEM, None, None, Action.NONE, False),
        (requested(ITEM), ITEM, secret_of(ITEM), None, Action.UPDATE, False),
        (
            requested(ITEM, replace(VALUES, data={"other": b"x"})),
            ITEM,
            secret_of(ITEM),
            None,
            Action.UPDATE,
            True,
        ),
        (requested(ITEM, OUTAGE), ITEM, secret_of(ITEM), None, Action.RETAIN, False),
        (requested(ITEM), ITEM, OWNERLESS, None, Action.ADOPT, True),
        (requested(ITEM), ITEM, GIVEN, None, Action.ADOPT, True),
        (requested(ITEM), ITEM, STRANGERS, None, Action.NONE, False),
        (requested(ITEM), ITEM, secret_of(WEB), None, Action.NONE, False),
        (requested(API), API, secret_of(WEB), None, Action.SHARE, True),
        (requested(API), API, secret_of(WEB, API), None, Action.SHARE, False),
        (STAYING, ITEM, secret_of(ITEM), None, Action.RETAIN, False),
        (GOING, ITEM, secret_of(ITEM), None, Action.DELETE, False),
        (Unrequested(True, secret_of(ITEM)), ITEM, WITH_THEIRS, None, Action.RELEASE, True),
        (GOING, ITEM, secret_of(ITEM, metadata={"namespace": "copy"}), None, Action.RELEASE, True),
        (GOING, ITEM, secret_of(WEB), None, Action.RELEASE, False),
        (GOING, WEB, secret_of(WEB), None, Action.FIND_PEERS, False),
        (GOING, WEB, secret_of(WEB), (), Action.DELETE, False),
        (GOING, WEB, secret_of(WEB), UNSURE, Action.TRANSFER, True),
        (STAYING, WEB, secret_of(WEB), None, Action.RETAIN, False),
        (STAYING, WEB, secret_of(WEB, API), UNSURE, Action.RETAIN, False),
        (STAYING, WEB, secret_of(WEB, API), ABLE, Action.TRANSFER, True),
        (Handover.RENAMED, ITEM, OWNERLESS, None, Action.ADOPT, True),
        (Handover.RENAMED, ITEM, secret_of(ITEM), None, Action.NONE, False),
        (Handover.PARENT_DELETED, WEB, secret_of(WEB), None, Action.NONE, False),
        (Handover.PARENT_DELETED, WEB, secret_of(WEB, API), ABLE, Action.TRANSFER, True),
        (Handover.CONTROLLER_GONE, LEADERLESS, LEADERLESS, (), Action.TRANSFER, True),
    ],
)
def test_the_action_follows_from_the_intent_and_the_secret(
    intent, parent, live, peers, action, is_patched
):
    found = plan(intent, parent, live, peers)
    assert (found.action, found.patch is not None) == (action, is_patched)


def test_no_plan_changes_its_input_or_touches_a_secret_that_the_parent_has_no_claim_to():
    secrets = [secret_of(ITEM), secret_of(WEB, API), OWNERLESS, STRANGERS, WITH_THEIRS]
    for parent, live, peers in itertools.product((ITEM, WEB), secrets, ((), ABLE, UNSURE)):
        for intent in (requested(parent), requested(parent, OUTAGE), GOING, STAYING, *Handover):
            before = copy.deepcopy(live.raw)
            found = plan(intent, parent, live, peers)
            assert live.raw == before
            assert found.action is not Action.DELETE or (intent is GOING and parent.controls(live))
            assert live is not STRANGERS or (found.patch, found.desired) == (None, None)


def test_a_steady_sync_parses_the_record_and_the_status_once(hooks, monkeypatch):
    hooks.synced()
    texts, statuses = [], []
    load, versions = formats.load, reported_status._versions
    monkeypatch.setattr(formats, "load", lambda text: texts.append(text) or load(text))
    monkeypatch.setattr(
        reported_status, "_versions", lambda one: statuses.append(1) or versions(one)
    )
    assert hooks.sync().outcome == ("True", "Synced")
    assert (len([text for text in texts if text]), len(statuses)) == (1, 1)
