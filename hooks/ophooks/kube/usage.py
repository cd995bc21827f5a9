"""Which keys of which Secrets and ConfigMaps a pod reads as it starts.

Pull secrets and volume drivers do not count: they are read anew at each pull or mount.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ophooks.base.formats import Json
from ophooks.kube.objects import section

SECRET, CONFIG_MAP = "Secret", "ConfigMap"

# By name, the keys. None stands for all of them.
Reads = dict[str, list[str] | None]

# For each kind: what the fields that refer to it start with, and a volume's field for the name.
_FIELDS = {SECRET: ("secret", "secretName"), CONFIG_MAP: ("configMap", "name")}


class Reference(NamedTuple):
    name: str
    keys: list[str]  # No keys stand for all of them.
    is_optional: bool


def secrets_read_by(pod_spec: Json) -> Reads:
    return read_by(pod_spec, SECRET)


def read_by(pod_spec: Json, kind: str) -> Reads:
    return merged(references(pod_spec, kind))


def merged(found: Iterable[Reference]) -> Reads:
    reads: Reads = {}
    for name, keys, _ in found:
        earlier = reads.get(name, [])
        reads[name] = sorted({*earlier, *keys}) if keys and earlier is not None else None
    return reads


def references(pod_spec: Json, kind: str = SECRET) -> list[Reference]:
    return [reference for step in _steps(pod_spec, kind) for reference in step]


def optional_sources(pod_spec: Json, kind: str = SECRET) -> set[str]:
    """Return the names of those that some container would read, and can start without."""
    steps = _steps(pod_spec, kind)
    in_order = 1 + len(_each(pod_spec, "initContainers"))
    return {
        reference.name
        for index, step in enumerate(steps)
        for reference in step
        if reference.is_optional
        and all(
            other.is_optional
            for needed in (*steps[: min(index, in_order)], step)
            for other in needed
            if other.name == reference.name
        )
    }


def mounted(pod_spec: Json, kind: str) -> set[str]:
    return {one.name for one in _in_volumes(pod_spec, kind)}


def _steps(pod_spec: Json, kind: str) -> list[list[Reference]]:
    """Return the references of the volumes, then of each init container, then of each container."""
    containers = (*_each(pod_spec, "initContainers"), *_each(pod_spec, "containers"))
    in_containers = (list(_in_container(one, kind)) for one in containers)
    return [list(_in_volumes(pod_spec, kind)), *in_containers]


def _in_container(container: Json, kind: str) -> Iterator[Reference]:
    field, _ = _FIELDS[kind]
    for variable in _each(container, "env"):
        source = section(variable, "valueFrom", f"{field}KeyRef")
        yield from _reference(source, "name", [source])
    for entry in _each(container, "envFrom"):
        yield from _reference(section(entry, f"{field}Ref"), "name", [])


def _in_volumes(pod_spec: Json, kind: str) -> Iterator[Reference]:
    field, name_field = _FIELDS[kind]
    for volume in _each(pod_spec, "volumes"):
        source = section(volume, field)
        yield from _reference(source, name_field, _each(source, "items"))
        for entry in _each(section(volume, "projected"), "sources"):
            source = section(entry, field)
            yield from _reference(source, "name", _each(source, "items"))


def _reference(source: Json, field: str, items: list[Json]) -> Iterator[Reference]:
    if name := source.get(field):
        yield Reference(name, [one.get("key", "") for one in items], bool(source.get("optional")))


def _each(parent: Json, name: str) -> list[Json]:
    return parent.get(name) or []
