"""What our custom resources have in common: spec.secret and templates."""

import json
from collections.abc import Mapping
from dataclasses import replace

from ophooks.core.base import limits, metadata_keys, secret_types
from ophooks.core.base.metadata_keys import ALLOW_MERGE, AUTO_RESTART
from ophooks.core.base.objects import Json, Resource, only, section
from ophooks.core.base.paths import ItemPath
from ophooks.core.base.problems import Findings, invalid, located, quoted
from ophooks.core.spec import lifecycle
from ophooks.core.spec.secret_requests import Copying, Target
from ophooks.core.templating import recipes, templates
from ophooks.core.templating.recipes import Recipe
from ophooks.core.templating.references import ShortNames
from ophooks.core.templating.templates import Template

# The rest is for our record.
_MAX_STATED_BYTES = limits.MAX_ANNOTATION_BYTES // 2


def present(entries: Json) -> Json:
    """Return the entries that are not null. The API server drops the others."""
    return {name: value for name, value in entries.items() if value is not None}


def target(parent: Resource, secret_type: str, copying: Copying) -> Target:
    found = replace(lifecycle.read(parent), type=secret_type)
    if not found.writer:
        return replace(
            found, labels=labels(parent, copying), annotations=annotations(parent, copying)
        )
    lifecycle.check_merge(parent)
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


def parse_templates(
    texts: Json,
    own: ItemPath | None,
    findings: Findings,
    *where: str,
    names: ShortNames | None = None,
) -> dict[str, Template]:
    parsed, count = {}, 0
    for key, text in present(texts).items():
        with findings.at(*where, key):
            parsed[key] = templates.parse(text, own, names)
            count += parsed[key].placeholders
        if count > templates.MAX_PLACEHOLDERS:
            break  # check_size refuses them.
    return parsed


def check_size(recipe: Recipe) -> None:
    with located("spec"):
        if sum(one.placeholders for one in recipe.templates) > templates.MAX_PLACEHOLDERS:
            raise templates.too_many_placeholders()
        if len(recipe.paths) > recipes.MAX_ITEMS:
            raise invalid(f"A Secret may draw on {recipes.MAX_ITEMS} items at most.")


def check_keys_for_type(secret_type: str, keys: set[str]) -> None:
    if missing := secret_types.missing_keys(secret_type, keys):
        message = f"A Secret of type {quoted(secret_type)} needs {missing}. Add that to the spec."
        raise invalid(message, "spec")


def data_spec(parent: Resource) -> bytes:
    """Return all of the spec that decides the data."""
    spec = present(section(parent.raw, "spec") | dict.fromkeys(("secret", "updates", "suspend")))
    return json.dumps(spec, sort_keys=True).encode()


def _check_switch(entries: Mapping[str, str], *where: str) -> None:
    with located(*where, AUTO_RESTART):
        metadata_keys.auto_restart(entries, f"The annotation {AUTO_RESTART}")
