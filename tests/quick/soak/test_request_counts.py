"""The soak's ceilings on requests pass a history that is at them, and fire on one above."""

import json

import pytest

from tests.soak import audit
from tests.soak.history import METACONTROLLER, OPHOOKS, ApiRequest, History, HookCall
from tests.soak.request_counts import CEILINGS, LABEL_READS, MIN_SYNCS
from tests.soak.run import check_history
from tests.support.control_plane import SERVICE_USER


def history_with(target, syncs, requests):
    """A stretch with these syncs and requests, and a later one with many syncs that cost none."""
    history = History("server-side-apply", {}, {})
    history.hook_calls = [HookCall("uid", 200, at, at) for at in [1] * syncs + [100] * 1000]
    history.api_requests = [ApiRequest(1, METACONTROLLER, "update", "secrets")] * 1000
    if target == "Connect":
        history.connect_requests = [1] * requests
    else:
        history.api_requests += [ApiRequest(1, OPHOOKS, "get", "secrets")] * requests
    return history


@pytest.mark.parametrize("target", CEILINGS)
@pytest.mark.parametrize("syncs", [0, 2 * MIN_SYNCS])
def test_one_request_above_the_ceiling_fires(target, syncs):
    allowed = int(CEILINGS[target] * max(syncs, MIN_SYNCS))
    assert check_history(history_with(target, syncs, allowed)) == []
    (violation,) = check_history(history_with(target, syncs, allowed + 1))
    assert (violation.check, violation.subject) == ("too many requests", target)


@pytest.mark.parametrize(("target", "times"), [("Connect", 1), ("the API server", 2)])
def test_a_staged_sync_counts_twice_for_the_api_server_alone(target, times):
    for excess in (0, 1):
        history = history_with(target, 0, times * CEILINGS[target] * MIN_SYNCS + excess)
        history.hook_calls += [HookCall("uid", 200, 1, 1, is_staged=True)] * MIN_SYNCS
        assert len(check_history(history)) == excess


@pytest.mark.parametrize("excess", [0, 1])
def test_only_the_reads_of_a_namespace_that_selectors_need_are_left_out(excess):
    history = history_with("the API server", 0, CEILINGS["the API server"] * MIN_SYNCS)
    read = ApiRequest(1, OPHOOKS, "get", "namespaces", "shop")
    history.api_requests += [read] * (LABEL_READS + excess)
    assert len(check_history(history)) == excess


def test_the_reads_of_the_service_are_taken_from_the_audit_log():
    entry = {
        "verb": "get",
        "user": {"username": SERVICE_USER},
        "objectRef": {"resource": "secrets"},
        "responseStatus": {"code": 200},
        "requestReceivedTimestamp": "1970-01-01T00:00:05Z",
    }
    assert audit.requests_of([json.dumps(entry)], 0) == [ApiRequest(5, OPHOOKS, "get", "secrets")]
