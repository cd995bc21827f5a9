"""mustContain: counts of digits, symbols or any other characters."""

import random
import string

import pytest

from ophooks.generate.randomness import SystemRandomSource
from tests.quick.helpers.generators import AUTH, PASSWORD, made, parse, refusal


def generate(**field):
    (rule,) = parse({"fields": [{"fieldName": "a", **field}]}).source.generator.rules.values()
    return SystemRandomSource().make(rule).decode()


@pytest.mark.parametrize("seed", range(20))
def test_the_counts_are_exact_where_the_rest_has_other_characters(seed):
    rng = random.Random(seed)
    counts = {string.digits: rng.randint(1, 9), "-!#"[: rng.randint(1, 3)]: rng.randint(1, 9)}
    must = [{"characters": characters, "count": count} for characters, count in counts.items()]
    length = sum(counts.values()) + (letters := rng.randrange(9))
    value = generate(length=str(length), characters="a-z", mustContain=must)
    counts[string.ascii_lowercase] = letters
    assert {each: sum(map(value.count, each)) for each in counts} == counts
    assert len(value) == length


def test_by_default_one_character_is_anywhere_among_letters_and_digits():
    values = [generate(length="3", mustContain=[{"characters": "!"}]) for _ in range(100)]
    assert {value.index("!") for value in values} == {0, 1, 2}
    assert all(value.replace("!", "", 1).isalnum() for value in values)


def test_it_applies_from_the_next_renewal(hooks):
    parent = made(hooks, {}, AUTH)
    before = parent.data()
    assert parent.edit(mustContain=[{"characters": "!", "count": 3}]).settle().raw_data == before
    assert parent.edit(revision="2").settle().raw_data["password"].count(b"!") == 3


@pytest.mark.parametrize(
    ("field", "advice"),
    [
        ({"mustContain": [{"characters": "0-9", "count": 41}]}, "add up to 41"),
        ({"mustContain": [{"characters": "0-9", "count": 0}]}, "mustContain[0].count"),
        ({"mustContain": [{"characters": "9-0"}]}, "mustContain[0].characters"),
        ({"mustContain": [{"characters": ""}]}, "1 or more printable"),
        ({"mustContain": [{"count": 1}]}, "Add characters"),
        ({"mustContain": [{"characters": "!"}], "encoding": "hex"}, "With mustContain"),
    ],
)
def test_counts_that_cannot_hold_are_refused(field, advice):
    assert advice in refusal(parse, {"fields": [PASSWORD["fields"][0] | field]}).message
