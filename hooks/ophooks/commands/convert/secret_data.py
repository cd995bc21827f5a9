"""Express an ExternalSecret's dataFrom and data in our fields: itemPath, from, include and data.

Each entry is read as a layer of values, of which a later one wins.
"""

import re
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from ophooks.base.formats import Json
from ophooks.base.problems import quoted
from ophooks.commands.convert import go_templates, key_rewrites
from ophooks.commands.convert.eso_objects import Manifest, Part, Repository, filled
from ophooks.commands.convert.go_templates import GoTemplate, as_template, is_constant, placeholder
from ophooks.commands.convert.stores import Store, Stores
from ophooks.commands.inputs.variables import may_equal, may_start_with
from ophooks.commands.inputs.yaml_writer import Key
from ophooks.onepassword import keys
from ophooks.onepassword.items import ItemPath
from ophooks.resources.generators import MAX_LENGTH

# What a name in a placeholder, or a part of a reference, cannot have.
_NOT_A_NAME = re.compile(r"[?|${}\n]|^\s|\s$|://")
_NOT_SHORT = re.compile(r"""^[."'`]|^-\s|\s-$""")
_BAD_CHARACTER = "a character that a reference cannot have."
_SYMBOLS = '~!@#$%^&*()_+`-={}|[]\\:"<>?,./'
_DECODINGS = {
    "None": (),
    "Base64": ("base64decode",),
    "Base64URL": ('replace "-" "+"', 'replace "_" "/"', "base64decode"),
}
_STRATEGIES = ("conversionStrategy", "decodingStrategy", "nullBytePolicy")


class WholeItem(NamedTuple):
    """An extract, whose keys only the vault knows."""

    at: Part
    entry: Json  # Of spec.from or spec.include.
    renaming: key_rewrites.Renaming
    excluded: list[str]  # The SDK keeps an item's notes apart from its fields.


class OneField(NamedTuple):
    at: Part
    key: str
    path: ItemPath
    label: str  # From the SDK provider, it may start with a section.
    filters: tuple[str, ...]
    is_label: bool  # It is exactly the label of a field, or of a Document's file.
    may_lack: bool = False  # The item need not have the field.


class Password(NamedTuple):
    at: Part
    key: str
    rule: Json  # The generator's settings, in the terms of a StringSecret's field.


Layer = WholeItem | OneField | Password


def read_layers(spec: Part, stores: Stores) -> Iterator[Layer]:
    def store(entry: Part) -> Store:
        reference = entry["sourceRef"]["storeRef"] or spec["secretStoreRef"]
        return stores.named_by(reference.only("name", "kind"))

    for entry in spec["dataFrom"].entries():
        if entry.only("extract", "find", "rewrite", "sourceRef")["find"].is_set:
            raise entry["find"].refused("has no equivalent. Name each item with extract.")
        generator = entry["sourceRef"].only("storeRef", "generatorRef")["generatorRef"]
        if bool(generator) == bool(entry["extract"]):
            raise entry.refused("must have one of extract and a generator.")
        if generator:
            yield from _passwords(entry, generator, stores.repository)
        else:
            yield _extract(entry, store(entry), stores)
    for entry in spec["data"].entries():
        entry.only("secretKey", "remoteRef", "sourceRef")["sourceRef"].only("storeRef")
        yield _datum(entry, store(entry), stores)


def _extract(entry: Part, store: Store, stores: Stores) -> Layer:
    remote, rewrite = _checked(entry["extract"]), entry["rewrite"]
    path = stores.item_path(store, remote["key"].required(), remote["key"])
    if not rewrite:
        remote["conversionStrategy"].choice("Default")
    if not remote["property"]:
        decodes = remote["decodingStrategy"].choice("None", "Base64") == "Base64"
        renaming = key_rewrites.as_renaming(rewrite)
        stated: Json = {Key("itemPath", entry.line): str(path), "prefix": renaming.prefix}
        stated["rename"] = [{"from": old, "to": new} for old, new in renaming.replacements]
        stated["decode"] = "Base64" if decodes else None
        excluded = ["notesPlain"] if store.provider == "sdk" else []
        return WholeItem(entry, filled(stated), renaming, excluded)
    label, is_label = _label(remote["property"])
    key = key_rewrites.rewrite_key(rewrite, label) if rewrite else keys.underscored(label)
    filters = _DECODINGS[remote["decodingStrategy"].choice(*_DECODINGS)]
    return OneField(entry, key, path, label, filters, is_label, may_lack=True)


