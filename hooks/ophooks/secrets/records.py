"""The records that a Secret carries of what we wrote to it.

The hooks keep no state, so these annotations are their only memory. A record tells our keys from
another writer's, the data from a hand edit, and one version of an item from the next. A Secret has
at most one record of its own, and one more for each manifest that merges keys into it.
"""

import dataclasses
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property

import msgspec
from msgspec.structs import replace

from ophooks.base import formats, metadata_keys
from ophooks.base.expiry import Expiry
from ophooks.base.formats import Json, Moment
from ophooks.base.metadata_keys import FILLED, ITEM_LABEL, MERGED, RECORD, SEVERAL, VAULT_LABEL
from ophooks.base.problems import Problem, quoted
from ophooks.kube import managed_fields
from ophooks.kube.objects import Resource, Secret, encoded, only, parsed_once, section
from ophooks.onepassword.items import ItemPath, ItemVersion, ListVersion
from ophooks.onepassword.values import GenerationState
from ophooks.resources.requests import Mode, SecretRequest, Updates

_DAMAGE = (ValueError, TypeError, AttributeError, RecursionError, Problem)
_SANE_YEARS = range(2, 9001)  # Adding a period to another year could overflow.
_MAX_GONE_KEYS = 20
ANY_KEY = "*"  # No key can have this name.
_LEFT_OUT_IF_EMPTY = ("shape", "blank", "lists", "abandoned", "ignored", "inputs")


@dataclass(frozen=True, repr=False)
class MergedSecret(Secret):
    """A Secret as one merging writer sees it: `read` gives that writer's record."""

    record_id: str
    # By their text. All views share them, or each of many writers would parse all records.
    parsed: dict[str, "Record | None"] = field(compare=False)


class DataChange(msgspec.Struct, frozen=True, rename="camel"):
    """The last change that we made to the data of a Secret that existed."""

    at: Moment
    keys: tuple[str, ...] = ()
    # By path: the version before, if the Secret had the item, and the version after.
    versions: dict[str, tuple[int | None, int]] = {}
    has_event: bool = False  # The Event of a renewal tells of it.
    times: dict[str, Moment] = {}  # Read it by `key_times`.
    # The last changes that came with another spec, and with the loss of an item. A value from
    # before them can be of a field that the Secret no longer takes.
    spec_changed_at: Moment | None = None
    item_dropped_at: Moment | None = None  # Read it by `last_item_drop`.

    @property
    def key_times(self) -> dict[str, datetime]:
        """When each key last changed. A change up to the time of ANY_KEY may be missing."""
        last = dict.fromkeys(self.keys, self.at)
        is_whole = last.items() <= self.times.items()  # An earlier release notes no times.
        return self.times if is_whole else self.times | last | {ANY_KEY: self.at}

    @property
    def last_item_drop(self) -> datetime | None:
        """When an item was last dropped. An earlier release notes only that another has come."""
        has_new_item = any(old is None for old, _ in self.versions.values())
        is_earlier_release = self.key_times.get(ANY_KEY) == self.at
        return self.at if has_new_item and is_earlier_release else self.item_dropped_at

    def corrected(self, now: datetime) -> "DataChange":
        """Return this change with now in place of the times from a clock that ran ahead."""
        now = now.astimezone(UTC).replace(microsecond=0)
        if not formats.is_future(self.at, now):
            return self
        return replace(
            self,
            at=now,
            has_event=True,
            times={key: min(at, now) for key, at in self.times.items()},
            spec_changed_at=self.spec_changed_at and min(self.spec_changed_at, now),
            item_dropped_at=self.item_dropped_at and min(self.item_dropped_at, now),
        )

    def after(self, earlier: "DataChange | None", keys: Iterable[str]) -> "DataChange":
        """Return this change with the times of the present `keys`, and of some that are gone."""
        times = (earlier.key_times if earlier else {}) | dict.fromkeys(self.keys, self.at)
        gone = sorted(times.keys() - {*keys, *self.keys, ANY_KEY}, key=lambda key: times[key])
        for key in gone[:-_MAX_GONE_KEYS]:
            times[ANY_KEY] = max(times.get(ANY_KEY, times[key]), times.pop(key))
        return replace(
            self,
            times=times,
            spec_changed_at=self.spec_changed_at or (earlier.spec_changed_at if earlier else None),
            item_dropped_at=self.item_dropped_at or (earlier.last_item_drop if earlier else None),
        )


