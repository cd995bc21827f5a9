"""One custom resource of any kind, and the Secrets and Events of its namespace."""

import itertools

from ophooks.kube.cluster import Address
from ophooks.kube.objects import Resource
from ophooks.resources import kinds
from tests.quick.helpers.fake_cluster import merged
from tests.quick.helpers.harness import NAMESPACE, Answer
from tests.support.api import raw_data

_UIDS = (f"uid-{number}" for number in itertools.count())


class Parent:
    def __init__(self, hooks, spec, kind="OnePasswordItem", name="app", namespace=NAMESPACE):
        self.cluster, self.metacontroller = hooks.cluster, hooks.metacontroller
        traits = next(one for one in (*kinds.ALL, kinds.PUSH) if one.name == kind)
        self.address = Address(traits.api_version, kind, namespace, name)
        metadata = {"name": name, "namespace": namespace, "uid": next(_UIDS), "generation": 1}
        self.cluster.put(
            {"apiVersion": traits.api_version, "kind": kind, "metadata": metadata, "spec": spec}
        )

    @property
    def raw(self):
        return self.cluster.get(self.address)

    def edit(self, **spec):
        generation = Resource(self.raw).generation + 1
        self.cluster.put(merged(self.raw, {"spec": spec, "metadata": {"generation": generation}}))
        return self

    def secrets(self):
        found = self.cluster.list(Address("v1", "Secret", self.address.namespace))
        return {one["metadata"]["name"]: one for one in found}

    def data(self, name=None):
        return raw_data(self.secrets()[name or self.address.name])

    def children(self):
        controls = Resource(self.raw).controls
        return {name: one for name, one in self.secrets().items() if controls(Resource(one))}

    def call(self):
        """Call the sync hook, and return the HTTP response. Nothing is carried out."""
        return self.metacontroller.send(self.metacontroller.request(self.raw))

    def sync(self, cache=None):
        """Call the sync hook, and carry out its answer."""
        return Answer(self.metacontroller.sync(self.raw, cache))

    def settle(self):
        self.sync()
        return self.sync()

    def delete_secret(self, name=None):
        name = name or self.address.name
        self.cluster.delete(Address("v1", "Secret", self.address.namespace, name))

    def events(self):
        found = self.cluster.list(Address("v1", "Event", self.address.namespace))
        return [(event["type"], event["reason"]) for event in found]


def message(answer):
    return answer.conditions["Synced"]["message"]
