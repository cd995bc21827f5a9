"""The settings for Argo CD, against what the hooks answer. tests/e2e runs Argo CD itself."""

import json
import re

import pytest
import yaml

from ophooks.base import metadata_keys
from ophooks.base.problems import Reason
from ophooks.kube.cluster import Address
from ophooks.resources.requests import PENDING
from tests.quick.helpers import writing
from tests.quick.helpers.harness import NAMESPACE, manifest
from tests.support import chart, clients, files
from tests.support.connect import Fault

FOLDER = files.ROOT / "examples/argocd"
SETTINGS = yaml.safe_load((FOLDER / "argocd-cm.yaml").read_text())["data"]
HEALTH = "resource.customizations.health."
CHECK = SETTINGS[HEALTH + "onepassword.com_OnePasswordItem"]
WAITING = "Waiting for ophooks to see this spec."

# Argo CD gives a check no string, math or io library.
SANDBOX = """
local allowed = {obj = obj, ipairs = ipairs, pairs = pairs, type = type, table = table}
local health = assert(load(check, "health", "t", allowed))()
io.write(health.status, " ", health.message)
"""


def as_lua(value):
    if isinstance(value, list):
        value = dict(enumerate(value, start=1))
    if isinstance(value, dict):
        return "{" + ",".join(f"[{as_lua(k)}]={as_lua(v)}" for k, v in value.items()) + "}"
    if isinstance(value, str):
        return '"' + "".join(f"\\{byte:03}" for byte in value.encode()) + '"'
    return "nil" if value is None else json.dumps(value)


@pytest.fixture
def health(hooks, tmp_path):
    """Return the health of the stored parent. Its message must be that of Synced, or `WAITING`."""

    def health(name="app"):
        parent = hooks.parent(name)
        check = SETTINGS[f"{HEALTH}{parent['apiVersion'].partition('/')[0]}_{parent['kind']}"]
        script = f"local obj, check = {as_lua(parent)}, {as_lua(check)}{SANDBOX}"
        output = clients.run("lua", "-", home=tmp_path, stdin=script).stdout
        verdict, _, message = output.partition(" ")
        if message == WAITING:
            return verdict, None
        ready, synced = parent["status"]["conditions"][:2]
        is_stale = (ready["status"], synced["status"]) == ("True", "False")
        assert message == ("The Secret is stale. " if is_stale else "") + synced["message"]
        # Argo CD's own check, Flux and kubectl show the message of Ready.
        assert (f"is stale. {synced['message']}" in ready["message"]) == is_stale
        return verdict, synced["reason"]

    return health


def test_a_new_item_progresses_until_its_secret_has_been_observed(hooks, health):
    hooks.store("App", {"key": "one"})
    hooks.ask()
    assert health() == ("Progressing", None)
    hooks.edit(status=PENDING)
    assert health() == ("Progressing", None)
    hooks.sync()
    hooks.save(hooks.sync())
    assert health() == ("Progressing", "Writing")
    hooks.save(hooks.sync())
    assert health() == ("Healthy", "Synced")


def test_an_answer_for_an_older_spec_counts_for_nothing(hooks, health):
    hooks.synced()
    hooks.edit(spec={"itemPath": "vaults/Prod/items/Typo"})
    assert health() == ("Progressing", None)
    hooks.settle()
    assert health() == ("Degraded", "ItemNotFound")
    hooks.edit(spec={"itemPath": "vaults/Prod/items/App"})
    assert health() == ("Progressing", None)
    hooks.settle()
    assert health() == ("Healthy", "Synced")


def test_new_keys_progress_until_they_are_written(hooks, health):
    hooks.synced()
    hooks.edit(spec={"data": {"key": "{{ key }}", "more": "x"}})
    hooks.save(hooks.sync())
    assert health() == ("Progressing", "Writing")
    hooks.edit(spec={"data": {"more": "{{ typo }}"}})
    hooks.settle()
    assert health() == ("Degraded", "FieldNotFound")


@pytest.mark.parametrize(
    ("kind", "spec"),
    [
        ("StringSecret", {"fields": [{"fieldName": "password"}]}),
        ("BasicAuth", {}),
        ("SSHKeyPair", {"algorithm": "ed25519"}),
    ],
)
def test_a_generator_has_the_health_of_an_item(hooks, health, monkeypatch, kind, spec):
    address = Address("secretgenerator.mittwald.de/v1alpha1", kind, NAMESPACE, "app")
    monkeypatch.setattr(hooks, "parent", lambda name: hooks.cluster.get(address))
    hooks.cluster.put(manifest() | {"apiVersion": address.api_version, "kind": kind, "spec": spec})
    assert health() == ("Progressing", None)
    hooks.save(hooks.sync())
    assert health() == ("Progressing", "Writing")
    hooks.save(hooks.sync())
    assert health() == ("Healthy", "Synced")
    hooks.edit(spec={"rotateEvery": "nonsense"})
    assert health() == ("Progressing", None)
    hooks.settle()
    assert health() == ("Degraded", "InvalidSpec")


def test_a_rotation_that_is_being_written_blocks_no_wave(hooks, health):
    hooks.account.edit(hooks.synced(), {"key": "two"})
    hooks.age_caches()
    hooks.save(hooks.sync())
    assert health() == ("Healthy", "Writing")


@pytest.mark.parametrize(
    ("status", "reason", "with_none"),
    [
        (500, "Unreachable", "Progressing"),
        (401, "Unauthorized", "Progressing"),
        (403, "Forbidden", "Degraded"),
    ],
)
def test_a_failure_blocks_a_wave_only_if_there_is_no_secret(
    hooks, health, status, reason, with_none
):
    hooks.synced()
    hooks.ask(name="new")
    hooks.connect.misbehave(Fault(status))
    hooks.age_caches()
    assert hooks.settle().outcome == ("True", reason)
    assert health() == ("Healthy", reason)
    hooks.settle("new")
    assert health("new") == (with_none, reason)


