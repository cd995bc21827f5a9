"""`doctor` and `uses` where the policy has teams' tokens, selectors and default vaults."""

import contextlib
import copy
import json
import random

import pytest
import yaml

from ophooks.base import metadata_keys
from ophooks.base.problems import Problem
from ophooks.commands.doctor import gather, policies, report
from ophooks.commands.doctor.previews import Previewer
from ophooks.commands.uses import usage
from ophooks.commands.uses.matching import Wanted
from ophooks.kube.cluster import Forbidden
from ophooks.kube.objects import Resource
from ophooks.onepassword import policy
from ophooks.onepassword.items import ItemPath
from tests.quick.helpers import harness
from tests.quick.helpers.doctor_cluster import TOKEN_SECRET, DoctorCluster
from tests.support.canary import CANARY, leaks
from tests.support.manifest_cases import of_kind

SHOP_ID, DATA_ID = "s" * 26, "d" * 26
APP = {"namespaces": ["app"], "vaults": ["Prod"]}
SHOP = {"namespaces": ["shop"], "vaults": ["*"], "token": "shop", "defaultVault": "Main"}
DATA = {"namespaceSelector": {"matchLabels": {"team": "data"}}, "vaults": ["Main"], "token": "data"}


class Teams(DoctorCluster):
    """A healthy install with two teams. It is read as a real cluster is, and logs each `get`."""

    @classmethod
    def with_rules(cls, *rules, tokens=("shop", "data")):
        cluster = cls.healthy()
        cluster.forbidden, cluster.got = set(), []
        files = {"POLICY_FILE": "/run/ophooks/policy/policy.yaml"}
        cluster.settings(TEAM_TOKENS_DIR="/run/ophooks/team-tokens", **files)
        text = yaml.safe_dump({"rules": list(rules)})
        cluster.add("ConfigMap", "ophooks-policy", "ophooks", data={"policy.yaml": text})
        fields = [{"fieldsV1": {"f:data": {f"f:{name}": {} for name in tokens}}}]
        cluster.add("Secret", "ophooks-team-tokens", "ophooks", metadata={"managedFields": fields})
        for name, labels in (("default", {}), ("shop", {}), ("lake", {"team": "data"})):
            cluster.add("Namespace", name, "", metadata={"labels": labels})
        return cluster

    def reads(self, namespace, vault, vault_id=None, name=None):
        """Add an item, and its Secret if the vault's ID is given."""
        name, path = name or f"of-{namespace}", f"vaults/{vault}/items/Db"
        item = self.item(name, namespace=namespace, spec={"itemPath": path})
        if vault_id:
            secret = self.secret(name, item, items={path: f"vaults/{vault_id}/items/{name}@3"})
            secret["metadata"]["namespace"] = namespace
            notes = secret["metadata"]["annotations"]
            notes |= {key: text.replace('"app/', f'"{namespace}/') for key, text in notes.items()}

    def drop_own_token(self):
        (container,) = self.get("Deployment", "ophooks")["spec"]["template"]["spec"]["containers"]
        container["env"] = [each for each in container["env"] if "OP_" not in each["name"]]

    def survey(self):
        return gather.Reader(Client(self), self.namespace).read()

    def policy_findings(self):
        result = report.Report(self.survey(), "test", ["policy"])
        assert not leaks(result.as_json())
        return {f"{each.level} {each.code}": each for each in result.all_findings}


class Client:
    def __init__(self, cluster):
        self.cluster = cluster

    def list(self, address, *, fields, only_metadata):
        if address.kind in self.cluster.forbidden:
            raise Forbidden
        assert only_metadata or address.kind != "Secret"
        name = fields.partition("metadata.name=")[2]
        for each in map(Resource, self.cluster.objects):
            is_wanted = address.namespace in ("", each.namespace) and name in ("", each.name)
            if each.kind == address.kind and is_wanted:
                yield copy.deepcopy(each.raw)

    def get(self, address):
        self.cluster.got.append(address.name)
        if address.kind == "Secret":
            return self.cluster.hook_tokens[TOKEN_SECRET].raw
        return next(
            self.list(address, fields=f"metadata.name={address.name}", only_metadata=True), None
        )

    def version(self):
        return "v1.34.1"


@pytest.fixture
def teams():
    cluster = Teams.with_rules(SHOP, DATA, APP)
    cluster.reads("shop", ".", SHOP_ID)
    cluster.reads("lake", "Main", DATA_ID)
    return cluster


def test_teams_are_healthy_and_no_token_is_read(teams):
    assert teams.report().exit_code(strict=True) == 0
    assert "ophooks-team-tokens" not in teams.got


