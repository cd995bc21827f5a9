"""Argo CD's application controller, with self-heal, prune and the shipped settings."""

import json
from functools import partial

import pytest

from ophooks.base.metadata_keys import (
    ALLOW_MERGE,
    AUTO_RESTART,
    AUTOGENERATE,
    BASELINE,
    ITEM_PATH,
    MITTWALD,
    PUSH_TO,
)
from tests.e2e.cluster import eventually
from tests.e2e.gitops import features
from tests.e2e.gitops.features import applied_marker, events, secrets, value
from tests.e2e.gitops.manifests import TLS, deployment, generator, item, manifest, marker
from tests.support import files

APPLICATIONS = "/apis/argoproj.io/v1alpha1/namespaces/argocd/applications"
REFRESH = "argocd.argoproj.io/refresh"
NEXT_WAVE = {"argocd.argoproj.io/sync-wave": "1"}
SERVER_SIDE = "ServerSideApply=true"
RESPECT = "RespectIgnoreDifferences=true"
RESTARTS = {AUTO_RESTART: "true"}
MERGED = {"name": "target", "mode": "Merge"}


class Application:
    def __init__(self, tenant, repository):
        self.tenant, self.repository, self.api = tenant, repository, tenant.cluster.api
        self.path = f"{APPLICATIONS}/{tenant.name}"
        self.options, self.annotations, self.self_heal = [], {}, True

    @property
    def status(self):
        return self.api.call("GET", self.path).get("status", {})

    @property
    def operation(self):
        """The last sync. Argo CD clears it for a moment when it starts the next."""
        return eventually(lambda: self.status.get("operationState"))

    def commit(self, objects):
        """Commit these objects. The first commit creates the Application."""
        named = {f"{it['kind']}-{it['metadata']['name']}.json": json.dumps(it) for it in objects}
        self.revision = self.repository.commit(named)
        if not self.api.call("GET", self.path):
            self._create()
        self.refresh()

    def deploy(self, objects):
        self.commit(objects)
        self.wait_for_sync("Succeeded")

    def wait_for_sync(self, phase):
        def has_ended():
            operation = self.operation
            assert operation.get("syncResult", {}).get("revision") == self.revision, self.status
            assert operation["phase"] in ("Succeeded", "Failed", "Error"), operation
            return operation

        operation = eventually(has_ended)
        assert operation["phase"] == phase, operation["message"]

    def refresh(self):
        """Have Git and the cluster compared now, and wait for the result."""
        patch = {"metadata": {"annotations": {REFRESH: "normal"}}}
        self.api.call("PATCH", self.path, patch, "application/merge-patch+json")
        eventually(
            lambda: (
                REFRESH not in self.api.call("GET", self.path)["metadata"].get("annotations", {})
            )
        )

    def check_in_sync(self):
        eventually(lambda: self.status["health"]["status"] == "Healthy")
        self.refresh()
        status = self.status
        assert [it["name"] for it in status["resources"] if it["status"] != "Synced"] == []
        assert (status["sync"]["status"], status.get("conditions")) == ("Synced", None)

    def corrections(self):
        """Return what changes with each sync. With self-heal, any diff starts one."""
        eventually(lambda: "operation" not in self.api.call("GET", self.path))
        return self.operation["startedAt"], self.operation["operation"]

    def _create(self, namespace=None):
        spec = {
            "project": "default",
            "source": {"repoURL": self.repository.url, "targetRevision": "main", "path": "."},
            "destination": {
                "server": "https://kubernetes.default.svc",
                "namespace": namespace or self.tenant.name,
            },
            "syncPolicy": {
                "automated": {"prune": True, "selfHeal": self.self_heal},
                "syncOptions": self.options,
                "retry": {"limit": 0},  # A retry would hide a sync that fails.
            },
        }
        metadata = {"name": self.tenant.name, "annotations": self.annotations}
        body = {"apiVersion": "argoproj.io/v1alpha1", "kind": "Application", "metadata": metadata}
        self.api.call("POST", APPLICATIONS, body | {"spec": spec})


def configure(cluster, **settings):
    cluster.api.within("argocd").patch("ConfigMap", "argocd-cm", data=settings)


@pytest.fixture(scope="module")
def argocd(cluster):
    if not cluster.api.get("CustomResourceDefinition", "applications.argoproj.io"):
        pytest.skip("Argo CD does not run in this cluster.")
    names = [app["metadata"]["name"] for app in cluster.api.call("GET", APPLICATIONS)["items"]]
    if others := [name for name in names if not name.startswith("e2e-")]:
        pytest.exit(f"The tests would change the settings of Argo CD, which serves {others[0]}.", 2)
    patch = files.ROOT / "examples/argocd/argocd-cm.yaml"
    cluster.kubectl("--namespace=argocd", "patch", "configmap", "argocd-cm", "--patch-file", patch)


