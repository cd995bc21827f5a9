"""Read from a Secret's managedFields who wrote what, and when."""

from datetime import datetime
from typing import NamedTuple

from ophooks.base import formats, metadata_keys
from ophooks.base.formats import Json
from ophooks.base.metadata_keys import CONTROLLER_UID, FILLED, ITEM_LABEL, ITEM_VERSION
from ophooks.kube.objects import Resource, parsed_once, section

_LABELS = ("f:metadata", "f:labels")
_ANNOTATIONS = ("f:metadata", "f:annotations")
_ENGINE, _SERVICE = _OUR_MANAGERS = ("metacontroller", "ophooks")
EXTERNAL_SECRETS = "externalsecrets.external-secrets.io/"  # Then the ExternalSecret's name.


class Names(NamedTuple):
    keys: tuple[str, ...]
    labels: tuple[str, ...]
    annotations: tuple[str, ...]


def written_with_item(secret: Resource) -> Names:
    """Return what was written by whoever marked the Secret as an item's, such as the operator."""
    markers = {ITEM_VERSION, CONTROLLER_UID, ITEM_LABEL}
    written = [
        fields
        for fields in _field_sets(secret)
        if markers & {*_names([fields], *_ANNOTATIONS), *_names([fields], *_LABELS)}
    ]
    # What we wrote before the operator had the Secret back has lost these markers.
    keys = _names([*written, *_field_sets(secret, *_OUR_MANAGERS)], "f:data")
    return _with_metadata(keys if written else tuple(sorted(section(secret.raw, "data"))), written)


def written_by_us(secret: Resource) -> Names:
    """Return what ophooks and Metacontroller wrote, without relying on a record."""
    ours = _field_sets(secret, *_OUR_MANAGERS)
    # The default apply strategy removes all that its copy has and an answer lacks.
    applied = formats.load(secret.annotations.get(metadata_keys.LAST_APPLIED, ""))
    keys = {*_names(ours, "f:data"), *section(applied, "data")}
    if not ours and FILLED not in secret.annotations:
        keys |= section(secret.raw, "data").keys()
    return _with_metadata(tuple(sorted(keys)), ours)


def other_writer(secret: Resource, names: Names) -> str | None:
    """Return the other field manager that has any of these. A removal leaves no such trace."""
    for entry in secret.managed_fields:
        fields = [section(entry, "fieldsV1")]
        owned = (_names(fields, *where) for where in (("f:data",), _LABELS, _ANNOTATIONS))
        has_any = any(set(some) & set(wanted) for some, wanted in zip(owned, names, strict=True))
        if has_any and entry.get("manager") not in _OUR_MANAGERS:
            return str(entry.get("manager"))
    return None


def synced_keys(secret: Resource) -> tuple[str, ...]:
    """Return the keys that ophooks merged, or that External Secrets Operator wrote."""
    managers = (str(entry.get("manager")) for entry in secret.managed_fields)
    external = (one for one in managers if one.startswith(EXTERNAL_SECRETS))
    return _names(_field_sets(secret, _SERVICE, *external), "f:data")


def applied_keys(secret: Resource) -> tuple[str, ...]:
    """Return the keys that Metacontroller would remove if an answer left them out."""
    return () if secret.writer else _names(_field_sets(secret, _ENGINE), "f:data")


def taken_from_engine(secret: Resource) -> list[Json] | None:
    """Return managedFields with all that Metacontroller has applied server-side made ours.

    None means that an apply with no data, labels or annotations would remove nothing already.
    """
    applied = next(filter(_is_engine_apply, secret.managed_fields), None)
    fields = [section(applied or {}, "fieldsV1")]
    names = {name for at in (("f:data",), _LABELS, _ANNOTATIONS) for name in _names(fields, *at)}
    if applied is None or names <= {CONTROLLER_UID}:
        return None
    ours = applied | {"manager": _SERVICE}
    rest = (one for one in secret.managed_fields if _id(one) not in (_id(applied), _id(ours)))
    return [*rest, ours]


def has_applied_copy(secret: Resource) -> bool:
    """Whether the default apply strategy would remove anything that an answer leaves out."""
    copy = formats.load(secret.annotations.get(metadata_keys.LAST_APPLIED, ""))
    return "data" in copy or bool(section(copy, "metadata", "annotations"))


def _is_engine_apply(entry: Json) -> bool:
    """Whether this is Metacontroller's entry. A flag can give it another name."""
    manager, operation = _id(entry)
    has_mark = f"f:{CONTROLLER_UID}" in section(entry, "fieldsV1", *_LABELS)
    return operation == "Apply" and manager != _SERVICE and (manager == _ENGINE or has_mark)


def _id(entry: Json) -> tuple[object, object]:
    return entry.get("manager"), entry.get("operation")


@parsed_once
def last_written(secret: Resource) -> datetime | None:
    """Return when the data or our record last changed, as the API server noted it."""
    return max(
        (
            datetime.fromisoformat(entry["time"])
            for entry in secret.managed_fields
            if entry.get("time") and _has_data_or_record(section(entry, "fieldsV1"))
        ),
        default=None,
    )


def last_annotated(resource: Resource, key: str) -> datetime | None:
    """Return when the writer of an annotation last changed anything. It was set no later."""
    times = (
        datetime.fromisoformat(entry["time"])
        for entry in resource.managed_fields
        if entry.get("time") and f"f:{key}" in section(entry, "fieldsV1", *_ANNOTATIONS)
    )
    return max(times, default=None)


def _has_data_or_record(fields: Json) -> bool:
    return "f:data" in fields or any(map(metadata_keys.is_record, _names([fields], *_ANNOTATIONS)))


def _field_sets(secret: Resource, *managers: str) -> list[Json]:
    entries = (
        one for one in secret.managed_fields if not managers or one.get("manager") in managers
    )
    return [section(entry, "fieldsV1") for entry in entries]


def _names(field_sets: list[Json], *where: str) -> tuple[str, ...]:
    found = {name for fields in field_sets for name in section(fields, *where)}
    return tuple(sorted(name.removeprefix("f:") for name in found - {"."}))


def _with_metadata(keys: tuple[str, ...], field_sets: list[Json]) -> Names:
    labels, annotations = (
        tuple(name for name in _names(field_sets, *where) if not metadata_keys.is_reserved(name))
        for where in (_LABELS, _ANNOTATIONS)
    )
    return Names(keys, labels, annotations)
