"""Put a Secret's keys together from whole items, templates and a registry login."""

import base64
import contextlib
import hashlib
import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from ophooks.base import expiry, formats, work
from ophooks.base.metadata_keys import IGNORE_TAG
from ophooks.base.problems import Note, Problem, Reason, quoted
from ophooks.kube import secret_rules
from ophooks.onepassword import keys
from ophooks.onepassword.items import File, Item, ItemPath
from ophooks.onepassword.keys import NEW_SECRET, HeldKeys
from ophooks.onepassword.values import ResolvedData
from ophooks.templates.fields import Fields, in_format, value_among
from ophooks.templates.filters import NEEDS, is_hashed
from ophooks.templates.placeholders import Placeholder, Template, Var
from ophooks.templates.references import Reference, Selection

MAX_ITEMS = 100
MAX_HASHES = 16  # They take a second, at the first sync after a change.
MAX_FILTERED_BYTES = 8 * secret_rules.MAX_DATA_BYTES

DOCKER_CONFIG = ".dockerconfigjson"

# What spec.data and spec.registry can take of the values without a filter.
_UNFILTERED_BYTES = 2 * secret_rules.MAX_DATA_BYTES
# A hook's own thread filters this much, in a few milliseconds. Each step counts as some bytes.
_QUICK_BYTES, _STEP_BYTES = 128 * 1024, 128


class _Slow(Exception):
    """The templates need a new hash, or filter more than _QUICK_BYTES."""


@dataclass(frozen=True)
class Recipe:
    """What makes a Secret's keys. Data wins, then the registry, then the last include."""

    includes: tuple[Selection, ...] = ()
    registry: Mapping[str, Template] = field(default_factory=dict)
    data: Mapping[str, Template] = field(default_factory=dict)
    variables: Mapping[str, Template] = field(default_factory=dict)  # Each after those it uses.
    lookups: tuple[Selection, ...] = ()  # spec.from. All are read, whether used or not.
    is_exact: bool = False  # spec.lookup, under which an empty value is a value.

    @property
    def templates(self) -> list[Template]:
        return [*self.variables.values(), *self.registry.values(), *self.data.values()]

    @property
    def references(self) -> list[Reference]:
        return [reference for template in self.templates for reference in template.references]

    @property
    def paths(self) -> tuple[ItemPath, ...]:
        listed = (selection.path for selection in (*self.includes, *self.lookups))
        named = (path for reference in self.references for path in reference.paths)
        return tuple(dict.fromkeys([*listed, *named]))

    @property
    def hashes(self) -> int:
        parts = (part for template in self.templates for part in template.parts)
        return sum(step.name == "bcrypt" for part in parts for step in part.filters)

    @property
    def named_keys(self) -> set[str]:
        return {*self.data, *([DOCKER_CONFIG] if self.registry else [])}


class Budget:
    """Limits the bytes that filters read and vars hold. A Secret's size limit covers neither."""

    def __init__(self, spare: int = 0) -> None:
        self._left = MAX_FILTERED_BYTES + spare

    def spend(self, value: bytes) -> bytes:
        self._left -= len(value)
        if self._left < 0:
            limit = f"{MAX_FILTERED_BYTES} bytes in all"
            raise Problem(Reason.TOO_LARGE, f"The filters and vars of one Secret may use {limit}.")
        return value


