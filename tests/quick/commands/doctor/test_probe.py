"""The doctor's requests to 1Password."""

import onepassword as sdk
import pytest

from ophooks.commands.doctor import gather
from ophooks.commands.doctor.facts import Probe
from tests.quick.helpers.fake_sdk import FakeSdk
from tests.support.account import Account
from tests.support.canary import CANARY
from tests.support.connect import ConnectStandIn


@pytest.fixture
def account():
    account = Account()
    account.add_vault("Prod")
    return account


def test_connect_is_asked_once_if_its_variables_are_set(account):
    connect = ConnectStandIn(account, CANARY)
    connect.server.start()
    env = {"OP_CONNECT_HOST": connect.server.url, "OP_CONNECT_TOKEN": CANARY}
    try:
        # Settings of the service that the doctor does not use cannot stop it.
        assert gather.probe(env | {"POLLING_INTERVAL": "soon"}) == Probe("Connect", vaults=1)
        assert [route for route, _ in connect.requests] == ["vaults", "health"]
        connect.health["sync"] = "TOKEN_NEEDED"
        assert gather.probe(env) == Probe("Connect", vaults=1, unhealthy=("sync",))
        assert gather.probe(env | {"OP_CONNECT_TOKEN": "wrong"}).problem.reason == "Unauthorized"
        assert "OP_CONNECT_TOKEN" in gather.probe(env | {"OP_CONNECT_TOKEN": ""}).bad_setting
        assert gather.probe({"OP_CONNECT_HOST": " ", "OP_ACCOUNT": "of the op command"}) is None
    finally:
        connect.server.stop()


@pytest.mark.parametrize("name", ["OP_CONNECT_TOKEN", "OP_CONNECT_TOKEN_FILE"])
def test_the_token_that_the_install_leaves_in_a_shell_is_no_bad_setting(name):
    assert gather.probe({name: "token"}) is None


def test_a_host_without_a_token_is_told_in_the_words_of_the_settings():
    told = "Set OP_CONNECT_HOST and OP_CONNECT_TOKEN, or else OP_SERVICE_ACCOUNT_TOKEN."
    assert gather.probe({"OP_CONNECT_HOST": "http://127.0.0.1"}) == Probe(bad_setting=told)


def test_a_service_account_is_asked_once(account, monkeypatch):
    fake = FakeSdk(account)
    monkeypatch.setattr(sdk.Client, "authenticate", fake.authenticate)
    assert gather.probe({"OP_SERVICE_ACCOUNT_TOKEN": "ops_x"}) == Probe(
        "a service account", vaults=1
    )
    assert fake.calls == ["authenticate ops_x", "vaults"]
