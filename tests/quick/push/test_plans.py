"""The next step of a pushed Secret or a stored generator, for one state of its item."""

from dataclasses import replace
from datetime import timedelta

import msgspec
import pytest

from ophooks.base.backoff import Backoff
from ophooks.base.metadata_keys import PREFER, PUSH_TO, WRITE_TAG
from ophooks.generate.plan_stored import StoredGenerator
from ophooks.onepassword import receipts
from ophooks.onepassword.items import Field, File, Item, ItemPath, ItemVersion, Summary, Vault
from ophooks.onepassword.lookup import Listing
from ophooks.onepassword.receipts import Receipt
from ophooks.push import plan_push
from ophooks.push.plan_fields import DesiredFields, ObservedItem
from ophooks.push.plan_write import WaitStep, WritePlanner
from ophooks.push.write_records import WriteAttempt, WriteRecord
from ophooks.resources import push_spec
from tests.quick.helpers.generators import (
    KEYRING,
    FakeRandomness,
    generated_secret,
    parse,
    plain_secret,
)
from tests.quick.helpers.harness import START
from tests.quick.helpers.writing import PATH, STORE
from tests.support.certificates import certificate

PUSHER, GENERATOR = "Secret shop/app", "StringSecret shop/app"
LAG, BACKOFF = timedelta(seconds=10), Backoff(2, 256)
CONFLICT = "WriteConflict"
OLDER, CURRENT, NEWER = (certificate(day)["tls.crt"] for day in (1, 10, 20))


def as_bytes(values):
    return plain_secret(values).data


def item(values, written_by=None, **parts):
    """Return version 2 of an item with our tag. `written_by` has a receipt for all its fields."""
    fields = tuple(Field(label, value, label) for label, value in as_bytes(values).items())
    if written_by:
        receipt = msgspec.json.encode(Receipt(written_by, fields=tuple(values)))
        parts["receipts"] = (Field(receipts.LABEL + written_by, receipt, "receipt"),)
    return Item(ItemVersion("vault", "item", 2), frozenset([WRITE_TAG]), fields, **parts)


def next_step(compare, item, record):
    """Return the values that are written after a fresh read, or why none are."""
    vault, listing = (
        Vault("vault", "Prod", START, 2),
        Listing([Summary("item", "Backup", START, 2)]),
    )
    observed = ObservedItem(ItemPath.parse(PATH), vault, listing, item, START, is_fresh=True)
    planner = WritePlanner(compare, lambda seal: seal, LAG, BACKOFF)
    step, _ = planner.next_step(observed, record, START)
    if isinstance(step, DesiredFields):
        return {label: step.values.get(label, "new") for label in step.labels}
    return step.problem.reason if isinstance(step, WaitStep) else step


def push(values, item, last_pushed=None, prefer=""):
    secret = plain_secret(values, {PUSH_TO: PATH, PREFER: prefer})
    last_values = as_bytes(last_pushed or {}).items()
    seals = {label: KEYRING.seal(PUSHER, {label: value}) for label, value in last_values}

    def compare(observed, record):
        return plan_push.compare(push_spec.parse(secret), secret, KEYRING, observed, record)

    return next_step(compare, item, WriteRecord(PUSHER, PATH, seals=seals))


def renew(key, item):
    """Take a generator's value from the item, and then change spec.revision."""

    def generator(secret, **spec):
        request = parse({"fields": [{"fieldName": key}]} | STORE | spec)
        return StoredGenerator(request, secret, FakeRandomness(), KEYRING, START)

    secret = generated_secret(generator(None).values_from(item))
    return next_step(generator(secret, revision="2").compare, item, WriteRecord(GENERATOR, PATH))


@pytest.mark.parametrize(
    ("in_secret", "in_item", "last_pushed", "prefer", "want"),
    [
        pytest.param("one", "one", "one", "", None, id="nothing changed"),
        pytest.param("two", "one", "one", "", {"key": b"two"}, id="the Secret changed"),
        pytest.param("one", "edited", "one", "", CONFLICT, id="the item was edited"),
        pytest.param("one", "edited", "one", "secret@2", {"key": b"one"}, id="preferred"),
        pytest.param("one", "edited", "one", "secret@1", CONFLICT, id="preferred earlier"),
        pytest.param("one", "two", "one", "", CONFLICT, id="restored from a backup"),
        pytest.param("one", "two", None, "", CONFLICT, id="restored with no record"),
    ],
)
def test_a_push_replaces_only_the_value_that_both_sides_last_had(
    in_secret, in_item, last_pushed, prefer, want
):
    last = last_pushed and {"key": last_pushed}
    assert push({"key": in_secret}, item({"key": in_item}, PUSHER), last, prefer) == want


@pytest.mark.parametrize(
    ("value", "is_pushed"),
    [(NEWER, True), (OLDER, False), (b"placeholder", False), (b"", False)],
    ids=["newer", "older", "text", "empty"],
)
def test_a_certificate_is_replaced_only_by_a_newer_one(value, is_pushed):
    before, after = {"tls.crt": CURRENT, "tls.key": b"one"}, {"tls.crt": value, "tls.key": b"two"}
    assert push(after, item(before, PUSHER), before) == (after if is_pushed else CONFLICT)


def test_a_field_does_not_hide_a_file():
    assert push({"key": "one"}, item({}, files=(File("file", "key", 4),))) == CONFLICT


@pytest.mark.parametrize(("label", "key"), [("Password", "password"), ("db pass", "db-pass")])
def test_a_renewal_keeps_the_label_and_no_push_replaces_it_by_another_spelling(label, key):
    assert renew(key, item({label: "theirs"})) == {label: "new"}
    assert push({key: "other"}, item({label: "new"}, GENERATOR), prefer="secret@2") == CONFLICT


def test_a_renewal_cannot_replace_a_pushed_field_by_another_spelling():
    pushed = item({"db-password": "pushed"}, PUSHER)
    pushed = replace(pushed, fields=(Field("db password", b"pushed"),))
    assert renew("db-password", pushed) == CONFLICT


@pytest.mark.parametrize(("tries", "seconds"), [(0, 2), (1, 4), (6, 128), (7, 256), (10**9, 256)])
def test_the_wait_doubles_with_each_try_up_to_a_limit(tries, seconds):
    planner = WritePlanner(None, None, LAG, BACKOFF)
    after = planner.after_try(WriteAttempt("seal", START, tries), START)
    assert after == WriteAttempt("seal", None, tries + 1, START + timedelta(seconds=seconds))
