"""The lifecycle fields in validate, render, the policy and Argo CD's health check."""

import json

import pytest

from tests.quick.install.test_argocd import health  # noqa: F401 (a fixture)
from tests.quick.secrets.lifecycle.steps import ALLOWED, item, settle
from tests.support import authoring
from tests.support.api import data
from tests.support.files import ROOT
from tests.support.manifest_cases import of_kind

SHARED = {"name": "shared"}


def stream(*manifests):
    return "\n---\n".join(map(json.dumps, manifests))


def merging(name, key):
    spec = {"secret": SHARED | {"mode": "Merge"}, "data": {key: "op://Demo/Git/token"}}
    return of_kind("OnePasswordItem", spec, {"name": name})


def plain(**metadata):
    return {"apiVersion": "v1", "kind": "Secret", "metadata": SHARED | metadata}


def owner(spec=None, **metadata):
    return of_kind(
        "StringSecret", {"fields": [{"fieldName": "a"}], **(spec or {})}, SHARED | metadata
    )


@pytest.mark.parametrize(
    ("manifests", "expected"),
    [
        ([merging("a", "a"), merging("b", "b")], None),
        ([merging("a", "a"), plain(**ALLOWED)], None),
        ([merging("b", "b"), owner(**ALLOWED)], None),
        ([merging("a", "a"), merging("b", "a")], 'line 1 asks for the key "a" of the Secret'),
        ([owner(**ALLOWED), merging("a", "a")], 'line 1 asks for the key "a" of the Secret'),
        ([merging("a", "a"), plain()], "Give the Secret of line 3 the annotation"),
        ([merging("b", "b"), owner()], "Give the StringSecret of line 3 the annotation"),
        ([owner({"updates": "Once", "rotateEvery": "1d"})], "rotateEvery has no effect"),
        ([owner({"updates": "once"})], "Write Always or Once."),
        ([owner({"secret": {"mode": "Merge", "labels": {"a": "b"}}})], "adds only keys"),
    ],
)
def test_validate_says_what_will_not_work(manifests, expected):
    remarks = authoring.remarks(authoring.validate(stream(*manifests)))
    assert [expected in one for one in remarks] == [True] * bool(expected), remarks


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("keep", ["password"]),
        ("suspend", ["password"]),
        ("once", ["tls.crt", "tls.key"]),
        ("merge", ["webhook.github.secret"]),
    ],
)
def test_render_shows_what_each_example_would_write(name, keys):
    result = authoring.render((ROOT / f"examples/lifecycle/{name}.yaml").read_text())
    (secret,) = authoring.secrets(result).values()
    assert (result.exit_code, list(secret["data"])) == (0, keys)
    assert ("# Do not apply this" in result.stdout) == (name == "merge")


@pytest.mark.parametrize("spec", [{"secret": {"mode": "Merge"}}, {"updates": "Once"}])
def test_the_policy_holds(hooks, tmp_path, spec):
    (tmp_path / "policy").write_text("rules: [{namespaces: [shop], vaults: [Other]}]")
    hooks.restart(POLICY_FILE=tmp_path / "policy")
    hooks.store("App", {"key": "one"})
    if "secret" in spec:
        hooks.put_secret({}, metadata=ALLOWED)
    assert settle(item(hooks, **spec)).outcome == ("False", "PolicyDenied")
    assert not data(hooks.secret() or {})


def test_a_pause_never_makes_argo_cd_wait(hooks, health):  # noqa: F811
    hooks.store("App", {"key": "one"})
    app = item(hooks)
    for change, expected in [
        ({"suspend": True}, ("Degraded", "Suspended")),
        ({"suspend": False, "updates": "Once"}, ("Healthy", "LeftToOthers")),
        ({"suspend": True}, ("Healthy", "Suspended")),
        (
            {"suspend": False, "secret": {"name": "new", "mode": "Merge"}},
            ("Degraded", "SecretNotFound"),
        ),
    ]:
        answer = settle(app.edit(**change))
        assert health() == expected
        # Flux waits for Ready, and fails at once on Stalled.
        assert (answer.outcome[0] == "True") == (expected[0] == "Healthy")
        assert "Stalled" not in answer.conditions
