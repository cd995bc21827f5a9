"""Parse a OnePasswordItem into a request.

Parse a plain Secret that names an item into a request to fill it.
"""

from dataclasses import replace

from ophooks.base import schema
from ophooks.base.formats import Json
from ophooks.base.metadata_keys import ITEM_PATH, Copying
from ophooks.base.problems import Findings, invalid, located, quoted
from ophooks.kube import secret_rules
from ophooks.kube.objects import Resource, Secret, section
from ophooks.onepassword.items import ItemPath
from ophooks.resources import manifests, recipe_spec, reported_status
from ophooks.resources.requests import Mode, SecretRequest, Source, Target
from ophooks.templates.recipes import Recipe


def parse(parent: Resource, copying: Copying) -> SecretRequest:
    """Return the Secret that an item asks for, or raise why the manifest cannot work."""
    schema.check(schema.ITEM, {name: parent.raw.get(name) for name in ("spec", "type")})
    spec = section(parent.raw, "spec")
    own = ItemPath.parse(spec["itemPath"]) if spec.get("itemPath") else None
    recipe = _recipe(spec, own)
    if not (own or recipe):
        message = "Set spec.itemPath to vaults/VAULT/items/ITEM, or give data, include or registry."
        raise invalid(message, "spec")
    secret_type = _type(parent.raw.get("type"), spec)
    if recipe and not recipe.includes:
        manifests.check_keys_for_type(secret_type, recipe.named_keys)
    paths = recipe.paths if recipe else (own,)
    in_order = tuple(sorted(filter(None, paths), key=lambda path: path != own))
    source = Source(in_order, recipe, manifests.data_spec(parent) if recipe else b"")
    target = manifests.target(parent, secret_type, copying)
    return SecretRequest(parent, source, target, reported_status.read(parent))


def _recipe(spec: Json, own: ItemPath | None) -> Recipe | None:
    if spec.keys() <= {"itemPath", "type", "secret"}:
        return None  # That is most manifests, and this runs at every sync.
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


def _type(outer: str | None, spec: Json) -> str:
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
    with located("type"):
        secret_rules.check_type_allowed(secret.type)
    with located("metadata", "annotations", ITEM_PATH):
        path = ItemPath.parse(secret.annotations[ITEM_PATH])
    return SecretRequest(secret, Source((path,)), Target(secret.name, secret.type, mode=Mode.MERGE))
