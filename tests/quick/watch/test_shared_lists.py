"""Sweeps of items that are due together share a list of Secrets."""

import pytest

from ophooks.base.metadata_keys import ITEM_LABEL, SEVERAL
from ophooks.kube.cluster import Forbidden
from ophooks.watch.sweeps import Schedule, items_scope
from tests.quick.helpers.watching import many, run


def items_listed(hooks, seconds):
    """Run the watch, and return the items that each of its lists selects."""
    hooks.cluster.selectors.clear()
    run(hooks, seconds)
    return selected_items(hooks)


def selected_items(hooks):
    by_item = (text for text in hooks.cluster.selectors if text.startswith(ITEM_LABEL))
    return [set(text.partition("(")[2].rstrip(")").split(",")) - {SEVERAL} for text in by_item]


@pytest.mark.parametrize(("each", "sizes"), [(1, [15]), (7, [5, 100])])
def test_overdue_repeats_take_one_list_for_each_100_items(hooks, each, sizes):
    ids = list(many(hooks, 15 * each).values())
    for start in range(0, len(ids), each):
        for item_id in ids[start : start + each]:
            hooks.account.edit(item_id, {"key": "two"})
        assert len(run(hooks, 2)) == each
    hooks.clock.advance(35)
    lists = items_listed(hooks, 2)
    assert (sorted(map(len, lists)), set().union(*lists)) == (sizes, set(ids))


@pytest.mark.parametrize("has_several_items", [False, True])
def test_a_refused_nudge_is_retried_once_a_minute_without_the_other_items(
    hooks, monkeypatch, has_several_items
):
    ids, patch = many(hooks, 5), hooks.cluster.patch
    if has_several_items:
        hooks.edit_secret("app-0", metadata={"labels": {ITEM_LABEL: SEVERAL}})

    def refusing(target, body):
        if target.name == "app-0":
            raise Forbidden("an admission policy refuses it")
        return patch(target, body)

    monkeypatch.setattr(hooks.cluster, "patch", refusing)
    for item_id in ids.values():
        hooks.account.edit(item_id, {"key": "two"})
    run(hooks, 120)
    assert items_listed(hooks, 60) == [set() if has_several_items else {ids["app-0"]}]


def test_a_new_change_does_not_wait_behind_the_repeats_of_others(hooks):
    schedule = Schedule(hooks.clock)
    for item_id in ("first", "second"):
        schedule.add(items_scope({item_id}), after=3)
    hooks.clock.advance(3)
    schedule.add(items_scope({"new"}))
    assert [scope.item_ids for scope in schedule.take_due(())] == [{"first", "second"}, {"new"}]
