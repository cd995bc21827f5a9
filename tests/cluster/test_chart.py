"""The chart under the real Helm. Its objects run as they are: no address or right is changed."""

import json
import shutil
from pathlib import Path

import pytest
import trustme
import yaml

from ophooks.version import LABEL, VERSION
from tests.cluster import migration_guide, own_cluster, pod_runner
from tests.cluster.rollouts import ON, Rollouts
from tests.cluster.tenant import Tenant
from tests.support import chart, clients, files, install, pods
from tests.support.api import data, encode
from tests.support.waiting import eventually

CRD, ITEMS = "CustomResourceDefinition", "onepassworditems.onepassword.com"
TOKEN = "ophooks-hook-token"
# What `kustomize build metacontroller` printed in release 0.1.0, an object a line.
RELEASED = Path(__file__).parent / "upgrade/recorded/install-0.1.0.jsonl"


@pytest.fixture
def bare(tmp_path):
    files.require("helm")
    with own_cluster.started(tmp_path) as stack:
        yield stack


def helm(plane, namespace, *arguments):
    """Run Helm, and meanwhile the pod of any Job that it waits for. Return the pods' output."""
    env, printed, seen = {"KUBECONFIG": plane.kubeconfig("admin")}, [], set()
    api = plane.api.within(namespace)

    def has_ended():
        for pod in api.list("Pod"):
            if "job-name" in pod["metadata"]["labels"] and pod["metadata"]["uid"] not in seen:
                seen.add(pod["metadata"]["uid"])
                if pod["metadata"]["labels"]["job-name"] == "ophooks-starting":
                    printed.append(eventually(lambda: starting_command(api)))
                printed.append(pod_runner.run_job(plane, pod))
        return process.poll() is not None

    options = {"home": plane.folder, "env": env}
    with clients.start("helm", *arguments, f"--namespace={namespace}", **options) as process:
        try:
            eventually(has_ended)
        finally:
            process.kill()
        assert process.returncode == 0, process.stdout.read()
    return "".join(printed)


def starting_command(api):
    """Mark the pod as ready that answers until one has TLS, and return its arguments."""
    selector = "app.kubernetes.io/name=ophooks,app.kubernetes.io/component=starting"
    selected = api.call("GET", f"{api.path('Pod')}?labelSelector={selector}")
    ready = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    for pod in selected["items"]:
        api.patch("Pod", f"{pod['metadata']['name']}/status", status=ready)
    containers = (pod["spec"]["containers"][0] for pod in selected["items"])
    return "".join(" ".join([one["name"], *one.get("args", [])]) for one in containers)


def deploy(plane, namespace, folder, values, *options):
    given = (chart.IMAGE, chart.values_file(plane.folder, values), *options)
    return helm(plane, namespace, "upgrade", "--install", "ophooks", folder, *given)


def connect_values(stack):
    return {"onepassword": {"connectHost": stack.connect.server.url, "token": stack.connect.token}}


def identities(api, *names):
    """Return what shows that Secrets are the same objects, and have not been written."""
    return [api.get("Secret", name)["metadata"]["resourceVersion"] for name in names]


def may(plane, user, verb, resource, namespace):
    group, _, resource = resource.rpartition("/")
    attributes = {"verb": verb, "group": group, "resource": resource, "namespace": namespace}
    review = {"spec": {"user": f"system:serviceaccount:{user}", "resourceAttributes": attributes}}
    path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
    return plane.api.call("POST", path, review)["status"]["allowed"]


def store_certificate(api):
    """Store a certificate for the Service's name."""
    authority, name = trustme.CA(), f"ophooks.{api.namespace}"
    issued = authority.issue_cert(name)
    parts = {
        "tls.crt": issued.cert_chain_pems[0],
        "tls.key": issued.private_key_pem,
        "ca.crt": authority.cert_pem,
    }
    texts = {key: part.bytes().decode() for key, part in parts.items()}
    api.create("Secret", "tls", type="kubernetes.io/tls", data=encode(texts))


def earlier_release(folder):
    """Return a copy of the chart with another version, whose CRD lacks a short name."""
    earlier = shutil.copytree(folder, folder.with_name("earlier"))
    for name, old, new in (("Chart.yaml", VERSION, "0.1.9"), ("files/base.yaml", "[opi]", "[old]")):
        (earlier / name).write_text((earlier / name).read_text().replace(old, new))
    return earlier


