"""ClusterOnePasswordItem: its items follow the namespaces, and nothing else costs one."""

import json

import pytest

from ophooks.base.metadata_keys import ADOPT
from tests.cluster.gitops.demo_vault import Demo
from tests.cluster.stack import NO_POLLING
from tests.cluster.strategies import dynamic_only
from tests.cluster.tenant import ITEM, Tenant
from tests.support.api import ApiError, data
from tests.support.sample_vault import EXAMPLES
from tests.support.waiting import eventually

KIND = "ClusterOnePasswordItem"


@pytest.fixture
def api(tenant):
    yield tenant.stack.plane.api
    tenant.stack.plane.api.delete(KIND)


def label(tenant, labels):
    tenant.stack.plane.api.patch("Namespace", tenant.namespace, metadata={"labels": labels})


def reports(api, name, ready, reason, /, **fields):
    def status():
        found = api.get(KIND, name)
        status = found["status"]
        assert status["observedGeneration"] == found["metadata"]["generation"]
        first, second = status["conditions"][:2]
        assert (first["type"], first["status"], second["reason"]) == ("Ready", ready, reason)
        assert fields.items() <= status.items()
        return status

    return eventually(status)


def uids(tenant, name):
    return [tenant.api.get(kind, name)["metadata"]["uid"] for kind in (ITEM, "Secret")]


def wait_for_garbage_collector(tenant):
    """Wait until it watches items, up to 30 s after the CRD. Before that it orphans none."""
    owner = {"apiVersion": "v1", "kind": "ConfigMap", "name": "absent", "uid": "absent"}
    spec = {"data": {"a": "b"}, "suspend": True}
    tenant.api.create(ITEM, "garbage", metadata={"ownerReferences": [owner]}, spec=spec)
    tenant.gone(ITEM, "garbage")


@pytest.mark.settings(**NO_POLLING)
def test_the_example_follows_the_namespaces_and_leaves_a_strangers_item_alone(tenant, api):
    stack, example = tenant.stack, EXAMPLES / "fan-out/pull-secret.yaml"
    selected = {"example.com/pull-secret": "true"}
    with Demo(stack) as demo:
        stack.plane.kubectl("apply", "--filename", example)
        reports(api, "registry", "True", "Synced", selected=0)
        stranger, doomed = Tenant(stack), Tenant(stack)
        stranger.api.create(ITEM, "registry", spec={"data": {"mine": "x"}})
        for one in (tenant, stranger, doomed):
            label(one, selected)
        status = reports(api, "registry", "False", "ItemConflict", selected=3, ready=2, failed=1)
        assert [one["namespace"] for one in status["failures"]] == [stranger.namespace]
        assert stranger.api.get(ITEM, "registry")["spec"] == {"data": {"mine": "x"}}
        stranger.holds("registry", {"mine": "x"})

        demo.rotate("Registry", "token", "new")
        eventually(lambda: "new" in json.dumps(data(tenant.secret("registry"))))
        api.delete("Namespace", doomed.namespace)
        label(stranger, dict.fromkeys(selected))
        reports(api, "registry", "True", "Synced", selected=1, ready=1, failed=0)
        assert stranger.api.get(ITEM, "registry")
        stack.plane.kubectl("diff", "--filename", example)
        label(tenant, dict.fromkeys(selected))
        tenant.gone("Secret", "registry")
        stranger.clear()


