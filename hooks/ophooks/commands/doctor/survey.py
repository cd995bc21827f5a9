"""Index the facts, and answer the questions about them that several checks ask."""

from collections.abc import Iterator
from functools import cached_property

from ophooks.base import metadata_keys
from ophooks.base.metadata_keys import FILLED, ITEM_PATH, ITEM_VERSION, RECORD
from ophooks.base.problems import Problem
from ophooks.commands.doctor import facts, pod_states, programs
from ophooks.commands.doctor.facts import CONTROLLERS, ITEM, WORKLOADS, ClusterEvent, Facts
from ophooks.commands.doctor.programs import Program
from ophooks.kube import managed_fields, workloads
from ophooks.kube.objects import Resource, Secret, only
from ophooks.kube.workloads import Workload
from ophooks.resources import kinds, workload_spec
from ophooks.resources.requests import SecretRequest
from ophooks.resources.workload_spec import SecretRequests
from ophooks.restart import baselines, following, health
from ophooks.secrets import nudges, records
from ophooks.sync import protocol


class Survey:
    def __init__(self, read: Facts) -> None:
        self.facts = read
        self.controllers = {resource.name: resource for resource in read.anywhere(*CONTROLLERS)}
        self.namespaces = {resource.name: resource for resource in read.anywhere("Namespace")}
        self.secrets = {secret.address: Secret(secret.raw) for secret in read.in_scope("Secret")}

        self.workloads: list[Workload] = []
        self.malformed: list[Workload] = []
        for workload in (Workload(resource.raw) for resource in read.in_scope(*WORKLOADS)):
            if not workload.is_passed_down:
                (self.workloads if _is_well_formed(workload) else self.malformed).append(workload)
        self._by_uid = {resource.uid: resource for resource in read.in_scope(*WORKLOADS)}
        self.live_workloads = [
            workload for workload in self.workloads if not workload.is_terminating
        ]

        events = map(ClusterEvent, read.anywhere("Event"))
        self.events = sorted(events, key=lambda event: event.order)
        self._events_by_uid: dict[str, list[ClusterEvent]] = {}
        for event in self.events:
            self._events_by_uid.setdefault(event.subject.uid, []).append(event)

        self._programs = programs.find(read)
        self.service = next(filter(programs.is_service, self._programs), None)
        self.operators = list(filter(programs.is_operator, self._programs))
        self.metacontrollers = [
            engine
            for engine in filter(programs.is_metacontroller, self._programs)
            if programs.serves_our_controllers(engine) is not False
        ]
        self.with_operator_finalizer = [
            resource
            for resource in read.in_scope(ITEM, "Deployment")
            if metadata_keys.OPERATOR_FINALIZER in resource.finalizers
        ]
        has_written = any(map(is_by_operator, self.secrets.values()))
        self._had_operator = bool(self.operators or self.with_operator_finalizer or has_written)
        self.has_reloader_component = any(map(programs.serves_reloader, self.controllers.values()))

    def running(self, repository: str) -> list[Program]:
        """Return the programs that run an image of this name."""
        named = (program for program in self._programs if program.repository == repository)
        return [program for program in named if program.is_running]

    def controllers_of(self, kind: str) -> list[Resource]:
        name, ours = facts.resource_name(kind), self.controllers.values()
        return [controller for controller in ours if name in programs.parent_resources(controller)]

    def lacks_controller(self, kind: str) -> bool:
        return self.facts.knows(*CONTROLLERS) and not self.controllers_of(kind)

    @cached_property
    def is_installed(self) -> bool:
        """Whether ophooks is installed. A tenant can tell only by statuses and records."""
        if self.controllers or self.facts.knows(*CONTROLLERS):
            return bool(self.controllers)
        has_status = any(map(facts.has_our_status, self.facts.in_scope(ITEM)))
        return has_status or any(map(records.read_all, self.secrets.values()))

    def is_served(self, namespace: str) -> bool:
        return self.is_installed and (self.service is None or self.service.serves(namespace))

    def operator_serves(self, namespace: str) -> bool:
        return any(program.is_running and program.serves(namespace) for program in self.operators)

    def awaits_move(self, namespace: str) -> bool:
        """Whether the official operator serves a namespace, or did and ophooks does not yet."""
        is_left_behind = self._had_operator and not self.is_served(namespace)
        return self.operator_serves(namespace) or is_left_behind

    @cached_property
    def parents(self) -> list[Resource]:
        """The items, and the generators unless mittwald's operator serves them."""
        served = [ITEM, *filter(self.controllers_of, facts.GENERATORS)]
        is_unknown = not self.facts.knows(*CONTROLLERS)
        return [
            parent
            for parent in self.facts.in_scope(*facts.PARENTS)
            if parent.kind in served or (is_unknown and facts.has_our_status(parent))
            if not parent.is_terminating
        ]

    @cached_property
    def asks(self) -> dict[str, SecretRequests]:
        """What each item, generator and workload asks for, by its UID."""
        asks = {workload.uid: workload_spec.parse(workload) for workload in self.live_workloads}
        return {parent.uid: _parse(parent) for parent in self.parents} | asks

    @cached_property
    def requests(self) -> dict[str, list[SecretRequest]]:
        """The requests for each Secret, by its namespace and name."""
        by_address: dict[str, list[SecretRequest]] = {}
        for asks in self.asks.values():
            for request in asks.requests.values():
                by_address.setdefault(request.address, []).append(request)
        return by_address

    @cached_property
    def unclaimed(self) -> list[Secret]:
        """The Secrets that name an item, and that nothing is known to own or ask for."""
        if not self.facts.knows(ITEM, *WORKLOADS):
            return [secret for secret in self.secrets.values() if FILLED in secret.annotations]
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

    def used_by(self, workload: Workload) -> dict[str, Secret | None]:
        """Return by name each Secret that a workload reads or asks for, or None if it is absent."""
        asked = self.asks[workload.uid].requests if workload.uid in self.asks else {}
        names = sorted({*workloads.secrets_read_by(workload.pod_spec), *asked})
        return {name: self.secrets.get(f"{workload.namespace}/{name}") for name in names}

    @cached_property
    def pushed_secrets(self) -> list[Secret]:
        live = (secret for secret in self.secrets.values() if not secret.is_terminating)
        return [secret for secret in live if metadata_keys.PUSH_TO in secret.annotations]

    def pods_reading(self, namespace: str, secret_name: str) -> list[Resource]:
        """Return the running pods that read a Secret, which their workload may no longer do."""
        return self._pods_by_secret.get((namespace, secret_name), [])

    @cached_property
    def _pods_by_secret(self) -> dict[tuple[str, str], list[Resource]]:
        by_secret: dict[tuple[str, str], list[Resource]] = {}
        for pod in self.facts.in_scope("Pod"):
            for name in pod_states.secret_names(pod):
                by_secret.setdefault((pod.namespace, name), []).append(pod)
        return by_secret

    def workload_of(self, made: Resource) -> Resource:
        """Return the outermost workload that controls a pod, or else the pod."""
        for _ in range(2):  # Through a ReplicaSet or a Job.
            made = self._by_uid.get(made.controller["uid"], made) if made.controller else made
        return made

    def is_suspect(self, secret: Secret) -> bool:
        """Whether a restart has failed for this Secret, or another that has one of its items."""
        return not self._failed_sources.isdisjoint(_sources(secret))

    @cached_property
    def _failed_sources(self) -> set[str]:
        sources = set()
        for workload in self.live_workloads:
            if health.failure(workload) and (restart := baselines.read(workload).restart):
                names = (following.split(entry)[1] for entry in restart.old_seals)
                secrets = only(self.used_by(workload), names).values()
                sources |= {name for secret in filter(None, secrets) for name in _sources(secret)}
        return sources

    def is_granted(self, request: SecretRequest) -> bool:
        """Whether the parent is an owner of a Secret that holds what it asks for."""
        secret = self.secrets.get(request.address)
        record = records.read(secret) if secret else None
        if not (secret and record and request.parent.owns(secret)):
            return False
        # A parent that only shares the Secret may spell the path in another way.
        return not request.parent.controls(secret) or set(record.items) == set(request.source.paths)

    def events_about(self, resource: Resource) -> list[ClusterEvent]:
        """Return the Events about an object, the newest last."""
        return self._events_by_uid.get(resource.uid, [])

    def warnings_about(self, resource: Resource) -> list[ClusterEvent]:
        events = self.events_about(resource)
        return [event for event in events if event.source == "ophooks" and event.is_warning]

    def warning_events(self) -> Iterator[tuple[Resource, ClusterEvent]]:
        """Yield our warnings about workloads and filled Secrets, which have no status of ours.

        A warning is left out if all that its subject asks for was written after it.
        """
        for workload in self.live_workloads:
            asks = self.asks[workload.uid]
            requests = asks.requests.values()
            is_met = not asks.problems and all(map(self.is_granted, requests))
            secrets = [self.secrets[request.address] for request in requests] if is_met else []
            yield from self._warnings_since_write(workload, secrets)
        for secret in self.unclaimed:
            yield from self._warnings_since_write(secret, [secret] if holds_items(secret) else [])

    def _warnings_since_write(
        self, subject: Resource, secrets: list[Secret]
    ) -> Iterator[tuple[Resource, ClusterEvent]]:
        written = max(filter(None, map(managed_fields.last_written, secrets)), default=None)
        # A nudge moves the time of our last write, though it fixes nothing.
        is_behind = any(map(nudges.is_pending, secrets))
        for event in self.warnings_about(subject):
            if event.reason in ("EditUndone", "SecretRecreated"):
                continue  # The write itself ends these.
            # Times have whole seconds, and one sync can both warn and write.
            if written is None or is_behind or event.time >= written:
                yield subject, event


