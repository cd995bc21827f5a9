"""`ophooks doctor` as a process. These tests break the install, so they have their own cluster.

No pod runs here. A StatefulSet stands in for the Metacontroller that runs beside the cluster, and
the tests report pods ready as a kubelet would.
"""

import json
import re
import subprocess
import sys
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest
import trustme
import yaml

from ophooks.base import metadata_keys
from ophooks.commands.doctor import gather
from ophooks.kube import credentials
from ophooks.kube.client import ApiClient
from tests.cluster.stack import Stack
from tests.cluster.tenant import ITEM, Tenant
from tests.support import files, install, kubelet, pods
from tests.support.api import encode
from tests.support.canary import CANARY, leaks
from tests.support.control_plane import ControlPlane
from tests.support.waiting import eventually

# They share a cluster of their own, so whichever worker is free can take them.
pytestmark = pytest.mark.xdist_group("doctor")

RBAC = "rbac.authorization.k8s.io"
ROLE = yaml.safe_load(
    re.search(r"```yaml\n(.*?)```", (files.ROOT / "docs/doctor.md").read_text(), re.DOTALL)[1]
)


class Doctor:
    """Runs with the rights that the docs list, which allow no write."""

    def __init__(self, stack, name="doctor", namespace=None):
        self.stack = stack
        plane = stack.plane
        account = {"kind": "ServiceAccount", "name": name, "namespace": "default"}
        binding = {
            "apiVersion": f"{RBAC}/v1",
            "kind": "RoleBinding" if namespace else "ClusterRoleBinding",
            "metadata": {"name": name, "namespace": namespace},
            "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": ROLE["metadata"]["name"]},
            "subjects": [account],
        }
        plane.apply([ROLE, binding])
        api = plane.api.within("default")
        api.create("ServiceAccount", name)
        issued = api.call("POST", api.path("ServiceAccount", name) + "/token", {"spec": {}})
        self.kubeconfig = plane.kubeconfig(name, issued["status"]["token"])

    def run(self, *arguments, command="doctor", is_quiet=True, **env):
        result = subprocess.run(
            [sys.executable, "-m", "ophooks", command, *arguments],
            env={
                "KUBECONFIG": self.kubeconfig,
                "HOME": str(self.stack.plane.folder),
                "PYTHONPATH": str(files.ROOT / "hooks"),
                **env,
            },
            capture_output=True,
            text=True,
        )
        assert (result.stderr == "") == is_quiet, result.stderr
        assert not leaks(result.stdout + result.stderr)
        assert self.stack.token not in result.stdout
        return result

    def finds(self, expected, *arguments, exit_code, **env):
        """Wait until there are exactly these findings besides notes, each with its objects."""

        def report():
            result = self.run("--output=json", *arguments, **env)
            report = json.loads(result.stdout)
            found = {}
            for one in report["findings"]:
                if one["severity"] != "note":
                    found.setdefault(one["code"], set()).update(map(short, one["objects"]))
            assert (found, result.returncode) == (expected, exit_code)
            return report

        return eventually(report)


def short(name):
    return re.split("[ /]", name)[-1]


def messages(report, check):
    return " ".join(one["message"] for one in report["findings"] if one["check"] == check)


def stand_in(plane, kind, name, **container):
    reads = {"containers": [pods.container(**container)]}
    plane.api.within("default").create(kind, name, spec=pods.spec(kind, name, reads=reads))


def report_ready(plane, kind, namespace, name):
    api = plane.api.within(namespace)

    def is_ready():
        for pod in api.list("Pod"):
            status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
            api.patch("Pod", pod["metadata"]["name"] + "/status", status=status)
        workload = api.get(kind, name)
        return workload["status"].get("readyReplicas") == workload["spec"]["replicas"]

    eventually(is_ready)


def metacontroller_stand_in(plane):
    values = yaml.safe_load((files.ROOT / "metacontroller/helm-values.yaml").read_text())
    image = "ghcr.io/metacontroller/metacontroller:v4.17.2"
    stand_in(plane, "StatefulSet", "engine", image=image, args=values["commandArgs"])
    report_ready(plane, "StatefulSet", "default", "engine")


