"""Parse a StringSecret, BasicAuth or SSHKeyPair into a request."""

import re
from collections.abc import Callable, Collection
from dataclasses import replace
from datetime import timedelta

from ophooks.base import schema, ssh_keys
from ophooks.base.formats import Json, present
from ophooks.base.metadata_keys import Copying
from ophooks.base.problems import Findings, did_you_mean, invalid, located, quoted
from ophooks.kube import secret_rules
from ophooks.kube.objects import Resource, section
from ophooks.onepassword import items
from ophooks.onepassword.items import ItemPath
from ophooks.resources import generators, manifests, push_spec, recipe_spec, requests
from ophooks.resources.generators import MIN_RSA_BITS, PRIVATE_KEY, Generator, KeyRule, TextRule
from ophooks.resources.requests import GeneratedSource, SecretRequest
from ophooks.templates.recipes import Recipe

MAX_RSA_BITS = 8192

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
_SHORTEST_PERIOD, _LONGEST_PERIOD = timedelta(seconds=1), timedelta(days=36500)


def parse(parent: Resource, copying: Copying) -> SecretRequest:
    source, secret_type = _source(parent)
    if source.generator.store:
        push_spec.preference(parent)
    target = manifests.target(parent, secret_type, copying)
    return SecretRequest(parent, source, target, requests.reported_status(parent))


@requests.once_per_spec
def _source(parent: Resource) -> tuple[GeneratedSource, str]:
    """Return what a generator makes, and the type of its Secret."""
    schema_name = schema.file_name(parent.api_version, parent.kind)
    schema.check(schema_name, {"spec": parent.raw.get("spec")})
    spec = present(section(parent.raw, "spec"))
    generator = _with_common_fields(READERS[parent.kind](spec), spec)
    recipe = _recipe(spec, generator)
    secret_type = spec.get("type") or secret_rules.OPAQUE
    with located("spec", "type"):
        secret_rules.check_type_allowed(secret_type)
    manifests.check_keys_for_type(secret_type, generator.keys | recipe.named_keys)
    paths = tuple(dict.fromkeys(filter(None, (generator.store, *recipe.paths))))
    source = GeneratedSource(paths, recipe, manifests.data_spec(parent), generator=generator)
    return source, secret_type


def _string_secret(spec: Json) -> Generator:
    findings = Findings()
    rules: dict[str, TextRule] = {}
    previous_keys: dict[str, str] = {}
    entries = spec.get("fields", [])
    taken = {entry.get("fieldName") for entry in entries}
    for index, entry in enumerate(entries):
        with findings.at("spec", "fields", index):
            if not entry.get("fieldName"):
                raise invalid("Set fieldName to the key that the value goes in.")
            rules[entry["fieldName"]] = _text_rule(entry)
            if (key := entry.get("previousKey")) and key in taken:
                raise invalid(f"The key {quoted(key)} is taken. Choose another.", "previousKey")
            if key:
                previous_keys[entry["fieldName"]] = key
                taken.add(key)
    findings.raise_any()
    if sum(rules[key].size for key in (*rules, *previous_keys)) > secret_rules.MAX_DATA_BYTES:
        message = f"The fields add up to more than a Secret's {secret_rules.MAX_DATA_BYTES} bytes."
        raise invalid(message, "spec", "fields")
    return Generator(rules, {}, previous_keys=previous_keys)


def _basic_auth(spec: Json) -> Generator:
    findings = Findings()
    username, auth_key = spec.get("username") or "admin", spec.get("authKey") or generators.AUTH
    with findings.at("spec", "username"):
        if re.search(r"[:\x00-\x1f]", username):
            raise invalid("A user name for basic auth can have no colon or line break.")
    with findings.at("spec", "authKey"):
        if auth_key in (generators.USERNAME, generators.PASSWORD):
            raise invalid(f"The key {quoted(auth_key)} is taken. Choose another.")
    with findings.at("spec"):
        rule = _text_rule(spec)
        if rule.size > generators.MAX_PASSWORD_BYTES:
            raise invalid(
                f"The password would have {rule.size} bytes, and bcrypt reads only "
                f"{generators.MAX_PASSWORD_BYTES}. Make it shorter.",
                "length",
            )
    findings.raise_any()
    rules = {generators.PASSWORD: replace(rule, is_password=True)}
    return Generator(rules, {generators.USERNAME: username.encode()}, auth_key=auth_key)


def _ssh_key_pair(spec: Json) -> Generator:
    findings, given = Findings(), spec.get("privateKey", "").encode()
    with findings.at("spec"):
        rules = {} if given else {PRIVATE_KEY: _key_rule(spec)}
    with findings.at("spec", "privateKey"):
        try:
            bits = ssh_keys.rsa_bits(given) if given else None
        except ssh_keys.Unreadable:
            raise invalid(f"It must be {ssh_keys.READABLE}.") from None
        if bits and bits < MIN_RSA_BITS:
            raise invalid(f"An RSA key needs {MIN_RSA_BITS} bits, and this has {bits}.")
    findings.raise_any()
    return Generator(rules, {PRIVATE_KEY: given} if given else {}, has_public_key=True)


