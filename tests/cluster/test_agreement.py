"""The real API server and kubectl, on the tables that tests/quick puts to the command."""

import json

import pytest

from tests.cluster.strategies import server_side_only
from tests.support import authoring, yaml_cases
from tests.support.api import ApiError, raw_data
from tests.support.manifest_cases import CASES
from tests.support.waiting import eventually

ESCAPES = str.maketrans({"\x85": "\\x85", "\u2028": "\\u2028"})

pytestmark = [server_side_only, pytest.mark.usefixtures("generators")]


def is_taken(call, *arguments):
    try:
        call(*arguments)
    except ApiError as error:
        # Server-side apply answers 500 for an unknown field or a wrong type.
        if not str(error).startswith(("400", "422", "500")):
            raise
        return False
    return True


def test_the_api_server_stores_what_the_table_says_and_the_hooks_stall_on_the_rest(tenant):
    stored = {}
    for name, (manifest, _) in CASES.items():
        path = f"{tenant.api.path(manifest['kind'])}?fieldValidation=Strict"
        stored[name] = is_taken(tenant.api.call, "POST", path, manifest)
    assert stored == {name: verdict.api_server for name, (_, verdict) in CASES.items()}

    def conditions(name):
        status = tenant.api.get(CASES[name][0]["kind"], name)["status"]
        types = {one["type"] for one in status.get("conditions", [])}
        assert "Synced" in types  # The default status has only Ready.
        return types

    for name in filter(stored.get, stored):
        found = eventually(lambda name=name: conditions(name))
        assert (name, "Stalled" not in found) == (name, CASES[name][1].ophooks)


def test_server_side_apply_takes_the_same_cases(tenant):
    def is_applied(manifest):
        path = tenant.api.path(manifest["kind"], manifest["metadata"]["name"] or "none")
        path += "?fieldManager=test&dryRun=All"
        return is_taken(tenant.api.call, "PATCH", path, manifest, "application/apply-patch+yaml")

    differing = {name for name, (one, it) in CASES.items() if is_applied(one) != it.api_server}
    assert differing == set()


def test_no_refusal_quotes_a_regular_expression_and_a_bad_path_is_told_the_form(tenant):
    refusals = {}
    for name, (manifest, verdict) in CASES.items():
        if verdict.reaches_hooks and not verdict.api_server:
            path = f"{tenant.api.path(manifest['kind'])}?dryRun=All&fieldValidation=Strict"
            with pytest.raises(ApiError) as caught:
                tenant.api.call("POST", path, manifest)
            refusals[name] = str(caught.value)
    assert [name for name, text in refusals.items() if "should match" in text] == []
    assert "Write vaults/VAULT/items/ITEM" in refusals["short-path"]
    assert "Use lower-case letters" in refusals["bad-secret-name"]


def dry_run(tenant, text):
    options = ["--namespace", tenant.namespace, "--dry-run=server", "--output=json"]
    return tenant.stack.plane.kubectl("apply", *options, "--filename=-", stdin=text, check=False)


def test_kubectl_reads_yaml_as_the_table_says(tenant):
    for data, expected in yaml_cases.READINGS.items():
        result = dry_run(tenant, yaml_cases.manifest(data))
        assert result.returncode == 0, result.stderr
        assert json.loads(result.stdout)["spec"]["data"] == expected
    for data in yaml_cases.REFUSED:
        assert dry_run(tenant, yaml_cases.manifest(data)).returncode == 1, data


def test_kubectl_reads_what_render_prints_and_refuses_a_masked_secret(tenant):
    texts = [
        *yaml_cases.TEXTS,
        *yaml_cases.NOT_TEXTS,
        "",
        " a\n\n",
        "a\r\nb\x85\u2028",
        "\U0001f511",
    ]
    data = {f"k{number}": text for number, text in enumerate(texts)} | {"y": "a", "010": "b"}
    text = yaml_cases.manifest(json.dumps(data, ensure_ascii=False).translate(ESCAPES))
    shown = dry_run(tenant, authoring.render(text, "--show-values").stdout)
    assert raw_data(json.loads(shown.stdout)) == {key: one.encode() for key, one in data.items()}
    assert "illegal base64" in dry_run(tenant, authoring.render(text).stdout).stderr
