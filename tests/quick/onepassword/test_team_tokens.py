"""A token for each team: the policy chooses it, and nothing crosses from one to another."""

import itertools
import json
import math
import random
import time
from types import SimpleNamespace

import pytest

from ophooks import metrics
from ophooks.base import metadata_keys
from ophooks.base.problems import Problem
from ophooks.kube.cluster import ClusterError
from ophooks.onepassword import fetcher, policy
from ophooks.onepassword.connect import ConnectClient
from ophooks.onepassword.fetcher import Fetcher, Limits, Request
from ophooks.onepassword.service_account import ServiceAccountClient
from ophooks.settings import Connect, SettingError
from ophooks.watch import hook as watcher
from tests.quick.helpers.custom_resources import Parent, message
from tests.quick.helpers.fake_sdk import FakeSdk
from tests.quick.helpers.harness import CONNECT_TOKEN, Clock
from tests.quick.helpers.watching import run
from tests.support.account import Account
from tests.support.connect import ConnectStandIn, Fault
from tests.support.waiting import WAIT_TIMEOUT, eventually

TEAMS = ("shop", "data")
SYNCED = ("True", "Synced")


class Team:
    """An account of its own, in which the vault Prod has an item App with the team's name."""

    def __init__(self, name, offset):
        self.name, self.account = name, Account()
        for _ in range(offset):  # Accounts number their IDs alike.
            self.account.vaults.pop(self.account.add_vault("Gone"))
        self.vault = self.account.add_vault("Prod")
        self.item = self.account.add_item(self.vault, "App", {"key": name})
        self.connect = ConnectStandIn(self.account, f"token-of-{name}")
        self.connect.server.start()
        self.sdk = FakeSdk(self.account)

    def rule(self, **fields):
        chosen = {"token": self.name, "connectHost": self.connect.server.url, "vaults": ["*"]}
        selected = {} if "namespaceSelector" in fields else {"namespaces": [self.name]}
        return {key: value for key, value in (chosen | selected | fields).items() if value}

    def rotate(self, value):
        self.account.edit(self.item, {"key": value})


class Platform:
    def __init__(self, hooks, folder):
        self.hooks, self.tokens, self.policy = hooks, folder / "tokens", folder / "policy.yaml"
        self.tokens.mkdir()
        self.shop, self.data = self.teams = Team("shop", 10), Team("data", 20)
        for team in self.teams:
            (self.tokens / team.name).write_text(team.connect.token)
        self.allow(self.shop.rule(), self.data.rule())
        self.restart()

    def restart(self, **variables):
        settings = {"POLICY_FILE": self.policy, "TEAM_TOKENS_DIR": self.tokens} | variables
        return self.hooks.restart(source=self._client, **settings)

    def allow(self, *rules):
        self.policy.write_text(json.dumps({"rules": rules}))

    def label(self, namespace, **labels):
        metadata = {"name": namespace, "labels": labels}
        self.hooks.cluster.put({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})

    def ask(self, namespace, vault="Prod", name=None):
        spec = {"itemPath": f"vaults/{vault}/items/App"}
        return Parent(self.hooks, spec, name=name or namespace, namespace=namespace)

    def synced(self):
        parents = [self.ask(team.name) for team in self.teams]
        assert [parent.settle().data["key"] for parent in parents] == ["shop", "data"]
        assert run(self.hooks, 40) == []
        return parents

    def _client(self, source):
        if isinstance(source, Connect):
            return ConnectClient(source, WAIT_TIMEOUT)
        (team,) = (team for team in self.teams if source.token.text == f"ops_{team.name}")
        return ServiceAccountClient(source, team.sdk.authenticate, self.hooks.clock)


@pytest.fixture(autouse=True)
def without_the_teams_series():
    """The counters are the process's, and other tests read all of their series."""
    yield
    for counter, token in itertools.product((metrics.REQUESTS, metrics.CACHE_HITS), TEAMS):
        counter.remove_by_labels({"token": token})


@pytest.fixture
def platform(hooks, tmp_path):
    platform = Platform(hooks, tmp_path)
    yield platform
    for team in platform.teams:
        team.connect.behave()
        team.connect.server.stop()


