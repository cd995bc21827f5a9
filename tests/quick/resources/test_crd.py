"""The JSON Schema, and the CRD that is made from it."""

import runpy

import pytest
import yaml
from jsonschema import Draft7Validator

from ophooks.base import schema
from ophooks.resources import kinds
from tests.quick.helpers.fake_cluster import merged
from tests.support.files import ROOT

CRD = yaml.safe_load((ROOT / "metacontroller/crd.yaml").read_text())
EXAMPLE = yaml.safe_load((ROOT / "examples/item.yaml").read_text())


def errors(manifest):
    return [
        error.message for error in Draft7Validator(schema.load(schema.ITEM)).iter_errors(manifest)
    ]


def test_the_shipped_crds_and_the_cluster_items_schema_are_what_the_schemas_give():
    generated = dict(runpy.run_path(str(ROOT / "metacontroller/generate.py"))["generated_files"]())
    assert len(generated) == 6
    for path, text in generated.items():
        assert (ROOT / path).read_text() == text, "Run `make generate`."


def test_the_schemas_say_the_same_of_the_fields_that_they_share():
    """Each file stands alone, so that kubeconform and editors need resolve no reference."""
    item, *generators = (
        schema.load(schema.file_name(kind.api_version, kind.name))["properties"]
        for kind in (kinds.ITEM, *kinds.GENERATORS)
    )
    first = generators[0]
    assert first["spec"]["properties"]["secret"] == item["spec"]["properties"]["secret"]
    for other in generators[1:]:
        assert other["status"] == first["status"]
        for name in ("secret", "data", "templates", "revision", "rotateEvery", "forceRegenerate"):
            assert other["spec"]["properties"][name] == first["spec"]["properties"][name]


def test_the_schema_is_a_json_schema_and_accepts_the_example():
    Draft7Validator.check_schema(schema.load(schema.ITEM))
    assert errors(EXAMPLE) == []


@pytest.mark.parametrize(
    ("patch", "word"),
    [
        ({"spec": {"itempath": "x"}}, "itempath"),
        ({"tpye": "x"}, "tpye"),
        ({"kind": "Item"}, "Item"),
    ],
)
def test_the_schema_rejects_a_typo(patch, word):
    (error,) = errors(merged(EXAMPLE, patch))
    assert word in error


def test_the_schema_has_every_field_of_a_status_so_that_none_is_pruned(hooks):
    hooks.synced({"a b": "1", "a-b": "2", "!": "3"})
    assert len(hooks.settle().conditions) == 4
    assert errors(hooks.parent()) == []


def test_the_crd_is_guarded_against_pruning():
    guards = {
        "argocd.argoproj.io/sync-options": "Prune=false,Delete=false",
        "helm.sh/resource-policy": "keep",
        "kapp.k14s.io/delete-strategy": "orphan",
        "kustomize.toolkit.fluxcd.io/prune": "disabled",
    }
    assert CRD["metadata"]["annotations"].items() >= guards.items()


def test_kubectl_get_opi_shows_ready_reason_version_and_age():
    (version,) = CRD["spec"]["versions"]
    columns = {column["name"] for column in version["additionalPrinterColumns"]}
    assert columns >= {"Ready", "Reason", "Version", "Age"}
    assert "opi" in CRD["spec"]["names"]["shortNames"]