@pytest.mark.parametrize("namespace", ["", "lake"])
def test_a_missing_token_is_an_error_once_a_namespace_with_the_label_uses_it(namespace):
    cluster = Teams.with_rules(DATA, APP, tokens=["shop"])
    cluster.namespace = namespace
    cluster.reads("shop", "Main")
    assert cluster.policy_findings().keys() == {"warning team-token-missing"}
    cluster.reads("lake", "Main")
    finding = cluster.policy_findings()["error team-token-missing"]
    assert finding.remedy == 'Add the key "data" to the Secret ophooks/ophooks-team-tokens.'
    cluster.remove("Secret", "ophooks-team-tokens")
    assert cluster.policy_findings() == {"error team-token-missing": finding}


@pytest.mark.parametrize(("token", "codes"), [("shop", set()), ("", {"error own-token-missing"})])
def test_an_install_needs_its_own_token_only_if_a_rule_does(token, codes):
    cluster = Teams.with_rules(SHOP, APP | ({"token": token} if token else {}))
    cluster.drop_own_token()
    assert cluster.policy_findings().keys() == codes
    assert cluster.report().exit_code(strict=True) == len(codes)


def test_a_dot_needs_exactly_one_default():
    cluster = Teams.with_rules(SHOP, APP, SHOP | {"defaultVault": "Other"})
    clash = cluster.policy_findings()["warning default-vault-clash"]
    assert (clash.objects, '"Main", "Other"' in clash.remedy) == (("Namespace shop",), True)
    cluster.reads("shop", ".")
    cluster.reads("app", ".")
    findings = cluster.policy_findings()
    assert findings.keys() == {"error default-vault-clash", "error default-vault-missing"}
    assert findings["error default-vault-missing"].objects == ("OnePasswordItem app/of-app",)


def test_a_token_that_was_pasted_into_the_policy_is_not_shown():
    cluster = Teams.with_rules(APP | {"token": f"ops_{CANARY * 9}"})
    assert cluster.policy_findings().keys() == {"error policy-invalid", "unchecked incomplete"}


@pytest.mark.parametrize("kind", ["ConfigMap", "Namespace"])
def test_without_the_rules_or_the_labels_nothing_passes(teams, kind):
    teams.forbidden = {kind}
    assert teams.policy_findings().keys() == {"unchecked incomplete"}
    assert policies.as_yaml(teams.survey()).startswith("# INCOMPLETE")


def test_no_policy_is_printed_for_teams_whose_service_is_not_found(teams):
    teams.remove("Deployment", "ophooks")
    assert policies.as_yaml(teams.survey()).startswith("# INCOMPLETE")


def test_a_secret_that_does_not_show_its_keys_is_unchecked(teams):
    teams.set_metadata("Secret", "ophooks-team-tokens", managedFields=[])
    assert teams.policy_findings().keys() == {"unchecked incomplete"}


def test_the_needed_policy_keeps_tokens_selectors_and_defaults():
    cluster = Teams.with_rules(SHOP | {"connectHost": "https://shop:8080"}, DATA, APP)
    cluster.reads("shop", ".", SHOP_ID)
    cluster.reads("lake", "Main", DATA_ID)
    selector = {"matchExpressions": [{"key": "team", "operator": "In", "values": ["data"]}]}
    assert yaml.safe_load(policies.as_yaml(cluster.survey()))["rules"] == [
        SHOP | {"vaults": ["Main", SHOP_ID], "connectHost": "https://shop:8080"},
        {"namespaceSelector": selector, "vaults": ["Main", DATA_ID], "token": "data"},
        APP | {"vaults": ["Prod", "v1"]},
    ]


def test_the_token_of_an_id_is_told_by_its_title_and_never_guessed():
    cluster = Teams.with_rules(SHOP | {"vaults": ["Main"], "token": "data"}, SHOP)
    cluster.reads("shop", DATA_ID, DATA_ID)
    assert "only 1Password can tell which token" in policies.as_yaml(cluster.survey())
    cluster.reads("shop", "Main", DATA_ID, name="by-title")
    (rule,) = policy.parse(policies.as_yaml(cluster.survey()).encode()).rules
    assert (rule.credential.token, rule.vaults) == ("data", ("Main", DATA_ID))


@pytest.mark.parametrize(("token", "writers"), [("data", [("lake",)]), ("shop", [])])
def test_the_needed_policy_lets_only_those_write_who_may_now(token, writers):
    writing = {"namespaces": ["lake"], "vaults": ["Main"], "token": token, "write": True}
    cluster = Teams.with_rules(DATA, writing)
    cluster.add("Secret", "up", "lake", {metadata_keys.PUSH_TO: "vaults/Main/items/Up"})
    rules = policy.parse(policies.as_yaml(cluster.survey()).encode()).rules
    assert [rule.namespaces for rule in rules if rule.write] == writers