@pytest.fixture
def bare(tmp_path):
    stack = Stack(ControlPlane(tmp_path), "server-side-apply")
    try:
        stack.connect.server.start()
        stack.plane.start()
        yield stack
    finally:
        stack.stop()


@pytest.fixture(scope="module")
def doctor(tmp_path_factory):
    stack = Stack(ControlPlane(tmp_path_factory.mktemp("doctor")), "server-side-apply")
    try:
        stack.start()
        metacontroller_stand_in(stack.plane)
        report_ready(stack.plane, "Deployment", "ophooks", "ophooks")
        yield Doctor(stack)
    finally:
        stack.stop()


@pytest.fixture
def tenant(doctor):
    tenant = Tenant(doctor.stack)
    tenant.synced("db", {"password": CANARY})
    yield tenant
    tenant.clear()


def test_what_it_foretells_of_a_move_comes_true(bare):
    plane, doctor, tenant = bare.plane, Doctor(bare), Tenant(bare)
    plane.apply(files.documents(files.OPERATOR_CRD))
    metacontroller_stand_in(plane)
    stand_in(plane, "Deployment", "operator", image="1password/onepassword-operator:1.12.0")

    values = {"username": "u", "password": CANARY}
    item_id = tenant.store("db", values)
    manifest = {
        "apiVersion": "onepassword.com/v1",
        "kind": ITEM,
        "metadata": {"name": "db", "namespace": tenant.namespace},
        "spec": {"itemPath": tenant.path("db"), "type": "kubernetes.io/basic-auth"},
    }
    plane.apply([manifest], "--validate=false")
    item = tenant.api.patch(ITEM, "db", metadata={"finalizers": [metadata_keys.OPERATOR_FINALIZER]})
    assert "type" not in item["spec"]
    owner = {"apiVersion": item["apiVersion"], "kind": ITEM, "name": "db"}
    ids = f"vaults/{tenant.vault}/items/{item_id}"
    metadata = {
        "annotations": {metadata_keys.ITEM_PATH: ids, metadata_keys.ITEM_VERSION: "1"},
        "ownerReferences": [owner | {"uid": item["metadata"]["uid"]}],
    }
    tenant.api.create("Secret", "db", metadata=metadata, data=encode(values))
    tenant.run("CronJob", "nightly", tenant.asking("db", "nightly"))
    tenant.run(
        "DaemonSet", "agent", {metadata_keys.AUTO_RESTART: "true"}, reads=pods.env_from("db")
    )
    tenant.api.create("Secret", "plain", metadata={"annotations": {metadata_keys.ITEM_PATH: ids}})

    foretold = {
        "move-type": {"db"},
        "move-annotation": {"nightly"},
        "move-restarts-begin": {"agent"},
        "move-fill": {"plain"},
    }
    report = doctor.finds(
        foretold | {"not-installed": set(), "1password-unknown": set()}, exit_code=1
    )
    notes = {one["code"] for one in report["findings"] if one["severity"] == "note"}
    assert notes == {"crd-foreign", "finalizer", "metacontroller-version", "operator-running"}
    assert [one["writer"] for one in report["secrets"]] == ["operator", None, None]

    policy = plane.folder / "policy.yaml"
    policy.write_text(doctor.run("--output=policy").stdout)
    install.apply(plane, bare.balancer.url, bare.token)
    report_ready(plane, "Deployment", "ophooks", "ophooks")
    bare.serve(POLICY_FILE=str(policy))
    bare.start_metacontroller()
    tenant.status("db", "True", "Synced")
    for name in ("nightly", "plain"):
        tenant.holds(name, values)
    eventually(
        lambda: (
            metadata_keys.BASELINE
            in tenant.api.get("DaemonSet", "agent")["metadata"]["annotations"]
        )
    )
    doctor.finds({"move-type": {"db"}, "operator-overlaps": {"operator"}}, exit_code=1)

    plane.api.within("default").patch("Deployment", "operator", spec={"replicas": 0})
    plane.apply([manifest])
    tenant.status("db", "False", "TypeChanged")
    doctor.finds({"not-ready": {"db"}}, exit_code=1)


