"""The check of the soak's part for teams fires on a value from any other token."""

import pytest

from tests.soak.history import Change
from tests.soak.parts.teams import crossings, value
from tests.support.api import encode


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        ({"password": value("shop", "db", 3)}, []),
        ({"password": value("data", "db", 3)}, ["its value is from: data"]),
        ({"password": value("install", "db", 0)}, ["its value is from: install"]),
        ({}, ["its value is from: nobody"]),
    ],
)
def test_a_value_of_another_token_is_found(data, expected):
    metadata = {"name": "db", "namespace": "soak-teams-shop"}
    secret = Change(1, 0, {"kind": "Secret", "metadata": metadata, "data": encode(data)})
    assert [violation.what for violation in crossings([secret])] == expected