def _datum(entry: Part, store: Store, stores: Stores) -> OneField:
    remote, key = _checked(entry["remoteRef"]), entry["secretKey"].required()
    title, is_label = remote["key"].required(), False
    if store.provider is None and "/" in title:
        raise remote["key"].refused(
            "is a title for Connect, and ITEM/FIELD for the SDK. Add the store, or give --provider."
        )
    if store.provider == "sdk":
        title, _, label = title.removeprefix("/").partition("/")
        if not (title and label):
            raise remote["key"].refused("must be ITEM/FIELD or ITEM/SECTION/FIELD for this store.")
        if "?" in label:
            raise remote["key"].refused("has a query, for which our bytes may differ.")
    else:
        label, is_label = _label(remote["property"])
    path = stores.item_path(store, title, remote["key"])
    filters = _DECODINGS[remote["decodingStrategy"].choice(*_DECODINGS)]
    return OneField(entry, key, path, label, filters, is_label)


def _checked(remote: Part) -> Part:
    remote.only("key", "property", "version", "metadataPolicy", *_STRATEGIES)
    remote["version"].refuse_if_set("is not supported for 1Password. Remove it.")
    remote["nullBytePolicy"].choice("Ignore", "Fail")
    if remote["decodingStrategy"].text() == "Auto":
        raise remote["decodingStrategy"].refused(
            "is Auto, which decodes any value that happens to be base64. Write Base64 if the value "
            "in 1Password is encoded, and None if it is not. If an item has both, give each key "
            "its own entry in spec.data."
        )
    return remote


def _label(part: Part) -> tuple[str, bool]:
    """Return the label that a property names, and whether the item's category says where."""
    text = part.text() or "password"
    label = text.partition("/")[2] if text.startswith(("field/", "file/")) else text
    if not label or "/" in label:
        raise part.refused("has a slash, which a name in our templates cannot have.")
    return label, label == text


def _passwords(entry: Part, reference: Part, repository: Repository) -> list[Password]:
    kind = reference.only("apiVersion", "kind", "name")["kind"].required()
    if kind not in ("Password", "ClusterGenerator"):
        raise reference.refused(f"is a {kind}. Of the generators, only Password has an equivalent.")
    if not (generator := repository.find(reference, kind, _read_generator)):
        name = f"the {kind} {quoted(reference['name'].text())}"
        raise reference.refused(f"names {name}, which is not in the input. Add its file.")
    stated, rule = generator
    renamed = [key_rewrites.rewrite_key(entry["rewrite"], key) for key in stated]
    if len(set(renamed)) < len(renamed):
        raise entry["rewrite"].refused("gives two passwords the same key.")
    return [Password(entry, key, rule) for key in renamed]


