"""What was read of a cluster and what could not be, with the answers that several checks need."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property, partial
from itertools import chain
from typing import NamedTuple

from ophooks.base.formats import Json
from ophooks.base.metadata_keys import FILLED, ITEM_PATH, PUSH_TO, RECORD, Copying
from ophooks.base.problems import Problem
from ophooks.commands.diagnostics import Diagnostic
from ophooks.commands.doctor import facts
from ophooks.commands.doctor.facts import CONTROLLERS, ITEM, WORKLOADS, ClusterEvent, Program
from ophooks.commands.doctor.pod_states import PodReader
from ophooks.kube import managed_fields, workloads
from ophooks.kube.objects import Resource, Secret, only
from ophooks.kube.workloads import Workload
from ophooks.onepassword import policy
from ophooks.onepassword.items import ItemVersion
from ophooks.onepassword.policy import NamespaceRules, Policy
from ophooks.resources import kinds, workload_spec
from ophooks.resources.requests import SecretRequest
from ophooks.resources.workload_spec import SecretRequests
from ophooks.restart import health
from ophooks.secrets import nudges, records
from ophooks.sync import protocol

_ALLOW_ALL = policy.parse(policy.ALLOW_ALL)
_UNKNOWN = Resource({})  # A namespace that could not be read.


class MapEntry(NamedTuple):
    """One writer's part of a Secret."""

    namespace: str
    name: str
    workloads: list[str]
    secret: Secret | None  # With that writer's record selected.
    writer: str | None  # "ophooks", "operator" or "copy". None while none has written it.
    parent: str | None
    items: Mapping[str, ItemVersion | None]  # What each path, as it was written, has led to.
    request: SecretRequest | None = None

    def items_as_json(self) -> list[Json]:
        return [
            {"path": path, "resolved": ref and str(ref.path), "version": ref and ref.version}
            for path, ref in self.items.items()
        ]


