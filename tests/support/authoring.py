"""Run `ophooks validate` and `ophooks render`, and kubeconform."""

import json

import yaml
from click.testing import CliRunner

from ophooks import cli
from tests.support import clients
from tests.support.api import raw_data
from tests.support.files import ROOT

SAMPLE_VAULT = ROOT / "examples/sample-vault.yaml"
SCHEMA_LOCATION = "schemas/{{.Group}}/{{.ResourceKind}}_{{.ResourceAPIVersion}}.json"

_UNSET = dict.fromkeys(
    f"OP_{name}{form}"
    for name in ("CONNECT_HOST", "CONNECT_TOKEN", "SERVICE_ACCOUNT_TOKEN")
    for form in ("", "_FILE")
)


def run(*arguments, stdin=None, **variables):
    """A developer's own 1Password settings are left out."""
    runner = CliRunner(env=_UNSET | variables, catch_exceptions=False)
    return runner.invoke(cli.main, list(map(str, arguments)), input=stdin)


def validate(text, *options):
    return run("validate", "-", *options, stdin=text)


def render(text, *options, vault=SAMPLE_VAULT, **variables):
    return run("render", "-", "--vault-file", vault, *options, stdin=text, **variables)


def remarks(result):
    return result.stdout.splitlines()[:-1]


def secrets(result):
    return {secret["metadata"]["name"]: secret for secret in yaml.safe_load_all(result.stdout)}


def values(secret):
    texts = secret.get("stringData", {})
    return raw_data(secret) | {key: text.encode() for key, text in texts.items()}


def kubeconform(folder, *paths):
    """Return the status of each file. Only our schemas are named: none is fetched."""
    options = ["-strict", "-verbose", "-output=json", f"-schema-location={ROOT / SCHEMA_LOCATION}"]
    result = clients.run("kubeconform", *options, *paths, home=folder, check=False)
    return {entry["filename"]: entry["status"] for entry in json.loads(result.stdout)["resources"]}


def findings(*arguments, stdin=None):
    return json.loads(run("validate", "--format", "json", *arguments, stdin=stdin).stdout)[
        "findings"
    ]
