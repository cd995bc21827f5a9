"""Read an ExternalSecret's dataFrom and data as layers of values, of which a later one wins."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from ophooks.base.formats import Json
from ophooks.base.problems import quoted
from ophooks.commands.convert import key_rewrites
from ophooks.commands.convert.eso_objects import Part, filled
from ophooks.commands.convert.inventory import Inventory, Store
from ophooks.commands.convert.key_rewrites import Renaming
from ophooks.commands.inputs.yaml_writer import Key
from ophooks.onepassword import keys
from ophooks.onepassword.items import ItemPath
from ophooks.resources.generators import MAX_LENGTH

_SYMBOLS = '~!@#$%^&*()_+`-={}|[]\\:"<>?,./'
_DECODINGS = {
    "None": (),
    "Base64": ("base64decode",),
    "Base64URL": ('replace "-" "+"', 'replace "_" "/"', "base64decode"),
}
_REMOTE = (
    *("key", "property", "version", "metadataPolicy"),
    *("conversionStrategy", "decodingStrategy", "nullBytePolicy"),
)


@dataclass(frozen=True)
class Password:
    """The settings of a Password generator, in the terms of a StringSecret's field."""

    keys: tuple[str, ...]
    length: str
    characters: str = ""
    encoding: str = ""
    counts: tuple[tuple[str, int], ...] = ()  # How many it has of its digits, and of its symbols.

    def as_field(self, key: str) -> Json:
        rule = {"length": self.length, "characters": self.characters, "encoding": self.encoding}
        counts = [{"characters": text, "count": count} for text, count in self.counts if count]
        return {"fieldName": key} | filled(rule | {"mustContain": counts})


@dataclass(frozen=True)
class WholeItem:
    """An extract, whose keys only the vault knows."""

    at: Part
    path: ItemPath
    renaming: Renaming
    decodes: bool
    has_notes: bool  # The SDK keeps an item's notes apart from its fields.

    def as_entry(self, *, is_written: bool) -> Json:
        """Return the entry of spec.include, or of spec.from if its keys are not written."""
        entry: Json = {
            Key("itemPath", self.at.line): str(self.path),
            "prefix": self.renaming.prefix,
            "rename": [{"from": old, "to": new} for old, new in self.renaming.replacements],
            "decode": "Base64" if self.decodes else None,
            "exclude": ["notesPlain"] if is_written and not self.has_notes else None,
        }
        return filled(entry)


@dataclass(frozen=True)
class OneField:
    at: Part
    key: str
    path: ItemPath
    label: str  # From the SDK provider, it may start with a section.
    filters: tuple[str, ...]
    is_label: bool  # It is exactly the label of a field, or of a Document's file.
    may_lack: bool = False  # The item need not have the field.


@dataclass(frozen=True)
class Generated:
    at: Part
    key: str
    password: Password


Layer = WholeItem | OneField | Generated


def read_layers(spec: Part, inventory: Inventory, namespace: str) -> Iterator[Layer]:
    def store(entry: Part) -> Store:
        reference = entry["sourceRef"]["storeRef"] or spec["secretStoreRef"]
        return inventory.store(reference.only("name", "kind"), namespace)

    for entry in spec["dataFrom"].entries():
        entry.only("extract", "find", "rewrite", "sourceRef")
        if entry["find"].is_set:
            raise entry["find"].refused("has no equivalent. Name each item with extract.")
        generator = entry["sourceRef"].only("storeRef", "generatorRef")["generatorRef"]
        if bool(generator) == bool(entry["extract"]):
            raise entry.refused("must have one of extract and a generator.")
        if generator:
            password = _find_password(generator, inventory, namespace)
            with (rewrite := entry["rewrite"]).as_subject():
                renamed = [key_rewrites.rewrite_key(rewrite, key) for key in password.keys]
            if len(set(renamed)) < len(renamed):
                raise rewrite.refused("gives two passwords the same key.")
            yield from (Generated(entry, key, password) for key in renamed)
        else:
            yield _extract(entry, store(entry), inventory)
    for entry in spec["data"].entries():
        entry.only("secretKey", "remoteRef", "sourceRef")["sourceRef"].only("storeRef")
        yield _datum(entry, store(entry), inventory)


