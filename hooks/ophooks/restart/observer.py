"""Read the sources, the Namespace and the pods on which a workload's restart depends."""

import contextlib
from collections.abc import Collection, Iterator, Set
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cached_property
from itertools import chain, groupby, islice
from operator import attrgetter

from ophooks.base.metadata_keys import AUTO_RESTART, LAST_RESTARTED, RECORD
from ophooks.kube.cluster import Address, ClusterError, Forbidden
from ophooks.kube.objects import ConfigMap, Resource, Secret, section
from ophooks.kube.workloads import CONFIG_MAP, KINDS, SECRET, Workload, secrets_read_by
from ophooks.restart import baselines, following, health, times
from ophooks.restart.changes import Comparer, Comparison, SecretOrConfigMap
from ophooks.restart.following import Followed, FollowRule, RestartDefaults
from ophooks.restart.health import PodState
from ophooks.restart.plan_restart import RunningPods
from ophooks.secrets import records
from ophooks.sync.context import Context
from ophooks.sync.protocol import DATA_DROPPED, DecoratorRequest

# Less than a restart and its undoing take to settle, so that one fill gives one restart at most.
_JUST_FILLED = timedelta(seconds=10)
_MAX_KEPT_PODS = 100


class Observer:
    """Reads what one workload's plan needs, from the request or from the API server."""

    def __init__(
        self, context: Context, workload: Workload, call: DecoratorRequest, sources: list[Followed]
    ) -> None:
        self._context, self._workload, self._call = context, workload, call
        self._followed = sorted(sources, key=attrgetter("source"))
        # The sources that can restart the workload. Any other counts as absent.
        self.copies: dict[str, SecretOrConfigMap] = {}
        # The sources that the request may lack although they exist. They are always read live.
        self.unwatched: set[str] = set()
        self.unwatched_exists = False
        self._versions: dict[str, int] = {}  # The resourceVersion of each source, as last compared.
        self._listed_pods: list[Resource] | None = None  # A short list, from after that comparison.

        related: dict[tuple[str, str], SecretOrConfigMap] = {
            **{(SECRET, copy.address): copy for copy in call.related_secrets},
            **{(CONFIG_MAP, copy.address): copy for copy in call.related_config_maps},
        }
        read_by_pods = secrets_read_by(workload.pod_spec)
        for followed in sources:
            copy = related.get((followed.kind, f"{workload.namespace}/{followed.name}"))
            if followed.rule is FollowRule.SWITCH:
                if followed.name not in read_by_pods:  # The pods read it through the API.
                    copy = context.live_secret(workload.namespace, followed.name)
                # If another's Secret has become ours, another sync is on its way.
                copy = copy if copy and records.read_all(copy) else None
            elif not copy and workload.kind != "Deployment":
                # On other kinds an annotation leaves the generation as it is, and so Metacontroller
                # may have the rules from before it for 20 minutes more.
                self.unwatched.add(followed.source)
            if copy:
                self.copies[followed.source] = copy

    def compare(self, comparer: Comparer, read_live: Set[str]) -> list[Comparison]:
        """Compare each source in turn. What is read live is not kept, since it may be large."""
        comparisons, self._listed_pods = [], None
        for name, ways in groupby(self._followed, attrgetter("source")):
            source = self.copies.get(name)
            if name in read_live or (source and DATA_DROPPED in source.raw):
                source = self._read_live(name)
            if source and name in self.unwatched:
                self.unwatched_exists = True
            if source:
                self._versions[name] = source.version
            as_read = self._as_read_unfilled(source, comparer.now) if source else None
            comparisons += [replace(comparer, as_read=as_read).compare(way, source) for way in ways]
        self._listed_pods = None
        return comparisons

    def defaults(self, *, live: bool) -> RestartDefaults:
        name = self._workload.namespace
        copies = [] if live else self._call.related_namespaces
        namespace = next((copy for copy in copies if copy.name == name), None) or Resource(
            self._context.cluster.get(Address("v1", "Namespace", name=name)) or {}
        )
        return RestartDefaults(
            namespace.annotations,
            self._context.settings.auto_restart,
            times.annotated(namespace, AUTO_RESTART),
            times.hooks_written(Resource({"metadata": self._call.controller_metadata})),
        )

    def pods(self, changed: Collection[str]) -> RunningPods | None:
        """Return when the pods read the changed sources, or None if we may not list them."""
        workload, is_newer = self._workload, self._has_newer_template(changed)
        if section(workload.raw, "spec").get("replicas") == 0:
            return RunningPods(None, is_newer)
        config_maps = [name for kind, name in map(following.split, changed) if kind == CONFIG_MAP]
        try:
            starts = [at for pod in self._pods() if (at := times.pod_started(pod, config_maps))]
        except Forbidden:
            return None
        return RunningPods(min(starts, default=None), is_newer, starts)

    @cached_property
    def pod_states(self) -> list[PodState]:
        """The pods of every revision, or none if we may not list them."""
        config_maps = [each.name for each in self._followed if each.kind == CONFIG_MAP]
        try:
            pods = times.own_pods(self._workload, self._replica_sets, self._all_pods())
            return list(filter(None, (health.pod_state(pod, config_maps) for pod in pods)))
        except Forbidden:
            return []

    @cached_property
    def read_by_others(self) -> set[str]:
        """The sources that restart other workloads of the namespace."""
        sources: set[str] = set()
        for kind in (kind for kind in KINDS if kind.restarts):
            address = Address(kind.api_version, kind.name, self._workload.namespace)
            with contextlib.suppress(Forbidden):  # We do not serve that kind.
                for other in map(Workload, self._context.cluster.list(address)):
                    if other.uid != self._workload.uid:
                        sources.update(following.split(e)[1] for e in baselines.read(other).seals)
        return sources

    @cached_property
    def _replica_sets(self) -> list[Resource]:
        has_some = self._workload.kind in ("Deployment", "Rollout")
        return list(self._selected("apps/v1", "ReplicaSet")) if has_some else []

    def _pods(self) -> Iterator[Resource]:
        """Return the workload's pods, without those that a rollout is replacing already."""
        workload, replica_sets = self._workload, self._replica_sets
        pods = self._all_pods()
        if workload.kind == "Deployment":
            template = times.template(workload)
            replica_sets = [each for each in replica_sets if times.template(each) == template]
        elif workload.kind != "Rollout" and not health.obstacle(workload):
            mark = workload.annotation_places[-1].get(LAST_RESTARTED)
            pods = (pod for pod in pods if pod.annotations.get(LAST_RESTARTED) == mark)
        return times.own_pods(workload, replica_sets, pods)

    def _all_pods(self) -> Iterator[Resource]:
        """Return the selected pods. A short list is used again until the next comparison."""
        if self._listed_pods is not None:
            return iter(self._listed_pods)
        pods = self._selected("v1", "Pod")
        first = list(islice(pods, _MAX_KEPT_PODS))
        self._listed_pods = first if len(first) < _MAX_KEPT_PODS else None
        return chain(first, pods)

    def _has_newer_template(self, changed: Collection[str]) -> bool:
        """Whether the pod template has changed since the last write to any of these sources.

        A tool writes both within a second, so no time shows their order. The API server's history
        does, for five minutes or more.
        """
        workload, then = self._workload, None
        version = max(self._versions.get(name, workload.version) for name in changed)
        if version < workload.version:
            with contextlib.suppress(ClusterError):
                then = self._context.cluster.at_version(workload, version)
        return then is not None and times.template(Resource(then)) != times.template(workload)

    def _as_read_unfilled(self, source: SecretOrConfigMap, now: datetime) -> Secret | None:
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
            at_version = self._context.cluster.at_version
            running = (
                pod for pod in self._pods() if _is_running(pod) and pod.version < source.version
            )
            pod = max(running, key=lambda each: each.version, default=None)
            if (
                pod
                and (raw := at_version(source, pod.version))
                and records.awaits_values(Secret(raw))
            ):
                # A pod that ran before may only have had a change of status.
                before = at_version(pod, Secret(raw).version)
                return None if before and _is_running(Resource(before)) else Secret(raw)
        return None

    def _selected(self, api_version: str, kind: str) -> Iterator[Resource]:
        """Yield the objects with the labels of the workload's selector. Some may be another's."""
        labels = section(self._workload.raw, "spec", "selector", "matchLabels")
        selector = ",".join(f"{key}={value}" for key, value in sorted(labels.items()))
        address = Address(api_version, kind, self._workload.namespace)
        yield from map(Resource, self._context.cluster.labelled(address, selector))

    def _read_live(self, source: str) -> SecretOrConfigMap | None:
        kind, name = following.split(source)
        raw = self._context.cluster.get(Address("v1", kind, self._workload.namespace, name))
        return (Secret if kind == SECRET else ConfigMap)(raw) if raw else None


def _is_running(pod: Resource) -> bool:
    return section(pod.raw, "status").get("phase") == "Running" and not pod.is_terminating
