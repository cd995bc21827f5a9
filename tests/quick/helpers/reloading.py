"""The component reloader on the fake Metacontroller, and sources that others write."""

import copy

from ophooks.kube.cluster import Address
from tests.quick.helpers.fake_cluster import merged
from tests.quick.helpers.fake_metacontroller import FakeMetacontroller
from tests.quick.helpers.harness import NAMESPACE
from tests.quick.helpers.readers import Reader, fields
from tests.support.api import encode

KINDS = ("Secret", "ConfigMap")


def switch_component(hooks, *, on=True, since=None):
    """Change the routes as the component does, which empties Metacontroller's cache of rules."""

    def post(body, route):
        if on and route.startswith("/v1/workloads/"):
            route, body = route.replace("workloads", "reloader"), copy.copy(body)
            entries = [{"time": since, "fieldsV1": fields("spec", "hooks")}]
            body["controller"] = merged(
                body["controller"], {"metadata": {"managedFields": entries}}
            )
        return hooks.post(body, route=route)

    hooks.metacontroller = FakeMetacontroller(hooks.cluster, post)


def write(hooks, kind, name="app", values=None, annotations=None, **patch):
    """Create or patch a source, as its one manager."""
    live = hooks.cluster.get(Address("v1", kind, NAMESPACE, name))
    metadata = {"name": name, "namespace": NAMESPACE, "annotations": annotations or {}}
    patch |= {"data": (encode if kind == "Secret" else dict)(values or {}), "metadata": metadata}
    raw = merged(live or {"apiVersion": "v1", "kind": kind}, patch)
    if kind == "ConfigMap":  # The fake cluster keeps managedFields only for Secrets.
        held = {f"f:{group}": {f"f:{key}": {} for key in raw.get(group, {})} for group in patch}
        entry = {
            "time": hooks.clock.now().strftime("%FT%TZ"),
            "fieldsV1": held | {"f:metadata": {}},
        }
        raw["metadata"]["managedFields"] = [entry]
    hooks.cluster.put(raw)


def delete(hooks, kind, name="app"):
    hooks.cluster.delete(Address("v1", kind, NAMESPACE, name))


def events(hooks):
    listed = hooks.cluster.list(Address("v1", "Event", NAMESPACE))
    ours = (event for event in listed if event["involvedObject"]["name"] == "web")
    return [(event["type"], event["reason"], event["message"]) for event in ours]


class Follower(Reader):
    """A workload that has been synced, and whose one pod started a while ago."""

    def __init__(self, hooks, reads, annotations, kind="Deployment", on_template=None):
        super().__init__(hooks, reads, annotations, kind)
        if on_template:
            self.change_template(metadata={"annotations": on_template})
        self.first_pod = self.add_pod("first")
        assert self.settle() == 0

    def annotate(self, annotations):
        """Only on a Deployment does this move the generation."""
        raw = merged(self.get(), {"metadata": {"annotations": annotations}})
        raw["metadata"]["generation"] += raw["kind"] == "Deployment"
        self.cluster.put(raw)

    def change_template(self, **template):
        metadata = {"generation": self.get()["metadata"]["generation"] + 1}
        self.edit({"metadata": metadata, "spec": {"template": template}}, "spec", "template")

    def wait(self):
        """Sync once, and return the seconds after which the answer asks for the next."""
        return self.hooks.metacontroller.sync(self.get()).json.get("resyncAfterSeconds")

    def run_until_restart(self, seconds):
        """Sync whenever an answer asks for it. Return the time of the restart, if one comes."""
        spec, end = self.get()["spec"], self.hooks.clock.seconds + seconds
        while self.hooks.clock.seconds < end:
            wait = self.wait()
            if self.get()["spec"] != spec:
                return self.hooks.clock.now()
            self.hooks.clock.advance(wait)
        return None