def _read_generator(manifest: Manifest) -> tuple[list[str], Json]:
    """Return the keys of a Password generator, and their rule."""
    spec = manifest["spec"]
    if manifest.kind == "ClusterGenerator":
        spec["kind"].choice("Password")
        spec = spec["generator"]["passwordSpec"]
    characters = ("digits", "symbols", "symbolCharacters", "noUpper")
    spec.only("length", *characters, "allowRepeat", "encoding", "secretKeys")
    length = spec["length"].number(0) or 24
    digits, symbols = (spec[name].number(length // 4) for name in ("digits", "symbols"))
    if not (0 < length <= MAX_LENGTH and min(digits, symbols, length - digits - symbols) >= 0):
        message = f"must be at least digits + symbols, and at most {MAX_LENGTH}."
        raise spec["length"].refused(message)
    names = [key.required() for key in spec["secretKeys"].entries()] or ["password"]
    encoding = spec["encoding"].choice("raw", "base64", "base64url", "base32", "hex")
    if encoding != "raw":
        return names, {"length": f"{length}B", "encoding": encoding}
    stated = manifest.variables.restore(spec["symbolCharacters"].text() or _SYMBOLS)
    # At the end, "-" makes no range, and "$" starts no variable of Flux's.
    signs = "".join(dict.fromkeys(re.sub("[$-]", "", stated)))
    signs += "".join(sign for sign in "$-" if sign in stated)
    letters = "a-z" if spec["noUpper"].flag() else "a-zA-Z"
    classes = (("0-9", digits), (signs, symbols))
    counts = [{"characters": text, "count": count} for text, count in classes if count]
    return names, filled({"length": str(length), "characters": letters, "mustContain": counts})


class SecretData:
    """The keys of one ExternalSecret: those of its template, and perhaps those of its layers."""

    def __init__(self, layers: list[Layer], texts: dict[Key, Part], *, merges: bool) -> None:
        self._layers, self._merges, self._manifest = layers, merges, layers[0].at.manifest
        self._items = [layer for layer in layers if isinstance(layer, WholeItem)]
        self.generates = any(isinstance(layer, Password) for layer in layers)
        self.reads_items = any(not isinstance(layer, Password) for layer in layers)
        self._vars: dict[str, str] = {}
        self._short_names: set[str] = set()  # Those that are looked up in whole items.
        self._prefixes: dict[str, str] = {}  # For the paths of items that no reference can name.
        self._used: set[Part] = set()  # The entries of data and dataFrom that give a value.
        self._own_path, self._uses_own = self._choose_own_path(), False
        self._data: dict[str, str] = {}
        for layer in layers if merges else ():
            if not isinstance(layer, WholeItem) and layer.key not in texts:
                self._data[Key(layer.key, layer.at.line)] = self._lookup(layer.at, layer.key, False)
        self._data |= {key: self._evaluate(part, key) for key, part in texts.items()}

    def _evaluate(self, part: Part, key: str) -> str:
        return GoTemplate(part, partial(self._lookup, part), self._vars, key).evaluate()

    def fixed_text(self, part: Part) -> str:
        """Return the value of a label or annotation, which for us is no template."""
        if not is_constant(text := self._evaluate(part, "")):
            raise part.refused("is a template, and ophooks puts no value in a Secret's metadata.")
        return text

    def spec(self) -> Json:
        """Return the fields of the spec that decide the data. Warn of entries that give none."""
        for item in self._items:
            item.renaming.check(item.at["rewrite"], None if self._merges else self._short_names)
        if self._merges or self._short_names:
            self._used.update(item.at for item in self._items)
        for entry in (layer.at for layer in self._layers if layer.at not in self._used):
            entry.warn(f"{entry.path} is left out, since no key gets its value.")
        includes = self._items if self._merges else []
        lookups = self._items if self._short_names and not self._own_path else []
        own_key = Key("itemPath", self._items[0].at.line if self._items else 0)
        spec: Json = {
            own_key: self._own_path if self._uses_own else None,
            "from": [item.entry for item in lookups]
            + [{"itemPath": path, "prefix": prefix} for path, prefix in self._prefixes.items()],
            "include": [filled(item.entry | {"exclude": item.excluded}) for item in includes],
        }
        if any(name.startswith(tuple(self._prefixes.values())) for name in self._short_names):
            raise self._manifest.refused(f"An item's title has {_BAD_CHARACTER}")
        if not self._data and [len(entry) for entry in spec["include"]] == [1]:
            spec = spec["include"][0]
        spec["lookup"] = "Exact" if self.reads_items else None
        if not self.generates:
            return spec | {"vars": _written(self._vars, {}), "data": _written(self._data, {})}
        if includes:
            raise includes[0].at.refused("writes a whole item, which a generator cannot.")
        return {"fields": None} | spec | self._as_generator()

    def _choose_own_path(self) -> str | None:
        """Return the item for spec.itemPath, if short names need no other."""
        if self.generates or len(self._items) > 1:
            return None
        if self._items:
            entry = self._items[0].entry
            return None if entry.keys() & {"decode", "rename"} else entry["itemPath"]
        fields = [layer for layer in self._layers if isinstance(layer, OneField)]
        paths = {field.path for field in fields}
        return str(*paths) if len(paths) == 1 and all(map(_is_short, fields)) else None

    def _lookup(self, reader: Part, name: str, may_lack: bool) -> str:
        """Return the value of one of ESO's keys: that of the last layer that has it."""
        reader.spend(len(self._layers))
        needs, default = f"needs {quoted(name)}", ('default ""',) if may_lack else ()
        rival: WholeItem | None = None  # A later whole item that may have the key too.
        for index, layer in reversed(list(enumerate(self._layers))):
            if isinstance(layer, WholeItem):
                rival = layer if may_start_with(name, layer.renaming.prefix) else rival
            elif may_equal(layer.key, name):
                if rival:
                    cause = f"whether {rival.at.path} has it too. Put that before {layer.at.path}"
                    raise reader.refused(f"{needs}, whose value depends on {cause}.")
                if layer.key != name:
                    raise reader.refused(f"{needs}, whose value depends on a variable.")
                self._used.add(layer.at)
                if isinstance(layer, Password):  # Its name is chosen once all keys are known.
                    return placeholder(f"#{index}")
                filters = (*(default if layer.may_lack else ()), *layer.filters)
                return placeholder(self._source_name(layer), *filters)
        if rival is None:
            if may_lack:
                return ""
            raise reader.refused(f"{needs}, which nothing in data or dataFrom gives.")
        if self._own_path:
            if not name.startswith(rival.renaming.prefix):
                raise reader.refused(f"{needs}, whose prefix depends on a variable.")
            name, self._uses_own = name.removeprefix(rival.renaming.prefix), True
        if not re.fullmatch(r"[\w-][\w.-]*", name):
            raise reader.refused(f"needs {quoted(name)}, which is no name in our templates.")
        self._short_names.add(name)
        return placeholder(name, *default)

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
        names, fields, texts = {}, [], dict(self._data)
        all_texts = "".join((*texts.values(), *self._vars.values()))
        used = {source for source, *_ in go_templates.split(all_texts)[1]}
        for index, layer in enumerate(self._layers):
            if isinstance(layer, Password) and (source := f"#{index}") in used:
                holders = [key for key, text in texts.items() if text == placeholder(source)]
                if not holders:
                    raise layer.at.refused(
                        "makes a password that no key holds by itself, so it could not be kept. "
                        f"Add a key for {quoted(layer.key)} to the template."
                    )
                names[source] = name = layer.key if layer.key in holders else holders[0]
                fields.append({"fieldName": name} | layer.rule)
                del texts[name]
        if clashes := sorted(self._short_names & set(names.values())):
            message = f"{quoted(clashes[0])} would name both a password and a field."
            raise self._manifest.refused(message)
        templates = _written(texts, names)
        # A key of data would hide a field of the same name from the templates.
        plain = (key for key, text in texts.items() if templates[key] == text)
        data = {key: templates.pop(key) for key in plain if key not in self._short_names}
        spec_vars = _written(self._vars, names)
        return {"fields": fields, "vars": spec_vars, "data": data, "templates": templates}


def _is_short(field: OneField) -> bool:
    return field.is_label and not _NOT_SHORT.search(field.label)


def _written(texts: dict[str, str], names: dict[str, str]) -> dict[str, str]:
    return {key: as_template(text, names) for key, text in texts.items()}
