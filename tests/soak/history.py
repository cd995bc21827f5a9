"""All that a soak leaves for the checks."""

from dataclasses import dataclass, field, replace
from functools import cached_property

from ophooks.kube.objects import Resource
from tests.soak import manifests
from tests.support import api

# The longest gap between a program's read and the write that it bases on that.
RACE_SECONDS = 3

# The clients whose requests are evidence.
OPHOOKS = "ophooks"
METACONTROLLER = "Metacontroller"
GARBAGE_COLLECTOR = "the garbage collector"
CONTROLLER_MANAGER = "the informers of kube-controller-manager"


@dataclass(frozen=True)
class Change:
    """One version of an object. For a deletion it is the last."""

    revision: int  # etcd's, which orders all changes of all kinds.
    seconds: float
    raw: dict
    is_deletion: bool = False

    @property
    def kind(self):
        return self.raw["kind"]

    @property
    def metadata(self):
        return self.raw["metadata"]

    @property
    def name(self):
        return self.metadata["name"]

    @property
    def namespace(self):
        return self.metadata.get("namespace", "")

    @property
    def uid(self):
        return self.metadata["uid"]

    @property
    def labels(self):
        return self.metadata.get("labels", {})

    @property
    def annotations(self):
        return self.metadata.get("annotations", {})

    @property
    def owners(self):
        """The UIDs of its owners, but for the Namespace, which only keeps a Secret alive."""
        return {owner["uid"] for owner in Resource(self.raw).owners}

    @cached_property
    def data(self):
        return api.data(self.raw)


@dataclass(frozen=True)
class ApiRequest:
    seconds: float  # When it was received. All times here are by time.monotonic().
    client: str
    verb: str
    resource: str
    name: str = ""
    status: int = 200
    preconditions: dict = field(default_factory=dict)


@dataclass(frozen=True)
class HookCall:
    """A sync that a replica answered."""

    parent_uid: str
    status: int
    began: float
    ended: float
    is_staged: bool = False  # Its workload waits for its turn, or its new pods are being watched.


@dataclass(frozen=True)
class Violation:
    check: str
    subject: str
    what: str  # It holds no value.
    revision: int = 0

    def __str__(self):
        when = f" at revision {self.revision}" if self.revision else ""
        return f"{self.check}: {self.subject}{when}: {self.what}"


@dataclass
class History:
    strategy: str
    groups: dict[str, manifests.SecretGroup]
    saves: dict[str, list[tuple[str, int, int]]]  # By title: each ID, version and edition.
    changes: list[Change] = field(default_factory=list)
    deleted: set[str] = field(default_factory=set)  # The UIDs of Secrets that a user deleted.
    texts: dict[str, str] = field(default_factory=dict)  # Logs, metrics and hook errors.
    tokens: tuple[str, ...] = ()
    api_requests: list[ApiRequest] = field(default_factory=list)
    hook_calls: list[HookCall] = field(default_factory=list)
    connect_requests: list[float] = field(default_factory=list)  # When each was received.
    api_server_kills: list[float] = field(default_factory=list)
    chaos_seconds: int = 0
    generated_values: tuple[str, ...] = ()  # Those of the further parts.

    def within(self, namespace, with_suffixes=False):
        """Return the history of a namespace, or also of those whose names start with its name."""
        places = ((one, one.namespace or one.name) for one in self.changes)
        changes = [
            one
            for one, place in places
            if place == namespace or (with_suffixes and place.startswith(f"{namespace}-"))
        ]
        return replace(self, changes=changes)

    def group(self, change):
        return self.groups.get(manifests.group_name(change.name))

    def secrets(self):
        """Yield each change of a group's Secret, with that group's Secrets just before it."""
        living = {}
        for change in self.changes:
            if change.kind == "Secret" and (group := self.group(change)):
                others = living.setdefault(group.name, {})
                yield change, group, list(others.values())
                others[change.name] = change
                if change.is_deletion:
                    del others[change.name]

    def latest(self):
        last = {(one.kind, one.namespace, one.name): one for one in self.changes}
        return [change for change in last.values() if not change.is_deletion]
