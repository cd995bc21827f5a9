"""Keep the stand-in values of a snapshot from failing a check that only real ones could pass."""

from dataclasses import fields, is_dataclass, replace
from typing import Any

from ophooks.base.problems import Problem
from ophooks.commands.authoring.snapshots import STAND_IN
from ophooks.onepassword.values import ResolvedData
from ophooks.resources.requests import SecretRequest
from ophooks.templates.placeholders import Placeholder
from ophooks.templates.references import Reference
from ophooks.templates.selections import Selection


def without_value_checks(request: SecretRequest) -> SecretRequest:
    """Return a request for the same fields and keys, which filters and decodes no item's value."""
    recipe = _unchecked(request.source.recipe, {})
    return replace(request, source=replace(request.source, recipe=recipe))


def for_any_type(values: ResolvedData | Problem) -> ResolvedData | Problem:
    """Return the same keys, with values that every type of Secret takes."""
    if isinstance(values, Problem):
        return values
    return replace(values, data=dict.fromkeys(values.data, STAND_IN))


def _unchecked(part: Any, done: dict[int, Any]) -> Any:
    """Rebuild any part of a recipe. All short references share the items of spec.from."""
    if id(part) not in done:
        done[id(part)] = _rebuilt(part, done)
    return done[id(part)]


def _rebuilt(part: Any, done: dict[int, Any]) -> Any:
    if type(part) is tuple:
        return tuple(_unchecked(one, done) for one in part)
    if isinstance(part, dict):
        return {key: _unchecked(one, done) for key, one in part.items()}
    if not is_dataclass(part) or isinstance(part, type):
        return part
    changes = {one.name: _unchecked(getattr(part, one.name), done) for one in fields(part)}
    match part:
        case Placeholder() if not isinstance(part.source, bytes):
            changes["filters"] = ()  # What `default` means for a missing field is in its reference.
        case Reference():
            changes["as_openssh"] = False
        case Selection():
            changes["decodes"] = False
    return replace(part, **changes)
