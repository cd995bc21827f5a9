"""The life of an install: the first one, upgrades, and the ways to remove it."""

import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from tests.cluster import migration_guide
from tests.e2e import connect_pod
from tests.e2e.cluster import CONNECT_HOST, RESTARTS, Release, deployment_spec, eventually
from tests.e2e.conftest import required
from tests.support import files
from tests.support.api import data, encode

PREVIOUS_COMMIT = (files.ROOT / "tests/e2e/previous-release").read_text().strip()
REGISTRY = "oci://ghcr.io/metacontroller"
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


class Rotations:
    """Changes an item again each time that its Secret has followed, and prints the longest wait."""

    def __init__(self, tenant):
        self._tenant, self._done, self._waits = tenant, threading.Event(), []
        sync_item(tenant, "rotated", password="first")

    def __enter__(self):
        self._warnings, self._pool = Warnings(self._tenant.cluster), ThreadPoolExecutor()
        self._running = self._pool.submit(self._rotate)
        return self

    def _rotate(self):
        while not self._done.wait(0.2):
            began, value = time.monotonic(), str(len(self._waits))
            self._tenant.edit_item("rotated", password=value)
            eventually(lambda value=value: password(self._tenant, "rotated") == value)
            self._waits.append(time.monotonic() - began)

    def __exit__(self, *_):
        self._done.set()
        self._pool.shutdown()
        self._running.result()
        # Metacontroller cancels the calls of a controller whose spec changes, and sends them again.
        failed = (text for text in self._warnings.messages() if "http error" in text)
        self.errors = [text for text in failed if "context canceled" not in text]
        waits = f"the longest took {max(self._waits, default=0):.1f} s"
        print(f"{len(self._waits)} rotations, {waits}, failed calls: {self.errors}")


def run_command(cluster, *arguments):
    """Run the command as a user with this cluster's kubeconfig, and return its output."""
    command, env = (sys.executable, "-m", "ophooks", *arguments), {"KUBECONFIG": cluster.kubeconfig}
    return subprocess.run(command, env=env, capture_output=True, text=True).stdout


def previous_files(folder, path):
    archive = ("git", "archive", PREVIOUS_COMMIT, path)
    packed = subprocess.run(archive, cwd=files.ROOT, stdout=subprocess.PIPE, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(packed)) as tar:
        tar.extractall(folder, filter="data")
    return folder / path


def doctor(cluster):
    """Return the codes of doctor's errors and warnings."""
    findings = json.loads(run_command(cluster, "doctor", "--output=json"))["findings"]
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
    source = previous_files(tmp_path, "charts/ophooks")
    previous = Release(cluster, required("E2E_PREVIOUS_IMAGE"), source, policy_options=())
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

    with pytest.raises(AssertionError, match="ophooks doctor --output policy"):
        release.upgrade()
    policy = tmp_path / "policy.yaml"
    policy.write_text(run_command(cluster, "doctor", "--output=policy"))
    with Rotations(tenant) as rotations:
        release.upgrade(f"--set-file=policy.rules={policy}")
        release.wait()
        eventually(lambda: len(cluster.api.within("ophooks").list("Pod")) == 3)
    assert rotations.errors == []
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


@pytest.fixture
def metacontroller(empty, cluster):
    """Install Metacontroller by itself, for an install with kustomize."""
    source = os.environ.get("METACONTROLLER_CHART")
    source = [source] if source else [f"{REGISTRY}/metacontroller-helm", "--version=4.17.2"]
    where = ("--namespace=metacontroller", "--wait")
    values = f"--values={files.ROOT / 'metacontroller/helm-values.yaml'}"
    cluster.run("helm", "install", "metacontroller", *source, values, "--create-namespace", *where)
    yield
    cluster.kubectl("delete", "--kustomize", files.ROOT / "metacontroller", "--ignore-not-found")
    cluster.run("helm", "uninstall", "metacontroller", *where)
    cluster.kubectl("delete", "namespace", "metacontroller")


def overlay(folder, image, **fields):
    """Write an overlay on the base in this folder, and return the option that applies it."""
    name, _, tag = image.rpartition(":")
    settings = {"name": "ophooks", "namespace": "ophooks", "behavior": "merge"}
    fields |= {
        "resources": ["metacontroller"],
        "images": [{"name": "ophooks", "newName": name, "newTag": tag}],
        "configMapGenerator": [settings | {"literals": [f"OP_CONNECT_HOST={CONNECT_HOST}"]}],
    }
    (folder / "kustomization.yaml").write_text(json.dumps(fields))
    return f"--kustomize={folder}"


@pytest.mark.parametrize("order", ["controllers last", "all at once"])
def test_an_upgrade_with_kustomize_turns_on_tls_and_keeps_the_token(
    order, metacontroller, cluster, tenant, image, tmp_path
):
    def apply(option, in_two_steps=True):
        if in_two_steps:
            cluster.kubectl("apply", option, "--selector=app.kubernetes.io/part-of!=ophooks")
            cluster.wait_for_rollout("ophooks", "deployment/ophooks")
        cluster.kubectl("apply", option)
        cluster.wait_for_rollout("ophooks", "deployment/ophooks")

    ours, base = cluster.api.within("ophooks"), previous_files(tmp_path / "old", "metacontroller")
    cluster.kubectl("apply", f"--filename={base / 'namespace.yaml'}")
    ours.create("Secret", "onepassword-token", data=encode({"token": connect_pod.TOKEN}))
    ours.create("Secret", "ophooks-hook-token", data=encode({"token": "kept" * 8}))
    apply(overlay(base.parent, required("E2E_PREVIOUS_IMAGE")))
    sync_item(tenant, "db", password="first")
    run_app(tenant, "shop", "db")
    secrets, pods = state(tenant)

    shutil.copytree(files.ROOT / "metacontroller", tmp_path / "new/metacontroller")
    policy = {"apiVersion": "v1", "kind": "ConfigMap"} | {
        "metadata": {"name": "ophooks-policy", "namespace": "ophooks"},
        "data": {"policy.yaml": run_command(cluster, "doctor", "--output=policy")},
    }
    new = overlay(tmp_path / "new", image, patches=[{"patch": json.dumps(policy)}])
    with Rotations(tenant) as rotations:
        assert "ophooks-tls was created" in run_command(cluster, "create-secrets")
        apply(new, order == "controllers last")
        eventually(lambda: len(ours.list("Pod")) == 2)
    assert order == "all at once" or rotations.errors == []
    assert data(ours.get("Secret", "ophooks-hook-token")) == {"token": "kept" * 8}
    assert secrets.items() <= state(tenant)[0].items()
    assert state(tenant)[1] == pods


def test_the_certificates_can_be_replaced_as_the_manual_says(release, cluster, tenant):
    release.install()
    sync_item(tenant, "db", password="first")
    ours = cluster.api.within("ophooks")
    before = data(ours.get("Secret", "ophooks-tls"))
    page = (files.ROOT / "docs/security.md").read_text()
    script = page.partition("## TLS")[2].partition("```sh\n")[2].partition("```")[0]
    cluster.run("bash", "-ec", f'ophooks() {{ "{sys.executable}" -m ophooks "$@"; }}\n{script}')
    release.wait()
    assert data(ours.get("Secret", "ophooks-tls"))["ca.crt"] != before["ca.crt"]
    tenant.edit_item("db", password="second")
    eventually(lambda: password(tenant, "db") == "second")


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
