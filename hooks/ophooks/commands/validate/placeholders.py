"""Find what in a Secret's own manifest makes a deployment tool undo the keys that ophooks adds."""

import json
from collections.abc import Container, Iterator
from typing import NamedTuple

from ophooks.base import formats
from ophooks.base.formats import Json
from ophooks.base.problems import Where, quoted
from ophooks.commands.diagnostics import Level
from ophooks.kube import secret_rules

_PARTS = ("data", "stringData")


class Placeholder(NamedTuple):
    where: Where
    level: Level
    message: str
    remedy: str


def find(
    manifest: Json, ours: Container[str] | None, replaced: Container[str]
) -> Iterator[Placeholder]:
    """Yield an empty `data`, each empty key of `ours`, and each key whose value is `replaced`.

    `ours` is None if ophooks may write any key.
    """
    parts = {name: part for name in _PARTS if isinstance(part := manifest.get(name), dict)}
    if "data" in manifest and not manifest["data"]:
        effect = "`data: {}`, which Argo CD by default shows as a diff once ophooks adds keys"
        if manifest["data"] is None:
            effect = "`data: null`, so each client-side apply wipes the keys that ophooks adds"
        message = f"The Secret's manifest has {effect}."
        yield Placeholder(("data",), Level.WARNING, message, "Remove that line.")
    keys = {key for part in parts.values() for key in part}
    for name, part in parts.items():
        for key, text in part.items():
            if key not in replaced and (text or (ours is not None and key not in ours)):
                continue
            message = (
                f"The Secret's manifest has a placeholder for {quoted(str(key))}, so each apply "
                "wipes the value that ophooks writes, and a diff shows it."
            )
            level, remedy = Level.WARNING, "Remove that key from the manifest."
            if secret_rules.missing_keys(str(manifest.get("type")), keys - {key}):
                level, remedy = Level.NOTE, "Its type needs the key, so see docs/gitops.md."
            yield Placeholder((name, key), level, message, remedy)


def without_values(last_applied: str) -> str:
    """Return what `find` needs of a last-applied annotation. It tells only which keys are empty."""
    manifest = formats.load(last_applied)
    outline = {"type": manifest.get("type")}
    for name in manifest.keys() & _PARTS:
        part = manifest[name]
        outline[name] = {key: bool(part[key]) for key in part} if isinstance(part, dict) else None
    return json.dumps(outline)
