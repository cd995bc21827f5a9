"""Find the items and the keys that a reference stands for, without asking 1Password.

Where only 1Password could tell whether two names mean one field, they count as one.
"""

import re
from dataclasses import dataclass, replace

from ophooks.base.problems import invalid, quoted
from ophooks.onepassword import keys
from ophooks.onepassword.items import Field, Item, ItemPath, ItemVersion, looks_like_id
from ophooks.onepassword.lookup import folded
from ophooks.resources.requests import GeneratedSource, Source
from ophooks.templates import references
from ophooks.templates.placeholders import Template, Var
from ophooks.templates.recipes import DOCKER_CONFIG, Recipe
from ophooks.templates.references import Reference, Selection

# The IDs of built-in fields whose label is another word.
_LABELS = {"notesplain": "notes", "hostname": "server"}

Pair = tuple[ItemPath, ItemPath | None]  # A path as it was written, and in IDs once it was read.


@dataclass(frozen=True)
class Wanted:
    """A vault, an item or a field. Each part is a title or an ID, and an empty one means all."""

    vault: str
    item: str = ""
    field: str = ""
    section: str = ""

    @classmethod
    def parse(cls, text: str) -> "Wanted":
        if text.startswith("vaults/"):
            path = ItemPath.parse(text)
            return cls(path.vault, path.item)
        parts = text.removesuffix("/").split("/")[2:]
        if not (references.is_full(text) and 0 < len(parts) < 5 and all(parts)):
            raise invalid(
                f"{quoted(text)} is not op://VAULT, op://VAULT/ITEM, "
                "op://VAULT/ITEM/[SECTION/]FIELD or vaults/VAULT/items/ITEM."
            )
        field = [parts[-1].partition("?")[0]] if len(parts) > 2 else []
        return cls(*parts[:2], *field, *parts[2:-1])


def named(name: str, part: str, pairs: set[Pair]) -> set[Pair]:
    """Return the pairs whose vault or item has this title or ID, under any of its names.

    Two tokens can each have a vault of one title, so a title never joins two IDs.
    """
    spelt = {pair: [folded(getattr(path, part)) if path else "" for path in pair] for pair in pairs}
    ids = {held for written, held in spelt.values() if held and folded(name) in (written, held)}
    others = {written for written, held in spelt.values() if held in ids} - {"."}
    names = {folded(name), *ids, *others}
    return {
        pair
        for pair, (written, held) in spelt.items()
        if not name or (held in ids if held else written in names)
    }


def keys_from(wanted: Wanted, at: set[str], source: Source, present: set[str]) -> set[str]:
    """Return those of a Secret's keys that take a wanted value from the items at these paths."""
    recipe = source.recipe or Recipe()
    if source.recipe is None and not isinstance(source, GeneratedSource):
        recipe = Recipe(includes=tuple(map(Selection, source.paths)))
    stored: set[str] = set()
    if isinstance(source, GeneratedSource) and str(source.generator.store) in at:
        generator = source.generator
        stored = {key for key in generator.rules if _may_be(wanted.field, key)}
        derived = generator.keys - {*generator.rules, *generator.given}
        stored |= derived - {*generator.previous_keys.values()} if stored else set()

    def is_read(reference: Reference) -> bool:
        if not reference.paths:
            return reference.label in stored
        among = [each for each in reference.among if str(each.path) in at]
        names = {name for each in among for name in _keys_of(wanted.field, each)}
        is_named = _may_be(wanted.field, reference.field) or folded(reference.field) in names
        is_in_section = _may_be(wanted.section, reference.section or "")
        return is_named and is_in_section and not at.isdisjoint(map(str, reference.paths))

    variables: set[str] = set()

    def takes(template: Template) -> bool:
        used = {part.source.name for part in template.parts if isinstance(part.source, Var)}
        return bool(used & variables) or any(map(is_read, template.references))

    variables.update(name for name, template in recipe.variables.items() if takes(template))
    taken = stored | {key for key, template in recipe.data.items() if takes(template)}
    taken |= {DOCKER_CONFIG} if any(map(takes, recipe.registry.values())) else set()
    for include in (include for include in recipe.includes if str(include.path) in at):
        taken |= _included(wanted.field, include, present - source.named_keys)
    return taken


def _included(field: str, include: Selection, present: set[str]) -> set[str]:
    """Return the key of a field, or else all keys that the item may have given."""
    prefix = (keys.normalise(f"{include.prefix}x") or "x")[:-1]
    given = {key for key in present if key.startswith(prefix)}
    if not field:
        return given
    if not (names := _keys_of(field, include)):
        return set()
    # Fields of one label in several sections have the keys SECTION.LABEL.
    ends = tuple(f".{name.removeprefix(folded(prefix))}" for name in names)
    return {key for key in given if folded(key) in names or folded(key).endswith(ends)} or given


def _keys_of(field: str, selection: Selection) -> set[str]:
    """Return the folded names that a selection gives a field, or none if it excludes it."""
    item = Item(ItemVersion("", "", 0), fields=(Field(field, b""),))
    if not replace(selection, fields=True).narrowed(item).fields:
        return set()
    names = keys.spellings(selection.prefix + selection.renamed(field))
    return set(map(folded, names))


def _may_be(wanted: str, name: str) -> bool:
    """Whether two names may mean one field or section. An empty one means any."""
    pair = [_LABELS.get(text, text) for text in (folded(wanted), folded(name))]
    is_id = [looks_like_id(text) or text.startswith("section_") for text in pair]
    first, second = (re.sub(r"[^a-z0-9]", "", text) for text in pair)
    return not (wanted and name) or first == second or is_id[0] != is_id[1]
