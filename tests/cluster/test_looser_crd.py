"""What the official operator's CRD let in is still served, edited and deleted under ours."""

import pytest

from ophooks.base import metadata_keys
from tests.cluster import own_cluster
from tests.cluster.tenant import ITEM, Tenant
from tests.support import files
from tests.support.api import ApiError
from tests.support.waiting import eventually

TOKEN = "kubernetes.io/service-account-token"
FAULTS = {
    "bad-path": ({"spec": {"itemPath": "Prod/App"}}, "InvalidSpec"),
    "no-spec": ({}, "InvalidSpec"),
    "empty-spec": ({"spec": {}}, "InvalidSpec"),
    "refused-type": ({"spec": {"itemPath": "vaults/a/items/b"}, "type": TOKEN}, "TypeRefused"),
}


def is_refused(tenant, fields):
    body = {"apiVersion": "onepassword.com/v1", "kind": ITEM, "metadata": {"name": "new"}} | fields
    try:
        tenant.api.call("POST", f"{tenant.api.path(ITEM)}?dryRun=All", body)
    except ApiError as error:
        return str(error).startswith("422")
    return False


def test_a_faulty_item_gets_a_status_and_can_be_edited_corrected_and_deleted(tmp_path):
    with own_cluster.started(tmp_path) as stack:
        stack.plane.apply(files.documents(files.OPERATOR_CRD))
        tenant = Tenant(stack)
        metadata = {"finalizers": [metadata_keys.OPERATOR_FINALIZER]}
        for name, (fields, _) in FAULTS.items():
            for fate in ("corrected", "deleted", "leaving"):
                tenant.api.create(ITEM, f"{name}-{fate}", metadata=metadata, **fields)
            tenant.api.delete(ITEM, f"{name}-leaving")
            assert tenant.api.get(ITEM, f"{name}-leaving")["metadata"]["deletionTimestamp"]
        tenant.store("App", {"key": "one"})
        stack.install()

        for name, (fields, reason) in FAULTS.items():
            eventually(lambda fields=fields: is_refused(tenant, fields))
            tenant.gone(ITEM, f"{name}-leaving")
            for one in (f"{name}-corrected", f"{name}-deleted"):
                assert tenant.status(one, "False", reason)["Stalled"]["status"] == "True"
                edited = tenant.api.patch(ITEM, one, metadata={"labels": {"team": "shop"}})
                assert edited["metadata"]["labels"] == {"team": "shop"}
                assert "finalizers" not in edited["metadata"]
            tenant.api.patch(ITEM, f"{name}-deleted", spec={"secret": {"name": "other"}})
            tenant.api.delete(ITEM, f"{name}-deleted")
            tenant.gone(ITEM, f"{name}-deleted")

            corrected = f"{name}-corrected"
            tenant.api.patch(ITEM, corrected, type=None, spec={"itemPath": tenant.path("App")})
            tenant.holds(corrected, {"key": "one"})
            with pytest.raises(ApiError, match=r"^422"):
                tenant.api.patch(ITEM, corrected, **({"spec": None} | fields | _undoing(fields)))
        assert own_cluster.refused(stack) == []


def _undoing(fields):
    """A merge patch needs a null to remove the path."""
    return {"spec": {"itemPath": None}} if fields.get("spec") == {} else {}