def test_a_lost_item_blocks_no_wave(hooks, health):
    hooks.account.delete(hooks.synced())
    hooks.age_caches()
    assert hooks.settle().outcome == ("True", "ItemNotFound")
    assert health() == ("Healthy", "ItemNotFound")


def test_a_renamed_field_blocks_no_wave(hooks, health):
    item_id = hooks.synced({"password": "one"}, spec={"data": {"P": "{{ password }}"}})
    hooks.account.edit(item_id, {"password": None, "renamed": "one"})
    hooks.age_caches()
    hooks.settle()
    assert health() == ("Healthy", "FieldNotFound")


def test_a_stored_generator_holds_the_wave_until_its_new_value_is_written(
    hooks, health, monkeypatch
):
    generator = writing.Stored(writing.allow_writes(hooks))
    monkeypatch.setattr(hooks, "parent", lambda name: generator.raw)
    generator.settle()
    assert generator.edit(revision="2").sync().outcome == ("Unknown", "WritePending")
    assert health() == ("Progressing", "WritePending")
    generator.settle()
    assert health() == ("Healthy", "Synced")


def test_a_stalled_spec_is_degraded(hooks, health):
    hooks.ask(spec={"itemPath": "nonsense"})
    hooks.settle()
    assert health() == ("Degraded", "InvalidSpec")


def test_neither_a_warning_nor_the_ignore_tag_spoils_health(hooks, health):
    item_id = hooks.synced({"key": "one", "ключ": "two"})
    assert "KeySkipped" in hooks.settle().conditions
    assert health() == ("Healthy", "Synced")
    hooks.account.edit(item_id, {"key": "two"}, tags=[metadata_keys.IGNORE_TAG])
    hooks.age_caches()
    hooks.settle()
    assert health() == ("Healthy", "UpdatesIgnored")


def test_the_operators_status_is_not_taken_for_ours(hooks, health):
    hooks.ask(status={"observedGeneration": 1, "conditions": [{"type": "Ready", "status": "True"}]})
    assert health() == ("Progressing", None)


def test_the_check_names_only_reasons_that_exist():
    named = set(re.findall(r"(\w+) = true", CHECK))
    assert named
    assert named <= set(Reason)


def test_every_kind_has_the_same_check():
    checks = {key.removeprefix(HEALTH): text for key, text in SETTINGS.items() if HEALTH in key}
    generators = ("StringSecret", "BasicAuth", "SSHKeyPair")
    kinds = [f"secretgenerator.mittwald.de_{kind}" for kind in generators]
    items = ["onepassword.com_OnePasswordItem", "onepassword.com_ClusterOnePasswordItem"]
    items += ["onepassword.com_OnePasswordPush"]
    del checks["Secret"]
    assert checks == dict.fromkeys([*items, *kinds], CHECK)


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet", "DaemonSet"])
@pytest.mark.parametrize(
    ("annotations", "compared"),
    [
        (None, {}),
        ({}, {}),
        ({metadata_keys.LAST_RESTARTED: "now"}, {}),
        ({metadata_keys.LAST_RESTARTED: "now", "theirs": "x"}, {"annotations": {"theirs": "x"}}),
    ],
)
def test_the_ignore_rule_hides_a_restart_and_nothing_else(kind, annotations, compared, tmp_path):
    rule = yaml.safe_load(SETTINGS[f"resource.customizations.ignoreDifferences.apps_{kind}"])
    paths = [
        [part.replace("~1", "/") for part in pointer.split("/")[1:]]
        for pointer in rule["jsonPointers"]
    ]
    # As in Argo CD, the pointers go first, and each expression is the argument of a `del`.
    steps = [f"delpaths({json.dumps(paths)})", *(f"del({e})" for e in rule["jqPathExpressions"])]
    workload = json.dumps({"spec": {"template": {"metadata": {"annotations": annotations}}}})
    result = clients.run("jq", " | ".join(steps), home=tmp_path, stdin=workload)
    assert json.loads(result.stdout) == {"spec": {"template": {"metadata": compared}}}


def test_the_annotation_that_holds_data_is_masked():
    assert SETTINGS["resource.sensitive.mask.annotations"] == metadata_keys.LAST_APPLIED


def test_the_applications_follow_the_docs_and_install_the_controllers_last(tmp_path):
    first, second = (
        application["spec"] for application in files.documents(FOLDER / "application.yaml")
    )
    engine, repository = first["sources"]
    page = (files.ROOT / "docs/install.md").read_text()
    assert (
        f"helm install {engine['helm']['releaseName']} oci://{engine['repoURL']}/{engine['chart']} "
        f"--version {engine['targetRevision']} "
    ) in page
    named = re.findall(r"--values (metacontroller/\S+)", page)
    assert engine["helm"]["valueFiles"] == [f"${repository['ref']}/{path}" for path in named]

    ours = second["source"]
    objects = chart.render(tmp_path, ours["helm"]["valuesObject"], chart=files.ROOT / ours["path"])
    (subject,) = objects["ClusterRoleBinding", "ophooks-controllers"]["subjects"]
    assert subject["namespace"] == first["destination"]["namespace"]
    waves = {
        (
            resource["kind"].endswith("Controller"),
            resource["metadata"].get("annotations", {}).get("argocd.argoproj.io/sync-wave"),
        )
        for resource in objects.values()
    }
    assert waves == {(False, None), (True, "1")}
