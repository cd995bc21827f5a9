"""Read the sources, the Namespace and the pods on which a workload's restart depends."""

import contextlib
from collections.abc import Collection, Iterator, Set
from datetime import datetime, timedelta
from functools import cached_property
from itertools import groupby
from operator import attrgetter

from ophooks.base.formats import Json
from ophooks.base.metadata_keys import AUTO_RESTART, LAST_RESTARTED, RECORD
from ophooks.kube.cluster import Address, ClusterError, Forbidden
from ophooks.kube.objects import ConfigMap, Resource, Secret, section
from ophooks.kube.workloads import CONFIG_MAP, KINDS, SECRET, Workload, secrets_read_by
from ophooks.restart import baselines, changes, following, health, times
from ophooks.restart.changes import Comparer, Comparison
from ophooks.restart.following import Followed, FollowRule, RestartDefaults
from ophooks.restart.health import PodState
from ophooks.restart.plan_restart import PROVISIONAL_SECONDS, Planner
from ophooks.secrets import records
from ophooks.sync.context import Context
from ophooks.sync.protocol import DATA_DROPPED, DecoratorRequest

# No longer than the undoing of a restart takes to settle, so one fill gives one restart at most.
_JUST_FILLED = timedelta(seconds=PROVISIONAL_SECONDS)
_HOOKS = ("spec", "hooks")


