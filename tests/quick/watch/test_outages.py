"""An outage of Connect, or of its way to 1Password.com, shows in every status if it lasts."""

import pytest

from ophooks.base.metadata_keys import ALLOW_PUSH
from ophooks.kube.cluster import Forbidden
from ophooks.watch.hook import MAX_PACED_WRITES_PER_CALL
from tests.quick.helpers.watching import many, run
from tests.quick.helpers.writing import PushManifest, Stored, allow_writes
from tests.support.connect import Fault

OUTAGES = {
    "down": "Unreachable",
    "items down": "Unreachable",
    "1Password": "ConnectCutOff",
    "sync": "ConnectCutOff",
}


def begin(hooks, outage):
    if outage in hooks.connect.health:
        hooks.connect.health[outage] = "INACTIVE"
    else:
        hooks.connect.misbehave(Fault(503, "items" if outage == "items down" else None))


def end(hooks):
    hooks.connect.health |= {"1Password": "ACTIVE", "sync": "ACTIVE"}
    hooks.connect.behave()


@pytest.mark.parametrize(("outage", "reason"), OUTAGES.items())
def test_a_long_outage_is_told_once_within_two_minutes_and_so_is_its_end(hooks, outage, reason):
    names = sorted(many(hooks, 3))
    begin(hooks, outage)
    assert run(hooks, 96) == []
    assert sorted(run(hooks, 24)) == names
    for name in names:
        answer = hooks.settle(name)
        assert (answer.outcome, answer.data) == (("True", reason), {"key": "one"})
        assert "is stale" in answer.conditions["Ready"]["message"]
    assert run(hooks, 300) == []
    end(hooks)
    assert sorted(run(hooks, 8)) == names
    assert {hooks.settle(name).outcome for name in names} == {("True", "Synced")}
    assert run(hooks, 120) == []


@pytest.mark.parametrize("outage", OUTAGES)
def test_short_outages_write_nothing_however_many(hooks, outage):
    many(hooks, 2)
    for _ in range(3):
        begin(hooks, outage)
        assert run(hooks, 84) == []
        end(hooks)
        assert run(hooks, 8) == []


@pytest.mark.parametrize("outage", ["down", "1Password"])
def test_the_writes_are_paced(hooks, outage):
    count = MAX_PACED_WRITES_PER_CALL + 20
    hooks.store("App", {"key": "one"})
    many(hooks, count, "App")
    for change in (lambda: begin(hooks, outage), lambda: end(hooks)):
        change()
        calls = [len(run(hooks, 2)) for _ in range(65)]
        assert (sum(calls), max(calls)) == (count, MAX_PACED_WRITES_PER_CALL)


@pytest.mark.parametrize("outage", ["down", "1Password"])
def test_a_new_replica_leaves_the_report_until_the_outage_ends(hooks, outage):
    many(hooks, 1)
    begin(hooks, outage)
    assert run(hooks, 120) == ["app-0"]
    hooks.restart()
    assert hooks.settle("app-0").outcome == ("True", OUTAGES[outage])
    assert run(hooks, 200) == []
    end(hooks)
    hooks.restart()
    assert run(hooks, 4) == ["app-0"]
    assert hooks.settle("app-0").outcome == ("True", "Synced")


@pytest.mark.parametrize("outage", ["down", "1Password"])
def test_two_replicas_that_disagree_do_not_keep_writing(hooks, outage):
    many(hooks, 1)
    failing, healthy, written = hooks.client, hooks.restart(), []
    for _ in range(150):
        hooks.client = failing
        begin(hooks, outage)
        written += run(hooks, 2)
        hooks.client = healthy
        end(hooks)
        written += run(hooks, 2)
        answer = hooks.settle("app-0")
    assert (len(written), answer.outcome) == (2, ("True", "Synced"))


