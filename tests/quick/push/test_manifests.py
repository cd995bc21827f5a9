"""OnePasswordPush: consent, its status, and what it shares with ophooks/push-to."""

import base64

import pytest

from ophooks.base.metadata_keys import ALLOW_PUSH, PREFER, WRITE_TAG
from ophooks.kube.objects import encoded
from tests.quick.helpers.custom_resources import message
from tests.quick.helpers.writing import PATH, WRITES, Pushed, PushManifest, edit_item, fields
from tests.support.api import encode
from tests.support.certificates import certificate
from tests.support.connect import Fault

SYNCED = ("True", "Synced")
REFUSED = ("False", "PushNotAllowed")
CONSENT = {"annotations": {ALLOW_PUSH: "true"}}
WRITER = "{namespaces: [shop], vaults: [Prod], write: true}"


@pytest.fixture
def policy(hooks, tmp_path):
    def use(*rules):
        (tmp_path / "policy").write_text(f"rules: [{', '.join(rules)}]")
        hooks.restart(POLICY_FILE=tmp_path / "policy", **WRITES)

    return use


def test_a_secret_is_pushed_at_each_change_and_is_never_written(either):
    either.put_secret({"user": "app", "password": "one", "other": "x"}, metadata=CONSENT)
    push = PushManifest(either, keys=["user", "password=secret"])
    assert push.sync().outcome == ("Unknown", "WritePending")
    assert push.settle().outcome == SYNCED
    assert fields(either) == {"user": "app", "secret": "one"}
    either.edit_secret(data=encode({"password": "two"}))
    secret = either.secret()
    assert push.sync().outcome == ("True", "WritePending")
    assert push.settle().status["itemVersion"] == 2
    assert fields(either) == {"user": "app", "secret": "two"}
    before = either.cluster.snapshot()
    either.age_caches()
    assert push.settle().outcome == SYNCED
    assert (either.cluster.snapshot(), either.secret()) == (before, secret)
    assert len(either.account.writes) == 2


def test_without_consent_the_answer_is_the_same_whatever_the_secret(hooks):
    push = PushManifest(hooks, keys=["key"])
    first = push.sync()
    assert first.outcome == REFUSED
    for secret in (
        {},
        {"data": {"key": None}},
        {"type": "kubernetes.io/service-account-token"},
        {"metadata": {"annotations": {ALLOW_PUSH: "false"}}},
        {"metadata": {"deletionTimestamp": "2025-01-01T00:00:00Z"}},
    ):
        hooks.put_secret({"key": "one"}, **secret)
        before = hooks.cluster.snapshot()
        assert push.sync().body == first.body
        assert hooks.cluster.snapshot() == before
    assert hooks.connect.count() == 0


@pytest.mark.parametrize(
    ("rule", "outcome"),
    [
        ("{namespaces: [shop], vaults: [Prod], write: true, pushSecrets: [x, 'a*']}", SYNCED),
        ("{namespaces: [shop], vaults: [Prod], write: true, pushSecrets: [ap]}", REFUSED),
        ("{namespaces: [shop], vaults: [Prod], pushSecrets: [app]}", REFUSED),
        ("{namespaces: [other], vaults: [Prod], write: true, pushSecrets: [app]}", REFUSED),
        ("{namespaces: [shop], vaults: [Other], write: true, pushSecrets: [app]}", REFUSED),
    ],
)
def test_a_rule_consents_only_for_its_own_namespaces_and_vaults(hooks, policy, rule, outcome):
    policy(WRITER, rule)
    hooks.put_secret({"key": "one"})
    assert PushManifest(hooks).settle().outcome == outcome
    assert len(hooks.account.writes) == (outcome == SYNCED)


def test_a_rule_for_another_vault_does_not_show_whether_the_secret_exists(hooks, policy):
    policy(WRITER, "{namespaces: [shop], vaults: [Other], write: true, pushSecrets: [app]}")
    push = PushManifest(hooks, keys=["absent"])
    first = push.sync()
    hooks.put_secret({"key": "one"})
    assert (first.outcome, push.sync().body) == (REFUSED, first.body)


def test_consent_does_not_replace_the_right_to_write(hooks, policy):
    hooks.put_secret({"key": "one"}, metadata=CONSENT)
    push = PushManifest(hooks)
    policy("{namespaces: [shop], vaults: [Prod]}")
    assert push.settle().outcome == ("False", "PolicyDenied")
    hooks.restart()
    assert push.settle().outcome == ("False", "WritesDisabled")
    assert hooks.account.writes == []


def test_withdrawn_consent_stops_the_push(hooks):
    hooks.put_secret({"key": "one"}, metadata=CONSENT)
    push = PushManifest(hooks)
    push.settle()
    hooks.edit_secret(metadata={"annotations": {ALLOW_PUSH: None}}, data=encode({"key": "two"}))
    assert push.settle().outcome == REFUSED
    assert fields(hooks) == {"key": "one"}


