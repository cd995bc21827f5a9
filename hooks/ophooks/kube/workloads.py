"""The kinds of workload, where each keeps its pod template, and what a pod reads as it starts.

Pull secrets and volume drivers do not count as read: they are read anew at each pull or mount.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ophooks.base.formats import Json
from ophooks.kube.objects import Resource, section

# Where the templates are.
_POD = (("spec", "template"),)
_JOB = (("spec", "jobTemplate"), ("spec", "jobTemplate", "spec", "template"))

SECRET, CONFIG_MAP = "Secret", "ConfigMap"

# By name, the keys. None stands for all of them.
Reads = dict[str, list[str] | None]

# For each kind: what the fields that refer to it start with, and a volume's field for the name.
_FIELDS = {SECRET: ("secret", "secretName"), CONFIG_MAP: ("configMap", "name")}


class WorkloadKind(NamedTuple):
    api_version: str
    name: str
    decorator: str  # The DecoratorController of the install that serves it.
    templates: tuple[tuple[str, ...], ...]  # From the outermost to the pod's.
    restarts: bool = False
    optional: bool = False  # Its CRD, and our right to read it, may be absent.


KINDS = (
    WorkloadKind("apps/v1", "Deployment", "ophooks-workloads", _POD, restarts=True),
    WorkloadKind("apps/v1", "StatefulSet", "ophooks-workloads", _POD, restarts=True),
    WorkloadKind("apps/v1", "DaemonSet", "ophooks-workloads", _POD, restarts=True),
    WorkloadKind(
        "argoproj.io/v1alpha1", "Rollout", "ophooks-rollouts", _POD, restarts=True, optional=True
    ),
    WorkloadKind("batch/v1", "CronJob", "ophooks-jobs", _JOB),
    WorkloadKind("batch/v1", "Job", "ophooks-jobs", _POD),
    WorkloadKind("apps/v1", "ReplicaSet", "ophooks-jobs", _POD),
    WorkloadKind("v1", "Pod", "ophooks-pods", ()),
)

_BY_TYPE = {(kind.api_version, kind.name): kind for kind in KINDS}


def kind_of(typed: Mapping[str, Any]) -> WorkloadKind | None:
    """Return the kind of an object or of an owner reference, if it is a workload."""
    return _BY_TYPE.get((typed.get("apiVersion", ""), typed.get("kind", "")))


class Workload(Resource):
    @property
    def traits(self) -> WorkloadKind:
        return _BY_TYPE[self.api_version, self.kind]

    @property
    def is_passed_down(self) -> bool:
        """Whether another workload made this one, and so gave it a copy of its annotations."""
        inherits = self.kind in ("ReplicaSet", "Job", "Pod")
        return inherits and self.controller is not None and kind_of(self.controller) is not None

    @property
    def annotation_places(self) -> list[dict[str, str]]:
        """The annotations of each place: its own first, and its pod template's last."""
        templates = (section(self.raw, *path) for path in self.traits.templates)
        return [self.annotations, *(section(each, "metadata", "annotations") for each in templates)]

    @property
    def pod_spec(self) -> Json:
        path = self.traits.templates[-1] if self.traits.templates else ()
        return section(self.raw, *path, "spec")


class PodReference(NamedTuple):
    name: str
    keys: list[str]  # No keys stand for all of them.
    is_optional: bool


def read_by(pod_spec: Json, kind: str = SECRET) -> Reads:
    reads: Reads = {}
    for name, keys, _ in references(pod_spec, kind):
        earlier = reads.get(name, [])
        reads[name] = sorted({*earlier, *keys}) if keys and earlier is not None else None
    return reads


def references(pod_spec: Json, kind: str = SECRET) -> list[PodReference]:
    return [reference for step in _steps(pod_spec, kind) for reference in step]


def optional_sources(pod_spec: Json, kind: str = SECRET) -> set[str]:
    """Return the names of those that some container would read, and can start without."""
    in_order = 1 + len(_each(pod_spec, "initContainers"))  # These steps block all later ones.
    optional: set[str] = set()
    blocking: set[str] = set()
    for index, step in enumerate(_steps(pod_spec, kind)):
        required = blocking | {reference.name for reference in step if not reference.is_optional}
        optional |= {reference.name for reference in step} - required
        if index < in_order:
            blocking = required
    return optional


def mounted(pod_spec: Json, kind: str) -> set[str]:
    return {reference.name for reference in _steps(pod_spec, kind)[0]}


def _steps(pod_spec: Json, kind: str) -> list[list[PodReference]]:
    """Return the references of the volumes, then of each init container, then of each container."""
    field, name_field = _FIELDS[kind]
    steps: list[list[PodReference]] = [[]]

    def add(source: Json, name_field: str, items: list[Json]) -> None:
        if name := source.get(name_field):
            keys = [item.get("key", "") for item in items]
            steps[-1].append(PodReference(name, keys, bool(source.get("optional"))))

    for volume in _each(pod_spec, "volumes"):
        add(source := section(volume, field), name_field, _each(source, "items"))
        for entry in _each(section(volume, "projected"), "sources"):
            add(source := section(entry, field), "name", _each(source, "items"))
    for container in (*_each(pod_spec, "initContainers"), *_each(pod_spec, "containers")):
        steps.append([])
        for variable in _each(container, "env"):
            add(source := section(variable, "valueFrom", f"{field}KeyRef"), "name", [source])
        for entry in _each(container, "envFrom"):
            add(section(entry, f"{field}Ref"), "name", [])
    return steps


def _each(parent: Json, name: str) -> list[Json]:
    return parent.get(name) or []
