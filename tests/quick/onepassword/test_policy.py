"""POLICY_FILE: which namespaces may read which vaults."""

import json
import logging
import shutil
from datetime import timedelta

import pytest

from ophooks.base import metadata_keys
from ophooks.base.problems import Problem
from ophooks.onepassword import policy
from ophooks.onepassword.items import Vault
from tests.quick.helpers.custom_resources import Parent, message
from tests.quick.helpers.harness import START
from tests.support import files

RULES = """\
# Who reads what.
rules:
  - {namespaces: ["shop", "team-*"], vaults: [prod, Not Made Yet]}
  - namespaces: [bank]
    vaults: ["*"]
"""


@pytest.fixture
def file(hooks, tmp_path):
    path = tmp_path / "policy.yaml"
    path.write_text(RULES)
    hooks.restart(POLICY_FILE=path)
    hooks.app = hooks.store("App", {"key": "open"})
    hooks.closed = hooks.account.add_vault("Closed")
    hooks.hidden = hooks.account.add_item(hooks.closed, "App", {"key": "closed"})
    return path


def ask(hooks, vault, namespace="shop", item="App"):
    spec = {"itemPath": f"vaults/{vault}/items/{item}"}
    return Parent(hooks, spec, name=f"app-{len(hooks.cluster.objects)}", namespace=namespace)