class ItemValues:
    """The values of the items that one Secret draws on, as its templates ask for them."""

    def __init__(
        self,
        items: Mapping[ItemPath, Item],
        read_file: Callable[[Item, File], bytes],
        *,
        allow_empty: bool,
        held: HeldKeys = NEW_SECRET,
    ) -> None:
        # Two spellings of one item get its newest version, so that they cannot mix versions.
        by_age = sorted(items.values(), key=lambda item: item.ref.version)
        newest = {item.ref.path: item for item in by_age}
        self.items = {path: newest[item.ref.path] for path, item in items.items()}
        self.allow_empty = allow_empty
        self._read_file, self._held = read_file, held
        self._fields: dict[Selection, Fields] = {}
        self._values: dict[Reference, bytes] = {}
        self._budget = Budget(_UNFILTERED_BYTES)

    def all_keys(self, selection: Selection) -> ResolvedData:
        """Return every key that an item gives, with the selection's options but not its prefix."""
        item = self.items[selection.path]
        spell = keys.with_underscores if selection.underscores else keys.normalise
        selected = keys.item_data(
            selection.narrowed(item),
            partial(self._read_file, item),
            allow_empty=self.allow_empty or selection.keeps_empty,
            spell=lambda label: spell(selection.renamed(label)),
            held=replace(self._held, prefix=selection.prefix),
        )
        data = {key: selection.decoded(key, value) for key, value in selected.data.items()}
        return replace(selected, data=data)

    def value(self, reference: Reference) -> bytes:
        """Return the value of a reference that leads to an item."""
        if reference not in self._values:
            self._values[reference] = (
                self._fields_of(Selection(reference.path)).value_of(reference)
                if reference.path
                else value_among(reference, self._fields_of)
            )
            self._budget.spend(self._values[reference])
        return self._values[reference]

    def with_versions(self, values: ResolvedData) -> ResolvedData:
        """Return the values with the items that they came from."""
        items = self.items.items()
        return replace(
            values,
            items={path: item.ref for path, item in items},
            ignored=frozenset(path for path, item in items if IGNORE_TAG in item.tags),
            blank=frozenset(path for path, item in items if item.is_blank),
            expires=expiry.of_fields(
                (str(path), name, entry.value)
                for path, item in items
                for entry in item.fields
                for name in (entry.id, entry.label)
            ),
        )

    def _fields_of(self, selection: Selection) -> Fields:
        if selection not in self._fields:
            item = self.items[selection.path]
            read = partial(self._read_file, item)
            self._fields[selection] = Fields(selection, item, read, allow_empty=self.allow_empty)
        return self._fields[selection]


@dataclass
class Renderer:
    """Renders the templates of one Secret, which share their vars and a budget."""

    resolve: Callable[[Reference], bytes]
    allow_empty: bool
    address: str
    quick_bytes: float = math.inf  # With a limit, it raises _Slow beyond it, and for a new hash.
    budget: Budget = field(default_factory=Budget)
    variables: dict[str, bytes] = field(default_factory=dict, repr=False)

    def keys(self, recipe: Recipe) -> dict[str, bytes]:
        """Return the keys that a recipe's templates make."""
        for name, template in recipe.variables.items():
            self.define(name, template)
        registry = self._render_all(recipe.registry)
        login = {DOCKER_CONFIG: _docker_config(registry)} if registry else {}
        return login | self._render_all(recipe.data)

    def define(self, name: str, template: Template) -> None:
        self.variables[name] = self.budget.spend(self.render(f"${name}", template))

    def render(self, key: str, template: Template) -> bytes:
        text, hashes = bytearray(), 0
        for part in template.parts:
            # Each hash gets a salt of its own, so that equal passwords do not show as equal.
            hashes += any(step.name == "bcrypt" for step in part.filters)
            text += self._filtered(part, f"{self.address}/{key}/{hashes}")
            secret_rules.check_data_size(len(text))
        return bytes(text)

    def _render_all(self, templates: Mapping[str, Template]) -> dict[str, bytes]:
        values, size = {}, 0
        for key, template in templates.items():
            values[key] = self.render(key, template)
            secret_rules.check_data_size(size := size + len(values[key]))
        return values

    def _filtered(self, part: Placeholder, place: str) -> bytes:
        """Return a placeholder's value after its filters. `place` is for bcrypt's salt."""
        if isinstance(part.source, bytes):
            given, what = part.source, "a quoted text"
        elif isinstance(part.source, Var):
            given, what = self.variables[part.source.name], f"the value of ${part.source.name}"
        else:
            given, what = self.resolve(part.source), f"the value of {quoted(part.source.label)}"
        value, names = given, [step.name for step in part.filters]
        for index, step in enumerate(part.filters):
            if not value and step.name != "default" and "default" in names[index:]:
                continue  # Or a missing password would become the hash of an empty one.
            self.budget.spend(value)
            self.quick_bytes -= len(value) + _STEP_BYTES
            is_new_hash = step.name == "bcrypt" and not is_hashed(value, place)
            if self.quick_bytes < 0 or (is_new_hash and self.quick_bytes < math.inf):
                raise _Slow
            try:
                value = step.apply(value, place)
            except ValueError:
                message = f"The filter {step.name} needs {NEEDS[step.name]}, which {what} is not."
                raise Problem(Reason.INVALID_VALUE, message) from None
            secret_rules.check_data_size(len(value))
        may_be_empty = self.allow_empty or part.has_default or isinstance(part.source, bytes)
        if given and not (value or may_be_empty):
            raise Problem(Reason.INVALID_VALUE, f"The filters leave nothing of {what}.")
        return value


