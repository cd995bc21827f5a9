"""Build the table of which item feeds which Secret, and which workloads use it."""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import msgspec

from ophooks.base import formats
from ophooks.base.metadata_keys import ITEM_PATH
from ophooks.commands.doctor.facts import is_by_operator
from ophooks.commands.doctor.survey import Survey
from ophooks.kube.objects import Secret, only
from ophooks.onepassword.items import ItemPath, ItemVersion
from ophooks.resources.requests import SecretRequest
from ophooks.secrets import records


class MapItem(msgspec.Struct, frozen=True):
    path: str  # As it was written.
    resolved: str | None = None  # The same, in IDs.
    version: int | None = None


class MapEntry(NamedTuple):
    """One writer's part of a Secret."""

    namespace: str
    name: str
    workloads: list[str]
    secret: Secret | None  # With that writer's record selected.
    writer: str | None = None  # "ophooks", "operator" or "copy". None while none has written it.
    parent: str | None = None
    items: tuple[MapItem, ...] = ()
    request: SecretRequest | None = None


def build(survey: Survey) -> Iterator[MapEntry]:
    """Yield an entry for each record of a Secret, or else what requests and annotations tell."""
    users: dict[str, list[str]] = {}
    for workload in sorted(survey.workloads, key=lambda workload: workload.reference):
        pulled = (entry.get("name") for entry in workload.pod_spec.get("imagePullSecrets") or [])
        for name in {*survey.used_by(workload), *pulled}:
            users.setdefault(f"{workload.namespace}/{name}", []).append(workload.reference)

    for address in sorted(survey.secrets.keys() | survey.requests.keys()):
        secret = survey.secrets.get(address)
        place = *address.partition("/")[::2], users.get(address, [])
        requests = {each.parent.reference: each for each in survey.requests.get(address, [])}
        if secret and (recorded := records.read_all(secret)):
            for view, record in zip(records.views(secret), recorded, strict=True):
                request = requests.get(record.parent)
                yield MapEntry(*place, view, "ophooks", record.parent, _items(record), request)
            continue
        owners = [f"{owner['kind']}/{owner['name']}" for owner in secret.owners] if secret else []
        parent = next(chain(only(requests, owners), requests, owners), None)
        request = requests.get(parent or "")
        paths = request.source.paths if request else ()
        if secret and is_by_operator(secret):
            # The operator notes only the IDs, so the titles come from whoever asks.
            path = paths[0] if paths else secret.annotations[ITEM_PATH]
            item = _item(path, records.annotated_version(secret))
            yield MapEntry(*place, secret, "operator", parent, (item,), request)
        elif request:
            yield MapEntry(*place, secret, None, parent, tuple(map(_item, paths)), request)
        elif secret and ITEM_PATH in secret.annotations and not records.is_copy(secret):
            item = _item(secret.annotations[ITEM_PATH])
            yield MapEntry(*place, secret, None, secret.reference, (item,))


def copies(survey: Survey) -> Iterator[MapEntry]:
    """Yield the copies that a replicator has made of our Secrets, which the map leaves out."""
    for copy in filter(records.is_copy, survey.secrets.values()):
        original = str(formats.load(copy.annotations[records.key_of(copy)])["secret"])
        namespace, _, name = original.partition("/")
        metadata = copy.metadata | {"namespace": namespace, "name": name}
        for record in records.read_all(Secret(copy.raw | {"metadata": metadata})):
            yield MapEntry(copy.namespace, copy.name, [], copy, "copy", None, _items(record))


def _items(record: records.Record) -> tuple[MapItem, ...]:
    return tuple(_item(path, ref) for path, ref in record.items.items())


def _item(path: ItemPath | str, ref: ItemVersion | None = None) -> MapItem:
    return MapItem(str(path), str(ref.path), ref.version) if ref else MapItem(str(path))
