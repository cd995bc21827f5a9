"""A replace removes all that we have written to an object, and keeps its managedFields."""

import pytest

from ophooks.base.metadata_keys import BASELINE, ITEM_PATH, LAST_RESTARTED
from ophooks.kube.cluster import ClusterError
from ophooks.kube.objects import Resource
from ophooks.kube.workloads import Workload
from ophooks.restart import baselines
from tests.quick.helpers.fake_cluster import address_of, merged
from tests.quick.helpers.readers import ON, Reader
from tests.quick.helpers.reloading import events, switch_component, write
from tests.quick.secrets.lifecycle.steps import item, settle
from tests.quick.secrets.lifecycle.test_backups import MERGE, merging, replaced, secret_hook
from tests.support import pods
from tests.support.reloader import AUTO, of_kind

KINDS = ("Deployment", "StatefulSet", "DaemonSet", "Rollout")
CONFIG = of_kind("ConfigMap", pods.volume("app"))


class Replaced(Reader):
    """A workload that has its baseline, and whose one pod started a while ago."""

    def __init__(self, hooks, reads=CONFIG, annotations=AUTO, kind="Deployment"):
        super().__init__(hooks, reads, annotations, kind)
        self.manifest = self.get()
        self.edit({}, "spec", "template")
        self.pod = self.add_pod("first")
        assert self.settle() == 0
        hooks.clock.advance(600)

    def replace(self, annotations=None):
        """Write the manifest. Its manager gets a new time, as for a new label."""
        live = self.get()
        if annotations is None:
            annotations = self.manifest["metadata"]["annotations"]
        metadata = live["metadata"] | {"annotations": annotations}
        self.cluster.put(live | {"metadata": metadata, "spec": self.manifest["spec"]})
        self.edit({}, "spec", "template", manager="kubectl-replace")

    def replace_pod(self, name):
        self.cluster.delete(address_of(self.pod))
        self.pod = self.add_pod(name)


@pytest.fixture(autouse=True)
def _installed(hooks):
    switch_component(hooks)
    write(hooks, "ConfigMap", values={"key": "1"})


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("is_seen_between", [False, True])
@pytest.mark.parametrize(("value", "restarts"), [("1", 0), ("2", 1)])
def test_a_replace_restarts_once_if_the_data_differs(hooks, kind, is_seen_between, value, restarts):
    web = Replaced(hooks, kind=kind)
    web.replace()
    if is_seen_between:
        web.sync()
    write(hooks, "ConfigMap", values={"key": value})
    hooks.restart()
    assert web.settle() == restarts
    assert BASELINE in web.get()["metadata"]["annotations"]


def test_switching_restarts_off_and_on_by_replaces_restarts_nothing(hooks):
    web = Replaced(hooks)
    web.replace({})
    assert (web.settle(), baselines.exists(Workload(web.get()))) == (0, False)
    write(hooks, "ConfigMap", values={"key": "2"})
    web.replace()
    assert web.settle() == 0


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("is_finished", "restarts"), [(True, [0, 0]), (False, [1, 0])])
def test_a_replace_that_stops_a_restart_has_it_repeated_once(hooks, kind, is_finished, restarts):
    web = Replaced(hooks, kind=kind)
    write(hooks, "ConfigMap", values={"key": "2"})
    assert web.settle() == 1
    if is_finished:
        web.replace_pod("second")
    for wanted in restarts:
        web.replace()
        assert web.settle() == wanted
    warnings = [reason for event_type, reason, _ in events(hooks) if event_type == "Warning"]
    assert warnings == ([] if is_finished else ["PodsNotReplaced"])


@pytest.mark.parametrize("kind", KINDS[:3])
@pytest.mark.parametrize(
    ("history", "restarts"), [("old template", 0), ("new template", 1), ("gone", 1), ("fails", 1)]
)
def test_the_rollout_of_a_replace_counts_if_the_source_came_first(
    hooks, monkeypatch, kind, history, restarts
):
    web = Replaced(hooks, kind=kind)
    write(hooks, "ConfigMap", values={"key": "2"})
    assert web.settle() == 1
    web.replace_pod("second")
    hooks.clock.advance(600)
    versions = {"old template": web.get(), "new template": web.manifest, "gone": None}
    write(hooks, "ConfigMap", values={"key": "3"})
    web.replace()
    web.add_pod("third")  # In the same second. The second pod is still there.

    def at_version(*_):
        if history == "fails":
            raise ClusterError("No.")
        return versions[history]

    monkeypatch.setattr(hooks.cluster, "at_version", at_version)
    assert web.settle() == restarts