def compose(
    recipe: Recipe | None,
    items: ItemValues,
    address: str,
    generated: Mapping[str, bytes] | None = None,
) -> ResolvedData:
    """Return all keys of the recipe, or of the one item if there is none. Raise if any fails.

    `address` is the Secret's. `generated` has the values that a generator's templates may use.
    """
    if recipe is None:
        return items.all_keys(Selection(next(iter(items.items))))

    def resolve(reference: Reference) -> bytes:
        if generated is None or reference.paths:
            return items.value(reference)
        return in_format(reference, generated[reference.label])

    data: dict[str, bytes] = {}
    notes: dict[str, Note] = {}
    sections: set[str] = set()
    for include in recipe.includes:
        included = items.all_keys(include)
        for key, value in included.data.items():
            data[keys.normalise(include.prefix + key) or key] = value
        sections.update(included.key_sections or ())
        # A status has room for one condition of each type.
        notes = {note.topic: note for note in included.notes} | notes
        secret_rules.check_data_size(sum(map(len, data.values())))

    data |= _rendered(recipe, resolve, items.allow_empty or recipe.is_exact, address)
    key_sections = tuple(sorted(sections)) if recipe.includes else None
    return ResolvedData(data, notes=tuple(notes.values()), key_sections=key_sections)


def _rendered(
    recipe: Recipe, resolve: Callable[[Reference], bytes], allow_empty: bool, address: str
) -> dict[str, bytes]:
    """Return the keys that the templates make. If that is slow, it waits for its turn."""
    with contextlib.suppress(_Slow):
        return Renderer(resolve, allow_empty, address, _QUICK_BYTES).keys(recipe)
    values = {reference: resolve(reference) for reference in recipe.references}
    numbered = {str(number): value for number, value in enumerate(values.values())}
    inputs = formats.framed(f"{address} {hash(tuple(recipe.templates))}", numbered)
    parts = [part.source for template in recipe.templates for part in template.parts]
    size = len(inputs) + sum(len(part) if isinstance(part, bytes) else 512 for part in parts)
    render = partial(Renderer(values.__getitem__, allow_empty, address).keys, recipe)
    return work.run(hashlib.sha256(inputs).digest(), render, size)


def _docker_config(values: dict[str, bytes]) -> bytes:
    try:
        login = {name: value.decode() for name, value in values.items()}
    except UnicodeDecodeError:
        raise Problem(Reason.INVALID_VALUE, "The values of spec.registry must be text.") from None
    login["auth"] = base64.b64encode(values["username"] + b":" + values["password"]).decode()
    config = {"auths": {login.pop("server"): login}}
    return json.dumps(config, separators=(",", ":"), sort_keys=True).encode()
