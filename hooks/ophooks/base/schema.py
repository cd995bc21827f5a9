"""Check manifests against the JSON Schemas in schemas/, from which the CRDs are made too.

The messages are our own, because the library's quote the value, which may be a password.
"""

import json
import re
from collections.abc import Iterator
from functools import cache
from importlib import resources
from typing import Any

from cachetools import cached
from jsonschema import Draft7Validator, ValidationError, validators

from ophooks.base.formats import Json, present
from ophooks.base.problems import Findings, did_you_mean, quoted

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
    for error in _validator_of(_top_level(name)).iter_errors(present(fields)):
        key = [str(error.instance)] if "propertyNames" in error.absolute_schema_path else []
        if message := _message(error):
            findings.add(message, *within, *error.absolute_path, *key)
    findings.raise_any()


def _pattern(_validator: Any, pattern: str, value: Any, schema: Any) -> Iterator[ValidationError]:
    # Unlike the API server's "$", Python's allows one more line break.
    strict = pattern[:-1] + r"\Z" if pattern.endswith("$") else pattern
    if isinstance(value, str) and not re.search(strict, value):
        yield ValidationError(f"{quoted(value)} {schema.get('patternErrorMessage')}")


def _required(_validator: Any, names: Any, value: Any, _schema: Any) -> Iterator[ValidationError]:
    if isinstance(value, dict):
        yield from (ValidationError(f"Add {name}.") for name in names if name not in value)


def _properties(_validator: Any, rules: Any, value: Any, _schema: Any) -> Iterator[ValidationError]:
    for name in rules if isinstance(value, dict) else ():
        if name in value:
            yield from _entry_errors(rules[name], value, name)


def _additional(_validator: Any, rule: Any, value: Any, schema: Any) -> Iterator[ValidationError]:
    # In the order of the map. The library goes through a set, whose order differs by process.
    known = schema.get("properties", ())
    for name in value if isinstance(value, dict) else ():
        if name not in known and rule is False:
            hint = did_you_mean(str(name), known) or f" The fields are {', '.join(known)}."
            yield ValidationError(f"There is no field {quoted(str(name))}.{hint}", path=[str(name)])
        elif name not in known:
            yield from _entry_errors(rule, value, name)


def _entry_errors(rule: Json, entries: Json, name: str) -> Iterator[ValidationError]:
    """Check one entry of a map. The library's `descend` would make a new validator each time."""
    for error in _validator_of(rule).iter_errors(entries[name]):
        error.path.appendleft(name)
        yield error


_KEYWORDS = {"pattern": _pattern, "required": _required, "allOf": lambda *_: ()}
_KEYWORDS |= {"properties": _properties, "additionalProperties": _additional}
_Validator = validators.extend(Draft7Validator, _KEYWORDS)  # type: ignore[no-untyped-call]


@cached({}, key=id)  # A validator keeps its rule, so no other gets that ID.
def _validator_of(rule: Json) -> Any:
    return _Validator(rule)


@cache
def _top_level(name: str) -> Json:
    return {"properties": load(name)["properties"], "additionalProperties": False}


def _message(error: Any) -> str | None:
    rule, value = error.validator_value, error.instance
    match error.validator:
        case "additionalProperties" | "pattern" | "required":
            return str(error.message)  # It is ours.
        case "anyOf":
            # A field that is there, but of the wrong type, has an error of its own.
            names = [option["required"][0] for option in rule]
            return None if any(map(value.get, names)) else f"Add {names[0]}."
        case "type":
            return _wrong_type(rule if isinstance(rule, str) else rule[0], value)
        case "not":
            return f"{quoted(str(value))} {rule['description']}"
        case "enum":
            return f"Write {' or '.join(str(choice) for choice in rule if choice is not None)}."
        case "maxLength":
            advice = " Use IDs for titles." if error.absolute_path[-1] == "itemPath" else ""
            return f"It is longer than {rule} characters.{advice}"
        case "maxItems" | "maxProperties":
            return f"It may have {rule} entries at most."
    return "It may not be empty."


def _wrong_type(wanted: str, value: Any) -> str:
    message = f"It must be {_TYPES[wanted]}."
    if wanted == "string" and isinstance(value, bool | int | float):
        read_as = "a boolean" if isinstance(value, bool) else "a number"
        return f"{message} Put it in quotes, or YAML reads it as {read_as}."
    if wanted == "string" and isinstance(value, dict | list):
        return f'{message} If it starts with "{{" or "[", put it in quotes.'
    return message
