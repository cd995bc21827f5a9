"""The answers to requests that the real Metacontroller made."""

import pytest

from ophooks.core import marks
from ophooks.core.objects import Resource
from ophooks.demo.connect import Misdeed
from tests.quick import recordings
from tests.quick.harness import Answer
from tests.support.api import data

pytestmark = pytest.mark.parametrize("strategy", recordings.STRATEGIES)

VALUES = {
    "username": "app",
    "password": "sample-password-1",
    "database-name": "shop",
    "server": "postgres://db.example.com",
    "ca.crt": "sample certificate",
}


def test_the_first_sync_asks_for_the_secret(hooks, strategy):
    answer = Answer(hooks.post(recordings.restore(hooks, strategy, "first-sync")))
    (vault_id,), (item_id,) = hooks.account.vaults, hooks.account.items
    assert (answer.outcome, answer.data) == (("Unknown", "Writing"), VALUES)
    assert answer.status["observedGeneration"] == 1
    child = Resource(answer.child)
    assert (child.api_version, child.kind, child.address) == ("v1", "Secret", "shop/app")
    assert (answer.child["type"], child.labels["team"]) == ("Opaque", "a")
    assert child.annotations[marks.ITEM_PATH] == f"vaults/{vault_id}/items/{item_id}"
    assert child.annotations[marks.ITEM_VERSION] == "1"
    assert hooks.cluster.patches == []


def test_the_steady_state_keeps_the_status_and_echoes_nothing_of_the_servers(hooks, strategy):
    request = recordings.restore(hooks, strategy, "steady")
    answer = Answer(hooks.post(request))
    assert answer.data == VALUES
    assert answer.child["metadata"].keys() == {"name", "namespace", "labels", "annotations"}
    assert marks.LAST_APPLIED not in answer.annotations
    assert ("DataInAnnotation" in answer.conditions) == (strategy == "dynamic-apply")
    assert hooks.cluster.patches == []

    # Saved first, so that the recording outlives a new label or annotation of ours.
    hooks.save(answer)
    assert Answer(hooks.post(request)).status == request["parent"]["status"]


def test_an_outage_gives_the_same_child_as_the_steady_state(hooks, strategy):
    request = recordings.restore(hooks, strategy, "steady")
    hooks.save(steady := Answer(hooks.post(request)))
    hooks.restart()
    hooks.connect.misbehave(Misdeed(500))
    answer = Answer(hooks.post(request))
    assert (answer.outcome, answer.child) == (("True", "Unreachable"), steady.child)


def test_a_large_update_is_held_back_only_under_the_default_strategy(hooks, strategy):
    request = recordings.restore(hooks, strategy, "steady")
    hooks.account.edit(*hooks.account.items, attach={"big": b"x" * 400_000})
    answer = Answer(hooks.post(request))
    expected = ("TooLarge", False) if strategy == "dynamic-apply" else ("Writing", True)
    assert (answer.outcome[1], "big" in answer.data) == expected


def test_the_operators_secret_is_adopted_and_its_finalizer_removed(hooks, strategy):
    request = recordings.restore(hooks, strategy, "migration")
    uid = hooks.secret("migrated")["metadata"]["uid"]
    answer = Answer(hooks.post(request))
    assert (answer.outcome, answer.data) == (("True", "Synced"), VALUES)
    secret, parent = Resource(hooks.secret("migrated")), Resource(hooks.parent("migrated"))
    assert (secret.uid, data(secret.raw)) == (uid, VALUES)
    assert secret.owners == [parent.as_owner(controller=True)]
    assert parent.finalizers == []


def test_an_item_being_deleted_loses_the_finalizer_and_gets_no_secret(hooks, strategy):
    response = hooks.post(recordings.restore(hooks, strategy, "deletion"))
    assert response.status_code == 429
    assert [patch for _, patch in hooks.cluster.patches] == [{"metadata": {"finalizers": []}}]
    assert hooks.connect.count() == 0
