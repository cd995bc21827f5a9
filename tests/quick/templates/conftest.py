import pytest

from tests.quick.helpers.composer import Composer


@pytest.fixture
def composer():
    return Composer()
