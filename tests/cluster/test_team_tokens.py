"""Two tokens and a selector, on the real engine."""

import json

import pytest

from tests.cluster.stack import NO_POLLING
from tests.cluster.strategies import server_side_only
from tests.support.account import Account
from tests.support.connect import ConnectStandIn


@pytest.fixture
def other_connect():
    connect = ConnectStandIn(Account(), "token-of-the-other-team")
    connect.server.start()
    yield connect
    connect.server.stop()


@server_side_only
def test_a_label_chooses_the_token_and_a_missing_one_is_not_replaced(
    tenant, other_connect, tmp_path
):
    def write(name, text):
        (tmp_path / "next").write_text(text)
        (tmp_path / "next").replace(tmp_path / name)

    def join(team):
        labels = {"labels": {"team": team}}
        tenant.stack.plane.api.patch("Namespace", tenant.namespace, metadata=labels)

    other = other_connect.account
    vault = other.add_vault(tenant.namespace, id="v" * 26)
    item_id = other.add_item(vault, "db", {"key": "of b"}, id="i" * 26)
    rules = [
        {"namespaceSelector": {"matchLabels": {"team": team}}, "vaults": ["*"], "token": team}
        for team in "ab"
    ]
    rules[1]["connectHost"] = other_connect.server.url
    write("policy.yaml", json.dumps({"rules": [*rules, {"namespaces": ["*"], "vaults": ["*"]}]}))
    write("a", tenant.connect.token)
    join("a")
    files = {"POLICY_FILE": str(tmp_path / "policy.yaml"), "TEAM_TOKENS_DIR": str(tmp_path)}
    tenant.stack.serve(**files, **NO_POLLING)
    tenant.synced("db", {"key": "of a"})

    join("b")
    tenant.status("db", "True", "NotConfigured")
    tenant.holds("db", {"key": "of a"})

    write("b", other_connect.token)
    tenant.holds("db", {"key": "of b"})
    other.edit(item_id, {"key": "rotated"})
    tenant.holds("db", {"key": "rotated"})
    tenant.status("db", "True", "Synced")
