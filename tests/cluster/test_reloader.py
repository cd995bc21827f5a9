"""The component reloader and restart windows, in a cluster of their own that has no 1Password.

Each workload has sources of its own name, so that many cases share each wait. The tests run in
order. No workload has a child here, so the apply strategy cannot matter.
"""

import contextlib
import hashlib
import json
import re
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest
import urllib3

from ophooks.base.metadata_keys import BASELINE, LAST_RESTARTED, RESTARTED_AT
from ophooks.kube.objects import Resource, only
from ophooks.kube.workloads import Workload
from ophooks.restart import baselines
from tests.cluster import own_cluster, sentinels
from tests.cluster.rollouts import ON, Rollouts, manifest, replace
from tests.cluster.tenant import ITEM, Tenant
from tests.cluster.test_doctor import Doctor
from tests.support import files, install, pods
from tests.support.api import ApiError, encode
from tests.support.canary import CANARY, leaks
from tests.support.reloader import (
    AUTO,
    IGNORE,
    MATCH,
    SEARCH,
    both,
    excluded,
    named,
    of_kind,
    typed_auto,
    window,
)
from tests.support.waiting import eventually

pytestmark = pytest.mark.xdist_group("reloader")

SECRET, MAP = KINDS = ("Secret", "ConfigMap")
NO_1PASSWORD = {"OP_CONNECT_HOST": "", "OP_CONNECT_TOKEN": "", "POLLING_INTERVAL": "3600"}
EXAMPLE = files.ROOT / "examples/reloader/shop.yaml"
LEFTOVER = {"name": "STAKATER_OLD_CONFIGMAP", "value": "0123"}


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with own_cluster.started(tmp_path_factory.mktemp("reloader")) as stack:
        switch_component(stack, on=False)
        stack.serve(**NO_1PASSWORD)
        stack.start_metacontroller()
        yield stack
        assert own_cluster.refused(stack) == []


@pytest.fixture(scope="module", autouse=True)
def timed(stack):
    """A change, made without the component, whose window opens while the other tests run."""
    shop = Shop(stack)
    opening = (datetime.now(UTC) + timedelta(seconds=72)).replace(second=0, microsecond=0)
    text = f"{opening:%a %H:%M}-{opening + timedelta(hours=1):%H:%M}"
    shop.api.create(ITEM, "timed", spec={"data": {"key": "1"}})
    shop.run("timed", pods.env_from("timed"), ON | window(text))
    shop.api.patch(ITEM, "timed", spec={"data": {"key": "2"}})
    return shop, opening


def switch_component(stack, *, on):
    folder = "with_reloader" if on else "with_rollouts"
    install.apply(stack.plane, stack.balancer.url, stack.token, f"tests/cluster/{folder}")


def config_map_watches(stack):
    """Count the watches of all ConfigMaps. Kubernetes's garbage collector has one."""
    page = stack.plane.kubectl("get", "--raw", "/metrics").stdout
    line = r'apiserver_longrunning_requests\{.*"configmaps",scope="cluster".*"WATCH".*\} (\d+)'
    return int(re.search(line, page)[1])


class Shop(Rollouts):
    def __init__(self, stack):
        super().__init__(Tenant(stack))
        self.api = self.tenant.api

    def add(self, name, annotations, reads=None, on_sources=None, **options):
        """Create a workload, and a source of each kind. By default it reads both whole."""
        for kind in KINDS:
            self.make(kind, name, "1", metadata={"annotations": on_sources or {}})
        reads = both(name, name) if reads is None else reads
        self.run(name, reads, annotations, follows=False, **options)

    def make(self, kind, name, value, **fields):
        self.api.create(kind, name, data=_data(kind, key=value, unread="1"), **fields)

    def change(self, kind, name, **values):
        self.api.patch(kind, name, data=_data(kind, **values or {"key": CANARY}))

    def remake(self, kind, name, value):
        self.api.delete(kind, name)
        self.make(kind, name, value)

    def baseline(self, name, word="sources"):
        """Wait until a workload's baseline has this word."""
        eventually(
            lambda: word in self.get(name)["metadata"].get("annotations", {}).get(BASELINE, "")
        )

    def reasons(self, name):
        return [reason for _, reason, _ in self.tenant.events(name)]


def _data(kind, **values):
    return encode(values) if kind == SECRET else values


