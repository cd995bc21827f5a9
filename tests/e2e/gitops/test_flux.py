"""Flux's source, kustomize and helm controllers, with prune and drift detection."""

import json
import re
import secrets

import pytest
import yaml

from ophooks.base.metadata_keys import ALLOW_MERGE, AUTOGENERATE, ITEM_PATH, MITTWALD, PUSH_TO
from tests.e2e.cluster import eventually
from tests.e2e.gitops import features
from tests.e2e.gitops.features import applied_marker, events, value
from tests.e2e.gitops.manifests import TLS, generator, item, manifest, marker
from tests.support import files

SOURCE = ("source.toolkit.fluxcd.io/v1", "GitRepository", "gitrepositories")
SOURCE_REF = {"kind": "GitRepository", "name": "app"}
BLOCKS = re.findall(r"```yaml\n(.*?)```", (files.ROOT / "docs/gitops.md").read_text(), re.DOTALL)
(DOCUMENTED,) = (yaml.safe_load(block)["spec"] for block in BLOCKS if "healthCheckExprs" in block)


class FluxObject:
    """A Kustomization or a HelmRelease, with its GitRepository. It reconciles only on request."""

    def __init__(self, tenant, repository):
        self.tenant, self.repository, self.api = tenant, repository, tenant.api
        self.spec = self.default_spec()

    def path(self, resource, name="app"):
        return f"/apis/{resource[0]}/namespaces/{self.tenant.name}/{resource[2]}/{name}".rstrip("/")

    def get(self, resource=None):
        return self.api.call("GET", self.path(resource or self.resource))

    @property
    def ready(self):
        conditions = self.get()["status"].get("conditions", [])
        return next((it for it in conditions if it["type"] == "Ready"), {"status": None})

    def commit(self, objects):
        self.revision = self.repository.commit(self.files(objects))
        self._create(SOURCE, {"url": self.repository.url, "ref": {"branch": "main"}})
        self.refresh(SOURCE)
        self._create(self.resource, self.spec)

    def deploy(self, objects):
        self.commit(objects)

        def is_applied():
            assert self.revision[:12] in self.ready.get("message", ""), self.get()["status"]
            assert self.ready["status"] == "True", self.ready
            return True

        eventually(is_applied)

    def refresh(self, resource=None):
        resource, token = resource or self.resource, secrets.token_hex(4)
        patch = {"metadata": {"annotations": {"reconcile.fluxcd.io/requestedAt": token}}}
        self.api.call("PATCH", self.path(resource), patch, "application/merge-patch+json")
        eventually(lambda: self.get(resource)["status"].get("lastHandledReconcileAt") == token)

    def check_in_sync(self):
        self.refresh()
        eventually(lambda: self.ready["status"] == "True")

    def corrections(self):
        """Return the Events that name an object which Flux has changed, and their counts."""
        named = events(self.tenant, "Progressing", "DriftDetected")
        changes = (it for it in named if re.search("configured|created|changed", it["message"]))
        return {it["message"]: it.get("count") for it in changes}

    def _create(self, resource, spec):
        if not self.get(resource):
            body = {"apiVersion": resource[0], "kind": resource[1], "metadata": {"name": "app"}}
            self.api.call(
                "POST", self.path(resource, ""), body | {"spec": spec | {"interval": "1h"}}
            )


class Kustomization(FluxObject):
    resource = ("kustomize.toolkit.fluxcd.io/v1", "Kustomization", "kustomizations")

    def default_spec(self):
        return {
            "sourceRef": SOURCE_REF,
            "prune": True,
            "timeout": "4m",
            "wait": DOCUMENTED["wait"],
            "healthCheckExprs": DOCUMENTED["healthCheckExprs"],
        }

    def files(self, objects):
        for it in objects:
            if not it["kind"].startswith("Cluster"):
                it["metadata"]["namespace"] = self.tenant.name
        return {"all.yaml": yaml.safe_dump_all(objects)}


class HelmRelease(FluxObject):
    resource = ("helm.toolkit.fluxcd.io/v2", "HelmRelease", "helmreleases")

    def default_spec(self):
        return {
            "chart": {
                "spec": {"chart": "app", "sourceRef": SOURCE_REF, "reconcileStrategy": "Revision"}
            },
            "driftDetection": {"mode": "enabled"},
        }

    def files(self, objects):
        chart = {
            "Chart.yaml": json.dumps({"apiVersion": "v2", "name": "app", "version": "1.0.0"}),
            "objects.txt": yaml.safe_dump_all(objects),  # Helm would read the braces of a template.
            "templates": {"all.yaml": '{{ .Files.Get "objects.txt" }}'},
        }
        return {"app": chart}