def nudge(parent):
    (secret,) = parent.secrets().values()
    return secret["metadata"]["annotations"].get(metadata_keys.NUDGE)


@pytest.mark.parametrize("own", [{}, {"OP_CONNECT_HOST": "", "OP_CONNECT_TOKEN": ""}])
def test_one_manifest_gives_each_team_its_own_value_and_rotation(hooks, platform, own):
    platform.restart(**own)
    shop, data = platform.synced()
    platform.data.rotate("new")
    assert run(hooks, 2) == ["data"]
    assert (shop.settle().data, data.settle().data) == ({"key": "shop"}, {"key": "new"})
    assert run(hooks, 60) == []
    figures = hooks.scrape()
    assert figures("watch_age_seconds") < 1
    for team in platform.teams:
        counted = figures("onepassword_requests_total", token=team.name, request="item")
        assert counted >= team.connect.count("item") > 0
        assert figures("connect_healthy", token=team.name, part="api") == 1
    assert hooks.connect.count("items") == 0


def test_a_service_account_and_connect_mix_and_each_keeps_its_pace(hooks, platform):
    (platform.tokens / "data").write_text("ops_data\n")
    platform.allow(platform.shop.rule(), platform.data.rule(connectHost=None))
    platform.restart(WATCH_INTERVAL=2)
    _, data = platform.synced()
    platform.data.sdk.calls.clear()
    for team in platform.teams:
        team.rotate("new")
    assert run(hooks, 2) == ["shop"]
    assert platform.data.sdk.calls == []
    hooks.clock.advance(480)
    assert run(hooks, 2) == ["data"]
    assert data.settle().data == {"key": "new"}


def test_a_team_may_use_the_installs_server_with_no_token_of_the_install(hooks, platform):
    hooks.store("App", {"key": "shared"})
    (platform.tokens / "shop").write_bytes(f"{CONNECT_TOKEN}\r\n".encode("utf-8-sig"))
    platform.allow(platform.shop.rule(connectHost=None), {"namespaces": ["x"], "vaults": ["*"]})
    platform.restart(OP_CONNECT_TOKEN="")
    assert platform.ask("shop").settle().data == {"key": "shared"}
    assert platform.ask("x").settle().outcome == ("False", "NotConfigured")


@pytest.mark.parametrize(
    ("content", "reason", "cause"),
    [
        (None, "NotConfigured", 'the token "shop", but TEAM_TOKENS_DIR has no such file'),
        ("\n", "NotConfigured", "TEAM_TOKENS_DIR/shop holds no token"),
        ("one\ntwo", "NotConfigured", "must hold one token"),
        ("ops_shop", "NotConfigured", "Remove connectHost"),
        ("expired", "Unauthorized", "Check TEAM_TOKENS_DIR/shop"),
    ],
)
def test_a_bad_token_stops_only_its_team_until_its_file_is_fixed(
    hooks, platform, content, reason, cause
):
    hooks.store("App", {"key": "of the install"})
    platform.allow(
        platform.shop.rule(), platform.data.rule(), {"namespaces": ["*"], "vaults": ["*"]}
    )
    shop, data = platform.synced()
    file = platform.tokens / "shop"
    file.unlink() if content is None else file.write_text(content)
    assert run(hooks, 60) == ["shop"]
    answer = shop.settle()
    assert (answer.outcome, answer.data) == (("True", reason), {"key": "shop"})
    assert cause in message(answer)
    assert platform.ask("shop", name="new").sync().children == []

    platform.data.rotate("new")
    assert run(hooks, 2) == ["data"]
    assert data.settle().outcome == SYNCED
    figures = hooks.scrape()
    assert figures("watch_age_seconds", token="data") < 1
    assert figures("watch_age_seconds", token="shop") == math.inf

    file.write_text(platform.shop.connect.token)
    assert run(hooks, 2) == ["shop"]
    assert shop.settle().outcome == SYNCED
    assert run(hooks, 60) == []


