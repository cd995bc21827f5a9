"""The stored form of a record."""

import json
import random

import pytest

from ophooks.base.metadata_keys import RECORD
from ophooks.secrets import records
from tests.quick.helpers.mutations import mutated
from tests.quick.helpers.plans import edited, plain_secret

# As format 2 writes them.
SMALLEST = (
    '{"annotations":[],"items":{},"keys":[],"labels":[],"parent":"","seal":"","secret":"shop/app",'
    '"version":2}'
)
FULL = (
    '{"abandoned":true,"annotations":["a"],"blank":["vaults/Prod/items/Äpp"],"changed":{"at":'
    '"2025-01-01T00:00:00Z","hasEvent":false,"keys":["key"],"versions":{"vaults/Prod/items/Äpp":'
    '[null,2]}},"generated":{"at":"2025-01-01T00:00:00+00:00","authKey":"","carried":[],'
    '"generation":3,"item":"i","keys":["key"],"revision":"","uid":"u"},"items":{'
    '"vaults/Prod/items/Äpp":"vaults/v/items/i@2"},"keys":["key"],"labels":["l"],"lists":{'
    '"vaults/v/items/i":"4/5@1/w@"},"parent":"StringSecret/app","seal":"a:b","secret":"shop/app",'
    '"shape":"c:d","updates":"Once","version":2}'
)


def read(text):
    return records.read(plain_secret(annotations={RECORD: text}))


@pytest.mark.parametrize(
    "text",
    [
        SMALLEST,
        FULL,
        FULL.replace(',"version":2}', "}"),
        FULL.replace('"item":"i",', "").replace('"revision":"",', ""),
        FULL.replace('"keys":["key"],', '"keys":["key"],"known-later":[1],'),
    ],
)
def test_a_record_is_written_back_byte_for_byte(text):
    assert str(read(text)) == text


def test_a_record_counts_only_on_the_secret_it_was_written_for():
    secret = plain_secret(annotations={RECORD: FULL})
    assert records.read(secret).keys == ("key",)
    copy = edited(secret, metadata={"namespace": "other"})
    assert (records.read(copy), records.is_copy(copy)) == (None, True)


@pytest.mark.parametrize(
    "at", ["0001-01-01T00:00:00Z", "9999-01-01T00:00:00Z", "2025-01-01T00:00:00"]
)
def test_a_time_that_we_cannot_have_written_is_damage(at):
    assert read(FULL.replace("2025-01-01T00:00:00+00:00", at)) is None


def test_a_damaged_record_is_absent_or_reads_the_same_after_it_is_written():
    rng, outcomes = random.Random(1), set()
    for _ in range(1000):
        record = read(json.dumps(mutated(json.loads(FULL), rng)))
        outcomes.add(record is None)
        if record:
            assert str(read(str(record))) == str(record)
    assert outcomes == {True, False}
