"""The shipped manifests, as the API server sees them."""

import json
from functools import partial

import pytest

from tests.cluster.strategies import dynamic_only
from tests.cluster.tenant import ITEM
from tests.support import files
from tests.support.api import ApiError
from tests.support.control_plane import SERVICE_USER
from tests.support.waiting import eventually

pytestmark = dynamic_only


def test_pods_are_admitted_under_the_restricted_profile(stack):
    ours = stack.plane.api.within("ophooks")
    eventually(lambda: len(ours.list("Pod")) == 2)
    with pytest.raises(ApiError, match="restricted"):
        ours.create("Pod", "lax", spec={"containers": [{"name": "lax", "image": "lax"}]})


def test_the_example_overlay_is_accepted(stack):
    result = stack.plane.kubectl("apply", "--dry-run=server", "-k", files.ROOT / "examples/install")
    assert "deployment.apps/ophooks" in result.stdout
    assert result.stderr == ""


def test_the_service_account_can_do_no_more_than_it_needs(stack):
    def may(verb, resource):
        arguments = ("auth", "can-i", verb, resource, "--all-namespaces", f"--as={SERVICE_USER}")
        return stack.plane.kubectl(*arguments, check=False).stdout.strip() == "yes"

    assert may("get", "secrets")
    for verb, resource in [
        ("create", "secrets"),
        ("delete", "secrets"),
        ("watch", "secrets"),
        ("create", "pods"),
        ("get", "configmaps"),
        ("delete", "onepassworditems"),
    ]:
        assert not may(verb, resource)


def test_a_namespaces_owner_may_write_our_manifests_and_a_viewer_may_read_them(tenant):
    plane, namespace = tenant.stack.plane, f"--namespace={tenant.api.namespace}"

    def may(role, verb, resource):
        answer = plane.kubectl(
            "auth", "can-i", verb, resource, namespace, f"--as={role}", check=False
        )
        return answer.stdout.strip() == "yes"

    for role in ("view", "edit", "admin"):
        plane.kubectl(
            "create", "rolebinding", role, f"--clusterrole={role}", f"--user={role}", namespace
        )
    for resource in ("onepassworditems", "onepasswordpushes"):
        for role, verb in (("view", "list"), ("edit", "create"), ("admin", "delete")):
            eventually(partial(may, role, verb, resource))
        assert not may("view", "create", resource)
    assert not may("admin", "create", "clusteronepassworditems")


def test_explain_describes_the_fields(stack):
    def explained():
        return stack.plane.kubectl("explain", "opi.spec.itemPath", check=False).stdout

    assert "vaults/VAULT/items/ITEM" in eventually(explained)


def test_the_crd_accepts_what_works_under_the_operators(tenant):
    tenant.stack.kill_service()
    spec = {"itemPath": "vaults/ any\tvault /items/{{ [é] $x? }}"}
    for number, others in enumerate([{}, {"type": ""}, {"type": "x" * 500}]):
        fields = {"spec": spec} | others
        item = tenant.api.create(ITEM, f"item-{number}", **fields)
        assert {key: item[key] for key in fields} == fields
        (ready,) = item["status"]["conditions"]
        assert (ready["type"], ready["status"], ready["reason"]) == ("Ready", "Unknown", "Pending")

    item["status"] = {"conditions": [{"type": "Ready", "status": "False", "message": "failed"}]}
    path = tenant.api.path(ITEM, item["metadata"]["name"]) + "/status?fieldValidation=Strict"
    assert tenant.api.call("PUT", path, item)["status"] == item["status"] | {
        "observedGeneration": -1
    }


def test_the_crd_can_be_applied_over_the_operators_and_back(stack):
    manifest = json.dumps(files.documents(files.OPERATOR_CRD)[0])
    result = stack.plane.kubectl("apply", "--dry-run=server", "--filename=-", stdin=manifest)
    assert "configured" in result.stdout
