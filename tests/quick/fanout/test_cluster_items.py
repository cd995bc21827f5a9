"""What a ClusterOnePasswordItem asks of Metacontroller, and what its status says."""

import random
from types import SimpleNamespace

import pytest
from jsonschema import Draft7Validator

from ophooks.base import metadata_keys, schema
from ophooks.fanout import hook, plan_items
from ophooks.kube.cluster import ClusterError
from ophooks.kube.objects import Resource
from tests.quick.helpers.cluster_items import KIND, SYNC, VERSION, ClusterItem
from tests.quick.helpers.fake_cluster import merged
from tests.quick.helpers.harness import manifest
from tests.quick.helpers.mutations import JUNK, places, replaced
from tests.quick.install.test_argocd import HEALTH, SANDBOX, SETTINGS, as_lua
from tests.support import clients

NONE_RELATED = {"related": {"Namespace.v1": {}}}


@pytest.fixture
def fanout(hooks):
    hooks.store("App", {"key": "one"})
    fanout = ClusterItem(hooks)
    fanout.namespace("a", "b")
    assert fanout.settle().outcome == ("True", "Synced")
    return fanout


def counts(answer):
    return tuple(answer.status[name] for name in ("selected", "ready", "failed"))


def namespaces(answer):
    return [child["metadata"]["namespace"] for child in answer.children]


def put_stranger(fanout, namespace, **metadata):
    fanout.namespace(namespace)
    stranger = manifest("vaults/Prod/items/Mine")
    return fanout.cluster.put(merged(stranger, {"metadata": {"namespace": namespace, **metadata}}))


def refuse(*_, **__):
    raise ClusterError("The Kubernetes API does not answer.")


def test_all_namespaces_cost_one_fetch_and_a_steady_sync_no_request(hooks, fanout, monkeypatch):
    before = hooks.connect.count()
    fanout.namespace(*(f"n{index}" for index in range(30)))
    first = fanout.settle()
    assert (counts(first), hooks.connect.count()) == ((32, 32, 0), before)
    for method in ("get", "list", "patch", "create"):
        request = fanout.request()
        with monkeypatch.context() as patched:
            patched.setattr(hooks.cluster, method, refuse)
            hooks.clock.advance(5)
            assert hooks.post(request, route=SYNC).json == first.body


def test_it_is_ready_only_once_each_item_is_ready_for_the_new_template(hooks, fanout):
    fanout.edit(template={"spec": {"data": {"new": "{{ key }}"}}})
    assert fanout.sync().outcome == ("Unknown", "Writing")
    assert counts(fanout.sync()) == (2, 0, 0)
    for _ in range(2):
        hooks.metacontroller.sync(fanout.item("a"))
    answer = fanout.sync()
    assert (answer.outcome, counts(answer)) == (("Unknown", "Writing"), (2, 1, 0))
    assert fanout.settle().outcome == ("True", "Synced")


def test_a_list_of_namespaces_that_is_empty_or_lags_drops_no_item(hooks, fanout, monkeypatch):
    answer = fanout.sync(**NONE_RELATED)
    assert (namespaces(answer), answer.outcome) == (["a", "b"], ("True", "Synced"))
    fanout.namespace("b", labels={})
    request = fanout.request()
    with monkeypatch.context() as patched:
        patched.setattr(hooks.cluster, "list", refuse)
        assert hooks.post(request, route=SYNC).status_code == 503
    assert namespaces(fanout.sync(**NONE_RELATED)) == ["a"]


def test_a_terminating_namespace_is_not_selected(fanout):
    fanout.namespace("b", "c", deletionTimestamp="2025-01-01T00:00:00Z")
    answer = fanout.sync()
    assert (namespaces(answer), counts(answer)) == (["a"], (1, 1, 0))


def test_a_named_namespace_that_is_missing_is_a_warning(fanout):
    fanout.edit(namespaceSelector=None, namespaces=["a", "typo", "a"])
    answer = fanout.sync()
    assert (namespaces(answer), answer.outcome) == (["a"], ("True", "Synced"))
    assert '"typo"' in answer.conditions["NamespaceMissing"]["message"]


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"namespaceSelector": None}, "Set one of"),
        ({"template": {"metadata": {"name": "other"}}}, 'named "app"'),
    ],
)
def test_an_invalid_spec_changes_no_item_and_claims_no_field_of_others(fanout, spec, words):
    before = fanout.sync().children
    theirs = {"labels": {"theirs": "x"}, "annotations": {metadata_keys.LAST_APPLIED: "{}"}}
    fanout.cluster.put(merged(fanout.item("a"), {"metadata": theirs, "spec": {"suspend": True}}))
    fanout.edit(**spec)
    for _ in range(2):
        answer = fanout.sync()
        assert (answer.outcome, answer.children) == (("False", "InvalidSpec"), before)
        assert words in answer.conditions["Stalled"]["message"]


