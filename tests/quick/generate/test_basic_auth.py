"""BasicAuth: the password, and the hash that must fit it."""

import random
import re

import pytest

from ophooks.base import metadata_keys
from ophooks.generate.randomness import SystemRandomSource
from ophooks.resources.generators import TextRule
from tests.quick.helpers.generators import (
    AUTH,
    htpasswd_accepts,
    made,
    taken_over,
)
from tests.support.api import encode


def test_the_hash_always_fits_the_password(hooks, tmp_path):
    parent = made(hooks, {"username": "", "length": "72", "data": {"password": "loses"}}, AUTH)
    first = parent.data()
    assert re.fullmatch(rb"admin:\$2a\$10\$.{53}", first["auth"])
    assert htpasswd_accepts(first, tmp_path)
    assert not htpasswd_accepts(first | {"password": b"loses"}, tmp_path)
    assert '"password"' in parent.sync().conditions["KeyClash"]["message"]

    parent.edit(username="ada").settle()
    assert parent.data()["auth"] == first["auth"].replace(b"admin:", b"ada:")
    for change in ({"password": "by hand"}, {"auth": "ada:x"}, {"auth": None}, {"username": "x"}):
        hooks.edit_secret(data=encode(change))
        parent.settle()
        assert (parent.data()["username"], parent.data()["password"]) == (b"ada", b"by hand")
        assert htpasswd_accepts(parent.data(), tmp_path)
    parent.edit(authKey="users", revision="2").settle()
    assert parent.data().keys() == {"username", "password", "users"}
    assert htpasswd_accepts(parent.data(), tmp_path, "users")

    hooks.edit_secret(data=encode({"password": "x" * 73}))
    assert parent.settle().outcome == ("True", "InvalidValue")


def test_a_wrong_hash_is_fixed_even_if_it_was_sealed_under_a_new_token(hooks, tmp_path):
    parent = made(hooks, {}, AUTH)
    hooks.edit_secret(data=encode({"password": "by hand"}))
    record = hooks.secret()["metadata"]["annotations"][metadata_keys.RECORD]
    unknown = re.sub(r'"seal":"\w{8}', '"seal":"00000000', record)
    hooks.edit_secret(metadata={"annotations": {metadata_keys.RECORD: unknown}})
    parent.edit(length="0").settle()
    parent.edit(length=None).settle()
    assert htpasswd_accepts(parent.data(), tmp_path)


def test_an_unchanged_secret_costs_no_hashing(hooks, monkeypatch):
    parent = made(hooks, {"encoding": "raw", "length": "72"}, AUTH)
    monkeypatch.delattr(SystemRandomSource, "is_hash_of")
    monkeypatch.delattr(SystemRandomSource, "hash_password")
    assert parent.sync().outcome == ("True", "Synced")


def test_a_raw_password_can_be_typed_into_a_program():
    rule = TextRule(60000, "raw", is_password=True)
    assert set(SystemRandomSource().make(rule)) == set(range(256)) - set(b"\0\r\n")


OTHERS = "alice:$apr1$abcdefgh$0123456789abcdefghijkl\n# a comment\nbob:$2y$05$" + "." * 53


def users(parent, key="auth"):
    return [line.partition(":")[0] for line in parent.sync().data[key].splitlines()]


@pytest.mark.parametrize("file", [OTHERS, OTHERS + "\n", OTHERS.partition("comment\n")[2]])
def test_adopting_a_file_adds_our_line_and_keeps_all_others(hooks, tmp_path, file):
    parent = taken_over(hooks, {"auth": file}, {}, AUTH)
    answer = parent.settle()
    assert answer.outcome == ("True", "Synced")
    *others, ours = answer.data["auth"].splitlines()
    assert (others, ours[:10]) == (file.splitlines(), "admin:$2a$")
    assert htpasswd_accepts(parent.data(), tmp_path)


def test_a_line_of_our_user_with_an_unknown_password_holds_up_the_adoption(hooks):
    answer = taken_over(hooks, {"auth": OTHERS}, {"username": "alice"}, AUTH).settle()
    assert (answer.outcome[1], answer.data) == ("InvalidValue", {"auth": OTHERS})


def test_a_user_name_that_was_edited_by_hand_does_not_cost_that_users_line(hooks):
    parent = taken_over(hooks, {"auth": OTHERS}, {}, AUTH)
    before = parent.settle().data
    hooks.edit_secret(data=encode({"username": "bob"}))
    assert parent.settle().data == before


@pytest.mark.parametrize("seed", range(3))
def test_other_users_always_stay_and_ours_appears_once(hooks, tmp_path, seed):
    rng, parent = random.Random(seed), taken_over(hooks, {"auth": OTHERS}, {}, AUTH)
    parent.settle()
    edits = [
        lambda: parent.edit(username=rng.choice(["ada", "grace"])),
        lambda: parent.edit(username=None),
        lambda: parent.edit(authKey="users"),
        lambda: parent.edit(authKey="htpasswd", revision=str(rng.random())),
        lambda: parent.edit(authKey=None, username="linus"),
        lambda: hooks.edit_secret(data={"username": None}),
        lambda: hooks.edit_secret(data=encode({key: parent.sync().data[key] + f"{user}:old\n"})),
    ]
    key, user = "auth", "admin"
    for edit in rng.sample(edits, len(edits)):
        edit()
        hooks.clock.advance(60)
        data = parent.settle().data
        key, user = parent.raw["spec"].get("authKey", "auth"), data["username"]
        assert data.keys() == {"username", "password", key}
        assert data[key].startswith(OTHERS + "\n")
        assert users(parent, key)[3:] == [user]
        assert htpasswd_accepts(parent.data(), tmp_path, key)


def test_turning_to_the_name_of_another_user_does_not_cost_their_line(hooks):
    parent = taken_over(hooks, {"auth": OTHERS}, {}, AUTH)
    before = parent.settle().data
    answer = parent.edit(username="alice").settle()
    assert (answer.outcome[1], answer.data) == ("InvalidValue", before)


def test_our_line_is_known_by_its_password_where_the_secret_has_no_user_name(hooks):
    parent = taken_over(hooks, {"auth": OTHERS}, {"username": "ada"}, AUTH)
    parent.settle()
    hooks.edit_secret(data={"username": None})
    parent.edit(username=None, revision="2").settle()
    assert users(parent) == ["alice", "# a comment", "bob", "admin"]