def is_by_operator(secret: Secret) -> bool:
    is_ours = RECORD in secret.annotations or FILLED in secret.annotations
    return not is_ours and all(map(secret.annotations.get, (ITEM_PATH, ITEM_VERSION)))


def holds_items(secret: Secret) -> bool:
    record = records.read(secret)
    return bool(record and record.items)


def key_names(secret: Secret) -> set[str]:
    """Return a Secret's keys as its records and managedFields show them. No data was read."""
    recorded = (record.keys for record in records.read_all(secret) if not record.is_paused)
    entries = managed_fields.entries(secret)
    written = (managed_fields.owned_names(entries, (group,)) for group in ("data", "stringData"))
    return {key for keys in (*recorded, *written) for key in keys}


def keys_ever(*recorded: records.Record) -> set[str]:
    """Return the records' keys, and those that they have removed, which pods may still have."""
    changed = {key for record in recorded if record.changed for key in record.changed.key_times}
    return changed.union(*(record.keys for record in recorded)) - {records.ANY_KEY}


def _sources(secret: Secret) -> set[str]:
    refs = (ref for record in records.read_all(secret) for ref in record.items.values())
    return {secret.address, *(str(ref.path) for ref in refs)}


def _is_well_formed(workload: Workload) -> bool:
    """Whether the pod template is well-formed, which a Rollout's CRD does not ensure."""
    try:
        protocol.workload(workload.raw)
    except protocol.MalformedRequest:
        return False
    pulled = workload.pod_spec.get("imagePullSecrets") or []
    return isinstance(pulled, list) and all(isinstance(entry, dict) for entry in pulled)


def _parse(parent: Resource) -> SecretRequests:
    (kind,) = (kind for kind in kinds.ALL if kind.name == parent.kind)
    try:
        request = kind.parse(parent, metadata_keys.Copying())
    except Problem as problem:
        return SecretRequests({}, [problem])
    return SecretRequests({request.target.name: request}, [])
