"""Build the desired Secret: from new values, or from the last good ones.

It holds our fields only. Echoing a whole observed Secret would make Metacontroller write it again
and again, and would claim other writers' keys.
"""

import dataclasses
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from ophooks.base import expiry, metadata_keys
from ophooks.base.formats import Json, Keyring, Verdict
from ophooks.base.metadata_keys import ITEM_LABEL, ITEM_PATH, ITEM_VERSION, RECORD, VAULT_LABEL
from ophooks.kube import managed_fields, secret_rules
from ophooks.kube.objects import Changes, MergePatch, Resource, Secret, encoded, only
from ophooks.onepassword.items import ItemPath
from ophooks.onepassword.values import ResolvedData
from ophooks.resources import generators
from ophooks.resources.requests import Mode, SecretRequest, Source, Target
from ophooks.secrets import records
from ophooks.secrets.records import Record


@dataclass(frozen=True)
class DesiredSecret:
    namespace: str
    name: str
    type: str
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    data: Mapping[str, bytes] = field(repr=False)

    def is_met_by(self, live: Secret) -> bool:
        return live.has(self.labels, self.annotations) and self.data.items() <= live.data.items()

    def differences(self, live: Secret) -> list[Iterable[str]]:
        """Return the keys, labels and annotations that the live Secret does not have as desired."""
        return [
            dict(self.data.items() - live.data.items()),
            dict(self.labels.items() - live.labels.items()),
            dict(self.annotations.items() - live.annotations.items()),
        ]

    def manifest(self, live: Secret | None) -> Json:
        """Return the child for Metacontroller to apply."""
        metadata: Json = {"name": self.name, "namespace": self.namespace}
        manifest: Json = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata}
        manifest["type"] = self.type
        metadata["annotations"] = dict(self.annotations)
        # The default apply strategy rewrites an empty map for ever, and takes a map that is left
        # out for an order to delete all of it, other writers' entries too.
        if self.labels or (live and live.labels):
            metadata["labels"] = dict(self.labels)
        if self.data or (live and live.data):
            manifest["data"] = encoded(self.data)
        return manifest


def from_values(
    request: SecretRequest,
    values: ResolvedData,
    before: Record | None,
    keyring: Keyring,
    live: Secret | None = None,
) -> DesiredSecret:
    before, has_spec = before or Record(request.address), bool(request.source.spec)
    is_same = bool(before.stored) and before.items == values.items
    has_same_sections = is_same and (values.key_sections or ()) == (before.key_sections or ())
    record = replace(
        before,
        item_texts=records.as_texts(values.items),
        # A record of an earlier release gets this field when it has to be written anyway.
        list_texts=records.as_texts((before if is_same else values).list_versions),
        keys=tuple(sorted(values.data)),
        seal=keyring.seal(request.address, values.data, before.seal),
        spec_seal=keyring.seal(*_spec(request), before.spec_seal) if has_spec else "",
        generated=values.generated,
        is_ignored=bool(values.ignored),
        expires=values.expires,
        key_sections=(before if has_same_sections else values).key_sections,
        blank=tuple(sorted(map(str, values.blank))) if has_spec else (),
    )
    return _build(request, values.data, record, request.source.paths, live, values.inputs)


def last_good(
    request: SecretRequest, live: Secret, before: Record, keyring: Keyring
) -> DesiredSecret:
    """Return the Secret with its data as it is, and the requested labels and annotations."""
    data = only(live.data, before.keys)
    # Sealing a hand edit would pass it off as ours.
    verdict = keyring.check(request.address, data, before.seal)
    record = before
    if verdict is not Verdict.CHANGED:
        record = replace(before, seal=keyring.seal(request.address, data, before.seal))
    if verdict is Verdict.UNKNOWN and before.generated:
        record = replace(record, generated=replace(before.generated, auth_key=""))
    desired = _build(request, data, record, records.paths_in_order(live, before), live)
    return dataclasses.replace(desired, type=live.type)


def unchanged(parent: Resource, live: Secret, keyring: Keyring) -> DesiredSecret:
    """Return all that we wrote, for when the parent no longer says what it wants."""
    if records.newer_format(live):
        return as_written(live)
    before = records.read_or_infer(live, SecretRequest(parent, Source(), Target(live.name)))
    metadata = only(live.labels, before.labels), only(live.annotations, before.annotations)
    request = SecretRequest(parent, Source(), Target(live.name, live.type, *metadata))
    return last_good(request, live, before, keyring)


def is_for_another_spec(request: SecretRequest, before: Record, keyring: Keyring) -> bool:
    """Whether another spec made the Secret. A spec is sealed, since its literals may be secret."""
    if request.source.spec and before.spec_seal:
        return keyring.check(*_spec(request), before.spec_seal) is Verdict.CHANGED
    return bool(request.source.spec or before.spec_seal)