def test_taking_over_rolls_nothing_and_each_annotation_rolls_once(stack):
    shop = Shop(stack)
    api, tenant = shop.api, shop.tenant
    example = ("--namespace", tenant.namespace, "--filename", str(EXAMPLE))
    stack.plane.kubectl("apply", *example)
    shop.kinds["shop"] = "Deployment"
    old = of_kind(MAP, pods.env_from("old"))
    old["containers"][0]["env"] = [LEFTOVER]
    shop.add("old", AUTO, old)
    # These roll when both of their sources change.
    once = {
        "auto": {"annotations": AUTO},
        "template": {"annotations": {}, "template_annotations": AUTO},
        "statefulset": {"annotations": AUTO, "kind": "StatefulSet"},
        "daemonset": {"annotations": AUTO, "kind": "DaemonSet"},
        "search": {"annotations": SEARCH, "on_sources": MATCH},
        "unused": {"annotations": named(SECRET, "absent, unused"), "reads": {}},
        "pattern": {"annotations": named(MAP, "pattern,a.*")},
    }
    never = {
        "plain": {"annotations": {}},
        "unmatched": {"annotations": SEARCH},
        "ignored": {"annotations": AUTO, "on_sources": IGNORE},
        "excluded": {"annotations": typed_auto(MAP) | excluded(MAP, "excluded")},
        "misspelt": {"annotations": {"config.reloader.stakater.com/reload": "misspelt"}},
        "cronjob": {"annotations": AUTO, "kind": "CronJob"},
        "job": {"annotations": AUTO, "kind": "Job"},
    }
    for name, options in (once | never).items():
        shop.add(name, **options)
    later_changed = ("binary", "same", "other", "hashed", "down", "removed")
    for name in later_changed:
        shop.add(name, AUTO)
    shop.add("typed", typed_auto(SECRET))
    shop.add("unread", AUTO, of_kind(MAP, pods.env("unread", "key")))
    shop.add("later", {}, {}, kind="StatefulSet")
    shop.add("argo", AUTO, kind="Rollout")
    shop.run(
        "awaited", both("auto", "awaited") | {"containers": [pods.container()]}, AUTO, follows=False
    )
    api.create(ITEM, "twice", spec={"data": {"key": "1"}})
    tenant.holds("twice", {"key": "1"})
    shop.run("twice", pods.env_from("twice"), AUTO | ON)
    shop.change(MAP, "old", key="before the component")
    tenant.settled()
    assert (BASELINE in shop.get("old")["metadata"]["annotations"], shop.reasons("misspelt")) == (
        False,
        [],
    )
    watches = config_map_watches(stack)

    switch_component(stack, on=True)
    for name in (*once, *later_changed, "shop", "old", "twice", "argo"):
        shop.baseline(name)
    shop.reach()
    assert config_map_watches(stack) == watches + 1
    tenant.annotate("StatefulSet", "later", named(MAP, "later"))
    shop.baseline("later")

    for name in (*once, *never, "argo"):
        for kind in KINDS:
            shop.change(kind, name)
    for name in ("shop", "typed", "later"):
        shop.change(MAP, name)
    shop.change(MAP, "unread", unread="2")
    shop.change(MAP, "removed", unread=None)
    api.patch(MAP, "binary", binaryData={"file": "/w=="})
    api.patch(ITEM, "twice", spec={"data": {"key": "2"}})
    shop.remake(MAP, "same", "1")
    shop.remake(SECRET, "other", "2")
    shop.make(MAP, "awaited", "1")
    shop.make(MAP, "hashed-7b2f", "2")
    shop.change(SECRET, "hashed")
    api.patch("Deployment", "hashed", spec={"template": {"spec": both("hashed", "hashed-7b2f")}})
    others = ("shop", "later", "binary", "twice", "other", "hashed", "removed")
    rolled = dict.fromkeys([*once, *others], 1)
    shop.stay(**rolled)
    assert ("restartAt" in shop.get("argo")["spec"], shop.reasons("argo")) == (True, ["Restarted"])
    assert [job["metadata"]["name"] for job in api.list("Job")] == ["job"]
    for name in ("misspelt", "cronjob", "job"):
        assert shop.reasons(name) == ["AnnotationIgnored"]
    assert sorted(shop.reasons("pattern")) == ["AnnotationIgnored", "Restarted"]
    ((*_, message),) = tenant.events("shop")
    assert message in (files.ROOT / "docs/how-to/move-from-reloader.md").read_text()
    assert stack.plane.kubectl("diff", *example).stdout == ""
    outside = json.dumps([api.list("Deployment"), api.list("Event")]) + stack.logs()
    assert not leaks(outside)
    assert hashlib.sha256(CANARY.encode()).hexdigest()[:16] not in outside

    stack.kill_service()
    new = {f"new-{kind.lower()}": kind for kind in ("Deployment", "StatefulSet", "DaemonSet")}
    for name, kind in new.items():
        shop.add(name, AUTO, kind=kind)
    next_second = datetime.now(UTC).replace(microsecond=0) + timedelta(seconds=1)
    eventually(lambda: datetime.now(UTC) > next_second)  # Kubernetes notes whole seconds.
    for name in ("old", *new):
        shop.change(MAP, name)
    shop.remake(MAP, "down", "2")
    rolled |= dict.fromkeys(("old", "down", *new), 1)
    stack.serve(**NO_1PASSWORD)
    stack.start_metacontroller()
    shop.reach(**rolled)
    assert shop.get("old")["spec"]["template"]["spec"]["containers"][0]["env"] == [LEFTOVER]

    switch_component(stack, on=False)
    eventually(lambda: BASELINE not in shop.get("auto")["metadata"]["annotations"])
    eventually(lambda: config_map_watches(stack) == watches)
    shop.reach(**rolled)


