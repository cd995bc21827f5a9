"""Express where each key of the Secret comes from in our fields: itemPath, from, include, data."""

import re

from ophooks.base.formats import Json
from ophooks.base.problems import quoted
from ophooks.commands.convert import go_templates
from ophooks.commands.convert.eso_objects import Part, template_error
from ophooks.commands.convert.go_templates import Slot, Text, Vars
from ophooks.commands.convert.sources import Generated, Layer, OneField, WholeItem
from ophooks.commands.diagnostics import DiagnosticError
from ophooks.commands.inputs.variables import may_equal, may_start_with
from ophooks.commands.inputs.yaml_writer import Key

# What a name in a placeholder, or a part of a reference, cannot have.
_NOT_A_NAME = re.compile(r"[?|${}\n]|^\s|\s$|://")
_NOT_SHORT = re.compile(r"""^[."'`]|^-\s|\s-$""")
_BAD_CHARACTER = "a character that a reference cannot have."


class SecretData:
    """The keys of one ExternalSecret: those of its template, and perhaps those of its layers."""

    def __init__(
        self, layers: list[Layer], stated: dict[Key, Part], *, writes_layers: bool
    ) -> None:
        self._layers = layers
        self._items = [layer for layer in layers if isinstance(layer, WholeItem)]
        self.generates = any(isinstance(layer, Generated) for layer in layers)
        self.reads_items = any(not isinstance(layer, Generated) for layer in layers)
        self._budget = layers[0].at.budget
        self._vars = Vars(self._budget)
        self._short_names: set[str] = set()  # Those that are looked up in whole items.
        self._prefixes: dict[str, str] = {}  # For the paths of items that no reference can name.
        self._read: set[int] = set()  # The index of each field or password that gives a value.
        self._own_path = self._choose_own_path()
        self._uses_own = False
        self._writes_layers = writes_layers
        self._data: dict[str, Text] = {}
        for layer in layers if self._writes_layers else ():
            if not isinstance(layer, WholeItem) and layer.key not in stated:
                with layer.at.as_subject():
                    self._data[Key(layer.key, layer.at.line)] = self._lookup(layer.key, False)
        self._data |= {key: self._evaluate(key, part) for key, part in stated.items()}

    def unused(self) -> list[Part]:
        """Return the entries of data and dataFrom of which nothing is left in the result."""
        has_items = self._writes_layers or bool(self._short_names)
        used = {
            layer.at.path
            for index, layer in enumerate(self._layers)
            if (has_items if isinstance(layer, WholeItem) else index in self._read)
        }
        return [layer.at for layer in self._layers if layer.at.path not in used]

    def fixed_text(self, part: Part) -> str:
        """Return the value of a label or annotation, which for us is no template."""
        text = go_templates.constant(self._evaluate("", part))
        if text is None:
            raise part.refused("is a template, and ophooks puts no value in a Secret's metadata.")
        return text

    def spec(self) -> Json:
        """Return the fields of the spec that decide the data."""
        for item in self._items:
            read = None if self._writes_layers else self._short_names
            item.renaming.check(item.at["rewrite"], read)
        includes = self._items if self._writes_layers else []
        lookups = self._items if self._short_names and not self._own_path else []
        own_key = Key("itemPath", self._items[0].at.line if self._items else 0)
        spec: Json = {
            own_key: self._own_path if self._uses_own else None,
            "from": [item.as_entry(is_written=False) for item in lookups]
            + [{"itemPath": path, "prefix": prefix} for path, prefix in self._prefixes.items()],
            "include": [item.as_entry(is_written=True) for item in includes],
        }
        if any(name.startswith(tuple(self._prefixes.values())) for name in self._short_names):
            raise DiagnosticError(None, f"An item's title has {_BAD_CHARACTER}")
        if not self._data and [len(entry) for entry in spec["include"]] == [1]:
            spec = spec["include"][0]
        if self.reads_items:
            spec["lookup"] = "Exact"
        if self.generates:
            if includes:
                raise includes[0].at.refused("writes a whole item, which a generator cannot.")
            return {"fields": None} | spec | self._as_generator()
        return spec | {"vars": _written(self._vars.texts), "data": _written(self._data)}

    def _choose_own_path(self) -> str | None:
        """Return the item for spec.itemPath, if short names need no other."""
        if self.generates or len(self._items) > 1:
            return None
        if self._items:
            (item,) = self._items
            return None if item.decodes or item.renaming.replacements else str(item.path)
        fields = [layer for layer in self._layers if isinstance(layer, OneField)]
        paths = {field.path for field in fields}
        return str(*paths) if len(paths) == 1 and all(map(_is_short, fields)) else None

    def _evaluate(self, key: str, part: Part) -> Text:
        self._vars.key = key
        with part.as_subject():
            return go_templates.evaluate(part.text(), self._lookup, self._vars)

    def _lookup(self, name: str, may_lack: bool) -> Text:
        """Return the value of one of ESO's keys: that of the last layer that has it."""
        self._budget.spend(len(self._layers))
        default = ('default ""',) if may_lack else ()
        rival: WholeItem | None = None  # A later whole item that may have the key too.
        for index, layer in reversed(list(enumerate(self._layers))):
            if isinstance(layer, WholeItem):
                rival = layer if may_start_with(name, layer.renaming.prefix) else rival
            elif may_equal(layer.key, name):
                if rival or layer.key != name:
                    cause = f"whether {rival.at.path} has it too" if rival else "a variable"
                    advice = f" Put that before {layer.at.path}." if rival else ""
                    raise template_error(
                        f"needs {quoted(name)}, whose value depends on {cause}.{advice}"
                    )
                self._read.add(index)
                if isinstance(layer, Generated):  # Its name is chosen once all keys are known.
                    return (Slot(f"#{index}"),)
                filters = (*(default if layer.may_lack else ()), *layer.filters)
                return (Slot(self._source_name(layer), filters),)
        if rival is None:
            if may_lack:
                return ()
            raise template_error(f"needs {quoted(name)}, which nothing in data or dataFrom gives.")
        if self._own_path:
            if not name.startswith(rival.renaming.prefix):
                raise template_error(f"needs {quoted(name)}, whose prefix depends on a variable.")
            name, self._uses_own = name.removeprefix(rival.renaming.prefix), True
        if not re.fullmatch(r"[\w-][\w.-]*", name):
            raise template_error(f"needs {quoted(name)}, which is no name in our templates.")
        self._short_names.add(name)
        return (Slot(name, default),)

    def _source_name(self, field: OneField) -> str:
        """Return what a placeholder calls a field: a label, a reference, or a prefixed label."""
        if _NOT_A_NAME.search(field.label):
            raise field.at.refused(f"names a field with {_BAD_CHARACTER}")
        if self._own_path == str(field.path) and _is_short(field):
            self._uses_own = True
            return field.label
        vault, title = field.path.vault, field.path.item
        if not any("/" in name or _NOT_A_NAME.search(name) for name in (vault, title)):
            return f"op://{vault}/{title}/{field.label}"
        prefix = "_".join(re.findall("[A-Za-z0-9]+", title)) + "."
        prefix = self._prefixes.setdefault(str(field.path), prefix)
        if not field.is_label or list(self._prefixes.values()).count(prefix) > 1 or prefix == ".":
            raise field.at.refused(f"names an item with {_BAD_CHARACTER}")
        return prefix + field.label

    def _as_generator(self) -> Json:
        """Return a StringSecret's fields, each named after its key so that a takeover keeps it."""
        names: dict[str, str] = {}
        fields = []
        all_texts = *self._data.values(), *self._vars.texts.values()
        used = {part.source for text in all_texts for part in text if isinstance(part, Slot)}
        for index, layer in enumerate(self._layers):
            if isinstance(layer, Generated) and f"#{index}" in used:
                holders = [key for key, text in self._data.items() if text == (Slot(f"#{index}"),)]
                if not holders:
                    raise layer.at.refused(
                        "makes a password that no key holds by itself, so it could not be kept. "
                        f"Add a key for {quoted(layer.key)} to the template."
                    )
                name = layer.key if layer.key in holders else holders[0]
                names[f"#{index}"] = name
                fields.append(layer.password.as_field(name))

        def named(text: Text) -> Text:
            return tuple(
                Slot(names.get(part.source, part.source), part.filters)
                if isinstance(part, Slot)
                else part
                for part in text
            )

        if clashes := sorted(self._short_names & set(names.values())):
            message = f"{quoted(clashes[0])} would name both a password and a field."
            raise DiagnosticError(None, message)
        texts = {key: named(text) for key, text in self._data.items() if key not in names.values()}
        # A key of data would hide a field of the same name from the templates.
        plain = {
            key: literal
            for key, text in texts.items()
            if (literal := go_templates.constant(text)) is not None
            and key not in self._short_names
            and go_templates.as_template(text) == literal
        }
        return {
            "fields": fields,
            "vars": _written({name: named(text) for name, text in self._vars.texts.items()}),
            "data": plain,
            "templates": _written({key: text for key, text in texts.items() if key not in plain}),
        }


def _is_short(field: OneField) -> bool:
    return field.is_label and not _NOT_SHORT.search(field.label)


def _written(texts: dict[str, Text]) -> dict[str, str]:
    return {key: go_templates.as_template(text) for key, text in texts.items()}
