"""An item's keys in a Secret: the official operator's, unless several sections have one label."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass, field

from ophooks.base.problems import Note, listed, quoted
from ophooks.kube import secret_rules
from ophooks.onepassword.items import Field, File, Item, Url
from ophooks.onepassword.lookup import MAX_DESCRIBED, first_few
from ophooks.onepassword.values import ResolvedData

_MAX_KEY_LENGTH = 253
_KEY_PARTS = re.compile(r"[A-Za-z0-9._-]+")
# Such as username or credential. The ID of a field that a person added is random, and longer.
_BUILT_IN_ID = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,24}")

Entry = Field | Url | File
_Spell = Callable[[str], str | None]


def normalise(label: str) -> str | None:
    """Return the key that a label gives, or None if Kubernetes would accept none."""
    return _usable("-".join(_KEY_PARTS.findall(label)))


def with_underscores(label: str) -> str | None:
    """Return the key with "_" for each character that it cannot have, as in External Secrets."""
    return _usable(re.sub(r"[^A-Za-z0-9._-]", "_", label))


def underscored(label: str) -> str:
    """Return the name by which External Secrets' templates know a label. It keeps all letters."""
    return re.sub(r"[^\w.-]", "_", label)


def spellings(label: str) -> set[str]:
    """Return the label, and each key or name that it gives."""
    return set(filter(None, [label, normalise(label), with_underscores(label), underscored(label)]))


def _usable(text: str) -> str | None:
    key = text[:_MAX_KEY_LENGTH]
    return None if key in ("", ".") or key.startswith("..") else key


@dataclass(frozen=True)
class HeldKeys:
    """What a Secret has from whole items, so that each key goes on following the same field."""

    # As in ResolvedData. None if the official operator or an earlier release wrote the Secret.
    sections: frozenset[str] | None = frozenset()
    keys: frozenset[str] = frozenset()
    data: Mapping[str, bytes] = field(default_factory=dict, repr=False)
    prefix: str = ""  # Of the entry of spec.include that is being read.

    def in_secret(self, key: str) -> str:
        return normalise(self.prefix + key) or key

    def origin(self, key: str, entry: Entry) -> str:
        return f"{self.in_secret(key)}@{_section_id(entry)}"

    def has(self, key: str, entry: Entry) -> bool:
        """Whether the Secret has a key from the entry's section, or may have."""
        if self.sections is None:
            return self.in_secret(key) in self.keys
        return self.origin(key, entry) in self.sections

    def followed(self, key: str, entries: list[Entry]) -> Entry | None:
        """Return the entry that a key has followed so far, if that is still there."""
        value = self.data.get(self.in_secret(key)) or None
        same = [entry for entry in entries if not isinstance(entry, File) and entry.value == value]
        known = [entry for entry in entries if self.has(key, entry)]
        if self.sections is None:
            return next(iter(same or known), None)
        # Only sections are recorded. A field that has moved to another is found by its value.
        outside = [entry for entry in entries if not _section_id(entry)]
        return next(iter(known or outside or same), None)


NEW_SECRET = HeldKeys()


def preferred(entries: list[Entry]) -> list[Entry]:
    """Return the entries that a label alone names. As in 1Password, those in no section win."""
    if outside := [entry for entry in entries if not _section_id(entry)]:
        return outside
    values = {entry if isinstance(entry, File) else entry.value for entry in entries}
    return entries[:1] if len(values) == 1 and is_tie(entries) else entries  # Equal is no tie.


def is_tie(entries: list[Entry]) -> bool:
    return len(set(map(_section_id, entries))) > 1


def item_data(
    item: Item, read: Callable[[File], bytes], *, allow_empty: bool, spell: _Spell, held: HeldKeys
) -> ResolvedData:
    """Return every key of an item, with a note on each entry that had to be left out."""
    candidates: defaultdict[str, list[Entry]] = defaultdict(list)
    unusable, by_id = [], []
    urls = sorted(item.urls, key=lambda url: url.primary)
    by_precedence: list[Entry] = [*reversed(item.fields), *reversed(urls), *item.files]
    for entry in by_precedence:
        is_kept = (allow_empty and entry.label) or (isinstance(entry, Field) and entry.keeps_empty)
        # Connect leaves a size of zero out, so only the content can tell empty from unknown.
        if not (is_kept or _size(entry) or value_of(entry, read)):
            continue
        if key := spell(entry.label):
            candidates[key].append(entry)
        elif isinstance(entry, Field) and _BUILT_IN_ID.fullmatch(entry.id):
            by_id.append(entry)
        else:
            kind_and_id = f"{type(entry).__name__.lower()} {entry.id}".strip()
            unusable.append(entry.label or f"{kind_and_id} (no label)")
    for entry in by_id:
        candidates[entry.id].append(entry)  # Last, so that it takes no key from a label.

    winners, clashes = dict[str, Entry](), []
    for key, entries in sorted(candidates.items()):
        by_section = _section_keys(key, entries, spell, held, taken=candidates)
        new = by_section if is_tie(best := preferred(entries)) else {key: best[0]}
        chosen = _held_choice(key, entries, by_section, held) or new
        winners |= chosen
        clashes += _describe_clash(key, entries, chosen, new)
    # Refuse by the declared sizes, before any download.
    secret_rules.check_data_size(sum(_size(entry) for entry in winners.values()))
    data = {key: value_of(entry, read) for key, entry in winners.items()}
    origins = [held.origin(key, entry) for key, entry in winners.items() if _section_id(entry)]
    notes = tuple(_notes(clashes, unusable))
    return ResolvedData(data, notes=notes, key_sections=tuple(sorted(origins)))


