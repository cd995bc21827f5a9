"""The plan of a restart, as a table from what was observed to what is done."""

import json
from datetime import UTC, datetime, timedelta

import pytest
from msgspec.structs import replace

from ophooks.base.metadata_keys import BASELINE, LAST_RESTARTED, RESTARTED_AT
from ophooks.base.problems import Reason
from ophooks.kube.objects import timestamp
from ophooks.kube.workloads import Workload
from ophooks.restart import baselines
from ophooks.restart.baselines import Baseline, LastRestart, WaitingChange
from ophooks.restart.changes import Comparison, SourceChange
from ophooks.restart.health import PodState
from ophooks.restart.plan_restart import Debounce, Planner
from tests.quick.helpers.fake_cluster import merged
from tests.support import pods
from tests.support.reloader import window

NOW, DELAY = datetime(2025, 1, 1, tzinfo=UTC), 3
OLD, NEW = Baseline({"app": "old"}), Baseline({"app": "new"})
NIGHT, ALWAYS, NEVER = window("02:00-04:00"), window("00:00-24:00"), window("never")


def ago(seconds):
    return NOW - timedelta(seconds=seconds)


def changed(seconds_ago=60, **details):
    return Comparison("new", SourceChange("old", "new", ago(seconds_ago), **details))


def waiting(since):
    return Baseline(OLD.seals, {"app": WaitingChange(since, "new")})


def workload(stored=OLD, own=None, on_template=None, kind="Deployment"):
    raw = {
        "apiVersion": "argoproj.io/v1alpha1" if kind == "Rollout" else "apps/v1",
        "kind": kind,
        "metadata": {"name": "web", "namespace": "shop", "uid": "web", "annotations": own or {}},
        "spec": pods.spec(kind, "web", reads=pods.env_from("app", "other")),
    }
    raw = merged(raw, {"spec": {"template": {"metadata": {"annotations": on_template or {}}}}})
    return Workload(merged(raw, baselines.patch(Workload(raw), stored, NOW) or {}))


def started(*starts, has_newer_template=False):
    """Return pods that have started at these times, as arguments of the planner."""
    states = [PodState("web-1", at, at) for at in starts]
    return {"pods": states, "has_newer_template": has_newer_template}


def planned(web, comparisons, namespace=None, pods=None, debounce=None):
    compared = dict(zip(("app", "other"), comparisons, strict=False))
    return Planner(web, compared, namespace or {}, NOW, DELAY, debounce, **(pods or {})).plan()


def outcome(comparisons, stored=OLD, namespace=None, **observed):
    """Return whether the plan restarts, the baseline that it writes, and how long it waits."""
    web = workload(stored)
    plan = planned(web, comparisons, namespace, **observed)
    restarts = "spec" in (plan.patch or {})
    assert plan.restarts == restarts
    return restarts, plan.patch and baselines.read(Workload(merged(web.raw, plan.patch))), plan.wait


RESTARTED = replace(NEW, restart=LastRestart(NOW, OLD.seals))
NOTHING, RESTART, ONLY_RECORDED = (False, None, None), (True, RESTARTED, None), (False, NEW, None)
UNDATED = changed(is_dated=False)
SEEN = Debounce(ago(10), {"new": ago(10)})
UNFILLED = Comparison("full", unfilled_seal="empty")
WITH_OTHER = Baseline({"app": "old", "other": "full"})