class Record(msgspec.Struct, frozen=True, dict=True):
    """The stored form. docs/stored-formats.md describes each key."""

    secret: str  # Namespace and name, so that a copy of the Secret is not taken for it.
    parent: str = ""  # Kind and name. A restore from backup changes the UID.
    item_texts: dict[str, str] = msgspec.field(name="items", default={})
    list_texts: dict[str, str] = msgspec.field(name="lists", default={})
    keys: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    annotations: tuple[str, ...] = ()
    seal: str = ""
    # Set where the spec asks for more than all keys of one item.
    spec_seal: str = msgspec.field(name="shape", default="")
    inputs: str = ""  # A seal that shows, with the lists alone, that the data is current.
    generated: GenerationState | None = None
    blank: tuple[str, ...] = ()  # Of several items, the paths of those that had no value.
    key_sections: tuple[str, ...] | None = msgspec.field(name="sections", default=None)
    changed: DataChange | None = None
    expires: Expiry | None = None
    updates: Updates = Updates.ALWAYS
    # The manifest that merged these keys is gone.
    is_abandoned: bool = msgspec.field(name="abandoned", default=False)
    # An item has the ignore tag, so an edit of these keys stays.
    is_ignored: bool = msgspec.field(name="ignored", default=False)
    stored: Json = {}  # The JSON that this record replaces. Its unknown fields are written back.

    @cached_property
    def items(self) -> Mapping[ItemPath, ItemVersion]:
        """The item at each path, as the manifest writes it."""
        refs = ((path, ItemVersion.parse(text)) for path, text in self.item_texts.items())
        return {ItemPath.parse(path): ref for path, ref in refs if ref}

    @cached_property
    def list_versions(self) -> Mapping[ItemPath, ListVersion]:
        """The list in which each item was found, by the item's IDs."""
        versions = ((path, ListVersion.parse(text)) for path, text in self.list_texts.items())
        return {ItemPath.parse(path): version for path, version in versions if version}

    @property
    def is_paused(self) -> bool:
        """Whether the keys are left to others: nothing updates or repairs them."""
        return self.updates is not Updates.ALWAYS or self.is_abandoned

    @property
    def keeps_edits(self) -> bool:
        return self.is_paused or self.is_ignored

    def __str__(self) -> str:
        fields = msgspec.json.decode(msgspec.json.encode(replace(self, stored={})))
        del fields["stored"]
        fields |= {name: fields[name] or None for name in _LEFT_OUT_IF_EMPTY}
        fields["updates"] = None if self.updates is Updates.ALWAYS else fields["updates"]
        if self.changed:
            fields["changed"] = section(self.stored, "changed") | formats.present(fields["changed"])
            if not self.changed.times:
                del fields["changed"]["times"]
        if state := self.generated:
            generated = section(self.stored, "generated") | fields["generated"]
            optional = ("item", "previous", "replaced", "replacementSeals")
            generated |= {name: generated[name] or None for name in optional}
            generated["at"] = state.at.isoformat()
            fields["generated"] = formats.present(generated)
        return formats.dump(self.stored, fields)


def as_texts(by_path: Mapping[ItemPath, ItemVersion | ListVersion]) -> dict[str, str]:
    return {str(path): str(version) for path, version in by_path.items()}


def view(secret: Resource, record_id: str) -> Secret:
    """Return the Secret as the writer of one record sees it. "" selects its own record."""
    if isinstance(secret, Secret) and id_of(secret) == record_id:
        return secret  # Its record may be parsed already.
    return MergedSecret(secret.raw, record_id, _parsed(secret)) if record_id else Secret(secret.raw)


