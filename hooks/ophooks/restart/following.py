"""What a workload follows. Our switch and Reloader's annotations both come down to this."""

from collections.abc import Iterable
from enum import Enum, auto
from typing import NamedTuple

from ophooks.kube import usage
from ophooks.kube.usage import SECRET
from ophooks.kube.workloads import Workload


class Rule(Enum):
    """Why a source is followed."""

    SWITCH = auto()  # A Secret of ours, where auto-restart is on.
    AUTO = auto()  # The others are Reloader's.
    SEARCH = auto()
    NAME = auto()


class Followed(NamedTuple):
    kind: str
    name: str
    rule: Rule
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
        if self.rule is Rule.SWITCH:
            return self.name
        return f"{self.kind}/{self.name}{'/*' if self.rule is Rule.NAME else ''}"


def split(name: str) -> tuple[str, str]:
    """Return the kind and the name that a source or an entry stands for."""
    kind, _, rest = name.partition("/")
    return (kind, rest.removesuffix("/*")) if rest else (SECRET, name)


def read_by_pods(workload: Workload, kind: str, rule: Rule) -> list[Followed]:
    references = usage.references(workload.pod_spec, kind)
    has_optional = any(one.is_optional for one in references)
    optional = usage.optional_sources(workload.pod_spec, kind) if has_optional else set()
    reads = usage.merged(references)
    return [Followed(kind, name, rule, keys, name in optional) for name, keys in reads.items()]


def by_switch(workload: Workload, asked: Iterable[str]) -> list[Followed]:
    """Return the Secrets that the pods read, and those that the workload only asks for."""
    read = read_by_pods(workload, SECRET, Rule.SWITCH)
    others = set(asked).difference(one.name for one in read)
    return [*read, *(Followed(SECRET, name, Rule.SWITCH) for name in sorted(others))]
