"""The alert rules and the dashboard under promtool, and the component that ships them."""

import json
import re
import shutil
import subprocess
import sys
from collections import defaultdict

import pytest
import yaml

from ophooks.base import metadata_keys
from ophooks.base.problems import Problem, Reason
from ophooks.kube.objects import Resource
from ophooks.onepassword.service_account import ServiceAccountClient
from tests.quick.helpers.custom_resources import Parent
from tests.quick.helpers.fake_sdk import FakeSdk
from tests.quick.helpers.readers import ON
from tests.quick.helpers.reloading import Follower
from tests.quick.helpers.writing import Pushed
from tests.support import files, overlays, pods
from tests.support.reloader import window

FOLDER = files.ROOT / "metacontroller/components/monitoring"
RULE_FILE = yaml.safe_load((FOLDER / "alerts.yaml").read_text())
RULES = RULE_FILE["groups"][0]["rules"]
DASHBOARD = json.loads((FOLDER / "dashboard.json").read_text())
QUERIES = [
    target["expr"].replace("$__rate_interval", "5m")
    for panel in DASHBOARD["panels"]
    for target in panel["targets"]
]
AGE = "ophooks_watch_age_seconds"
MINUTES = 60
DAY = 86400


def promtool(*arguments):
    command = [files.program("promtool"), *arguments]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def evaluate(folder, series, checks):
    """The series have a value each minute. A check is a minute, a query and its result's labels."""
    test = {
        "interval": "1m",
        "input_series": [{"series": name, "values": values} for name, values in series.items()],
        "promql_expr_test": [
            {
                "eval_time": f"{minute}m",
                "expr": query,
                "exp_samples": [{"labels": sample, "value": 1} for sample in labels],
            }
            for minute, query, labels in checks
        ],
    }
    shutil.copy(FOLDER / "alerts.yaml", folder)
    (folder / "test.yaml").write_text(yaml.dump({"rule_files": ["alerts.yaml"], "tests": [test]}))
    promtool("test", "rules", folder / "test.yaml")


def fired(minute, *alerts):
    """A check that these alerts have fired by then, and no others."""
    query = 'group by (alertname) (max_over_time(ALERTS{alertstate="firing"}[1d]))'
    return minute, query, [f'{{alertname="Ophooks{alert}"}}' for alert in alerts]


def syncs(outcome, reason):
    return f'ophooks_syncs_total{{route="/v1/items/sync",outcome="{outcome}",reason="{reason}"}}'


def lists(outcome, replica="a", token=""):
    labels = f'request="vaults",token="{token}",outcome="{outcome}",instance="{replica}"'
    return f"ophooks_onepassword_requests_total{{{labels}}}"


def warnings(reason):
    return f'ophooks_warnings_total{{reason="{reason}"}}'


def unsynced(reason, replica="a", uid="1"):
    labels = f'namespace="shop",kind="Job",reason="{reason}",uid="{uid}",instance="{replica}"'
    return f"ophooks_objects_not_synced{{{labels}}}"


def expiry(replica):
    return f'ophooks_expiry_timestamp_seconds{{namespace="shop",uid="1",instance="{replica}"}}'


def durations(within_limit):
    bucket = 'ophooks_sync_duration_seconds_bucket{{route="/v1/items/sync",le="{}"}}'.format
    return {bucket("2.5"): within_limit, bucket("5.0"): STEADY, bucket("+Inf"): STEADY}


A, B = f'{AGE}{{instance="a"}}', f'{AGE}{{instance="b"}}'
NEVER = " ".join(["Inf"] * 61)
STEADY = "0+100x60"
EXPIRES = {"key": "one", "expires": "2030-01-01"}
ONCE = "0x9 50x50"
HEALTH = 'ophooks_connect_healthy{part="sync"}'