@pytest.fixture
def app(argocd, ophooks, tenant, repository):
    app = Application(tenant, repository)
    yield app
    app.api.call("DELETE", app.path)
    app.api.delete("ClusterOnePasswordItem", tenant.name)


@pytest.mark.parametrize("options", [[], [SERVER_SIDE]], ids=["client-side", "server-side"])
@pytest.mark.parametrize("tracking", ["label", "annotation"])
def test_every_feature_stays_synced(app, cluster, tenant, tracking, options):
    configure(cluster, **{"application.resourceTrackingMethod": tracking})
    app.options = options
    features.check_every_feature(tenant, app)
    metadata = tenant.api.get("OnePasswordItem", "whole")["metadata"]
    assert ("app.kubernetes.io/instance" in metadata.get("labels", {})) == (tracking == "label")


@pytest.mark.parametrize(
    ("options", "compare"),
    [
        ([], ""),
        ([RESPECT], ""),
        ([SERVER_SIDE], ""),
        ([SERVER_SIDE], "ServerSideDiff=true"),
    ],
    ids=["client-side", "respected", "server-side", "server-side-diff"],
)
def test_placeholders_cause_no_diff_and_the_users_own_keys_still_do(app, tenant, options, compare):
    app.options = [*options, "ApplyOutOfSyncOnly=true"]
    app.annotations = {"argocd.argoproj.io/compare-options": compare}
    logins = '{"auths": {"registry.example.com": {"auth": "eDp5"}}}'
    values = {"password": "first", "tls.crt": "a", "tls.key": "b", ".dockerconfigjson": logins}
    filled = {ITEM_PATH: tenant.add_item("Postgres", **values)}
    pull = {"type": "kubernetes.io/dockerconfigjson", "stringData": {".dockerconfigjson": "{}"}}
    objects = [
        manifest("Secret", "tls", filled, type=TLS, data={"tls.crt": "", "tls.key": ""}),
        manifest("Secret", "pull", filled, **pull),
        manifest("Secret", "text", filled, data={"password": "Y2hhbmdlIG1l"}),
        manifest("Secret", "mixed", filled, data={"password": "", "own": "eA=="}),
        manifest("Secret", "plain", data={"own": "eA=="}),
    ]
    for name, data in {"empty": {}, "null": None, "blank": {"password": ""}}.items():
        objects += [
            manifest("Secret", f"filled-{name}", filled, data=data),
            manifest("Secret", f"mittwald-{name}", {AUTOGENERATE: "password"}, data=data),
            manifest("Secret", f"target-{name}", {ALLOW_MERGE: "true"}, data=data),
            generator(name, "password", secret={"name": f"target-{name}", "mode": "Merge"}),
        ]
    app.deploy([*objects, marker("1")])
    names = [it["metadata"]["name"] for it in objects if it["kind"] == "Secret"]
    eventually(lambda: all(value(tenant, name, "password") for name in set(names) - {"plain"}))
    app.check_in_sync()
    assert not app.operation["operation"]["sync"].get("autoHealAttemptsCount")

    versions = {
        name: tenant.api.get("Secret", name)["metadata"]["resourceVersion"] for name in names
    }
    app.deploy([*objects, marker("2")])
    app.check_in_sync()
    for name, version in versions.items():
        assert tenant.api.get("Secret", name)["metadata"]["resourceVersion"] == version, name

    # An edit of each Secret has it applied, which must not fail or start a fight.
    for secret in (it for it in objects if it["kind"] == "Secret"):
        secret["metadata"]["labels"] = {"edited": "yes"}
    app.deploy([*objects, marker("2")])
    if RESPECT in options:
        # Argo CD has applied all live keys of this Secret, and takes one self-heal to drop them.
        healed = eventually(lambda: app.operation["operation"]["sync"].get("resources"))
        assert [it["name"] for it in healed] == ["text"]
        app.wait_for_sync("Succeeded")
        eventually(lambda: value(tenant, "text", "tls.key"))
    eventually(lambda: all(value(tenant, name, "password") for name in set(names) - {"plain"}))
    app.check_in_sync()

    for name in ("plain", "mixed"):
        tenant.api.patch("Secret", name, data={"own": "eQ=="})
    eventually(lambda: value(tenant, "plain", "own") == value(tenant, "mixed", "own") == "x")
    eventually(lambda: value(tenant, "mixed", "password") == "first")