def test_generators_a_policy_and_no_credentials(bare, tmp_path):
    plane, doctor, tenant = bare.plane, Doctor(bare), Tenant(bare)
    policy = tmp_path / "policy.yaml"
    policy.write_text('rules: [{namespaces: ["*"], vaults: ["*"]}]')
    metacontroller_stand_in(plane)
    install.apply(plane, bare.balancer.url, bare.token, "tests/cluster/with_generators")
    report_ready(plane, "Deployment", "ophooks", "ophooks")
    bare.serve(POLICY_FILE=str(policy))
    bare.start_metacontroller()
    tenant.synced("db", {"password": CANARY}, spec={"secret": {"name": "env"}})
    filled = {"annotations": {metadata_keys.ITEM_PATH: tenant.path("db")}}
    tenant.api.create("Secret", "plain", metadata=filled)
    tenant.api.create("BasicAuth", "auth", spec={"username": "admin"})
    tenant.status("auth", "True", "Synced", "BasicAuth")
    doctor.finds({}, "--strict", exit_code=0)

    policy.write_text("rules: []")
    doctor.finds(
        {"not-synced": {"db"}, "warning-event": {"plain"}, "policy-missing": set()}, exit_code=1
    )
    tenant.api.delete("Secret", "plain")
    bare.serve(OP_CONNECT_HOST="", OP_CONNECT_TOKEN="")
    bare.start_metacontroller()
    doctor.finds({"not-synced": {"db"}, "1password-fails": {"db"}}, exit_code=1)
    tenant.api.delete(ITEM, "db")
    doctor.finds({}, "--strict", exit_code=0)

    tenant.api.delete("Secret", "auth")
    doctor.finds({"warning-event": {"auth"}}, exit_code=0)
    plane.api.delete("CompositeController", "ophooks-basicauths")
    doctor.finds({"not-served": {"auth"}}, exit_code=0)


def test_the_printed_policy_allows_all_that_works_and_no_more(bare, tmp_path):
    plane, doctor, tenant = bare.plane, Doctor(bare), Tenant(bare)
    install.apply(plane, bare.balancer.url, bare.token, "tests/cluster/with_generators")
    bare.serve(ALLOW_WRITES="true")
    bare.start_metacontroller()
    account, items = tenant.connect.account, {}
    for title in (
        "Team [a]*",
        "2024",
        "Job",
        "Filled",
        "Shared",
        "Store",
        "Push",
        "Team a, unused",
    ):
        items[title] = account.add_item(account.add_vault(title), "I", {"key": "one"})

    def path(vault, item="I"):
        return f"vaults/{vault}/items/{item}"

    spec = {"itemPath": path("Team [a]*"), "data": {"key": "{{ key }}", "b": "op://2024/I/key"}}
    tenant.api.create(ITEM, "item", spec=spec)
    tenant.run("Job", "job", {metadata_keys.ITEM_PATH: path("job"), metadata_keys.ITEM_NAME: "job"})
    filled = {"annotations": {metadata_keys.ITEM_PATH: path("Filled")}}
    tenant.api.create("Secret", "filled", metadata=filled)
    spec = {"namespaces": [tenant.namespace], "template": {"spec": {"itemPath": path("Shared")}}}
    plane.api.create("ClusterOnePasswordItem", "shared", spec=spec)
    spec = {"fields": [{"fieldName": "key"}], "store": {"itemPath": path("Store")}}
    tenant.api.create("StringSecret", "stored", spec=spec)
    pushed = {"annotations": {metadata_keys.PUSH_TO: path("Push", "New")}}
    tenant.api.create("Secret", "pushed", metadata=pushed, data=encode({"key": "one"}))

    def all_have(value):
        for name in ("job", "filled", "shared", "stored"):
            tenant.holds(name, {"key": value})
        tenant.holds("item", {"key": value, "b": value})

    all_have("one")
    policy = tmp_path / "policy.yaml"
    policy.write_text(doctor.run("--output=policy").stdout)
    partial = doctor.run("--output=policy", "-n", tenant.namespace, is_quiet=False)
    assert (partial.returncode, yaml.safe_load(partial.stdout)) == (3, None)

    bare.serve(ALLOW_WRITES="true", POLICY_FILE=str(policy))
    bare.start_metacontroller()
    for title in items.keys() - {"Push"}:
        account.edit(items[title], {"key": "two"})
    all_have("two")
    tenant.api.patch("Secret", "pushed", data=encode({"key": "pushed"}))
    eventually(lambda: '"value": "pushed"' in json.dumps(list(account.items.values())))
    assert [one for one in tenant.api.list("Event") if one["reason"] == "PolicyDenied"] == []

    tenant.api.create(ITEM, "greedy", spec={"itemPath": path("Team a, unused")})
    tenant.status("greedy", "False", "PolicyDenied")
    assert "unused" not in doctor.run("--output=policy").stdout


