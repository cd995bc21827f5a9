"""Secrets that draw on several items, and a new name."""

import pytest

from tests.cluster.rollouts import Rollouts
from tests.cluster.stack import NO_POLLING
from tests.cluster.strategies import dynamic_only
from tests.cluster.tenant import ITEM
from tests.support import pods
from tests.support.api import data
from tests.support.waiting import eventually


@dynamic_only
@pytest.mark.settings(**NO_POLLING)
def test_each_item_is_watched_and_only_a_changed_key_restarts(tenant):
    rollouts = Rollouts(tenant)
    far = tenant.account.add_vault(f"{tenant.namespace} far")
    database = tenant.store("db", {"password": "p@1", "unused": "1"})
    server = tenant.account.add_item(far, "pg", {"host": "one"})
    mail = tenant.store("mail", {"key": "m1"})
    url = f"db://{{{{ password | urlencode }}}}@{{{{ op://{tenant.namespace} far/pg/host }}}}"
    include = [{"itemPath": "vaults/./items/mail", "prefix": "MAIL_"}]
    tenant.ask("app", "db", spec={"data": {"URL": url}, "include": include})
    tenant.holds("app", {"URL": "db://p%401@one", "MAIL_key": "m1"})
    rollouts.run("web", pods.env_from("app"))

    tenant.account.edit(server, {"host": "two"})
    tenant.holds("app", {"URL": "db://p%401@two", "MAIL_key": "m1"})
    rollouts.reach(web=1)
    tenant.account.edit(mail, {"key": None, "token": "m2"})
    tenant.holds("app", {"URL": "db://p%401@two", "MAIL_token": "m2"})
    rollouts.reach(web=2)
    tenant.account.edit(database, {"unused": "2"})
    eventually(lambda: tenant.api.get(ITEM, "app")["status"]["itemVersion"] == 2)
    rollouts.stay(web=2)
    assert tenant.api.get(ITEM, "app")["status"]["itemVersion"] == 2


def test_the_old_secret_goes_only_after_the_new_one_exists(tenant):
    tenant.synced("app", {"key": "1"})
    quota = tenant.api.create("ResourceQuota", "one", spec={"hard": {"secrets": "1"}})
    full = {"secrets": "1"}
    tenant.api.patch("ResourceQuota", "one/status", status={"hard": full, "used": full})
    tenant.api.patch(ITEM, "app", spec={"secret": {"name": "new"}})
    tenant.status("app", "False", "SecretRefused")
    tenant.resynced("app")
    assert (data(tenant.secret("app")), tenant.secret("new")) == ({"key": "1"}, None)

    tenant.api.delete("ResourceQuota", "one")
    tenant.status("app", "True", "Synced")
    tenant.gone("Secret", "app")
    changes = tenant.api.watch("Secret", quota["metadata"]["resourceVersion"])
    assert [(one["type"], one["object"]["metadata"]["name"]) for one in changes] == [
        ("ADDED", "new"),
        # The patch that removes Metacontroller's copy of the data.
        *[("MODIFIED", "new")] * (tenant.stack.strategy == "dynamic-apply"),
        ("DELETED", "app"),
    ]
    assert tenant.api.get(ITEM, "app")["status"]["secretName"] == "new"


def test_a_shaped_secret_comes_to_rest(tenant):
    tenant.store("a", {"key": "1"})
    tenant.store("b", {"key": "2"})
    spec = {"data": {"b": "op://./b/key", "a": "{{ key }}", "empty": ""}}
    tenant.ask("app", "a", spec=spec)
    tenant.api.create(ITEM, "literal", spec={"data": {"type": "git"}})
    for name in ("app", "literal"):
        tenant.status(name, "True", "Synced")
    writes = tenant.settled()
    tenant.resynced("app")
    assert tenant.writes() == writes
    assert data(tenant.secret("app")) == {"a": "1", "b": "2", "empty": ""}
