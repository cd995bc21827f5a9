"""Read an ExternalSecret's dataFrom and data: the layers of values, of which a later one wins."""

from collections.abc import Iterator
from dataclasses import dataclass

from ophooks.base.formats import Json
from ophooks.commands.convert import passwords, rewrites, stores
from ophooks.commands.convert.parts import Key, Part
from ophooks.commands.convert.passwords import Password
from ophooks.commands.convert.rewrites import Renaming
from ophooks.commands.convert.stores import Known, Store
from ophooks.onepassword import keys
from ophooks.onepassword.items import ItemPath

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
class WholeItem:
    """An extract, whose keys only the vault knows."""

    at: Part
    path: ItemPath
    renaming: Renaming
    decodes: bool
    has_notes: bool  # The SDK keeps an item's notes apart from its fields.

    def as_entry(self, *, is_written: bool) -> Json:
        """Return the entry of spec.include, or of spec.from if its keys are not written."""
        options = {
            "prefix": self.renaming.prefix,
            "rename": [{"from": old, "to": new} for old, new in self.renaming.replacements],
            "decode": "Base64" if self.decodes else None,
            "exclude": ["notesPlain"] if is_written and not self.has_notes else None,
        }
        path: Json = {Key.of("itemPath", self.at.line): str(self.path)}
        return path | {name: value for name, value in options.items() if value}


@dataclass(frozen=True)
class OneField:
    at: Part
    key: str
    path: ItemPath
    label: str  # From the SDK provider, it may start with a section.
    filters: tuple[str, ...]
    is_label: bool  # It is exactly the label of a field, or of a Document's file.
    may_lack: bool = False


@dataclass(frozen=True)
class Generated:
    at: Part
    key: str
    password: Password


Layer = WholeItem | OneField | Generated


def layers(spec: Part, known: Known, namespace: str) -> Iterator[Layer]:
    def store(entry: Part) -> Store:
        own = entry["sourceRef"]["storeRef"]
        return known.store((own if own else spec["secretStoreRef"]).only("name", "kind"), namespace)

    for entry in spec["dataFrom"].entries():
        entry.only("extract", "find", "rewrite", "sourceRef")
        if entry["find"].is_set:
            raise entry["find"].refused("has no equivalent. Name each item with extract.")
        generator = entry["sourceRef"].only("storeRef", "generatorRef")["generatorRef"]
        if bool(generator) == bool(entry["extract"]):
            raise entry.refused("must have one of extract and a generator.")
        if generator:
            password = passwords.find(generator, known, namespace)
            renamed = [rewrites.of_key(entry["rewrite"], key) for key in password.keys]
            if len(set(renamed)) < len(renamed):
                raise entry["rewrite"].refused("gives two passwords the same key.")
            yield from (Generated(entry, key, password) for key in renamed)
        else:
            yield _extract(entry, store(entry), known)
    for entry in spec["data"].entries():
        entry.only("secretKey", "remoteRef", "sourceRef")["sourceRef"].only("storeRef")
        yield _datum(entry, store(entry), known)


def _extract(entry: Part, store: Store, known: Known) -> Layer:
    remote = _checked(entry["extract"])
    path = known.path(store, remote["key"].required(), remote["key"])
    if not entry["rewrite"]:
        remote["conversionStrategy"].choice("Default")
    if not remote["property"]:
        decodes = remote["decodingStrategy"].choice("None", "Base64") == "Base64"
        renaming = rewrites.of_all_keys(entry["rewrite"])
        return WholeItem(entry, path, renaming, decodes, has_notes=store.provider != stores.SDK)
    label, is_label = _label(remote["property"])
    key = rewrites.of_key(entry["rewrite"], label) if entry["rewrite"] else keys.underscored(label)
    return OneField(entry, key, path, label, _decoding(remote), is_label, may_lack=True)


def _datum(entry: Part, store: Store, known: Known) -> OneField:
    remote, key = _checked(entry["remoteRef"]), entry["secretKey"].required()
    title = remote["key"].required()
    if store.provider is None and "/" in title:
        raise remote["key"].refused(
            "is a title for Connect, and ITEM/FIELD for the SDK. Add the store, or give --provider."
        )
    if store.provider == stores.SDK:
        title, _, label = title.removeprefix("/").partition("/")
        if not (title and label):
            raise remote["key"].refused("must be ITEM/FIELD or ITEM/SECTION/FIELD for this store.")
        if "?" in label:
            raise remote["key"].refused("has a query, for which our bytes may differ.")
        is_label = False
    else:
        label, is_label = _label(remote["property"])
    path = known.path(store, title, remote["key"])
    return OneField(entry, key, path, label, _decoding(remote), is_label)


def _checked(remote: Part) -> Part:
    remote.only(*_REMOTE)["version"].refuse_if_set("is an error with 1Password.")
    remote["nullBytePolicy"].choice("Ignore", "Fail")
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
