"""The life of an install: the first one, upgrades, and the ways to remove it."""

import io
import json
import subprocess
import sys
import tarfile
import threading
from types import SimpleNamespace

import pytest

from tests.cluster import migration_guide
from tests.e2e.cluster import RESTARTS, Release, deployment_spec, eventually
from tests.e2e.conftest import required
from tests.support import files
from tests.support.api import data, encode

PREVIOUS_COMMIT = (files.ROOT / "tests/e2e/previous-release").read_text().strip()
GENERATORS = "--set=generators.enabled=true"
INSTALLED_KINDS = "compositecontrollers,decoratorcontrollers,clusterroles,clusterrolebindings"


@pytest.fixture
def empty(release):
    release.remove()


def run_app(tenant, name, *secrets):
    spec = deployment_spec(name, tenant.image, *secrets)
    tenant.api.create("Deployment", name, metadata=RESTARTS, spec=spec)
    tenant.cluster.wait_for_rollout(tenant.name, f"deployment/{name}")


def sync_item(tenant, name, **values):
    tenant.api.create("OnePasswordItem", name, spec={"itemPath": tenant.add_item(name, **values)})
    eventually(lambda: password(tenant, name))


def password(tenant, name):
    return data(tenant.api.get("Secret", name) or {}).get("password")


def state(tenant):
    """Return the UID and data of each Secret, and the UID and restarts of each pod."""
    secrets = {
        secret["metadata"]["name"]: (secret["metadata"]["uid"], data(secret))
        for secret in tenant.api.list("Secret")
    }
    pods = {
        pod["metadata"]["uid"]: [entry["restartCount"] for entry in statuses]
        for pod in tenant.api.list("Pod")
        for statuses in [pod["status"].get("containerStatuses", [])]
    }
    return secrets, pods


class Warnings:
    """The Warnings that Metacontroller has sent since this was made."""

    def __init__(self, cluster):
        self._api = cluster.api
        self._earlier = self._all()

    def _all(self):
        query = "fieldSelector=type=Warning,source=metacontroller"
        events = self._api.call("GET", f"{self._api.path('Event')}?{query}")["items"]
        return {event["metadata"]["resourceVersion"]: event for event in events}

    def messages(self):
        return [
            f"{event['involvedObject']['name']}: {event['message']}"
            for version, event in self._all().items()
            if version not in self._earlier
        ]


def doctor(cluster):
    """Return the codes of doctor's errors and warnings."""
    command = (sys.executable, "-m", "ophooks", "doctor", "--output=json")
    result = subprocess.run(command, env={"KUBECONFIG": cluster.kubeconfig}, capture_output=True)
    findings = json.loads(result.stdout)["findings"]
    return {finding["code"] for finding in findings if finding["severity"] != "note"}


def installed(cluster):
    names = cluster.kubectl("get", INSTALLED_KINDS, "--output=name").stdout.split()
    return [name for name in names if "/ophooks" in name]


def test_a_first_install_is_quiet_and_runs_with_no_root_group(empty, release, cluster, tenant):
    run_app(tenant, "unrelated")
    warnings = Warnings(cluster)
    release.install()
    sync_item(tenant, "db", password="first")
    assert warnings.messages() == []
    assert doctor(cluster) == set()

    ours = cluster.api.within("ophooks")
    eventually(lambda: len(ours.list("Pod")) == 3)  # The pod that answered first has gone.
    for pod in ours.list("Pod"):
        ids = cluster.kubectl("exec", "-n=ophooks", pod["metadata"]["name"], "--", "id", "-G")
        assert ids.stdout.split() == ["65532"]


def test_a_rolling_upgrade_during_rotations_loses_none(release, cluster, tenant):
    release.install()
    sync_item(tenant, "busy", password="0")
    sync_item(tenant, "calm", password="calm")
    run_app(tenant, "calm", "calm")
    run_app(tenant, "busy", "busy")
    calm, before = tenant.pods("calm"), tenant.api.get("Secret", "busy")["metadata"]
    warnings, done, rotations = Warnings(cluster), threading.Event(), []

    def rotate():
        while not done.wait(1):
            rotations.append(str(len(rotations) + 1))
            tenant.edit_item("busy", password=rotations[-1])

    ours = cluster.api.within("ophooks")
    replicas = f"{ours.path('Pod')}?labelSelector=app.kubernetes.io/name=ophooks"
    old = {pod["metadata"]["uid"] for pod in ours.call("GET", replicas)["items"]}
    rotating = threading.Thread(target=rotate)
    rotating.start()
    try:
        release.upgrade(f"--set-string=podAnnotations.test={tenant.name}")
        release.wait()
        eventually(lambda: old.isdisjoint(pod["metadata"]["uid"] for pod in ours.list("Pod")))
    finally:
        done.set()
        rotating.join()

    eventually(lambda: tenant.variable("busy", "password") == rotations[-1:])
    changes = tenant.api.watch("Secret", before["resourceVersion"])
    seen = [
        change["object"] for change in changes if change["object"]["metadata"]["name"] == "busy"
    ]
    values = [int(data(secret)["password"]) for secret in seen]
    assert values == sorted(values)
    assert len(set(values)) > 2
    assert {secret["metadata"]["uid"] for secret in seen} == {before["uid"]}
    assert tenant.pods("calm") == calm
    assert [message for message in warnings.messages() if "http error" in message] == []