def test_install_upgrade_rollback_and_uninstall(bare, tmp_path):
    plane, namespace = bare.plane, "secrets-system"
    plane.kubectl("delete", f"--filename={files.METACONTROLLER_CRDS}")
    restricted = {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}
    plane.api.create("Namespace", namespace, metadata=restricted)
    ours, tenant = plane.api.within(namespace), Tenant(bare)
    store_certificate(ours)
    current = chart.with_dependency(tmp_path / "chart", files.METACONTROLLER_CRDS)
    values = connect_values(bare) | {
        "metacontroller": {"enabled": True},
        "tls": {"existingSecret": "tls"},
        "settings": {"watchNamespace": [tenant.namespace]},
    }

    printed = deploy(plane, namespace, earlier_release(current), values)
    assert "was created" in printed
    assert printed.endswith("starting 0.0.0.0 8080 /run/ophooks/tls")
    assert ours.get("Secret", "ophooks-tls") is None
    assert ours.get("ReplicaSet", "ophooks-starting") is None
    assert len(data(ours.get("Secret", TOKEN))["token"]) == 64
    eventually(lambda: len(ours.list("Pod")) == 2)
    service, engine = (f"{namespace}:{name}" for name in ("ophooks", "ophooks-metacontroller"))
    assert may(plane, service, "patch", "secrets", tenant.namespace)
    assert may(plane, service, "create", "coordination.k8s.io/leases", namespace)
    assert not may(plane, service, "create", "coordination.k8s.io/leases", tenant.namespace)
    assert not may(plane, f"{namespace}:{TOKEN}", "create", "secrets", namespace)
    assert not may(plane, engine, "patch", "apps/deployments", tenant.namespace)
    for resource in ("secrets", "events", "apps/deployments", "onepassword.com/onepassworditems"):
        for verb in ("create", "update", "patch", "delete"):
            assert not may(plane, service, verb, resource, "default")
            assert not may(plane, service, verb, resource, namespace)

    with pod_runner.ServiceProxy(f"ophooks.{namespace}:8443") as proxy:
        proxy.serve(pod_runner.replica(plane, namespace))
        shipped = files.documents(chart.FOLDER / "values.yaml")[0]["metacontroller"]["commandArgs"]
        account = plane.service_kubeconfig(namespace, "ophooks-metacontroller")
        plane.start_metacontroller(*shipped, f"--kubeconfig={account}", env=proxy.env)
        item = tenant.synced("db", {"password": "1"}, metadata={"annotations": ON})
        rollouts = Rollouts(tenant)
        rollouts.run("web", pods.env_from("db"))
        tenant.account.edit(item, {"password": "2"})
        rollouts.reach(web=1)
        tokens = identities(ours, TOKEN, "onepassword-token")

        values["generators"] = {"enabled": True}
        del values["onepassword"]["token"]
        assert "exists already" in deploy(plane, namespace, current, values)
        crd = plane.api.get(CRD, ITEMS)
        assert crd["metadata"]["labels"][LABEL] == VERSION
        assert crd["spec"]["names"]["shortNames"] == ["opi"]
        tenant.api.create("BasicAuth", "auth", spec={"username": "admin"})
        tenant.status("auth", "True", "Synced", "BasicAuth")
        before = identities(tenant.api, "auth")

        helm(plane, namespace, "rollback", "ophooks", "1")
        assert plane.api.get("CompositeController", "ophooks-basicauths") is None
        tenant.account.edit(item, {"password": "3"})
        rollouts.reach(web=2)
        before += identities(tenant.api, "db")

        helm(plane, namespace, "uninstall", "ophooks")
        eventually(lambda: ours.list("Pod") == [])
    assert plane.api.list("DecoratorController") == []
    for name in (ITEMS, "basicauths.secretgenerator.mittwald.de"):
        assert "deletionTimestamp" not in plane.api.get(CRD, name)["metadata"]
    assert "exists already" in deploy(plane, namespace, current, values)
    assert identities(tenant.api, "auth", "db") == before
    assert identities(ours, TOKEN, "onepassword-token") == tokens

    kinds_left = "compositecontrollers,decoratorcontrollers,clusterroles,clusterrolebindings"
    everything = ("get", f"{kinds_left},roles,rolebindings", "--all-namespaces", "--output=name")
    plane.kubectl("delete", "namespace", namespace)
    assert "/ophooks" in plane.kubectl(*everything).stdout
    migration_guide.follow(plane, "uninstall", "After the namespace was deleted")
    left = plane.kubectl(*everything).stdout
    assert ("/ophooks" in left, "/stand-in" in left) == (False, False)
    assert identities(tenant.api, "auth", "db") == before


