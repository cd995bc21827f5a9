"""The facts, sorted in the ways that several checks need."""

from collections.abc import Callable
from functools import cached_property

from ophooks.base.metadata_keys import (
    FILLED,
    ITEM_PATH,
    ITEM_VERSION,
    OPERATOR_FINALIZER,
    RECORD,
    Copying,
)
from ophooks.base.problems import Problem
from ophooks.commands.doctor import controllers, events, programs
from ophooks.commands.doctor.events import Event
from ophooks.commands.doctor.facts import (
    CONTROLLERS,
    CRD,
    GENERATORS,
    ITEM,
    WORKLOADS,
    Facts,
    resource_name,
)
from ophooks.commands.doctor.programs import Program
from ophooks.kube import workloads
from ophooks.kube.objects import Resource, Secret
from ophooks.kube.workloads import Workload
from ophooks.resources import kinds, reported_status, workload_spec
from ophooks.resources.reported_status import Condition
from ophooks.resources.requests import SecretRequest
from ophooks.resources.workload_spec import SecretRequests
from ophooks.secrets import records, writers
from ophooks.sync import protocol


class Survey:
    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        self.controllers = {one.name: one for one in facts.anywhere(*CONTROLLERS)}
        self.secrets = {one.address: Secret(one.raw) for one in facts.in_scope("Secret")}
        self.workloads: list[Workload] = []
        self.malformed: list[Workload] = []
        for workload in (Workload(one.raw) for one in facts.in_scope(*WORKLOADS)):
            if not workload.is_passed_down:
                (self.workloads if _is_readable(workload) else self.malformed).append(workload)
        self.namespaces = {one.name: one for one in facts.anywhere("Namespace")}
        every = (Event(one.raw) for one in facts.anywhere("Event"))
        self.all_events = sorted(every, key=lambda event: event.order)
        self.service = next(iter(self.programs(programs.is_service)), None)
        self.operators = self.programs(programs.is_operator)
        self.metacontrollers = [
            one
            for one in self.programs(programs.is_metacontroller)
            if programs.serves_our_controllers(one) is not False
        ]

    def programs(self, matches: Callable[[Program], bool]) -> list[Program]:
        candidates = self.facts.anywhere("Deployment", "StatefulSet")
        return programs.find(candidates, matches, self.facts.anywhere("ConfigMap"))

    def crd(self, kind: str) -> Resource | None:
        name = resource_name(kind)
        return next((crd for crd in self.facts.anywhere(CRD) if crd.name == name), None)

    def lacks_crd(self, kind: str) -> bool:
        return self.facts.knows(CRD) and self.crd(kind) is None

    def controllers_of(self, kind: str) -> list[Resource]:
        name = resource_name(kind)
        every = self.controllers.values()
        return [one for one in every if name in controllers.parent_resources(one)]

    @cached_property
    def is_installed(self) -> bool:
        """Whether ophooks is installed. A tenant can tell only by statuses and records."""
        if self.controllers or self.facts.knows(*CONTROLLERS):
            return bool(self.controllers)
        has_status = any(map(has_our_status, self.facts.in_scope(ITEM)))
        return has_status or any(map(writers.records_of, self.secrets.values()))

    def is_served(self, namespace: str) -> bool:
        return self.is_installed and (self.service is None or self.service.serves(namespace))

    def is_operators(self, namespace: str) -> bool:
        return any(one.is_running and one.serves(namespace) for one in self.operators)

    def awaits_move(self, namespace: str) -> bool:
        is_left_behind = self._had_operator and not self.is_served(namespace)
        return self.is_operators(namespace) or is_left_behind

    @cached_property
    def parents(self) -> list[Resource]:
        """The items, and the generators unless they are mittwald's operator's."""
        served = [kind for kind in GENERATORS if self.controllers_of(kind)]
        is_open = not self.facts.knows(*CONTROLLERS)
        every = self.facts.in_scope(*GENERATORS)
        ours = [one for one in every if one.kind in served or (is_open and has_our_status(one))]
        return [one for one in (*self.facts.in_scope(ITEM), *ours) if not one.is_terminating]

    @cached_property
    def asks(self) -> dict[str, SecretRequests]:
        """What each item, generator and workload asks for, by its UID."""
        parents = {one.uid: _asks_of(one) for one in self.parents}
        return parents | {one.uid: workload_spec.parse(one) for one in self.live_workloads}

    @cached_property
    def live_workloads(self) -> list[Workload]:
        return [one for one in self.workloads if not one.is_terminating]

    @cached_property
    def requests(self) -> dict[str, list[SecretRequest]]:
        """All that ask for each Secret, by its namespace and name."""
        found: dict[str, list[SecretRequest]] = {}
        for asks in self.asks.values():
            for request in asks.requests.values():
                found.setdefault(request.address, []).append(request)
        return found

    @cached_property
    def unclaimed(self) -> list[Secret]:
        """The Secrets that name an item, and that nothing is known to own or ask for."""
        if not self.facts.knows(ITEM, *WORKLOADS):
            return [one for one in self.secrets.values() if FILLED in one.annotations]
        broken = {uid for uid, asks in self.asks.items() if asks.problems}
        return [
            secret
            for secret in self.secrets.values()
            if ITEM_PATH in secret.annotations
            and RECORD not in secret.annotations
            and not secret.is_terminating
            and secret.address not in self.requests
            and broken.isdisjoint(owner["uid"] for owner in secret.owners)
        ]

    def used_by(self, workload: Workload) -> list[str]:
        """Return the address of each Secret that a workload reads or asks for."""
        asked = self.asks[workload.uid].requests if workload.uid in self.asks else {}
        names = {*workloads.secrets_read_by(workload.pod_spec), *asked}
        return [f"{workload.namespace}/{name}" for name in sorted(names)]

    def events_about(self, resource: Resource) -> list[Event]:
        """Return the Events about an object, the newest last."""
        return self._events.get(resource.uid, [])

    def warnings_about(self, resource: Resource) -> list[Event]:
        about = self.events_about(resource)
        return [one for one in about if one.source == events.OURS and one.is_warning]

    @cached_property
    def _events(self) -> dict[str, list[Event]]:
        found: dict[str, list[Event]] = {}
        for event in self.all_events:
            found.setdefault(event.subject.metadata.get("uid", ""), []).append(event)
        return found

    @cached_property
    def _had_operator(self) -> bool:
        finalized = self.facts.in_scope(ITEM, "Deployment")
        return (
            bool(self.operators)
            or any(OPERATOR_FINALIZER in one.finalizers for one in finalized)
            or any(map(is_by_operator, self.secrets.values()))
        )