@pytest.mark.parametrize(
    "name", ["../policy.yaml", "/etc/hostname", "..data", ".", "shop\n", "dir"]
)
def test_a_tokens_name_is_never_a_path(hooks, platform, name):
    (platform.tokens / "dir").mkdir()
    for path in ("dir/token", "..data", "shop\n"):
        (platform.tokens / path).write_text("token")
    with pytest.raises(SettingError, match="has no such file"):
        hooks.context.settings.source_for(name, "")


def test_two_tokens_of_one_server_share_no_cache(hooks, platform):
    platform.allow(
        platform.shop.rule(), platform.data.rule(connectHost=platform.shop.connect.server.url)
    )
    assert platform.ask("shop").settle().outcome == SYNCED
    answer = platform.ask("data").sync()
    assert (answer.outcome, answer.children) == (("Unknown", "Unauthorized"), [])


@pytest.mark.parametrize("by", ["title", "ID in the rule", "ID in the path"])
def test_a_path_uses_the_first_rule_that_has_its_vault(hooks, platform, by):
    shop, data = platform.teams
    data.account.add_item(data.account.add_vault("Reports"), "App", {"key": "reports"})
    first = shop.rule(vaults=[shop.vault if by == "ID in the rule" else "prod"])
    platform.allow(first, data.rule(namespaces=["shop"]))
    main = shop.vault if by == "ID in the path" else "Prod"
    spec = {"data": {"a": f"op://{main}/App/key", "b": "op://Reports/App/key"}}
    parent = Parent(hooks, spec)
    assert parent.settle().data == {"a": "shop", "b": "reports"}
    assert run(hooks, 40) == []
    shop.rotate("new")
    data.rotate("unrelated")
    assert run(hooks, 40) == ["app"]
    assert parent.settle().data == {"a": "new", "b": "reports"}


@pytest.mark.parametrize("granted", ["ID", "Prod", "*"])
def test_an_earlier_rules_refused_token_does_not_stop_a_path_by_id(hooks, platform, granted):
    shop, data = platform.teams
    vaults = [data.vault if granted == "ID" else granted]
    platform.allow(shop.rule(namespaces=["*"], vaults=["Shared"]), data.rule(vaults=vaults))
    parent = platform.ask("data", data.vault)
    assert parent.settle().outcome == SYNCED
    run(hooks, 40)
    (platform.tokens / "shop").write_text("expired")
    data.rotate("new")
    assert run(hooks, 2) == ["data"]
    answer = parent.settle()
    assert (answer.outcome, answer.data) == (SYNCED, {"key": "new"})


@pytest.mark.parametrize("case", ["its title", "the later of two titles", "unlisted", "by title"])
def test_a_refused_token_does_not_pass_on_a_path_that_may_be_its_own(platform, case):
    shop, data = platform.teams
    vault = {"unlisted": shop.vault, "by title": "Prod"}.get(case, data.vault)
    if case == "the later of two titles":
        vault = data.account.add_vault("Prod")
        data.account.add_item(vault, "App", {"key": "data"})
    first = shop.rule(namespaces=["*"], vaults=[shop.vault if case == "by title" else "Prod"])
    platform.allow(first, data.rule())
    (platform.tokens / "shop").write_text("expired")
    answer = platform.ask("data", vault).sync()
    assert (answer.outcome, answer.children) == (("Unknown", "Unauthorized"), [])