CASES = {
    "nothing has changed": ([Comparison("old")], {}, NOTHING),
    "a new source is recorded": ([Comparison("new")], {"stored": Baseline()}, ONLY_RECORDED),
    "a source that is off is dropped": ([Comparison()], {}, (False, Baseline(), None)),
    "a change settles": ([changed(2)], {}, (False, None, 2)),
    "a settled change restarts": ([changed(4)], {}, RESTART),
    "a time in the future counts as now": ([changed(-3600)], {}, (False, None, 3)),
    "what we may repair settles longer": ([changed(4, is_provisional=True)], {}, (False, None, 7)),
    "a later write with the same seal adds no time": ([changed(1)], {"debounce": SEEN}, RESTART),
    "endless changes wait 20 s in all": (
        [changed(0)],
        {"debounce": Debounce(ago(18), {})},
        (False, None, 2),
    ),
    "and then restart": ([changed(0)], {"debounce": Debounce(ago(20), {})}, RESTART),
    "an undated change is polled": ([UNDATED], {}, (False, None, 0.5)),
    "so is a removed key": ([changed(is_removal=True)], {}, (False, None, 0.5)),
    "a change from before the baseline is noted while it settles": (
        [changed(1)],
        {"stored": Baseline()},
        (False, OLD, 3),
    ),
    "older pods restart": ([changed(60)], {"pods": started(ago(61))}, RESTART),
    "so do pods of the next second": ([changed(60)], {"pods": started(ago(59))}, RESTART),
    "newer pods are spared": ([changed(60)], {"pods": started(ago(58))}, ONLY_RECORDED),
    "but not from an undated change": (
        [UNDATED],
        {"pods": started(NOW), "debounce": SEEN},
        RESTART,
    ),
    "a workload with no pods restarts": ([changed()], {"pods": started()}, RESTART),
    "a closed window is waited for": (
        [changed(60)],
        {"namespace": NIGHT},
        (False, waiting(ago(60)), 7200),
    ),
    "an undated change waits as of now": (
        [UNDATED],
        {"namespace": NEVER, "debounce": SEEN},
        (False, waiting(NOW), None),
    ),
    "a wait is noted only once": (
        [changed(60, is_waiting=True)],
        {"namespace": NIGHT, "stored": waiting(ago(60))},
        (False, None, 7200),
    ),
    "a change that has waited does not settle again": (
        [changed(0, is_waiting=True)],
        {"namespace": ALWAYS, "stored": waiting(NOW)},
        RESTART,
    ),
    "an unfilled Secret keeps its seal": (
        [Comparison("old"), UNFILLED],
        {"stored": WITH_OTHER},
        NOTHING,
    ),
    "until another source restarts the pods": (
        [changed(), UNFILLED],
        {"stored": WITH_OTHER},
        (True, replace(RESTARTED, seals={"app": "new", "other": "empty"}), None),
    ),
    "a Secret that has lost our keys is noted, and restarts nothing": (
        [changed(is_unfilled=True)],
        {"debounce": SEEN},
        ONLY_RECORDED,
    ),
    "but not before its keys have had time to come back": (
        [changed(is_unfilled=True)],
        {},
        (False, None, 0.5),
    ),
    "pods of a newer template are spared in the second of the change": (
        [changed(60)],
        {"pods": started(ago(60), has_newer_template=True)},
        ONLY_RECORDED,
    ),
    "so are those that it has yet to make": (
        [changed(60)],
        {"pods": started(has_newer_template=True)},
        ONLY_RECORDED,
    ),
    "but not those of an earlier ReplicaSet that it goes back to": (
        [changed(60)],
        {"pods": started(ago(61), has_newer_template=True)},
        RESTART,
    ),
}


@pytest.mark.parametrize(("comparisons", "given", "wanted"), CASES.values(), ids=CASES)
def test_the_plan(comparisons, given, wanted):
    assert outcome(comparisons, **given) == wanted


@pytest.mark.parametrize(
    ("app", "sources"), [(Comparison("new"), {"app"}), (changed(), {"app", "other"})]
)
def test_a_baseline_depends_on_what_differs_and_a_restart_on_every_source(app, sources):
    plan = planned(workload(WITH_OTHER), [app, Comparison("full")])
    assert plan.depends_on == sources


@pytest.mark.parametrize(
    ("kind", "spec"),
    [
        (
            "StatefulSet",
            {"template": {"metadata": {"annotations": {LAST_RESTARTED: timestamp(NOW)}}}},
        ),
        ("Rollout", {"restartAt": timestamp(NOW)}),
    ],
)
def test_the_field_that_restarts_each_kind(kind, spec):
    assert planned(workload(kind=kind), [changed()]).patch["spec"] == spec


OWNER = {"apiVersion": "v1", "kind": "Kafka", "name": "main", "uid": "main", "controller": True}


def owned(web):
    return Workload(merged(web.raw, {"metadata": {"ownerReferences": [OWNER]}}))


def test_a_workload_with_a_controller_also_gets_the_annotation_of_kubectl():
    plan = planned(owned(workload(kind="StatefulSet")), [changed()])
    marks = dict.fromkeys((LAST_RESTARTED, RESTARTED_AT), timestamp(NOW))
    assert plan.patch["spec"] == {"template": {"metadata": {"annotations": marks}}}


def test_a_newer_template_spares_no_pod_that_it_cannot_replace():
    paused = Workload(merged(workload().raw, {"spec": {"paused": True}}))
    pods = started(has_newer_template=True)
    assert planned(paused, [changed()], pods=pods).restarts


ONCE, TWICE = (
    replace(NEW, restart=LastRestart(ago(30), OLD.seals, each)) for each in (False, True)
)
REPEATED = replace(NEW, restart=LastRestart(NOW, OLD.seals, is_repeat=True))
REVERTED = {
    "app": Comparison("old", SourceChange("new", "old", ago(10))),
    "debounce": Debounce(ago(10), {"old": ago(10)}),
}
WARNING = [Reason.PODS_NOT_REPLACED]

