"""The example chart, under the real Helm."""

import shutil
import threading

import pytest

from tests.cluster.gitops.demo_vault import has_baseline, last_restart
from tests.cluster.strategies import server_side_only
from tests.cluster.tenant import ITEM
from tests.support import clients
from tests.support.api import data
from tests.support.sample_vault import EXAMPLES
from tests.support.waiting import WAIT_TIMEOUT, eventually


def values(password, encoded):
    return {
        "PGHOST": "db.example.com",
        "PAYMENTS_KEY": "sample-live-key",
        "PGPASSWORD": password,
        "DATABASE_URL": f"postgres://app:{encoded}@db.example.com/shop",
        "config.yaml": f'password: "{password}"\nreplica: replica.example.com\n',
        "CACHE_DIR": "${HOME}/cache",
        "LOG_FORMAT": "{{ level }}",
        "PGUSER": "app",
        "GREETING": "Hello, {{ name }}",
    }


@server_side_only
@pytest.mark.parametrize("mode", ["--server-side=false", "--server-side=true"], ids=["csa", "ssa"])
def test_an_upgrade_leaves_the_secret_and_the_restart_alone(tenant, demo, tmp_path, mode):
    chart = shutil.copytree(EXAMPLES / "helm", tmp_path / "chart")

    def helm(verb, *options, launch=clients.run):
        return launch(
            "helm",
            *(verb, "shop", chart, mode, f"--namespace={tenant.namespace}", *options),
            # With no kubelet, only a Deployment of no pods becomes ready.
            *("--wait", f"--timeout={WAIT_TIMEOUT}s", "--set=replicas=0"),
            home=tmp_path,
            env={"KUBECONFIG": str(tenant.stack.plane.kubeconfig("admin"))},
        )

    # The item is not synced until Helm says that it waits for it, and the Deployment not until Helm
    # is done. With no pods to wait for, its baseline would come just as Helm's wait ends, and Helm
    # fails on a generation that is new at that moment.
    is_waiting, is_installed = threading.Event(), threading.Event()

    def hold(request):
        if request.get("object", {}).get("kind") == "Deployment":
            is_installed.wait(WAIT_TIMEOUT)
        elif request.get("parent", {}).get("kind") == ITEM:
            is_waiting.wait(WAIT_TIMEOUT)

    tenant.stack.balancer.before_forwarding = hold
    with helm("install", "--debug", launch=clients.start) as install:
        try:
            assert any("waiting for resource" in line and ITEM in line for line in install.stdout)
            assert tenant.secret("shop") is None
        finally:
            is_waiting.set()
        output = install.stdout.read()
    is_installed.set()
    assert install.returncode == 0, output
    assert data(tenant.secret("shop")) == values("sample/p@ss:word", "sample%2Fp%40ss%3Aword")
    tenant.stack.balancer.before_forwarding = None
    has_baseline(tenant, "shop")
    demo.rotate("Postgres", "password", 'new"')
    rotated = values('new"', "new%22") | {
        "config.yaml": 'password: "new\\""\nreplica: replica.example.com\n'
    }
    tenant.holds("shop", rotated)
    restart = eventually(lambda: last_restart(tenant, "shop"))
    tenant.settled()
    secret, deployment = tenant.secret("shop"), tenant.api.get("Deployment", "shop")

    description = chart / "Chart.yaml"
    description.write_text(description.read_text().replace("0.1.0", "0.2.0"))
    helm("upgrade")
    assert tenant.api.get(ITEM, "shop")["metadata"]["labels"]["helm.sh/chart"] == "shop-0.2.0"
    tenant.resynced("shop")
    assert tenant.secret("shop") == secret
    assert tenant.api.get("Deployment", "shop")["spec"] == deployment["spec"]

    helm("upgrade", "--set=image=other", "--set=podAnnotations.mine=x")
    assert (tenant.secret("shop"), last_restart(tenant, "shop")) == (secret, restart)

    helm("upgrade", "--set=payments=test")
    changed = tenant.holds("shop", rotated | {"PAYMENTS_KEY": "sample-test-key"})
    assert changed["metadata"]["uid"] == secret["metadata"]["uid"]
