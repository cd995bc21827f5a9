"""No tenant can fake, hold up or slow the restarts of another."""

import json

import pytest

from ophooks.base.metadata_keys import BASELINE, RESTART_GROUP
from ophooks.kube.cluster import Address, ClusterError
from tests.quick.helpers.fake_cluster import merged
from tests.quick.helpers.fleet import RECREATE, Fleet
from tests.quick.helpers.harness import CONNECT_TOKEN
from tests.quick.helpers.reloading import switch_component, write
from tests.support.reloader import AUTO, window


def fleet_under(hooks, folder, *rules):
    """Return a fleet whose replicas have this policy. Both teams' tokens read the one vault."""
    for token in ("ours", "theirs"):
        (folder / token).write_text(CONNECT_TOKEN)
    (folder / "policy").write_text(json.dumps({"rules": rules}))
    fleet = Fleet(hooks, ("db", "mail"))
    settings = {"POLICY_FILE": folder / "policy", "TEAM_TOKENS_DIR": folder}
    fleet.replicas = [hooks.restart(**settings)]
    return fleet


def rule(*namespaces, vault="Prod", **more):
    return {"namespaces": namespaces, "vaults": [vault], **more}


def edit_baseline(app, patch):
    stored = json.loads(app.get()["metadata"]["annotations"][BASELINE])
    app.edit({"metadata": {"annotations": {BASELINE: json.dumps(merged(stored, patch))}}})


@pytest.mark.parametrize(
    ("their_token", "outcome", "value", "ours"),
    [
        ("theirs", "ready", "typo", {"web"}),
        ("theirs", "crashing", "second", {"web", "worker"}),
        ("ours", "crashing", "second", set()),  # Within a team, a failure stops them all.
    ],
)
def test_the_pods_of_another_team_neither_clear_a_value_nor_stop_it(
    hooks, tmp_path, their_token, outcome, value, ours
):
    fleet = fleet_under(hooks, tmp_path, rule("a", token=their_token), rule("b", "c", token="ours"))
    fleet.add("a/theirs", outcome=lambda values: "ready" if values["db"] == "first" else outcome)
    fleet.add("b/web", probe=False)
    fleet.add("c/worker", **RECREATE)
    fleet.change(db=value)
    fleet.run(40)
    assert fleet.restarted().keys() == {"theirs"} | ours


@pytest.mark.parametrize("source", ["item", "Secret"])
def test_a_group_that_is_written_into_a_baseline_reaches_no_other_tenant(hooks, tmp_path, source):
    """The tenant of `a` may not read the vault, and reads a Secret of its own."""
    switch_component(hooks)
    fleet = fleet_under(hooks, tmp_path, rule("shop"), rule("a", vault="Other"))
    write(hooks, "Secret", "theirs", {"db": "first"})
    write(hooks, "Secret", "own", {"db": "first"})
    own = merged(hooks.secret("own"), {"metadata": {"namespace": "a"}})
    hooks.cluster.put(own)
    reads = {"reads": ["theirs"], "annotations": AUTO} if source == "Secret" else {}
    fleet.add("shop/web", **reads)
    worker = fleet.add("shop/worker", **reads, **RECREATE)
    stranger = fleet.add("a/stranger", annotations=AUTO | window("never"), reads=["own"])
    fleet.run(3)
    hooks.cluster.put(merged(own, {"data": {"db": "b3RoZXI="}}))
    fleet.change(db="typo")
    write(hooks, "Secret", "theirs", {"db": "typo"})
    fleet.run(10)

    (waiting,) = worker.baseline.deferred.values()
    groups = {name: [0, 2**40] for name in waiting.groups}
    hold = {"reason": "turn", "since": "2025-01-01T00:00:00Z"}
    edit_baseline(stranger, {"waiting": {"Secret/own": {"groups": groups}}, "hold": hold})
    stranger.edit({"metadata": {"annotations": window("00:00-24:00")}})
    fleet.run(40)
    assert fleet.restarted().keys() == {"web", "stranger"}


def test_a_first_reader_that_dates_its_restart_ahead_holds_others_for_five_minutes_at_most(hooks):
    fleet = Fleet(hooks)
    web, worker = fleet.add("a/web"), fleet.add("b/worker", **RECREATE)
    fleet.change(db="second")
    fleet.run(5)
    fleet.apps.remove(web)  # As if its namespace refused our patches.
    edit_baseline(web, {"restart": {"at": "2030-01-01T00:00:00Z", "\ud800": 1}})
    hooks.clock.advance(300)
    fleet.run(10)
    assert len(worker.restarts) == 1


@pytest.mark.parametrize(("kind", "is_shown"), [("Deployment", True), ("Lease", False)])
def test_a_refused_restart_gives_the_servers_reason_unless_that_may_tell_of_others(
    hooks, monkeypatch, kind, is_shown
):
    fleet, patch = Fleet(hooks), hooks.cluster.patch
    fleet.replicas = [hooks.restart()]
    context, web = hooks.context, fleet.add("a/web")

    def admit(target, change):
        if target.kind == kind:
            error = ClusterError("The Kubernetes API answers 422.")
            error.refusal = "no changes during the freeze"
            raise error
        return patch(target, change)

    fleet.change(db="second")
    with monkeypatch.context() as patched:
        patched.setattr(hooks.cluster, "patch", admit)
        fleet.run(10)
    (message,) = web.events("RestartFailed")
    assert ("during the freeze" in message) == is_shown
    assert [each.reason for each in context.deferred_restarts.counts()] == ["RestartFailed"]
    fleet.run(10)
    assert (len(web.restarts), context.deferred_restarts.counts()) == (1, {})


def test_no_text_of_a_tenant_gets_into_a_lease(hooks):
    fleet = Fleet(hooks)
    web = fleet.add("a/web", annotations=window("never"))
    fleet.change(db="second")
    fleet.run(5)
    seal = web.baseline.deferred["db"].seal + ",padding" * 1000
    hold = {"reason": "turn", "since": "2025-01-01T00:00:00Z"}
    edit_baseline(web, {"waiting": {"db": {"seal": seal}}, "hold": hold})
    web.edit({"metadata": {"annotations": window("00:00-24:00")}})
    fleet.run(2)
    (lease,) = hooks.cluster.list(Address("coordination.k8s.io/v1", "Lease", "ophooks"))
    assert web.restarts
    assert "padding" not in lease["metadata"]["annotations"][RESTART_GROUP]


def test_while_the_policy_cannot_be_read_only_a_reader_with_no_ready_pod_goes_on(hooks, tmp_path):
    fleet = fleet_under(hooks, tmp_path, rule("a"))
    fleet.add("a/web")
    worker, _ = (fleet.add(f"a/{name}", **RECREATE) for name in ("worker", "other"))
    fleet.change(db="typo")
    fleet.run(20)
    (tmp_path / "policy").write_text("rules: [")
    fleet.run(10)
    assert "The policy cannot be read" in worker.events("RestartFailed")[0]
    worker.become("unready")
    fleet.run(10)
    assert fleet.restarted().keys() == {"web", "worker"}