# What is given differs from: no time of a restart in the template, and a pod from before ours.
UNDONE = {
    "our time is still there": ({"marks": {LAST_RESTARTED: 30}}, (False, None, [])),
    "an operator has kept kubectl's": (
        {"marks": {RESTARTED_AT: 30}, "is_owned": True},
        (False, None, []),
    ),
    "somebody has restarted it since": ({"marks": {RESTARTED_AT: 9}}, (False, None, [])),
    "an undone restart is repeated": ({}, (True, REPEATED, [])),
    "also from an earlier time": ({"marks": {LAST_RESTARTED: 99}}, (True, REPEATED, [])),
    "also if pods cannot be listed": ({"pods": None}, (True, REPEATED, [])),
    "not before it has settled": ({"debounce": None}, (False, None, [])),
    "not outside the window": ({"namespace": NEVER}, (False, waiting(NOW), [])),
    "not if it had replaced every pod": ({"pods": started(ago(30))}, (False, NEW, [])),
    "not if the template has no pod yet": ({"pods": started()}, (False, NEW, [])),
    "not until the Secret has its keys again": (
        {"app": Comparison("new", lacks_data=True)},
        (False, None, []),
    ),
    "a source that goes back to the pods' data restarts nothing": (
        REVERTED | {"pods": started(ago(99), ago(8))},
        (False, OLD, []),
    ),
    "unless a pod started in between": (
        REVERTED | {"pods": started(ago(99), ago(20))},
        (True, replace(OLD, restart=LastRestart(NOW, NEW.seals, earlier=(ago(30),))), []),
    ),
    "not twice": ({"stored": TWICE}, (False, NEW, WARNING)),
    "not against an operator": ({"is_owned": True}, (False, NEW, WARNING)),
    "which gets no Warning for new pods": (
        {"is_owned": True, "pods": started(ago(29))},
        (False, NEW, []),
    ),
    "not once restarts are off": ({"app": Comparison()}, (False, Baseline(), [])),
    "a further change restarts as ever": (
        {"stored": TWICE, "app": changed(20)},
        (True, replace(NEW, restart=LastRestart(NOW, OLD.seals, earlier=(ago(30),))), []),
    ),
}


@pytest.mark.parametrize(("given", "wanted"), UNDONE.values(), ids=UNDONE)
def test_a_restart_that_another_writer_removes(given, wanted):
    marks = {key: timestamp(ago(seconds)) for key, seconds in given.get("marks", {}).items()}
    web = workload(given.get("stored", ONCE), on_template=marks)
    web = owned(web) if given.get("is_owned") else web
    plan = planned(
        web,
        [given.get("app", Comparison("new"))],
        given.get("namespace", {}),
        given.get("pods", started(ago(31))),
        given.get("debounce", SEEN),
    )
    written = plan.patch and baselines.read(Workload(merged(web.raw, plan.patch)))
    reasons = [problem.reason for problem in plan.problems]
    assert ("spec" in (plan.patch or {}), written, reasons) == wanted


@pytest.mark.parametrize(
    ("own", "on_template", "of_namespace", "restarts"),
    [
        ({}, {}, NEVER, False),
        ({}, {}, ALWAYS, True),
        (ALWAYS, NEVER, NEVER, True),
        (NEVER, ALWAYS, ALWAYS, False),
        ({}, NEVER, ALWAYS, False),
        (window(" "), {}, NEVER, False),
        (ALWAYS, {}, window("soon"), True),
    ],
)
def test_the_nearest_window_wins(own, on_template, of_namespace, restarts):
    plan = planned(workload(OLD, own, on_template), [changed()], of_namespace)
    assert ("spec" in plan.patch, plan.problems) == (restarts, [])
    assert plan.event.reason == ("Restarted" if restarts else Reason.RESTART_WAITING)


@pytest.mark.parametrize(
    ("fields", "seals"),
    [
        ({"secrets": {"app": "old", "other": 1}}, {"app": "old", "other": "1"}),
        ({"secrets": [], "sources": {"Secret/app": "old"}}, {"Secret/app": "old"}),
        ({"secrets": {"app": "old"}, "waiting": 1, "\ud800": 1}, {"app": "old"}),
        ({"secrets": {"app": "old"}, "reads": None}, {}),
    ],
)
def test_a_damaged_value_voids_no_other_seal_unless_it_is_the_fingerprint(fields, seals):
    damaged = merged(workload().raw, {"metadata": {"annotations": {BASELINE: json.dumps(fields)}}})
    assert baselines.read(Workload(damaged)) == Baseline(seals)