def watch(hooks, seconds=4):
    for _ in range(seconds // 2):
        hooks.clock.advance(2)
        hooks.tick()


def errors(caplog):
    return [record.getMessage() for record in caplog.records if record.levelno == logging.ERROR]


def nudge(parent):
    (secret,) = parent.children().values()
    return secret["metadata"]["annotations"].get(metadata_keys.NUDGE)


def vaults(**titles):
    """Return a list of vaults from their IDs and titles. The first is the oldest."""
    return [Vault(*row, START + timedelta(days=age), 1) for age, row in enumerate(titles.items())]


@pytest.mark.parametrize(
    ("namespace", "vault", "is_allowed"),
    [
        ("shop", "Prod", True),
        ("team-a", "PROD", True),
        ("bank", "Closed", True),
        ("shop", "Not Made Yet", True),
        ("shop", "Closed", False),
        ("shop", "*", False),
        ("team", "Prod", False),
        ("shop-2", "Prod", False),
        ("my-team-a", "Prod", False),
    ],
)
def test_all_that_no_rule_allows_is_denied(namespace, vault, is_allowed):
    grant = policy.parse(RULES.encode()).matching(namespace, {}).grant(policy.OWN_TOKEN)
    assert grant.allows(vault, vaults(a="Prod", b="Closed")) == is_allowed


@pytest.mark.parametrize(
    ("granted", "listed", "allowed", "denied"),
    [
        pytest.param("Prod", vaults(a="Prod", b="Closed"), ["Prod", "a"], "b", id="by title"),
        pytest.param("a", vaults(a="Prod", b="Closed"), ["Prod", "a"], "b", id="by ID"),
        pytest.param("Prod", vaults(a="Prod", b="Prod"), ["Prod", "a"], "b", id="a younger twin"),
        pytest.param("a", vaults(a="Prod", b="a"), ["Prod"], "a", id="the ID as another's title"),
        pytest.param("Team", vaults(b="Team "), [], "Team", id="a title that looks the same"),
    ],
)
def test_a_title_or_an_id_in_a_rule_grants_one_vault(granted, listed, allowed, denied):
    grant = policy.Grant(frozenset([granted]))
    assert [name for name in (*allowed, denied) if grant.allows(name, listed)] == allowed
    assert (grant.allows_id("a", listed), grant.allows_id("b", listed)) == (bool(allowed), False)


@pytest.mark.parametrize(
    ("namespace", "vault", "outcome"),
    [
        ("shop", "Prod", ("True", "Synced")),
        ("shop", "Not Made Yet", ("False", "VaultNotFound")),
        ("shop", "Closed", ("False", "PolicyDenied")),
        ("team", "Prod", ("False", "PolicyDenied")),
    ],
)
def test_the_hook_follows_the_policy(hooks, file, namespace, vault, outcome):
    assert ask(hooks, vault, namespace).settle().outcome == outcome


def test_an_item_of_a_denied_vault_cannot_be_had_through_an_allowed_one(hooks, file):
    ask(hooks, "Closed", "bank").settle()
    assert ask(hooks, "Prod", item=hooks.hidden).settle().outcome[1] == "ItemNotFound"


def test_a_denial_is_the_same_whatever_exists_and_reads_nothing(hooks, file):
    answers = set()
    for vault in ("Closed", "Absent", hooks.closed, "z" * 26):
        for item in ("App", "Absent"):
            answer = ask(hooks, vault, item=item).sync()
            answers.add(json.dumps(answer.status).replace(vault, "VAULT"))
    assert len(answers) == 1
    assert set(hooks.connect.requests) == {("vaults", "/v1/vaults")}


@pytest.mark.parametrize(
    ("kind", "spec"),
    [
        ("OnePasswordItem", {"data": {"a": "op://Prod/App/key", "b": "op://Closed/App/key"}}),
        ("OnePasswordItem", {"itemPath": "vaults/Closed/items/X", "data": {"a": "op://./App/key"}}),
        ("OnePasswordItem", {"include": [{"itemPath": "vaults/Closed/items/App"}]}),
        (
            "OnePasswordItem",
            {"registry": {"server": "s", "username": "u", "password": "op://Closed/App/key"}},
        ),
        ("StringSecret", {"templates": {"a": "op://Closed/App/key"}}),
    ],
)
def test_every_reference_is_checked_though_the_cache_has_the_item(hooks, file, kind, spec):
    assert Parent(hooks, spec, kind, namespace="bank").settle().outcome[1] == "Synced"
    answer = Parent(hooks, spec, kind).settle()
    assert (answer.outcome, answer.children) == (("False", "PolicyDenied"), [])


def test_a_withdrawn_rule_shows_at_once_stops_updates_and_deletes_nothing(hooks, file):
    parent = ask(hooks, "Prod")
    parent.settle()
    watch(hooks, 60)
    for value in ("second", "third"):
        held = parent.data()
        file.write_text("rules: []")
        watch(hooks)
        assert nudge(parent) == "denied"
        hooks.account.edit(hooks.app, {"key": value})
        watch(hooks, 60)
        assert (parent.settle().outcome, parent.data()) == (("True", "PolicyDenied"), held)
        assert nudge(parent) == "denied"

        file.write_text(RULES)
        watch(hooks)
        assert hooks.app in nudge(parent)
        assert parent.settle().data == {"key": value}


def test_a_title_that_moves_to_a_denied_vault_takes_no_access_along(hooks, file):
    file.write_text(json.dumps({"rules": [{"namespaces": ["shop"], "vaults": [hooks.vault]}]}))
    parent = ask(hooks, "Prod")
    parent.settle()
    hooks.account.vaults[hooks.vault]["name"] = "Old"
    hooks.account.vaults[hooks.closed]["name"] = "Prod"
    hooks.account.edit(hooks.hidden, {"new": "1"})
    # The cached list still allows the title. The refetch for the field then finds it moved.
    answer = parent.edit(data={"a": "{{ absent }}"}).sync()
    assert (answer.outcome[1], parent.data()) == ("PolicyDenied", {"key": b"open"})


def test_a_forged_record_learns_nothing_from_the_watch(hooks, file):
    parent = ask(hooks, "Prod")
    parent.settle()
    ((name, secret),) = parent.children().items()
    forged = secret["metadata"]["annotations"][metadata_keys.RECORD].replace("/Prod/", "/Closed/")
    hooks.edit_secret(name, metadata={"annotations": {metadata_keys.RECORD: forged}})
    watch(hooks, 60)
    assert nudge(parent) == "denied"


BROKEN = {
    "missing": (None, "No such file"),
    "empty": ("# nothing\n", "is empty"),
    "not YAML": ("rules:\n  - {namespaces: [*], vaults: [Prod]}", "line 2"),
    "not text": ("\udcff\udcfe\udcfd", "not YAML"),
    "a list": ("- {namespaces: [shop], vaults: [Prod]}", '"rules"'),
    "a typo": ("rules: [{namespace: [shop], vaults: [Prod]}]", "namespaces"),
    "no rules": ("rule: []", 'Did you mean "rules"'),
    "not a list": ("rules: [{namespaces: shop, vaults: Prod}]", "must be a list"),
    "a regex": ("rules: [{namespaces: ['.*'], vaults: [Prod]}]", "not a namespace"),
    "aliases": ("rules: [&a [x], &b [*a, *a], [*b, *b]]", "alias"),
    "a loop": ("rules: &a [*a]", "not YAML"),
    "deep": ("[" * 5000, "not YAML"),
    "huge": (RULES + "#" * policy.MAX_BYTES, "larger"),
}


@pytest.mark.parametrize(("text", "cause"), BROKEN.values(), ids=BROKEN)
def test_the_cause_of_a_broken_file_goes_once_to_the_log_alone(tmp_path, caplog, text, cause):
    path = tmp_path / "policy.yaml"
    if text is not None:
        path.write_text(text, errors="surrogateescape")
    policy_file = policy.PolicyFile(path)
    for _ in range(2):
        with pytest.raises(Problem) as caught:
            policy_file.usable()
        assert caught.value.reason == "PolicyUnreadable"
        assert "Prod" not in caught.value.message
    (logged,) = errors(caplog)
    assert cause in logged


@pytest.mark.parametrize(("text", "cause"), [BROKEN["missing"], BROKEN["a typo"]])
def test_a_broken_file_denies_everything_and_touches_nothing(hooks, file, caplog, text, cause):
    parent = ask(hooks, "Prod")
    parent.settle()
    before = parent.secrets()
    file.unlink() if text is None else file.write_text(text, errors="surrogateescape")
    hooks.account.edit(hooks.app, {"key": "new"})
    watch(hooks, 10)
    answer = parent.settle()
    assert (answer.outcome, parent.secrets()) == (("True", "PolicyUnreadable"), before)
    assert "Prod" not in message(answer)
    (logged,) = errors(caplog)
    assert cause in logged

    hooks.restart(POLICY_FILE=file)
    assert ask(hooks, "Prod").sync().outcome == ("Unknown", "PolicyUnreadable")
    assert Parent(hooks, {}, "BasicAuth").settle().outcome == ("True", "Synced")
    file.write_text(RULES)
    assert parent.settle().data == {"key": "new"}


@pytest.mark.parametrize(
    "content",
    [
        RULES.encode("utf-8-sig"),
        RULES.encode("utf-16"),
        RULES.replace("\n", "\r\n").encode(),
        f"---\n---\n{RULES}---\n".encode(),
        RULES.replace("  - namespaces", "---\nrules:\n  - namespaces").encode(),
    ],
)
def test_a_file_as_people_save_it_means_the_same(content):
    assert policy.parse(content) == policy.parse(RULES.encode())


def test_rules_can_share_a_list():
    text = b"rules: [{namespaces: [a], vaults: &v [V]}, {namespaces: [b], vaults: *v}]"
    assert policy.parse(text).matching("b", {}).grant(policy.OWN_TOKEN).vaults == {"V"}


def test_every_scalar_is_a_name():
    parsed = policy.parse(b"rules: [{namespaces: [123], vaults: [2024, No, 1.10]}]")
    assert parsed.matching("123", {}).grant(policy.OWN_TOKEN).vaults == {"2024", "No", "1.10"}


def test_a_repeated_key_is_refused_since_either_reading_could_be_meant():
    with pytest.raises(Problem, match="Line 4"):
        policy.parse(b"rules:\n- namespaces: [a]\n  vaults: [A]\n  vaults: [B]\n")


def test_the_component_mounts_its_policy_where_the_setting_says(tmp_path):
    shutil.copytree(files.ROOT / "metacontroller", tmp_path / "install")
    (tmp_path / "kustomization.yaml").write_text(
        "{resources: [install], components: [install/components/policy]}"
    )
    built = files.kustomize(tmp_path)
    maps = {raw["metadata"]["name"]: raw["data"] for raw in built if raw["kind"] == "ConfigMap"}
    (pod,) = (raw["spec"]["template"]["spec"] for raw in built if raw["kind"] == "Deployment")
    (container,) = pod["containers"]
    path = maps[container["envFrom"][0]["configMapRef"]["name"]]["POLICY_FILE"]
    folder, _, key = path.rpartition("/")
    (mount,) = (raw for raw in container["volumeMounts"] if raw["mountPath"] == folder)
    (volume,) = (raw for raw in pod["volumes"] if raw["name"] == mount["name"])
    assert policy.parse(maps[volume["configMap"]["name"]][key].encode()).rules == ()
    assert volume["configMap"]["name"] == "ophooks-policy", "a new name would restart the pods"


def test_a_granted_vault_that_is_newer_than_the_list_is_not_denied(hooks, file):
    ask(hooks, "Prod").settle()
    vault = hooks.account.add_vault("Not Made Yet")
    hooks.account.add_item(vault, "App", {"key": "new"})
    assert ask(hooks, vault).sync().data == {"key": "new"}


def test_a_replica_with_an_older_policy_keeps_retrying_after_a_denial(hooks, file, tmp_path):
    parent = ask(hooks, "Prod")
    assert parent.settle().resync > 500
    (tmp_path / "newer.yaml").write_text("rules: []")
    hooks.restart(POLICY_FILE=tmp_path / "newer.yaml")
    watch(hooks)
    hooks.restart(POLICY_FILE=file)
    assert parent.sync().resync < 1
    watch(hooks)
    assert parent.sync().resync > 500


def test_the_watch_does_not_count_as_good_while_the_file_is_broken(hooks, file):
    watch(hooks)
    file.unlink()
    watch(hooks, 100)
    assert hooks.scrape()("watch_age_seconds") > 99


@pytest.mark.parametrize("has_file", [False, True])
def test_with_no_rules_every_vault_is_denied_and_the_data_stays(hooks, file, caplog, has_file):
    step = "ophooks doctor --output policy"
    parent = ask(hooks, "Prod")
    parent.settle()
    file.write_text("rules: []")
    hooks.restart(POLICY_FILE=file if has_file else "")
    (logged,) = errors(caplog)
    assert step in logged

    hooks.account.edit(hooks.app, {"key": "new"})
    watch(hooks, 20)
    answer = parent.settle()
    assert (answer.outcome, answer.data) == (("True", "PolicyDenied"), {"key": "open"})
    assert step in message(answer)
    new = ask(hooks, "Prod").sync()
    assert (new.outcome, new.children) == (("False", "PolicyDenied"), [])
    assert hooks.scrape()("watch_age_seconds") > 600
    assert Parent(hooks, {}, "BasicAuth").settle().outcome == ("True", "Synced")

    file.write_text(RULES)
    hooks.restart(POLICY_FILE=file)
    assert parent.settle().data == {"key": "new"}


def test_with_no_rules_nothing_is_written_to_a_vault(hooks):
    hooks.restart(POLICY_FILE="", ALLOW_WRITES="true")
    stored = Parent(hooks, {"store": {"itemPath": "vaults/Prod/items/New"}}, "BasicAuth")
    for _ in range(20):
        answer = stored.sync()
        hooks.clock.advance(2)
    assert (answer.outcome, answer.children) == (("False", "PolicyDenied"), [])
    assert hooks.connect.requests == []


def test_an_install_without_1password_needs_no_rules(hooks, caplog):
    hooks.restart(POLICY_FILE="", OP_CONNECT_HOST="", OP_CONNECT_TOKEN="")
    watch(hooks)
    assert (errors(caplog), hooks.scrape()("watch_age_seconds") < 5) == ([], True)