FIRING = {
    "no replica": ({A: "2x9 stale"}, 15, "Down"),
    "the watch stopped": ({A: "0+60x60", B: "9000+60x60"}, 11, "WatchStale"),
    "no replica ever watched": ({A: NEVER, B: NEVER}, 5, "WatchStale"),
    "one team's token is missing": ({A: "2x60", f'{AGE}{{token="shop"}}': NEVER}, 5, "WatchStale"),
    "only an idle replica is left": ({A: "2x9 stale", B: NEVER}, 15, "WatchStale"),
    "a revoked token": (
        {lists("ok"): "0+30x5 150x55", lists("Unauthorized"): "0x5 0+30x55"},
        30,
        "OnePasswordFailing",
    ),
    "one team's token is revoked": (
        {lists("ok"): STEADY, lists("Unauthorized", token="shop"): STEADY},
        6,
        "OnePasswordFailing",
    ),
    "a wrong hook token": ({syncs("refused", 401): STEADY}, 26, "HookErrors"),
    "a bug, with back-off": ({syncs("error", 500): "0 9x16 10x16 11x16"}, 26, "HookErrors"),
    "a bad spec": ({unsynced("InvalidSpec"): "1x60"}, 30, "ItemsNotSynced"),
    "a problem that moves to a new replica": (
        {unsynced("ItemNotFound"): "1x9 stale", unsynced("ItemNotFound", "b"): "_x15 1x45"},
        30,
        "ItemsNotSynced",
    ),
    "no backup": (
        {'ophooks_secrets_not_pushed{reason="ReadOnlyToken"}': "1x60"},
        30,
        "SecretsNotPushed",
    ),
    "Connect is cut off": ({HEALTH: "1x9 0x50"}, 25, "ConnectUnhealthy"),
    "restarts fail": ({warnings("RestartFailed"): STEADY}, 31, "WorkloadWarnings"),
    "a certificate comes within 14 days": (
        {expiry("a"): f"{14 * DAY + 570}x60"},
        30,
        "SecretsExpiring",
    ),
    "new pods crash": ({'ophooks_restarts_failed{uid="1"}': "_x9 1x50"}, 11, "RestartFailed"),
    "slow calls": (durations("0+80x60"), 16, "SlowSyncs"),
}
QUIET = {
    "one replica never gets the watch": {B: NEVER},
    "the watch moves to the other": {A: "2x19 60+60x40", B: "0+60x19 2x40"},
    "both restart": {A: "2x9 stale _ Inf Inf 2x46"},
    "one replica reaches 1Password": {lists("ok"): STEADY, lists("Unreachable", "b"): STEADY},
    "a rare list fails once": {lists("ok"): "1x9 2x50", lists("Unreachable"): "1x9 2x50"},
    "trouble that passes": {
        syncs("error", 503): ONCE,
        unsynced("ItemNotFound"): "1x15 stale",
        HEALTH: "1x9 0x9 1x40",
        warnings("ItemNotFound"): ONCE,
    },
    "what is normal": {
        syncs("retry", 429): STEADY,
        syncs("pending", "Writing"): STEADY,
        unsynced("UpdatesIgnored"): "1x60",
        warnings("DuplicateKeys"): STEADY,
    },
    "a renewal that one replica has seen": {
        expiry("a"): f"{DAY}x60",
        expiry("b"): f"{90 * DAY}x60",
    },
    "a few slow calls": durations("0+95x60"),
}


@pytest.mark.parametrize("case", FIRING)
def test_an_alert_fires_alone_and_when_due(case, tmp_path):
    series, minute, alert = FIRING[case]
    evaluate(tmp_path, {A: "2x60"} | series, [fired(minute - 1), fired(minute, alert)])


@pytest.mark.parametrize("case", QUIET)
def test_a_harmless_history_fires_no_alert(case, tmp_path):
    evaluate(tmp_path, {A: "2x60"} | QUIET[case], [fired(MINUTES)])


def test_the_query_of_the_docs_counts_an_object_once_whichever_replicas_report_it(tmp_path):
    (query,) = re.findall(r"```promql\n(.*)\n", (files.ROOT / "docs/monitoring.md").read_text())
    assert query in QUERIES
    seen = [("a", "1"), ("a", "2"), ("b", "2"), ("b", "3")]
    series = {unsynced("ItemNotFound", *report): "1" for report in seen}
    expected = ['{namespace="shop",reason="ItemNotFound"}']
    evaluate(tmp_path, series, [(0, f"{query} == bool 3", expected)])


def record(hooks, each_minute):
    """Return an hour of real scrapes."""
    series = defaultdict(lambda: ["_"] * (MINUTES + 1))
    for minute in range(MINUTES + 1):
        each_minute(minute)
        for name, labels, value, *_ in hooks.scrape().samples:
            pairs = ",".join(f'{key}="{text}"' for key, text in labels.items())
            series[f"{name}{{{pairs}}}"][minute] = str(value)
        hooks.clock.advance(60)
    return {name: " ".join(values) for name, values in series.items()}


@pytest.mark.parametrize("interval", [480, 2400])
def test_a_healthy_service_account_raises_no_alert(hooks, interval, tmp_path):
    sdk = FakeSdk(hooks.account)
    hooks.restart(
        source=lambda config: ServiceAccountClient(config, sdk.authenticate, hooks.clock),
        OP_CONNECT_TOKEN="",
        OP_SERVICE_ACCOUNT_TOKEN="ops_token",
        WATCH_INTERVAL=interval,
    )
    hooks.synced()
    evaluate(tmp_path, record(hooks, lambda _: (hooks.tick(), hooks.sync())), [fired(MINUTES)])


def test_an_install_without_1password_raises_no_alert(hooks, tmp_path):
    hooks.restart(OP_CONNECT_HOST="", OP_CONNECT_TOKEN="")
    parent = Parent(hooks, {"fields": [{"fieldName": "password"}]}, "StringSecret")
    evaluate(tmp_path, record(hooks, lambda _: (hooks.tick(), parent.settle())), [fired(MINUTES)])


def test_a_warning_that_comes_once_is_a_step_from_zero():
    script = "import ophooks.metrics, prometheus_client as p; print(p.generate_latest().decode())"
    at_start = subprocess.check_output([sys.executable, "-c", script], text=True)
    for reason in ("OldSecretKept", "ValuesReplaced"):
        assert f"{warnings(reason)} 0.0" in at_start