def test_a_change_waits_for_its_window(stack):
    switch_component(stack, on=True)
    shop = Shop(stack)
    api, tenant = shop.api, shop.tenant

    def set_namespaces(text):
        stack.plane.api.patch("Namespace", tenant.namespace, metadata={"annotations": window(text)})

    set_namespaces("never")
    shop.add("own", AUTO | window("00:00-24:00 Europe/Berlin"))
    shop.add("unreadable", AUTO | window("at night"))
    shop.add("replaced", AUTO, replicas=1)
    shop.add("undone", AUTO)
    shop.add("waits", AUTO, kind="StatefulSet")
    for name in shop.kinds:
        shop.baseline(name)
        shop.change(MAP, name)
    api.create(ITEM, "db", metadata={"annotations": ON}, spec={"data": {"key": "1"}})
    tenant.holds("db", {"key": "1"})
    shop.run("db", pods.env_from("db"), {})
    api.patch(ITEM, "db", spec={"data": {"key": "2"}})
    waiting = shop.kinds.keys() - {"own"}
    for name in waiting:
        shop.baseline(name, "waiting")
    shop.reach(own=1)
    uids = {shop.get(name)["metadata"]["uid"] for name in waiting}
    pages = (urllib3.request("GET", f"{one.url}/metrics").data.decode() for one in stack.replicas)
    assert uids <= set(re.findall(r'ophooks_restarts_waiting\{.*uid="(.*?)"', "".join(pages)))
    report = json.loads(Doctor(stack).run("--output=json", "-n", tenant.namespace).stdout)
    assert {
        (one["code"], name.partition("/")[2])
        for one in report["findings"]
        if one["check"] == "restarts"
        for name in one["objects"]
    } == {("bad-restart-window", "unreadable"), *(("restart-waiting", one) for one in waiting)}

    stack.kill_service()
    stack.serve(**NO_1PASSWORD)
    stack.start_metacontroller()
    shop.change(MAP, "undone", key="1")
    stack.plane.kubectl("rollout", "restart", "deployment/replaced", "-n", tenant.namespace)
    for name in ("undone", "replaced"):
        eventually(
            lambda name=name: "waiting" not in shop.get(name)["metadata"]["annotations"][BASELINE]
        )
    shop.reach(own=1, replaced=1)
    for name in waiting:
        assert shop.reasons(name).count("RestartWaiting") == 1

    set_namespaces(None)
    shop.reach(own=1, replaced=1, waits=1, db=1)
    assert "InvalidSpec" in shop.reasons("unreadable")