def condition(parent: Resource, name: str) -> Condition:
    """Return one condition of a status, or a blank one if it is absent."""
    return reported_status.read(parent).conditions.get(name) or Condition(name, "", "", "")


def has_our_status(parent: Resource) -> bool:
    return "Synced" in reported_status.read(parent).conditions


def is_answered(parent: Resource) -> bool:
    observed = reported_status.read(parent).observed_generation
    return has_our_status(parent) and observed == parent.generation


def is_by_operator(secret: Secret) -> bool:
    is_ours = RECORD in secret.annotations or FILLED in secret.annotations
    return not is_ours and all(map(secret.annotations.get, (ITEM_PATH, ITEM_VERSION)))


def holds_items(secret: Secret) -> bool:
    record = records.read(secret)
    return bool(record and record.items)


def _is_readable(workload: Workload) -> bool:
    """Whether the pod template is well-formed, which a Rollout's CRD does not ensure."""
    try:
        protocol.workload(workload.raw)
    except protocol.MalformedRequest:
        return False
    pulled = workload.pod_spec.get("imagePullSecrets") or []
    return isinstance(pulled, list) and all(isinstance(one, dict) for one in pulled)


def _asks_of(parent: Resource) -> SecretRequests:
    (kind,) = (kind for kind in kinds.ALL if kind.name == parent.kind)
    try:
        request = kind.parse(parent, Copying())
    except Problem as problem:
        return SecretRequests({}, [problem])
    return SecretRequests({request.target.name: request}, [])
