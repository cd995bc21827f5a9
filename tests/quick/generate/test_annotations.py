"""mittwald's annotations on a plain Secret."""

import json
import random
import re

import bcrypt
import pytest

from ophooks.base import metadata_keys, ssh_keys
from ophooks.base.metadata_keys import MITTWALD
from ophooks.generate import plan_annotated
from ophooks.generate.plan_values import ObservedGenerator
from ophooks.resources import mittwald_annotations
from tests.quick.helpers.generators import KEYRING, FakeRandomness, plain_secret, refusal, texts
from tests.quick.helpers.harness import NAMESPACE, START
from tests.support.api import data, encode

ROUTE = "/v1/generated-secrets/sync"
CONTROLLER = {
    "apiVersion": "v1",
    "kind": "DecoratorController",
    "metadata": {"name": "c", "uid": "c"},
}
RECORD = metadata_keys.MERGED + metadata_keys.GENERATED_RECORD_ID
TYPOS = ("own", "a,typo", ",", "2fa-seed", "v2-token", "true-client-key")


def prefixed(annotations):
    return {MITTWALD + name.replace("_", "-"): text for name, text in annotations.items()}


def plan(values, state=None, randomness=None, **annotations):
    """Return what the annotations make of a Secret that has these values and this history."""
    secret = plain_secret(values, prefixed(annotations))
    request = mittwald_annotations.parse(secret, state=state)
    observed = ObservedGenerator(request, secret, randomness or FakeRandomness(), KEYRING, START)
    return plan_annotated.values(observed, request.source, secret)


def announced(planned):
    return [message.reason for message in (*planned.events, *planned.notes)]


def sync(hooks, secret=None):
    body = {"controller": CONTROLLER, "object": secret or hooks.secret()}
    return hooks.post(body | {"attachments": {}, "related": {}}, route=ROUTE)


def settle(hooks):
    """Sync, see that a second sync writes nothing, and return the data."""
    assert sync(hooks).status_code == 200
    written = hooks.secret()
    hooks.clock.advance(20)
    assert (sync(hooks).status_code, hooks.secret()) == (200, written)
    return data(written)


def put(hooks, values=None, **annotations):
    hooks.put_secret(values or {}, metadata={"annotations": prefixed(annotations)})
    return settle(hooks)


def edit(hooks, values=None, **annotations):
    hooks.edit_secret(metadata={"annotations": prefixed(annotations)}, data=encode(values or {}))
    return settle(hooks)


def events(hooks):
    sent = (raw for raw in hooks.cluster.objects.values() if raw["kind"] == "Event")
    return [(raw["reason"], raw["message"]) for raw in sent if raw["reason"] != "DataChanged"]


def reasons(hooks):
    return [reason for reason, _ in events(hooks)]


def changed(before, after):
    return {key for key in before.keys() | after.keys() if before.get(key) != after.get(key)}


def is_login(values, user):
    name, _, hashed = values["auth"].partition(":")
    is_hash = bcrypt.checkpw(values["password"].encode(), hashed.encode())
    return is_hash and name == values["username"] == user


def test_only_what_is_missing_is_made_and_no_edit_of_the_rules_costs_a_value(hooks):
    made = put(
        hooks, {"own": "x", "b": "typed"}, autogenerate=" a , b,,c,a ", length="8B", encoding="hex"
    )
    assert re.fullmatch("[0-9a-f]{16} [0-9a-f]{16}", f"{made['a']} {made['c']}")
    assert (made["own"], made["b"], made["a"] != made["c"]) == ("x", "typed", True)
    later = edit(hooks, {"a": "by hand"}, autogenerate="a,d", length="5", encoding=None)
    assert (later, len(later["d"])) == (made | {"a": "by hand", "d": later["d"]}, 5)
    assert (events(hooks), hooks.connect.count()) == ([], 0)
    assert "ownerReferences" not in hooks.secret()["metadata"]


@pytest.mark.parametrize(
    ("value", "keys"),
    [
        *((value, "ab") for value in ("yes", "true", "2", "2026-01-01", "yes-2", "b, a")),
        *((value, "b") for value in ("b", "b,2026-01-01")),
        *((value, "") for value in ("", "no", "false", "0", *TYPOS)),
        *((value, "ab") for value in ("v1.2", "2026-01-01T10:00:00Z", "2026/01/01 10:00+01")),
    ],
)
def test_regenerate_renews_the_keys_that_it_names(value, keys):
    before = {"a": "old", "b": "old", "own": "x"}
    state = plan(before, autogenerate="a,b").generated
    planned = plan(before, state, autogenerate="a,b", regenerate=value)
    assert changed(before, before | texts(planned)) == set(keys)
    assert announced(planned) == (["Renewed"] if keys else ["NotRenewed"] * (value in TYPOS))