def test_a_connect_that_is_cut_off_still_serves_new_and_deleted_secrets(hooks):
    many(hooks, 1)
    begin(hooks, "1Password")
    run(hooks, 120)
    hooks.delete_secret("app-0")
    hooks.ask("app-0", "new")
    for name in ("app-0", "new"):
        assert hooks.settle(name).data == {"key": "one"}
    assert sorted(run(hooks, 34)) == ["app-0", "new"]
    assert hooks.settle("new").outcome == ("True", "ConnectCutOff")


def test_health_is_asked_rarely_and_no_answer_is_no_news(hooks):
    many(hooks, 1)
    hooks.connect.misbehave(Fault(404, "health"))
    assert (run(hooks, 280), hooks.connect.count("health")) == ([], 20)
    end(hooks)
    begin(hooks, "sync")
    assert run(hooks, 120) == ["app-0"]
    hooks.connect.misbehave(Fault(404, "health"))
    assert run(hooks, 120) == []


@pytest.mark.parametrize("act", [404, 503, b"<html>Proxy</html>", b"{}", "cut", "hang"])
def test_a_health_route_that_gives_no_answer_is_no_cut_off_and_holds_up_no_rotation(hooks, act):
    (item_id,) = many(hooks, 1).values()
    hooks.connect.misbehave(Fault(act, "health"))
    hooks.restart(timeout=0.2)
    assert run(hooks, 140) == []
    assert hooks.settle("app-0").outcome == ("True", "Synced")
    hooks.account.edit(item_id, {"key": "two"})
    assert run(hooks, 6) == ["app-0"]


def pushed(hooks):
    hooks.put_secret({"key": "one"}, metadata={"annotations": {ALLOW_PUSH: "true"}})
    return PushManifest(hooks)


@pytest.mark.parametrize("make", [pushed, Stored])
@pytest.mark.parametrize(("outage", "reason"), OUTAGES.items())
def test_a_push_and_a_stored_generator_are_told_too(hooks, make, outage, reason):
    parent = make(allow_writes(hooks))
    assert parent.settle().outcome == ("True", "Synced")
    assert run(hooks, 40) == []
    begin(hooks, outage)
    assert run(hooks, 96) == []
    assert len(run(hooks, 24)) == 1
    assert parent.settle().outcome == ("True", reason)
    assert run(hooks, 300) == []
    end(hooks)
    assert len(run(hooks, 8)) == 1
    assert parent.settle().outcome == ("True", "Synced")
    assert (run(hooks, 120), len(hooks.account.writes)) == ([], 1)


def test_secrets_are_swept_without_the_right_to_list_pushes(hooks, caplog):
    def refuse(address, real=hooks.cluster.list, **options):
        if address.kind == "OnePasswordPush":
            raise Forbidden("403")
        return real(address, **options)

    many(allow_writes(hooks), 1)
    hooks.cluster.list = refuse
    begin(hooks, "down")
    assert run(hooks, 200) == ["app-0"]
    assert caplog.text.count("cannot list") == caplog.text.count("cannot list OnePasswordPush") > 0


@pytest.mark.parametrize("wait", [0, 18, 20, 28])
def test_failing_lists_of_items_are_told_in_time_however_old_the_last_one_is(hooks, wait):
    many(hooks, 1)
    run(hooks, wait)
    begin(hooks, "items down")
    assert (run(hooks, 86), run(hooks, 34)) == ([], ["app-0"])


def test_a_new_replica_leaves_the_report_while_it_waits_for_health(hooks):
    many(hooks, 1)
    begin(hooks, "sync")
    assert run(hooks, 120) == ["app-0"]
    hooks.connect.misbehave(Fault("hang", "health"))
    hooks.restart(timeout=0.2)
    assert run(hooks, 10) == []


def test_the_gauge_shows_the_watchs_answer_and_asks_for_none_of_its_own(hooks):
    many(hooks, 1)
    begin(hooks, "sync")
    run(hooks, 14)
    hooks.connect.requests.clear()
    assert 'ophooks_connect_healthy{part="sync",token=""} 0.0' in hooks.scrape().text
    assert hooks.connect.count("health") == 0