def test_a_renamed_field_does_not_block_a_later_wave(app, tenant):
    app.self_heal = False
    path = tenant.add_item("Postgres", password="first")
    template = item("db", path, data={"P": "{{ password }}"})
    app.deploy([template, marker("1", NEXT_WAVE)])
    tenant.edit_item("Postgres", password=None, renamed="first")
    eventually(lambda: events(tenant, "FieldNotFound"))

    app.deploy([template, marker("hotfix", NEXT_WAVE)])
    assert applied_marker(tenant) == "hotfix"
    assert result(app, "db").startswith("The Secret is stale. ")


def result(app, name):
    """Return the message with which an object ended its wave.

    Self-heal must be off: while its cache lags, Argo CD follows a sync with one of a few objects.
    """
    (found,) = (it for it in app.operation["syncResult"]["resources"] if it["name"] == name)
    return found["message"]


def test_an_application_that_is_created_suspended_can_be_resumed(app, tenant):
    app.self_heal = False
    path = tenant.add_item("Postgres", password="first")
    app.commit([item("db", path, suspend=True), marker("1", NEXT_WAVE)])
    app.wait_for_sync("Failed")
    assert ("spec.suspend is true" in result(app, "db"), applied_marker(tenant)) == (True, None)

    app.deploy([item("db", path, suspend=False), marker("1", NEXT_WAVE)])
    assert (value(tenant, "db", "password"), applied_marker(tenant)) == ("first", "1")


def test_a_secret_that_was_never_filled_holds_the_next_wave_until_it_is_fixed(app, tenant):
    app.self_heal = False
    path = tenant.add_item("Postgres", password="first")

    def objects(path, length):
        generated = {AUTOGENERATE: "password", f"{MITTWALD}length": length}
        filled = manifest("Secret", "filled", {ITEM_PATH: path})
        return [filled, manifest("Secret", "mittwald", generated), marker("1", NEXT_WAVE)]

    app.commit(objects(f"{path}-typo", "abc"))
    eventually(lambda: app.status["health"]["status"] == "Progressing")
    # Left alone, Argo CD would look again only at its next refresh.
    eventually(lambda: app.refresh() or app.operation["phase"] == "Failed")
    assert applied_marker(tenant) is None
    assert "does not have" in result(app, "filled") + result(app, "mittwald")

    app.deploy(objects(path, "20"))
    assert (value(tenant, "filled", "password"), applied_marker(tenant)) == ("first", "1")
    assert len(value(tenant, "mittwald", "password")) == 20


def test_a_failed_push_shows_and_blocks_no_wave(app, tenant):
    app.self_heal = False
    pushed = manifest("Secret", "pushed", {PUSH_TO: "vaults/Typo/items/a"}, stringData={"a": "b"})
    app.deploy([pushed, marker("1", NEXT_WAVE)])
    eventually(lambda: events(tenant, "VaultNotFound"))
    app.deploy([pushed, marker("2", NEXT_WAVE)])
    assert applied_marker(tenant) == "2"
    assert result(app, "pushed").startswith("Not pushed. VaultNotFound: ")


@pytest.mark.parametrize(
    ("options", "fields"),
    [(["Replace=true"], {"stringData": {"own": "x"}}), ([], {"data": None})],
    ids=["replace", "null-data"],
)
def test_a_sync_that_wipes_secrets_costs_no_value_and_no_restart(app, tenant, options, fields):
    app.options = options
    path = tenant.add_item("Postgres", password="first")
    objects = [
        manifest("Secret", "filled", {ITEM_PATH: path}, **fields),
        manifest("Secret", "mittwald", {AUTOGENERATE: "own-key"}, **fields),
        manifest("Secret", "target", {ALLOW_MERGE: "true"}, **fields),
        generator("merging", secret=MERGED),
        item("merging", path, data={"merged": "{{ password }}"}, secret=MERGED),
        deployment(tenant, "reader", RESTARTS | NEXT_WAVE, "filled", "mittwald", "target"),
    ]
    app.deploy([*objects, marker("0")])
    eventually(lambda: tenant.variable("reader", "merged") == ["first"])
    before, (pod,) = secrets(tenant), tenant.pods("reader")
    assert before["target"][1].keys() >= {"generated", "merged"}

    for text in "123":
        app.deploy([*objects, marker(text)])
        eventually(lambda: secrets(tenant) == before)
        app.check_in_sync()
    assert [it["metadata"]["uid"] for it in tenant.pods("reader")] == [pod["metadata"]["uid"]]

    # This restart comes after any that the syncs have caused.
    tenant.edit_item("Postgres", password="second")
    eventually(lambda: tenant.variable("reader", "merged") == ["second"])
    assert len(tenant.api.list("ReplicaSet")) == 2
    assert tenant.variable("reader", "generated") == [before["target"][1]["generated"]]