def test_each_value_of_regenerate_acts_once_whoever_puts_it_back():
    rng, randomness, seen = random.Random(1), FakeRandomness(), {"yes"}
    before = plan({}, None, randomness, autogenerate="a", regenerate="yes")
    for _ in range(40):
        value = rng.choice([None, "yes", "a", "1", "2", "3"])
        asked = {"regenerate": value} if value else {}
        after = plan(before.data, before.generated, randomness, autogenerate="a", **asked)
        assert (after.data != before.data) == (value not in (*seen, None))
        seen, before = seen | {value}, after


def test_a_renewal_is_written_and_announced_once(hooks):
    before = put(hooks, {"own": "x"}, autogenerate="a,b")
    assert changed(before, edit(hooks, regenerate="b")) == {"b"}
    assert reasons(hooks) == ["Renewed"]


def test_a_secret_of_mittwalds_operator_keeps_its_values_despite_an_old_request(hooks):
    values = {"username": "u", "password": "p", "auth": "u:$apr1$other"}
    assert put(hooks, values, type="basic-auth", regenerate="yes") == values
    assert reasons(hooks) == ["NotRenewed"]


def test_a_secret_that_is_made_again_is_a_new_one_and_a_restored_one_is_not(hooks):
    first = put(hooks, autogenerate="a", regenerate="yes")
    backup = hooks.secret()
    hooks.delete_secret()
    assert put(hooks, autogenerate="a", regenerate="yes") != first
    hooks.cluster.put(backup | {"metadata": backup["metadata"] | {"uid": "restored"}})
    assert (settle(hooks), events(hooks)) == (first, [])


def test_a_lagging_copy_replaces_no_value(hooks):
    stale = hooks.put_secret({}, metadata={"annotations": prefixed({"autogenerate": "a"})})
    made = settle(hooks)
    assert (sync(hooks, stale).status_code, data(hooks.secret())) == (429, made)


def test_basic_auth_changes_its_user_only_with_a_renewal(hooks):
    made = put(hooks, type="basic-auth")
    assert is_login(made, "admin")
    assert edit(hooks, basic_auth_username="bob") == made
    renewed = edit(hooks, regenerate="password,2")
    assert (is_login(renewed, "bob"), changed(made, renewed)) == (True, made.keys())
    typed = edit(hooks, {"password": "typed", "auth": None})
    assert (is_login(typed, "bob"), typed["password"]) == (True, "typed")


@pytest.mark.parametrize("kind", ["string", "basic-auth", "ssh-keypair"])
@pytest.mark.parametrize("value", ["never", "off", "auth", "yes,please", ","])
def test_a_regenerate_that_is_not_understood_renews_nothing_and_says_so(kind, value):
    randomness, asked = FakeRandomness(), {"type": kind, "autogenerate": "a"}
    first = plan({}, None, randomness, **asked)
    planned = plan(first.data, first.generated, randomness, regenerate=value, **asked)
    assert (planned.data, announced(planned)) == (first.data, ["NotRenewed"])


def test_a_key_pair_is_made_completed_and_renewed(hooks):
    made = put(hooks, type="ssh-keypair", length="2048", encoding="unused")
    assert ssh_keys.rsa_bits(made["ssh-privatekey"].encode()) == 2048
    assert edit(hooks, {"ssh-publickey": None}) == made
    renewed = edit(hooks, regenerate="yes")
    assert changed(made, renewed) == {"ssh-privatekey", "ssh-publickey"}
    public = ssh_keys.public_key(renewed["ssh-privatekey"].encode())
    assert public == renewed["ssh-publickey"].encode()


@pytest.mark.parametrize(
    ("values", "annotations", "words"),
    [
        ({}, {"autogenerate": " , "}, "List 1 to 1000 keys"),
        ({}, {"autogenerate": ",".join(map(str, range(1001)))}, "List 1 to 1000 keys"),
        ({}, {"autogenerate": "a b"}, '"a b" is not valid'),
        ({}, {"autogenerate": "a", "length": "0"}, f"Invalid {MITTWALD}length: The length"),
        ({}, {"autogenerate": "a", "encoding": "hxe"}, 'Did you mean "hex"'),
        ({}, {"type": "basicauth"}, 'Did you mean "basic-auth"'),
        ({}, {"type": "basic-auth", "length": "73"}, "bcrypt"),
        ({}, {"type": "basic-auth", "basic_auth_username": "a:b"}, "-username: A user name"),
        ({}, {"type": "ssh-keypair", "length": "1024"}, "2048 to 8192"),
        ({"auth": "u:hash"}, {"type": "basic-auth"}, 'not the "password"'),
        ({"ssh-publickey": "x"}, {"type": "ssh-keypair"}, 'not the "ssh-privatekey"'),
        ({"ssh-privatekey": "x"}, {"type": "ssh-keypair"}, "remove it to get a new one"),
        ({"password": "x" * 73}, {"type": "basic-auth"}, "Shorten it, or remove it to get"),
    ],
)
def test_bad_input_is_refused_with_advice(values, annotations, words):
    assert words in refusal(plan, values, **annotations).message


