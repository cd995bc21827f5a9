"""What the engine and the API server add to finding an item."""

from ophooks.base import metadata_keys
from tests.cluster.strategies import server_side_only
from tests.cluster.tenant import ITEM
from tests.support.waiting import eventually


@server_side_only
def test_a_refresh_shows_a_duplicate_title_and_a_deleted_secret_keeps_its_item(tenant):
    held = tenant.store("app1/token", {"key": "one"})
    tenant.ask("app", "app1/token")
    tenant.status("app", "True", "Synced")
    older = tenant.store("app1/token", {"key": "two"}, createdAt="2020-01-01T00:00:00Z")
    before = tenant.secret("app")

    tenant.annotate(ITEM, "app", {metadata_keys.REFRESH: "1"})
    told = eventually(lambda: tenant.status("app", "True", "Synced").get("DuplicateTitle"))
    assert held in told["message"]
    assert older in told["message"]
    assert ("Warning", "DuplicateTitle", told["message"]) in tenant.events("app")
    assert tenant.secret("app") == before

    tenant.api.delete("Secret", "app")
    assert tenant.holds("app", {"key": "one"})["metadata"]["uid"] != before["metadata"]["uid"]