def test_it_names_the_token_that_a_labelled_namespace_lacks(bare):
    plane, doctor, tenant = bare.plane, Doctor(bare), Tenant(bare)
    install.apply(plane, bare.balancer.url, bare.token)
    ours = plane.api.within("ophooks")
    selector = {"matchLabels": {"team": "shop"}}
    rule = {"namespaceSelector": selector, "vaults": ["*"], "token": "shop", "defaultVault": "Main"}
    ours.patch("ConfigMap", "ophooks-policy", data={"policy.yaml": json.dumps({"rules": [rule]})})
    ours.create("Secret", "ophooks-team-tokens", data=encode({"data": CANARY}))
    tenant.api.create(ITEM, "db", spec={"itemPath": "vaults/./items/Db"})

    def findings():
        report = json.loads(doctor.run("--output=json").stdout)
        of_policy = (one for one in report["findings"] if one["check"] == "policy")
        return {f"{one['severity']} {one['code']}" for one in of_policy}

    assert findings() == {"warning team-token-missing", "error default-vault-missing"}
    plane.api.patch("Namespace", tenant.namespace, metadata={"labels": {"team": "shop"}})
    assert findings() == {"error team-token-missing"}
    ours.patch("Secret", "ophooks-team-tokens", stringData={"shop": CANARY})
    assert findings() == set()
    (needed,) = yaml.safe_load(doctor.run("--output=policy").stdout)["rules"]
    assert (needed["vaults"], needed["token"], needed["defaultVault"]) == (["Main"], "shop", "Main")


def test_uses_follows_a_rotation_to_the_pods(doctor, tenant):
    item_id = tenant.synced("stripe", {"key": CANARY, "other": "1"})
    reference = f"op://{tenant.vault}/stripe/key"

    def uses(*arguments, **options):
        result = doctor.run(reference, "-ojson", *arguments, command="uses", **options)
        found = json.loads(result.stdout)["pods"]
        return result.returncode, {one["workload"]: one["state"] for one in found}

    def are_all(state):
        return dict.fromkeys(("Deployment/web", "Job/job", "Pod/bare"), state)

    with kubelet.Kubelet(doctor.stack.plane.api, tenant.namespace):
        for kind, name in (("Deployment", "web"), ("Job", "job"), ("Pod", "bare")):
            tenant.run(kind, name, reads=pods.env_from("stripe"))
        eventually(lambda: uses() == (0, are_all("current")))
        assert uses("--check", "--item-version=2") == (1, are_all("outdated"))

        tenant.connect.account.edit(item_id, {"key": "2"})
        assert uses("--check") == (1, are_all("outdated"))
        tenant.connect.account.edit(item_id, {"other": "2"})
        tenant.holds("stripe", {"key": "2", "other": "2"})
        doctor.finds({"pods-outdated": {"web", "job", "bare"}}, exit_code=0)

        tenant.api.delete("Job", "job")
        for pod in tenant.api.list("Pod"):
            tenant.api.delete("Pod", pod["metadata"]["name"])
        assert uses("--wait", "--timeout=60", is_quiet=False) == (0, {"Deployment/web": "current"})


