"""The order of a schema's errors, of which a status shows only the first."""

import pytest

from ophooks.base import schema
from ophooks.base.problems import Problem


@pytest.mark.parametrize("keys", ["abcdefghijkl", "lkjihgfedcba"])
def test_the_errors_of_a_map_come_in_its_order(keys):
    with pytest.raises(Problem) as caught:
        schema.check(schema.ITEM, {"spec": {"data": dict.fromkeys(keys, 1)}})
    faults = (caught.value, *caught.value.others)
    assert [fault.where for fault in faults] == [("spec", "data", key) for key in keys]
