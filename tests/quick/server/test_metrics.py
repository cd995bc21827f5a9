"""What /metrics counts. The counters outlive an app, so a test checks how they grow."""

import json
import math
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import urllib3

from ophooks.base import metadata_keys
from ophooks.kube.cluster import ClusterError
from ophooks.onepassword import fetcher
from ophooks.onepassword.freshness import TICK_SECONDS
from ophooks.onepassword.service_account import ServiceAccountClient
from tests.quick.helpers.fake_sdk import FakeSdk
from tests.quick.helpers.harness import HOOK_TOKEN, NAMESPACE, SYNC, WATCH_ROLE, environment
from tests.support import files, pods
from tests.support.canary import CANARY, leaks
from tests.support.connect import Fault
from tests.support.loopback import LoopbackServer, Reply
from tests.support.scraping import Scrape
from tests.support.service import ServiceProcess, write_kubeconfig
from tests.support.waiting import eventually


@pytest.fixture
def grown(hooks):
    before = hooks.scrape()
    return lambda name, **labels: hooks.scrape()(name, **labels) - before(name, **labels)


def failing(error):
    def fail(*_):
        raise error

    return fail


def for_data(grown, name):
    """Leave out Connect's health, which each scrape asks for."""
    return sum(grown(name, request=kind) for kind in ("vaults", "items", "item", "file"))


def requests_for_data(hooks):
    return hooks.connect.count() - hooks.connect.count("health")


def watch_ages(hooks, seconds, step=TICK_SECONDS):
    ages = []
    for _ in range(round(seconds / step)):
        hooks.clock.advance(step)
        hooks.tick()
        ages.append(round(hooks.scrape()("watch_age_seconds"), 1))
    return ages


def test_an_items_sync_is_counted_by_its_synced_condition(hooks, grown):
    hooks.synced()
    hooks.ask("Typo", "typo")
    hooks.sync("typo")
    for outcome, reason in [("pending", "Writing"), ("ok", "Synced"), ("problem", "ItemNotFound")]:
        assert grown("syncs_total", route=SYNC, outcome=outcome, reason=reason) == 1
    assert grown("syncs_total") == grown("sync_duration_seconds_count", route=SYNC) == 3
    assert grown("sync_duration_seconds_sum", route=SYNC) > 0


def test_a_call_that_gives_no_condition_is_counted_by_its_http_status(hooks, grown, monkeypatch):
    hooks.ask()
    request = hooks.request()
    hooks.tick()
    hooks.post(request, token="wrong")
    hooks.post({})
    for error in (ClusterError("refused"), KeyError("a bug")):
        monkeypatch.setattr(hooks.cluster, "get", failing(error))
        hooks.post(request)
    hooks.restart(WATCH_NAMESPACE="other")
    hooks.post(request)
    assert grown("syncs_total", route="/v1/watch/sync", outcome="ok", reason="200") == 1
    for outcome, codes in {"refused": "401 400", "error": "503 500", "retry": "429"}.items():
        for code in codes.split():
            assert grown("syncs_total", route=SYNC, outcome=outcome, reason=code) == 1
    assert grown("syncs_total") == grown("sync_duration_seconds_count") == 6


def test_probes_scrapes_and_unknown_routes_are_not_syncs(hooks, grown):
    for route in ("/healthz", "/metrics", "/v1/other/sync", SYNC):
        hooks.client.get(route)
    assert grown("syncs_total") == grown("sync_duration_seconds_count") == 0


def test_requests_are_those_that_connect_saw(hooks, grown):
    hooks.synced(attach={"a.txt": b"a", "b.txt": b"b"})
    for kind in ("vaults", "items", "item", "file"):
        seen = hooks.connect.count(kind)
        assert grown("onepassword_requests_total", request=kind, outcome="ok") == seen > 0
    assert for_data(grown, "onepassword_requests_total") == requests_for_data(hooks)


