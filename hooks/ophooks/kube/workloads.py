"""The kinds of workload, and where each keeps its pod template."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ophooks.base.formats import Json
from ophooks.kube.objects import Resource, section


@dataclass(frozen=True)
class WorkloadKind:
    api_version: str
    name: str
    decorator: str  # The DecoratorController of the install that serves it.
    templates: tuple[tuple[str, ...], ...]  # From the outermost to the pod's.
    restarts: bool = False
    optional: bool = False  # Its CRD, and our right to read it, may be absent.


# Where the templates are.
_POD = (("spec", "template"),)
_JOB = (("spec", "jobTemplate"), ("spec", "jobTemplate", "spec", "template"))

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
        return [self.annotations, *(section(one, "metadata", "annotations") for one in templates)]

    @property
    def pod_spec(self) -> Json:
        path = self.traits.templates[-1] if self.traits.templates else ()
        return section(self.raw, *path, "spec")
