"""The decisions for a ClusterOnePasswordItem: its spec, each namespace's item, and its status."""

import pytest

from ophooks.base import metadata_keys
from ophooks.base.metadata_keys import Copying
from ophooks.base.problems import Outdated, Problem, Reason
from ophooks.fanout import plan_items
from ophooks.fanout.plan_items import ItemPlan
from ophooks.kube.objects import Resource
from ophooks.resources import cluster_item_spec
from tests.quick.helpers.cluster_items import KIND, VERSION
from tests.quick.helpers.fake_cluster import merged
from tests.quick.helpers.harness import START

PARENT = Resource(
    {
        "apiVersion": VERSION,
        "kind": KIND,
        "metadata": {"name": "app", "uid": "parent", "generation": 1},
        "spec": {
            "namespaceSelector": {"matchLabels": {"wanted": "yes"}},
            "template": {"spec": {"itemPath": "vaults/Prod/items/App"}},
        },
        "status": {"itemName": "app", "observedGeneration": 1},
    }
)
OWNER = PARENT.as_owner(controller=True)
DELETED = {"deletionTimestamp": "2025-01-01T00:00:00Z"}


def item_of(parent):
    return plan_items.from_template(parent, cluster_item_spec.parse(parent, Copying()).parent)


ITEM = item_of(PARENT)
DESIRED = merged(ITEM.raw, {"metadata": {"namespace": "a"}})


def child(**patch):
    """Return the item of the namespace "a" as it is stored, with these changes."""
    stored = merged(DESIRED, {"metadata": {"generation": 1, "ownerReferences": [OWNER]}})
    return Resource(merged(stored, patch))


def reporting(ready, synced, reason, generation=1):
    """Return the plan for a current item that has this status."""
    conditions = [
        {"type": kind, "status": status, "reason": reason, "message": "Why."}
        for kind, status in [("Ready", ready), ("Synced", synced)]
    ]
    status = {"observedGeneration": generation, "conditions": conditions}
    return ItemPlan(DESIRED, current=child(status=status))


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"namespaces": ["a"]}, "Set one of"),
        ({"namespaceSelector": None}, "Set one of"),
        ({"namespaceSelector": None, "namespaces": []}, "spec.namespaces: It may not be empty"),
        ({"namespaceSelector": {"matchLabels": {"a": "b,c"}}}, "not a valid value"),
        ({"namespaceSelector": {"matchExpressions": [{"key": "a", "operator": "In"}]}}, "values"),
        ({"template": None}, "Add template"),
        ({"template": {"metadata": {"name": "other"}}}, 'named "app"'),
        ({"template": {"metadata": {"labels": {"controller-uid": "x"}}}}, "reserved"),
        ({"template": {"spec": {"data": {"a": "{{ a | b }}"}}}}, "In spec.template: "),
    ],
)
def test_a_spec_that_cannot_work_is_refused_with_advice(spec, words):
    parent = Resource(merged(PARENT.raw, {"spec": spec}))
    with pytest.raises(Problem) as caught:
        plan_items.check(parent, item_of(parent), [child()], selected=1)
    assert caught.value.reason is Reason.INVALID_SPEC
    assert words in caught.value.message


def test_a_selector_is_put_as_the_api_server_takes_it():
    expressions = [
        {"key": "a", "operator": "In", "values": ["1", "2"]},
        {"key": "b", "operator": "NotIn", "values": ["3"]},
        {"key": "c", "operator": "Exists", "values": None},
        {"key": "d.io/e", "operator": "DoesNotExist", "values": []},
    ]
    spec = {"namespaceSelector": {"matchLabels": {"k": ""}, "matchExpressions": expressions}}
    selection = cluster_item_spec.selection(Resource({"spec": spec}))
    assert selection.query == "k=,a in (1,2),b notin (3),c,!d.io/e"


@pytest.mark.parametrize(
    ("stored", "is_current", "patched_spec"),
    [
        pytest.param(None, False, None, id="deleted"),
        pytest.param(child(metadata=DELETED), False, None, id="being deleted"),
        pytest.param(child(), True, None, id="as the template says"),
        pytest.param(child(metadata={"labels": {"a": "b"}}), True, None, id="a further label"),
        pytest.param(child(spec={"suspend": True}), True, None, id="suspended"),
        pytest.param(child(spec={"data": {"a": "b"}}), False, {"data": None}, id="edited"),
    ],
)
def test_our_own_item_is_always_asked_for_and_an_edit_is_undone(stored, is_current, patched_spec):
    plan = plan_items.plan(PARENT, ITEM, "a", stored, stored)
    assert (plan.desired, plan.problem) == (DESIRED, None)
    assert (plan.current is not None) == is_current
    assert (plan.patch and plan.patch[1]["spec"]) == patched_spec


@pytest.mark.parametrize(
    ("metadata", "conflict", "is_adopted"),
    [
        ({"ownerReferences": [OWNER | {"name": "x", "uid": "x"}]}, f'belongs to {KIND} "x"', False),
        ({"ownerReferences": [], "annotations": None}, "was not made from this manifest", False),
        ({"ownerReferences": [], **DELETED}, None, False),
        ({"ownerReferences": []}, None, True),
        ({"ownerReferences": [OWNER | {"uid": "before a restore"}]}, None, True),
    ],
)
def test_an_item_that_is_not_ours_is_never_asked_for(metadata, conflict, is_adopted):
    live = child(metadata=metadata)
    plan = plan_items.plan(PARENT, ITEM, "a", None, live)
    adoption = {"labels": {metadata_keys.CONTROLLER_UID: "parent"}, "ownerReferences": []}
    assert plan.desired is None
    assert plan.patch == ((live, {"metadata": adoption}) if is_adopted else None)
    assert conflict in plan.problem.message if conflict else plan.problem is None
    with pytest.raises(Outdated):
        plan_items.plan(PARENT, ITEM, "a", child(), live)


@pytest.mark.parametrize(
    ("plan", "ready", "synced", "reason", "counts"),
    [
        (reporting("True", "True", "Synced"), "True", "True", "Synced", (2, 0)),
        (ItemPlan(DESIRED), "Unknown", "Unknown", "Writing", (1, 0)),
        (
            reporting("True", "True", "Synced", generation=0),
            "Unknown",
            "Unknown",
            "Writing",
            (1, 0),
        ),
        (reporting("True", "Unknown", "Suspended"), "True", "Unknown", "Suspended", (2, 0)),
        (reporting("True", "False", "Unreachable"), "True", "False", "Unreachable", (2, 1)),
        (reporting("False", "False", "PolicyDenied"), "False", "False", "PolicyDenied", (1, 1)),
        (reporting("forged", "False", "forged"), "Unknown", "False", "NotSynced", (1, 1)),
        (plan_items.not_served(None), "False", "False", "NotServed", (1, 1)),
    ],
)
def test_the_status_shows_the_worse_of_two_items(plan, ready, synced, reason, counts):
    plans = {"a": reporting("True", "True", "Synced"), "b": plan}
    status = plan_items.summary(PARENT, "app", plans, set(), START)
    first, second, *_ = status["conditions"]
    assert (first["status"], second["status"], second["reason"]) == (ready, synced, reason)
    assert (status["selected"], status["ready"], status["failed"]) == (2, *counts)
