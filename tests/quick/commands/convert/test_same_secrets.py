"""A converted manifest gives the Secret that ESO gave, or is left with the line and the reason."""

import itertools
import random
import re

import pytest
import yaml

from tests.quick.helpers.custom_resources import Parent
from tests.support import convert_cases as cases
from tests.support.canary import CANARY
from tests.support.convert_cases import (
    convert,
    converted,
    datum,
    external,
    extract,
    store,
    stream,
    templated,
)

SDK = store(provider={"onepasswordSDK": {"vault": "Prod"}})
APP = [extract("app")]
KEYS = [f"key{number}" for number in range(20)]


def spec_of(*others, **spec):
    (manifest,) = converted(*(others or [store()]), external(**spec))
    return manifest["spec"]


def password(kind="Password", **spec):
    generator = {"kind": "Password", "generator": {"passwordSpec": spec}}
    return {
        "apiVersion": "generators.external-secrets.io/v1alpha1",
        "kind": kind,
        "metadata": {"name": "pw"},
        "spec": spec if kind == "Password" else generator,
    }


def generated(key=None, kind="Password"):
    rewrite = {"rewrite": [{"regexp": {"source": "password", "target": key}}]} if key else {}
    return {"sourceRef": {"generatorRef": {"kind": kind, "name": "pw"}}} | rewrite


def counts(*pairs):
    return [{"characters": characters, "count": count} for characters, count in pairs]


def synced(hooks, spec):
    cases.fill(hooks.account, hooks.vault)
    return Parent(hooks, spec).settle().raw_data


@pytest.mark.parametrize("name", cases.CASES)
def test_the_secret_has_the_keys_and_bytes_that_eso_gave(hooks, name):
    spec, expected = cases.CASES[name]
    assert synced(hooks, spec_of(**spec)) == cases.in_bytes(expected)


@pytest.mark.parametrize("seed", range(5))
def test_any_text_between_actions_stays_as_it_is(hooks, seed):
    rng = random.Random(seed)
    pieces = ["{", "}", "op://", "\n", " ", "\t", "#", '"', "'", "\\", ": ", "---", "é", "|", "\r"]
    texts = {
        f"k{n}": ["".join(rng.choices(pieces, k=rng.randrange(5))) for _ in "ab"] for n in range(40)
    }
    data = {
        key: "{{ .user }}".join(text.replace("{", '{{ "{" }}') for text in pair)
        for key, pair in texts.items()
    }
    spec = spec_of(dataFrom=APP, target={"template": {"data": data}})
    assert synced(hooks, spec) == {key: "ada".join(pair).encode() for key, pair in texts.items()}


@pytest.mark.parametrize(
    ("source", "target", "in_python", "left"),
    [
        ("^a$", "X", "X", {"a", "ab", "ba", "aa", "aX", "Xa", "XX", "Xb", "bX"}),
        ("(a.*)", "X$1", r"X\1", {"aa"}),
    ],
)
def test_a_rewrite_of_some_labels_is_converted_for_the_keys_that_it_is_exact_for(
    hooks, source, target, in_python, left
):
    keys = ["".join(word) for size in (1, 2) for word in itertools.product("abX", repeat=size)]
    labels = ["".join(word) for size in (1, 2, 3) for word in itertools.product("ab", repeat=size)]
    hooks.account.add_item(hooks.vault, "app", {label: f"<{label}>" for label in labels})
    from_eso = {re.sub(source, in_python, label): f"<{label}>" for label in labels}
    entry = extract("app", (source, target))

    def reading(*keys):
        data = {key: f'{{{{ index . "{key}" }}}}' for key in keys}
        return {"dataFrom": [entry], "target": {"template": {"data": data}}}

    assert {key for key in keys if convert(store(), external(**reading(key))).exit_code} == left
    exact = set(keys) - left
    written = Parent(hooks, spec_of(**reading(*exact))).settle().raw_data
    assert written == {key: from_eso.get(key, "").encode() for key in exact}
    assert "more to an item" in convert(store(), external(dataFrom=[entry])).stderr