@pytest.fixture(scope="module")
def flux(cluster):
    if not cluster.api.get("CustomResourceDefinition", "helmreleases.helm.toolkit.fluxcd.io"):
        pytest.skip("Flux does not run in this cluster.")


@pytest.fixture
def tool(request, flux, ophooks, tenant, repository):
    tool = getattr(request, "param", Kustomization)(tenant, repository)
    yield tool
    tool.api.call("DELETE", tool.path(tool.resource))
    eventually(lambda: not tool.get())


BOTH = pytest.mark.parametrize("tool", [Kustomization, HelmRelease], indirect=True)


@BOTH
def test_every_feature_causes_no_drift(tool, tenant):
    features.check_every_feature(tenant, tool)


@BOTH
def test_an_empty_data_causes_no_drift_nor_does_a_placeholder_with_its_annotation(tool, tenant):
    values = {"password": "first", "tls.crt": "a", "tls.key": "b"}
    filled = {ITEM_PATH: tenant.add_item("Postgres", **values)}
    left_alone = filled | {
        "kustomize.toolkit.fluxcd.io/ssa": "IfNotPresent",
        "helm.toolkit.fluxcd.io/driftDetection": "disabled",
    }
    objects = [manifest("Secret", "tls", left_alone, type=TLS, data={"tls.crt": "", "tls.key": ""})]
    for name, data in {"empty": {}, "null": None}.items():
        objects += [
            manifest("Secret", f"filled-{name}", filled, data=data),
            manifest("Secret", f"mittwald-{name}", {AUTOGENERATE: "password"}, data=data),
            manifest("Secret", f"target-{name}", {ALLOW_MERGE: "true"}, data=data),
            generator(name, "password", secret={"name": f"target-{name}", "mode": "Merge"}),
        ]
    tool.deploy([*objects, marker("1")])
    names = [it["metadata"]["name"] for it in objects if it["kind"] == "Secret"]
    eventually(lambda: all(value(tenant, name, "password") for name in names))
    before = features.secrets(tenant)

    tenant.api.patch("ConfigMap", "marker", data={"text": "by hand"})
    tool.check_in_sync()
    pattern = r"/([\w-]+) (?:configured|changed)"
    assert eventually(lambda: re.findall(pattern, " ".join(tool.corrections()))) == ["marker"]
    tool.deploy([*objects, marker("2")])
    eventually(lambda: features.secrets(tenant) == before)


def test_neither_a_renamed_field_nor_a_failed_push_blocks_a_commit(tool, tenant):
    path = tenant.add_item("Postgres", password="first")
    pushed = manifest("Secret", "pushed", {PUSH_TO: "vaults/Typo/items/a"}, stringData={"a": "b"})
    objects = [item("db", path, data={"P": "{{ password }}"}), pushed]
    tool.deploy([*objects, marker("1")])
    tenant.edit_item("Postgres", password=None, renamed="first")
    eventually(lambda: events(tenant, "FieldNotFound") and events(tenant, "VaultNotFound"))
    tool.deploy([*objects, marker("hotfix")])
    assert applied_marker(tenant) == "hotfix"


def test_what_has_no_keys_is_not_ready_and_the_next_commit_is_applied(tool, tenant):
    path = tenant.add_item("Postgres", password="first")

    def objects(suspend, filled_from, length):
        return [
            item("suspended", path, suspend=suspend),
            manifest("Secret", "filled", {ITEM_PATH: filled_from}),
            manifest("Secret", "mittwald", {AUTOGENERATE: "a", f"{MITTWALD}length": length}),
        ]

    tool.spec["timeout"] = "30s"
    tool.commit(objects(True, f"{path}-typo", "abc"))
    (failure, *_) = eventually(lambda: events(tenant, "HealthCheckFailed"))
    for name in ("suspended", "filled", "mittwald"):
        assert f"/{name} " in failure["message"]
    tool.deploy(objects(False, path, "20"))
    assert value(tenant, "suspended", "password") == value(tenant, "filled", "password") == "first"
