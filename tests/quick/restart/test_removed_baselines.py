"""An operator that removes annotations it does not know must not start a loop of writes."""

import pytest

from ophooks.base.metadata_keys import BASELINE
from ophooks.restart.hook import MAX_WRITES
from tests.quick.helpers.reloading import KINDS, Follower, events, switch_component, write
from tests.support.reloader import AUTO, both


@pytest.fixture
def web(hooks):
    switch_component(hooks)
    for kind in KINDS:
        write(hooks, kind, values={"key": "1"})
    return Follower(hooks, both(), AUTO)


def writes_during(web, annotations, pause):
    """Set these annotations in turn, with syncs after each. Return the number of our patches."""
    before = len(web.patches())
    for change in annotations:
        web.annotate(change)
        assert (web.sync(), web.sync()) == (False, False)
        web.hooks.clock.advance(pause)
    return len(web.patches()) - before


def test_a_baseline_that_keeps_being_removed_is_written_seldom_and_then_works_again(hooks, web):
    assert writes_during(web, [{BASELINE: None}] * 100, 0.1) == MAX_WRITES
    ((event_type, reason, message),) = events(hooks)
    assert (event_type, reason, BASELINE in message) == ("Warning", "WriteReverted", True)
    assert web.run_until_restart(60) is None
    assert BASELINE in web.get()["metadata"]["annotations"]
    write(hooks, "ConfigMap", values={"key": "2"})
    assert web.settle() == 1


@pytest.mark.parametrize(
    ("annotations", "pause"), [([{BASELINE: None}] * 20, 30), ([dict.fromkeys(AUTO), AUTO] * 10, 1)]
)
def test_a_removal_now_and_then_or_by_us_is_no_loop(hooks, web, annotations, pause):
    assert (writes_during(web, annotations, pause), events(hooks)) == (20, [])