@pytest.mark.parametrize("items", [["App"], ["App", "Other"]])
def test_nudges_that_one_team_leaves_unanswered_hold_up_no_other(
    hooks, platform, monkeypatch, items
):
    spec = {"data": {item: f"op://Prod/{item}/key" for item in items}}
    for team in platform.teams:
        team.account.add_item(team.vault, "Other", {"key": "other"})
    platform.allow(platform.shop.rule(namespaces=["busy"]), platform.data.rule())
    for number in range(12):
        Parent(hooks, spec, name=f"app-{number}", namespace="busy").settle()
    Parent(hooks, spec, name="victim", namespace="data").settle()
    run(hooks, 40)

    def sleep(seconds):
        time.sleep(0.001)
        hooks.clock.advance(seconds if seconds == watcher._SLICE_SECONDS else 0)

    def busy_first(*args, **options):
        return sorted(take_due(*args, **options), key=lambda s: platform.shop.item in s.item_ids)

    def after_all_polls(sweeper, until, only_items=False):
        return only_items or sweep(sweeper, until)

    take_due, sweep = watcher.Schedule.take_due, watcher.Sweeper.run
    monkeypatch.setattr(watcher, "NUDGES_PER_BATCH", 2)
    monkeypatch.setattr(watcher, "time", SimpleNamespace(monotonic=lambda: 0, sleep=sleep))
    monkeypatch.setattr(watcher.Schedule, "take_due", busy_first)
    monkeypatch.setattr(watcher.Sweeper, "run", after_all_polls)
    for team in platform.teams:
        team.rotate("new")
    assert "victim" in run(hooks, 2)


def test_a_later_rule_does_not_serve_a_vault_that_an_earlier_token_lacks(platform):
    shop, data = platform.teams
    data.account.vaults[data.vault]["name"] = "Reports"
    platform.allow(shop.rule(vaults=[data.vault]), data.rule(namespaces=["shop"]))
    answer = platform.ask("shop", "Reports").sync()
    assert (answer.outcome, answer.children) == (("False", "PolicyDenied"), [])


def test_a_list_that_lacks_its_vault_does_not_pass_a_secret_to_a_later_rule(hooks, platform):
    shop, data = platform.teams
    platform.allow(shop.rule(vaults=[shop.vault]), data.rule(namespaces=["shop"]))
    parent = platform.ask("shop")
    parent.settle()
    shop.connect.misbehave(Fault(b"[]", "vaults"))
    run(hooks, 40)
    answer = parent.settle()
    assert (answer.outcome, answer.data) == (("True", "PolicyDenied"), {"key": "shop"})


def test_a_secret_follows_its_namespace_to_another_token_and_back(hooks, platform):
    shop, _ = platform.synced()
    for team in (platform.data, platform.shop, platform.data):
        platform.allow(team.rule(namespaces=["shop"]), platform.data.rule())
        assert run(hooks, 2) == ["shop"]
        answer = shop.settle()
        assert (answer.outcome, answer.data) == (SYNCED, {"key": team.name})
        assert run(hooks, 40) == []


def test_a_replica_with_an_older_policy_retries_a_nudge_to_another_token(hooks, platform, tmp_path):
    shop, _ = platform.synced()
    older = tmp_path / "older.yaml"
    older.write_text(platform.policy.read_text())
    platform.allow(platform.data.rule(namespaces=["shop", "data"]))
    assert run(hooks, 2) == ["shop"]
    platform.restart(POLICY_FILE=older)
    assert shop.sync().resync <= 2
    older.write_text(platform.policy.read_text())
    assert shop.settle().data == {"key": "data"}


def test_replicas_with_two_policies_do_not_move_a_secret_back_and_forth(hooks, platform, tmp_path):
    shop, _ = platform.synced()
    older, newer = hooks.client, tmp_path / "newer.yaml"
    newer.write_text(json.dumps({"rules": [platform.data.rule(namespaces=["shop", "data"])]}))
    replicas, values = [platform.restart(POLICY_FILE=newer), older], []
    for hooks.client in replicas * 3:
        run(hooks, 12)
        values.append(shop.settle().data["key"])
    assert values == ["data"] * 6
    hooks.clock.advance(90)
    assert shop.settle().data == {"key": "shop"}


def test_a_forged_record_learns_nothing_of_another_teams_item(hooks, platform):
    shop, _ = platform.synced()
    record = shop.secrets()["shop"]["metadata"]["annotations"][metadata_keys.RECORD]
    for own, other in (
        (platform.shop.vault, platform.data.vault),
        (platform.shop.item, platform.data.item),
    ):
        record = record.replace(own, other)
    record = record.replace("Prod/items/App", f"{platform.data.vault}/items/{platform.data.item}")
    labels = {metadata_keys.ITEM_LABEL: platform.data.item}
    forged = {"annotations": {metadata_keys.RECORD: record}, "labels": labels}
    hooks.edit_secret("shop", metadata=forged)
    platform.data.rotate("new")
    run(hooks, 60)
    assert list(json.loads(nudge(shop)).values()) == ["unreadable"]


