"""`validate --policy` and `render --policy` hold manifests to the policy."""

import itertools
import json
import random
from pathlib import Path

import pytest
import yaml

from ophooks.base.problems import Problem
from ophooks.onepassword import policy
from ophooks.onepassword.items import ItemPath
from tests.support import authoring

TEAMS = """\
rules:
  - {namespaces: [shop, shop-*], vaults: [Shop, Demo], token: shop, defaultVault: Demo}
  - {namespaceSelector: {matchLabels: {team: data}}, vaults: [Data], token: data, write: true}
  - {namespaces: [certs], vaults: [Certs], write: true, pushSecrets: [tls-*]}
  - {namespaces: ["*"], vaults: [Public]}
"""
ID = "a" * 26


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("policy").write_text(TEAMS)


def manifest(kind, namespace, name="app", annotations=None, **spec):
    versions = {"StringSecret": "secretgenerator.mittwald.de/v1alpha1", "Secret": "v1"}
    metadata = {"name": name, "namespace": namespace, "annotations": annotations}
    return {
        "apiVersion": versions.get(kind, "onepassword.com/v1"),
        "kind": kind,
        "metadata": {key: value for key, value in metadata.items() if value},
    } | ({"spec": spec} if spec else {})


def item(namespace, vault, **spec):
    return manifest("OnePasswordItem", namespace, itemPath=f"vaults/{vault}/items/Postgres", **spec)


def stored(namespace, vault):
    store = {"itemPath": f"vaults/{vault}/items/a"}
    return manifest("StringSecret", namespace, fields=[{"fieldName": "a"}], store=store)


def push(namespace, vault, secret):
    path = f"vaults/{vault}/items/a"
    return manifest("OnePasswordPush", namespace, secretName=secret, itemPath=path)


def cluster_item(vault, **selection):
    template = {"spec": item("", vault)["spec"]}
    return manifest("ClusterOnePasswordItem", "", template=template, **selection)


def labelled(name, **labels):
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}


def text_of(*manifests):
    return yaml.safe_dump_all(manifests, sort_keys=False)


def check(*manifests, options=()):
    """Return each finding's level, message and line of text."""
    text = text_of(*manifests)
    findings = authoring.findings("-", "--policy", "policy", *options, stdin=text)
    lines = {"<stdin>": text.splitlines(), "policy": Path("policy").read_text().splitlines()}
    return [(f["level"], f["message"], lines[f["file"]][f["line"] - 1].strip()) for f in findings]


@pytest.mark.parametrize(
    "manifests",
    [
        [item("shop-eu", "shop")],
        [item("shop", ".")],
        [item("", "Public")],
        [stored("lake", "Data"), labelled("lake", team="data")],
        [push("certs", "Certs", "tls-a"), manifest("Secret", "certs", "tls-a")],
        [
            push("certs", "Certs", "key"),
            manifest("Secret", "certs", "key", {"ophooks/allow-push": "true"}),
        ],
        [cluster_item("Shop", namespaces=["shop", "shop-eu"])],
        [cluster_item("Public", namespaceSelector={})],
    ],
)
def test_what_the_policy_allows_gives_no_finding(manifests):
    assert check(*manifests) == []


@pytest.mark.parametrize(
    ("manifests", "level", "words", "line"),
    [
        ([item("blog", "Shop")], "error", '"blog" read a vault "Shop"', "itemPath:"),
        ([item("shop", "Shop", data={"a": "{{ op://Certs/a/b }}"})], "error", '"Certs"', "a:"),
        ([item("blog", ".")], "error", "no defaultVault", "itemPath:"),
        ([item("", "Typo")], "error", 'lets no namespace read the vault "Typo"', "itemPath:"),
        ([item("lake", "Data"), labelled("lake", team="web")], "error", "read a", "itemPath:"),
        ([stored("shop", ".")], "error", 'write to the vault "Demo"', "itemPath:"),
        ([push("shop", "Shop", "a")], "error", "write to the vault", "itemPath:"),
        (
            [manifest("Secret", "shop", "a", {"ophooks/push-to": "vaults/Shop/items/a"})],
            *("error", "write to the vault", "ophooks/push-to:"),
        ),
        (
            [push("certs", "Certs", "key"), manifest("Secret", "certs", "key")],
            *("error", "ophooks/allow-push", "secretName:"),
        ),
        ([push("certs", "Certs", "key")], "note", "ophooks/allow-push", "secretName:"),
        ([cluster_item("Shop", namespaces=["shop", "blog"])], "error", '"blog"', "itemPath:"),
        ([cluster_item("Shop", namespaceSelector={})], "warning", "is not known", "itemPath:"),
        ([item("", "Shop")], "warning", "namespace is not known", "itemPath:"),
        ([item("", ".")], "warning", "namespace is not known", "itemPath:"),
        ([item("lake", "Data")], "warning", 'labels of the namespace "lake"', "itemPath:"),
        (
            [item("lake", "Data"), labelled("lake", team="data"), labelled("lake", team="web")],
            *("warning", "labels", "itemPath:"),
        ),
        ([item("lake", "Data"), labelled("lake", team="${T}")], "warning", "labels", "itemPath:"),
        ([item("shop", "${VAULT}")], "warning", "${VARIABLE}", "itemPath:"),
        ([item("shop", ID)], "warning", "--vault-file", "itemPath:"),
    ],
)
def test_a_denial_or_a_missing_fact_is_reported_at_its_line(manifests, level, words, line):
    ((found_level, message, text),) = check(*manifests)
    assert (found_level, words in message, text.startswith(line)) == (level, True, True)