def test_a_move_from_the_kustomize_release_and_to_a_second_metacontroller(bare):
    plane, ours, tenant = bare.plane, bare.plane.api.within("ophooks"), Tenant(bare)
    released = json.dumps([json.loads(line) for line in RELEASED.read_text().splitlines()])
    plane.apply(
        json.loads(released.replace("http://onepassword-connect:8080", bare.connect.server.url))
    )
    install.set_hook_token(plane, bare.token)
    ours.create("Secret", "onepassword-token", data=encode({"token": bare.connect.token}))
    everything = {"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}
    plane.let_metacontroller("as-released", [everything])

    with pod_runner.ServiceProxy("ophooks.ophooks:") as proxy:
        proxy.serve(pod_runner.replica(plane, "ophooks", POLICY_FILE=str(files.ALLOW_ALL_POLICY)))
        plane.start_metacontroller(env=proxy.env)
        item = tenant.synced("db", {"password": "1"}, metadata={"annotations": ON})
        rollouts = Rollouts(tenant)
        rollouts.run("web", pods.env_from("db"))
        before = identities(tenant.api, "db"), identities(ours, TOKEN)
        uid = ours.get("Deployment", "ophooks")["metadata"]["uid"]

        values = {
            "onepassword": {"connectHost": bare.connect.server.url},
            "existingMetacontroller": {"namespace": "ophooks", "serviceAccount": "second"},
        }
        move = ("--take-ownership", "--server-side=false")
        printed = deploy(plane, "ophooks", chart.FOLDER, values, *move)
        assert "ophooks-hook-token exists already" in printed
        assert "ophooks-tls was created" in printed
        assert printed.endswith("/run/ophooks/tls http://ophooks.ophooks:8080")
        assert ours.get("Deployment", "ophooks")["metadata"]["uid"] == uid
        shipped = yaml.safe_load((files.ROOT / "metacontroller/crd.yaml").read_text())
        assert plane.api.get(CRD, ITEMS)["spec"]["versions"] == shipped["spec"]["versions"]
        proxy.serve(pod_runner.replica(plane, "ophooks"))

        # The first instance lets go of our controllers, and a second one takes them.
        ours.create("ServiceAccount", "second")
        plane.kubectl(
            *("create", "clusterrolebinding", "second", "--clusterrole=test-engine-start"),
            "--serviceaccount=ophooks:second",
        )
        theirs = {"resources": [{"apiVersion": "v1", "resource": "limitranges"}], "hooks": {}}
        plane.api.create("DecoratorController", "theirs", spec=theirs)
        selector, verbose = "--target-label-selector=app.kubernetes.io/part-of", "--zap-log-level=4"
        plane.stop("metacontroller")
        plane.start_metacontroller(f"{selector}!=ophooks", verbose, name="first")
        account = f"--kubeconfig={plane.service_kubeconfig('ophooks', 'second')}"
        options = (f"{selector}=ophooks", verbose, account)
        plane.start_metacontroller(*options, name="second", env=proxy.env)
        tenant.synced("later", {"key": "value"})
        eventually(lambda: '"name":"theirs"' in (plane.folder / "first.log").read_text())
        assert (identities(tenant.api, "db"), identities(ours, TOKEN)) == before
        assert rollouts.counts() == {"web": 0}
        tenant.account.edit(item, {"password": "2"})
        rollouts.reach(web=1)
        assert '"name":"ophooks-' not in (plane.folder / "first.log").read_text()
        assert '"name":"theirs"' not in (plane.folder / "second.log").read_text()

    # Helm can now remove a field that kubectl had set.
    values |= {"onepassword": {"source": "none"}, "hookToken": {"existingSecret": TOKEN}}
    deploy(plane, "ophooks", chart.FOLDER, values)
    assert "onepassword" not in str(ours.get("Deployment", "ophooks")["spec"])
