"""A replica that reads 1Password through a service account."""

from ophooks.onepassword.service_account import ServiceAccountClient
from tests.quick.helpers.fake_sdk import FakeSdk


def with_service_account(hooks):
    sdk = FakeSdk(hooks.account)
    hooks.restart(
        source=lambda config: ServiceAccountClient(config, sdk.authenticate),
        OP_CONNECT_HOST="",
        OP_CONNECT_TOKEN="",
        OP_SERVICE_ACCOUNT_TOKEN="token",
    )
    return sdk