def waiting_for_its_window(hooks, item_id):
    web = Follower(hooks, pods.env_from("app"), ON | window("never"))
    hooks.account.edit(item_id, {"key": "two"})
    hooks.age_caches()
    hooks.settle()
    assert web.run_until_restart(60) is None
    return web


def test_a_real_outage_raises_alerts_and_fills_every_panel(hooks, tmp_path):
    def each_minute(minute):
        if minute == 10:
            hooks.connect.token = "another"
        hooks.tick()
        hooks.sync()
        hooks.metacontroller.sync(hooks.secret("plain"))
        web.wait()
        if minute >= 10:
            pushed.sync()
            hooks.post({}, token="wrong")

    web = waiting_for_its_window(hooks, hooks.synced(EXPIRES))
    annotations = {metadata_keys.ITEM_PATH: "vaults/Prod/items/App"}
    hooks.put_secret({}, "plain", metadata={"annotations": annotations})
    pushed = Pushed(hooks, {"key": "one"}, "pushed")
    alerts = "WatchStale OnePasswordFailing HookErrors ItemsNotSynced WorkloadWarnings"
    alerts += " SecretsNotPushed"
    panels = [(12, f"group(({query}) >= 0)", ["{}"]) for query in QUERIES]
    checks = [fired(10), fired(MINUTES, *alerts.split()), *panels]
    evaluate(tmp_path, record(hooks, each_minute), checks)


def test_the_metrics_that_are_served_are_those_in_use_and_in_the_docs(hooks):
    def names(*texts):
        return set(re.findall(r"\bophooks_\w+", " ".join(texts)))

    def families(names):
        return {re.sub(r"_(bucket|count|sum)$", "", name) for name in names}

    waiting_for_its_window(hooks, hooks.synced(EXPIRES))
    hooks.ask("Typo", "typo")
    hooks.sync("typo")
    Pushed(hooks, {"key": "one"}, "pushed").sync()
    failure = Problem(Reason.RESTART_FAILED, "Its new pods crash.")
    hooks.context.deferred_restarts.record(Resource(hooks.put_deployment("bad")), [failure], 30)
    assert (hooks.scrape()("restarts_failed"), hooks.scrape()("restarts_waiting")) == (1, 1)
    served = names(*(sample.name for sample in hooks.scrape().samples))
    assert names(*QUERIES, *(rule["expr"] for rule in RULES)) <= served
    page = (files.ROOT / "docs/monitoring.md").read_text()
    assert families(served) == families(names(*QUERIES)) == names(page)


def test_every_alert_is_tested_and_described():
    alerts = {rule["alert"] for rule in RULES}
    assert alerts == {f"Ophooks{alert}" for *_, alert in FIRING.values()}
    assert alerts == set(re.findall(r"Ophooks\w+", (files.ROOT / "docs/monitoring.md").read_text()))


def test_the_component_scrapes_the_service_and_ships_the_same_rules_and_dashboard(tmp_path):
    (snippet,) = overlays.snippets("monitoring.md", "With the Prometheus Operator")
    added = overlays.build(snippet.replace("value: monitoring", "value: elsewhere"), tmp_path)
    assert added["PrometheusRule"]["spec"] == RULE_FILE
    assert json.loads(added["ConfigMap"]["data"]["ophooks.json"]) == DASHBOARD
    for kind in ("PrometheusRule", "ServiceMonitor"):
        assert "release" in added[kind]["metadata"]["labels"]

    service, monitor = overlays.base("Service"), added["ServiceMonitor"]["spec"]
    assert {resource["metadata"]["namespace"] for resource in added.values()} == {"ophooks"}
    assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert monitor["endpoints"][0]["honorLabels"]
    assert monitor["endpoints"][0]["port"] == service["spec"]["ports"][0]["name"]

    deployment, policy = overlays.base("Deployment"), added["NetworkPolicy"]["spec"]
    assert overlays.selects(policy["podSelector"]["matchLabels"], deployment)
    (port,) = deployment["spec"]["template"]["spec"]["containers"][0]["ports"]
    peer = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "elsewhere"}}}
    assert policy["ingress"] == [{"from": [peer], "ports": [{"port": port["containerPort"]}]}]


def test_plain_prometheus_gets_no_custom_resource_and_a_valid_rule_file(tmp_path):
    snippet, config = overlays.snippets("monitoring.md", "With plain Prometheus")
    assert overlays.build(snippet, tmp_path).keys() == {"ConfigMap", "NetworkPolicy"}
    # Debian builds promtool without Kubernetes discovery, so it cannot check the scrape config.
    (job,) = yaml.safe_load(config)["scrape_configs"]
    name, value = job["kubernetes_sd_configs"][0]["selectors"][0]["label"].split("=")
    assert overlays.selects({name: value}, overlays.base("Deployment"))
    (rule_file,) = yaml.safe_load(config)["rule_files"]
    promtool("check", "rules", "--lint-fatal", FOLDER / rule_file)
