"""What one test works with: a namespace and a vault of its own."""

import secrets

from ophooks.base import metadata_keys
from ophooks.resources.requests import PENDING
from tests.cluster import sentinels
from tests.support import pods
from tests.support.api import data
from tests.support.waiting import eventually

ITEM = "OnePasswordItem"
GENERATORS = ("StringSecret", "BasicAuth", "SSHKeyPair")


class Tenant:
    def __init__(self, stack, namespace=None, **vault):
        self.stack = stack
        self.connect = stack.connect
        self.account = stack.connect.account
        self.namespace = namespace or f"test-{secrets.token_hex(4)}"
        stack.plane.api.create("Namespace", self.namespace)
        self.api = stack.plane.api.within(self.namespace)
        self.vault = self.account.add_vault(self.namespace, **vault)

    def store(self, title, values=None, attach=None, **raw):
        """Put an item in the vault, and return its ID."""
        return self.account.add_item(self.vault, title, values, attach, **raw)

    def path(self, item):
        return f"vaults/{self.namespace}/items/{item}"

    def ask(self, name, item, **fields):
        """Create a OnePasswordItem."""
        spec = {"itemPath": self.path(item)} | fields.pop("spec", {})
        return self.api.create(ITEM, name, spec=spec, **fields)

    def synced(self, name, values, attach=None, **fields):
        """Store an item, ask for it and wait for its Secret. Return the item's ID."""
        item_id = self.store(name, values, attach)
        self.ask(name, name, **fields)
        self.status(name, "True", "Synced")
        return item_id

    def asking(self, item, name, suffix=""):
        """Return the annotations by which a workload asks for a Secret."""
        return {
            metadata_keys.ITEM_PATH + suffix: self.path(item),
            metadata_keys.ITEM_NAME + suffix: name,
        }

    def run(self, kind, name, annotations=None, **options):
        """Create a workload. The options are those of `pods.spec`."""
        metadata = {"annotations": annotations or {}}
        return self.api.create(kind, name, metadata=metadata, spec=pods.spec(kind, name, **options))

    def annotate(self, kind, name, annotations):
        return self.api.patch(kind, name, metadata={"annotations": annotations})

    def events(self, name, *, data_changes=False):
        """Return the type, reason and message of each Event of ours about an object.

        Most tests rotate a value on their way, so `DataChanged` is included only on request.
        """
        return [
            (event["type"], event["reason"], event["message"])
            for event in self.api.list("Event")
            if event["source"].get("component") == "ophooks"
            and event["involvedObject"]["name"] == name
            and (data_changes or event["reason"] != "DataChanged")
        ]

    def sync_errors(self):
        """Return the message of each Event in which Metacontroller reports a failed sync."""
        return [one["message"] for one in self.api.list("Event") if one["reason"] == "SyncError"]

    def status(self, name, ready, reason, kind=ITEM):
        """Wait for Ready and for the reason of Synced, and return the conditions by type."""

        def conditions():
            item = self.api.get(kind, name)
            assert item["status"] != PENDING
            assert item["status"]["observedGeneration"] == item["metadata"]["generation"]
            first, second = item["status"]["conditions"][:2]
            assert (first["type"], first["status"], second["reason"]) == ("Ready", ready, reason)
            return {condition["type"]: condition for condition in item["status"]["conditions"]}

        return eventually(conditions)

    def secret(self, name):
        return self.api.get("Secret", name)

    def holds(self, name, values):
        """Wait until a Secret has exactly these values, and return it."""

        def secret():
            found = self.secret(name)
            assert found
            assert data(found) == values
            return found

        return eventually(secret)

    def gone(self, kind, name):
        eventually(lambda: self.api.get(kind, name) is None)

    def calls(self, name=None):
        return [
            call
            for call in list(self.stack.balancer.calls)
            if call.route.endswith("/sync")
            and call.parent["metadata"].get("namespace") == self.namespace
            and name in (None, call.parent["metadata"]["name"])
        ]

    def resynced(self, name, times=2):
        """Wait for more syncs of a parent. Whatever they were going to do, they have then done."""
        before = len(self.calls(name))
        eventually(lambda: len(self.calls(name)) > before + times)

    def watched(self, times):
        """Wait for more calls of the watch."""

        def seen():
            return sum(call.route == "/v1/watch/sync" for call in list(self.stack.balancer.calls))

        before = seen()
        eventually(lambda: seen() >= before + times)

    def writes(self):
        return self.stack.plane.writes(self.namespace)

    def settled(self):
        """Wait until all due syncs are over and have written nothing. Return all earlier writes."""

        def is_quiet():
            before, kinds = self.writes(), {call.parent["kind"] for call in self.calls()}
            sentinels.wait_for_syncs(self.stack, kinds)
            assert self.writes()[len(before) :] == [], "the writes go on"
            return True

        eventually(is_quiet)
        return self.writes()

    def clear(self):
        for kind in (ITEM, *GENERATORS, *pods.KINDS, "Secret"):
            self.api.delete(kind, propagationPolicy="Background")
