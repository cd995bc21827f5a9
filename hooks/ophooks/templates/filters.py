"""The fixed list of filters that a template may put a value through.

A filter that Go's templates have too gives the same bytes as it does there, and so as in Helm.
"""

import base64
import hashlib
import hmac
import json
import re
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from urllib.parse import quote

from cachetools import LRUCache, cached

from ophooks.base.problems import did_you_mean, invalid, quoted
from ophooks.kube import secret_rules

MAX_INDENT = 64
MAX_PASSWORD_BYTES = 72  # All that bcrypt reads.
QUOTED_TEXT = r'"(?:[^"\\]|\\.)*+"'

_NAME = re.compile(r"""[^\s"'`]*""")
_INDENT = re.compile(r"indent\s+([0-9]{1,2})")
# JSON allows these in a string, and YAML refuses them or takes them for line breaks.
_NOT_IN_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
# For each filter that takes quoted texts: how many, and an example.
_WITH_TEXTS = {"default": (1, 'default "text"'), "replace": (2, 'replace "old" "new"')}

# What the filters that can refuse a value need.
NEEDS = {
    "base64decode": "base64",
    "bcrypt": f"a password of 1 to {MAX_PASSWORD_BYTES} bytes with no zero byte",
    **dict.fromkeys(("json", "lower", "upper"), "UTF-8 text"),
}

# The names that Helm and External Secrets have for our filters, to suggest ours.
_ELSEWHERE = {
    "b64enc": "base64",
    "b64dec": "base64decode",
    "htpasswd": "bcrypt",
    "sha256sum": "sha256",
    "toJson": "json",
    "urlquery": "urlencode",
}

_EN_QUAD_TO_HAIR_SPACE = "".join(map(chr, range(0x2000, 0x200B)))
_SPACES = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + _EN_QUAD_TO_HAIR_SPACE
_ESCAPES = dict(zip('\a\b\f\n\r\t\v\\"', 'abfnrtv\\"', strict=True))
_STRAY_BYTES = range(0xDC80, 0xDD00)  # As `_text` gives what is not UTF-8.
_HTML_ESCAPES = {ord(char): f"\\u{ord(char):04x}" for char in "<>&\u2028\u2029"}
_HTML_ESCAPES |= dict.fromkeys(_STRAY_BYTES, "\\ufffd")

# Of bcrypt's equivalent prefixes, every reader knows this one. Changing it, the cost or
# the salt would rewrite every Secret that has a hash.
_BCRYPT_PREFIX = b"$2a$10$"
_LETTERS = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"
_TO_BCRYPT_ALPHABET = bytes.maketrans(_LETTERS + b"+/", b"./" + _LETTERS)
_hashes: LRUCache[bytes, bytes] = LRUCache(10_000)  # About 3 MB.


def _json(value: bytes) -> bytes:
    text = json.dumps(value.decode(), ensure_ascii=False)
    return _NOT_IN_YAML.sub(lambda match: f"\\u{ord(match[0]):04x}", text).encode()


def _html_json(value: bytes) -> bytes:
    return json.dumps(_text(value), ensure_ascii=False).translate(_HTML_ESCAPES).encode()


def base64_decoded(value: bytes) -> bytes:
    return base64.b64decode(b"".join(value.split()), validate=True)


def unquoted(text: str) -> bytes:
    try:
        return str(json.loads(text, strict=False)).encode()
    except ValueError:
        raise invalid('A quoted text has a bad escape. Write \\\\ for \\ and \\" for ".') from None


def _upper(char: str) -> str:
    """Return one character in upper case. As in Go, "ß" stays, since it would become two."""
    return next(form for form in (char.upper(), char.title(), char) if len(form) == 1)


def _text(value: bytes) -> str:
    return value.decode(errors="surrogateescape")


def _map_characters(text: str, change: Callable[[str], str]) -> bytes:
    return text.translate({ord(char): change(char) for char in set(text)}).encode()


def _cache_key(password: bytes, place: str) -> bytes:
    return hmac.digest(place.encode(), password, "sha256")


