"""Later events to wait for, where a test must see that nothing more happens.

A sentinel is an object in another namespace that takes the same path as the test's objects.
Metacontroller's watches and queues keep their order. So once a sentinel has come through, all that
was due before it has been started, however slow the machine is.
"""

import contextlib
import secrets

from ophooks.base import metadata_keys
from tests.support import pods
from tests.support.waiting import WAIT_TIMEOUT, eventually

ITEM = "OnePasswordItem"

# A parent for each other controller. None needs 1Password, and none has a child of Kubernetes's.
_PARENTS = {
    "Deployment": {"spec": pods.spec("Deployment", "sentinel", replicas=0, paused=True)},
    "CronJob": {"spec": pods.spec("CronJob", "sentinel")},
    "Pod": {"spec": pods.spec("Pod", "sentinel")},
    "Secret": {"metadata": {"annotations": {metadata_keys.ITEM_PATH: ""}}},
    "StringSecret": {"spec": {"fields": [{"fieldName": "key"}]}},
    "BasicAuth": {"spec": {"length": "0"}},  # Invalid, because bcrypt is slow.
    "SSHKeyPair": {"spec": {"algorithm": "ed25519"}},
}
_ALWAYS_INSTALLED = {"Deployment", "CronJob", "Pod", "Secret"}


def wait_for_syncs(stack, kinds=()):
    """Return once every sync that is due now has been answered, and a later one has been applied.

    `kinds` are those of the parents in use, since the generators may not be installed.
    """
    with _sentinels(stack) as (api, create):
        first = len(stack.balancer.calls)
        names = {
            create(kind, **fields)
            for kind, fields in _PARENTS.items()
            if kind in _ALWAYS_INSTALLED or kind in kinds
        }
        item = create(ITEM, spec={"data": {"key": "1"}})

        def synced():
            calls = (one for one in stack.balancer.calls[first:] if one.route.endswith("/sync"))
            return {call.parent["metadata"]["name"] for call in calls}

        eventually(lambda: names <= synced())
        # Its Secret has come back through the watch of Secrets, behind all earlier changes.
        eventually(lambda: _is_ready(api.get(ITEM, item)))
        # Those had left their queues before the sentinels, but may take longer to answer.
        unanswered = stack.balancer.unanswered.copy()

        def are_answered():
            assert unanswered & stack.balancer.unanswered.copy() == set()
            return True

        eventually(are_answered)
        # Metacontroller writes after an answer, so follow a later answer until it is applied.
        api.patch(ITEM, item, spec={"data": {"key": "2"}})
        eventually(lambda: _is_ready(api.get(ITEM, item)))


def wait_for_restart(stack, timeout=WAIT_TIMEOUT):
    """Change a Secret now, and return once its reader has restarted.

    A restart for any earlier change was due before that one.
    """
    with _sentinels(stack) as (api, create):
        item = create(ITEM, spec={"data": {"key": "1"}})
        spec = pods.spec("Deployment", item, reads=pods.env_from(item), replicas=0, paused=True)
        metadata = {"annotations": {metadata_keys.AUTO_RESTART: "true"}}
        reader = create("Deployment", metadata=metadata, spec=spec)

        def current():
            return api.get("Deployment", reader)

        eventually(lambda: metadata_keys.BASELINE in current()["metadata"]["annotations"], timeout)
        template = current()["spec"]["template"]
        api.patch(ITEM, item, spec={"data": {"key": "2"}})
        eventually(lambda: current()["spec"]["template"] != template, timeout)


@contextlib.contextmanager
def _sentinels(stack):
    """Yield a client, and a function that creates an object and returns its name."""
    namespace = (stack.settings or {}).get("WATCH_NAMESPACE", "default")
    if not stack.plane.api.get("Namespace", namespace):
        stack.plane.api.create("Namespace", namespace)
    api, created = stack.plane.api.within(namespace), []
    eventually(lambda: api.get("ServiceAccount", "default"))

    def create(kind, **fields):
        name = f"sentinel-{secrets.token_hex(4)}"
        api.create(kind, name, **fields)
        created.append((kind, name))
        return name

    try:
        yield api, create
    finally:
        for kind, name in created:
            api.delete(kind, name)


def _is_ready(item):
    status = item.get("status", {})
    is_current = status.get("observedGeneration") == item["metadata"]["generation"]
    return is_current and status["conditions"][0]["status"] == "True"
