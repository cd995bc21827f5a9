"""Reloader's annotations, where the times that Kubernetes notes are absent or misleading."""

import itertools

import pytest

from ophooks.base.metadata_keys import BASELINE
from ophooks.kube.objects import timestamp
from tests.quick.helpers.fake_cluster import address_of
from tests.quick.helpers.readers import Reader
from tests.quick.helpers.reloading import Follower, switch_component, write
from tests.support import pods
from tests.support.reloader import AUTO, IGNORE, MATCH, SEARCH, both

DAY = 24 * 3600


@pytest.fixture(autouse=True)
def _installed(hooks):
    switch_component(hooks, since=timestamp(hooks.clock.now()))
    for kind in ("Secret", "ConfigMap"):
        write(hooks, kind, values={"key": "1", "other": "1"})
    hooks.clock.advance(60)


def annotate(web, annotations):
    web.edit({"metadata": {"annotations": annotations}}, "metadata", "annotations", *annotations)


def date_baseline(web):
    """Note now as the time of our write, as the API server does."""
    web.edit({}, "metadata", "annotations", BASELINE, manager="ophooks")
    web.hooks.clock.advance(60)


def replace_pod(web):
    web.hooks.let_data_settle()
    web.cluster.delete(address_of(web.first_pod))
    web.add_pod("new")


@pytest.mark.parametrize(
    ("annotations", "before", "after"), [(SEARCH, {}, MATCH), (AUTO, IGNORE, dict.fromkeys(IGNORE))]
)
def test_a_source_that_is_let_in_restarts_only_for_later_changes(hooks, annotations, before, after):
    write(hooks, "ConfigMap", annotations=before)
    write(hooks, "Secret", annotations=before)
    web = Follower(hooks, both(), annotations)
    write(hooks, "ConfigMap", annotations=after)
    assert web.settle() == 0
    write(hooks, "ConfigMap", values={"key": "2"})
    assert web.settle() == 1


@pytest.mark.parametrize("kind", ["StatefulSet", "DaemonSet", "Rollout"])
@pytest.mark.parametrize(("is_annotated_later", "restarts"), [(False, 1), (True, 0)])
def test_a_workload_that_came_while_we_were_down_misses_no_change_since_its_annotation(
    hooks, kind, is_annotated_later, restarts
):
    web = Reader(hooks, both(), {}, kind)
    web.add_pod("first")
    annotate(web, dict.fromkeys(AUTO, "false") if is_annotated_later else AUTO)
    hooks.clock.advance(30)
    write(hooks, "ConfigMap", values={"key": "2"})
    if is_annotated_later:
        annotate(web, AUTO)
    hooks.clock.advance(3600)
    assert web.settle() == restarts


def test_an_older_workload_that_loses_its_baseline_is_not_taken_for_a_new_one(hooks):
    web = Follower(hooks, both(), AUTO, "StatefulSet")
    hooks.clock.advance(DAY)
    write(hooks, "ConfigMap", annotations={"note": "new"})
    web.annotate({BASELINE: None})
    assert web.settle() == 0


def test_a_removed_key_restarts_pods_that_are_newer_than_the_last_dated_write(hooks):
    web = Follower(hooks, both(), AUTO)
    date_baseline(web)
    write(hooks, "Secret", annotations={"note": "new"})
    replace_pod(web)
    hooks.clock.advance(DAY)
    write(hooks, "Secret", values={"other": None})
    assert (web.sync(), web.settle()) == (False, 1)


def test_a_key_that_goes_with_a_rollout_gives_no_second_one(hooks):
    web = Follower(hooks, both(), AUTO)
    date_baseline(web)
    write(hooks, "ConfigMap", values={"other": None})
    replace_pod(web)
    assert web.settle() == 0


def test_a_removed_key_restarts_in_time_though_replicas_take_turns(hooks):
    web = Follower(hooks, both(), AUTO)
    date_baseline(web)
    write(hooks, "Secret", values={"other": None})
    removed, spec = hooks.clock.seconds, web.get()["spec"]
    for hooks.client in itertools.cycle([hooks.restart() for _ in range(3)]):
        wait = web.wait()
        if web.get()["spec"] != spec:
            break
        hooks.clock.advance(wait)
    assert 3 <= hooks.clock.seconds - removed < 5


def test_a_volume_whose_name_no_source_can_have_is_not_looked_up(hooks, monkeypatch):
    asked, get = set(), hooks.cluster.get
    web = Reader(hooks, pods.volume("Pod/other"), AUTO, "StatefulSet")
    monkeypatch.setattr(
        hooks.cluster, "get", lambda address: asked.add(address.kind) or get(address)
    )
    assert (web.settle(), "Pod" in asked) == (0, False)


@pytest.mark.parametrize("after_baseline", [0, 10])
def test_a_removed_key_and_a_change_soon_after_give_one_rollout(hooks, after_baseline):
    """The source's last dated write is in the baseline's second, or later."""
    web = Follower(hooks, both(), AUTO)
    web.edit({}, "metadata", "annotations", BASELINE, manager="ophooks")
    hooks.clock.advance(after_baseline)
    write(hooks, "Secret", annotations={"note": "new"})
    hooks.clock.advance(30)
    write(hooks, "Secret", values={"other": None})
    assert not web.sync()
    hooks.clock.advance(2)
    write(hooks, "ConfigMap", values={"key": "2"})
    assert web.settle() == 1