@pytest.mark.parametrize(
    ("values", "annotations", "words"),
    [
        ({}, {"type": "basicauth"}, 'Did you mean "basic-auth"'),
        ({"auth": "u:hash"}, {"type": "basic-auth"}, 'not the "password"'),
        ({"a": "x"}, {"autogenerate": "a", "lenght": "3"}, 'Did you mean "length"'),
    ],
)
def test_bad_input_gets_a_warning_and_changes_no_data(hooks, values, annotations, words):
    assert put(hooks, values, **annotations) == values
    ((_, message),) = events(hooks)
    assert words in message


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"type": "kubernetes.io/service-account-token"}, "TypeRefused"),
        ({"immutable": True}, "SecretImmutable"),
    ],
)
def test_a_secret_that_cannot_be_written_says_so(hooks, fields, reason):
    hooks.put_secret({}, metadata={"annotations": prefixed({"autogenerate": "a"})}, **fields)
    assert (settle(hooks), reasons(hooks)) == ({}, [reason])


def test_a_copy_and_a_namespace_that_is_not_served_are_left_alone(hooks):
    made = put(hooks, autogenerate="a")
    record = hooks.secret()["metadata"]["annotations"][RECORD]
    copied = {RECORD: record.replace(f"{NAMESPACE}/app", "other/app")}
    hooks.edit_secret(metadata={"annotations": copied})
    assert (edit(hooks, regenerate="yes"), reasons(hooks)) == (made, ["SecretConflict"])
    hooks.restart(WATCH_NAMESPACE="other")
    hooks.delete_secret()
    assert put(hooks, autogenerate="a") == {}


def test_a_deleted_key_is_made_anew_and_one_that_an_apply_wiped_comes_back(hooks, monkeypatch):
    made = put(hooks, autogenerate="a,b")
    earlier = hooks.secret()
    monkeypatch.setattr(hooks.cluster, "at_version", lambda *_, **__: earlier)
    assert (edit(hooks, {"a": ""}), reasons(hooks)) == (made, ["EmptyPlaceholder"])
    applied = {metadata_keys.KUBECTL_LAST_APPLIED: json.dumps({"stringData": {"a": ""}})}
    earlier["metadata"]["annotations"] |= applied
    assert edit(hooks, {"a": None}) == made
    earlier = hooks.secret()
    assert changed(made, edit(hooks, {"b": None})) == {"b"}
    assert reasons(hooks)[1:] == ["ValuesReplaced"]


def test_replacing_the_secret_by_its_manifest_costs_no_value_and_no_request(hooks, monkeypatch):
    def replace(**annotations):
        earlier = hooks.secret()
        metadata = earlier["metadata"] | {"annotations": prefixed(annotations)}
        later = hooks.cluster.put(earlier | {"metadata": metadata, "data": {}})
        versions = {later["metadata"]["resourceVersion"]: earlier}
        monkeypatch.setattr(
            hooks.cluster,
            "at_version",
            lambda _, version, **__: versions.get(str(version + 1)),
        )
        return settle(hooks)

    hooks.put_secret({"a": "typed"})
    made = replace(autogenerate="a", regenerate="1")
    assert made["a"] != "typed"
    more = replace(autogenerate="a,b", regenerate="1")
    assert changed(made, more) == {"b"}
    renewed = replace(autogenerate="a,b", regenerate="b,2")
    assert changed(more, renewed) == {"b"}
    assert replace(autogenerate="a,b", regenerate="1") == renewed


def test_an_item_fills_the_same_secret_and_neither_takes_the_others_key(hooks):
    def fill():
        hooks.age_caches()
        hooks.metacontroller.sync(hooks.secret())
        return data(hooks.secret())

    item = hooks.store("App", {"user": "one"})
    made = put(hooks, autogenerate="password")
    hooks.edit_secret(metadata={"annotations": {metadata_keys.ITEM_PATH: "vaults/Prod/items/App"}})
    assert fill() == settle(hooks) == made | {"user": "one"}
    assert edit(hooks, autogenerate="password,user", regenerate="yes") == made | {"user": "one"}
    edit(hooks, autogenerate="password", regenerate=None)
    hooks.account.edit(item, {"password": "from the item"})
    assert fill() == settle(hooks) == made | {"user": "one"}
    assert reasons(hooks) == ["SecretConflict"] * 2
    edit(hooks, autogenerate=None)
    assert fill()["password"] == "from the item"
