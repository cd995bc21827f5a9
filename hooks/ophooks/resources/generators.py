"""What a StringSecret, BasicAuth or SSHKeyPair asks to have generated, read from its spec."""

import base64
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Protocol

from ophooks.base import ssh_keys
from ophooks.base.formats import Json, digest, present
from ophooks.base.problems import Findings, did_you_mean, invalid, quoted
from ophooks.kube.objects import Resource, section
from ophooks.kube.secret_rules import MAX_DATA_BYTES
from ophooks.onepassword.items import MAX_WRITTEN_BYTES, MAX_WRITTEN_FIELDS, ItemPath

USERNAME, PASSWORD, AUTH = "username", "password", "auth"
PRIVATE_KEY, PUBLIC_KEY = "ssh-privatekey", "ssh-publickey"

MAX_PASSWORD_BYTES = 72  # All that bcrypt reads.
MIN_RSA_BITS, MAX_RSA_BITS = 2048, 8192
MAX_LENGTH = 65536

LOST_VALUE_REMEDY = (
    "Put the old value back into the Secret, from a backup or from a running pod. Or tell "
    "whatever checks it the new one, and then run `kubectl rollout restart`."
)

ENCODINGS: dict[str, Callable[[bytes], bytes]] = {
    "base64": base64.b64encode,
    "base64url": base64.urlsafe_b64encode,
    "base32": base64.b32encode,
    "hex": lambda raw: raw.hex().encode(),
    "raw": bytes,
}

_DEFAULT_LENGTH = 40
_LENGTH = re.compile(r"\+?([0-9]{1,9})([Bb]?)")
# Only between letters of one case or between digits, so that "+-_" is three characters.
_RANGE = re.compile(r"[a-z]-[a-z]|[A-Z]-[A-Z]|[0-9]-[0-9]")

# For each algorithm: the default, all sizes, and those in words.
_BITS: dict[str, tuple[int, range | tuple[int, ...], str]] = {
    "rsa": (3072, range(MIN_RSA_BITS, MAX_RSA_BITS + 1), f"{MIN_RSA_BITS} to {MAX_RSA_BITS}"),
    "ecdsa": (256, (256, 384, 521), "256, 384 or 521"),
    "ed25519": (256, (256,), "256"),
}

_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_DURATION_PART = r"([0-9]{1,9}(?:\.[0-9]{1,9})?)([dhms])"
_LONGEST_PERIOD_DAYS = 36500


@dataclass(frozen=True)
class TextRule:
    length: int
    encoding: str = "base64"
    counts_bytes: bool = False  # The length is that of the random bytes, not of their encoding.
    characters: str = ""  # In place of an encoding.
    must_contain: tuple[tuple[str, int], ...] = ()  # More characters, and how many of each set.
    is_password: bool = False  # No program could be given one with a NUL or a line break.

    def encode(self, raw: bytes) -> bytes:
        text = ENCODINGS[self.encoding](raw)
        return text if self.counts_bytes else text[: self.length]

    @property
    def size(self) -> int:
        return len(self.encode(bytes(self.length)))


@dataclass(frozen=True)
class KeyRule:
    algorithm: str
    bits: int


Rule = TextRule | KeyRule


class RandomSource(Protocol):
    def make(self, rule: Rule) -> bytes: ...

    def hash_password(self, password: bytes) -> bytes: ...

    def is_hash_of(self, password: bytes, hashed: bytes) -> bool: ...


@dataclass(frozen=True)
class Generator:
    rules: Mapping[str, Rule]
    given: Mapping[str, bytes] = field(repr=False)
    auth_key: str | None = None  # Where the hash of the password goes.
    has_public_key: bool = False
    previous_keys: Mapping[str, str] = field(default_factory=dict)  # By the key that is renewed.
    shadowed: tuple[str, ...] = ()  # Keys of spec.data that give way to generated ones.
    revision: str = ""
    renews_each_generation: bool = False
    renews_every: timedelta | None = None
    store: ItemPath | None = None  # The item that keeps the generated values.

    @property
    def keys(self) -> set[str]:
        derived = (self.auth_key, PUBLIC_KEY if self.has_public_key else None)
        return {*self.rules, *self.given, *self.previous_keys.values(), *filter(None, derived)}


