"""Argo CD's health check and ignore rules for Secrets, against what the hooks write."""

import json

import pytest
import yaml

from ophooks.base.metadata_keys import (
    ALLOW_MERGE,
    AUTOGENERATE,
    GENERATOR_TYPE,
    ITEM_PATH,
    ITEM_VERSION,
    KUBECTL_LAST_APPLIED,
    MITTWALD,
    PUSH_TO,
)
from tests.quick.generate import test_annotations
from tests.quick.helpers import writing
from tests.quick.helpers.fake_cluster import merged
from tests.quick.install.test_argocd import HEALTH, SETTINGS, as_lua
from tests.support import clients
from tests.support.api import encode

FILLED = {ITEM_PATH: "vaults/Prod/items/App"}
GENERATED = {AUTOGENERATE: "password, key"}
PULL = "kubernetes.io/dockerconfigjson"


@pytest.fixture
def health(hooks, tmp_path):
    assert SETTINGS["resource.customizations.useOpenLibs.Secret"] == "true"

    def health():
        script = f"""
            obj = {as_lua(hooks.secret())}
            os.time = function() return {hooks.clock.now().timestamp():.0f} end
            local health = assert(load({as_lua(SETTINGS[HEALTH + "Secret"])}))()
            io.write(health.status, " ", health.message)
        """
        return clients.run("lua", "-", home=tmp_path, stdin=script).stdout.strip()

    return health


def sync(hooks):
    if ITEM_PATH in hooks.secret()["metadata"]["annotations"]:
        hooks.metacontroller.sync(hooks.secret())
    assert test_annotations.sync(hooks).status_code == 200


@pytest.mark.parametrize(
    "annotations",
    [
        FILLED,
        {ITEM_PATH: 'vaults/Prod/items/"Ключ" \\ 100%'},
        {ITEM_PATH: "vaults/Prod/items/App\n"},
        GENERATED,
        {GENERATOR_TYPE: "basic-auth"},
        FILLED | {AUTOGENERATE: "other"},
    ],
)
@pytest.mark.parametrize("stated", [{}, {"own": "x"}])
def test_a_secret_progresses_until_it_has_its_keys(hooks, health, annotations, stated):
    hooks.store("App", {"key": "one"})
    hooks.store('"Ключ" \\ 100%', {"key": "one"})
    hooks.put_secret(stated, metadata={"annotations": annotations})
    assert health().startswith("Progressing The Secret does not have ")
    sync(hooks)
    hooks.clock.advance(3600)
    assert health() == "Healthy"


@pytest.mark.parametrize(
    "annotations",
    [
        {ITEM_PATH: "vaults/Prod/items/Missing"},
        {ITEM_PATH: "no path"},
        GENERATED | {f"{MITTWALD}length": "abc"},
        {GENERATOR_TYPE: "typo"},
    ],
)
def test_a_secret_that_is_never_filled_ends_the_wait_of_a_sync(hooks, health, annotations):
    hooks.store("App", {"key": "one"})
    hooks.put_secret({"own": "x"}, metadata={"annotations": annotations})
    sync(hooks)
    hooks.clock.advance(55)
    assert health().startswith("Progressing")
    hooks.clock.advance(10)
    assert health().startswith("Degraded The Secret does not have ")


def test_a_filled_secret_counts_for_its_own_path_and_while_it_has_keys(hooks, health):
    item_id = hooks.store("App", {"key": "one"})
    hooks.put_secret({}, metadata={"annotations": FILLED})
    sync(hooks)
    hooks.edit_secret(data=None)
    assert health().startswith("Progressing")
    sync(hooks)
    hooks.account.delete(item_id)
    hooks.age_caches()
    sync(hooks)
    assert health() == "Healthy"
    hooks.edit_secret(metadata={"annotations": {ITEM_PATH: "vaults/Prod/items/Typo"}})
    sync(hooks)
    assert health().startswith("Progressing The Secret does not have the keys of vaults/Prod/")


@pytest.mark.parametrize(
    "annotations",
    [None, {ALLOW_MERGE: "true"}, FILLED | {ITEM_VERSION: "1"}, {PUSH_TO: writing.PATH}],
)
def test_any_other_secret_is_healthy(hooks, health, annotations):
    hooks.put_secret({}, metadata={"annotations": annotations})
    assert health() == "Healthy"


