"""The hooks, the command and kubeconform on one table. tests/cluster adds the API server."""

import json

import pytest
import yaml
from jsonschema import Draft7Validator

from ophooks.base import schema
from ophooks.resources import kinds
from tests.quick.helpers.harness import NAMESPACE
from tests.support import authoring
from tests.support.files import ROOT
from tests.support.manifest_cases import CASES


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("dump", [json.dumps, yaml.safe_dump])
def test_validate_gives_each_case_its_expected_verdict(name, dump):
    manifest, verdict = CASES[name]
    result = authoring.validate(dump(manifest), "--strict")
    assert result.exit_code == (0 if verdict.ophooks else 1), result.output
    assert "Checked 1 manifest in" in result.stdout


def test_the_hooks_stall_on_what_validate_refuses_and_in_its_words(hooks):
    for name, (manifest, verdict) in CASES.items():
        if not verdict.reaches_hooks:
            continue
        metadata = manifest["metadata"] | {"namespace": NAMESPACE, "uid": name, "generation": 1}
        request = hooks.metacontroller.request(hooks.cluster.put(manifest | {"metadata": metadata}))
        stalled = hooks.answer(request).conditions.get("Stalled")
        assert (name, stalled is None) == (name, verdict.ophooks)
        if stalled:
            message = stalled["message"].replace("\n", "\\n")
            assert message in authoring.validate(json.dumps(manifest)).stdout


def test_kubeconform_gives_each_case_its_expected_verdict(tmp_path):
    for name, (manifest, _) in CASES.items():
        (tmp_path / f"{name}.yaml").write_text(yaml.safe_dump(manifest))
    assert authoring.kubeconform(tmp_path, ".") == {
        f"{name}.yaml": "statusValid" if verdict.kubeconform else "statusInvalid"
        for name, (_, verdict) in CASES.items()
    }


def test_the_manual_names_the_location_that_is_tested():
    assert authoring.SCHEMA_LOCATION in (ROOT / "docs/authoring.md").read_text()


@pytest.mark.parametrize("path", sorted(ROOT.glob("schemas/*/*.json")), ids=lambda path: path.name)
def test_each_schema_stands_alone_in_the_draft_that_editors_read(path):
    loaded = json.loads(path.read_text())
    Draft7Validator.check_schema(loaded)
    assert loaded["$schema"] == "http://json-schema.org/draft-07/schema#"
    assert "$ref" not in path.read_text()


def test_all_kinds_check_metadata_alike():
    loaded = [schema.load(schema.file_name(kind.api_version, kind.name)) for kind in kinds.ALL]
    assert len({json.dumps(root["properties"]["metadata"]) for root in loaded}) == 1
