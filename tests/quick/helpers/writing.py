"""Secrets that push and generators that store, with time that passes between their syncs."""

from ophooks.base.metadata_keys import ALLOW_PUSH, PUSH_TO
from ophooks.base.work import WorkQueue
from ophooks.kube.cluster import Address
from ophooks.kube.objects import Secret, encoded
from ophooks.onepassword import receipts
from ophooks.push import write_records
from tests.quick.helpers.custom_resources import Parent
from tests.quick.helpers.generators import PASSWORD, STRING
from tests.quick.helpers.harness import NAMESPACE, Answer, Harness
from tests.support.api import data, encode
from tests.support.waiting import eventually

PATH = "vaults/Prod/items/Backup"
STORE = {"store": {"itemPath": PATH}}
WRITES = {"ALLOW_WRITES": "true"}
_LONGEST_SECONDS = 120


def allow_writes(hooks):
    hooks.store("Something else", {"key": "value"})
    hooks.restart(**WRITES)
    return hooks


def another_cluster(hooks):
    """Return a cluster with nothing in it, that has the same 1Password and the same time."""
    other = Harness()
    other.close()
    other.clock, other.account, other.connect = hooks.clock, hooks.account, hooks.connect
    other.restart(**WRITES)
    return other


def items(hooks, title="Backup"):
    return [item for item in hooks.account.items.values() if item["title"] == title]


def fields(hooks, title="Backup"):
    """Return the values of the one item of that title, as people see them."""
    (item,) = items(hooks, title)
    texts = {field["label"]: field["value"] for field in item["fields"]}
    return {label: text for label, text in texts.items() if not label.startswith(receipts.LABEL)}


def edit_item(hooks, values=None, **raw):
    hooks.account.edit(items(hooks)[0]["id"], values, **raw)
    hooks.age_caches()


def messages(hooks, reason):
    events = hooks.cluster.list(Address("v1", "Event", NAMESPACE))
    return [event["message"] for event in events if event["reason"] == reason]


class Pushed:
    def __init__(self, hooks, values=None, name="app", annotations=None, **fields):
        """Without values, it is a Secret that exists already."""
        self.hooks, self.name = hooks, name
        if values is not None:
            hooks.put_secret({}, name, **fields)
            self.edit(values)
        self.annotate({PUSH_TO: PATH} | (annotations or {}))

    def annotate(self, annotations):
        self.hooks.edit_secret(self.name, metadata={"annotations": annotations})
        return self

    def edit(self, values):
        raw = {key: val.encode() if isinstance(val, str) else val for key, val in values.items()}
        self.hooks.edit_secret(self.name, data=encoded(raw))
        return self

    def call(self, secret=None):
        secret = secret or self.hooks.secret(self.name)
        return self.hooks.metacontroller.sync(secret, controller="ophooks-pushes")

    @property
    def problem(self):
        record = write_records.stored(Secret(self.hooks.secret(self.name)))
        return record and record.problem

    def sync(self):
        """Sync once. Return the reason that the record has, or Pushed."""
        response = self.call()
        assert response.status_code == 200, response.text
        return self.problem.reason if self.problem else "Pushed"

    def settle(self):
        """Sync every second for as long as a write is pending. Return the reason."""
        self.hooks.clock.advance(3)
        for _ in range(_LONGEST_SECONDS):
            if (reason := self.sync()) != "WritePending":
                return reason
            self.hooks.clock.advance(1)
        raise AssertionError("it stays pending")


class Stored(Parent):
    def __init__(self, hooks, spec=PASSWORD, kind=STRING, **where):
        super().__init__(hooks, spec | STORE, kind, **where)
        self.hooks = hooks

    def annotate(self, annotations):
        raw = self.raw
        raw["metadata"].setdefault("annotations", {}).update(annotations)
        self.cluster.put(raw)
        return self

    def settle(self):
        """Sync every second for as long as something is under way, and return the last answer."""
        for _ in range(_LONGEST_SECONDS):
            response = self.metacontroller.sync(self.raw)
            if response.status_code != 429:
                answer = Answer(response)
                if answer.outcome[1] not in ("WritePending", "Writing") and not self._is_due():
                    return answer
            # An RSA key for spec.store is made between two calls, in real time.
            eventually(lambda: not self.hooks.context.singleton(WorkQueue, self.hooks.clock)._jobs)
            self.hooks.clock.advance(1)
        raise AssertionError("it stays pending")

    def _is_due(self):
        """Whether one more sync starts a write. The real engine syncs after each change."""
        return self.sync().outcome[1] in ("WritePending", "Writing")


class PushManifest(Stored):
    """A OnePasswordPush of the Secret app."""

    def __init__(self, hooks, name="push", namespace=NAMESPACE, **spec):
        spec = {"secretName": "app", "itemPath": PATH} | spec
        Parent.__init__(self, hooks, spec, "OnePasswordPush", name, namespace)
        self.hooks = hooks


class Writer:
    """A pushed Secret, a OnePasswordPush or a stored generator, which are used alike."""

    def __init__(self, hooks, kind, path=PATH):
        self.hooks, self.kind, self.edits = hooks, kind, 0
        if kind == STRING:
            self.parent = Stored(hooks, PASSWORD)
        elif kind == "Secret":
            self.parent = Pushed(hooks, {"password": "0"})
        else:
            hooks.put_secret({"password": "0"}, metadata={"annotations": {ALLOW_PUSH: "true"}})
            self.parent = PushManifest(hooks)
        self.point_at(path)

    @property
    def raw(self):
        return self.hooks.secret() if self.kind == "Secret" else self.parent.raw

    @property
    def value(self):
        return data(self.hooks.secret())["password"]

    def point_at(self, path):
        if self.kind == "Secret":
            self.parent.annotate({PUSH_TO: path})
        else:
            self.parent.edit(
                **{"store": {"itemPath": path}} if self.kind == STRING else {"itemPath": path}
            )

    def change_value(self):
        self.edits += 1
        if self.kind == STRING:
            self.parent.edit(revision=str(self.edits))
        else:
            self.hooks.edit_secret(data=encode({"password": str(self.edits)}))

    def settle(self):
        outcome = self.parent.settle()
        return outcome.replace("Pushed", "Synced") if self.kind == "Secret" else outcome.outcome[1]
