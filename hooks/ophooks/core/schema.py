"""The JSON Schemas in schemas/, which also make the CRDs and serve editors."""

import json
from functools import cache
from importlib import resources

from jsonschema import Draft7Validator
from jsonschema.exceptions import best_match

from ophooks.core.objects import Json
from ophooks.core.problems import Problem, Reason

ITEM = "onepassword.com/onepassworditem_v1.json"


def load(name: str) -> Json:
    schema: Json = json.loads((resources.files("ophooks") / "schemas" / name).read_bytes())
    return schema


def check(name: str, fields: Json) -> None:
    """Check top-level fields of a manifest. A null counts as absent, as it does in Kubernetes."""
    for field, value in fields.items():
        if value is not None and (error := best_match(_validator(name, field).iter_errors(value))):
            where = ".".join([field, *map(str, error.absolute_path)])
            raise Problem(Reason.INVALID_SPEC, f"Correct {where}: {error.message[:200]}.")


@cache
def _validator(name: str, field: str) -> Draft7Validator:
    return Draft7Validator(load(name)["properties"][field])
