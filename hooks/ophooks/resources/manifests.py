"""Parse a OnePasswordItem, or a plain Secret that names an item, into a request.

The generators share spec.secret, updates and suspend, which are parsed here too.
"""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ophooks.base import metadata_keys, schema
from ophooks.base.formats import Json, digest, present
from ophooks.base.metadata_keys import ALLOW_MERGE, AUTO_RESTART, ITEM_PATH, STAGED_RESTART, Copying
from ophooks.base.problems import Findings, invalid, located, quoted
from ophooks.kube import secret_rules
from ophooks.kube.objects import Resource, Secret, only, parsed_once, section
from ophooks.onepassword.items import ItemPath
from ophooks.resources import recipe_spec, requests
from ophooks.resources.requests import Mode, OnDelete, SecretRequest, Source, Target, Updates
from ophooks.templates.recipes import Recipe

# The rest is for our record.
_MAX_STATED_BYTES = secret_rules.MAX_ANNOTATION_BYTES // 2


@parsed_once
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
        record_id=record_id(parent) if is_merged else "",
    )


def record_id(parent: Resource) -> str:
    """Return the name of a manifest's record in a Secret that it merges into."""
    return digest(parent.reference)


def backup_name(parent: Resource) -> str:
    """Return the name of the Secret in which a generator that merges keeps its values."""
    return f"{parent.name[:200].rstrip('-.')}-backup-{record_id(parent)[:8]}"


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


def target(parent: Resource, secret_type: str, copying: Copying) -> Target:
    stated = replace(lifecycle(parent), type=secret_type)
    if stated.record_id:
        _check_merge(parent)
        switches = only(_annotations(parent, copying), [AUTO_RESTART, STAGED_RESTART])
        return replace(stated, annotations=switches)
    labels = metadata_keys.inherited(parent.labels, copying.also_tracking)
    labels |= present(section(parent.raw, "spec", "secret", "labels"))
    return replace(stated, labels=labels, annotations=_annotations(parent, copying))


def _annotations(parent: Resource, copying: Copying) -> dict[str, str]:
    stated = present(section(parent.raw, "spec", "secret", "annotations"))
    _check_switch(parent.annotations, "metadata", "annotations")
    _check_switch(stated, "spec", "secret", "annotations")
    if sum(len(f"{key}{text}".encode()) for key, text in stated.items()) > _MAX_STATED_BYTES:
        message = f"spec.secret.annotations may have {_MAX_STATED_BYTES} bytes in all."
        raise invalid(message, "spec", "secret", "annotations")
    stated |= only(parent.annotations, [ALLOW_MERGE, STAGED_RESTART])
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


def parse_item(parent: Resource, copying: Copying) -> SecretRequest:
    """Return the Secret that an item asks for, or raise why the manifest cannot work."""
    source, secret_type = _item_source(parent)
    reported = requests.reported_status(parent)
    return SecretRequest(parent, source, target(parent, secret_type, copying), reported)


@requests.once_per_spec
def _item_source(parent: Resource) -> tuple[Source, str]:
    """Return where an item's values come from, and the type of its Secret."""
    schema.check(schema.ITEM, {name: parent.raw.get(name) for name in ("spec", "type")})
    spec = section(parent.raw, "spec")
    own = ItemPath.parse(spec["itemPath"]) if spec.get("itemPath") else None
    recipe = _item_recipe(spec, own)
    if not (own or recipe):
        message = "Set spec.itemPath to vaults/VAULT/items/ITEM, or give data, include or registry."
        raise invalid(message, "spec")
    secret_type = _item_type(parent.raw.get("type"), spec)
    if recipe and not recipe.includes:
        check_keys_for_type(secret_type, recipe.named_keys)
    paths = recipe.paths if recipe else (own,)
    in_order = tuple(sorted(filter(None, paths), key=lambda path: path != own))
    return Source(in_order, recipe, data_spec(parent) if recipe else b""), secret_type


def _item_recipe(spec: Json, own: ItemPath | None) -> Recipe | None:
    if spec.keys() <= {"itemPath", "type", "secret"}:
        return None  # That is most manifests.
    recipe = recipe_spec.parse(spec, own, Findings())
    if own and spec.get("data") is not None and not recipe.named_keys:
        # One unset value of a chart must not put the whole item in the Secret.
        message = "spec.data has no key. Add one, or remove data to get every key of itemPath."
        raise invalid(message, "spec", "data")
    if not (recipe.named_keys or recipe.includes or (own and recipe.is_exact)):
        return None
    if own and not recipe.named_keys:
        whole = recipe_spec.selection(spec, own, {})
        recipe = replace(recipe, includes=(whole, *recipe.includes))
        recipe_spec.check_size(recipe)
    return recipe


def _item_type(outer: str | None, spec: Json) -> str:
    inner = spec.get("type")
    where = ("spec", "type") if inner else ("type",)
    if outer and inner and outer != inner:
        message = f"type is {quoted(outer)}, but spec.type is {quoted(inner)}. Remove one of them."
        raise invalid(message, *where)
    implied = secret_rules.DOCKER_CONFIG if spec.get("registry") else None
    secret_type: str = outer or inner or implied or secret_rules.OPAQUE
    if implied and secret_type != implied:
        raise invalid(f"spec.registry makes a Secret of type {implied}. Remove the type.", *where)
    with located(*where):
        secret_rules.check_type_allowed(secret_type)
    return secret_type


def parse_filled(secret: Secret) -> SecretRequest:
    """Return the request of a plain Secret that names an item, and is to be filled from it."""
    with located("type"):
        secret_rules.check_type_allowed(secret.type)
    with located("metadata", "annotations", ITEM_PATH):
        path = ItemPath.parse(secret.annotations[ITEM_PATH])
    return SecretRequest(secret, Source((path,)), Target(secret.name, secret.type, mode=Mode.MERGE))