def test_a_server_that_hangs_holds_up_no_other_team(hooks, platform):
    _, data = platform.synced()
    platform.shop.connect.misbehave(Fault("hang"))
    platform.restart(timeout=0.2)
    platform.data.rotate("new")
    eventually(lambda: run(hooks, 2) == ["data"])
    eventually(lambda: data.call().status_code == 200 and data.sync().data == {"key": "new"})
    eventually(
        lambda: run(hooks, 2) == [] and hooks.scrape()("watch_age_seconds", token="data") < 2
    )


@pytest.mark.parametrize("count", [1, 10])
def test_an_idle_minute_costs_the_same_for_each_token(hooks, platform, count):
    for team in platform.teams:
        for number in range(count):
            platform.ask(team.name, name=f"app-{number}").settle()
    run(hooks, 40)
    hooks.cluster.selectors.clear()
    for team in platform.teams:
        team.connect.requests.clear()
    assert run(hooks, 60) == []
    for team in platform.teams:
        assert [team.connect.count(route) for route in ("vaults", "items", "item")] == [30, 2, 0]
    assert len(hooks.cluster.selectors) == 2


def test_a_second_token_of_a_vault_in_use_is_watched_too(hooks, platform):
    shop, data = platform.teams
    data.connect.account = shop.account
    platform.ask("shop").settle()
    run(hooks, 40)
    watching = hooks.client
    platform.restart()
    platform.ask("data").settle()
    hooks.client = watching
    run(hooks, 40)
    shop.connect.misbehave(Fault(500))
    shop.rotate("new")
    assert run(hooks, 2) == ["data"]


def test_a_label_gives_and_takes_a_token(hooks, platform):
    platform.allow(
        *(
            team.rule(namespaceSelector={"matchLabels": {"team": team.name}})
            for team in platform.teams
        )
    )
    platform.label("web", team="shop")
    parent = platform.ask("web")
    assert parent.settle().data == {"key": "shop"}
    assert run(hooks, 40) == []
    for team, reason, value in [("data", "Synced", "data"), ("none", "PolicyDenied", "data")]:
        platform.label("web", team=team)
        assert run(hooks, 4) == ["web"]
        answer = parent.settle()
        assert (answer.outcome, answer.data) == (("True", reason), {"key": value})
        assert run(hooks, 40) == []
    hooks.cluster.selectors.clear()
    platform.label("web", team="none", unrelated="label")
    run(hooks, 4)
    assert metadata_keys.VAULT_LABEL not in hooks.cluster.selectors


def fail_namespaces(hooks, monkeypatch):
    def failing(call):
        def wrapped(address, *args, **kwargs):
            if address.kind == "Namespace":
                raise ClusterError("The Kubernetes API does not answer.")
            return call(address, *args, **kwargs)

        return wrapped

    for name in ("get", "list"):
        monkeypatch.setattr(hooks.cluster, name, failing(getattr(hooks.cluster, name)))


def test_labels_that_cannot_be_read_neither_grant_nor_deny(hooks, platform, monkeypatch):
    selector = {"matchExpressions": [{"key": "closed", "operator": "DoesNotExist"}]}
    platform.allow(platform.shop.rule(namespaceSelector=selector))
    platform.label("web")
    parent = platform.ask("web")
    parent.settle()
    with monkeypatch.context() as outage:
        fail_namespaces(hooks, outage)
        hooks.clock.advance(10)
        platform.shop.rotate("new")
        assert run(hooks, 20) == []
        answer = parent.sync()
        assert (answer.outcome, answer.data) == (("True", "PolicyUnreadable"), {"key": "shop"})
        assert hooks.scrape()("watch_age_seconds", token="shop") > 20
    assert run(hooks, 4) == ["web"]