def test_a_failed_push_shows_and_blocks_no_wave(hooks, health):
    pushed = writing.Pushed(writing.allow_writes(hooks), {"key": "one"})
    assert pushed.annotate({PUSH_TO: "vaults/Nope/items/x"}).settle() == "VaultNotFound"
    assert '"Nope"' in pushed.problem.message
    assert health() == f"Healthy Not pushed. VaultNotFound: {pushed.problem.message}"
    assert pushed.annotate({PUSH_TO: writing.PATH}).settle() == "Pushed"
    assert health() == "Healthy"


def is_out_of_sync(applied, in_git, written, tmp_path):
    """Return what Argo CD's three-way diff says of `data`, once ophooks has written these keys."""
    rule = yaml.safe_load(SETTINGS["resource.customizations.ignoreDifferences._Secret"])
    assert rule["managedFieldsManagers"] == ["ophooks"]
    fields = {"f:data": {".": {}} | {f"f:{key}": {} for key in written}}
    metadata = {
        "annotations": {KUBECTL_LAST_APPLIED: json.dumps(applied)},
        "managedFields": [{"manager": "ophooks", "fieldsV1": fields}],
    }
    live = merged(applied, {"metadata": metadata, "data": encode(written)})
    stated = in_git.get("data") or {}
    # The manager's keys that differ go from these two, and never from the last-applied manifest.
    taken = {
        key: None for key in written if stated.get(key, live["data"][key]) != live["data"][key]
    }
    live, in_git = (merged(secret, {"data": taken}) for secret in (live, in_git))
    if not in_git["data"]:
        del in_git["data"]
    program = " | ".join(f"del({expression})" for expression in rule["jqPathExpressions"])
    stream = "".join(map(json.dumps, (applied, in_git, live)))
    output = clients.run("jq", "-c", program, home=tmp_path, stdin=stream).stdout
    applied, in_git, live = map(json.loads, output.splitlines())
    held, stated = live.get("data") or {}, in_git.get("data") or {}
    removed = (applied.get("data") or {}) if stated else held if "data" in applied else {}
    return {key: text for key, text in held.items() if key not in removed} | stated != held


def secret(annotations, values, **fields):
    return {"metadata": {"annotations": annotations}, "data": values and encode(values), **fields}


@pytest.mark.parametrize("annotations", [FILLED, GENERATED, {ALLOW_MERGE: "true"}])
@pytest.mark.parametrize(
    "stated",
    [{}, None, {"key": ""}, {"key": "change me"}, {"key": "one"}, {"key": "", "own": "x"}],
)
def test_a_placeholder_is_no_diff(annotations, stated, tmp_path):
    manifest = secret(annotations, stated)
    assert not is_out_of_sync(manifest, manifest, {"key": "one", "password": "two"}, tmp_path)


@pytest.mark.parametrize(("annotations", "differs"), [(FILLED, False), ({}, True)])
def test_the_key_of_a_pull_secret_is_ignored_only_if_it_is_filled(annotations, differs, tmp_path):
    """A placeholder in stringData has no field manager in common with the live key."""
    old, new = (secret(annotations, {".dockerconfigjson": text}, type=PULL) for text in "ab")
    assert is_out_of_sync(old, new, {}, tmp_path) == differs


@pytest.mark.parametrize("annotations", [FILLED, GENERATED, {ALLOW_MERGE: "true"}, {}])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"own": "x"}, {"own": "y"}),
        ({"own": "x"}, {"own": ""}),
        ({"own": "x"}, {}),
        ({"key": "change me"}, {"key": "change me", "own": "x"}),
    ],
)
def test_a_change_of_the_users_own_key_is_a_diff(annotations, before, after, tmp_path):
    manifests = secret(annotations, before), secret(annotations, after)
    assert is_out_of_sync(*manifests, {"key": "one"} if annotations else {}, tmp_path)


def test_an_empty_key_of_another_secret_is_a_diff(tmp_path):
    assert is_out_of_sync(secret({}, {"a": "x"}), secret({}, {"a": "x", "b": ""}), {}, tmp_path)
