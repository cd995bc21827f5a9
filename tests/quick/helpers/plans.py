"""The inputs of a Secret's plan, made with no cluster and no hook."""

from dataclasses import replace

from ophooks.base.formats import Keyring
from ophooks.base.metadata_keys import CONTROLLER_UID, DECORATOR, Copying
from ophooks.base.problems import Problem, Reason
from ophooks.kube.objects import Resource, Secret
from ophooks.onepassword.items import ItemPath, ItemVersion
from ophooks.onepassword.values import ResolvedData
from ophooks.resources import manifests, requests
from ophooks.resources.requests import Mode, SecretRequest, Source, Target
from ophooks.secrets import plan_merged, plan_owned, records
from ophooks.secrets.plans import ChildMark, Observed
from tests.quick.helpers.fake_cluster import merged
from tests.quick.helpers.harness import NAMESPACE, START, manifest
from tests.support.api import encode

KEYRING = Keyring(["token"])
PATH = ItemPath("Prod", "App")
OUTAGE = Problem(Reason.UNREACHABLE, "It is down.")


def values(data=None, version=1, item_id="i", **fields):
    data = {"key": "one"} if data is None else data
    encoded = {key: text.encode() for key, text in data.items()}
    return ResolvedData(encoded, {PATH: ItemVersion("v", item_id, version)}, **fields)


def item(name="app", **fields):
    return Resource(merged(manifest(name=name), fields))


def deployment(name):
    return Resource(merged(manifest(name=name), {"apiVersion": "apps/v1", "kind": "Deployment"}))


def request(parent):
    if parent.kind == "Deployment":
        return SecretRequest(parent, Source((PATH,)), Target("app"))
    return manifests.parse(parent, Copying())


def observed(parent, live=None, previous=None):
    children = {live.name: live} if live else {}
    if parent.kind == "Deployment":
        mark = ChildMark(annotations={DECORATOR: "ours"})
        return Observed(parent, KEYRING, START, mark, children, live=live)
    mark, reported = ChildMark({CONTROLLER_UID: parent.uid}), requests.reported_status(parent)
    target = manifests.lifecycle(parent)
    return Observed(parent, KEYRING, START, mark, children, reported, target, live, previous)


def plan(parent, live=None, resolved=None, previous=None):
    """Return the plan for the Secret that a parent asks for."""
    asked = request(parent)
    planner = plan_owned if asked.target.mode is Mode.OWN else plan_merged
    seen = observed(parent, live and records.view(live, asked.target.record_id), previous)
    return planner.without_values(asked, seen) or planner.with_values(
        asked, resolved or values(), seen
    )


def edited(secret, **changes):
    return replace(secret, raw=merged(secret.raw, changes))


def plain_secret(data=None, annotations=None, **fields):
    metadata = {"name": "app", "namespace": NAMESPACE, "uid": "x", "annotations": annotations}
    return edited(Secret({}), metadata=metadata, data=encode(data or {}), **fields)


def secret_of(parent, *sharers, resolved=None, **changes):
    """Return the Secret as Metacontroller stores it for a parent."""
    desired = plan(parent, None, resolved).desired
    owners = [owner.as_owner(controller=owner is parent) for owner in (parent, *sharers)]
    metadata = {"uid": "secret", "ownerReferences": owners, **observed(parent).mark._asdict()}
    return edited(edited(Secret(desired.manifest(None)), metadata=metadata), **changes)


def reason(planned):
    return planned.problem and planned.problem.reason.value
