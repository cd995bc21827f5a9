"""A short soak. `make soak` runs the full one."""

import pytest

from tests.cluster.strategies import STRATEGIES
from tests.soak.run import Options, soak


@pytest.mark.xdist_group("soak")
@pytest.mark.timeout(1200)
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_short_soak_breaks_no_promise(strategy, tmp_path):
    options = Options(seed=1, seconds=60, parents=40, strategy=strategy)
    outcome = soak(options, tmp_path)
    assert [str(one) for one in outcome.violations] == [], f"See {tmp_path}, and run {options}"
    assert len(outcome.counts["Killed"]) == 4
    assert all(outcome.counts["Checked"].values())
