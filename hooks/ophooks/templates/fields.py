"""Find the one field, URL or file of an item that a reference names."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import TypeVar

from ophooks.base import ssh_keys
from ophooks.base.problems import Problem, Reason, did_you_mean, listed, quoted
from ophooks.kube import secret_rules
from ophooks.onepassword import keys
from ophooks.onepassword.items import File, Item, Section, Url
from ophooks.onepassword.keys import Entry
from ophooks.onepassword.lookup import folded
from ophooks.templates.references import NOTES_ID, Reference, Selection

T = TypeVar("T", bound=Entry | Section)

_MAX_LISTED = 40


def _index(named: Iterable[T]) -> dict[str, list[T]]:
    """Index by folded label and ID, or else by the keys that a label gives, which drop letters."""
    exact, by_key, by_underscores = (defaultdict[str, list[T]](list) for _ in range(3))
    for part in named:
        for name in {folded(part.label), folded(part.id)} - {""}:
            exact[name].append(part)
        if key := keys.normalise(part.label):
            by_key[folded(key)].append(part)
        for name in set(map(folded, keys.spellings(part.label) - {part.label, key})):
            by_underscores[name].append(part)
    return {**by_underscores, **by_key, **exact}


class Fields:
    """The entries that a selection takes from its item."""

    def __init__(
        self, selection: Selection, item: Item, read: Callable[[File], bytes], *, allow_empty: bool
    ) -> None:
        self._selection, self._item, self._read = selection, selection.narrowed(item), read
        self._allow_empty = allow_empty or selection.keeps_empty
        self._entries: list[Entry] = [*self._item.fields, *self._item.urls, *self._item.files]
        self._anywhere = _index(self._entries)

    @cached_property
    def _within(self) -> dict[Section, dict[str, list[Entry]]]:
        by_section: defaultdict[Section, list[Entry]] = defaultdict(list)
        for entry in self._entries:
            by_section[entry.section].append(entry)
        return {section: _index(entries) for section, entries in by_section.items()}

    @cached_property
    def _sections(self) -> dict[str, list[Section]]:
        return _index(self._within)

    def value_of(self, reference: Reference) -> bytes:
        if reference.is_optional and not self.usable(reference):
            return b""
        entry = self._find(reference)
        if isinstance(entry, File):
            secret_rules.check_data_size(entry.size or 0)
        value = keys.value_of(entry, self._read)
        if not (value or self._allow_empty or reference.is_optional or reference.is_exact):
            what = f"{quoted(reference.label)} of {quoted(str(reference.path))}"
            message = f"{what} is empty. Give it a value, or use another of {self._labels()}."
            raise Problem(Reason.FIELD_NOT_FOUND, message)
        return in_format(reference, value)

    def usable(self, reference: Reference) -> list[Entry]:
        """Return the entries that fit a reference, less empty ones unless those are allowed."""
        allow_empty = self._allow_empty or reference.is_exact
        return [entry for entry in self._fitting(reference) if allow_empty or _has_value(entry)]

    def labels(self) -> set[str]:
        return {_full_label(entry) for entry in self._entries if _has_value(entry)} - {""}

    def _fitting(self, reference: Reference) -> list[Entry]:
        name, sections = folded(reference.field), None
        if reference.section:
            sections = self._sections.get(folded(reference.section), [])
        if self._selection.is_strict or reference.is_exact:
            matches = self._spelled_exactly(reference.field, sections)
            if matches or self._selection.is_strict:
                return matches
        if sections is not None:
            return [entry for section in sections for entry in self._within[section].get(name, [])]
        if name in self._anywhere or name == "notes":
            return self._anywhere.get(name) or self._anywhere.get(folded(NOTES_ID), [])
        return [entry for entry in self._entries if name == folded(_section_key(entry))]

    @cached_property
    def _by_spelling(self) -> dict[str, list[Entry]]:
        index: dict[str, list[Entry]] = {}
        for entry in self._entries:
            label = self._selection.renamed(entry.label)
            for name in {label, keys.underscored(label), keys.with_underscores(label) or label}:
                index.setdefault(name, []).append(entry)
        return index

    def _spelled_exactly(self, name: str, sections: list[Section] | None) -> list[Entry]:
        """Return the entries with that label, or else those whose label gives it with "_"."""
        matches = self._by_spelling.get(name, [])
        matches = [entry for entry in matches if sections is None or entry.section in sections]
        matches = _prefer(matches, lambda entry: not isinstance(entry, Url))
        matches = _prefer(matches, lambda entry: isinstance(entry, File) == self._item.is_document)
        return _prefer(matches, lambda entry: entry.label == name)

    def _find(self, reference: Reference) -> Entry:
        label, path = quoted(reference.label), quoted(str(reference.path))
        if not (matches := self._fitting(reference)):
            hint = did_you_mean(reference.label, map(_full_label, self._entries))
            message = f"{path} has no field, URL or file {label}.{hint} It has {self._labels()}."
            raise Problem(Reason.FIELD_NOT_FOUND, message)
        if len(best := _narrow(matches, reference.field)) > 1:
            names = (_full_label(each) + (f" (ID {each.id})" if each.id else "") for each in best)
            message = f"{label} fits several entries of {path}: {listed(sorted(names))}."
            raise Problem(Reason.FIELD_AMBIGUOUS, f"{message} Add the section, or use the ID.")
        return best[0]

    def _labels(self) -> str:
        return listed(sorted(self.labels()), _MAX_LISTED) or "no values"


def value_among(reference: Reference, fields_of: Callable[[Selection], Fields]) -> bytes:
    """Return the value of a short name from the last item that has it.

    An item that spells it exactly comes first, so that PASSWORD and password stay two names.
    """
    holder = None
    for selection in reversed(reference.among):
        section, _, name = reference.label.removeprefix(selection.prefix).rpartition("/")
        within = Reference(selection.path, section or None, name, is_optional=reference.is_optional)
        entries = fields_of(selection).usable(within)
        is_spelled = any(name == each.id or name in keys.spellings(each.label) for each in entries)
        if is_spelled or (entries and selection.is_strict):
            holder = selection, within
            break
        if entries and not holder:
            holder = selection, within
    if holder:
        selection, within = holder
        value = fields_of(selection).value_of(within)
        return in_format(reference, selection.decoded(within.label, value))
    if reference.is_optional:
        return b""
    names = {
        selection.prefix + selection.renamed(name)
        for selection in reference.among
        for name in fields_of(selection).labels()
    }
    raise Problem(
        Reason.FIELD_NOT_FOUND,
        f"There is no value for {quoted(reference.label)} in {listed(map(str, reference.paths))}."
        f"{did_you_mean(reference.label, names)} The names with a value are "
        f"{listed(sorted(names), _MAX_LISTED) or 'none'}.",
    )


def in_format(reference: Reference, value: bytes) -> bytes:
    """Return the value, in OpenSSH form if the reference asks for that."""
    if not reference.as_openssh or (reference.is_optional and not value):
        return value
    try:
        return ssh_keys.as_openssh(value)
    except ssh_keys.Unreadable:
        message = f"For ?ssh-format=openssh, {quoted(reference.label)} must be {ssh_keys.READABLE}."
        raise Problem(Reason.INVALID_VALUE, message) from None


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
