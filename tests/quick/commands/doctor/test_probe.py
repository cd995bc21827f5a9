"""The doctor's requests to 1Password."""

import onepassword as sdk
import pytest

from ophooks.commands.doctor.checks import onepassword
from tests.quick.helpers.fake_sdk import FakeSdk
from tests.support.account import Account
from tests.support.canary import CANARY
from tests.support.connect import ConnectStandIn


@pytest.fixture
def account():
    account = Account()
    account.add_vault("Prod")
    return account


def probe(environment):
    return {f"{each.level} {each.code}": each for each in onepassword.probe(environment)}


def test_connect_is_asked_once_if_its_variables_are_set(account):
    connect = ConnectStandIn(account, CANARY)
    connect.server.start()
    env = {"OP_CONNECT_HOST": connect.server.url, "OP_CONNECT_TOKEN": CANARY}
    try:
        # Settings of the service that the doctor does not use cannot stop it.
        (answer,) = probe(env | {"POLLING_INTERVAL": "soon"}).values()
        assert answer.message == "Asked from here through Connect, 1Password shows 1 vault."
        assert [route for route, _ in connect.requests] == ["vaults", "health"]
        connect.health["sync"] = "TOKEN_NEEDED"
        assert "with sync," in probe(env)["warning connect-unhealthy"].message
        refused = probe(env | {"OP_CONNECT_TOKEN": "wrong"})["error 1password-fails-here"]
        assert "Unauthorized" in refused.remedy
        assert probe({"OP_CONNECT_HOST": " ", "OP_ACCOUNT": "of the op command"}) == {}
        account.vaults.clear()
        assert "warning 1password-no-vaults" in probe(env)
    finally:
        connect.server.stop()


@pytest.mark.parametrize("name", ["OP_CONNECT_TOKEN", "OP_CONNECT_TOKEN_FILE"])
def test_the_token_that_the_install_leaves_in_a_shell_is_no_bad_setting(name):
    assert probe({name: "token"}) == {}


def test_a_host_without_a_token_is_told_in_the_words_of_the_settings():
    told = "Set OP_CONNECT_HOST and OP_CONNECT_TOKEN, or else OP_SERVICE_ACCOUNT_TOKEN."
    findings = probe({"OP_CONNECT_HOST": "http://127.0.0.1"})
    assert findings["unchecked 1password-bad-setting"].remedy == told


def test_a_service_account_is_asked_once(account, monkeypatch):
    fake = FakeSdk(account)
    monkeypatch.setattr(sdk.Client, "authenticate", fake.authenticate)
    answer = probe({"OP_SERVICE_ACCOUNT_TOKEN": "ops_x"})["note 1password-answers"]
    assert "through a service account, 1Password shows 1 vault" in answer.message
    assert fake.calls == ["authenticate ops_x", "vaults"]
