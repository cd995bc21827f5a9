"""BasicAuth: the password, and the hash that must fit it."""

import random
import re

import pytest

from ophooks.base import metadata_keys
from ophooks.generate.randomness import SystemRandomSource
from ophooks.resources.generators import TextRule
from tests.quick.helpers.generators import (
    AUTH,
    FakeRandomness,
    fake_hash,
    generated_secret,
    htpasswd_accepts,
    made,
    plain_secret,
    plan,
    refusal,
    taken_over,
    texts,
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


def line(user, password):
    return f"{user}:{fake_hash(password)}"


def users(parent, key="auth"):
    return [entry.partition(":")[0] for entry in parent.sync().data[key].splitlines()]


@pytest.mark.parametrize("file", [OTHERS, OTHERS + "\n", OTHERS.partition("comment\n")[2]])
def test_adopting_a_file_adds_our_line_and_keeps_all_others(file):
    adopted = texts(plan({}, AUTH, plain_secret({"auth": file})))
    assert adopted["auth"].splitlines() == [*file.splitlines(), line("admin", adopted["password"])]


@pytest.mark.parametrize(
    ("first_user", "edits", "spec", "user", "password"),
    [
        pytest.param("admin", {"username": "bob"}, {}, "admin", "new-1", id="name edited by hand"),
        pytest.param("ada", {}, {"username": "ada"}, "ada", "new-1", id="no change"),
        pytest.param("ada", {}, {"username": "ada", "revision": "2"}, "ada", "new-2", id="renewal"),
        pytest.param(
            "ada",
            {"username": None},
            {"revision": "2"},
            "admin",
            "new-2",
            id="known by its password",
        ),
    ],
)
def test_only_our_line_changes(first_user, edits, spec, user, password):
    randomness = FakeRandomness()
    first = plan({"username": first_user}, AUTH, plain_secret({"auth": OTHERS}), randomness)
    assert texts(plan(spec, AUTH, generated_secret(first, edits), randomness)) == {
        "username": user,
        "password": password,
        "auth": f"{OTHERS}\n{line(user, password)}\n",
    }


@pytest.mark.parametrize(("revision", "password"), [("", "new-1"), ("2", "new-2")])
def test_a_user_that_was_added_by_hand_stays(revision, password):
    randomness, spec = FakeRandomness(), {"username": "ada"}
    first = plan(spec, AUTH, randomness=randomness)
    secret = generated_secret(first, {"auth": f"bob:x\n{line('ada', 'new-1')}\n"})
    later = plan(spec | {"revision": revision}, AUTH, secret, randomness)
    assert texts(later)["auth"] == f"bob:x\n{line('ada', password)}\n"


@pytest.mark.parametrize("is_adopted", [False, True])
def test_the_name_of_another_user_does_not_cost_their_line(is_adopted):
    secret = plain_secret({"auth": OTHERS})
    secret = generated_secret(plan({}, AUTH, secret)) if is_adopted else secret
    assert refusal(plan, {"username": "alice"}, AUTH, secret).reason == "InvalidValue"


@pytest.mark.parametrize("seed", range(3))
def test_other_users_always_stay_and_ours_appears_once(hooks, monkeypatch, tmp_path, seed):
    monkeypatch.setattr("ophooks.generate.randomness._BCRYPT_COST", 4)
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
