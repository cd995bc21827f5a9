"""The record that each Secret carries of what we wrote to it.

The hooks keep no state, so this annotation is their only memory. It tells our keys from another
writer's, the data from a hand edit, and one version of an item from the next.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from ophooks.base import formats
from ophooks.base.formats import Json
from ophooks.base.metadata_keys import ADOPT, FILLED, ITEM_PATH, ITEM_VERSION, MERGED, RECORD
from ophooks.base.problems import Problem, quoted
from ophooks.kube import managed_fields
from ophooks.kube.objects import Resource, Secret, parsed_once, section, timestamp
from ophooks.onepassword.items import ItemPath, ItemVersion, ListVersion
from ophooks.onepassword.values import GenerationState
from ophooks.resources.requests import Mode, SecretRequest, Updates

_DAMAGE = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)
_FIRST_SANE_YEAR, _LAST_SANE_YEAR = 1, 9000


@dataclass(frozen=True)
class DataChange:
    """The last change that we made to the data of a Secret that existed."""

    at: datetime
    keys: tuple[str, ...]
    versions: Mapping[
        str, tuple[int | None, int]
    ]  # By path: before, if it had the item, and after.
    has_event: bool = False  # The Event of a renewal tells of it.


@dataclass(frozen=True)
class Record:
    secret: str  # Namespace and name, so that a copy of the Secret is not taken for it.
    parent: str = ""  # Kind and name. A restore from backup changes the UID.
    items: Mapping[ItemPath, ItemVersion] = field(default_factory=dict)  # By path, as written.
    keys: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    annotations: tuple[str, ...] = ()
    seal: str = ""
    spec_seal: str = ""  # Where the spec asks for more than all keys of one item.
    generated: GenerationState | None = None
    blank: tuple[str, ...] = ()  # Of several items, the paths of those that had no value.
    changed: DataChange | None = None
    # The JSON that this record replaces. Its unknown fields are written back.
    stored: Json = field(default_factory=dict, compare=False)
    list_versions: Mapping[ItemPath, ListVersion] = field(default_factory=dict)  # By IDs.
    updates: Updates = Updates.ALWAYS
    is_abandoned: bool = False  # The manifest that merged these keys is gone.

    @property
    def is_paused(self) -> bool:
        """Whether the keys are left to others: nothing updates or repairs them."""
        return self.updates is not Updates.ALWAYS or self.is_abandoned

    def __str__(self) -> str:
        fields: Json = {
            "secret": self.secret,
            "parent": self.parent,
            "items": {str(path): str(ref) for path, ref in self.items.items()},
            "keys": list(self.keys),
            "labels": list(self.labels),
            "annotations": list(self.annotations),
            "seal": self.seal,
            "shape": self.spec_seal or None,
            "blank": list(self.blank) or None,
            "lists": {str(path): str(one) for path, one in self.list_versions.items()} or None,
            "updates": None if self.updates is Updates.ALWAYS else self.updates.value,
            "abandoned": self.is_abandoned or None,
            "generated": None,
        }
        if change := self.changed:
            fields["changed"] = section(self.stored, "changed") | {
                "at": timestamp(change.at),
                "keys": list(change.keys),
                "versions": {path: list(pair) for path, pair in change.versions.items()},
                "hasEvent": change.has_event,
            }
        if state := self.generated:
            fields["generated"] = section(self.stored, "generated") | {
                "at": state.at.isoformat(),
                "uid": state.uid,
                "generation": state.generation,
                "keys": list(state.keys),
                "authKey": state.auth_key,
                "carried": list(state.carried),
                **({} if state.revision_digest is None else {"revision": state.revision_digest}),
                "item": state.item,
            }
            if not state.item:
                del fields["generated"]["item"]
        return formats.dump(self.stored, fields)


@parsed_once
def read(secret: Resource) -> Record | None:
    """Return a Secret's own record. One that is damaged, copied or of a newer format is none."""
    fields = _stored(secret)
    if fields.keys().isdisjoint({"items", "keys"}) or is_copy(secret) or newer_format(secret):
        return None
    try:
        return _parse(secret, _defaults(secret, fields) | fields)
    except (*_DAMAGE, Problem):
        return None


def newer_format(secret: Resource) -> Problem | None:
    """Return the problem to report if a later release wrote the Secret's record."""
    if is_copy(secret):
        return None
    return formats.too_new(_stored(secret), key_of(secret), f"the Secret {quoted(secret.name)}")


def key_of(secret: Resource) -> str:
    """Return the annotation that `read` takes the record from."""
    if secret.writer:
        return MERGED + secret.writer
    return RECORD if secret.annotations.get(RECORD) else FILLED


def generation_state(secret: Resource) -> GenerationState | None:
    """Return when and why a Secret's values were generated, if they were."""
    record = read(secret)
    return record.generated if record else None