def route(rules, namespace, labels, vault):
    with contextlib.suppress(Problem):
        matching = rules.matching(namespace, labels)
        vault = matching.resolved(ItemPath(vault, "Db")).vault
        return (rule := matching.rule_for(vault)) and (vault, rule.credential)
    return None


@pytest.mark.parametrize("seed", range(25))
def test_the_needed_policy_routes_each_read_as_now_and_allows_no_more(seed):
    dice, vaults = random.Random(seed), ["A", "B", "C"]
    labels = {"shop": {}, "lake": {"team": "data"}, "sea": {"team": "data"}}
    scopes = [{"namespaces": [name]} for name in ("*", "s*", "lake")]
    scopes += [{"namespaceSelector": DATA["namespaceSelector"]}] * 2
    rules = [
        dice.choice(scopes)
        | {"vaults": dice.sample([*vaults, "*"], dice.randint(0, 2))}
        | dice.choice([{}, {"token": "shop"}, {"token": "data"}])
        | dice.choice([{}, {}, {"defaultVault": "A"}])
        for _ in range(5)
    ]
    rules = json.loads(json.dumps(rules))
    cluster = Teams.with_rules(*rules)
    cluster.add("Namespace", "sea", "", metadata={"labels": labels["sea"]})
    used = dice.sample([(name, vault) for name in labels for vault in (*vaults, ".")], 7)
    for number, (namespace, vault) in enumerate(used):
        cluster.reads(namespace, vault, name=f"item-{number}")
    survey = cluster.survey()
    needed = policy.parse(policies.as_yaml(survey).encode())
    for name in labels:
        for vault in (*vaults, "."):
            before, after = (route(p, name, labels[name], vault) for p in (survey.policy, needed))
            assert after == before or (after is None and (name, vault) not in used)


def secrets(cluster, reference, version=None):
    found = usage.find(cluster.survey(), Wanted.parse(reference), version)
    return [use.secret for use in found.secrets], found.state


def test_uses_follows_a_dot_and_keeps_two_vaults_of_one_title_apart(teams):
    assert secrets(teams, f"op://{SHOP_ID}/Db") == (["of-shop"], "current")
    assert secrets(teams, f"op://{DATA_ID}/Db/password") == (["of-lake"], "current")
    assert secrets(teams, "op://Main/Db", version=9) == (["of-lake", "of-shop"], "unknown")
    (doubt,) = usage.find(teams.survey(), Wanted.parse("op://Main")).unchecked
    assert f'"{DATA_ID}", "{SHOP_ID}"' in doubt
    teams.namespace = "shop"
    assert secrets(teams, "op://main/db/password") == (["of-shop"], "current")


@pytest.mark.parametrize(("more", "seconds"), [({}, 723), ({"connectHost": "https://c"}, 6)])
def test_uses_waits_as_for_a_service_account_unless_the_rule_names_a_server(more, seconds):
    cluster = Teams.with_rules(SHOP | more, APP)
    cluster.reads("shop", ".", SHOP_ID)
    cluster.get("ConfigMap", "ophooks")["data"]["WATCH_INTERVAL"] = "2"
    survey = cluster.survey()
    found = [usage.find(survey, Wanted(vault)) for vault in ("Main", "Prod")]
    assert [usage.watch_delay(survey, each) for each in found] == [seconds, 6]


def test_a_preview_uses_the_teams_token_or_none(hooks, tmp_path):
    hooks.store("App", {"key": CANARY})
    cluster = Teams.with_rules(DATA | {"vaults": ["Prod"], "defaultVault": "Prod"})
    spec, metadata = {"itemPath": "vaults/./items/App"}, {"name": "app", "namespace": "lake"}
    (tmp_path / "app.yaml").write_text(yaml.safe_dump(of_kind("OnePasswordItem", spec, metadata)))

    def preview(**variables):
        environment = harness.environment(hooks.connect.server.url, **variables)
        previewer = Previewer(hooks.cluster, cluster.survey(), environment)
        (result,) = previewer.previews([str(tmp_path / "app.yaml")])
        return f"{result.finding.code}: {result.finding.remedy}"

    assert preview().startswith("not-compared: Set ")
    assert "set TEAM_TOKENS_DIR" in preview()
    assert hooks.connect.count() == 0
    (tmp_path / "data").write_text(harness.CONNECT_TOKEN)
    assert preview(TEAM_TOKENS_DIR=tmp_path, OP_CONNECT_TOKEN="another") == "secret-new: "
    cluster.forbidden = {"ConfigMap"}
    assert "Its token is not known" in preview(TEAM_TOKENS_DIR=tmp_path)
    cluster.remove("Deployment", "ophooks")
    assert preview().startswith('not-compared: The policy that gives "."')
