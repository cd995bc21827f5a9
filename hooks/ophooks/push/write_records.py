"""The record of our writes to 1Password, kept on the Secret or manifest that asks for them."""

import contextlib

import msgspec

from ophooks.base import formats
from ophooks.base.formats import Moment
from ophooks.base.metadata_keys import WRITTEN
from ophooks.base.problems import Problem, Reason
from ophooks.kube.objects import Resource
from ophooks.onepassword.items import ItemPath, ItemVersion


class SentWrite(msgspec.Struct, frozen=True, omit_defaults=True):
    """A write that may have been sent. It is recorded from before then until a read shows it."""

    id: str
    at: Moment
    seals: dict[str, str] = {}


class WriteFailure(msgspec.Struct, frozen=True):
    reason: Reason
    message: str


class WriteAttempt(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel"):
    """Our tries at one write. Other values or another spec start anew."""

    seal: str = ""
    absent_since: Moment | None = None
    tries: int = 0
    retry_at: Moment | None = None
    failure: WriteFailure | None = None


class WriteRecord(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel"):
    writer: str  # So that a copy of the object does not take the record for its own.
    path: str
    token: str = ""  # The team's token that was last used.
    vault: str = ""  # The ID that the path last led to, if it has "." or a team's token.
    item: str = ""  # The version at which we last wrote to the item, or found it equal.
    seals: dict[str, str] = {}  # By label: the last value that both sides had.
    sent: SentWrite | None = None
    attempt: WriteAttempt | None = None
    problem: WriteFailure | None = None  # Of a Secret, which has no status.
    problem_at: Moment | None = None

    @property
    def failure(self) -> Problem | None:
        """Why the last try at the write has failed."""
        failure = self.attempt.failure if self.attempt else None
        return Problem(failure.reason, failure.message) if failure else None

    @property
    def known(self) -> ItemVersion | None:
        return ItemVersion.parse(self.item)


def writer_of(resource: Resource) -> str:
    """Return the name of an object in its record and in the receipts of an item."""
    return f"{resource.kind} {resource.address}"


def stored(resource: Resource) -> WriteRecord | None:
    """Return an object's own record. One that is damaged or copied is none."""
    with contextlib.suppress(ValueError):
        record = msgspec.convert(_fields(resource), WriteRecord)
        return record if record.writer == writer_of(resource) else None
    return None


def read(resource: Resource, path: ItemPath) -> WriteRecord:
    """Return the record for this path, which is empty if there is none."""
    if problem := formats.too_new(_fields(resource), WRITTEN, "the item"):
        raise problem
    record, empty = stored(resource), WriteRecord(writer_of(resource), str(path))
    if record and record.path.startswith(f"vaults/{path.vault}/items/"):
        # Naming another item does not accept another vault.
        empty = msgspec.structs.replace(empty, token=record.token, vault=record.vault)
    return record if record and record.path == empty.path else empty


def annotation(resource: Resource, record: WriteRecord) -> str:
    """Return the text to store. It keeps the fields that only a later release knows."""
    cleared = dict.fromkeys(WriteRecord.__struct_encode_fields__)
    return formats.dump(_fields(resource), cleared | msgspec.to_builtins(record))


def _fields(resource: Resource) -> dict[str, object]:
    return formats.load(resource.annotations.get(WRITTEN, ""))
