"""Find the one field, URL or file of an item that a reference names."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Generic, TypeVar

from ophooks.base import ssh_keys
from ophooks.base.problems import Problem, Reason, did_you_mean, listed, quoted
from ophooks.kube import secret_rules
from ophooks.onepassword import keys
from ophooks.onepassword.items import File, Item, Section, Url
from ophooks.onepassword.keys import Entry
from ophooks.onepassword.lookup import folded
from ophooks.templates.references import Reference
from ophooks.templates.selections import NOTES_ID, Selection

T = TypeVar("T", bound=Entry | Section)

_MAX_LISTED = 40


class _Names(Generic[T]):
    """An index by label and ID, and then by the keys that a label gives, which drop letters."""

    def __init__(self, named: Iterable[T]) -> None:
        self._exact: defaultdict[str, list[T]] = defaultdict(list)
        self._by_key: defaultdict[str, list[T]] = defaultdict(list)
        self._by_underscores: defaultdict[str, list[T]] = defaultdict(list)
        for part in named:
            for name in {folded(part.label), folded(part.id)} - {""}:
                self._exact[name].append(part)
            if key := keys.normalise(part.label):
                self._by_key[folded(key)].append(part)
            for name in set(map(folded, keys.spellings(part.label) - {part.label, key})):
                self._by_underscores[name].append(part)

    def find(self, name: str) -> list[T]:
        name = folded(name)
        return self._exact.get(name) or self._by_key.get(name) or self._by_underscores.get(name, [])


class Fields:
    def __init__(self, item: Item, read: Callable[[File], bytes], *, allow_empty: bool) -> None:
        self._entries: list[Entry] = [*item.fields, *item.urls, *item.files]
        self._read = read
        self._allow_empty = allow_empty
        by_section: defaultdict[Section, list[Entry]] = defaultdict(list)
        for entry in self._entries:
            by_section[entry.section].append(entry)
        self._anywhere = _Names(self._entries)
        self._sections = _Names(by_section)
        self._within = {section: _Names(entries) for section, entries in by_section.items()}
        self._item = item
        self._by_spelling: dict[Selection, dict[str, list[Entry]]] = {}

    def value_of(self, reference: Reference) -> bytes:
        if reference.is_optional and not self.usable(reference):
            return b""
        entry = self._find(reference)
        if isinstance(entry, File):
            secret_rules.check_data_size(entry.size or 0)
        value = keys.value_of(entry, self._read)
        if not (value or self._allow_empty or reference.is_optional or reference.is_exact):
            raise Problem(
                Reason.FIELD_NOT_FOUND,
                f"{quoted(reference.label)} of {quoted(str(reference.path))} is empty. Give it a "
                f"value, or use another of {self._labels()}.",
            )
        return in_format(reference, value)

    def usable(self, reference: Reference) -> list[Entry]:
        """Return the entries that fit a reference, less empty ones unless those are allowed."""
        allow_empty = self._allow_empty or reference.is_exact
        return [entry for entry in self._fitting(reference) if allow_empty or _has_value(entry)]

    def labels(self) -> set[str]:
        return {_full_label(entry) for entry in self._entries if _has_value(entry)} - {""}

    def _fitting(self, reference: Reference) -> list[Entry]:
        if reference.among or reference.is_exact:
            matches = self._spelled_exactly(reference)
            if matches or reference.among:
                return matches
        places = [self._anywhere]
        if reference.section:
            places = [self._within[section] for section in self._sections.find(reference.section)]
        matches = [entry for place in places for entry in place.find(reference.field)]
        if not (matches or reference.section) and folded(reference.field) == "notes":
            return self._anywhere.find(NOTES_ID)
        if not (matches or reference.section):
            name = folded(reference.field)
            return [entry for entry in self._entries if name == folded(_section_key(entry))]
        return matches

    def _spelled_exactly(self, reference: Reference) -> list[Entry]:
        """Return the entries with that label, or else those whose label gives it with "_"."""
        assert reference.path
        selection = reference.among[0] if reference.among else Selection(reference.path)
        if selection not in self._by_spelling:
            index = self._by_spelling[selection] = {}
            for entry in self._entries:
                label = selection.renamed(entry.label)
                for name in {label, keys.underscored(label), keys.with_underscores(label) or label}:
                    index.setdefault(name, []).append(entry)
        matches = self._by_spelling[selection].get(reference.field, [])
        if reference.section:
            sections = self._sections.find(reference.section)
            matches = [entry for entry in matches if entry.section in sections]
        matches = _prefer(matches, lambda entry: not isinstance(entry, Url))
        matches = _prefer(matches, lambda entry: isinstance(entry, File) == self._item.is_document)
        return _prefer(matches, lambda entry: entry.label == reference.field)

    def _find(self, reference: Reference) -> Entry:
        matches = self._fitting(reference)
        if not matches:
            hint = did_you_mean(reference.label, map(_full_label, self._entries))
            raise Problem(
                Reason.FIELD_NOT_FOUND,
                f"{quoted(str(reference.path))} has no field, URL or file "
                f"{quoted(reference.label)}.{hint} It has {self._labels()}.",
            )
        best = _narrow(matches, reference.field)
        if len(best) > 1:
            names = (
                _full_label(entry) + (f" (ID {entry.id})" if entry.id else "") for entry in best
            )
            raise Problem(
                Reason.FIELD_AMBIGUOUS,
                f"{quoted(reference.label)} fits several entries of {quoted(str(reference.path))}: "
                f"{listed(sorted(names))}. Add the section, or use the ID.",
            )
        return best[0]

    def _labels(self) -> str:
        return listed(sorted(self.labels()), _MAX_LISTED) or "no values"


def value_among(reference: Reference, fields_of: Callable[[Selection], Fields]) -> bytes:
    """Return the value of a short name from the last item that has it.

    An item that spells it exactly comes first, so that PASSWORD and password stay two names.
    """
    holders = []
    for selection in reversed(reference.among):
        section, _, name = reference.label.removeprefix(selection.prefix).rpartition("/")
        within = Reference(selection.path, section or None, name, is_optional=reference.is_optional)
        if selection.is_exact or selection.renames:
            within = replace(within, among=(selection,))
        if entries := fields_of(selection).usable(within):
            is_exact = bool(within.among) or any(
                name == entry.id or name in keys.spellings(entry.label) for entry in entries
            )
            holders.append((is_exact, selection, within))
            if is_exact:
                break
    if not holders and reference.is_optional:
        return b""
    if not holders:
        names = {
            selection.prefix + selection.renamed(name)
            for selection in reference.among
            for name in fields_of(selection).labels()
        }
        raise Problem(
            Reason.FIELD_NOT_FOUND,
            f"There is no value for {quoted(reference.label)} in "
            f"{listed(map(str, reference.paths))}."
            f"{did_you_mean(reference.label, names)} The names with a value are "
            f"{listed(sorted(names), _MAX_LISTED) or 'none'}.",
        )
    _, selection, within = max(holders, key=lambda holder: holder[0])
    value = fields_of(selection).value_of(within)
    return in_format(reference, selection.decoded(within.label, value))


def in_format(reference: Reference, value: bytes) -> bytes:
    """Return the value, in OpenSSH form if the reference asks for that."""
    if not reference.as_openssh or (reference.is_optional and not value):
        return value
    try:
        return ssh_keys.as_openssh(value)
    except ssh_keys.Unreadable:
        raise Problem(
            Reason.INVALID_VALUE,
            f"For ?ssh-format=openssh, {quoted(reference.label)} must be {ssh_keys.READABLE}.",
        ) from None


def _narrow(entries: list[Entry], name: str) -> list[Entry]:
    """Return the best of the entries that fit a name. Several mean that it is ambiguous."""
    if keys.is_tie(entries := keys.preferred(entries)):
        return entries
    entries = _prefer(entries, _has_value)
    entries = _prefer(entries, lambda entry: entry.label == name)
    entries = _prefer(entries, lambda entry: entry.id == name)
    entries = _prefer(entries, lambda entry: keys.underscored(entry.label) == name)
    if all(isinstance(entry, Url) for entry in entries):
        return _prefer(entries, lambda entry: isinstance(entry, Url) and entry.primary)
    return entries


def _prefer(entries: list[Entry], is_better: Callable[[Entry], bool]) -> list[Entry]:
    return list(filter(is_better, entries)) or entries


def _has_value(entry: Entry) -> bool:
    return isinstance(entry, File) or bool(entry.value)


def _section_key(entry: Entry) -> str:
    """Return SECTION.LABEL, as a whole item gives it for a tie, or "" outside any section."""
    section, label = keys.normalise(entry.section.label), keys.normalise(entry.label)
    return f"{section}.{label}" if section and label else ""


def _full_label(entry: Entry) -> str:
    return "/".join(filter(None, [entry.section.label, entry.label or entry.id]))