def test_labels_are_not_read_without_a_selector(hooks, platform, monkeypatch):
    parents = platform.synced()
    fail_namespaces(hooks, monkeypatch)
    assert (run(hooks, 10), parents[0].sync().outcome) == ([], SYNCED)
    assert hooks.scrape()("watch_age_seconds") < 1


@pytest.mark.parametrize("seed", range(5))
def test_no_value_crosses_whatever_happens(hooks, platform, seed):
    choose = random.Random(seed)
    parents, replicas = platform.synced(), [hooks.client, platform.restart()]
    for step in range(30):
        hooks.client, team = choose.choice(replicas), choose.choice(platform.teams)
        match choose.randrange(5):
            case 0:
                team.rotate(f"{team.name} {step}")
            case 1:
                other = choose.choice([team.connect.token, "expired", ""])
                (platform.tokens / team.name).write_text(other)
            case 2:
                team.connect.misbehave(Fault(choose.choice([500, 403, b"[]"])))
            case 3:
                team.connect.behave()
        run(hooks, 4)
        for parent in parents:
            assert parent.sync().data["key"].startswith(parent.address.namespace)


def test_all_tokens_share_one_limit_and_the_largest_cache_gives_way():
    limits = Limits(Clock(), WAIT_TIMEOUT)
    keys = [("item", "lane", number) for number in range(20)]
    small, large = (Fetcher(limits, team) for team in TEAMS)
    for cache, count in ((small, 2), (large, 20)):
        for key in keys[:count]:
            request = Request(key, lambda: "value", lambda _: fetcher.MAX_CACHE_BYTES // 10, 1)
            cache.get(request, lambda _: True)
    assert [sum(bool(cache.peek(key)) for key in keys) for cache in (small, large)] == [2, 8]


@pytest.mark.parametrize(
    ("term", "matching"),
    [
        ({"operator": "In", "values": ["a", "b"]}, ["a"]),
        ({"operator": "NotIn", "values": ["a"]}, ["", None]),
        ({"operator": "Exists"}, ["a", ""]),
        ({"operator": "DoesNotExist"}, [None]),
    ],
)
def test_a_selector_means_what_it_does_in_kubernetes(term, matching):
    rule = {"namespaceSelector": {"matchExpressions": [{"key": "team", **term}]}, "vaults": ["*"]}
    parsed = policy.parse(json.dumps({"rules": [rule]}).encode())
    labels = {"a": {"team": "a"}, "": {"team": ""}, None: {}}
    assert [value for value in labels if parsed.matching("x", labels[value]).rules] == matching


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ("token: ../x", "not the name of a token"),
        ("connectHost: 'http://connect'", "Add token"),
        ("token: a, connectHost: connect", "base URL"),
        ("namespaceSelector: {}", "one of namespaces and namespaceSelector"),
    ],
)
def test_a_rule_that_cannot_work_is_refused(fields, cause):
    with pytest.raises(Problem, match=cause):
        policy.parse(f"rules: [{{namespaces: [a], vaults: [V], {fields}}}]".encode())


@pytest.mark.parametrize("word", ["true", "True", "TRUE", "false", "False", "FALSE"])
def test_write_is_read_as_yaml_reads_it(word):
    (rule,) = policy.parse(
        f"rules: [{{namespaces: [a], vaults: [V], write: {word}}}]".encode()
    ).rules
    assert rule.write == (word.lower() == "true")


def test_a_new_replicas_watch_fetches_no_unchanged_item_of_a_service_account(hooks, platform):
    data = platform.data
    (platform.tokens / "data").write_text("ops_data")
    platform.allow(data.rule(connectHost=None))
    parent = platform.ask("data")
    for value in ("one", "two"):
        data.rotate(value)
        platform.restart()
        assert run(hooks, 4) == (["data"] if parent.secrets() else [])
        assert parent.settle().data == {"key": value}
        data.account.add_item(data.vault, f"Unrelated {value}")
        data.sdk.calls.clear()
        platform.restart()
        assert run(hooks, 4) == []
        assert data.sdk.calls == ["authenticate ops_data", "vaults", "list"]
