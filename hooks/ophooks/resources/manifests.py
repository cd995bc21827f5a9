"""Parse on what terms a manifest's Secret is written: mode, onDelete, updates and suspend.

What our custom resources have in common: spec.secret and templates.
"""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ophooks.base import metadata_keys
from ophooks.base.formats import Json
from ophooks.base.metadata_keys import ALLOW_MERGE, AUTO_RESTART, Copying
from ophooks.base.problems import Findings, invalid, located, quoted
from ophooks.kube import secret_rules
from ophooks.kube.objects import Resource, only, section
from ophooks.resources import generators
from ophooks.resources.requests import Mode, OnDelete, Target, Updates

# The rest is for our record.
_MAX_STATED_BYTES = secret_rules.MAX_ANNOTATION_BYTES // 2


def lifecycle(parent: Resource) -> Target:
    """Return the Secret's name and lifecycle. These hold even if the rest of the spec is wrong."""
    name, on_delete = (_stated(parent, "secret", field) for field in ("name", "onDelete"))
    is_merged = _stated(parent, "secret", "mode") == "Merge"
    updates = Updates.ONCE if _stated(parent, "updates") == Updates.ONCE else Updates.ALWAYS
    return Target(
        name=str(name or parent.name),
        mode=Mode.MERGE if is_merged else Mode.OWN,
        # Under a looser CRD, a misspelt value must not cost a Secret.
        on_delete=OnDelete.DELETE if on_delete == OnDelete.DELETE else on_delete and OnDelete.KEEP,
        updates=Updates.SUSPENDED if _stated(parent, "suspend") is True else updates,
        writer=record_id(parent) if is_merged else "",
    )


def record_id(parent: Resource) -> str:
    """Return the name of a manifest's record in a Secret that it merges into."""
    return generators.digest(parent.reference)


def _check_merge(parent: Resource) -> None:
    """Raise if a manifest that merges asks for more than keys, which is all that is allowed."""
    findings = Findings()
    with findings.at("spec", "secret", "onDelete"):
        if _stated(parent, "secret", "onDelete") == OnDelete.DELETE:
            raise invalid("With mode: Merge, the Secret and its keys always stay. Remove onDelete.")
    for field in ("labels", "annotations"):
        with findings.at("spec", "secret", field):
            if _stated(parent, "secret", field):
                raise invalid(f"mode: Merge adds only keys. Put the {field} on the Secret itself.")
    findings.raise_any()


def _stated(parent: Resource, *names: str) -> Any:
    value = parent.raw.get("spec")
    for name in names:
        value = value.get(name) if isinstance(value, dict) else None
    return value or None


def present(entries: Json) -> Json:
    """Return the entries that are not null. The API server drops the others."""
    return {name: value for name, value in entries.items() if value is not None}


def target(parent: Resource, secret_type: str, copying: Copying) -> Target:
    found = replace(lifecycle(parent), type=secret_type)
    if not found.writer:
        return replace(
            found, labels=labels(parent, copying), annotations=annotations(parent, copying)
        )
    _check_merge(parent)
    return replace(found, annotations=only(annotations(parent, copying), [AUTO_RESTART]))


def labels(parent: Resource, copying: Copying) -> dict[str, str]:
    inherited = metadata_keys.inherited(parent.labels, copying.also_tracking)
    return inherited | present(section(parent.raw, "spec", "secret", "labels"))


def annotations(parent: Resource, copying: Copying) -> dict[str, str]:
    stated = present(section(parent.raw, "spec", "secret", "annotations"))
    _check_switch(parent.annotations, "metadata", "annotations")
    _check_switch(stated, "spec", "secret", "annotations")
    if sum(len(f"{key}{text}".encode()) for key, text in stated.items()) > _MAX_STATED_BYTES:
        message = f"spec.secret.annotations may have {_MAX_STATED_BYTES} bytes in all."
        raise invalid(message, "spec", "secret", "annotations")
    stated |= only(parent.annotations, [ALLOW_MERGE])
    if copying.annotations:
        return metadata_keys.inherited(parent.annotations, copying.also_tracking) | stated
    switch = parent.annotations.get(AUTO_RESTART)
    return ({AUTO_RESTART: switch} if switch else {}) | stated


def check_keys_for_type(secret_type: str, keys: set[str]) -> None:
    if missing := secret_rules.missing_keys(secret_type, keys):
        message = f"A Secret of type {quoted(secret_type)} needs {missing}. Add that to the spec."
        raise invalid(message, "spec")


def data_spec(parent: Resource) -> bytes:
    """Return all of the spec that decides the data."""
    spec = present(section(parent.raw, "spec") | dict.fromkeys(("secret", "updates", "suspend")))
    return json.dumps(spec, sort_keys=True).encode()


def _check_switch(entries: Mapping[str, str], *where: str) -> None:
    with located(*where, AUTO_RESTART):
        metadata_keys.auto_restart(entries, f"The annotation {AUTO_RESTART}")