READERS: dict[str, Callable[[Json], Generator]] = {
    "StringSecret": _string_secret,
    "BasicAuth": _basic_auth,
    "SSHKeyPair": _ssh_key_pair,
}


def _with_common_fields(generator: Generator, spec: Json) -> Generator:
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


def _store(path: str, generator: Generator) -> ItemPath:
    with located("spec", "store"):
        if not generator.rules:
            raise invalid("This spec generates no value, so spec.store has nothing to keep.")
        sizes = [rule.size for rule in generator.rules.values() if isinstance(rule, TextRule)]
        if len(sizes) > items.MAX_WRITTEN_FIELDS or sum(sizes) > items.MAX_WRITTEN_BYTES:
            raise invalid(
                f"spec.store keeps {items.MAX_WRITTEN_FIELDS} fields and "
                f"{items.MAX_WRITTEN_BYTES} bytes at most. Split the manifest."
            )
        return ItemPath.parse(path)


def _period(text: str) -> timedelta:
    if re.fullmatch(rf"(?:{_DURATION_PART}){{1,4}}", text):
        parts = re.findall(_DURATION_PART, text)
        seconds = sum(float(number) * _SECONDS[unit] for number, unit in parts)
        if _SHORTEST_PERIOD.total_seconds() <= seconds <= _LONGEST_PERIOD.total_seconds():
            return timedelta(seconds=seconds)
    advice = f"Write a time from 1s to {_LONGEST_PERIOD.days}d, such as 720h, 30d or 1h30m."
    raise invalid(f"spec.rotateEvery is {quoted(text)}. {advice}", "spec", "rotateEvery")


def _recipe(spec: Json, generator: Generator) -> Recipe:
    findings, keys = Findings(), generator.keys
    for key in sorted(keys & present(section(spec, "templates")).keys()):
        with findings.at("spec", "templates", key):
            raise invalid("The Secret has this key already. Give the template another.")
    return recipe_spec.parse(spec, None, findings, keys)


def _text_rule(fields: Json) -> TextRule:
    text = fields.get("length") or str(_DEFAULT_LENGTH)
    match = _LENGTH.fullmatch(text)
    if not (match and 1 <= int(match[1]) <= generators.MAX_LENGTH):
        raise invalid(
            f"The length is {quoted(text)}. Write a number of characters from 1 to "
            f'{generators.MAX_LENGTH}, such as "40", or of random bytes, such as "32B".',
            "length",
        )
    encoding = fields.get("encoding") or "base64"
    _check_choice("encoding", encoding, generators.ENCODINGS)
    if not (fields.get("characters") or fields.get("mustContain")):
        return TextRule(int(match[1]), encoding, counts_bytes=bool(match[2]))
    if fields.get("encoding") or match[2]:
        name = "characters" if fields.get("characters") else "mustContain"
        raise invalid(f"With {name}, give no encoding and no length in bytes.", name)
    length, characters = int(match[1]), _characters(fields.get("characters") or "a-zA-Z0-9", 2)
    must_contain = _must_contain(fields.get("mustContain") or [], length)
    return TextRule(length, characters=characters, must_contain=must_contain)


def _must_contain(entries: list[Json], length: int) -> tuple[tuple[str, int], ...]:
    sets = []
    for index, entry in enumerate(entries):
        count, where = int(present(entry).get("count", 1)), ("mustContain", index)
        if count < 1:
            raise invalid("Write a count of 1 or more, or remove the entry.", *where, "count")
        sets.append((_characters(entry["characters"], 1, *where), count))
    if (total := sum(count for _, count in sets)) > length:
        raise invalid(f"The counts add up to {total}, and the length is {length}.", "mustContain")
    return tuple(sets)


def _key_rule(fields: Json) -> KeyRule:
    algorithm = (fields.get("algorithm") or "rsa").lower()
    _check_choice("algorithm", algorithm, _BITS)
    default, sizes, in_words = _BITS[algorithm]
    text = fields.get("length") or str(default)
    match = _LENGTH.fullmatch(text)
    # mittwald's README gives keys the default length of strings, and manifests have copied it.
    if match and int(match[1]) == _DEFAULT_LENGTH:
        return KeyRule(algorithm, default)
    if not (match and int(match[1]) in sizes):
        raise invalid(f"The length is {quoted(text)}. For {algorithm}, write {in_words}.", "length")
    return KeyRule(algorithm, int(match[1]))


def _check_choice(field: str, text: str, choices: Collection[str]) -> None:
    if text not in choices:
        message = f"There is no {field} {quoted(text)}.{did_you_mean(text, choices)}"
        raise invalid(f"{message} The {field}s are {', '.join(choices)}.", field)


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
