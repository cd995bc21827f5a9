"""The JSON that we store in annotations, and its format version.

An annotation gets the current version only when its content changes anyway. So an upgrade writes
nothing, and an old and a new replica do not undo each other's writes.
"""

import json
from datetime import datetime
from typing import Annotated, Any

import msgspec

from ophooks.base.problems import Problem, Reason

VERSION = 2  # Version 1 has no field that says so.

Moment = Annotated[datetime, msgspec.Meta(tz=True)]
Json = dict[str, Any]


def load(text: str) -> Json:
    """Return the fields of an annotation, or none if it is not a JSON object."""
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    return fields if isinstance(fields, dict) else {}


def dump(stored: Json, changes: Json) -> str:
    """Return the stored fields with these changes, in which None removes. Unknown fields stay."""
    fields = {
        name: one for name, one in (stored | changes).items() if changes.get(name, 0) is not None
    }
    if fields != stored:
        fields["version"] = VERSION
    return json.dumps(fields, ensure_ascii=False, separators=(",", ":"), sort_keys=True)


def too_new(fields: Json, annotation: str, subject: str) -> Problem | None:
    """Return the problem to report if the fields are of a format that this release cannot read."""
    if fields.get("version", 1) in range(1, VERSION + 1):
        return None
    return Problem(
        Reason.NEWER_FORMAT,
        f"A newer ophooks wrote the annotation {annotation}, so {subject} is left alone. Upgrade "
        "ophooks, or remove the annotation to have it written again.",
    )