def test_a_second_secret_from_an_item_is_served_from_the_cache(hooks, grown):
    hooks.store("App", {"key": "one"})
    hooks.ask()
    hooks.sync()
    assert (for_data(grown, "cache_hits_total"), for_data(grown, "onepassword_requests_total")) == (
        0,
        3,
    )
    hooks.ask(name="second")
    hooks.sync("second")
    assert (for_data(grown, "cache_hits_total"), for_data(grown, "onepassword_requests_total")) == (
        3,
        3,
    )
    assert grown("cache_hits_total", request="item") == 1


def test_a_cached_failure_counts_as_one_request_and_no_hit(hooks, grown):
    hooks.connect.misbehave(Fault(401))
    hooks.ask()
    for _ in range(3):
        hooks.sync()
    assert grown("onepassword_requests_total", request="vaults", outcome="Unauthorized") == 1
    assert (for_data(grown, "cache_hits_total"), grown("syncs_total", reason="Unauthorized")) == (
        0,
        3,
    )


def test_a_warning_is_counted_at_each_sync_though_its_event_is_sent_once(hooks, grown):
    annotations = {metadata_keys.ITEM_PATH: "vaults/Prod/items/Typo"}
    hooks.put_secret({}, metadata={"annotations": annotations})
    for _ in range(3):
        hooks.metacontroller.sync(hooks.secret())
    assert len([address for address in hooks.cluster.objects if address.kind == "Event"]) == 1
    assert grown("warnings_total", reason="ItemNotFound") == grown("warnings_total") == 3


def test_a_restart_is_counted_once_and_only_when_it_is_written(hooks, grown, monkeypatch):
    def sync():
        assert hooks.metacontroller.sync(hooks.deployment()).status_code == 200
        return grown("restarts_total"), grown("warnings_total")

    hooks.restart(AUTO_RESTART="true")
    item_id = hooks.synced()
    hooks.put_deployment(reads=pods.env_from("app"))
    assert sync() == (0, 0)
    hooks.account.edit(item_id, {"key": "two"})
    hooks.age_caches()
    hooks.settle()
    hooks.let_data_settle()
    with monkeypatch.context() as patched:
        patched.setattr(hooks.cluster, "patch", failing(ClusterError("refused")))
        assert sync() == (0, 1)
    assert [sync(), sync()] == [(1, 1), (1, 1)]
    assert grown("warnings_total", reason="RestartFailed") == 1


def test_a_replica_that_never_had_a_good_watch_has_no_finite_age(hooks):
    assert hooks.scrape()("watch_age_seconds") == math.inf
    hooks.connect.misbehave(Fault(500))
    assert watch_ages(hooks, 4) == [math.inf] * 2
    hooks.connect.behave()
    assert watch_ages(hooks, 2) == [0]
    hooks.clock.advance(70)
    assert hooks.scrape()("watch_age_seconds") == pytest.approx(70, abs=0.1)


@pytest.mark.parametrize("route", ["vaults", "items"])
def test_the_watch_ages_while_a_list_fails(hooks, route):
    item_id = hooks.synced()
    assert watch_ages(hooks, 4) == [0, 0]
    hooks.connect.misbehave(Fault(500, route))
    hooks.account.edit(item_id, {"key": "two"})
    assert watch_ages(hooks, 8) == [2, 4, 6, 8]
    hooks.connect.behave()
    # The list that succeeds runs in a thread, which the test's clock does not wait for.
    eventually(lambda: watch_ages(hooks, 2) == [0])


def test_the_watch_ages_while_connect_hangs(hooks):
    hooks.restart(timeout=0.05)
    eventually(lambda: watch_ages(hooks, 2) == [0])
    hooks.connect.misbehave(Fault("hang"))
    assert watch_ages(hooks, 60)[-1] >= 60 - fetcher.GIVE_UP_SECONDS - 2 * TICK_SECONDS


