"""Which Secrets and ConfigMaps a workload follows, and the switch auto-restart.

The switch is read from the Secret, the workload and the Namespace. Reloader's annotations are the
other way to follow a source, and `reloader` parses them into the same type.
"""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime, timedelta
from enum import Enum, auto
from typing import NamedTuple

from ophooks.base import metadata_keys
from ophooks.base.metadata_keys import AUTO_RESTART, STAGED_RESTART
from ophooks.base.problems import Problem, invalid, listed, quoted
from ophooks.kube import workloads
from ophooks.kube.objects import Resource
from ophooks.kube.workloads import SECRET, Workload
from ophooks.restart import times

# Nothing tells when the setting AUTO_RESTART was switched on.
_SETTING_PRESUMED_ON = timedelta(minutes=15)


class FollowRule(Enum):
    """Why a source is followed."""

    SWITCH = auto()  # A Secret of ours, where auto-restart is on.
    AUTO = auto()  # This and the next two are Reloader's annotations.
    SEARCH = auto()
    NAME = auto()


class Followed(NamedTuple):
    kind: str
    name: str
    rule: FollowRule
    keys: list[str] | None = None  # None stands for all of them.
    is_optional: bool = False  # Some container would read it, and can start without.

    @property
    def source(self) -> str:
        """Its name among a workload's sources, in which a Secret needs no kind."""
        return self.name if self.kind == SECRET else f"{self.kind}/{self.name}"

    @property
    def entry(self) -> str:
        """Its name in the baseline. Each way of following has its own.

        So an annotation that comes or goes only adds or drops entries, and that restarts nothing.
        """
        if self.rule is FollowRule.SWITCH:
            return self.name
        return f"{self.kind}/{self.name}{'/*' if self.rule is FollowRule.NAME else ''}"


def split(name: str) -> tuple[str, str]:
    """Return the kind and the name that a source or an entry stands for."""
    kind, _, rest = name.partition("/")
    return (kind, rest.removesuffix("/*")) if rest else (SECRET, name)


def source_of(entry: str) -> str:
    return Followed(*split(entry), FollowRule.SWITCH).source


def describe(sources: Iterable[str]) -> str:
    """Name these sources, or these entries of a baseline, for a message."""
    by_kind: dict[str, list[str]] = {}
    for kind, name in sorted(set(map(split, sources))):
        by_kind.setdefault(kind, []).append(name)
    return " and ".join(f"{kind} {listed(names)}" for kind, names in by_kind.items())


def read_by_pods(workload: Workload, kind: str, rule: FollowRule) -> list[Followed]:
    """Return the sources of this kind that the pod template refers to."""
    reads = workloads.read_by(workload.pod_spec, kind)
    optional = workloads.optional_sources(workload.pod_spec, kind) if reads else set()
    return [Followed(kind, name, rule, keys, name in optional) for name, keys in reads.items()]


def by_switch(workload: Workload, asked: Iterable[str]) -> list[Followed]:
    """Return the Secrets that the pods read, and those that the workload only asks for."""
    read = read_by_pods(workload, SECRET, FollowRule.SWITCH)
    others = set(asked).difference(followed.name for followed in read)
    return [*read, *(Followed(SECRET, name, FollowRule.SWITCH) for name in sorted(others))]


class RestartDefaults(NamedTuple):
    """What the Namespace and the install say about restarts."""

    namespace: Mapping[str, str]  # Its annotations.
    auto_restart: bool
    namespace_since: datetime = times.LONG_AGO  # Since when it has had its switch.
    reloader_since: datetime = times.LONG_AGO  # Since when the component is on, if that is known.


def is_switched_on(
    workload: Workload,
    secret: Resource | None,
    defaults: RestartDefaults,
    places: int | None = None,
) -> bool:
    """Whether a change to a Secret restarts a workload. Raise if the switch is not a boolean.

    A workload's "false" always wins. With `places`, the answer is the official operator's, which
    reads that many of the workload's annotation places and lets the Secret win.
    """
    own = [(f"this {workload.kind}", place) for place in workload.annotation_places[:places]]
    if places is None and _first_switch(own) is False:
        return False
    of_secret = [(f"the Secret {quoted(secret.name)}", secret.annotations)] if secret else []
    switch = _first_switch([*of_secret, *own, ("the Namespace", defaults.namespace)])
    return defaults.auto_restart if switch is None else switch


def _first_switch(places: Iterable[tuple[str, Mapping[str, str]]]) -> bool | None:
    switches = (
        metadata_keys.auto_restart(place, f"{AUTO_RESTART} on {where}", ", which counts as false")
        for where, place in places
    )
    return next((switch for switch in switches if switch is not None), None)


def on_since(
    workload: Workload, secret: Resource, defaults: RestartDefaults, now: datetime
) -> datetime:
    """Return a time since which the switch that decides has been as it is."""
    if secret.annotations.get(AUTO_RESTART):
        return max(times.annotated(secret, AUTO_RESTART), times.annotated(workload, AUTO_RESTART))
    if any(place.get(AUTO_RESTART) for place in workload.annotation_places):
        return times.annotated(workload, AUTO_RESTART)
    if defaults.namespace.get(AUTO_RESTART):
        return defaults.namespace_since
    return now - _SETTING_PRESUMED_ON


def is_staged(*places: Mapping[str, str]) -> bool:
    """Whether none of these objects' annotations turns staged restarts off."""
    switches = (metadata_keys.parse_switch(place.get(STAGED_RESTART, "")) for place in places)
    return False not in switches


def staging_problems(where: str, *places: Mapping[str, str]) -> Iterator[Problem]:
    for place in places:
        if (text := place.get(STAGED_RESTART)) and metadata_keys.parse_switch(text) is None:
            subject = f"{STAGED_RESTART} on {where} is {quoted(text)}"
            yield invalid(f'{subject}, which counts as true. Write "true" or "false".')