def views(secret: Resource) -> list[Secret]:
    """Return the Secret as each writer that has a record sees it, the owner first."""
    merged = sorted(key[len(MERGED) :] for key in secret.annotations if key.startswith(MERGED))
    return list(filter(read, (view(secret, record_id) for record_id in ("", *merged))))


def id_of(secret: Resource) -> str:
    return secret.record_id if isinstance(secret, MergedSecret) else ""


def key_of(secret: Resource) -> str:
    """Return the annotation that `read` takes the record from."""
    if isinstance(secret, MergedSecret):
        return MERGED + secret.record_id
    return RECORD if secret.annotations.get(RECORD) else FILLED


@parsed_once
def read(secret: Resource) -> Record | None:
    """Return the selected record. One that is damaged, copied or of a newer format is none."""
    if not isinstance(secret, MergedSecret):
        return _parse(secret)
    if (text := secret.annotations.get(key_of(secret), "")) not in secret.parsed:
        secret.parsed[text] = _parse(secret)
    return secret.parsed[text]


@parsed_once
def _parsed(secret: Resource) -> dict[str, Record | None]:
    return secret.parsed if isinstance(secret, MergedSecret) else {}


def _parse(secret: Resource) -> Record | None:
    stored = _stored(secret)
    if stored.keys().isdisjoint({"items", "keys"}) or is_copy(secret) or newer_format(secret):
        return None
    try:
        record = msgspec.convert(_completed(secret, stored), Record)
        years = {part.at.year for part in (record.generated, record.changed) if part}
        _ = record.items, record.list_versions  # A damaged path raises here, and not later.
    except _DAMAGE:
        return None
    return record if all(year in _SANE_YEARS for year in years) else None


@parsed_once
def read_all(secret: Resource) -> list[Record]:
    """Return every record. A Secret with none is not ours."""
    return list(filter(None, map(read, views(secret))))


def read_or_infer(secret: Secret, request: SecretRequest) -> Record:
    """Return the record, or else what is presumed to be ours in a Secret that has none."""
    if record := read(secret):
        return record
    source = request.source
    if source.adopted_keys is not None and not id_of(secret):
        return Record(secret.address, keys=tuple(sorted(source.adopted_keys & secret.data.keys())))
    is_given = metadata_keys.ADOPT in secret.annotations and source.paths
    if id_of(secret) or request.target.mode is Mode.MERGE or is_given:
        return Record(secret.address)  # The Secret is its author's, and so is all in it.
    ref, presumed = annotated_version(secret), () if source.recipe else source.paths
    items = as_texts(dict.fromkeys(presumed or [ref.path], ref)) if ref else {}
    if not ref and secret.uid == request.reported.secret_uid:
        items = as_texts(request.reported.held)  # A replace has removed the record.
    return Record(secret.address, "", items, {}, *managed_fields.written_with_item(secret))


def newer_format(secret: Resource) -> Problem | None:
    """Return the problem to report if a later release wrote the Secret's record."""
    if is_copy(secret):
        return None
    return formats.too_new(_stored(secret), key_of(secret), f"the Secret {quoted(secret.name)}")


def is_copy(secret: Resource) -> bool:
    """Whether somebody made this Secret by copying one of ours, metadata and all."""
    return bool(_stored(secret).get("secret", secret.address) != secret.address)


def generation_state(secret: Resource) -> GenerationState | None:
    record = read(secret)
    return record.generated if record else None


def replaced_at(source: Resource, keys: Collection[str] | None) -> datetime | None:
    """Return when a lost value of these keys, or of any, was made anew. Older pods may have it."""
    states = (record.generated for record in read_all(source) if record.generated)
    times = (at for state in states for key, at in state.replaced.items() if key in (keys or [key]))
    return max(times, default=None)


def annotated_version(secret: Resource) -> ItemVersion | None:
    """Return the item that the official operator's two annotations name."""
    path = secret.annotations.get(metadata_keys.ITEM_PATH)
    return ItemVersion.parse(f"{path}@{secret.annotations.get(metadata_keys.ITEM_VERSION)}")


