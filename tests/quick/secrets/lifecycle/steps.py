"""What the lifecycle tests do to manifests and Secrets."""

from ophooks.base.metadata_keys import ALLOW_MERGE
from ophooks.kube.objects import Resource
from tests.quick.helpers.custom_resources import Parent
from tests.quick.helpers.fake_cluster import merged
from tests.quick.helpers.harness import Answer
from tests.support.api import encode

PATH = "vaults/Prod/items/App"
ALLOWED = {"annotations": {ALLOW_MERGE: "true"}}


def item(hooks, name="app", title="App", **spec):
    return Parent(hooks, {"itemPath": f"vaults/Prod/items/{title}", **spec}, name=name)


def password(hooks, name="app", **spec):
    return Parent(hooks, {"fields": [{"fieldName": "password"}], **spec}, "StringSecret", name)


def settle(parent):
    """Sync until nothing changes, through any 429. Return the last answer."""
    for _ in range(8):
        before = parent.cluster.snapshot()
        response = parent.metacontroller.sync(parent.raw)
        if response.status_code != 429 and _content(parent.cluster.snapshot()) == _content(before):
            return Answer(response)
    raise AssertionError(f"it does not settle: {response.text}")


def delete(parent):
    """Delete a manifest, and do what the garbage collector would."""
    uid = Resource(parent.raw).uid
    parent.cluster.delete(parent.address)
    for name, secret in parent.secrets().items():
        owners = secret["metadata"].get("ownerReferences", [])
        if rest := [owner for owner in owners if owner["uid"] != uid]:
            parent.cluster.put(merged(secret, {"metadata": {"ownerReferences": rest}}))
        elif owners:
            parent.delete_secret(name)


def owners(hooks, name="app"):
    return [one["kind"] for one in hooks.secret(name)["metadata"].get("ownerReferences") or []]


def by_hand(hooks, name="app", **values):
    hooks.clock.advance(2)
    hooks.edit_secret(name, data=encode(values))


def version(raw):
    return raw["metadata"]["resourceVersion"]


def _content(objects):
    return [merged(one, {"metadata": {"resourceVersion": None}}) for one in objects]