class Observer:
    """Reads what one workload's plan needs, from the request or from the API server."""

    def __init__(
        self, context: Context, workload: Workload, call: DecoratorRequest, sources: list[Followed]
    ) -> None:
        self._context, self._workload, self._call = context, workload, call
        self._cluster, self._followed = context.cluster, sorted(sources, key=attrgetter("source"))
        # The sources that can restart the workload. Any other counts as absent.
        self.copies: dict[str, Secret | ConfigMap] = {}
        # The sources that the request may lack although they exist. They are always read live.
        self.unwatched: set[str] = set()
        self.versions: dict[str, int] = {}  # The resourceVersion of each source, as last compared.
        self._pod_states: dict[tuple[str, ...], list[PodState]] = {}
        self._templates: dict[int, Json | None] = {}

        related: dict[tuple[str, str], Secret | ConfigMap] = {
            **{(SECRET, copy.address): copy for copy in call.related_secrets},
            **{(CONFIG_MAP, copy.address): copy for copy in call.related_config_maps},
        }
        read_by_pods = secrets_read_by(workload.pod_spec)
        for followed in sources:
            copy = related.get((followed.kind, f"{workload.namespace}/{followed.name}"))
            if followed.rule is FollowRule.SWITCH:
                if followed.name not in read_by_pods:  # The pods read it through the API.
                    copy = self._read_live(followed.source)
                # If another's Secret has become ours, another sync is on its way.
                copy = copy if copy and records.read_all(copy) else None
            elif not copy and workload.kind != "Deployment":
                # On other kinds an annotation leaves the generation as it is, and so Metacontroller
                # may have the rules from before it for 20 minutes more.
                self.unwatched.add(followed.source)
            if copy:
                self.copies[followed.source] = copy

    def planner(self, read_live: Set[str], has_live_namespace: bool) -> Planner:
        """Return a planner with all but the groups. For a steady workload, no pod is read."""
        workload, now, settings = self._workload, self._context.now(), self._context.settings
        name, copies = workload.namespace, self._call.related_namespaces
        copy = next((each for each in copies if each.name == name and not has_live_namespace), None)
        namespace = copy or Resource(self._cluster.get(Address("v1", "Namespace", name=name)) or {})
        controller = self._call.controller
        on_since = times.annotated(namespace, AUTO_RESTART), times.written(controller, _HOOKS)
        defaults = RestartDefaults(namespace.annotations, settings.auto_restart, *on_since)
        compared = self._compare(defaults, now, read_live)
        planner = Planner(workload, compared, namespace.annotations, now, settings.restart_delay)
        changed = planner.changed_sources
        if changed or health.is_watched(baselines.read(workload).restart, now):
            planner.pods = self._states(changed)
        planner.has_newer_template = bool(changed) and self._has_newer_template(changed)
        return planner

    def _compare(
        self, defaults: RestartDefaults, now: datetime, read_live: Set[str]
    ) -> dict[str, Comparison]:
        """Compare each source in turn. What is read live is not kept, since it may be large."""
        compared, workload, keyring = {}, self._workload, self._context.keyring()
        for name, ways in groupby(self._followed, attrgetter("source")):
            source = self.copies.get(name)
            if name in read_live or (source and DATA_DROPPED in source.raw):
                source = self._read_live(name)
            if source:
                self.versions[name] = source.version
            as_read = self._as_read_unfilled(source, now) if source else None
            for way in ways:
                compared[way.entry] = (
                    Comparer(workload, way, source, defaults, keyring, now, as_read).compare()
                    if source
                    else changes.compare_absent(workload, way, keyring)
                )
        return compared

    def _states(self, changed: Collection[str]) -> list[PodState] | None:
        """Return the pods as readers of these sources, or None if we may not list them."""
        maps = tuple(name for kind, name in map(following.split, changed) if kind == CONFIG_MAP)
        with contextlib.suppress(Forbidden):
            if maps not in self._pod_states:
                states = (health.pod_state(pod, maps, current) for pod, current in self._pods())
                self._pod_states[maps] = list(filter(None, states))
        return self._pod_states.get(maps)

    def _has_newer_template(self, changed: Collection[str]) -> bool:
        """Whether the pod template has changed since the last write to any of these sources.

        A tool writes both within a second, so no time shows their order. The API server's history
        does, for five minutes or more.
        """
        workload = self._workload
        version = max(self.versions.get(name, workload.version) for name in changed)
        if version < workload.version and version not in self._templates:
            with contextlib.suppress(ClusterError):
                self._templates[version] = self._cluster.at_version(workload, version)
        then = self._templates.get(version)
        return then is not None and _template(Resource(then)) != _template(workload)

    @cached_property
    def read_by_others(self) -> set[str]:
        """The sources that restart other workloads of the namespace."""
        entries: set[str] = set()
        for kind in (kind for kind in KINDS if kind.restarts):
            address = Address(kind.api_version, kind.name, self._workload.namespace)
            with contextlib.suppress(Forbidden):  # We do not serve that kind.
                for other in map(Workload, self._cluster.list(address)):
                    if other.uid != self._workload.uid:
                        entries.update(baselines.read(other).seals)
        return set(map(following.source_of, entries))

    def _pods(self) -> Iterator[tuple[Resource, bool]]:
        """Yield the workload's pods, each with whether no rollout is replacing it already."""
        workload, kind = self._workload, self._workload.kind
        if section(workload.raw, "spec").get("replicas") == 0:
            return
        is_current = {workload.uid: True}  # By owner.
        if kind in ("Deployment", "Rollout"):
            for each in filter(workload.controls, self._selected("apps/v1", "ReplicaSet")):
                is_current[each.uid] = kind == "Rollout" or _template(each) == _template(workload)
        goes_by_mark = kind in ("StatefulSet", "DaemonSet") and not health.obstacle(workload)
        mark = workload.annotation_places[-1].get(LAST_RESTARTED)
        for pod in self._selected("v1", "Pod"):
            if pod.controller and (owner := pod.controller["uid"]) in is_current:
                is_replaced = goes_by_mark and pod.annotations.get(LAST_RESTARTED) != mark
                yield pod, is_current[owner] and not is_replaced

    def _as_read_unfilled(self, source: Secret | ConfigMap, now: datetime) -> Secret | None:
        """Return a Secret that was just filled again as it was before, if a pod started with that.

        A replace that removes keys leaves no time. So this takes the running pod that changed last
        before the Secret did, and reads the Secret as it was then.
        """
        if RECORD in source.annotations or not records.read_all(source):
            return None
        written, restart = times.recorded(source), baselines.read(self._workload).restart
        if now - written > _JUST_FILLED or (restart and restart.at >= written):
            return None
        with contextlib.suppress(ClusterError):
            running = (pod for pod, is_current in self._pods() if is_current and _is_running(pod))
            earlier = (pod for pod in running if pod.version < source.version)
            pod = max(earlier, key=attrgetter("version"), default=None)
            raw = self._cluster.at_version(source, pod.version) if pod else None
            if pod and raw and records.awaits_values(Secret(raw)):
                # A pod that ran before may only have had a change of status.
                before = self._cluster.at_version(pod, Secret(raw).version)
                return None if before and _is_running(Resource(before)) else Secret(raw)
        return None

    def _selected(self, api_version: str, kind: str) -> Iterator[Resource]:
        """Return the objects with the labels of the workload's selector. Some may be another's."""
        labels = section(self._workload.raw, "spec", "selector", "matchLabels")
        selector = ",".join(f"{key}={value}" for key, value in sorted(labels.items()))
        address = Address(api_version, kind, self._workload.namespace)
        return map(Resource, self._cluster.labelled(address, selector))

    def _read_live(self, source: str) -> Secret | ConfigMap | None:
        kind, name = following.split(source)
        raw = self._cluster.get(Address("v1", kind, self._workload.namespace, name))
        return (Secret if kind == SECRET else ConfigMap)(raw) if raw else None


def _is_running(pod: Resource) -> bool:
    return section(pod.raw, "status").get("phase") == "Running" and not pod.is_terminating


def _template(resource: Resource) -> tuple[Json, Json, Json]:
    """Return the pod template, in a form that is equal for a Deployment and its ReplicaSet."""
    pod = Resource(section(resource.raw, "spec", "template"))
    return pod.labels | {"pod-template-hash": ""}, pod.annotations, section(pod.raw, "spec")
