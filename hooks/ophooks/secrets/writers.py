"""All records of a Secret: that of its owner, and one for each writer that merges keys into it."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TypeVar

from ophooks.base import metadata_keys
from ophooks.base.metadata_keys import ALLOW_MERGE, ITEM_LABEL, MERGED, VAULT_LABEL
from ophooks.base.seals import Keyring, Verdict
from ophooks.kube.objects import Resource, Secret, only, parsed_once
from ophooks.onepassword.items import ItemVersion
from ophooks.secrets import records
from ophooks.secrets.records import Record

R = TypeVar("R", bound=Resource)


def view(secret: R, writer: str) -> R:
    """Return the Secret as one writer sees it: `records.read` then gives that writer's record."""
    return secret if secret.writer == writer else replace(secret, writer=writer)


def views(secret: R) -> list[R]:
    """Return the Secret as each writer that has a record sees it, the owner first."""
    merged = sorted(key[len(MERGED) :] for key in secret.annotations if key.startswith(MERGED))
    return list(filter(records.read, (view(secret, writer) for writer in ("", *merged))))


@parsed_once
def records_of(secret: Resource) -> list[Record]:
    """Return every record. A Secret with none is not ours."""
    return [record for one in views(secret) if (record := records.read(one))]


def allows_merge(secret: Resource) -> bool:
    return secret.annotations.get(ALLOW_MERGE) == "true"


def is_active(secret: Resource) -> bool:
    """Whether the selected writer still has a claim to its keys."""
    record = records.read(secret)
    if record is None or record.is_abandoned:
        return False
    if secret.writer == metadata_keys.GENERATED_WRITER:
        return metadata_keys.asks_to_generate(secret.annotations)
    return not secret.writer or allows_merge(secret)


def others(secret: Resource) -> list[Record]:
    """Return the records of all active writers but the selected one."""
    rest = (one for one in views(secret) if one.writer != secret.writer and is_active(one))
    return [record for one in rest if (record := records.read(one))]


def own_keys(secret: Resource, record: Record) -> tuple[str, ...]:
    """Return a record's keys. A merging writer loses those that another writer has taken."""
    taken = {key for other in others(secret) for key in other.keys} if secret.writer else ()
    return tuple(key for key in record.keys if key not in taken)


def is_as_written(secret: Secret, keyring: Keyring) -> bool:
    """Whether the Secret is ours, and no repair is about to change its data again."""
    found = views(secret)
    return bool(found) and not any(needs_repair(one, keyring) for one in found)


def awaits_values(secret: Secret) -> bool:
    """Whether the Secret has its records only from failed syncs, as in an outage."""
    owners = records.read(view(secret, ""))
    if owners and owners.is_paused and secret.data:
        return False  # Whatever it holds is its value.
    return not any(record.keys or record.items for record in records_of(secret))


def needs_repair(secret: Secret, keyring: Keyring) -> bool:
    """Whether the selected writer looks after its keys, and they are not known to be its own."""
    record = records.read(secret)
    if not (record and is_active(secret)) or record.is_paused:
        return False
    if secret.namespace_owner and not (secret.writer or secret.owners):
        return False  # It has outlived its manifest.
    return own_keys(secret, record) == record.keys and check(secret, keyring) is not Verdict.SAME


def check(secret: Secret, keyring: Keyring) -> Verdict:
    """Return what the selected writer's seal says of its keys."""
    record = records.read(secret) or Record(secret.address)
    return keyring.check(secret.address, only(secret.data, record.keys), record.seal)


def watch_labels(own: Iterable[ItemVersion], secret: Resource | None) -> dict[str, str]:
    """Return the labels by which the watch selects a Secret. They cover the others' items too."""
    theirs = (ref for other in (others(secret) if secret else ()) for ref in other.items.values())
    if not (refs := [*own, *theirs]):
        return {}
    ids = {VAULT_LABEL: {ref.vault_id for ref in refs}, ITEM_LABEL: {ref.item_id for ref in refs}}
    return {key: metadata_keys.SEVERAL if len(of) > 1 else of.pop() for key, of in ids.items()}
