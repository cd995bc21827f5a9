"""Turn an item's fields, URLs and files into a Secret's keys, as the official operator does."""

import re
from collections import defaultdict
from collections.abc import Callable

from ophooks.base.problems import Note, listed
from ophooks.kube import secret_rules
from ophooks.onepassword.items import Field, File, Item, Url
from ophooks.onepassword.values import ResolvedData

_MAX_KEY_LENGTH = 253
_KEY_PARTS = re.compile(r"[A-Za-z0-9._-]+")
# Such as username or credential. The ID of a field that a person added is random, and longer.
_BUILT_IN_ID = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,24}")

Entry = Field | Url | File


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


def item_data(
    item: Item,
    read: Callable[[File], bytes],
    *,
    allow_empty: bool,
    spell: Callable[[str], str | None] = normalise,
) -> ResolvedData:
    """Return every key of an item, with a note on each entry that had to be left out."""
    candidates: defaultdict[str, list[Entry]] = defaultdict(list)
    unusable: list[str] = []
    by_id: list[Entry] = []
    for entry in _by_precedence(item):
        key = spell(entry.label)
        if (not allow_empty or not entry.label) and _is_empty(entry, read):
            continue
        if key:
            candidates[key].append(entry)
        elif isinstance(entry, Field) and _BUILT_IN_ID.fullmatch(entry.id):
            by_id.append(entry)
        else:
            unusable.append(entry.label or _unlabelled(entry))
    for entry in by_id:
        candidates[entry.id].append(entry)  # Last, so that it takes no key from a label.

    winners = {key: entries[0] for key, entries in candidates.items()}
    # Refuse by the declared sizes, before any download.
    secret_rules.check_data_size(sum(_size(entry) for entry in winners.values()))
    data = {key: _value(entry, read) for key, entry in winners.items()}
    clashes = sorted(key for key, entries in candidates.items() if len(entries) > 1)
    return ResolvedData(data, notes=_notes(clashes, unusable))


def _by_precedence(item: Item) -> list[Entry]:
    urls = sorted(item.urls, key=lambda url: url.primary)
    return [*reversed(item.fields), *reversed(urls), *item.files]


def _unlabelled(entry: Entry) -> str:
    return f"{type(entry).__name__.lower()} {entry.id}".strip() + " (no label)"


def _is_empty(entry: Entry, read: Callable[[File], bytes]) -> bool:
    if isinstance(entry, Field) and entry.keeps_empty:
        return False
    # Connect leaves a size of zero out, so only the content can tell empty from unknown.
    return not (_size(entry) or _value(entry, read))


def _size(entry: Entry) -> int:
    return (entry.size or 0) if isinstance(entry, File) else len(entry.value)


def _value(entry: Entry, read: Callable[[File], bytes]) -> bytes:
    return read(entry) if isinstance(entry, File) else entry.value


def _notes(clashes: list[str], unusable: list[str]) -> tuple[Note, ...]:
    notes = []
    if clashes:
        message = (
            f"Several entries of the item give the same key: {listed(clashes)}. The last field "
            "wins, then a URL, then the first file. Rename the others in 1Password to get them too."
        )
        notes.append(Note("KeyClash", "DuplicateKeys", message))
    if unusable:
        message = (
            f"No valid key can be made from {listed(sorted(unusable))}. Rename each in 1Password, "
            'with Latin letters, digits, "-", "_" or "." and no ".." at the start.'
        )
        notes.append(Note("KeySkipped", "UnusableLabels", message))
    return tuple(notes)