@cached(_hashes, key=_cache_key, lock=threading.Lock())
def bcrypt_hash(password: bytes, place: str) -> bytes:
    """Return a hash whose salt follows from `place`. It takes 60 ms, so it is cached.

    A random salt would give a new hash at each sync, and so restart the Secret's readers.
    """
    import bcrypt

    # C libraries stop reading at a zero byte, and would then accept a shorter password.
    if not 0 < len(password) <= MAX_PASSWORD_BYTES or b"\0" in password:
        raise ValueError
    salt = hashlib.sha256(f"ophooks bcrypt {place}".encode()).digest()[:16]
    encoded = base64.b64encode(salt)[:22].translate(_TO_BCRYPT_ALPHABET)
    return bcrypt.hashpw(password, _BCRYPT_PREFIX + encoded)


def is_hashed(password: bytes, place: str) -> bool:
    """Whether `bcrypt_hash` would answer from its cache."""
    return _cache_key(password, place) in _hashes


def _go_escaped(char: str) -> str:
    if char in _ESCAPES:
        return f"\\{_ESCAPES[char]}"
    if char.isprintable():
        return char
    if char.isascii() or ord(char) in _STRAY_BYTES:
        return f"\\x{ord(char) & 0xFF:02x}"
    return f"\\u{ord(char):04x}" if ord(char) < 0x10000 else f"\\U{ord(char):08x}"


_PLAIN: dict[str, Callable[[bytes], bytes]] = {
    "base64": base64.b64encode,
    "base64decode": base64_decoded,
    "htmljson": _html_json,
    "json": _json,
    "lower": lambda value: _map_characters(value.decode(), lambda char: char.lower()[0]),
    "quote": lambda value: b'"' + _map_characters(_text(value), _go_escaped) + b'"',
    "sha256": lambda value: hashlib.sha256(value).hexdigest().encode(),
    "trim": bytes.strip,
    "trimspace": lambda value: _text(value).strip(_SPACES).encode(errors="surrogateescape"),
    "upper": lambda value: _map_characters(value.decode(), _upper),
    "urlencode": lambda value: quote(value, safe="").encode(),
}
NAMES = tuple(sorted([*_PLAIN, *_WITH_TEXTS, "bcrypt", "indent"]))


@dataclass(frozen=True)
class Filter:
    name: str
    width: int = 0
    texts: tuple[bytes, ...] = field(default=(), repr=False)

    @classmethod
    def parse(cls, text: str) -> "Filter":
        if text in _PLAIN or text == "bcrypt":
            return cls(text)
        if (match := _INDENT.fullmatch(text)) and int(match[1]) <= MAX_INDENT:
            return cls("indent", int(match[1]))
        if text.startswith("indent"):
            raise invalid(f'Give indent a width from 0 to {MAX_INDENT}, as in "indent 4".')
        name = _NAME.findall(text)[0]
        if name in _WITH_TEXTS:
            return cls(name, texts=_texts(name, text.removeprefix(name)))
        if name in NAMES:
            raise invalid(f"The filter {name} takes no argument.")
        raise invalid(
            f"There is no filter {quoted(name)}.{did_you_mean(_ELSEWHERE.get(name, name), NAMES)} "
            f"The filters are {', '.join(NAMES)}."
        )

    def apply(self, value: bytes, place: str = "") -> bytes:
        """Filter a value. The ValueError for one that it refuses may quote it.

        `place` tells this use of the filter from every other in the cluster, for bcrypt's salt.
        """
        if self.name == "bcrypt":
            return bcrypt_hash(value, place)
        if self.name == "default":
            return value or self.texts[0]
        if self.name == "replace":
            old, new = self.texts
            secret_rules.check_data_size(len(value) + value.count(old) * (len(new) - len(old)))
            return value.replace(old, new)
        if self.name == "indent":
            lines, end = (value[:-1], b"\n") if value.endswith(b"\n") else (value, b"")
            secret_rules.check_data_size(len(value) + self.width * (1 + lines.count(b"\n")))
            margin = b" " * self.width if value else b""
            return margin + lines.replace(b"\n", b"\n" + margin) + end
        return _PLAIN[self.name](value)


def _texts(name: str, arguments: str) -> tuple[bytes, ...]:
    count, example = _WITH_TEXTS[name]
    match = re.fullmatch(rf"\s++({QUOTED_TEXT})" * count, arguments, re.DOTALL)
    if not match:
        raise invalid(f"Write the filter as {example}, with double quotes.")
    texts = tuple(map(unquoted, match.groups()))
    if name == "replace" and not texts[0]:
        raise invalid("The first text of replace is empty. Give the text to look for.")
    if name == "default" and texts[0].lower().startswith(b"op://"):
        raise invalid("A default is only text, so it cannot be a reference. Use spec.from.")
    return texts
