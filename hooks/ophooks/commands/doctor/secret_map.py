"""Build the table of which item feeds which Secret, and which workloads use it."""

from collections.abc import Iterator
from dataclasses import dataclass

from ophooks.base import formats
from ophooks.base.metadata_keys import ITEM_PATH
from ophooks.commands.doctor.facts import is_by_operator
from ophooks.commands.doctor.survey import Survey
from ophooks.kube.objects import Secret
from ophooks.onepassword.items import ItemPath, ItemVersion
from ophooks.resources.requests import SecretRequest
from ophooks.secrets import records


@dataclass(frozen=True)
class MapItem:
    path: str  # As it was written.
    resolved: str | None = None  # The same, in IDs.
    version: int | None = None


@dataclass(frozen=True)
class MapEntry:
    namespace: str
    secret: str
    writer: str | None  # "ophooks" or "operator". None while neither has written it.
    parent: str | None
    items: tuple[MapItem, ...]
    workloads: tuple[str, ...]


_Origin = tuple[str | None, str | None, tuple[MapItem, ...]]  # Writer, parent and items.


def build(survey: Survey) -> list[MapEntry]:
    users: dict[str, set[str]] = {}
    for workload in survey.workloads:
        pulled = (entry.get("name") for entry in workload.pod_spec.get("imagePullSecrets") or [])
        for name in (*survey.used_by(workload), *pulled):
            users.setdefault(f"{workload.namespace}/{name}", set()).add(workload.reference)

    entries = []
    for address in sorted(survey.secrets.keys() | survey.requests.keys()):
        namespace, _, name = address.partition("/")
        workloads = tuple(sorted(users.get(address, ())))
        for origin in _origins(survey.secrets.get(address), survey.requests.get(address, [])):
            entries.append(MapEntry(namespace, name, *origin, workloads))
    return entries


def copies(survey: Survey) -> Iterator[MapEntry]:
    """Yield the copies that a replicator has made of our Secrets, which the map leaves out."""
    for secret in filter(records.is_copy, survey.secrets.values()):
        original = str(formats.load(secret.annotations[records.key_of(secret)])["secret"])
        namespace, _, name = original.partition("/")
        metadata = secret.metadata | {"namespace": namespace, "name": name}
        for record in records.read_all(Secret(secret.raw | {"metadata": metadata})):
            items = tuple(_item(*entry) for entry in record.items.items())
            yield MapEntry(secret.namespace, secret.name, "copy", None, items, ())


def _origins(secret: Secret | None, requests: list[SecretRequest]) -> Iterator[_Origin]:
    """Yield an origin for each record of a Secret, or else what requests and annotations tell."""
    if secret and (recorded := records.read_all(secret)):
        for record in recorded:
            yield "ophooks", record.parent, tuple(_item(*entry) for entry in record.items.items())
        return
    owners = [f"{owner['kind']}/{owner['name']}" for owner in secret.owners] if secret else []
    by_owners = [request for request in requests if request.parent.reference in owners]
    request = next(iter(by_owners or requests), None)
    paths = request.source.paths if request else ()
    if secret and is_by_operator(secret):
        # The operator notes only the IDs, so the titles come from whoever asks.
        path = paths[0] if paths else secret.annotations[ITEM_PATH]
        parent = request.parent.reference if request else next(iter(owners), None)
        yield "operator", parent, (_item(path, records.annotated_version(secret)),)
    elif request:
        yield None, request.parent.reference, tuple(MapItem(str(path)) for path in paths)
    elif secret and ITEM_PATH in secret.annotations and not records.is_copy(secret):
        yield None, secret.reference, (MapItem(secret.annotations[ITEM_PATH]),)


def _item(path: ItemPath | str, ref: ItemVersion | None) -> MapItem:
    return MapItem(str(path), str(ref.path), ref.version) if ref else MapItem(str(path))