def test_an_expiry_shows_in_the_status_an_event_and_kubectl(doctor, tenant):
    end = datetime.now(UTC).replace(microsecond=0) + timedelta(days=3)
    pem = trustme.CA().issue_cert("example.org", not_after=end).cert_chain_pems[0].bytes().decode()
    item_id = tenant.synced("cert", {"any": pem})
    doctor.finds({"expiring": {"cert"}}, exit_code=0)
    tenant.resynced("cert")
    events = [one["reason"] for one in tenant.api.list("Event") if one["type"] == "Warning"]
    assert events == ["Expiring"]
    table = doctor.stack.plane.kubectl("get", "opi", "cert", "-n", tenant.namespace).stdout
    assert dict(zip(*map(str.split, table.splitlines()), strict=True))["EXPIRES"] == f"{end:%FT%TZ}"

    tenant.connect.account.edit(item_id, {"any": "", "expires": "4102444800"})
    tenant.holds("cert", {"expires": "4102444800"})
    eventually(lambda: tenant.api.get(ITEM, "cert")["status"]["expiresAt"].startswith("2100-01-01"))
    doctor.finds({}, exit_code=0)


def test_a_healthy_cluster(doctor, tenant):
    tenant.run("Deployment", "web", tenant.asking("db", "made"), reads=pods.env_from("db"))
    tenant.holds("made", {"password": CANARY})
    eventually(lambda: tenant.api.list("Pod"))

    report = doctor.finds({}, "--strict", exit_code=0)
    assert "was not asked" in messages(report, "1password")
    assert "v4.17.2" in messages(report, "metacontroller")
    rows = [" ".join(row.split()) for row in doctor.run().stdout.splitlines()]
    source = f"{tenant.namespace} {tenant.path('db')} 1"
    assert [row for row in rows if row.startswith(tenant.namespace)] == [
        f"{source} db ophooks OnePasswordItem/db Deployment/web",
        f"{source} made ophooks Deployment/web Deployment/web",
    ]

    connect = {"OP_CONNECT_HOST": tenant.connect.server.url, "OP_CONNECT_TOKEN": CANARY}
    doctor.finds({"1password-fails-here": set()}, exit_code=1, **connect)
    report = doctor.finds({}, exit_code=0, **connect | {"OP_CONNECT_TOKEN": tenant.connect.token})
    assert "from here through Connect" in messages(report, "1password")


def test_it_lists_each_kind_once_and_keeps_no_value(doctor, tenant, monkeypatch):
    secret = {"apiVersion": "v1", "kind": "Secret", "stringData": {"key": CANARY}}
    names = [{"name": f"s{number}", "namespace": tenant.namespace} for number in range(20)]
    doctor.stack.plane.apply([secret | {"metadata": name} for name in names])
    client = ApiClient(credentials.for_service(doctor.kubeconfig), gather.TIMEOUT_SECONDS)
    calls, call = Counter(), client._call

    def counted(method, url, *more):
        calls[method, url.partition("?")[0]] += 1
        return call(method, url, *more)

    monkeypatch.setattr(client, "_call", counted)
    facts = gather.Reader(client, "").read()
    assert calls["GET", "/api/v1/secrets"] == 1
    assert {(method, count) for (method, _), count in calls.items()} == {("GET", 1)}
    assert [url for _, url in calls if tenant.namespace in url] == []
    secrets = [one.raw for one in facts.anywhere("Secret")]
    assert len(secrets) > len(names)
    assert not leaks(json.dumps(secrets))