def test_more_than_a_request_can_hold_is_refused_before_it_is_made(fanout):
    fanout.edit(template={"spec": {"data": {"big": "x" * 500_000}}})
    fanout.namespace(*"cdefghij")
    answer = fanout.sync()
    assert (answer.outcome, namespaces(answer)) == (("False", "TooLarge"), ["a", "b"])


def test_somebody_elses_item_is_left_alone_until_it_is_handed_over(hooks, fanout):
    stranger = put_stranger(fanout, "c")
    given = {metadata_keys.ADOPT: f"{KIND}/app"}
    owner = {"apiVersion": VERSION, "kind": KIND, "name": "x", "uid": "x", "controller": True}
    put_stranger(fanout, "d", ownerReferences=[owner], annotations=given)
    answer = fanout.settle()
    assert (answer.outcome, counts(answer)) == (("False", "ItemConflict"), (4, 2, 2))
    assert (fanout.item("c"), hooks.cluster.patches, answer.resync) == (stranger, [], 10)

    put_stranger(fanout, "c", ownerReferences=[owner | {"name": "app"}], annotations=given)
    assert namespaces(fanout.sync()) == ["a", "b"]
    adoptable = Resource(fanout.item("c"))
    assert (adoptable.labels, adoptable.owners) == (
        {"controller-uid": Resource(fanout.raw).uid},
        [],
    )


def test_no_answer_is_given_while_a_cached_item_is_somebody_elses_by_now(hooks, fanout):
    fanout.edit(template={"spec": {"data": {"new": "x"}}})
    request = fanout.request()
    put_stranger(fanout, "a")
    assert hooks.post(request, route=SYNC).status_code == 429


def test_an_edit_is_undone_but_one_namespace_may_be_suspended(hooks, fanout):
    edit = {"spec": {"suspend": True, "data": {"more": "x"}}}
    hooks.cluster.put(merged(fanout.item("a"), edit))
    assert hooks.post(fanout.request(), route=SYNC).json["status"]["ready"] == 1
    assert fanout.item("a")["spec"] == fanout.item("b")["spec"] | {"suspend": True}


def test_what_the_template_drops_leaves_each_item_though_no_apply_removes_it(fanout):
    many = [f"n{number}" for number in range(60)]
    fanout.namespace(*many)
    before = fanout.sync().children
    fanout.edit(template={"metadata": {"labels": {"team": "a"}, "annotations": {"shared": "yes"}}})
    fanout.sync()
    fanout.edit(template={"metadata": None})
    assert counts(fanout.sync())[1] == 0
    for _ in range(4):  # Each sends 50 patches at most.
        answer = fanout.sync()
    assert answer.children == before
    for item in map(Resource, fanout.children().values()):
        assert {*item.labels, *item.annotations}.isdisjoint({"team", "shared"})


def test_a_namespace_that_is_not_served_keeps_its_item_and_gets_none(hooks, fanout):
    hooks.restart(WATCH_NAMESPACE="a")
    fanout.namespace("c")
    before = fanout.item("b")
    fanout.edit(template={"spec": {"data": {"new": "x"}}})
    answer = fanout.settle()
    assert (answer.outcome, counts(answer)) == (("False", "NotServed"), (3, 1, 2))
    assert (fanout.item("b"), fanout.item("c")) == (before, None)


def test_the_policy_goes_by_each_namespace_and_the_failures_are_bounded(hooks, fanout, tmp_path):
    (tmp_path / "policy").write_text("rules: [{namespaces: [a, b], vaults: [Prod]}]")
    hooks.restart(POLICY_FILE=tmp_path / "policy")
    fanout.namespace(*(f"n{index}" for index in range(25)))
    answer = fanout.settle()
    assert (answer.outcome, counts(answer)) == (("False", "PolicyDenied"), (27, 2, 25))
    assert len(answer.status["failures"]) == plan_items.MAX_FAILURES
    stored = fanout.raw
    Draft7Validator(schema.load(schema.file_name(VERSION, KIND))).validate(stored)


