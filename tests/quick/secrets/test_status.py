"""The conditions for each situation, and that they stand still."""

import pytest

from ophooks.base import metadata_keys
from ophooks.base.problems import Problem, Reason
from ophooks.secrets import status
from tests.quick.helpers.harness import START
from tests.quick.helpers.plans import (
    OUTAGE,
    edited,
    item,
    observed,
    plan,
    request,
    secret_of,
    values,
)
from tests.support.api import encode
from tests.support.connect import Fault

BAD_SPECS = [
    ({"spec": None}, "InvalidSpec", "spec.itemPath"),
    ({"spec": {"itemPath": "nonsense"}}, "InvalidSpec", "vaults/VAULT/items/ITEM"),
    ({"spec": {"itemPath": "vaults/a/items/" + "x" * 5000}}, "InvalidSpec", "Use IDs"),
    ({"spec": {"itemPath": 7}}, "InvalidSpec", "spec.itemPath"),
    ({"type": "a", "spec": {"type": "b"}}, "InvalidSpec", "Remove one"),
    ({"metadata": {"annotations": {metadata_keys.AUTO_RESTART: "yes"}}}, "InvalidSpec", '"true"'),
    ({"type": "kubernetes.io/service-account-token"}, "TypeRefused", "another type"),
    ({"type": "corp/other"}, "TypeChanged", "delete the Secret"),
]


def states(answer):
    return [(one["type"], one["status"]) for one in answer.status["conditions"]]


ITEM = item()
OURS, NEWER = secret_of(ITEM), values({"key": "two"}, version=2)
TYPO = Problem(Reason.ITEM_NOT_FOUND, "There is none.")
ELSEWHERE = item(spec={"itemPath": "vaults/Prod/items/Typo"})


@pytest.mark.parametrize(
    ("parent", "live", "resolved", "ready", "synced", "reason"),
    [
        (ITEM, None, None, "Unknown", "Unknown", "Writing"),
        (ITEM, None, OUTAGE, "Unknown", "False", "Unreachable"),
        (ITEM, None, TYPO, "False", "False", "ItemNotFound"),
        (ITEM, OURS, None, "True", "True", "Synced"),
        (ITEM, OURS, NEWER, "True", "Unknown", "Writing"),
        (ITEM, OURS, OUTAGE, "True", "False", "Unreachable"),
        (ELSEWHERE, OURS, TYPO, "False", "False", "ItemNotFound"),
        (ITEM, edited(OURS, immutable=True), None, "True", "True", "Synced"),
        (ITEM, edited(OURS, immutable=True), NEWER, "True", "False", "SecretImmutable"),
        (
            ITEM,
            edited(OURS, metadata={"deletionTimestamp": "2025"}),
            None,
            "False",
            "False",
            "SecretTerminating",
        ),
        (item(spec={"suspend": True}), OURS, OUTAGE, "True", "Unknown", "Suspended"),
        (item(spec={"updates": "Once"}), OURS, NEWER, "True", "True", "LeftToOthers"),
        (item(spec={"secret": {"onDelete": "Keep"}}), OURS, None, "False", "True", "Synced"),
    ],
)
def test_the_conditions_follow_from_the_plan(parent, live, resolved, ready, synced, reason):
    built = status.build(observed(parent), request(parent), plan(parent, live, resolved), START)
    first, second = built["conditions"][:2]
    assert (first["type"], first["status"]) == ("Ready", ready)
    assert (second["type"], second["status"], second["reason"]) == ("Synced", synced, reason)


def test_ready_is_unknown_until_the_secret_has_been_observed(hooks):
    hooks.store("App", {"key": "one"})
    hooks.ask()
    answer = hooks.sync()
    assert states(answer) == [("Ready", "Unknown"), ("Synced", "Unknown")]
    assert answer.status.keys() == {"observedGeneration", "conditions"}

    hooks.save(answer)
    answer = hooks.sync()
    assert states(answer) == [("Ready", "True"), ("Synced", "True")]
    expected = {"secretName": "app", "itemPath": "vaults/Prod/items/App", "itemVersion": 1}
    assert answer.status.items() >= (expected | {"observedGeneration": 1}).items()


