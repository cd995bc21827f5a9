"""docs/how-to/move-from-external-secrets.md, followed from the objects that ESO leaves."""

import json
import os
import sys
from pathlib import Path

from tests.cluster import external_secrets_operator as eso
from tests.cluster import migration_guide, own_cluster
from tests.cluster.rollouts import ON, Rollouts
from tests.cluster.stack import NO_POLLING
from tests.cluster.tenant import ITEM, Tenant
from tests.support import install, pods
from tests.support.api import data, encode
from tests.support.canary import CANARY, leaks
from tests.support.waiting import eventually

PAGE = "move-from-external-secrets"
TRACKED = {"app.kubernetes.io/instance": "argocd"}
# What ESO makes of each ExternalSecret.
VALUES = {
    "payments": {"API_Key": CANARY, "note": ""},
    "database": {"URL": "postgres://app:pg@db", "KEY": CANARY},
    "session": {"password": f"{CANARY}-generated"},
    "orphan": {"user": "app"},
    "sso": {"clientSecret": "pg"},
    "shared": {"user": "app"},
}
NAMES = ("payments", "database-env", "session", "orphan", "argocd-secret", "shared")
SECRETS = sorted(["Secret default/shared", *(f"Secret shop/{name}" for name in NAMES)])


class Move:
    """A cluster with a repository's ExternalSecrets, and ophooks installed beside them."""

    def __init__(self, stack, folder, crds=eso.CRDS):
        self.stack, self.plane = stack, stack.plane
        self.tenant = tenant = Tenant(stack, "shop")
        self.payments = tenant.store("Payments", {"API Key": CANARY, "note": ""})
        self.postgres = tenant.store("Postgres", {"username": "app", "password": "pg"})
        self.folder = folder / "repository"
        self.folder.mkdir()
        text = Path(__file__).with_name("external_secrets.yaml").read_text()
        (self.folder / "shop.yaml").write_text(
            text.replace("CONNECT_HOST", stack.connect.server.url)
        )
        eso.install(self.plane, crds)
        own = {"metadata": {"labels": TRACKED}, "data": encode({"own": "1"})}
        tenant.api.create("Secret", "argocd-secret", **own)
        self.apply()
        # As under GitOps, the pods may be older than their Secrets.
        self.rollouts = Rollouts(tenant)
        reads = pods.optional(pods.env_from(*NAMES))
        switches = {"ours": ON, "auto": {"reloader.stakater.com/auto": "true"}}
        switches["search"] = {"reloader.stakater.com/search": "true"}
        for name, annotations in switches.items():
            self.rollouts.run(name, reads, annotations, follows=False, replicas=1)

    def install(self):
        stack = self.stack
        overlay = "tests/cluster/with_generators_and_reloader"
        install.apply(self.plane, stack.balancer.url, stack.token, overlay)
        stack.serve(**NO_POLLING)
        stack.start_metacontroller()

    def apply(self):
        self.plane.kubectl("apply", "--namespace=shop", f"--filename={self.folder}")

    def step(self, number, setup=""):
        connect = self.stack.connect
        variables = {"MANIFESTS": self.folder, "ESO_NAMESPACE": eso.NAMESPACE}
        # The doctor also says that the service has no ready pod, since no kubelet runs here.
        command = f"""
            cd {self.folder.parent}
            export OP_CONNECT_HOST={connect.server.url} OP_CONNECT_TOKEN={connect.token}
            export PYTHONPATH={os.pathsep.join(sys.path)}
            ophooks() {{ {sys.executable} -m ophooks "$@" {setup}; }}
        """
        output = migration_guide.follow(self.plane, PAGE, "Steps", number, command, **variables)
        assert not leaks(output)
        return output

    def doctor(self, number):
        """Return the objects of each finding about the manifests, by its code and message."""
        output = self.step(number, "--output json || test $? = 1")
        findings = json.loads(output[output.index("{") :])["findings"]
        found = (one for one in findings if one["check"] == "manifests")
        return {
            one["message"] if one["code"] == "keys-differ" else one["code"]: one["objects"]
            for one in found
        }

    def secrets(self):
        return {
            name: (one["metadata"]["uid"], data(one))
            for one in self.plane.api.list("Secret")
            if (name := "Secret {namespace}/{name}".format(**one["metadata"])) in SECRETS
        }

    def pods(self):
        return {one["metadata"]["uid"] for one in self.tenant.api.list("Pod")}

    def merge(self):
        """Prune first, which is the worse order, and then apply."""
        self.plane.kubectl("delete", "clusterexternalsecrets,externalsecrets", "--all", "-A")
        self.apply()
        eventually(lambda: self.tenant.api.get(ITEM, "shared"))
        for name in ("payments", "database", "orphan", "sso", "shared"):
            self.tenant.status(name, "True", "Synced")
        self.tenant.status("session", "True", "Synced", "StringSecret")

    def rotate(self):
        """Show that ophooks now writes each kind of Secret, and that the readers follow."""
        self.tenant.account.edit(self.postgres, {"password": "new"})
        self.tenant.holds("database-env", VALUES["database"] | {"URL": "postgres://app:new@db"})
        self.tenant.holds("argocd-secret", {"own": "1", "clientSecret": "new"})
        self.rollouts.reach(ours=1, auto=1, search=1)


def test_each_secret_keeps_its_uid_and_bytes_and_no_pod_restarts(tmp_path):
    with own_cluster.started(tmp_path) as stack:
        move = Move(stack, tmp_path)
        plane, tenant = stack.plane, move.tenant
        eso.reconcile(plane, VALUES)
        move.install()
        eventually(lambda: len(move.pods()) == 3)
        before, running = move.secrets(), move.pods()
        assert sorted(before) == SECRETS

        move.step(1)
        tenant.account.edit(move.payments, {"note": None, "added": CANARY, "API Key": "other"})
        found = move.doctor(2)
        told = '"API_Key" would change. "added" would be added. "note" would stay, but no '
        told += "longer be updated."
        assert found.pop(told) == ["Secret shop/payments"]
        assert found.pop('"KEY" would change.') == ["Secret shop/database-env"]
        assert (found["eso-handover"], len(found["keys-same"])) == (SECRETS, 5)
        assert found.keys() == {"eso-handover", "eso-running", "keys-same"}
        tenant.account.edit(move.payments, {"note": "", "added": None, "API Key": CANARY})

        move.step(3)
        move.step(4)
        assert tenant.secret("payments")["metadata"]["labels"].keys().isdisjoint(TRACKED)
        assert tenant.secret("argocd-secret")["metadata"]["labels"].items() >= TRACKED.items()
        move.step(5)
        assert not any(one["metadata"].get("finalizers") for one in plane.api.list("Namespace"))
        move.merge()
        assert move.doctor(6) == {"keys-same": SECRETS}

        plane.kubectl("delete", "crds", *(one["metadata"]["name"] for one in eso.CRDS))
        move.step(7)
        move.rollouts.stay()
        assert (move.secrets(), move.pods()) == (before, running)
        marks = [
            {**one["metadata"]["labels"], **one["metadata"]["annotations"]}
            for one in map(tenant.secret, NAMES)
        ]
        assert [key for one in marks for key in one if eso.GROUP in key] == []

        move.rotate()
        assert move.secrets()["Secret shop/session"] == before["Secret shop/session"]
        assert own_cluster.refused(stack) == []