@pytest.mark.parametrize("spec", [{"dataFrom": APP}, {"data": [datum("a", "app")]}])
def test_as_with_eso_an_item_is_found_by_its_exact_title_and_two_give_no_secret(hooks, spec):
    hooks.store("APP", {"password": "other"})
    hooks.store("app", {"password": "one"})
    assert list(Parent(hooks, spec_of(**spec)).settle().raw_data.values()) == [b"one"]
    hooks.store("app", {"password": "two"})
    hooks.age_caches()
    answer = Parent(hooks, spec_of(**spec), name="second").settle()
    assert (answer.outcome, hooks.secret("second")) == (("False", "TitleAmbiguous"), None)


def test_labels_that_eso_tells_apart_get_no_section_in_their_keys(hooks):
    labels = {"a": "API key", "b": "API-key", "c": "api key"}
    fields = [
        {"id": name, "label": label, "value": name, "section": {"id": name}}
        for name, label in labels.items()
    ]
    hooks.store("app", fields=fields, sections=[{"id": name, "label": name} for name in labels])
    written = Parent(hooks, spec_of(dataFrom=APP)).settle().raw_data
    assert written == {"API_key": b"a", "API-key": b"b", "api_key": b"c"}


def test_no_dollar_comes_to_stand_where_flux_would_read_it():
    text = '{{ printf "$%s" .a }} $${{ .a }} {{ "$" }}$ $${{ "{" }}A}'
    expected = '{{ "$" }}{{ a }} $${{ a }} {{ "$" }}$ $${A}'
    assert spec_of(**templated(text))["data"] == {"out": expected}


def test_the_sdk_provider_takes_references_and_has_no_notes():
    data = [datum("a", "/app/live/key", "ignored"), datum("b", "db/password")]
    assert spec_of(SDK, data=data, dataFrom=APP) == {
        "lookup": "Exact",
        "include": [{"itemPath": "vaults/Prod/items/app", "exclude": ["notesPlain"]}],
        "data": {"a": "op://Prod/app/live/key", "b": "op://Prod/db/password"},
    }


@pytest.mark.parametrize(
    ("stated", "expected"),
    [
        ({"target": {"creationPolicy": "Owner"}, "refreshInterval": "5m"}, {}),
        ({"target": {"name": "b", "deletionPolicy": "Delete"}}, {"secret": {"name": "b"}}),
        ({"target": {"name": "app"}}, {"secret": {"name": "app"}}),
        ({"target": {"creationPolicy": "Orphan"}}, {"secret": {"onDelete": "Keep"}}),
        ({"target": {"creationPolicy": "CreateOrMerge"}}, {"secret": {"onDelete": "Keep"}}),
        ({"target": {"creationPolicy": "Merge"}}, {"secret": {"mode": "Merge"}}),
        ({"target": {"template": {"type": "Opaque", "engineVersion": "v2"}}}, {}),
        ({"target": {"template": {"type": "kubernetes.io/tls"}}}, {"type": "kubernetes.io/tls"}),
        ({"refreshPolicy": "CreatedOnce"}, {"updates": "Once"}),
        ({"refreshInterval": "0h0m0s"}, {"updates": "Once"}),
        ({"refreshPolicy": "OnChange", "refreshInterval": "0"}, {}),
    ],
)
def test_policies_become_our_fields_and_defaults_are_left_out(stated, expected):
    plain = {"itemPath": "vaults/Prod/items/app", "lookup": "Exact"}
    assert spec_of(dataFrom=APP, **stated) == plain | expected


def test_the_secret_gets_the_metadata_that_eso_gave_it():
    kept = {"reloader.stakater.com/match": "true", "argocd.argoproj.io/sync-wave": "1"}
    metadata = {"labels": {"team": "a"}, "annotations": kept | {"force-sync": "1"}, "uid": "u"}
    (plain,) = converted(store(), external(metadata, dataFrom=APP) | {"status": {"a": "b"}})
    assert plain["metadata"] == {"name": "app", "labels": {"team": "a"}, "annotations": kept}
    assert plain["spec"]["secret"] == {"annotations": {"reloader.stakater.com/match": "true"}}

    target = {"template": {"metadata": {"labels": {"a": "b"}, "annotations": {"c": '{{ "{{" }}'}}}}
    result = convert(store(), external(metadata, dataFrom=APP, target=target))
    secret = yaml.safe_load(result.stdout)["spec"]["secret"]
    assert secret == {"labels": {"a": "b"}, "annotations": {"c": "{{"}}
    assert 'warning: The Secret also gets the labels "team".' in result.stderr


