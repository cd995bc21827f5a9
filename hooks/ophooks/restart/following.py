"""Which Secrets and ConfigMaps a workload follows, and the switch auto-restart.

The switch is read from the Secret, the workload and the Namespace. Reloader's annotations are the
other way to follow a source, and `reloader` parses them into the same type.
"""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime, timedelta
from enum import Enum, auto
from typing import NamedTuple

from ophooks.base.formats import LONG_AGO
from ophooks.base.metadata_keys import AUTO_RESTART, STAGED_RESTART, auto_restart, parse_switch
from ophooks.base.problems import Problem, invalid, listed, quoted
from ophooks.kube.objects import Resource
from ophooks.kube.workloads import SECRET, Workload, optional_sources, read_by
from ophooks.restart import times

_SETTING_PRESUMED_ON = timedelta(minutes=15)  # Nothing tells since when AUTO_RESTART is on.

Place = tuple[str, Mapping[str, str]]  # An object's name in a message, and its annotations.


class FollowRule(Enum):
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
        """Its name in the baseline. Each rule has its own, so a new annotation restarts nothing."""
        under_reloader = f"{self.kind}/{self.name}{'/*' if self.rule is FollowRule.NAME else ''}"
        return self.name if self.rule is FollowRule.SWITCH else under_reloader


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
    reads = read_by(workload.pod_spec, kind)
    optional = optional_sources(workload.pod_spec, kind) if reads else set()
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
    namespace_since: datetime = LONG_AGO  # Since when it has had its switch.
    reloader_since: datetime = LONG_AGO  # Since when the component is on, if that is known.


def places(workload: Workload, namespace: Mapping[str, str]) -> list[Place]:
    """Return the places of the annotations about a workload's restarts, the nearest first."""
    own = [(f"this {workload.kind}", annotations) for annotations in workload.annotation_places]
    return [*own, ("the Namespace", namespace)]


def is_switched_on(
    workload: Workload, secret: Resource | None, defaults: RestartDefaults, depth: int | None = None
) -> bool:
    """Whether a change to a Secret restarts a workload. Raise if the switch is not a boolean.

    A workload's "false" always wins. With `depth`, the answer is the official operator's, which
    reads that many of the workload's annotation places and lets the Secret win.
    """
    *own, namespace = places(workload, defaults.namespace)
    if depth is None and not _first_switch(own, True):
        return False
    of_secret = [(f"the Secret {quoted(secret.name)}", secret.annotations)] if secret else []
    return _first_switch([*of_secret, *own[:depth], namespace], defaults.auto_restart)


def _first_switch(some: Iterable[Place], default: bool) -> bool:
    effect = ", which counts as false"
    switches = (auto_restart(place, f"{AUTO_RESTART} on {where}", effect) for where, place in some)
    return next((switch for switch in switches if switch is not None), default)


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


def is_staged(*annotations: Mapping[str, str]) -> bool:
    return False not in (parse_switch(each.get(STAGED_RESTART, "")) for each in annotations)


def staging_problems(*some: Place) -> Iterator[Problem]:
    for where, annotations in some:
        if (text := annotations.get(STAGED_RESTART)) and parse_switch(text) is None:
            subject = f"{STAGED_RESTART} on {where} is {quoted(text)}"
            yield invalid(f'{subject}, which counts as true. Write "true" or "false".')