def is_copy(secret: Resource) -> bool:
    """Whether somebody made this Secret by copying one of ours, metadata and all."""
    return bool(_stored(secret).get("secret", secret.address) != secret.address)


def annotated_version(secret: Resource) -> ItemVersion | None:
    """Return the item that the official operator's two annotations name."""
    path, version = (secret.annotations.get(key) for key in (ITEM_PATH, ITEM_VERSION))
    return ItemVersion.parse(f"{path}@{version}")


def paths_in_order(secret: Resource, record: Record) -> tuple[ItemPath, ...]:
    """Return the record's paths. First comes the main one, which the annotations name."""
    main = secret.annotations.get(ITEM_PATH)
    return tuple(sorted(record.items, key=lambda path: str(record.items[path].path) != main))


def read_or_infer(secret: Secret, request: SecretRequest) -> Record:
    """Return the record, or else what is presumed to be ours in a Secret that has none."""
    if record := read(secret):
        return record
    if secret.writer:
        return Record(secret.address)
    source = request.source
    if source.adopted_keys is not None:
        return Record(secret.address, keys=tuple(sorted(source.adopted_keys & secret.data.keys())))
    if request.target.mode is Mode.MERGE or (ADOPT in secret.annotations and source.paths):
        return Record(secret.address)  # The Secret is its author's, and so is all in it.
    ref, presumed = annotated_version(secret), () if source.recipe else source.paths
    items = dict.fromkeys(presumed or [ref.path], ref) if ref else {}
    return Record(secret.address, "", items, *managed_fields.written_with_item(secret))


@parsed_once
def _stored(secret: Resource) -> Json:
    return formats.load(secret.annotations.get(key_of(secret), ""))


def _defaults(secret: Resource, fields: Json) -> Json:
    """Return what the Secret itself shows of the fields that a record lacks."""
    if fields.keys() >= {"items", "keys", "labels", "annotations"}:
        return {}
    if secret.writer:  # All writers have one field manager, so it cannot tell their keys apart.
        return {"items": {}, "keys": (), "labels": (), "annotations": ()}
    ref = annotated_version(secret) if RECORD in secret.annotations else None
    items = {str(ref.path): str(ref)} if ref else {}
    return {"items": items, **managed_fields.written_by_us(secret)._asdict()}


def _parse(secret: Resource, fields: Json) -> Record:
    return Record(
        secret=secret.address,
        parent=str(fields.get("parent", "")),
        items={
            ItemPath.parse(path): ref
            for path, written in fields["items"].items()
            if (ref := ItemVersion.parse(written))
        },
        keys=_strings(fields["keys"]),
        labels=_strings(fields["labels"]),
        annotations=_strings(fields["annotations"]),
        seal=str(fields.get("seal", "")),
        spec_seal=str(fields.get("shape", "")),
        blank=_strings(fields.get("blank", ())),
        generated=_state(secret, fields) if "generated" in fields else None,
        changed=_change(section(fields, "changed")),
        stored=_stored(secret),
        list_versions={
            ItemPath.parse(path): version
            for path, written in fields.get("lists", {}).items()
            if (version := ListVersion.parse(written))
        },
        updates=next((one for one in Updates if one == fields.get("updates")), Updates.ALWAYS),
        is_abandoned=bool(fields.get("abandoned")),
    )


def _state(secret: Resource, record: Json) -> GenerationState:
    """Parse `generated`. A missing field gets the value that renews nothing and drops no key."""
    fields = record["generated"]
    written = fields.get("at")
    return GenerationState(
        at=_sane(
            datetime.fromisoformat(written) if written else managed_fields.last_written(secret)
        ),
        uid=str(fields.get("uid", "")) if "generation" in fields else "",
        generation=int(fields.get("generation", 0)),
        revision_digest=str(fields["revision"]) if "revision" in fields else None,
        keys=_strings(fields.get("keys", record["keys"])),
        auth_key=str(fields.get("authKey", "")),
        item=str(fields.get("item", "")),
        carried=_strings(fields.get("carried", record["keys"])),
    )


def _change(fields: Json) -> DataChange | None:
    if not fields.get("at"):
        return None
    return DataChange(
        at=_sane(datetime.fromisoformat(fields["at"])),
        keys=_strings(fields.get("keys", ())),
        versions={
            path: (None if old is None else int(old), int(new))
            for path, (old, new) in section(fields, "versions").items()
        },
        has_event=bool(fields.get("hasEvent")),
    )


def _sane(at: datetime | None) -> datetime:
    if at is None or at.tzinfo is None or not _FIRST_SANE_YEAR < at.year <= _LAST_SANE_YEAR:
        raise ValueError("not a time that we wrote")
    return at


def _strings(values: Any) -> tuple[str, ...]:
    return tuple(str(value) for value in values)