def test_a_selector_is_checked_for_the_namespaces_that_it_is_known_to_match():
    selecting = cluster_item("Data", namespaceSelector={"matchLabels": {"db": "yes"}})
    namespaces = labelled("a", db="yes", team="data"), labelled("b", db="yes"), labelled("c")
    error, note = check(selecting, *namespaces)
    assert (note[0], note[1].endswith('only for "a", "b".')) == ("note", True)
    assert (error[0], '"b" read' in error[1]) == ("error", True)


def test_clashing_defaults_are_reported_at_the_rule_and_at_the_manifest():
    Path("policy").write_text(f"{TEAMS}  - {{namespaces: [shop-eu], vaults: [], defaultVault: EU}}")
    rule, use = check(item("shop-eu", "."), item("shop", "."))
    assert (rule[0], "The rule of line 2" in rule[1], "EU}" in rule[2]) == ("error", True, True)
    assert (use[0], "more than one defaultVault" in use[1]) == ("error", True)


def test_a_snapshot_matches_an_id_to_its_title():
    fields = [{"label": "a"}]
    items = [{"title": "Postgres", "id": "b" * 26, "fields": fields}]
    Path("vaults").write_text(
        json.dumps({"snapshot": [{"title": "Shop", "id": ID, "items": items}]})
    )
    assert check(item("shop", ID), options=["--vault-file", "vaults"]) == []
    assert check(item("blog", ID), options=["--vault-file", "vaults"])[0][0] == "error"


def test_labels_come_from_any_file_and_the_namespace_from_a_kustomization():
    Path("a.yaml").write_text(text_of(item("", "Data")))
    Path("kustomization.yaml").write_text("{namespace: lake, resources: [a.yaml]}")
    Path("z.yaml").write_text(text_of(labelled("lake", team="data")))
    assert authoring.findings(".", "--policy", "policy") == []
    Path("other").write_text("rules: []")
    (finding,) = authoring.findings(".", "--policy", "policy", "--policy", "other")
    assert (finding["file"], finding["message"].endswith("(other)")) == ("a.yaml", True)


def test_render_takes_the_default_vault_from_the_policy():
    expected = authoring.render(text_of(item("shop", "Demo")), "--show-values").stdout
    dotted = text_of(item("shop", "."))
    assert "password: " in expected
    assert authoring.render(dotted, "--show-values", "--policy", "policy").stdout == expected
    assert authoring.render(dotted, "--show-values", POLICY_FILE="policy").stdout == expected
    assert (
        authoring.validate(dotted, "--strict", "--vault-file", authoring.SAMPLE_VAULT).exit_code
        == 0
    )
    for text, options, words in (
        (dotted, [], "Give --policy"),
        (text_of(item("", ".")), ["--policy", "policy"], "namespace is not known"),
        (text_of(item("blog", ".")), ["--policy", "policy"], "no defaultVault"),
    ):
        result = authoring.render(text, *options)
        assert (result.exit_code, result.stdout, words in result.stderr) == (1, "", True)
    Path("policy").write_text("rules: [{}]")
    assert authoring.render(dotted, "--policy", "policy").exit_code == 2


def is_allowed(rules, vault, write):
    try:
        vault = rules.resolved(ItemPath(vault, "a")).vault
    except Problem:
        return False
    rule = rules.rule_for(vault)
    return bool(rule and rules.grant(rule.credential, write=write).allows(vault, ()))


@pytest.mark.parametrize("seed", range(40))
def test_without_labels_a_verdict_holds_for_any_labels(seed):
    chance = random.Random(seed)
    scopes = [{"namespaces": [name]} for name in ("n1", "n*", "other")]
    scopes += [{"namespaceSelector": {"matchLabels": {key: "a"}}} for key in "klm"]
    rules = [
        chance.choice(scopes)
        | {"vaults": chance.sample("AB", chance.randint(1, 2)), "write": chance.random() < 0.5}
        | {"token": chance.choice("pq")}
        | chance.choice([{}, {}, {"defaultVault": chance.choice("AB")}])
        for _ in range(4)
    ]
    Path("policy").write_text(json.dumps({"rules": rules}))
    parsed = policy.parse(Path("policy").read_bytes())
    worlds = [dict(zip("klm", values, strict=True)) for values in itertools.product("ab", repeat=3)]
    for vault, write in itertools.product("A.", (False, True)):
        asked = (stored if write else item)("n1", vault)
        truths = [is_allowed(parsed.matching("n1", labels), vault, write) for labels in worlds]

        def levels(*manifests):
            return [level for level, _, line in check(*manifests) if line.startswith("itemPath")]

        assert (
            set(truths)
            <= {(): {True}, ("error",): {False}, ("warning",): {True, False}}[tuple(levels(asked))]
        )
        world = chance.randrange(len(worlds))
        assert levels(asked, labelled("n1", **worlds[world])) == (
            [] if truths[world] else ["error"]
        )


@pytest.mark.parametrize("field", ["token:", "defaultVault:", "pushSecrets:\n    -"])
def test_an_empty_value_in_the_policy_is_reported_at_its_line(field):
    rule = f"- namespaces: [shop]\n  vaults: [Shop]\n  {field}\n"
    Path("policy").write_text(f"rules: []\n---\nrules:\n{rule}")
    (finding,) = authoring.findings("--policy", "policy")
    assert (finding["level"], finding["line"]) == ("error", 6 + field.count("\n"))
