"""Parse a OnePasswordItem, a generator, or a plain Secret that names an item, into a request."""

import json
from dataclasses import replace
from typing import Any

from ophooks.base import metadata_keys, schema
from ophooks.base.formats import Json, digest, present
from ophooks.base.metadata_keys import ALLOW_MERGE, AUTO_RESTART, ITEM_PATH, STAGED_RESTART, Copying
from ophooks.base.problems import Findings, invalid, located, quoted
from ophooks.kube import secret_rules
from ophooks.kube.objects import Resource, Secret, only, parsed_once, section
from ophooks.onepassword.items import ItemPath
from ophooks.resources import generators, push_spec, recipe_spec, requests
from ophooks.resources.requests import Mode, OnDelete, SecretRequest, Source, Target, Updates

_MAX_STATED_BYTES = secret_rules.MAX_ANNOTATION_BYTES // 2  # The rest is for our record.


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


def _stated(parent: Resource, *names: str) -> Any:
    value = parent.raw.get("spec")
    for name in names:
        value = value.get(name) if isinstance(value, dict) else None
    return value or None


def parse(parent: Resource, copying: Copying) -> SecretRequest:
    """Return the Secret that an item or a generator asks for, or raise why it cannot work."""
    read = _generated_source if parent.raw.get("kind") in generators.READERS else _item_source
    source, secret_type = read(parent)
    if isinstance(source, requests.GeneratedSource) and source.generator.store:
        push_spec.preference(parent)
    target = lifecycle(parent)
    stated = present(section(parent.raw, "spec", "secret"))
    if target.record_id:
        _check_merge(stated)
    labels = metadata_keys.inherited(parent.labels, copying.also_tracking)
    labels |= present(section(stated, "labels"))
    annotations = _annotations(parent, present(section(stated, "annotations")), copying)
    if target.record_id:
        labels, annotations = {}, only(annotations, [AUTO_RESTART, STAGED_RESTART])
    target = replace(target, type=secret_type, labels=labels, annotations=annotations)
    return SecretRequest(parent, source, target, requests.reported_status(parent))


def _check_merge(stated: Json) -> None:
    """Raise if a manifest that merges asks for more than keys, which is all that is allowed."""
    findings = Findings()
    if stated.get("onDelete") == OnDelete.DELETE:
        message = "With mode: Merge, the Secret and its keys always stay. Remove onDelete."
        findings.add(message, "spec", "secret", "onDelete")
    for field in filter(stated.get, ("labels", "annotations")):
        message = f"mode: Merge adds only keys. Put the {field} on the Secret itself."
        findings.add(message, "spec", "secret", field)
    findings.raise_any()


def _annotations(parent: Resource, stated: dict[str, str], copying: Copying) -> dict[str, str]:
    for where, entries in ((("metadata",), parent.annotations), (("spec", "secret"), stated)):
        with located(*where, "annotations", AUTO_RESTART):
            metadata_keys.auto_restart(entries, f"The annotation {AUTO_RESTART}")
    if sum(len(f"{key}{text}".encode()) for key, text in stated.items()) > _MAX_STATED_BYTES:
        message = f"spec.secret.annotations may have {_MAX_STATED_BYTES} bytes in all."
        raise invalid(message, "spec", "secret", "annotations")
    stated |= only(parent.annotations, [ALLOW_MERGE, STAGED_RESTART])
    if copying.annotations:
        return metadata_keys.inherited(parent.annotations, copying.also_tracking) | stated
    switch = parent.annotations.get(AUTO_RESTART)
    return ({AUTO_RESTART: switch} if switch else {}) | stated


@requests.once_per_spec
def _item_source(parent: Resource) -> tuple[Source, str]:
    """Return where an item's values come from, and the type of its Secret."""
    schema.check(schema.ITEM, only(parent.raw, ("spec", "type")))
    spec = section(parent.raw, "spec")
    own = ItemPath.parse(spec["itemPath"]) if spec.get("itemPath") else None
    recipe = recipe_spec.of_item(spec, own)
    paths = tuple(sorted(recipe.paths, key=lambda path: path != own)) if recipe else ()
    if not (own or recipe):
        message = "Set spec.itemPath to vaults/VAULT/items/ITEM, or give data, include or registry."
        raise invalid(message, "spec")
    source = Source((own,)) if own and not recipe else Source(paths, recipe, _data_spec(spec))
    keys = recipe.named_keys if recipe and not recipe.includes else None
    return source, _secret_type(parent.raw.get("type"), spec, keys)


@requests.once_per_spec
def _generated_source(parent: Resource) -> tuple[Source, str]:
    """Return what a generator makes, and the type of its Secret."""
    schema.check(schema.file_name(parent.api_version, parent.kind), only(parent.raw, ["spec"]))
    spec = present(section(parent.raw, "spec"))
    generator = generators.parse(parent.kind, spec)
    recipe = recipe_spec.parse(spec, None, generator.keys)
    paths = tuple(dict.fromkeys(filter(None, (generator.store, *recipe.paths))))
    source = requests.GeneratedSource(paths, recipe, _data_spec(spec), generator=generator)
    return source, _secret_type(None, spec, source.named_keys)


def _data_spec(spec: Json) -> bytes:
    """Return all of the spec that decides the data."""
    deciding = present(spec | dict.fromkeys(("secret", "updates", "suspend")))
    return json.dumps(deciding, sort_keys=True).encode()


def _secret_type(outer: str | None, spec: Json, keys: set[str] | None) -> str:
    """Return the Secret's type. `keys` are all that it will have, if the spec alone says that."""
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
    if keys is not None and (missing := secret_rules.missing_keys(secret_type, keys)):
        message = f"A Secret of type {quoted(secret_type)} needs {missing}. Add that to the spec."
        raise invalid(message, "spec")
    return secret_type


def parse_filled(secret: Secret) -> SecretRequest:
    """Return the request of a plain Secret that names an item, and is to be filled from it."""
    with located("type"):
        secret_rules.check_type_allowed(secret.type)
    with located("metadata", "annotations", ITEM_PATH):
        path = ItemPath.parse(secret.annotations[ITEM_PATH])
    return SecretRequest(secret, Source((path,)), Target(secret.name, secret.type, mode=Mode.MERGE))
