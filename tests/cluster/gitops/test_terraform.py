"""The example for Terraform, under OpenTofu and the real Kubernetes provider."""

import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from ophooks.base import metadata_keys
from tests.cluster.gitops.demo_vault import has_baseline, last_restart
from tests.cluster.strategies import server_side_only
from tests.cluster.tenant import ITEM
from tests.support import clients, files
from tests.support.api import data
from tests.support.sample_vault import EXAMPLES
from tests.support.waiting import WAIT_TIMEOUT, eventually

WORKLOADS = ("web", "worker")
MAIL = {"HOST": "smtp.example.com", "PASSWORD": "sample-mail-password"}
SHOP = {
    "DATABASE_URL": "postgres://app:sample%2Fp%40ss%3Aword@db.example.com/shop",
    "PAYMENTS_KEY": "sample-live-key",
    "CACHE_DIR": "${HOME}/cache",
    "MAIL_HOST": "smtp.example.com",
    "MAIL_PASSWORD": "sample-mail-password",
}


class Tofu:
    def __init__(self, tenant, folder):
        self.tenant = tenant
        self.folder = shutil.copytree(EXAMPLES / "terraform", folder)
        self.env = {
            "TF_VAR_kubeconfig": str(tenant.stack.plane.kubeconfig("admin")),
            "TF_VAR_namespace": tenant.namespace,
        }

    def run(self, verb, *options, check=True):
        arguments = (verb, "-no-color", *options)
        return clients.run("tofu", *arguments, home=self.folder, env=self.env, check=check)

    def secrets(self):
        """Return what each data source read."""
        resources = json.loads(self.run("show", "-json").stdout)["values"]["root_module"]
        read = [one for one in resources["resources"] if one["mode"] == "data"]
        return {one["name"]: one["values"]["data"] for one in read}

    def plans_nothing(self):
        return self.run("plan", "-detailed-exitcode").returncode == 0

    @contextmanager
    def waiting_for(self, *names):
        """Apply, see it wait on these manifests while their item is missing, and then end."""
        with ThreadPoolExecutor() as pool:
            applying = pool.submit(self.run, "apply", "-auto-approve")
            eventually(lambda: applying.done() or all(map(self._has_no_item, names)))
            for name in names:
                assert not applying.done(), applying.result().stdout
                self.tenant.resynced(name)
            assert not applying.done(), applying.result().stdout
            yield
            assert "Warning" not in applying.result().stdout

    def edit(self, name, pattern, replacement):
        path = self.folder / name
        text, count = re.subn(pattern, replacement, path.read_text())
        assert count
        path.write_text(text)

    def _has_no_item(self, name):
        item = self.tenant.api.get(ITEM, name)
        return item and "ItemNotFound" in str(item["status"])


@pytest.fixture
def tofu(tenant, tmp_path):
    files.require("tofu", files.TERRAFORM_PLUGINS)
    tofu = Tofu(tenant, tmp_path / "terraform")
    tofu.run("init", f"-plugin-dir={files.TERRAFORM_PLUGINS}")
    # The default is ten minutes, for which a failing test would hang.
    timeouts = f'timeouts {{\ncreate = "{WAIT_TIMEOUT}s"\nupdate = "{WAIT_TIMEOUT}s"\n}}\n'
    tofu.edit("secrets.tf", r"(?m)^(?=  wait \{)", timeouts)
    return tofu


@server_side_only
def test_apply_waits_for_the_secrets_and_a_rotation_plans_nothing(tenant, demo, tofu):
    # Two manifests need the item Mail, so neither wait can end while it has another title.
    demo.account.edit(demo.ids["Mail"], title="Not yet")
    with tofu.waiting_for("mail", "shop"):
        demo.account.edit(demo.ids["Mail"], title="Mail")
    assert tofu.secrets() == {"mail": MAIL, "shop": SHOP}
    assert tenant.secret("shop-env")["metadata"]["labels"]["team"] == "shop"
    for name in WORKLOADS:
        has_baseline(tenant, name)
    assert tofu.plans_nothing()

    demo.rotate("Mail", "PASSWORD", "new")
    tenant.holds("mail", MAIL | {"PASSWORD": "new"})
    tenant.holds("shop-env", SHOP | {"MAIL_PASSWORD": "new"})
    restarts = [eventually(lambda name=name: last_restart(tenant, name)) for name in WORKLOADS]
    assert tofu.plans_nothing()

    tofu.edit("workloads.tf", "shop:1.0.0", "shop:2.0.0")
    tofu.edit("secrets.tf", "items/Registry", "items/[New] Registry")
    with tofu.waiting_for("pull-secret"):
        vault = demo.account.items[demo.ids["Mail"]]["vault"]["id"]
        demo.account.add_item(vault, "[New] Registry", {"username": "other", "token": "t"})
    login = json.loads(data(tenant.secret("pull-secret"))[".dockerconfigjson"])
    assert login["auths"]["registry.example.com"]["username"] == "other"
    assert [last_restart(tenant, name) for name in WORKLOADS] == restarts
    assert tofu.plans_nothing()

    # Without the two settings of the example, each workload would lose the mark of its restart.
    tofu.edit("workloads.tf", r"(?s)lifecycle \{.*?\n  \}", "")
    tofu.edit("workloads.tf", r"computed_fields = .*", "")
    assert tofu.run("plan").stdout.count(f'- "{metadata_keys.LAST_RESTARTED}"') == len(WORKLOADS)