def test_a_password_is_the_field_of_a_key_that_holds_it():
    data = {"url": "pg://{{ .user }}:{{ .A }}", "PASS": "{{ .A }}", "copy": "{{ .A }}"}
    data |= {"B": "{{ .B }}", "host": "db", "user": "me", "braces": '{{ "{{" }}'}
    entries = [*APP, generated("A"), generated("B"), generated("unused")]
    stated = {"dataFrom": entries, "target": {"template": {"data": data}}, "refreshInterval": "0"}
    (manifest,) = converted(store(), password(length=32, symbols=0), external(**stated))
    rule = {"length": "32", "characters": "a-zA-Z", "mustContain": counts(("0-9", 8))}
    assert manifest["kind"] == "StringSecret"
    assert manifest["spec"] == {
        "lookup": "Exact",
        "updates": "Once",
        "fields": [{"fieldName": "PASS", **rule}, {"fieldName": "B", **rule}],
        "from": [{"itemPath": "vaults/Prod/items/app"}],
        "data": {"host": "db"},
        "templates": {"url": "pg://{{ user }}:{{ PASS }}", "copy": "{{ PASS }}"}
        | {"user": "me", "braces": '{{ "{{" }}'},
    }


@pytest.mark.parametrize(
    ("stated", "expected"),
    [
        (
            {},
            {"length": "24", "characters": "a-zA-Z"}
            | {"mustContain": counts(("0-9", 6), ('~!@#%^&*()_+`={}|[]\\:"<>?,./$-', 6))},
        ),
        (
            {"length": 6, "digits": 6, "symbols": 0},
            {"length": "6", "characters": "a-zA-Z", "mustContain": counts(("0-9", 6))},
        ),
        (
            {"noUpper": True, "digits": 0, "symbolCharacters": "-_"},
            {"length": "24", "characters": "a-z", "mustContain": counts(("_-", 6))},
        ),
        ({"length": 32, "encoding": "hex"}, {"length": "32B", "encoding": "hex"}),
    ],
)
@pytest.mark.parametrize("kind", ["Password", "ClusterGenerator"])
def test_a_password_keeps_its_length_and_characters(kind, stated, expected):
    generator = password(kind, secretKeys=["a", "b"], **stated)
    spec = spec_of(generator, dataFrom=[generated(kind=kind)], refreshPolicy="CreatedOnce")
    assert spec == {"fields": [{"fieldName": key, **expected} for key in "ab"]}


@pytest.mark.parametrize(
    ("stated", "field", "value"),
    [
        ({}, "rotateEvery", "1h"),
        ({"refreshInterval": "720h"}, "rotateEvery", "720h"),
        ({"refreshPolicy": "OnChange"}, "forceRegenerate", True),
    ],
)
def test_a_password_that_eso_renews_is_renewed_with_a_warning(stated, field, value):
    result = convert(password(), external(dataFrom=[generated()], **stated))
    assert yaml.safe_load(result.stdout)["spec"][field] == value
    assert f"To keep it, remove {field}." in result.stderr


def test_an_immutable_password_is_made_once_with_its_counts_of_digits_and_symbols(hooks):
    generator = password(length=20, digits=3, symbols=2, symbolCharacters="-$@", secretKeys=KEYS)
    spec = spec_of(generator, dataFrom=[generated()], target={"immutable": True})
    assert list(spec) == ["fields"]
    values = Parent(hooks, spec, kind="StringSecret").settle().raw_data
    classes = (rb"[0-9]", rb"[-$@]", rb"[a-zA-Z]")
    for key in KEYS:
        assert [len(re.findall(pattern, values[key])) for pattern in classes] == [3, 2, 15]


def test_an_immutable_secret_with_a_password_reads_its_items_once():
    stated = {"dataFrom": [generated()], "data": [datum("user", "app", "user")]}
    assert spec_of(store(), password(), **stated, target={"immutable": True})["updates"] == "Once"


