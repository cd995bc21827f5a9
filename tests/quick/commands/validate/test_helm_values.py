"""`validate` checks the annotations in the Helm values of a HelmRelease or an Application."""

import textwrap

import pytest
import yaml

from tests.support.authoring import findings, validate

APPLICATION = "apiVersion: argoproj.io/v1alpha1\nkind: Application\nspec:\n"
HOLDERS = [
    "apiVersion: helm.toolkit.fluxcd.io/v2\nkind: HelmRelease\nspec:\n  values:\n",
    f"{APPLICATION}  source:\n    helm:\n      valuesObject:\n",
    f"{APPLICATION}  sources:\n  - ref: other\n  - helm:\n      values: |\n",
    APPLICATION.replace("Application", "ApplicationSet")
    + "  template:\n    spec:\n      source:\n        helm:\n          values: |-\n",
]


def with_values(holder, annotations, name="podAnnotations"):
    values = yaml.safe_dump({"replicas": 1, "workers": [{name: annotations}]}, sort_keys=False)
    return holder + textwrap.indent(values, " " * 12)


@pytest.mark.parametrize("holder", HOLDERS, ids=range(4))
@pytest.mark.parametrize(
    ("key", "value", "level", "words"),
    [
        ("config.reloader.stakater.com/reload", "a", "warning", '"configmap.reloader'),
        ("config.reloader.stakater.com/reload", "{{ .Release.Name }}", "warning", "Did you mean"),
        ("secret.reloader.stakater.com/reload", "*app", "warning", "no patterns"),
        ("reloader.stakater.com/auto", "yes", "warning", "counts as false"),
        ("reloader.stakater.com/auto", True, "warning", "in quotes"),
        ("reloader.stakater.com/match", "true", "warning", "does nothing on a workload"),
        ("operator.1password.io/item-pth", "vaults/a/items/b", "error", "Did you mean"),
        ("operator.1password.io/item-path.db", "a/b", "error", "vaults/"),
        ("operator.1password.io/auto-restart", "always", "error", 'Write "true"'),
        ("secret-generator.v1.mittwald.de/autogenerat", "a", "warning", '"autogenerate"'),
        ("secret-generator.v1.mittwald.de/length", 32, "warning", "in quotes"),
        ("ophooks/restart-window", "nightly", "error", "cannot be read"),
        ("ophooks/allow-merg", "true", "error", '"ophooks/allow-merge"'),
    ],
)
def test_a_mistake_is_reported_on_its_line(holder, key, value, level, words):
    text = with_values(holder, {"other": 1, key: value})
    (finding,) = findings("-", stdin=text)
    assert (finding["line"], finding["level"]) == (text.count("\n"), level)
    assert words in finding["message"]


@pytest.mark.parametrize("holder", HOLDERS, ids=range(4))
def test_what_is_fine_is_counted_and_gets_no_remark(holder):
    annotations = {
        "reloader.stakater.com/match": "true",
        "reloader.stakater.com/auto": None,
        "secret.reloader.stakater.com/reload": "${APP}-env",
        "configmap.reloader.stakater.com/reload": "{{ .Release.Name }}",
        "operator.1password.io/item-path": "vaults/a/items/b",
        "operator.1password.io/inject": "app",
        "ophooks/push-to": "${ITEM}",
        "secret-generator.v1.mittwald.de/autogenerate": "password",
    }
    printed = validate(with_values(holder, annotations, "annotations")).stdout
    assert printed == "Checked 1 manifest in 1 file: 0 errors, 0 warnings.\n"


def test_values_in_quotes_are_reported_on_the_line_of_their_key():
    values = '"a: 1\\nannotations:\\n  ophooks/adpot: x"'
    (finding,) = findings("-", stdin=f"{APPLICATION}  source:\n    helm:\n      values: {values}\n")
    assert finding["line"] == 6


def test_a_map_that_aliases_repeat_is_reported_once():
    values = "a0: &a0 {annotations: {ophooks/adpot: x}}\n"
    values += "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(12))
    assert len(findings("-", stdin=HOLDERS[2] + textwrap.indent(values, " " * 12))) == 1