def test_a_replace_loses_no_restart_and_adds_none(stack):
    switch_component(stack, on=True)
    shop = Shop(stack)
    api, tenant = shop.api, shop.tenant
    changed = {
        f"{kind.lower()}-{order}": kind
        for kind in ("Deployment", "StatefulSet", "DaemonSet", "Rollout")
        for order in ("first", "last")
    }
    same = {f"{kind.lower()}-same": kind for kind in set(changed.values())}
    kinds = changed | same | {"switched-on": "Deployment", "down": "StatefulSet"}

    def options(name):
        # No pod is ever ready, so a rolling update would leave a pod of each template.
        recreate = {"strategy": {"type": "Recreate"}} if name == "deployment-last" else {}
        replicas = {} if kinds[name] == "DaemonSet" else {"replicas": 1}
        return {"reads": of_kind(MAP, pods.volume(name)), **replicas, **recreate}

    def commit(version, values):
        """Replace workloads and their ConfigMaps. The new label moves the managers' times."""
        manifests = []
        for name, value in values.items():
            labels, spec = {"version": version}, pods.spec(kinds[name], name, **options(name))
            source = manifest(MAP, name, labels=labels, data={"key": value, "unread": "1"})
            workload = manifest(kinds[name], name, AUTO, labels, spec=spec)
            manifests += [workload, source] if name.endswith("first") else [source, workload]
        replace(tenant, *manifests)

    def restarts():
        events = Counter(
            event["involvedObject"]["name"]
            for event in api.list("Event")
            if event["source"].get("component") == "ophooks"
        )
        return dict(events)

    def reach(expected):
        eventually(lambda: restarts().items() >= expected.items())
        sentinels.wait_for_restart(stack)
        assert restarts() == expected

    for name, kind in kinds.items():
        shop.add(name, AUTO, kind=kind, **options(name))
        shop.baseline(name)
    tenant.annotate("Deployment", "switched-on", dict.fromkeys(AUTO))
    eventually(lambda: not baselines.exists(Workload(shop.get("switched-on"))))
    stack.kill_service()
    commit("2", {"down": "2"})
    stack.serve(**NO_1PASSWORD)
    commit("2", dict.fromkeys([*changed, "switched-on"], "2") | dict.fromkeys(same, "1"))
    expected = dict.fromkeys([*changed, "down"], 1)
    reach(expected)
    for name in kinds:
        shop.baseline(name)

    # Each of these replaces removes our restart from the spec. The first Deployment goes back to
    # a pod that has the old data. The second one's new pod starts after the change.
    commit("3", {"deployment-first": "2", "deployment-last": "3"})
    reach(expected | {"deployment-first": 2})
    assert set(shop.reasons("deployment-first")) == {"Restarted"}
    tenant.settled()


def test_an_operator_that_puts_its_pod_template_back(stack):
    """One operator keeps the annotation of `kubectl rollout restart`, and the other keeps none."""
    switch_component(stack, on=True)
    shop = Shop(stack)
    api, kept = shop.api, {"keeps": [RESTARTED_AT], "reverts": []}
    for name in kept:
        shop.make(MAP, name, "1")
        owner = Resource(api.get(MAP, name)).as_owner(controller=True)
        spec = pods.spec("StatefulSet", name, reads=of_kind(MAP, pods.env_from(name)), replicas=3)
        spec["podManagementPolicy"] = "Parallel"
        metadata = {"annotations": AUTO, "ownerReferences": [owner]}
        api.create("StatefulSet", name, metadata=metadata, spec=spec)
        shop.kinds[name] = "StatefulSet"
        shop.baseline(name)

    def operate():
        """Do one pass of each operator, then of the kubelet. Return the UIDs of the pods."""
        for name, keys in kept.items():
            live = shop.get(name)
            marks = live["spec"]["template"]["metadata"].get("annotations", {})
            if BASELINE in live["metadata"]["annotations"] or marks.keys() - keys:
                live["metadata"]["annotations"] = AUTO
                live["spec"]["template"]["metadata"]["annotations"] = only(marks, keys)
                with contextlib.suppress(ApiError):
                    api.call("PUT", api.path("StatefulSet", name), live)
                return None
        uids = {name: set() for name in kept}
        for pod in map(Resource, api.list("Pod")):
            uids[pod.labels["app"]].add(pod.uid)
            marks = pod.annotations.keys() - kept[pod.labels["app"]]
            if pod.raw["status"]["phase"] != "Running" and not marks:
                ready = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
                with contextlib.suppress(ApiError):
                    api.patch("Pod", f"{pod.name}/status", status=ready)
        return uids if all(len(each) == 3 for each in uids.values()) else None

    old = eventually(operate)
    for name in kept:
        shop.change(MAP, name)

    def is_done():
        uids = operate()
        is_replaced = uids and uids["keeps"].isdisjoint(old["keeps"])
        return is_replaced and "PodsNotReplaced" in shop.reasons("reverts")

    eventually(is_done)
    eventually(lambda: not baselines.undone_restart(Workload(shop.get("reverts"))))
    assert eventually(operate)["reverts"] & old["reverts"]
    before = shop.tenant.settled()
    shop.tenant.annotate(MAP, "reverts", {"note": "syncs its reader"})
    assert shop.tenant.settled() == before
    assert shop.reasons("keeps") == ["Restarted"]
    assert sorted(shop.reasons("reverts")) == ["PodsNotReplaced", "Restarted"]


def test_the_clock_opens_a_window(timed):
    shop, opening = timed
    eventually(lambda: "Restarted" in shop.reasons("timed"), timeout=150)
    shop.reach(timed=1)
    restarted = shop.get("timed")["spec"]["template"]["metadata"]["annotations"][LAST_RESTARTED]
    assert datetime.fromisoformat(restarted) >= opening
