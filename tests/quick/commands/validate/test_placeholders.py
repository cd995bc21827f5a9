"""validate on a Secret whose manifest would undo the keys that ophooks adds."""

import json

import pytest

from ophooks.base.metadata_keys import ALLOW_MERGE, AUTOGENERATE, ITEM_PATH
from ophooks.commands.validate import placeholders
from tests.support import authoring

FILLED = {ITEM_PATH: "vaults/Demo/items/Mail"}
GENERATED = {AUTOGENERATE: "password"}
TARGET = {ALLOW_MERGE: "true"}
TLS = {"type": "kubernetes.io/tls", "data": {"tls.crt": "", "tls.key": ""}}
PULL = {"type": "kubernetes.io/dockerconfigjson", "stringData": {".dockerconfigjson": "{}"}}


def findings(annotations, fields):
    metadata = {"name": "app", "annotations": annotations}
    manifest = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, **fields}
    result = authoring.validate(json.dumps(manifest), "--format", "json")
    return [(entry["level"], entry["message"]) for entry in json.loads(result.stdout)["findings"]]


@pytest.mark.parametrize("annotations", [FILLED, GENERATED, TARGET])
@pytest.mark.parametrize(
    ("fields", "told"),
    [
        ({"data": {}}, "`data: {}`"),
        ({"data": None}, "`data: null`"),
        ({"data": {"password": ""}}, 'a placeholder for "password"'),
        ({"stringData": {"password": "", "own": "x"}}, 'a placeholder for "password"'),
    ],
)
def test_a_placeholder_is_a_warning(annotations, fields, told):
    ((level, message),) = findings(annotations, fields)
    assert (level, told in message) == ("warning", True)


@pytest.mark.parametrize(
    ("annotations", "fields", "levels"),
    [
        (FILLED, TLS, ["note", "note"]),
        (FILLED, PULL, ["note"]),
        (TARGET, PULL, []),
        (FILLED, {"stringData": {"own": "x"}}, []),
        (GENERATED, {"stringData": {"password": "typed", "own": ""}}, []),
        ({}, {"data": {}}, []),
        ({ALLOW_MERGE: "false"}, {"data": {"own": ""}}, []),
    ],
)
def test_a_key_that_the_type_needs_is_a_note_and_the_users_own_is_nothing(
    annotations, fields, levels
):
    assert [level for level, _ in findings(annotations, fields)] == levels


def test_the_outline_for_doctor_has_no_value():
    manifest = {
        "type": "Opaque",
        "data": None,
        "stringData": {"a": "secret", "b": ""},
        "x": "secret",
    }
    outline = json.loads(placeholders.without_values(json.dumps(manifest)))
    assert outline == {"type": "Opaque", "data": None, "stringData": {"a": True, "b": False}}
