"""The answers to requests that the real Metacontroller made."""

import random
from datetime import datetime

import pytest

from ophooks.base import metadata_keys
from ophooks.kube.objects import Resource
from tests.quick.helpers import recordings
from tests.quick.helpers.mutations import mutated
from tests.support.api import data
from tests.support.connect import Fault

pytestmark = pytest.mark.parametrize("strategy", recordings.STRATEGIES)

VALUES = {
    "username": "app",
    "password": "sample-password-1",
    "database-name": "shop",
    "server": "postgres://db.example.com",
    "ca.crt": "sample certificate",
}


def test_the_first_sync_asks_for_the_secret(hooks, strategy):
    answer = hooks.answer(recordings.restore(hooks, strategy, "first-sync"))
    (vault_id,), (item_id,) = hooks.account.vaults, hooks.account.items
    assert (answer.outcome, answer.data) == (("Unknown", "Writing"), VALUES)
    assert answer.status["observedGeneration"] == 1
    child = Resource(answer.child)
    assert (child.api_version, child.kind, child.address) == ("v1", "Secret", "shop/app")
    assert (answer.child["type"], child.labels["team"]) == ("Opaque", "a")
    assert child.annotations[metadata_keys.ITEM_PATH] == f"vaults/{vault_id}/items/{item_id}"
    assert child.annotations[metadata_keys.ITEM_VERSION] == "1"
    assert hooks.cluster.patches == []


def test_the_steady_state_keeps_the_status_and_echoes_nothing_of_the_servers(hooks, strategy):
    request = recordings.restore(hooks, strategy, "steady")
    recorded_at = request["parent"]["status"]["conditions"][0]["lastTransitionTime"]
    hooks.clock.advance((datetime.fromisoformat(recorded_at) - hooks.clock.now()).total_seconds())
    answer = hooks.answer(request)
    is_patched = strategy == "dynamic-apply"
    assert (answer.data, len(hooks.cluster.patches)) == (({}, 1) if is_patched else (VALUES, 0))
    assert answer.child["metadata"].keys() == {"name", "namespace", "labels", "annotations"}
    assert metadata_keys.LAST_APPLIED not in answer.annotations

    # Saved first, so that the recording outlives a new label or annotation of ours.
    hooks.save(answer)
    status = request["parent"]["status"]
    assert hooks.answer(request).status == status | {"conditions": status["conditions"][:2]}


def test_an_outage_gives_the_same_child_as_the_steady_state(hooks, strategy):
    request = recordings.restore(hooks, strategy, "steady")
    hooks.save(steady := hooks.answer(request))
    hooks.restart()
    hooks.connect.misbehave(Fault(500))
    answer = hooks.answer(request)
    assert (answer.outcome, answer.child) == (("True", "Unreachable"), steady.child)


def test_the_operators_secret_is_adopted_and_its_finalizer_removed(hooks, strategy):
    request = recordings.restore(hooks, strategy, "migration")
    uid = hooks.secret("migrated")["metadata"]["uid"]
    answer = hooks.answer(request)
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


def test_a_workload_keeps_its_secret_and_is_not_restarted(hooks, strategy):
    request = recordings.restore(hooks, strategy, "workload")
    answer = hooks.post(request, route="/v1/workloads/sync").json
    assert [one["metadata"]["name"] for one in answer["attachments"]] == ["web"]
    assert data(hooks.secret("web")) == VALUES
    assert [patch for _, patch in hooks.cluster.patches if "spec" in patch] == []

    rules = hooks.post({"parent": request["object"]}, route="/v1/workloads/customize").json
    assert rules["relatedResources"] == [
        {"apiVersion": "v1", "resource": "secrets", "namespace": "shop", "names": ["app"]},
        {"apiVersion": "v1", "resource": "namespaces", "names": ["shop"]},
    ]


def test_a_plain_secret_is_filled_by_one_patch(hooks, strategy):
    request = recordings.restore(hooks, strategy, "plain-secret")
    assert hooks.post(request, route="/v1/secrets/sync").json.keys() == {"resyncAfterSeconds"}
    assert data(hooks.secret("plain")) == VALUES | {"own": "mine"}
    assert len(hooks.cluster.patches) == 1


@pytest.mark.parametrize(("name", "hook"), [("workload", "workloads"), ("plain-secret", "secrets")])
def test_a_damaged_decorator_request_is_never_taken_for_a_bug(hooks, strategy, name, hook, caplog):
    rng = random.Random(strategy)
    for _ in range(400):
        request = mutated(recordings.restore(hooks, strategy, name), rng)
        assert hooks.post(request, route=f"/v1/{hook}/sync").status_code in (200, 400, 429)
    assert "met a bug" not in caplog.text
