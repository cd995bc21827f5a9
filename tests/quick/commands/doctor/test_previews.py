"""`ophooks doctor PATH`: manifests against live Secrets, and the handover from External Secrets."""

import json
import shlex

import pytest
import yaml

from ophooks.base import metadata_keys
from ophooks.commands.doctor.previews import MANAGED_LABEL, Preview, Previewer, as_script
from tests.quick.helpers import harness
from tests.quick.helpers.custom_resources import Parent
from tests.quick.helpers.doctor_cluster import NOW, DoctorCluster, survey_of
from tests.quick.helpers.generators import PASSWORD
from tests.support.api import encode
from tests.support.canary import CANARY, leaks
from tests.support.connect import Fault
from tests.support.manifest_cases import PATH, of_kind

INSTANCE = "app.kubernetes.io/instance"
OWNER = {
    "apiVersion": "external-secrets.io/v1",
    "kind": "ExternalSecret",
    "name": "app",
    "uid": "e",
}
SAME = "note keys-same: It would keep its keys and bytes."
STALE = "would stay, but no longer be updated."


def told(result):
    """Return a preview's finding. The remedy says why a manifest fails or was not compared."""
    finding = result.finding
    text = finding.message if finding.code.startswith(("keys", "secret")) else finding.remedy
    return f"{finding.level} {finding.code}: {text}"


def differ(text):
    return f"warning keys-differ: {text}"


def manifest(kind="OnePasswordItem", namespace="shop", **spec):
    metadata = {"name": "app", "namespace": namespace}
    return of_kind(kind, spec or {"itemPath": PATH}, metadata)


def by_eso(hooks, values, namespace="shop", owners=(OWNER | {"controller": True},), **fields):
    labels = {MANAGED_LABEL: "true", INSTANCE: "shop", "team": "a"}
    metadata = {"name": "app", "namespace": namespace, "uid": namespace, "labels": labels}
    metadata["ownerReferences"] = list(owners)
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": encode(values)}
    hooks.cluster.put(secret | fields, "externalsecrets.external-secrets.io/app")


@pytest.fixture
def preview(hooks, tmp_path):
    def preview(*manifests, namespace="", objects=(), **variables):
        (tmp_path / "app.yaml").write_text(yaml.safe_dump_all(manifests))
        before = hooks.cluster.snapshot()
        survey = survey_of((*before, *objects), NOW, namespace)
        environment = harness.environment(hooks.connect.server.url, **variables)
        previewer = Previewer(hooks.cluster, survey, environment)
        results = list(previewer.previews([str(tmp_path)]))
        assert hooks.cluster.snapshot() == before
        assert not leaks(repr(results))
        return results

    hooks.store("App", {"a": CANARY, "b": "2", "empty": ""})
    return preview


@pytest.mark.parametrize(
    ("values", "expected", "afterwards"),
    [
        ({"a": CANARY, "b": "2"}, SAME, SAME),
        (
            {"a": CANARY + "\n", "c": CANARY},
            differ(f'"a" would change. "b" would be added. "c" {STALE}'),
            differ(f'"c" {STALE}'),
        ),
    ],
)
def test_it_names_the_keys_that_the_hook_then_changes(hooks, preview, values, expected, afterwards):
    by_eso(hooks, values)
    (result,) = preview(manifest())
    assert told(result) == expected
    assert result.handover == {
        "labels": {INSTANCE: None},
        "annotations": {metadata_keys.ADOPT: "OnePasswordItem/app"},
        "ownerReferences": [{"$patch": "delete", "uid": "e"}],
    }

    hooks.ask()
    assert hooks.settle().outcome == ("False", "SecretConflict")
    hooks.edit_secret(metadata=result.handover | {"ownerReferences": None})
    assert [(told(each), each.handover) for each in preview(manifest())] == [(expected, {})]
    hooks.age_caches()
    assert hooks.settle().outcome == ("True", "Synced")
    assert hooks.secret()["data"] == encode(values | {"a": CANARY, "b": "2"})
    assert list(map(told, preview(manifest(namespace=None)))) == [afterwards]
    (narrowed,) = preview(manifest(itemPath=PATH, data={"a": "{{ a }}"}))
    assert told(narrowed).startswith(differ('"b" would go.'))


def test_a_generated_value_is_kept_only_under_its_own_key(hooks, preview):
    by_eso(hooks, {"password": CANARY, "url": f"db://{CANARY}"})
    spec = PASSWORD | {"templates": {"url": "db://{{ password }}"}}
    (result,) = preview(manifest("StringSecret", **spec), OP_CONNECT_HOST="", OP_CONNECT_TOKEN="")
    assert (told(result), result.kind) == (SAME, "StringSecret")
    spec = {"fields": [{"fieldName": "other"}], "templates": {"url": "db://{{ other }}"}}
    (result,) = preview(manifest("StringSecret", **spec))
    assert told(result) == differ(f'"url" would change. "other" would be added. "password" {STALE}')


def test_a_generator_that_stores_its_values_writes_nothing_to_1password(hooks, preview):
    by_eso(hooks, {"password": CANARY})
    spec = PASSWORD | {"store": {"itemPath": "vaults/Prod/items/New"}}
    (result,) = preview(manifest("StringSecret", **spec), ALLOW_WRITES="true")
    assert ("spec.store" in told(result), bool(result.handover)) == (True, True)
    assert hooks.connect.count() == 0