def test_what_a_deployment_tool_tracks_by_reaches_no_item(hooks, fanout):
    hooks.restart(TRACKING_LABELS="mine")
    tracking = ("app.kubernetes.io/instance", "kustomize.toolkit.fluxcd.io/name", "mine")
    kept = {
        metadata_keys.REFRESH: "1",
        metadata_keys.ALLOW_MERGE: "true",
        metadata_keys.AUTO_RESTART: "true",
    }
    annotations = kept | {"argocd.argoproj.io/tracking-id": "x"}
    metadata = {"labels": dict.fromkeys((*tracking, "team"), "x"), "annotations": annotations}
    hooks.cluster.put(merged(fanout.raw, {"metadata": {"labels": {"own": "x"}}}))
    fanout.edit(template={"metadata": metadata})
    child = Resource(fanout.sync().children[0])
    assert child.labels.keys() == {"team", "controller-uid"}
    assert child.annotations.keys() == {*kept, metadata_keys.ADOPT, metadata_keys.TEMPLATE_FIELDS}


def test_junk_in_a_request_meets_no_bug(hooks, fanout):
    request, rng = fanout.request(), random.Random(1)
    for place in rng.sample(list(places(request)), 120):
        body = replaced(request, place, rng.choice(JUNK))
        for route in (SYNC, "/v1/cluster-items/customize"):
            assert hooks.post(body, route=route).status_code in (200, 400, 429), place


def test_argo_cd_goes_on_in_an_outage_and_fails_for_a_missing_secret(hooks, fanout, tmp_path):
    def health():
        check = SETTINGS[f"{HEALTH}onepassword.com_{KIND}"]
        script = f"local obj, check = {as_lua(fanout.raw)}, {as_lua(check)}{SANDBOX}"
        return clients.run("lua", "-", home=tmp_path, stdin=script).stdout.split()[0]

    assert health() == "Healthy"
    fanout.edit(template={"metadata": {"labels": {"a": "b"}}})
    assert health() == "Progressing"
    fanout.settle()
    hooks.cluster.put(merged(fanout.item("a"), {"spec": {"suspend": True}}))
    hooks.metacontroller.sync(fanout.item("a"))
    assert (fanout.sync().outcome, health()) == (("True", "Suspended"), "Healthy")
    hooks.connect.server.stop()
    hooks.age_caches()
    assert (fanout.settle().outcome, health()) == (("True", "Unreachable"), "Healthy")
    put_stranger(fanout, "z")
    assert (fanout.settle().outcome, health()) == (("False", "ItemConflict"), "Degraded")
    hooks.connect.server.start()


def test_only_a_large_answer_that_writes_no_item_is_held_back(fanout, monkeypatch):
    pauses = []
    monkeypatch.setattr(hook, "time", SimpleNamespace(sleep=pauses.append))
    fanout.sync()
    fanout.namespace(*(f"n{index}" for index in range(98)))
    fanout.sync()
    fanout.namespace("a", labels={})
    fanout.sync()
    assert pauses == []
    fanout.sync()
    assert pauses == [pytest.approx(0.198)]


def test_namespaces_that_refuse_a_patch_say_why_and_hold_up_no_other(hooks, fanout, monkeypatch):
    patch = hooks.cluster.patch

    def admit(target, change):
        if target.namespace != "z":
            error = ClusterError("The Kubernetes API answers 422.")
            error.refusal = "items are frozen"
            raise error
        return patch(target, change)

    fanout.namespace("z", *(f"n{number}" for number in range(50)))
    fanout.edit(template={"metadata": {"labels": {"team": "a"}}})
    fanout.sync()
    fanout.edit(template={"metadata": None})
    monkeypatch.setattr(hooks.cluster, "patch", admit)
    for _ in range(3):
        answer = fanout.sync()
    assert (answer.outcome, answer.status["failed"]) == (("False", "SecretRefused"), 52)
    assert "items are frozen" in answer.conditions["Synced"]["message"]
    assert "team" not in Resource(fanout.item("z")).labels


@pytest.mark.parametrize("status", ["True", "False", "Unknown"])
@pytest.mark.parametrize("reason", ["Synced", "Suspended", "Writing", "Made up"])
def test_what_one_namespace_writes_into_its_status_hides_no_failure_of_another(
    fanout, status, reason
):
    put_stranger(fanout, "z")
    claim = {"status": status, "reason": reason, "message": "x" * 10_000}
    conditions = [claim | {"type": kind} for kind in ("Ready", "Synced")]
    fanout.cluster.put(merged(fanout.item("a"), {"status": {"conditions": conditions}}))
    answer = fanout.sync()
    assert (answer.outcome[0], answer.status["ready"]) == ("False", 1 + (status == "True"))
    assert {each["namespace"] for each in answer.status["failures"]} - {"a"} == {"z"}
    assert answer.conditions["Synced"]["status"] == "False"
    assert len(str(answer.status)) < 4000
