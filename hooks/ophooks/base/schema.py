"""Check manifests against the JSON Schemas in schemas/, from which the CRDs are made too.

The messages are our own, because the library's quote the value, which may be a password.
"""

import json
import re
from collections.abc import Iterator
from functools import cache
from importlib import resources
from typing import Any

from jsonschema import Draft7Validator, ValidationError, validators

from ophooks.base.formats import Json
from ophooks.base.problems import Findings, Where, did_you_mean, invalid, quoted

ITEM = "onepassword.com/onepassworditem_v1.json"
POLICY = "ophooks/policy.json"
SAMPLE_VAULT = "ophooks/sample-vault.json"

_TYPES = {
    "array": "a list",
    "boolean": "true or false, with no quotes",
    "integer": "a whole number",
    "object": "a map",
    "string": "text",
}


def file_name(api_version: str, kind: str) -> str:
    """Return the name of a kind's schema file, in kubeconform's layout."""
    group, _, version = api_version.partition("/")
    return f"{group}/{kind.lower()}_{version}.json"


def load(name: str) -> Json:
    schema: Json = json.loads((resources.files("ophooks") / "schemas" / name).read_bytes())
    return schema


def check(name: str, fields: Json, *within: str) -> None:
    """Check top-level fields of a manifest. A null counts as absent, as it does in Kubernetes.

    Rules that span fields are left to the code that reads them, which can say more. `within` leads
    to the fields, where they are not at the top.
    """
    findings = Findings()
    present = {field: value for field, value in fields.items() if value is not None}
    for error in _validator(name).iter_errors(present):
        for where, message in _explain(error):
            with findings.at(*within, *where):
                raise invalid(message)
    findings.raise_any()


def _pattern(_validator: Any, pattern: str, value: Any, _schema: Any) -> Iterator[ValidationError]:
    # Unlike the API server's "$", Python's allows one more line break.
    if isinstance(value, str) and not re.search(re.sub(r"\$$", r"\\Z", pattern), value):
        yield ValidationError("no match")


def _required(_validator: Any, names: Any, value: Any, _schema: Any) -> Iterator[ValidationError]:
    # One error for all, since the library names the missing field only in its message.
    if isinstance(value, dict) and not value.keys() >= set(names):
        yield ValidationError("missing")


def _additional(validator: Any, rule: Any, value: Any, schema: Any) -> Iterator[ValidationError]:
    # In the order of the map. The library goes through a set, whose order differs by process.
    if isinstance(value, dict):
        names = [name for name in value if name not in schema.get("properties", ())]
        if names and rule is False:
            yield ValidationError("unknown")
        else:
            for name in names:
                yield from validator.descend(value[name], rule, path=name)


@cache
def _validator(name: str) -> Any:
    keywords = {"pattern": _pattern, "required": _required, "allOf": lambda *_: ()}
    keywords["additionalProperties"] = _additional
    strict = validators.extend(Draft7Validator, keywords)  # type: ignore[no-untyped-call]
    return strict({"properties": load(name)["properties"], "additionalProperties": False})


def _explain(error: Any) -> Iterator[tuple[Where, str]]:
    where: Where = tuple(error.absolute_path)
    rule, value, node = error.validator_value, error.instance, error.schema
    if "propertyNames" in error.absolute_schema_path:
        where = (*where, str(value))
    match error.validator:
        case "additionalProperties":
            known = node["properties"]
            for name in (str(name) for name in value if name not in known):
                hint = did_you_mean(name, known) or f" The fields are {', '.join(known)}."
                yield (*where, name), f"There is no field {quoted(name)}.{hint}"
        case "required":
            yield from ((where, f"Add {name}.") for name in rule if name not in value)
        case "anyOf":
            # A field that is there, but of the wrong type, has an error of its own.
            if not any(value.get(option["required"][0]) for option in rule):
                yield where, f"Add {rule[0]['required'][0]}."
        case "type":
            yield where, _wrong_type(rule if isinstance(rule, str) else rule[0], value)
        case "pattern":
            yield where, f"{quoted(value)} {node['patternErrorMessage']}"
        case "not":
            yield where, f"{quoted(str(value))} {rule['description']}"
        case "enum":
            yield (
                where,
                f"Write {' or '.join(str(choice) for choice in rule if choice is not None)}.",
            )
        case "maxLength":
            advice = " Use IDs for titles." if where[-1] == "itemPath" else ""
            yield where, f"It is longer than {rule} characters.{advice}"
        case "maxItems" | "maxProperties":
            yield where, f"It may have {rule} entries at most."
        case _:
            yield where, "It may not be empty."


def _wrong_type(wanted: str, value: Any) -> str:
    message = f"It must be {_TYPES[wanted]}."
    if wanted == "string" and isinstance(value, bool | int | float):
        read_as = "a boolean" if isinstance(value, bool) else "a number"
        return f"{message} Put it in quotes, or YAML reads it as {read_as}."
    if wanted == "string" and isinstance(value, dict | list):
        return f'{message} If it starts with "{{" or "[", put it in quotes.'
    return message