def test_faults_of_tenants(doctor, tenant):
    tenant.store("other", {"key": CANARY})
    tenant.ask("typo", "absent")
    tenant.api.create("Secret", "taken", data=encode({"key": CANARY}))
    tenant.ask("taken", "db")
    tenant.run("Job", "first", tenant.asking("db", "shared"))
    tenant.holds("shared", {"password": CANARY})
    tenant.run("Job", "second", tenant.asking("other", "shared"))
    spec = pods.spec("Deployment", "web", reads=pods.env_from("db"))
    metadata = {"name": "web", "namespace": tenant.namespace}
    metadata["annotations"] = {metadata_keys.AUTO_RESTART: "true"}
    web = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec}
    doctor.stack.plane.apply([web], "--field-manager=argocd-controller")

    faults = {"not-ready": {"typo"}, "conflict": {"taken", "second"}, "argocd-diff": {"web"}}
    doctor.finds(faults, exit_code=1)
    doctor.finds({}, "--namespace=default", exit_code=0)

    tenant.annotate("Job", "second", tenant.asking("db", "shared"))
    doctor.finds(faults | {"conflict": {"taken"}}, exit_code=1)


def test_a_tenant_is_told_what_it_may_not_see(doctor, tenant):
    limited = Doctor(doctor.stack, "tenant", tenant.namespace)
    report = limited.finds({"incomplete": set()}, "-n", tenant.namespace, exit_code=3)
    assert "you may not list compositecontrollers" in messages(report, "controllers")
    assert [one["secret"] for one in report["secrets"]] == ["db"]
    checks = limited.finds({"incomplete": set()}, exit_code=3)["checks"]
    # Anybody may read the version.
    assert [name for name, verdict in checks.items() if verdict == "ok"] == ["kubernetes"]

    tenant.ask("typo", "absent")
    limited.finds({"incomplete": set(), "not-ready": {"typo"}}, "-n", tenant.namespace, exit_code=1)


def test_an_outage_shows_in_the_statuses(doctor, tenant):
    tenant.connect.server.stop()
    try:
        doctor.finds({"1password-fails": {"db"}, "not-synced": {"db"}}, exit_code=1)
    finally:
        tenant.connect.server.start()
    doctor.finds({}, exit_code=0)


def test_the_default_apply_strategy_leaves_no_copy_to_report(doctor, tenant):
    doctor.stack.plane.start_metacontroller("--apply-strategy=dynamic-apply")
    try:
        tenant.synced("copied", {"key": CANARY})
        assert not leaks(
            tenant.secret("copied")["metadata"]["annotations"][metadata_keys.LAST_APPLIED]
        )
        doctor.finds({}, exit_code=0)
    finally:
        doctor.stack.start_metacontroller()
    doctor.finds({}, exit_code=0)


def test_controllers_that_cannot_start_and_a_wrong_token(doctor, tenant):
    stack, plane = doctor.stack, doctor.stack.plane
    names = {
        one["metadata"]["name"] for kind in install.CONTROLLERS for one in plane.api.list(kind)
    }
    try:
        plane.api.within("ophooks").delete("Secret", "ophooks-hook-token")
        stack.start_metacontroller()
        report = doctor.finds({"controller-failed": names, "token-missing": set()}, exit_code=1)
        assert "its hook token cannot be read" in messages(report, "controllers")

        install.set_hook_token(plane, CANARY * 2)
        stack.start_metacontroller()
        tenant.ask("new", "db")
        refused = {"token-refused": {"ophooks", "db", "new"}, "not-answered": {"new"}}
        doctor.finds(refused, exit_code=1)
    finally:
        install.set_hook_token(plane, stack.token)
        stack.start_metacontroller()
    doctor.finds({}, exit_code=0)


def test_hooks_that_do_not_answer(doctor, tenant):
    doctor.stack.kill_service()
    try:
        doctor.finds({"hook-unreachable": {"ophooks", "db"}}, exit_code=1)
    finally:
        doctor.stack.serve()
        doctor.stack.start_metacontroller()
    doctor.finds({}, exit_code=0)
