"""The keyed digests that tell our data from a hand edit."""

import random

from ophooks.base.formats import Keyring, Verdict

DATA = {"password": b"one"}


def test_a_seal_matches_its_own_data_in_any_order_and_no_other():
    rng, keyring = random.Random(1), Keyring(["token"])

    # So few letters that many samples differ only in where one part ends and the next begins.
    def word():
        return "".join(rng.choices("ab", k=rng.randrange(3)))

    samples = [
        (word(), {word(): word().encode() for _ in range(rng.randrange(3))}) for _ in range(150)
    ]
    for sample in samples:
        seal = keyring.seal(*sample)
        for subject, data in samples:
            expected = Verdict.SAME if (subject, data) == sample else Verdict.CHANGED
            assert keyring.check(subject, dict(reversed(data.items())), seal) is expected


def test_the_digest_depends_on_the_token():
    digests = {Keyring([token]).seal("a/b", DATA).partition(":")[2] for token in ("old", "new")}
    assert len(digests) == 2


def test_a_seal_of_an_unknown_token_or_a_damaged_one_says_nothing():
    for seal in (Keyring(["old"]).seal("a/b", DATA), "", ":,:", "garbage"):
        assert Keyring(["new"]).check("a/b", DATA, seal) is Verdict.UNKNOWN


def test_replicas_accept_and_keep_each_others_seals_during_a_rotation():
    seal = Keyring(["old", "new"]).seal("a/b", DATA)
    for tokens in (["old"], ["new"], ["new", "old"]):
        assert Keyring(tokens).check("a/b", DATA, seal) is Verdict.SAME
        assert Keyring(tokens).seal("a/b", DATA, seal) == seal


def test_an_added_token_joins_the_seal_so_that_the_old_one_can_go():
    seal = Keyring(["old", "new"]).seal("a/b", DATA, Keyring(["old"]).seal("a/b", DATA))
    assert Keyring(["new"]).check("a/b", DATA, seal) is Verdict.SAME