def _section_id(entry: Entry) -> str:
    """Return "" for an entry outside any section. 1Password hides a section with no title."""
    return entry.section.label and (entry.section.id or entry.section.label)


def _section_keys(
    key: str, entries: list[Entry], spell: _Spell, held: HeldKeys, taken: Container[str]
) -> dict[str, Entry]:
    """Return SECTION.KEY for each section. Its ID stands in for a title that gives no own key."""
    best = {_section_id(entry): entry for entry in reversed(entries) if _section_id(entry)}
    titles = {section_id: spell(entry.section.label) for section_id, entry in best.items()}
    counts, by_key = Counter(titles.values()), {}
    for section_id, entry in best.items():
        name = (title := titles[section_id]) and _usable(f"{title}.{key}")
        if not name or name in taken or (counts[title] > 1 and not held.has(name, entry)):
            name = normalise(f"{section_id}.{key}")
        by_key[name or key] = entry
    return by_key


def _held_choice(
    key: str, entries: list[Entry], by_section: dict[str, Entry], held: HeldKeys
) -> dict[str, Entry]:
    """Return the keys that an existing Secret has for one label, whether or not it is a tie now."""
    # A key of spec.data, or one with a prefix, may only look like SECTION.KEY.
    has_bare_key = any(held.has(key, entry) for entry in by_section.values())
    if not has_bare_key and any(held.has(name, entry) for name, entry in by_section.items()):
        best = preferred(entries)[0]
        return by_section if _section_id(best) else by_section | {key: best}
    followed = held.followed(key, entries) if is_tie(entries) else None
    return {key: followed} if followed else {}


def _describe_clash(
    key: str, entries: list[Entry], chosen: dict[str, Entry], new: dict[str, Entry]
) -> list[str]:
    """Return a sentence if the Secret does not simply have the one value of a label."""

    def described(keys: dict[str, Entry]) -> str:
        pairs = sorted((name, entry.section.label) for name, entry in keys.items())[:MAX_DESCRIBED]
        return ", ".join(
            f"{quoted(name)} from " + (f"the section {quoted(place)}" if place else "no section")
            for name, place in pairs
        ) + (" and more" if len(keys) > len(pairs) else "")

    is_one_value = all(map(_section_id, entries)) and len(preferred(entries)) == 1
    if chosen.keys() != new.keys() or not (chosen == new or is_one_value):
        return [f"The Secret keeps {described(chosen)}. A new one would get {described(new)}."]
    if key not in chosen:
        return [f"Sections differ on {quoted(key)}, so the Secret has {described(chosen)}."]
    return [] if is_one_value or len(entries) == 1 else [f"Several entries give {quoted(key)}."]


def _size(entry: Entry) -> int:
    return (entry.size or 0) if isinstance(entry, File) else len(entry.value)


def value_of(entry: Entry, read: Callable[[File], bytes]) -> bytes:
    if isinstance(entry, File):
        return read(entry)
    return entry.checked_value() if isinstance(entry, Field) else entry.value


def _notes(clashes: list[str], unusable: list[str]) -> Iterator[Note]:
    if clashes:
        message = first_few(clashes) + (
            " An entry outside any section wins, and in one place the last field, then a URL, then "
            "the first file. Give each its own label in 1Password, or name it in a template."
        )
        yield Note("KeyClash", "DuplicateKeys", message)
    if unusable:
        message = (
            f"No valid key can be made from {listed(sorted(unusable))}. Rename each in 1Password, "
            'with Latin letters, digits, "-", "_" or "." and no ".." at the start.'
        )
        yield Note("KeySkipped", "UnusableLabels", message)