def test_no_secret_of_our_own_namespace_is_pushed_or_even_asked_for(hooks, policy):
    policy("{namespaces: ['*'], vaults: ['*'], write: true, pushSecrets: ['*']}")
    hooks.put_secret({"token": "one"}, metadata=CONSENT | {"namespace": "ophooks"})
    push = PushManifest(hooks, namespace="ophooks")
    assert push.settle().outcome == REFUSED
    assert hooks.metacontroller.request(push.raw)["related"] == {}


def test_a_named_secret_is_awaited_and_a_token_is_refused(hooks, policy):
    policy("{namespaces: [shop], vaults: [Prod], write: true, pushSecrets: ['*']}")
    push = PushManifest(hooks)
    assert push.settle().outcome == ("False", "SecretNotFound")
    hooks.put_secret({"token": "one"}, type="kubernetes.io/service-account-token")
    assert push.settle().outcome == ("False", "TypeRefused")
    hooks.put_secret({"key": "one"})
    assert push.settle().outcome == SYNCED


def test_an_old_copy_of_the_secret_is_not_pushed(hooks):
    hooks.put_secret({"key": "one"}, metadata=CONSENT)
    push, old = PushManifest(hooks), hooks.cluster.snapshot()
    hooks.edit_secret(data=encode({"key": "two"}))
    assert hooks.metacontroller.sync(push.raw, old).status_code == 429
    assert hooks.account.writes == []


def test_several_pushes_of_one_secret_work_beside_its_annotation(hooks):
    secret = Pushed(hooks, {"key": "one"}, annotations={ALLOW_PUSH: "true"})
    beside = PushManifest(hooks, "beside", keys=["key=copy"], encode="Base64")
    elsewhere = PushManifest(hooks, "elsewhere", itemPath=f"{PATH} 2")
    for value, in_base64 in ("one", "b25l"), ("two", "dHdv"):
        assert secret.edit({"key": value}).settle() == "Pushed"
        assert beside.settle().outcome == elsewhere.settle().outcome == SYNCED
        assert fields(hooks) == {"key": value, "copy": in_base64}
        assert fields(hooks, "Backup 2") == {"key": value}
    assert PushManifest(hooks, "rival").settle().outcome == ("False", "WriteConflict")


def test_an_item_of_external_secrets_is_taken_over_and_stays_in_its_form(either):
    def in_base64(data):
        labels = {"tls crt": data["tls.crt"], "key": data["tls.key"], "ca.crt": b""}
        return {label: base64.b64encode(value).decode() for label, value in labels.items()}

    first, second = certificate(day=1), certificate(day=2)
    either.store("Backup", in_base64(first), category="SERVER")
    either.put_secret({"ca.crt": ""}, metadata=CONSENT, data=encoded(first))
    push = PushManifest(either, keys=["tls.crt=tls-crt", "tls.key=key", "ca.crt"], encode="Base64")
    answer = push.settle()
    assert (answer.outcome, either.account.writes) == (SYNCED, [])
    assert WRITE_TAG in answer.conditions["ItemNotWritable"]["message"]
    edit_item(either, tags=[WRITE_TAG])
    either.clock.advance(1000)
    either.edit_secret(data=encoded(second))
    assert list(push.settle().conditions) == ["Ready", "Synced"]
    assert fields(either) == in_base64(second)

    either.edit_secret(data=encoded(first))
    assert "a newer certificate" in message(push.settle())
    assert f"annotate the OnePasswordPush with {PREFER}=secret@3" in message(push.settle())
    assert push.annotate({PREFER: "secret@3"}).settle().outcome == SYNCED
    assert fields(either) == in_base64(first)


def test_ready_lasts_through_an_outage_but_not_for_another_spec(hooks):
    hooks.put_secret({"key": "one"}, metadata=CONSENT)
    push = PushManifest(hooks)
    push.settle()
    hooks.connect.misbehave(Fault(503))
    hooks.age_caches()
    assert push.settle().outcome == ("True", "Unreachable")
    assert 'reason="Unreachable"' in hooks.client.get("/metrics").text.split("not_pushed{")[1]
    assert push.edit(keys=["key=other"]).settle().outcome == ("Unknown", "Unreachable")


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"secretName": None}, "Add secretName"),
        ({"secretName": "other/app"}, "not a valid name"),
        ({"itemPath": "Backup"}, "not an item path"),
        ({"keys": []}, "may not be empty"),
        ({"keys": "a, b"}, "must be a list"),
        ({"keys": ["a, b"]}, "KEY=FIELD"),
        ({"keys": ["a=c", "b=c"]}, "Two keys"),
        ({"encode": "base64"}, "Write Base64"),
    ],
    ids=str,
)
def test_an_invalid_spec_is_stalled(hooks, spec, words):
    answer = PushManifest(hooks).edit(**spec).sync()
    assert (answer.outcome, "Stalled" in answer.conditions) == (("False", "InvalidSpec"), True)
    assert words in message(answer)