@pytest.mark.parametrize(
    ("label", "source", "target", "key"),
    [
        ("a" * 60, "(a|a)" * 40 + "b", "x", "a" * 60),
        ("a" * 60 + "-", "(a+)+$", "", "a" * 60 + "-"),
        ("db-Host", r"(?i)^DB\W(?P<rest>\pL{4})\z", "${rest}_$rest", "Host_Host"),
        ("a1b22", "[[:digit:]]{2}", "_", "a1b_"),
        ("ab", "(a)", "$1é", "b"),
        ("abc", "b*", "-", "-a-c-"),
        ("é1", "[^0-9]", "e", "e1"),
    ],
)
def test_a_rewrite_takes_any_expression_of_re2(label, source, target, key):
    result = convert(store(), external(dataFrom=[extract("app", (source, target), property=label)]))
    assert list(yaml.safe_load(result.stdout)["spec"]["data"]) == [key]


def cluster(**spec):
    stated = {"externalSecretSpec": external(dataFrom=APP)["spec"], **spec}
    return external() | {"kind": "ClusterExternalSecret", "spec": stated}


def test_a_cluster_external_secret_becomes_a_cluster_item():
    item = {"itemPath": "vaults/Prod/items/app", "lookup": "Exact"}
    (everywhere,) = converted(store(), cluster(namespaceSelectors=[{}], namespaces=["a"]))
    assert everywhere["kind"] == "ClusterOnePasswordItem"
    assert everywhere["spec"] == {"namespaceSelector": {}, "template": {"spec": item}}

    selector, labels = {"matchLabels": {"pull": "true"}}, {"labels": {"a": "b"}}
    stated = {"externalSecretName": "pull", "externalSecretMetadata": labels}
    both = converted(store(), cluster(namespaces=["a"], namespaceSelector=selector, **stated))
    template = {"template": {"metadata": {"name": "pull", **labels}, "spec": item}}
    assert {manifest["metadata"]["name"]: manifest["spec"] for manifest in both} == {
        "app": {"namespaces": ["a"]} | template,
        "app-2": {"namespaceSelector": selector} | template,
    }
    assert "selects no namespace" in convert(store(), cluster()).stderr


def with_target(**target):
    return {"dataFrom": APP, "target": target}