def test_no_mistake_restart_or_restore_costs_an_item(tenant, api):
    stack, name, item_id = tenant.stack, tenant.namespace, tenant.store("App", {"key": "one"})
    metadata = {"labels": {"team": "a", "app.kubernetes.io/instance": "x"}, "annotations": None}
    spec = {"itemPath": tenant.path("App"), "data": {"a": "{{ key }}", "b": "x"}, "include": []}
    manifest = {"namespaces": [name], "template": {"metadata": metadata, "spec": spec}}

    def edit(**template):
        api.patch(KIND, name, spec={"template": template})

    # It is handed over with a field that the template lacks, and that no apply would remove.
    tenant.ask(name, "App", spec={"data": {"old": "x"}}, metadata={"labels": {"own": "x"}})
    tenant.holds(name, {"old": "x"})
    before = uids(tenant, name)
    tenant.annotate(ITEM, name, {ADOPT: f"{KIND}/{name}"})
    api.create(KIND, name, spec=manifest)
    tenant.holds(name, {"a": "one", "b": "x"})
    reports(api, name, "True", "Synced", ready=1)
    assert tenant.api.get(ITEM, name)["metadata"]["labels"].keys() == {
        *("team", "own", "controller-uid")
    }

    edit(spec={"data": {"a": "{{ key | typo }}"}})
    reports(api, name, "False", "InvalidSpec")
    stack.start_metacontroller()
    tenant.account.edit(item_id, {"key": "two"})
    tenant.holds(name, {"a": "two", "b": "x"})
    tenant.settled()
    edit(spec={"data": {"a": "{{ key }}", "b": None}}, metadata={"name": "other"})
    assert "Restore" in reports(api, name, "False", "InvalidSpec")["conditions"][0]["message"]
    edit(metadata={"name": None})
    tenant.holds(name, {"a": "two"})

    wait_for_garbage_collector(tenant)
    api.delete(KIND, name, propagationPolicy="Orphan")
    eventually(lambda: api.get(KIND, name) is None)
    api.create(KIND, name, spec=manifest)
    tenant.holds(name, {"a": "two", "b": "x"})
    tenant.api.patch(ITEM, name, metadata={"labels": {"team": None}}, spec={"data": {"c": "x"}})
    eventually(lambda: tenant.api.get(ITEM, name)["spec"] == spec)
    eventually(lambda: "team" in tenant.api.get(ITEM, name)["metadata"]["labels"])
    reports(api, name, "True", "Synced", ready=1)
    assert uids(tenant, name) == before

    def own_writes():
        return [one for one in stack.plane.writes() if f"/{name}" in one[2]]

    def syncs():
        return sum(one.parent["kind"] == KIND for one in list(stack.balancer.calls))

    tenant.settled()
    writes, count = own_writes(), syncs()
    eventually(lambda: syncs() > count + 1)
    assert own_writes() == writes
    api.delete(KIND, name)
    tenant.gone("Secret", name)


def test_what_the_template_drops_goes_whoever_wrote_it_last(tenant, api):
    name, entries = tenant.namespace, {"labels": {"team": "a"}, "annotations": {"shared": "yes"}}
    template = {"metadata": entries, "spec": {"data": {"a": "b"}, "suspend": True}}
    # As after a restore from backup, another field manager has each field.
    metadata = entries | {"annotations": {"shared": "yes", "own": "x", ADOPT: f"{KIND}/{name}"}}
    tenant.api.create(ITEM, name, metadata=metadata, spec={"data": {"a": "b"}})
    tenant.status(name, "True", "Synced")
    tenant.api.patch(ITEM, name, spec={"suspend": True})
    api.create(KIND, name, spec={"namespaces": [name], "template": template})
    reports(api, name, "True", "Suspended")

    api.patch(KIND, name, spec={"template": {"metadata": None, "spec": {"suspend": None}}})
    reports(api, name, "True", "Synced", ready=1)
    tenant.holds(name, {"a": "b"})
    metadata = tenant.api.get(ITEM, name)["metadata"]
    assert {*metadata["labels"], *metadata["annotations"]} & {"team", "shared", "own"} == {"own"}

    tenant.api.patch(ITEM, name, spec={"suspend": True})
    reports(api, name, "True", "Suspended")
    tenant.settled()
    assert tenant.api.get(ITEM, name)["spec"]["suspend"] is True


@dynamic_only
def test_the_api_server_checks_the_selection_and_the_template(api):
    template = {"spec": {"data": {"a": "b"}}}
    for spec, words in (
        ({"template": template}, "Set one of"),
        ({"template": template, "namespaces": ["a"], "namespaceSelector": {}}, "Set one of"),
        ({"template": template, "namespaces": []}, "at least 1"),
        ({"template": {"spec": {}}, "namespaces": ["a"]}, "Set spec.itemPath"),
        ({"template": {"spec": {"itemPath": "x"}}, "namespaces": ["a"]}, "not an item path"),
    ):
        with pytest.raises(ApiError, match=words):
            api.create(KIND, "refused", spec=spec)


@dynamic_only
def test_a_misspelt_selector_selects_no_namespace(tenant, api):
    spec = {"namespaceSelector": {"matchLabel": {"a": "b"}}}
    api.create(KIND, "misspelt", spec=spec | {"template": {"spec": {"data": {"a": "b"}}}})
    status = reports(api, "misspelt", "False", "InvalidSpec")
    assert "matchLabels" in status["conditions"][1]["message"]
    assert tenant.api.list(ITEM) == []