def test_an_operator_that_removes_the_annotation_gets_no_further_write_and_hides_no_change(hooks):
    web = Replaced(hooks, kind="StatefulSet")
    owner = Resource(web.pod).as_owner(controller=True)
    web.cluster.put(merged(web.get(), {"metadata": {"ownerReferences": [owner]}}))
    web.replace()
    assert (web.settle(), len(web.patches())) == (0, 1)
    write(hooks, "ConfigMap", values={"key": "2"})
    assert web.settle() == 1


def test_a_baseline_of_an_earlier_release_gets_its_copy_and_stays_as_it_is(hooks):
    web = Replaced(hooks)
    before = web.get()
    del before["metadata"]["managedFields"][1:]
    web.cluster.put(before)
    assert web.settle() == 0
    assert [list(patch["metadata"]) for patch in web.patches()[1:]] == [["managedFields"]]


def test_the_copy_is_void_once_the_official_operator_has_restarted_the_workload(hooks):
    web = Replaced(hooks)
    web.replace()
    write(hooks, "ConfigMap", values={"key": "2"})
    marked = {"metadata": {"annotations": {LAST_RESTARTED: web.now()}}}
    web.edit({"spec": {"template": marked}}, "spec", "template")
    assert web.settle() == 0


def wipe(hooks, title):
    """Create or replace a filled Secret, whose manifest has no data."""
    annotations = {ITEM_PATH: f"vaults/{hooks.vault}/items/{title}"}
    if live := hooks.secret():
        metadata = live["metadata"] | {"annotations": annotations, "labels": {}}
        hooks.cluster.put(live | {"metadata": metadata, "data": {}})
    else:
        hooks.put_secret({}, metadata={"annotations": annotations})


def fill(hooks):
    for _ in range(2):
        hooks.metacontroller.sync(hooks.secret())


@pytest.mark.parametrize("annotations", [ON, AUTO], ids=["auto-restart", "reloader"])
@pytest.mark.parametrize(
    ("meanwhile", "is_workload_replaced", "restarts"),
    [
        ("filled", False, 0),
        ("filled", True, 0),
        ("not synced", False, 0),
        ("not synced", True, 0),
        ("failing", False, 0),
        ("failing", True, 1),  # New pods may have started without the keys.
    ],
)
def test_a_filled_secret_that_is_replaced(
    hooks, annotations, meanwhile, is_workload_replaced, restarts
):
    hooks.store("App", {"key": "one"})
    wipe(hooks, "App")
    fill(hooks)
    hooks.let_data_settle()
    web, data = Replaced(hooks, pods.env_from("app"), annotations), hooks.secret()["data"]
    wipe(hooks, "Missing" if meanwhile == "failing" else "App")
    if is_workload_replaced:
        web.replace()
    hooks.clock.advance(2)
    if meanwhile != "not synced":
        fill(hooks)
    assert web.settle() == 0
    wipe(hooks, "App")
    fill(hooks)
    assert (hooks.secret()["data"], web.settle()) == (data, restarts)


@pytest.mark.parametrize("annotations", [ON, AUTO], ids=["auto-restart", "reloader"])
@pytest.mark.parametrize("is_synced", [False, True])
def test_a_restart_is_not_repeated_into_a_secret_that_lacks_its_keys(hooks, annotations, is_synced):
    item_id = hooks.store("App", {"key": "one"})
    wipe(hooks, "App")
    fill(hooks)
    web = Replaced(hooks, pods.env_from("app"), annotations)
    hooks.account.edit(item_id, {"key": "two"})
    hooks.restart()
    fill(hooks)
    assert web.settle() == 1
    wipe(hooks, "Missing")
    web.replace()
    if is_synced:
        fill(hooks)
    assert web.settle() == 0
    wipe(hooks, "App")
    fill(hooks)
    assert web.settle() == 1