@pytest.mark.parametrize(
    ("spec", "on_line", "reason"),
    [
        (templated("{{ range . }}x{{ end }}"), "out:", 'uses "range"'),
        (templated('{{ if eq .a "b" }}x{{ end }}'), "out:", 'uses "if"'),
        (templated("{{ toJson . }}"), "out:", "all keys at once"),
        (templated("{{ .a | pkcs12cert }}"), "out:", 'calls "pkcs12cert"'),
        (templated('{{ htpasswd .a .b "bcrypt" }}'), "out:", "another hash"),
        (templated('{{ printf "%5s" .a }}'), "out:", "printf"),
        (templated("{{ .a | default .b }}"), "out:", "only a quoted text"),
        (templated("{{ .a | default 5 | toJson }}"), "out:", "Quote the number"),
        (templated("{{ .a.b }}"), "out:", '".a.b"'),
        (templated('{{ "\\xff" }}'), "out:", "escape"),
        (templated(f"{CANARY}{{{{ .a-b }}}}"), "out:", "not a valid Go template"),
        (templated("{{ (.a }}"), "out:", "not a valid Go template"),
        (templated("{{ .a"), "out:", "not a valid Go template"),
        (templated("{{ " + "(" * 500 + " }}"), "out:", "deep"),
        (templated("{{ $a := .a }}" + "{{ $a = print $a $a }}" * 99), "out:", "more text"),
        (
            templated("{{ $a := 1 }}" + "{{ $a = list $a }}" * 99 + "{{ toJson $a }}"),
            "out:",
            "deep",
        ),
        (templated("{{ .b }}", extract("app", ("^", "a_"))), "out:", "nothing in data"),
        (templated("{{ .a }}", extract("db", property="a"), *APP), "out:", "has it too"),
        (templated("{{ .a }}", data=[datum("${KEY}", "db")]), "out:", "a variable"),
        (templated("x{{ .password }}", generated()), "- sourceRef", "no key holds"),
        ({"dataFrom": [*APP, generated()]}, "- extract", "whole item"),
        ({"dataFrom": [generated(kind="GithubAccessToken")]}, "generatorRef", "only Password"),
        ({"dataFrom": [{"find": {"path": "app"}}]}, "find", "no equivalent"),
        ({"dataFrom": [extract("app", ("(.*)", "${1}_x"))]}, "- regexp", "more to an item"),
        ({"dataFrom": [extract("app", ("^a", "b"))]}, "- regexp", "more to an item"),
        ({"dataFrom": [extract("app", "{{ .value | upper }}")]}, "- transform", "more to an item"),
        ({"dataFrom": [extract("app", ("(?=a)", ""), property="a")]}, "source", "RE2 takes"),
        ({"dataFrom": [extract("app", ("\\B", ""), property="é")]}, "- regexp", "only in ASCII"),
        ({"dataFrom": [extract("app", decodingStrategy="Auto")]}, "Auto", "Write Base64 if"),
        ({"dataFrom": [extract("app", conversionStrategy="Unicode")]}, "Unicode", "no equivalent"),
        ({"data": [datum("a", "app", version="2")]}, "version", "not supported"),
        ({"data": [datum("a", "app", "a|b")]}, "secretKey", "cannot have"),
        ({"data": [datum("a", 12)]}, "key: 12", "in quotes"),
        ({"data": "a"}, "data: a", "a list"),
        ({"datafrom": APP}, "datafrom", 'Did you mean "dataFrom"'),
        ({"dataFrom": APP, "refreshInterval": "${EVERY}"}, "EVERY", "a duration"),
        (with_target(creationPolicy="None"), "creationPolicy", "no equivalent"),
        (with_target(immutable=True), "immutable", "no equivalent"),
        (with_target(template={"templateFrom": [{"literal": "a: b"}]}), "literal", "Move"),
        (with_target(template={"metadata": {"labels": {"l": "{{ .a }}"}}}), "l: '", "no value"),
        (with_target(template={"type": "bootstrap.kubernetes.io/token"}), "apiV", "not be valid"),
    ],
)
def test_what_cannot_be_exact_is_left_with_its_line_and_reason(spec, on_line, reason):
    result = convert(external(**spec), store(), password(), external({"name": "b"}, dataFrom=APP))
    (first,) = (
        line for line in result.stderr.splitlines() if ": note: " not in line and line[0] == "<"
    )
    summary = result.stderr.splitlines()[-2]
    _, line, level, message = first.split(":", 3)
    assert (result.exit_code, level, summary) == (1, " error", "Converted 1 of 2 manifests.")
    assert on_line in stream(external(**spec)).splitlines()[int(line) - 1]
    assert reason in message
    assert CANARY not in result.output
    assert yaml.safe_load(result.stdout)["metadata"]["name"] == "b"


@pytest.mark.parametrize("seed", range(4))
def test_a_manifest_of_any_shape_is_converted_or_left(seed):
    rng = random.Random(seed)
    junk = [None, "", "x", 0, 1.5, True, [], [None], ["x"], {}, {"a": None}, [{}], "${A}", "{{"]

    def spoilt(value):
        if rng.random() < 0.03:
            return rng.choice(junk)
        if isinstance(value, dict):
            return {key: spoilt(entry) for key, entry in value.items()}
        return list(map(spoilt, value)) if isinstance(value, list) else value

    conditions = [{"namespaceSelector": {"matchLabels": {"a": "b"}}, "namespaces": ["a"]}]
    whole = [store(conditions=conditions), password(length=9), cluster(namespaces=["a"])]
    whole += [external({"annotations": {"a": "b"}}, dataFrom=[generated("A")])]
    specs = [spec for spec, _ in list(cases.CASES.values())[-16:]]
    for _ in range(15):
        objects = [*whole, *(external(**entry) for entry in rng.sample(specs, 3))]
        result = convert(*map(spoilt, objects))
        assert result.exit_code == ("error:" in result.stderr)