def lost_value_warning(secret_name: str) -> str:
    """Return the warning for a workload whose pods have a value that the Secret has lost."""
    return (
        f"The Secret {quoted(secret_name)} lost a generated value and got a new one. The pods "
        f"still have the old one, so they are not restarted. {LOST_VALUE_REMEDY}"
    )


def tag_of(parent: Resource) -> str:
    """Return a label's value that is the same after a restore. A name can be too long for one."""
    return digest(f"{parent.namespace}/{parent.reference}")


def parse(kind: str, spec: Json) -> Generator:
    """Return the generator of a spec that has no null field."""
    findings = Findings()
    generator = READERS[kind](spec, findings)
    findings.raise_any()
    if sum(_sizes(generator, *generator.rules, *generator.previous_keys)) > MAX_DATA_BYTES:
        message = f"The fields add up to more than a Secret's {MAX_DATA_BYTES} bytes."
        raise invalid(message, "spec", "fields")
    static = present(section(spec, "data"))
    usable = {key: text.encode() for key, text in static.items() if key not in generator.keys}
    return replace(
        generator,
        given=usable | dict(generator.given),
        shadowed=tuple(sorted(static.keys() - usable.keys())),
        revision=spec.get("revision", ""),
        renews_each_generation=spec.get("forceRegenerate", False),
        renews_every=_period(spec["rotateEvery"]) if spec.get("rotateEvery") else None,
        store=_store(spec["store"]["itemPath"], generator) if "store" in spec else None,
    )


def _sizes(generator: Generator, *keys: str) -> list[int]:
    return [rule.size for key in keys if isinstance(rule := generator.rules[key], TextRule)]


def _string_secret(spec: Json, findings: Findings) -> Generator:
    rules: dict[str, TextRule] = {}
    previous_keys: dict[str, str] = {}
    taken = {entry.get("fieldName") for entry in spec.get("fields", [])}
    for index, entry in enumerate(spec.get("fields", [])):
        with findings.at("spec", "fields", index):
            if not entry.get("fieldName"):
                raise invalid("Set fieldName to the key that the value goes in.")
            rules[entry["fieldName"]] = _text_rule(entry)
            if (key := entry.get("previousKey")) and key in taken:
                raise invalid(f"The key {quoted(key)} is taken. Choose another.", "previousKey")
            if key:
                previous_keys[entry["fieldName"]] = key
                taken.add(key)
    return Generator(rules, {}, previous_keys=previous_keys)


def _basic_auth(spec: Json, findings: Findings) -> Generator:
    username, auth_key = spec.get("username") or "admin", spec.get("authKey") or AUTH
    if re.search(r"[:\x00-\x1f]", username):
        message = "A user name for basic auth can have no colon or line break."
        findings.add(message, "spec", "username")
    if auth_key in (USERNAME, PASSWORD):
        findings.add(f"The key {quoted(auth_key)} is taken. Choose another.", "spec", "authKey")
    rules = {}
    with findings.at("spec"):
        rules[PASSWORD] = replace(_text_rule(spec), is_password=True)
        if (size := rules[PASSWORD].size) > MAX_PASSWORD_BYTES:
            why = f"The password would have {size} bytes, and bcrypt reads only"
            raise invalid(f"{why} {MAX_PASSWORD_BYTES}. Make it shorter.", "length")
    return Generator(rules, {USERNAME: username.encode()}, auth_key=auth_key)


def _ssh_key_pair(spec: Json, findings: Findings) -> Generator:
    rules, given = {}, spec.get("privateKey", "").encode()
    with findings.at("spec"):
        try:
            if not given:
                rules[PRIVATE_KEY] = _key_rule(spec)
            elif (bits := ssh_keys.rsa_bits(given)) and bits < MIN_RSA_BITS:
                message = f"An RSA key needs {MIN_RSA_BITS} bits, and this has {bits}."
                raise invalid(message, "privateKey")
        except ssh_keys.Unreadable:
            raise invalid(f"It must be {ssh_keys.READABLE}.", "privateKey") from None
    return Generator(rules, {PRIVATE_KEY: given} if given else {}, has_public_key=True)


READERS = {"StringSecret": _string_secret, "BasicAuth": _basic_auth, "SSHKeyPair": _ssh_key_pair}