def fits_default_strategy(desired: DesiredSecret) -> bool:
    """Whether the annotations still fit once Metacontroller adds its copy of the whole Secret."""
    copy = json.dumps(desired.manifest(None), separators=(",", ":"))
    own = sum(len(key) + len(value.encode()) for key, value in desired.annotations.items())
    engine_allowance = 256  # The annotation's own name, and the mark that Metacontroller adds.
    return len(copy) + own + engine_allowance <= secret_rules.MAX_ANNOTATION_BYTES


def as_written(live: Secret) -> DesiredSecret:
    """Return our fields of a Secret without relying on its record, which stays untouched."""
    ours = managed_fields.written_by_us(live)
    labels, annotations = (
        only(entries, [*names, *filter(metadata_keys.is_applied, entries)])
        for entries, names in ((live.labels, ours.labels), (live.annotations, ours.annotations))
    )
    data = only(live.data, ours.keys)
    return DesiredSecret(live.namespace, live.name, live.type, labels, annotations, data)


def with_expiry(record: Record, data: Mapping[str, bytes]) -> Record:
    return replace(record, expires=expiry.of_data(data, record.expires))


def _spec(request: SecretRequest) -> tuple[str, dict[str, bytes]]:
    return f"the spec of {request.address}", {"spec": request.source.spec}


def _build(
    request: SecretRequest,
    data: Mapping[str, bytes],
    record: Record,
    order: tuple[ItemPath, ...],
    live: Secret | None,
    inputs: str | None = None,
) -> DesiredSecret:
    parent, target = request.parent, request.target
    refs = [record.items[path] for path in order]
    record = replace(
        with_expiry(record, data),
        secret=request.address,
        parent=parent.reference,
        labels=tuple(sorted(target.labels)),
        annotations=tuple(sorted(target.annotations)),
        updates=target.updates,
        is_abandoned=False,
    )
    labels = {**target.labels, **records.watch_labels(refs, live)}
    is_same = live is not None and record == records.read(live)
    if not (is_same or inputs is None):  # This field alone is never worth a write.
        record = replace(record, inputs=inputs)
    is_current = is_same and inputs and inputs == record.inputs  # Then it need not be encoded.
    text = (live and is_current and live.annotations.get(target.record_key)) or str(record)
    annotations = {**target.annotations, target.record_key: text}
    if record.generated and not target.record_id:
        labels[metadata_keys.GENERATED_FOR] = generators.tag_of(parent)
    # The official operator overwrites any Secret that has these two, and generated values with it.
    if refs and not (record.generated or target.record_id):
        annotations[ITEM_VERSION] = str(refs[0].version)
        # The path on somebody else's Secret is theirs. Another spelling would be a diff.
        if target.mode is Mode.OWN:
            annotations[ITEM_PATH] = str(refs[0].path)
    return DesiredSecret(parent.namespace, target.name, target.type, labels, annotations, data)


def drops_anything(live: Secret, before: Record, desired: DesiredSecret) -> bool:
    return any(_dropped(live, before, desired))


def rewrite_patch(live: Secret, before: Record, desired: DesiredSecret) -> MergePatch:
    """Write the whole desired Secret at once, so that nobody sees one that is half old.

    An apply cannot remove a key that another field manager shares, as is the case after the
    official operator, a restore or a change of apply strategy.
    """
    keys, labels, annotations = _dropped(live, before, desired)
    changed = {key: value for key, value in desired.data.items() if live.data.get(key) != value}
    labels, annotations = {**labels, **desired.labels}, {**annotations, **desired.annotations}
    patch: MergePatch = {"metadata": {"labels": labels, "annotations": annotations}}
    # To an immutable Secret with no data, even an empty map is a change.
    return patch | {"data": {**keys, **encoded(changed)}} if keys or changed else patch


def _dropped(live: Secret, before: Record, desired: DesiredSecret) -> tuple[Changes, ...]:
    """Return a null for each key, label and annotation that we wrote and no longer want."""
    labels, annotations = set(before.labels), set(before.annotations)
    if before.items and RECORD in desired.annotations:
        labels |= {VAULT_LABEL, ITEM_LABEL}
        annotations |= {ITEM_PATH, ITEM_VERSION}
    return (
        dict.fromkeys((live.data.keys() & before.keys) - desired.data.keys()),
        dict.fromkeys((live.labels.keys() & labels) - desired.labels.keys()),
        dict.fromkeys((live.annotations.keys() & annotations) - desired.annotations.keys()),
    )
