"""The stores' tokens, servers and selectors in the policy that `ophooks convert` writes."""

import os
import subprocess

import pytest
import yaml

from ophooks.onepassword import policy
from ophooks.onepassword.policy import Credential
from tests.quick.commands.convert.test_push_secrets import entry, push
from tests.support import authoring
from tests.support.convert_cases import convert, external, extract, store

HOST = "http://connect.op:8080"


def connect(vault, secret, host=HOST, **reference):
    reference = {"name": secret, "key": "token", "namespace": "eso"} | reference
    auth = {"secretRef": {"connectTokenSecretRef": reference}}
    return {"onepassword": {"vaults": {vault: 1}, "connectHost": host, "auth": auth}}


def sdk(vault, secret):
    auth = {"serviceAccountSecretRef": {"name": secret, "key": "sa"}}
    return {"onepasswordSDK": {"vault": vault, "auth": auth}}


def written(folder, *manifests):
    result = convert(*manifests, options=["--write-policy", folder / "policy"])
    return policy.parse((folder / "policy").read_bytes()), result


def credential(parsed, namespace, vault, **labels):
    rule = parsed.matching(namespace, labels).rule_for(vault)
    return rule and rule.credential


def test_each_namespace_reads_each_vault_with_the_token_of_its_store(tmp_path):
    by_label = [{"namespaceSelector": {"matchLabels": {"team": "data"}}}]
    parsed, result = written(
        tmp_path,
        store(provider=connect("Prod", "all")),
        store("same", provider=connect("Other", "all")),
        store(
            "data", provider=connect("Data", "data", "https://data.example"), conditions=by_label
        ),
        store("op", "SecretStore", sdk("Prod", "own"), {"namespace": "shop"}),
        store("op", "SecretStore", sdk("Blog", "own"), {"namespace": "blog"}),
    )
    assert credential(parsed, "any", "Prod") == Credential("op", HOST)
    assert credential(parsed, "any", "Other") == Credential("op", HOST)
    assert credential(parsed, "a", "Data", team="data") == ("data", "https://data.example")
    assert credential(parsed, "a", "Data") is None
    assert credential(parsed, "shop", "Prod") == Credential("shop.op")
    assert credential(parsed, "blog", "Blog") == Credential("blog.op")
    (warning,) = (line for line in result.stderr.splitlines() if ": warning: " in line)
    assert 'also use SecretStore/shop/op, it reads "Prod" with that one\'s token' in warning


def test_the_printed_command_copies_each_token_whatever_its_names_hold(tmp_path):
    """A stand-in for kubectl prints its arguments, and the content of each file that it gets."""
    (kubectl := tmp_path / "kubectl").write_text(
        '#!/bin/bash\n[ "$1" = get ] && { echo "$*"; exit; }\n'
        'for a in "${@:7}"; do a=${a#--from-file=}; echo "${a%%=*}: $(cat "${a#*=}")"; done'
    )
    kubectl.chmod(0o755)
    _, result = written(
        tmp_path,
        store(provider=connect("A", "first", key="a.b")),
        store(provider=connect("B", "$(it's)")),
    )
    command = result.stderr[result.stderr.index("  kubectl -n") :].partition("\nThere is no")[0]
    environment = {"PATH": f"{tmp_path}:{os.defpath}"}
    output = subprocess.check_output(["bash", "-c", command], env=environment, text=True)
    assert output.splitlines() == [
        'op: get secret/first -n eso -o go-template={{index .data "a.b" | base64decode}}',
        'op_2: get secret/$(it\'s) -n eso -o go-template={{index .data "token" | base64decode}}',
    ]


def test_the_result_passes_validate_with_its_policy_and_a_push_has_its_own_token(tmp_path):
    reader = external({"namespace": "shop"}, dataFrom=[extract("a")])
    reader["spec"]["secretStoreRef"]["name"] = "reader"
    pusher = push(entry("a"))
    pusher["metadata"]["namespace"] = "shop"
    stores = store("reader", provider=connect("Prod", "r")), store(provider=connect("Prod", "w"))
    parsed, result = written(tmp_path, *stores, reader, pusher)
    assert credential(parsed, "shop", "Prod") == Credential("op", HOST)
    assert credential(parsed, "blog", "Prod") == Credential("reader", HOST)
    assert len(list(yaml.safe_load_all(result.stdout))) == 2
    assert authoring.findings("-", "--policy", tmp_path / "policy", stdin=result.stdout) == []


@pytest.mark.parametrize(
    ("provider", "words", "has_rule"),
    [
        (connect("A", "t", "http://connect:8080"), "names a Service in ESO's namespace", True),
        (connect("A", "t", "${HOST}"), "Write the value of each ${VARIABLE}", True),
        (
            connect("A", "t", "connect.op:8080"),
            "no rule for this store: Invalid connectHost",
            False,
        ),
        (connect("A", "t", "http://me:hunter2@a.b"), "Invalid connectHost", False),
        (connect("A", "t", namespace=""), "needs a Secret's name, key and namespace", False),
    ],
)
def test_a_server_or_token_that_would_not_work_is_reported(provider, words, has_rule):
    result = convert(store(provider=provider))
    assert (words in result.stderr, "token: op" in result.stdout) == (True, has_rule)
    assert "hunter2" not in result.output