def test_a_workload_that_is_replaced_with_its_config_map_restarts_once(app, tenant):
    app.options = ["Replace=true"]
    reader = deployment(tenant, "reader", {"reloader.stakater.com/auto": "true"})
    container = reader["spec"]["template"]["spec"]["containers"][0]
    container["envFrom"] = [{"configMapRef": {"name": "marker"}}]
    app.deploy([reader, marker("1")])
    eventually(lambda: tenant.variable("reader", "text") == ["1"])
    eventually(
        lambda: BASELINE in tenant.api.get("Deployment", "reader")["metadata"]["annotations"]
    )

    app.deploy([reader, marker("2")])
    eventually(lambda: tenant.variable("reader", "text") == ["2"])
    app.check_in_sync()
    assert len(tenant.api.list("ReplicaSet")) == 2


def only_pod(tenant, name):
    (pod,) = eventually(lambda: tenant.pods(name))
    return pod["metadata"]["uid"]


def restart_witness(app, tenant, objects):
    """Restart another workload by a renewal, which comes after any earlier restart."""
    before = tenant.variable("witness", "generated")
    app.deploy([*objects, *witness(tenant, "2")])
    eventually(
        lambda: (
            tenant.variable("witness", "generated") == [value(tenant, "w", "generated")] != before
        )
    )


def witness(tenant, revision):
    return [
        generator("w", revision=revision),
        deployment(tenant, "witness", RESTARTS | NEXT_WAVE, "w"),
    ]


def test_manifests_that_are_pruned_and_come_back_cost_no_pod(app, tenant):
    """A move to another Application is a prune by one, and a create by the other."""
    stays = [deployment(tenant, name, RESTARTS | NEXT_WAVE, name) for name in ("kept", "plain")]
    stays += witness(tenant, "1")
    moved = [generator("kept"), manifest("Secret", "plain", {AUTOGENERATE: "generated"})]
    app.deploy([*moved, *stays])
    pods = {name: only_pod(tenant, name) for name in ("kept", "plain")}
    before = secrets(tenant)

    app.deploy(stays)
    eventually(lambda: not tenant.api.get("StringSecret", "kept"))
    eventually(lambda: not tenant.api.get("Secret", "plain"))
    app.deploy([*moved, *stays])
    eventually(lambda: events(tenant, "ValuesReused") and events(tenant, "ValuesReplaced"))
    restart_witness(app, tenant, [*moved, *stays[:2]])
    assert secrets(tenant)["kept"] == before["kept"]
    assert {name: only_pod(tenant, name) for name in pods} == pods
    assert tenant.variable("plain", "generated") == [before["plain"][1]["generated"]]


def test_a_generator_that_is_a_presync_hook_has_one_value(app, tenant):
    hook = generator("hook")
    hook["metadata"]["annotations"] = {"argocd.argoproj.io/hook": "PreSync"}
    objects = [hook, deployment(tenant, "reader", RESTARTS, "hook")]
    app.deploy([*objects, marker("1")])
    before, pod = secrets(tenant), only_pod(tenant, "reader")
    for text in "23":
        app.deploy([*objects, marker(text)])
        assert secrets(tenant) == before
    assert (len(events(tenant, "ValuesReused")), only_pod(tenant, "reader")) == (2, pod)


def test_only_a_stored_value_outlives_its_namespace(app, tenant):
    stored = generator("stored", store={"itemPath": f"vaults/{tenant.name}/items/Stored"})
    objects = [manifest("Namespace", tenant.name), generator("kept"), stored]

    def deploy(*more):
        """Return both values. A sync does not wait for the health of its last wave."""
        app.deploy([*objects, *more])
        return [
            eventually(partial(value, tenant, name, "generated")) for name in ("kept", "stored")
        ]

    kept_value, stored_value = deploy()

    cascade = {"metadata": {"finalizers": ["resources-finalizer.argocd.argoproj.io"]}}
    app.api.call("PATCH", app.path, cascade, "application/merge-patch+json")
    app.api.call("DELETE", app.path)
    eventually(lambda: not (app.api.call("GET", app.path) or app.api.get("Namespace", tenant.name)))
    new_value, restored_value = deploy(marker("again"))
    assert (new_value != kept_value, restored_value) == (True, stored_value)
