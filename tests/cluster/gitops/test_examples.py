"""Each example makes the Secret that it promises, and kubectl then sees nothing to do."""

import base64
import json

import pytest

from ophooks.base import metadata_keys
from tests.cluster.gitops.demo_vault import has_baseline, last_restart
from tests.cluster.strategies import dynamic_only, server_side_only
from tests.cluster.tenant import ITEM
from tests.support import clients, pods
from tests.support.api import data
from tests.support.sample_vault import EXAMPLES
from tests.support.waiting import eventually

MANIFESTS = sorted(set(EXAMPLES.glob("*.yaml")) - {EXAMPLES / "sample-vault.yaml"})

SECRETS = {
    "postgres": {
        "username": "app",
        "password": "sample/p@ss:word",
        "database-name": "shop",
        "primary.host": "db.example.com",
        "replica.host": "replica.example.com",
        "ca.crt": "sample certificate of the database's CA\n",
    },
    "shop-env": {
        "DATABASE_URL": "postgres://app:sample%2Fp%40ss%3Aword@db.example.com/shop",
        "PAYMENTS_KEY": "sample-live-key",
        "PGSSLMODE": "require",
        "MAIL_HOST": "smtp.example.com",
        "MAIL_PASSWORD": "sample-mail-password",
    },
    "web-tls": {"tls.crt": "sample certificate chain\n", "tls.key": "sample private key\n"},
    "shop-repository": {
        "type": "git",
        "url": "https://git.example.com/shop/manifests.git",
        "username": "deploy",
        "password": "sample-git-token",
    },
}
ROTATED = {
    "postgres": {"password": "new"},
    "shop-env": {"DATABASE_URL": "postgres://app:new@db.example.com/shop"},
    "web-tls": {"tls.key": "new"},
    "shop-repository": {"password": "new"},
}


@pytest.fixture
def kubectl(tenant):
    def kubectl(verb, paths, *options, check=True):
        names = [f"--filename={path}" for path in paths]
        arguments = (verb, f"--namespace={tenant.namespace}", *names, *options)
        return tenant.stack.plane.kubectl(*arguments, check=check)

    return kubectl


@pytest.fixture
def by_annotation(tmp_path):
    """The two other ways to ask for a Secret. There the hooks write to objects that Git owns."""
    path = {metadata_keys.ITEM_PATH: "vaults/Demo/items/Git"}
    asking = path | {metadata_keys.ITEM_NAME: "asked", metadata_keys.AUTO_RESTART: "true"}
    secret = {"metadata": {"name": "filled", "annotations": path}, "data": {"mine": "eA=="}}
    spec = pods.spec("Deployment", "asks", {"mine": "x"}, pods.env_from("asked"))
    deployment = {"metadata": {"name": "asks", "annotations": asking}, "spec": spec}
    objects = [
        {"apiVersion": "v1", "kind": "Secret", **secret},
        {"apiVersion": "apps/v1", "kind": "Deployment", **deployment},
    ]
    manifest = tmp_path / "by-annotation.json"
    manifest.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))
    return manifest


def pulls_with(tenant, token):
    def secret():
        found = tenant.secret("pull-secret")
        assert found
        auth = base64.b64encode(f"robot:{token}".encode()).decode()
        login = {"username": "robot", "password": token, "auth": auth}
        parsed = {key: json.loads(value) for key, value in data(found).items()}
        assert parsed == {".dockerconfigjson": {"auths": {"registry.example.com": login}}}
        return found

    return eventually(secret)


def synced(tenant):
    """Wait for the Secret of each example, and return them by name."""
    secrets = {name: tenant.holds(name, values) for name, values in SECRETS.items()}
    secrets["pull-secret"] = pulls_with(tenant, "sample-registry-token")
    for item in tenant.api.list(ITEM):
        tenant.status(item["metadata"]["name"], "True", "Synced")
    has_baseline(tenant, "shop")
    return secrets


def rotate(tenant, demo):
    demo.rotate("Postgres", "password", "new")
    demo.rotate("Git", "token", "new")
    demo.rotate("Registry", "token", "new")
    demo.account.edit(demo.ids["Web certificate"], attach={"privkey.pem": b"new"})
    for name, values in SECRETS.items():
        tenant.holds(name, values | ROTATED[name])
    pulls_with(tenant, "new")


@dynamic_only
@pytest.mark.parametrize("mode", ["--server-side=false", "--server-side=true"], ids=["csa", "ssa"])
def test_no_diff_after_sync_rotation_and_restart(tenant, demo, kubectl, by_annotation, mode):
    manifests = [*MANIFESTS, by_annotation]

    def diff(*options):
        result = kubectl("diff", manifests, mode, *options, check=False)
        return result.returncode, result.stdout + result.stderr

    kubectl("apply", manifests, mode)
    secrets = synced(tenant)
    assert len(secrets) == len(MANIFESTS)
    assert {name: one["type"] for name, one in secrets.items() if one["type"] != "Opaque"} == {
        "web-tls": "kubernetes.io/tls",
        "pull-secret": "kubernetes.io/dockerconfigjson",
    }
    labels = secrets["shop-repository"]["metadata"]["labels"]
    assert labels["argocd.argoproj.io/secret-type"] == "repository"
    has_baseline(tenant, "asks")
    eventually(lambda: "token" in data(tenant.secret("filled")))
    assert diff() == (0, "")

    rotate(tenant, demo)
    eventually(lambda: data(tenant.secret("filled"))["token"] == "new")
    assert diff() == (0, "")

    restarts = {
        name: eventually(lambda name=name: last_restart(tenant, name)) for name in ("shop", "asks")
    }
    assert diff() == (0, "")
    kubectl("apply", manifests, mode)
    assert {name: last_restart(tenant, name) for name in restarts} == restarts

    tenant.api.patch(ITEM, "shop", spec={"data": {"PGSSLMODE": "disable"}})
    code, output = diff(*(["--force-conflicts"] if mode.endswith("true") else []))
    assert (code, "+    PGSSLMODE: require" in output) == (1, True)


@server_side_only
def test_an_applyset_prunes_none_of_our_secrets(tenant, demo, by_annotation, tmp_path):
    def apply(paths):
        """Return what was not left unchanged."""
        output = clients.run(
            "kubectl",
            "apply",
            "--prune",
            "--applyset=configmap/examples",
            f"--namespace={tenant.namespace}",
            *(f"--filename={path}" for path in paths),
            home=tmp_path,
            env={
                "KUBECONFIG": str(tenant.stack.plane.kubeconfig("admin")),
                "KUBECTL_APPLYSET": "true",
            },
        ).stdout
        return [line for line in output.splitlines() if not line.endswith(" unchanged")]

    def uids():
        return {
            one["metadata"]["name"]: one["metadata"]["uid"] for one in tenant.api.list("Secret")
        }

    # An ApplySet looks only among the kinds that it holds, so it must hold a Secret.
    manifests = [*MANIFESTS, by_annotation]
    apply(manifests)
    synced(tenant)
    has_baseline(tenant, "asks")
    before = uids()
    assert apply(manifests) == []
    rotate(tenant, demo)
    eventually(lambda: last_restart(tenant, "shop") and last_restart(tenant, "asks"))
    assert apply(manifests) == []
    assert uids() == before

    # It is only the missing label that shields them.
    label = "applyset.kubernetes.io/part-of"
    labels = {label: tenant.api.get(ITEM, "postgres")["metadata"]["labels"][label]}
    tenant.api.patch("Secret", "postgres", metadata={"labels": labels})
    assert apply(manifests) == ["secret/postgres pruned"]
