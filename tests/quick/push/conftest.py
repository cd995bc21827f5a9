import pytest

from ophooks.onepassword.service_account import ServiceAccountClient
from tests.quick.helpers.fake_sdk import FakeSdk
from tests.quick.helpers.writing import WRITES, allow_writes


@pytest.fixture
def hooks(hooks):
    return allow_writes(hooks)


@pytest.fixture
def sdk(hooks):
    fake = FakeSdk(hooks.account)
    hooks.restart(
        source=lambda config: ServiceAccountClient(config, fake.authenticate, hooks.clock),
        OP_CONNECT_HOST="",
        OP_CONNECT_TOKEN="",
        OP_SERVICE_ACCOUNT_TOKEN="token",
        **WRITES,
    )
    return fake


@pytest.fixture(params=["Connect", "service account"])
def either(hooks, request):
    if request.param == "service account":
        request.getfixturevalue("sdk")
    return hooks