def test_a_composed_secret_with_a_hash_is_the_same_as_the_hook_wrote_it(hooks, preview):
    spec = {"from": [{"itemPath": PATH}], "vars": {"v": "{{ b | bcrypt }}"}}
    spec["data"] = {"auth": "ada:{{ $v }}"}
    Parent(hooks, spec).settle()
    assert list(map(told, preview(manifest(**spec)))) == [SAME]


def test_a_merge_gets_consent_and_leaves_the_labels_of_the_secrets_own_manifest(hooks, preview):
    hooks.put_secret({"own": "1"}, metadata={"labels": {INSTANCE: "argocd"}})
    by_eso(
        hooks,
        {"own": "1", "a": CANARY, "b": "2"},
        owners=(),
        metadata=hooks.secret()["metadata"]
        | {"labels": {INSTANCE: "argocd", MANAGED_LABEL: "true"}},
    )
    (result,) = preview(manifest(itemPath=PATH, secret={"mode": "Merge"}))
    consent = {"annotations": {metadata_keys.ALLOW_MERGE: "true"}}
    assert (told(result), result.is_owner, result.handover) == (SAME, False, consent)


def test_a_secret_that_is_written_once_stays_as_it_is(hooks, preview):
    by_eso(hooks, {"a": "older"})
    (result,) = preview(manifest(itemPath=PATH, updates="Once"))
    assert told(result) == SAME


def test_a_strangers_secret_is_never_handed_over(hooks, preview):
    hooks.put_secret({"a": CANARY})
    (result,) = preview(manifest())
    assert not result.handover
    assert told(result).startswith("error manifest-fails: SecretConflict")


def test_what_cannot_be_compared_never_counts_as_the_same_and_is_still_handed_over(hooks, preview):
    by_eso(hooks, {"a": CANARY, "b": "2"})
    (no_token,) = preview(manifest(), OP_CONNECT_HOST="", OP_CONNECT_TOKEN="")
    (no_field,) = preview(manifest(itemPath=PATH, data={"a": "{{ typo }}"}))
    (other_type,) = preview(manifest(itemPath=PATH, type="example.com/other"))
    hooks.connect.misbehave(Fault(500))
    (outage,) = preview(manifest())
    assert told(no_token).startswith("unchecked not-compared: Set OP_CONNECT_HOST")
    assert (outage.finding.code, "500" in told(outage)) == ("not-compared", True)
    assert told(no_field).startswith("error manifest-fails: FieldNotFound")
    assert told(other_type).startswith("error manifest-fails: TypeChanged")
    assert all(result.handover for result in (no_token, no_field, other_type, outage))


def test_a_bad_manifest_is_told_with_its_line_and_an_absent_secret_is_new(preview, tmp_path):
    bad, new = preview(manifest(namespace="bank", itemPath=PATH, data={"a": "{{"}), manifest())
    assert bad.finding.objects == (f"{tmp_path}/app.yaml:8",)
    assert told(bad).startswith("error manifest-fails: Invalid spec.data.a")
    assert (new.finding.code, new.finding.objects) == ("secret-new", ("Secret shop/app",))


def test_a_missing_namespace_is_taken_from_the_cluster_only_if_one_fits(hooks, preview):
    assert "no namespace." in told(preview(manifest(namespace=None))[0])
    by_eso(hooks, {}, "bank")
    hooks.put_secret({})
    assert [result.address for result in preview(manifest(namespace=None))] == ["bank/app"]
    by_eso(hooks, {}, "mail", owners=())
    (result,) = preview(manifest(namespace=None))
    assert ('"bank", "mail"' in told(result), result.handover) == (True, None)
    both = preview(manifest(namespace=None), manifest(), namespace="mail")
    assert [result.address for result in both] == ["mail/app"]


def test_a_cluster_item_is_compared_in_each_namespace_that_it_selects(hooks, preview):
    for name, labels in [("bank", {"pull": "yes"}), ("mail", {"pull": "yes"}), ("shop", {})]:
        metadata = {"name": name, "uid": name, "labels": labels}
        hooks.cluster.put({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
        by_eso(hooks, {"a": CANARY, "b": name}, name)
    spec = {"namespaceSelector": {"matchLabels": {"pull": "yes"}}}
    spec["template"] = {"spec": {"itemPath": PATH}}
    cluster_item = {"apiVersion": "onepassword.com/v1", "kind": "ClusterOnePasswordItem"}
    results = preview(cluster_item | {"metadata": {"name": "app"}, "spec": spec})
    assert [(result.address, told(result)) for result in results] == [
        ("bank/app", differ('"b" would change.')),
        ("mail/app", differ('"b" would change.')),
    ]


def test_empty_values_count_as_they_do_in_the_install(hooks, preview):
    by_eso(hooks, {"a": CANARY, "b": "2"})
    install = DoctorCluster.healthy()
    install.settings(ALLOW_EMPTY_VALUES="true")
    assert told(preview(manifest(), objects=install.objects)[0]) == differ(
        '"empty" would be added.'
    )


def test_the_script_passes_any_context_and_patch_as_one_word_each():
    patch = {"metadata": {"labels": {"it's": None}}}
    same = Preview(None, "shop/app")
    previews = [same, *[same._replace(handover=patch["metadata"])] * 2]
    first, command = as_script(previews, "a b; $(c)").splitlines()
    words = shlex.split(command)
    assert (first, words[1], json.loads(words[-1])) == ("set -e", "--context=a b; $(c)", patch)
    assert as_script([same], "test") == ""
