"""Read a OnePasswordItem into a wish."""

from ophooks.core import marks, schema, secret_types
from ophooks.core.objects import Json, Resource, section
from ophooks.core.paths import ItemPath
from ophooks.core.problems import Problem, Reason, quoted
from ophooks.core.wishes import Copying, Reported, Wish


def parse(parent: Resource, copying: Copying) -> Wish:
    """Return the Secret that an item asks for, or raise why the manifest cannot work."""
    schema.check(schema.ITEM, {name: parent.raw.get(name) for name in ("spec", "type")})
    spec = section(parent.raw, "spec")
    if not spec.get("itemPath"):
        raise Problem(Reason.INVALID_SPEC, "Set spec.itemPath to vaults/VAULT/items/ITEM.")
    path = ItemPath.parse(spec["itemPath"])
    return Wish(
        parent=parent,
        name=parent.name,
        paths=(path,),
        type=_type(parent.raw.get("type"), spec.get("type")),
        labels=marks.inherited(parent.labels, copying.also_tracking),
        annotations=_annotations(parent, copying),
        reported=_reported(section(parent.raw, "status"), path),
    )


def _reported(status: Json, path: ItemPath) -> Reported:
    version = status.get("itemVersion") if status.get("itemPath") == str(path) else None
    versions = {path: version} if isinstance(version, int) else {}
    return Reported(has_status=True, versions=versions, secret_uid=status.get("secretUID"))


def _type(outer: str | None, inner: str | None) -> str:
    if outer and inner and outer != inner:
        raise Problem(
            Reason.INVALID_SPEC,
            f"type is {quoted(outer)}, but spec.type is {quoted(inner)}. Remove one of them.",
        )
    secret_type = outer or inner or secret_types.OPAQUE
    secret_types.check_allowed(secret_type)
    return secret_type


def _annotations(parent: Resource, copying: Copying) -> dict[str, str]:
    switch = parent.annotations.get(marks.AUTO_RESTART)
    if switch and marks.parse_switch(switch) is None:
        raise Problem(
            Reason.INVALID_SPEC,
            f'The annotation {marks.AUTO_RESTART} is {quoted(switch)}. Write "true" or "false".',
        )
    if copying.annotations:
        return marks.inherited(parent.annotations, copying.also_tracking)
    return {marks.AUTO_RESTART: switch} if switch else {}
