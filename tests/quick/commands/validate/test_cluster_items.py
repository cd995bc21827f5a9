"""validate and render on a ClusterOnePasswordItem."""

import pytest
import yaml

from tests.support import authoring
from tests.support.files import ROOT

EXAMPLE = ROOT / "examples/fan-out/pull-secret.yaml"
NAMED = """\
apiVersion: onepassword.com/v1
kind: ClusterOnePasswordItem
metadata: {name: mail}
spec:
  namespaces: [a, b]
  template:
    spec:
      itemPath: vaults/Demo/items/Mail
      data:
        host: "{{ HOST }}"
"""


def render(text, *options, **variables):
    vault = ("--vault-file", authoring.SAMPLE_VAULT)
    return authoring.run("render", *vault, *options, stdin=text, **variables)


def addresses(result):
    metadatas = (secret["metadata"] for secret in yaml.safe_load_all(result.stdout))
    return [(metadata.get("namespace"), metadata["name"]) for metadata in metadatas]


def test_the_how_to_shows_the_example_and_kubeconform_takes_it():
    manifest = EXAMPLE.read_text().partition("\n")[2]
    assert manifest in (ROOT / "docs/how-to/sync-to-many-namespaces.md").read_text()
    assert set(authoring.kubeconform(EXAMPLE.parent, ".").values()) == {"statusValid"}


def test_render_gives_a_secret_for_each_named_namespace_and_one_for_a_selector():
    assert addresses(render(NAMED)) == [("a", "mail"), ("b", "mail")]
    assert addresses(render(EXAMPLE.read_text())) == [(None, "registry")]
    assert addresses(render(EXAMPLE.read_text(), "--namespace=x")) == [("x", "registry")]


def test_the_policy_is_checked_for_each_namespace(tmp_path):
    (tmp_path / "policy").write_text("rules: [{namespaces: [a], vaults: [Demo]}]")
    variables = {"POLICY_FILE": str(tmp_path / "policy")}
    result = render(NAMED, **variables)
    assert addresses(result) == [("a", "mail")]
    assert 'does not let the namespace "b"' in result.stderr
    assert "--namespace" in render(EXAMPLE.read_text(), **variables).stderr


@pytest.mark.parametrize(
    ("old", "new", "line", "words"),
    [
        ("HOST", "HOTS", 10, 'Did you mean "HOST"'),
        ("HOST", "HOST | toYaml", 10, 'There is no filter "toYaml"'),
        ('"{{ HOST }}"', "x\n        other:", 11, "has no value"),
        ("itemPath", "itempath", 8, 'Did you mean "itemPath"'),
        ("[a, b]", "[a, B]", 5, "not a valid name for a namespace"),
        ("  namespaces: [a, b]\n", "", 4, "Set one of"),
        ("namespaces: [a, b]", "namespaceSelector: {matchLabels: {a: }}", 5, "must be text"),
    ],
)
def test_a_fault_is_told_once_with_its_line(old, new, line, words):
    (told,) = render(NAMED.replace(old, new)).stderr.splitlines()
    assert f":{line}: " in told
    assert words in told
