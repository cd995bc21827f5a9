"""ESO's Password generator, as the fields of a StringSecret."""

import re
from dataclasses import dataclass

from ophooks.base.formats import Json
from ophooks.base.problems import quoted
from ophooks.commands.convert.parts import Part
from ophooks.commands.convert.stores import Known
from ophooks.resources.generators import MAX_LENGTH

KINDS = ("Password", "ClusterGenerator")

_SYMBOLS = '~!@#$%^&*()_+`-={}|[]\\:"<>?,./'


@dataclass(frozen=True)
class Password:
    keys: tuple[str, ...]
    length: str
    characters: str = ""
    encoding: str = ""

    def as_field(self, key: str) -> Json:
        rule = {"length": self.length, "characters": self.characters, "encoding": self.encoding}
        return {"fieldName": key} | {name: text for name, text in rule.items() if text}


def find(reference: Part, known: Known, namespace: str) -> Password:
    kind = reference.only("apiVersion", "kind", "name")["kind"].required()
    if kind not in KINDS:
        raise reference.refused(f"is a {kind}. Of the generators, only Password has an equivalent.")
    if password := known.find(reference, kind, namespace, _read):
        return password
    name = quoted(reference["name"].text())
    raise reference.refused(f"names the {kind} {name}, which is not in the input. Add its file.")


def _read(manifest: Part) -> Password:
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
        raise spec["length"].refused(f"must be from its digits and symbols up to {MAX_LENGTH}.")
    keys = tuple(one.required() for one in spec["secretKeys"].entries()) or ("password",)
    encoding = spec["encoding"].choice("raw", "base64", "base64url", "base32", "hex")
    if encoding != "raw":
        return Password(keys, f"{length}B", encoding=encoding)
    letters = "a-z" if spec["noUpper"] else "a-zA-Z"
    characters = (letters if digits + symbols < length else "") + ("0-9" if digits else "")
    if symbols:
        characters += _in_safe_order(
            spec.variables.restore(spec["symbolCharacters"].text() or _SYMBOLS)
        )
    return Password(keys, str(length), characters)


def _in_safe_order(symbols: str) -> str:
    """Return each symbol once, with "-" where it makes no range and "$" where Flux ignores it."""
    last = "".join(one for one in "$-" if one in symbols)
    return "".join(dict.fromkeys(re.sub("[$-]", "", symbols))) + last
