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

    tenant.ask("new", "app1/token")
    refusal = tenant.status("new", "False", "TitleAmbiguous")["Ready"]["message"]
    assert (held in refusal, older in refusal, tenant.secret("new")) == (True, True, None)


@server_side_only
def test_a_deleted_secret_is_made_from_the_same_section_after_a_later_tie(tenant):
    live, test = (
        {"id": name, "label": "password", "value": name, "section": {"id": name}}
        for name in ("Live", "Test")
    )
    sections = [{"id": name, "label": name} for name in ("Live", "Test")]
    item_id = tenant.store("App", sections=sections, fields=[live])
    tenant.ask("app", "App")
    tenant.status("app", "True", "Synced")
    tenant.account.edit(item_id, fields=[live, test])
    eventually(lambda: tenant.status("app", "True", "Synced").get("KeyClash"))
    assert tenant.api.get(ITEM, "app")["status"]["keySections"] == ["password@Live"]

    tenant.api.delete("Secret", "app")
    tenant.holds("app", {"password": "Live"})
    tenant.ask("new", "App")
    tenant.holds("new", {"Live.password": "Live", "Test.password": "Test"})
    tenant.settled()