@dataclass
class Survey:
    now: datetime
    namespace: str = ""  # Empty means all.
    objects: dict[str, list[Resource]] = field(default_factory=dict)  # By kind.
    crds: dict[str, Resource] = field(default_factory=dict)  # By the kind that they define.
    config_maps: dict[str, Json] = field(default_factory=dict)  # Their data, by address.
    # The only Secrets with their data, by address. None is one that does not exist.
    hook_tokens: dict[str, Secret | None] = field(default_factory=dict)
    gaps: dict[str, str] = field(default_factory=dict)  # Why each subject was not read.
    version: str = ""  # Of Kubernetes.
    sizes: Counter[str] = field(default_factory=Counter)  # Bytes of JSON, by kind.
    policy: Policy | None = None  # The service's, if it was found and is valid.
    policy_fault: str = ""
    team_tokens: set[str] = field(default_factory=set)  # Their names.
    # The running pods that read each Secret, which their workload may no longer do.
    readers: dict[str, list[PodReader]] = field(default_factory=lambda: defaultdict(list))
    # The findings that need this shell's files or its access to 1Password, by check.
    from_shell: dict[str, list[Diagnostic]] = field(default_factory=dict)

    def knows(self, *subjects: str) -> bool:
        """Whether these were read in full, so that an absent object does not exist."""
        return self.gaps.keys().isdisjoint(subjects)

    def why_not(self, *subjects: str) -> list[str]:
        return list(dict.fromkeys(only(self.gaps, subjects).values()))

    def anywhere(self, *kinds: str) -> list[Resource]:
        return [resource for kind in kinds for resource in self.objects.get(kind, ())]

    def in_scope(self, *kinds: str) -> list[Resource]:
        """Return the objects of these kinds, or with --namespace only those that are in it."""
        return [each for each in self.anywhere(*kinds) if self.namespace in ("", each.namespace)]

    def lacks_crd(self, kind: str) -> bool:
        return self.knows(facts.CRD) and kind not in self.crds

    def index(self) -> None:
        """Sort the objects once they are in. ConfigMaps, tokens and sizes may follow later."""
        self.controllers = {c.name: facts.Controller(c.raw) for c in self.anywhere(*CONTROLLERS)}
        self.has_reloader_component = any(c.serves_reloader for c in self.controllers.values())
        self.namespaces = {each.name: each for each in self.anywhere("Namespace")}
        self.secrets = {each.address: Secret(each.raw) for each in self.in_scope("Secret")}
        live = (secret for secret in self.secrets.values() if not secret.is_terminating)
        self.pushed_secrets = [secret for secret in live if PUSH_TO in secret.annotations]
        self.is_installed = bool(self.controllers)
        if not (self.controllers or self.knows(*CONTROLLERS)):  # A tenant sees only their work.
            has_status = any(map(facts.has_our_status, self.in_scope(ITEM)))
            self.is_installed = has_status or any(map(records.read_all, self.secrets.values()))

        self._by_uid = {each.uid: Workload(each.raw) for each in self.in_scope(*WORKLOADS)}
        outermost = [each for each in self._by_uid.values() if not each.is_passed_down]
        self.malformed = {each.uid: each for each in outermost if not _is_well_formed(each)}
        self.workloads = [each for each in outermost if each.uid not in self.malformed]
        self.live_workloads = [each for each in self.workloads if not each.is_terminating]

        self.events: dict[str, list[ClusterEvent]] = {}  # By their subject's UID, the newest last.
        for event in sorted(map(ClusterEvent, self.anywhere("Event")), key=lambda each: each.order):
            self.events.setdefault(event.subject.uid, []).append(event)

        self._programs = found = [
            Program(workload.raw, container, self.config_maps)
            for workload in self.anywhere("Deployment", "StatefulSet")
            for container in Workload(workload.raw).pod_spec.get("containers") or []
        ]
        self.service = next((p for p in found if p.container.get("name") == "ophooks"), None)
        self.service_uid = self.service.uid if self.service else None
        self.operators = [program for program in found if program.is_operator]
        self.metacontrollers = [program for program in found if program.may_be_our_engine]
        self._index_requests()

    def _index_requests(self) -> None:
        self.parents: list[Resource] = []  # The items, and the generators that are not mittwald's.
        # What each item, generator and workload asks for, by its UID.
        self.asks: dict[str, SecretRequests] = {}
        for kind in (kinds.ITEM, *kinds.GENERATORS):
            is_served = kind is kinds.ITEM or self.has_controller(kind.name)
            for parent in self.in_scope(kind.name):
                seems_ours = not self.knows(*CONTROLLERS) and facts.has_our_status(parent)
                if (is_served or seems_ours) and not parent.is_terminating:
                    self.parents.append(parent)
                    self.asks[parent.uid] = asks = SecretRequests({}, [])
                    try:
                        request = kind.parse(parent, Copying())
                        asks.requests[request.target.name] = request
                    except Problem as problem:
                        asks.problems.append(problem)
        self.asks |= {each.uid: workload_spec.parse(each) for each in self.live_workloads}
        self.requests: dict[str, list[SecretRequest]] = {}  # By the Secret's address.
        for request in (each for asks in self.asks.values() for each in asks.requests.values()):
            self.requests.setdefault(request.address, []).append(request)

    def rules(self, namespace: str) -> NamespaceRules:
        """Return a namespace's rules, by its real labels. With no known rules, all is allowed."""
        present = self.policy if self.policy and self.policy.rules else _ALLOW_ALL
        return present.matching(namespace, self.namespaces.get(namespace, _UNKNOWN).labels)

    def namespace_annotations(self, workload: Workload) -> dict[str, str]:
        return self.namespaces.get(workload.namespace, _UNKNOWN).annotations

    def running(self, image: str) -> list[Program]:
        return [each for each in self._programs if each.image == image and each.is_running]

    def has_controller(self, kind: str) -> bool:
        return any(kind in controller.kinds for controller in self.controllers.values())

    def lacks_controller(self, kind: str) -> bool:
        return self.knows(*CONTROLLERS) and not self.has_controller(kind)

    def is_served(self, namespace: str) -> bool:
        return self.is_installed and (self.service is None or self.service.serves(namespace))

    def operator_serves(self, namespace: str) -> bool:
        return any(program.is_running and program.serves(namespace) for program in self.operators)

    def has_invalid_owner(self, secret: Secret) -> bool:
        owners = only(self.asks, (owner["uid"] for owner in secret.owners))
        return any(asks.problems for asks in owners.values())

    @cached_property
    def unclaimed(self) -> list[Secret]:
        """The Secrets that name an item, and that nothing is known to own or ask for."""
        if not self.knows(ITEM, *WORKLOADS):
            return [secret for secret in self.secrets.values() if FILLED in secret.annotations]
        return [
            secret
            for address, secret in self.secrets.items()
            if ITEM_PATH in secret.annotations and RECORD not in secret.annotations
            if not (secret.is_terminating or address in self.requests)
            if not self.has_invalid_owner(secret)
        ]

    def used_by(self, workload: Workload) -> dict[str, Secret | None]:
        """Return by name each Secret that a workload reads or asks for, or None if it is absent."""
        asked = self.asks[workload.uid].requests if workload.uid in self.asks else {}
        names = sorted({*workloads.read_by(workload.pod_spec), *asked})
        return {name: self.secrets.get(f"{workload.namespace}/{name}") for name in names}

    def workload_of(self, made: Resource) -> Resource:
        """Return the outermost workload that controls a pod, or else the pod."""
        for _ in range(2):  # Through a ReplicaSet or a Job.
            made = self._by_uid.get(made.controller["uid"], made) if made.controller else made
        return made

    @cached_property
    def suspects(self) -> set[str]:
        """The Secrets of the workloads whose restart has failed, and the others of their items."""
        used = (self.used_by(each).values() for each in self.live_workloads if health.failure(each))
        failed = set().union(*map(_sources, filter(None, chain.from_iterable(used))))
        return {address for address, secret in self.secrets.items() if failed & _sources(secret)}

    def is_granted(self, request: SecretRequest) -> bool:
        """Whether the parent is an owner of a Secret that holds what it asks for."""
        secret = self.secrets.get(request.address)
        record = records.read(secret) if secret else None
        if not (secret and record and request.parent.owns(secret)):
            return False
        # A parent that only shares the Secret may spell the path in another way.
        return not request.parent.controls(secret) or set(record.items) == set(request.source.paths)

    def warnings_about(self, resource: Resource) -> list[ClusterEvent]:
        events = self.events.get(resource.uid, [])
        return [event for event in events if event.source == "ophooks" and event.is_warning]

    @cached_property
    def open_warnings(self) -> list[tuple[Resource, ClusterEvent]]:
        """Our warnings about workloads and filled Secrets, which have no status of ours."""
        subjects = (*self.live_workloads, *self.unclaimed)
        pairs = ((subject, event) for subject in subjects for event in self.warnings_about(subject))
        return [pair for pair in pairs if not self._is_settled(*pair)]

    def _is_settled(self, subject: Resource, warning: ClusterEvent) -> bool:
        """Whether what the subject asks for was written after a warning."""
        if warning.reason in ("EditUndone", "SecretRecreated"):
            return True  # The write itself ends these.
        secrets = [subject] if isinstance(subject, Secret) and facts.holds_items(subject) else []
        asks = self.asks.get(subject.uid)
        if asks and not asks.problems and all(map(self.is_granted, asks.requests.values())):
            secrets = [self.secrets[request.address] for request in asks.requests.values()]
        # A nudge moves the time of our last write, though it fixes nothing.
        is_behind = any(map(nudges.is_pending, secrets))
        writes = filter(None, map(managed_fields.last_written, secrets))
        # Times have whole seconds, and one sync can both warn and write.
        return not is_behind and any(written > warning.time for written in writes)

    def secret_map(self) -> Iterator[MapEntry]:
        """Yield an entry for each record of a Secret, or else from requests and annotations."""
        users: dict[str, list[str]] = {}
        for workload in sorted(self.workloads, key=lambda workload: workload.reference):
            pulled = (each.get("name") for each in workload.pod_spec.get("imagePullSecrets") or [])
            for name in {*self.used_by(workload), *pulled}:
                users.setdefault(f"{workload.namespace}/{name}", []).append(workload.reference)

        for address in sorted(self.secrets.keys() | self.requests.keys()):
            secret = self.secrets.get(address)
            entry = partial(MapEntry, *address.partition("/")[::2], users.get(address, []))
            requests = {each.parent.reference: each for each in self.requests.get(address, [])}
            if secret and (recorded := records.read_all(secret)):
                for view, record in zip(records.views(secret), recorded, strict=True):
                    held = {str(path): ref for path, ref in record.items.items()}
                    yield entry(view, "ophooks", record.parent, held, requests.get(record.parent))
                continue
            owners = [f"{each['kind']}/{each['name']}" for each in secret.owners] if secret else []
            parent = next(chain(only(requests, owners), requests, owners), None)
            request = requests.get(parent or "")
            paths = list(map(str, request.source.paths)) if request else []
            if secret and facts.is_by_operator(secret):
                # The operator notes only the IDs, so the titles come from whoever asks.
                path = paths[0] if paths else secret.annotations[ITEM_PATH]
                items = {path: records.annotated_version(secret)}
                yield entry(secret, "operator", parent, items, request)
            elif request:
                yield entry(secret, None, parent, dict.fromkeys(paths), request)
            elif secret and ITEM_PATH in secret.annotations and not records.is_copy(secret):
                yield entry(secret, None, secret.reference, {secret.annotations[ITEM_PATH]: None})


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