def _store(path: str, generator: Generator) -> ItemPath:
    sizes, where = _sizes(generator, *generator.rules), ("spec", "store")
    if not generator.rules:
        raise invalid("This spec generates no value, so spec.store has nothing to keep.", *where)
    if len(sizes) > MAX_WRITTEN_FIELDS or sum(sizes) > MAX_WRITTEN_BYTES:
        limits = f"{MAX_WRITTEN_FIELDS} fields and {MAX_WRITTEN_BYTES} bytes"
        raise invalid(f"spec.store keeps {limits} at most. Split the manifest.", *where)
    return ItemPath.parse(path)


def _period(text: str) -> timedelta:
    if re.fullmatch(rf"(?:{_DURATION_PART}){{1,4}}", text):
        parts = re.findall(_DURATION_PART, text)
        seconds = sum(float(number) * _SECONDS[unit] for number, unit in parts)
        if 1 <= seconds <= _LONGEST_PERIOD_DAYS * _SECONDS["d"]:
            return timedelta(seconds=seconds)
    advice = f"Write a time from 1s to {_LONGEST_PERIOD_DAYS}d, such as 720h, 30d or 1h30m."
    raise invalid(f"spec.rotateEvery is {quoted(text)}. {advice}", "spec", "rotateEvery")


def _text_rule(fields: Json) -> TextRule:
    text = fields.get("length") or str(_DEFAULT_LENGTH)
    match = _LENGTH.fullmatch(text)
    if not (match and 1 <= int(match[1]) <= MAX_LENGTH):
        wanted = f'characters from 1 to {MAX_LENGTH}, such as "40", or of random bytes'
        message = f'The length is {quoted(text)}. Write a number of {wanted}, such as "32B".'
        raise invalid(message, "length")
    encoding = _choice("encoding", fields.get("encoding") or "base64", ENCODINGS)
    if not (fields.get("characters") or fields.get("mustContain")):
        return TextRule(int(match[1]), encoding, counts_bytes=bool(match[2]))
    if fields.get("encoding") or match[2]:
        name = "characters" if fields.get("characters") else "mustContain"
        raise invalid(f"With {name}, give no encoding and no length in bytes.", name)
    length, characters = int(match[1]), _characters(fields.get("characters") or "a-zA-Z0-9", 2)
    sets = []
    for index, entry in enumerate(fields.get("mustContain") or []):
        count, where = int(present(entry).get("count", 1)), ("mustContain", index)
        if count < 1:
            raise invalid("Write a count of 1 or more, or remove the entry.", *where, "count")
        sets.append((_characters(entry["characters"], 1, *where), count))
    if (total := sum(count for _, count in sets)) > length:
        raise invalid(f"The counts add up to {total}, and the length is {length}.", "mustContain")
    return TextRule(length, characters=characters, must_contain=tuple(sets))


def _key_rule(fields: Json) -> KeyRule:
    algorithm = _choice("algorithm", (fields.get("algorithm") or "rsa").lower(), _BITS)
    default, sizes, in_words = _BITS[algorithm]
    text = fields.get("length") or str(default)
    match = _LENGTH.fullmatch(text)
    # mittwald's README gives keys the default length of strings, and manifests have copied it.
    if match and int(match[1]) == _DEFAULT_LENGTH:
        return KeyRule(algorithm, default)
    if not (match and int(match[1]) in sizes):
        raise invalid(f"The length is {quoted(text)}. For {algorithm}, write {in_words}.", "length")
    return KeyRule(algorithm, int(match[1]))


def _choice(name: str, text: str, choices: Collection[str]) -> str:
    if text not in choices:
        message = f"There is no {name} {quoted(text)}.{did_you_mean(text, choices)}"
        raise invalid(f"{message} The {name}s are {', '.join(choices)}.", name)
    return text


def _characters(text: str, at_least: int, *where: str | int) -> str:
    def spell_out(match: re.Match[str]) -> str:
        first, last = ord(match[0][0]), ord(match[0][2])
        if first > last:
            raise invalid(f"The range {quoted(match[0])} runs backwards.", *where, "characters")
        return "".join(map(chr, range(first, last + 1)))

    # A character that is named twice must not be drawn twice as often.
    characters = "".join(sorted(set(_RANGE.sub(spell_out, text))))
    if len(characters) < at_least or not re.fullmatch(r"[ -~]+", characters):
        message = f'Give {at_least} or more printable ASCII characters, such as "a-zA-Z0-9_-".'
        raise invalid(message, *where, "characters")
    return characters