def test_a_new_version_is_reported_only_once_it_has_been_observed(hooks):
    hooks.account.edit(hooks.synced(), {"key": "two"})
    hooks.age_caches()
    answer = hooks.sync()
    assert (answer.outcome, answer.status["itemVersion"]) == (("True", "Writing"), 1)
    assert hooks.settle().status["itemVersion"] == 2


def test_the_old_items_secret_does_not_make_a_new_path_ready(hooks):
    hooks.store("Other", {"key": "other"})
    hooks.synced()
    hooks.edit(spec={"itemPath": "vaults/Prod/items/Other"})
    answer = hooks.sync()
    assert (answer.outcome, answer.data) == (("Unknown", "Writing"), {"key": "other"})
    assert answer.status["observedGeneration"] == 2
    assert hooks.settle().outcome == ("True", "Synced")


def test_a_new_path_with_a_typo_is_not_ready_and_keeps_the_secret(hooks):
    hooks.synced()
    hooks.edit(spec={"itemPath": "vaults/Prod/items/Typo"})
    answer = hooks.settle()
    assert (answer.outcome, answer.data) == (("False", "ItemNotFound"), {"key": "one"})


@pytest.mark.parametrize("code", [401, 403, 404, 500])
def test_an_outage_is_unknown_without_a_secret_and_ready_with_one(hooks, code):
    hooks.synced()
    hooks.ask(name="new")
    hooks.connect.misbehave(Fault(code))
    hooks.age_caches()
    assert states(hooks.sync("new")) == [("Ready", "Unknown"), ("Synced", "False")]
    assert states(hooks.sync("app")) == [("Ready", "True"), ("Synced", "False")]


@pytest.mark.parametrize(
    ("vault", "item", "reason"),
    [("Typo", "App", "VaultNotFound"), ("Prod", "Typo", "ItemNotFound")],
)
def test_what_is_not_found_is_named_and_retried_soon(hooks, vault, item, reason):
    hooks.ask(item, vault=vault)
    answer = hooks.sync()
    assert states(answer) == [("Ready", "False"), ("Synced", "False")]
    assert answer.conditions["Ready"]["reason"] == reason
    assert '"Typo"' in answer.conditions["Ready"]["message"]
    assert 0 < answer.resync <= 2


@pytest.mark.parametrize(("patch", "reason", "advice"), BAD_SPECS)
def test_a_spec_that_cannot_work_is_stalled_until_it_is_fixed(hooks, patch, reason, advice):
    hooks.synced()
    good, child = hooks.parent(), hooks.sync().child
    hooks.edit(**patch)
    answer = hooks.settle()
    assert states(answer) == [("Ready", "False"), ("Synced", "False"), ("Stalled", "True")]
    assert answer.conditions["Stalled"]["reason"] == reason
    assert advice in answer.conditions["Stalled"]["message"]
    assert (answer.child["data"], answer.child["type"]) == (child["data"], child["type"])
    assert answer.annotations == child["metadata"]["annotations"]

    hooks.cluster.put(good | {"status": answer.status})
    assert states(hooks.settle()) == [("Ready", "True"), ("Synced", "True")]


def test_neither_time_nor_a_restart_nor_another_writer_changes_an_answer(hooks):
    hooks.synced(attach={"file": b"content"})
    before = hooks.sync().body
    hooks.edit_secret(data=encode({"theirs": "x"}), metadata={"annotations": {"theirs": "x"}})
    hooks.age_caches()
    assert hooks.sync().body == before
    hooks.restart()
    assert hooks.sync().body == before
    assert hooks.cluster.patches == []


def test_a_transition_time_moves_only_when_its_status_flips(hooks):
    def times():
        return [one["lastTransitionTime"] for one in hooks.settle().status["conditions"]]

    hooks.synced()
    for code in (500, 401):
        hooks.connect.behave()
        hooks.connect.misbehave(Fault(code))
        hooks.clock.advance(60)
        assert times() == ["2025-01-01T00:00:00Z", "2025-01-01T00:01:00Z"]


def test_a_status_stays_small_whatever_the_item_holds(hooks):
    hooks.synced({"ключ" * 200 + "!" * number: "x" for number in range(100)})
    message = hooks.sync().conditions["KeySkipped"]["message"]
    assert "and 90 more" in message
    assert len(message) < 2000