def test_an_upgrade_from_the_previous_release_changes_nothing(
    empty, release, cluster, tenant, tmp_path
):
    archive = ("git", "archive", PREVIOUS_COMMIT, "charts/ophooks")
    packed = subprocess.run(archive, cwd=files.ROOT, stdout=subprocess.PIPE, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(packed)) as tar:
        tar.extractall(tmp_path, filter="data")
    previous = Release(cluster, required("E2E_PREVIOUS_IMAGE"), tmp_path / "charts/ophooks")
    previous.install(GENERATORS, "--set=reloader.enabled=true")

    sync_item(tenant, "db", password="first")
    fields = [{"fieldName": "password", "length": "24"}]
    tenant.api.create("StringSecret", "generated", spec={"fields": fields})
    mittwald = {"secret-generator.v1.mittwald.de/autogenerate": "password"}
    tenant.api.create("Secret", "annotated", metadata={"annotations": mittwald})
    asks = {"operator.1password.io/item-path": tenant.add_item("filled", password="filled")}
    tenant.api.create("Secret", "filled", metadata={"annotations": asks})
    allows = {"annotations": {"ophooks/allow-merge": "true"}}
    tenant.api.create("Secret", "shared", metadata=allows, data=encode({"theirs": "kept"}))
    merge = {"itemPath": tenant.add_item("shared", password="merged"), "secret": {"mode": "Merge"}}
    tenant.api.create("OnePasswordItem", "shared", spec=merge)
    names = ("generated", "annotated", "filled", "shared")
    eventually(lambda: [name for name in names if not password(tenant, name)] == [])
    run_app(tenant, "shop", "db")
    run_app(tenant, "others", *names)
    tenant.api.create("ConfigMap", "settings", data={"level": "info"})
    spec = deployment_spec("reloaded", tenant.image)
    spec["template"]["spec"]["containers"][0]["envFrom"] = [{"configMapRef": {"name": "settings"}}]
    reloads = {"annotations": {"reloader.stakater.com/auto": "true"}}
    tenant.api.create("Deployment", "reloaded", metadata=reloads, spec=spec)
    eventually(lambda: tenant.variable("reloaded", "level") == ["info"])
    tenant.edit_item("db", password="second")
    eventually(lambda: tenant.variable("shop", "password") == ["second"])
    eventually(lambda: len(tenant.api.list("Pod")) == 3)
    secrets, pods = state(tenant)

    release.upgrade()
    release.wait()
    eventually(lambda: len(cluster.api.within("ophooks").list("Pod")) == 3)
    # A new Metacontroller syncs every object in order, so a needless restart would come first.
    cluster.kubectl("delete", "pod", "-n=ophooks", "ophooks-metacontroller-0")
    sync_item(tenant, "later", password="first")
    run_app(tenant, "later", "later")
    tenant.edit_item("later", password="second")
    eventually(lambda: tenant.variable("later", "password") == ["second"])
    secrets_now, pods_now = state(tenant)
    assert secrets.items() <= secrets_now.items()
    assert pods.items() <= pods_now.items()
    assert len(tenant.api.list("ReplicaSet")) == 6

    tenant.edit_item("db", password="third")
    tenant.api.patch("ConfigMap", "settings", data={"level": "debug"})
    eventually(lambda: tenant.variable("shop", "password") == ["third"])
    eventually(lambda: tenant.variable("reloaded", "level") == ["debug"])


@pytest.mark.parametrize("heading", ["With Helm", "After the namespace was deleted"])
def test_an_uninstall_keeps_the_secrets_and_a_new_install_serves_them(
    heading, release, cluster, tenant
):
    release.install(GENERATORS)
    sync_item(tenant, "db", password="first")
    tenant.api.create("BasicAuth", "auth", spec={"username": "admin"})
    run_app(tenant, "shop", "db")
    run_app(tenant, "proxy", "auth")
    before = state(tenant)

    if heading != "With Helm":
        cluster.kubectl("delete", "namespace", "ophooks")
        assert "service-not-found" in doctor(cluster)
    shell = SimpleNamespace(shell=lambda script: cluster.run("bash", "-ec", script))
    migration_guide.follow(shell, "uninstall", heading)
    eventually(lambda: cluster.api.within("ophooks").list("Pod") == [])
    assert installed(cluster) == []
    assert state(tenant) == before

    release.install(GENERATORS)
    sync_item(tenant, "later", password="first")
    assert state(tenant)[0].items() >= before[0].items()
    assert state(tenant)[1] == before[1]
    tenant.edit_item("db", password="second")
    eventually(lambda: password(tenant, "db") == "second")


def test_an_install_takes_over_what_a_deleted_namespace_left(release, cluster, tenant):
    release.install()
    sync_item(tenant, "db", password="first")
    cluster.kubectl("delete", "namespace", "ophooks")
    release.install()
    tenant.edit_item("db", password="second")
    eventually(lambda: password(tenant, "db") == "second")