def test_nor_is_a_restart_for_another_source(hooks):
    hooks.store("App", {"key": "one"})
    wipe(hooks, "App")
    fill(hooks)
    web = Replaced(hooks, pods.env_from("app") | CONFIG)
    write(hooks, "ConfigMap", values={"key": "2"})
    assert web.settle() == 1
    for title, restarts in (("Missing", 0), ("App", 1)):
        wipe(hooks, title)
        web.replace()
        fill(hooks)
        assert web.settle() == restarts


@pytest.mark.parametrize("kind", KINDS)
def test_a_replace_back_to_the_data_of_the_old_pods_restarts_nothing(hooks, kind):
    web = Replaced(hooks, kind=kind)
    write(hooks, "ConfigMap", values={"key": "2"})
    assert web.settle() == 1
    write(hooks, "ConfigMap", values={"key": "1"})
    web.replace()
    assert web.settle() == 0


@pytest.mark.parametrize("annotations", [ON, AUTO], ids=["auto-restart", "reloader"])
@pytest.mark.parametrize(
    ("phase", "is_in_gap", "restarts"),
    [("Running", True, 1), ("Pending", True, 0), ("Running", False, 0), ("Running", "status", 0)],
)
def test_a_pod_that_starts_before_the_keys_are_back_is_restarted(
    hooks, monkeypatch, annotations, phase, is_in_gap, restarts
):
    hooks.store("App", {"key": "one"})
    wipe(hooks, "App")
    fill(hooks)
    web, full = Replaced(hooks, pods.env_from("app"), annotations), hooks.secret()
    before = None if is_in_gap is True else web.add_pod("new", phase=phase)
    wipe(hooks, "App")
    empty = hooks.secret()
    if is_in_gap == "status":
        web.cluster.put(merged(before, {"status": {"reason": "Changed"}}))
    elif is_in_gap:
        web.add_pod("new", phase=phase)
    hooks.clock.advance(300)
    fill(hooks)

    def at_version(resource, version):
        if resource.kind == "Secret":
            return empty if version >= Resource(empty).version else full
        return before if resource.kind == "Pod" else None

    monkeypatch.setattr(hooks.cluster, "at_version", at_version)
    assert (web.settle(), web.settle()) == (restarts, 0)


@pytest.mark.parametrize("annotations", [ON, AUTO], ids=["auto-restart", "reloader"])
def test_a_secret_of_two_writers_restarts_nothing_while_one_cannot_put_its_keys_back(
    hooks, annotations
):
    replaced(hooks)
    hooks.store("App", {"key": "one"})
    writers = merging(hooks), item(hooks, "it", secret=MERGE)
    settle(writers[1])
    hooks.let_data_settle()
    web, before = Replaced(hooks, pods.env_from("app"), annotations), hooks.secret()["data"]
    replaced(hooks)
    for settings in ({"OP_CONNECT_TOKEN": "wrong"}, {}):
        hooks.restart(**settings)
        secret_hook(hooks)
        for writer in writers:
            settle(writer)
        assert (hooks.secret()["data"] == before, web.settle()) == (not settings, 0)


def test_a_writer_that_has_never_worked_holds_back_no_restart(hooks):
    replaced(hooks)
    generator = merging(hooks)
    hooks.let_data_settle()
    web = Replaced(hooks, pods.env_from("app"), ON)
    settle(item(hooks, "it", secret=MERGE))  # Its item does not exist.
    settle(generator.edit(revision="2"))
    assert web.settle() == 1


def test_an_optional_secret_that_was_deleted_holds_no_repeat_back(hooks):
    hooks.store("App", {"key": "one"})
    wipe(hooks, "App")
    fill(hooks)
    reads = pods.env_from("app")
    reads["containers"][0]["envFrom"][0]["secretRef"]["optional"] = True
    web = Replaced(hooks, reads | CONFIG, ON | AUTO)
    hooks.delete_secret()
    write(hooks, "ConfigMap", values={"key": "2"})
    assert web.settle() == 1
    web.replace()
    assert web.settle() == 1