def paths_in_order(secret: Resource, record: Record) -> tuple[ItemPath, ...]:
    """Return the record's paths. First comes the main one, which the annotations name."""
    main = secret.annotations.get(metadata_keys.ITEM_PATH)
    return tuple(sorted(record.items, key=lambda path: str(record.items[path].path) != main))


def allows_merge(secret: Resource) -> bool:
    return secret.annotations.get(metadata_keys.ALLOW_MERGE) == "true"


def is_active(secret: Resource) -> bool:
    """Whether the selected record's writer still has a claim to its keys."""
    record = read(secret)
    if record is None or record.is_abandoned:
        return False
    if id_of(secret) == metadata_keys.GENERATED_RECORD_ID:
        return metadata_keys.asks_to_generate(secret.annotations)
    return not id_of(secret) or allows_merge(secret)


def read_active(secret: Resource) -> list[Record]:
    return list(filter(None, map(read, filter(is_active, views(secret)))))


@parsed_once
def others(secret: Resource) -> list[Record]:
    """Return the records of all active writers but the selected one."""
    rest = (other for other in views(secret) if id_of(other) != id_of(secret) and is_active(other))
    return list(filter(None, map(read, rest)))


def own_keys(secret: Resource, record: Record) -> tuple[str, ...]:
    """Return a record's keys. A merging writer loses those that another writer has taken."""
    taken = {key for other in others(secret) for key in other.keys} if id_of(secret) else ()
    return tuple(key for key in record.keys if key not in taken)


def with_own_keys(secret: Secret, record: Record | None = None) -> Secret:
    """Return a Secret without other writers' keys, if it has a record that tells them apart."""
    if not (record := record or read(secret)):
        return secret
    data = encoded(only(secret.data, own_keys(secret, record)))
    return dataclasses.replace(secret, raw=secret.raw | {"data": data})


def watch_labels(own: Iterable[ItemVersion], secret: Resource | None) -> dict[str, str]:
    """Return the labels by which the watch selects a Secret. They cover the others' items too."""
    theirs = (ref for other in (others(secret) if secret else ()) for ref in other.items.values())
    if not (refs := [*own, *theirs]):
        return {}
    ids = {VAULT_LABEL: {ref.vault_id for ref in refs}, ITEM_LABEL: {ref.item_id for ref in refs}}
    return {key: SEVERAL if len(some) > 1 else some.pop() for key, some in ids.items()}


def awaits_values(secret: Secret) -> bool:
    """Whether the Secret has its records only from failed syncs, as in an outage."""
    own = read(view(secret, ""))
    if own and own.is_paused and secret.data:
        return False  # Whatever it holds is its value.
    return not any(record.keys or record.items for record in read_all(secret))


def any_awaits_values(secret: Secret) -> bool:
    """Whether at least one active writer has its record only from failed syncs."""
    return any(not (each.keys or each.items or each.is_paused) for each in read_active(secret))


@parsed_once
def _stored(secret: Resource) -> Json:
    return formats.load(secret.annotations.get(key_of(secret), ""))


def _completed(secret: Resource, stored: Json) -> Json:
    """Return the fields, and for each missing one a value that renews nothing and drops no key."""
    fields: Json = formats.present(stored) | {"secret": secret.address, "stored": stored}
    # All merging writers have one field manager, so managedFields cannot tell their keys apart.
    if not (fields.keys() >= {"items", "keys", "labels", "annotations"} or id_of(secret)):
        ref = annotated_version(secret) if RECORD in secret.annotations else None
        items = as_texts({ref.path: ref}) if ref else {}
        fields = {"items": items, **managed_fields.written_by_us(secret)._asdict()} | fields
    if "generated" in fields:
        state, keys = formats.present(fields["generated"]), fields.get("keys", ())
        fields["generated"] = {"keys": keys, "carried": keys} | state
        fields["generated"]["at"] = state.get("at") or managed_fields.last_written(secret)
        fields["generated"]["uid"] = state.get("uid", "") if "generation" in state else ""
    if not section(fields, "changed").get("at"):
        fields.pop("changed", None)
    if fields.get("updates") not in list(Updates):
        fields.pop("updates", None)
    return fields