def _extract(entry: Part, store: Store, inventory: Inventory) -> Layer:
    remote, rewrite = _checked(entry["extract"]), entry["rewrite"]
    path = inventory.item_path(store, remote["key"].required(), remote["key"])
    if not rewrite:
        remote["conversionStrategy"].choice("Default")
    if not remote["property"]:
        decodes = remote["decodingStrategy"].choice("None", "Base64") == "Base64"
        with rewrite.as_subject():
            renaming = key_rewrites.as_renaming(rewrite)
        return WholeItem(entry, path, renaming, decodes, has_notes=store.provider != "sdk")
    label, is_label = _label(remote["property"])
    with rewrite.as_subject():
        key = key_rewrites.rewrite_key(rewrite, label) if rewrite else keys.underscored(label)
    return OneField(entry, key, path, label, _decoding(remote), is_label, may_lack=True)


def _datum(entry: Part, store: Store, inventory: Inventory) -> OneField:
    remote, key = _checked(entry["remoteRef"]), entry["secretKey"].required()
    title = remote["key"].required()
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
        is_label = False
    else:
        label, is_label = _label(remote["property"])
    path = inventory.item_path(store, title, remote["key"])
    return OneField(entry, key, path, label, _decoding(remote), is_label)


def _checked(remote: Part) -> Part:
    remote.only(*_REMOTE)["version"].refuse_if_set("is not supported for 1Password. Remove it.")
    remote["nullBytePolicy"].choice("Ignore", "Fail")
    if remote["decodingStrategy"].text() == "Auto":
        raise remote["decodingStrategy"].refused(
            "is Auto, which decodes any value that happens to be base64. Write Base64 if the value "
            "in 1Password is encoded, and None if it is not. If an item has both, give each key "
            "its own entry in spec.data."
        )
    return remote


def _decoding(remote: Part) -> tuple[str, ...]:
    return _DECODINGS[remote["decodingStrategy"].choice(*_DECODINGS)]


def _label(part: Part) -> tuple[str, bool]:
    """Return the label that a property names, and whether the item's category says where."""
    text = part.text() or "password"
    label = text.partition("/")[2] if text.startswith(("field/", "file/")) else text
    if not label or "/" in label:
        raise part.refused("has a slash, which a name in our templates cannot have.")
    return label, label == text


def _find_password(reference: Part, inventory: Inventory, namespace: str) -> Password:
    kind = reference.only("apiVersion", "kind", "name")["kind"].required()
    if kind not in ("Password", "ClusterGenerator"):
        raise reference.refused(f"is a {kind}. Of the generators, only Password has an equivalent.")
    if password := inventory.find(reference, kind, namespace, _read_password):
        return password
    name = quoted(reference["name"].text())
    raise reference.refused(f"names the {kind} {name}, which is not in the input. Add its file.")


def _read_password(manifest: Part) -> Password:
    spec = manifest["spec"]
    if manifest["kind"].text() == "ClusterGenerator":
        spec["kind"].choice("Password")
        spec = spec["generator"]["passwordSpec"]
    spec.only(
        *("length", "digits", "symbols", "symbolCharacters"),
        *("noUpper", "allowRepeat", "encoding", "secretKeys"),
    )
    length = spec["length"].number(0) or 24
    digits, symbols = (spec[name].number(length // 4) for name in ("digits", "symbols"))
    if not (0 < length <= MAX_LENGTH and min(digits, symbols, length - digits - symbols) >= 0):
        raise spec["length"].refused(
            f"must be at least digits + symbols, and at most {MAX_LENGTH}."
        )
    keys = tuple(key.required() for key in spec["secretKeys"].entries()) or ("password",)
    encoding = spec["encoding"].choice("raw", "base64", "base64url", "base32", "hex")
    if encoding != "raw":
        return Password(keys, f"{length}B", encoding=encoding)
    stated = spec.variables.restore(spec["symbolCharacters"].text() or _SYMBOLS)
    # At the end, "-" makes no range, and "$" starts no variable of Flux's.
    signs = "".join(dict.fromkeys(re.sub("[$-]", "", stated)))
    signs += "".join(sign for sign in "$-" if sign in stated)
    letters = "a-z" if spec["noUpper"].flag() else "a-zA-Z"
    return Password(keys, str(length), letters, counts=(("0-9", digits), (signs, symbols)))