def test_the_watch_stays_young_between_a_service_accounts_lists(hooks, grown):
    sdk = FakeSdk(hooks.account)
    hooks.restart(
        source=lambda config: ServiceAccountClient(config, sdk.authenticate, hooks.clock),
        OP_CONNECT_TOKEN="",
        OP_SERVICE_ACCOUNT_TOKEN="ops_token",
    )
    hooks.synced()
    assert set(watch_ages(hooks, 1000, step=20)) == {0}
    assert grown("onepassword_requests_total", request="vaults") == 3


def test_no_text_of_a_user_but_a_failing_objects_namespace_makes_a_series(hooks):
    def use(name):
        hooks.store(name, {name: CANARY}, {name: b"file"})
        for item in (name, f"{name}-typo"):
            hooks.ask(item, item)
            hooks.settle(item)
        annotations = {metadata_keys.ITEM_PATH: f"vaults/{name}/items/{name}"}
        secret = hooks.put_secret({}, f"{name}-plain", metadata={"annotations": annotations})
        hooks.metacontroller.sync(secret)
        hooks.post({}, route=f"/v1/{name}/sync")
        hooks.post({}, token=name)
        failing = hooks.scrape()
        assert failing("objects_not_synced", namespace=NAMESPACE) == 2
        assert "private" not in re.sub('uid="[^"]*"', "", failing.text)
        hooks.age_caches()
        return hooks.scrape()

    # The counters are the process's, so they have the names of earlier tests' tokens.
    earlier_tokens = set(re.findall('token="[^"]*"', hooks.scrape().text))
    first, second = use("private-1"), use("private-2")
    assert [sample[:2] for sample in first.samples] == [sample[:2] for sample in second.samples]
    assert not leaks(second.text)
    text = second.text
    for label in earlier_tokens:
        text = text.replace(label, "")
    assert [word for word in ("private", NAMESPACE, "Prod", hooks.vault) if word in text] == []


@pytest.fixture
def service(hooks, tmp_path):
    api = LoopbackServer(lambda path, _: Reply.json({}, 404))
    api.start()
    kubeconfig = write_kubeconfig(tmp_path / "kubeconfig", api.url, CANARY)
    settings = environment(hooks.connect.server.url, KUBECONFIG=kubeconfig)
    service = ServiceProcess(settings, tmp_path / "service.log")
    service.start()
    yield service
    service.stop()
    api.stop()


def request(service, route, body=None):
    headers = {"Connection": "close"} | ({"Authorization": f"Bearer {HOOK_TOKEN}"} if body else {})
    with urllib3.PoolManager(retries=False) as pool:
        method, data = ("POST", json.dumps(body)) if body else ("GET", None)
        return pool.request(method, service.url + route, body=data, headers=headers)


def test_under_gunicorn_each_scrape_has_the_calls_of_all_threads(hooks, service):
    def served():
        return Scrape(request(service, "/metrics").data.decode())

    assert (served()("syncs_total"), served()("watch_age_seconds")) == (0, math.inf)
    hooks.store("App", {"key": CANARY})
    hooks.ask()
    body = hooks.request()
    eventually(lambda: request(service, SYNC, body).status == 200)
    before = served()("syncs_total")
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: request(service, SYNC, body), range(100)))
    for figures in (served() for _ in range(5)):
        assert figures("syncs_total") == figures("sync_duration_seconds_count") == before + 100
        assert figures("cache_hits_total", request="item") > 0
    eventually(lambda: served()("onepassword_requests_total") == hooks.connect.count())
    request(service, "/v1/watch/sync", hooks.metacontroller.request(WATCH_ROLE))
    assert served()("watch_age_seconds") < math.inf


def test_promtool_finds_no_fault_in_a_scrape(hooks):
    hooks.synced()
    command = [files.program("promtool"), "check", "metrics"]
    result = subprocess.run(command, input=hooks.scrape().text, capture_output=True, text=True)
    assert (result.returncode, result.stdout + result.stderr) == (0, "")
