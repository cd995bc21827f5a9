"""Find a vault or an item in a list, and describe a title that is missing or used twice.

Connect's filter is not used, since its escaping is not documented. Lists come in any order, and a
choice that flips would restart pods in a loop: so the held match wins, and the ID breaks ties.
For a message, callers pass only the vaults that the policy allows, so that it names no other.
"""

import bisect
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from typing import TypeVar

from ophooks.base.problems import Note, Problem, Reason, did_you_mean, listed, quoted
from ophooks.onepassword.items import ItemPath, ItemVersion, Summary, Vault, looks_like_id

T = TypeVar("T", Vault, Summary)

DUPLICATE_TITLE = "DuplicateTitle"
MAX_DESCRIBED = 5

_NEIGHBOURS = 25


def folded(name: str) -> str:
    """Return a name for loose comparison: without outer spaces, Unicode form and letter case."""
    return unicodedata.normalize("NFC", name).strip().casefold()


_folded_vault = lru_cache(maxsize=4096)(folded)  # Each lookup goes through all vaults.


def find_vault(vaults: Iterable[Vault], part: str, held: ItemVersion | None = None) -> Vault | None:
    return next(iter(matching_vaults(vaults, part, held)), None)


def matching_vaults(
    vaults: Iterable[Vault], part: str, held: ItemVersion | None = None
) -> list[Vault]:
    """Return the matches, best first: by title in any letter case, by ID, by folded title."""
    title, loose = part.casefold(), folded(part)
    ranked = [
        ((vault.title.casefold() != title, vault.id != part), vault)
        for vault in vaults
        if vault.id == part or _folded_vault(vault.title) == loose
    ]
    return _best(ranked, held.vault_id if held else None)


def _best(ranked: list[tuple[tuple[bool, bool], T]], held_id: str | None) -> list[T]:
    """Return the held match, or else the oldest of the best. Then those that rank no worse."""
    ranked.sort(key=lambda pair: (pair[1].id != held_id, pair[0], pair[1].created, pair[1].id))
    return [match for rank, match in ranked if rank <= ranked[0][0]]


class Listing:
    """The items of one vault, at a contentVersion that may have moved since the list before."""

    def __init__(
        self, summaries: Iterable[Summary], content_version: int | None = None, moved: bool = False
    ) -> None:
        self.content_version, self.follows_change = content_version, moved
        self.by_id = {summary.id: summary for summary in summaries}
        self._by_title: defaultdict[str, list[Summary]] = defaultdict(list)
        for summary in self.by_id.values():
            if not summary.archived:
                self._by_title[folded(summary.title)].append(summary)

    def find(self, part: str, held: ItemVersion | None = None) -> Summary | None:
        return next(iter(self.matching(part, held)), None)

    def matching(self, part: str, held: ItemVersion | None = None) -> list[Summary]:
        """Return the matches, best first: by ID, title as written, in any letter case, folded."""
        if part in self.by_id:
            return [self.by_id[part]]
        ranked = [
            ((item.title.casefold() != part.casefold(), item.title != part), item)
            for item in self._by_title.get(folded(part), ())
        ]
        return _best(ranked, held.item_id if held else None)

    def titles_near(self, part: str) -> set[str]:
        """Return the titles that start or end most like this one. Comparing all would be slow."""
        nearest = set()
        for step, titles in self._sorted_titles.items():
            at = bisect.bisect(titles, folded(part)[::step])
            near = titles[max(0, at - _NEIGHBOURS) : at + _NEIGHBOURS]
            nearest |= {self._by_title[title[::step]][0].title for title in near}
        return nearest

    @cached_property
    def _sorted_titles(self) -> dict[int, list[str]]:
        return {step: sorted(title[::step] for title in self._by_title) for step in (1, -1)}

    @cached_property
    def last_saved(self) -> int:
        """When any listed item was last saved, in seconds since 1970."""
        times = (item.saved or item.updated or item.created for item in self.by_id.values())
        return max(0, int(max(times).timestamp())) if self.by_id else 0

    def digest(self) -> int | None:
        """Return a hash of the list, or None if it has items whose changes it would not show."""
        summaries = frozenset(self.by_id.values())
        return hash(summaries) if all(summary.shows_edits for summary in summaries) else None

    def changed_since(self, before: "Listing") -> set[str]:
        """Return the IDs of the items that may have changed, and of others with their titles."""
        changed = set(self.by_id.values()) ^ set(before.by_id.values())
        changed |= {item for item in self.by_id.values() if not item.shows_edits}
        # A Secret may have another item of the title, which may now lead elsewhere.
        same_title = (before._by_title.get(folded(item.title), ()) for item in changed)
        return {item.id for item in changed} | {item.id for group in same_title for item in group}


def vault_hint(path: ItemPath, held: ItemVersion | None, vaults: Sequence[Vault]) -> str:
    """Return a space and a sentence on where a missing vault may be, if anything is known."""
    if renamed := next((vault for vault in vaults if held and vault.id == held.vault_id), None):
        return f" The vault that the Secret came from now has the title {quoted(renamed.title)}."
    return "" if looks_like_id(path.vault) else did_you_mean(path.vault, (v.title for v in vaults))


def item_hint(path: ItemPath, held: ItemVersion | None, listing: Listing) -> str:
    """Return the same for a missing item."""
    if listing.find(path.item):
        return ""
    if held and (summary := listing.by_id.get(held.item_id)):
        fate = "is archived" if summary.archived else f"now has the title {quoted(summary.title)}"
        return f" The item that the Secret came from {fate}."
    return did_you_mean(path.item, listing.titles_near(path.item))


def ambiguous(kind: str, title: str, matches: Sequence[Vault | Summary]) -> Problem:
    return Problem(
        Reason.TITLE_AMBIGUOUS,
        f"{len(matches)} {kind}s have the title {quoted(title)}. Their IDs are "
        f"{listed(match.id for match in matches)}, oldest first. Write one of them in place of "
        "the title, or rename the others in 1Password.",
    )


def duplicates(kind: str, title: str, matches: Sequence[Vault | Summary]) -> list[str]:
    """Return a sentence if there are several matches. The first is the one in use."""
    if len(matches) < 2:
        return []
    used, *others = (match.id for match in matches)
    choice = f"the Secret uses {quoted(used)}, and not {listed(others)}"
    return [f"{len(matches)} {kind}s have the title {quoted(title)}: {choice}."]


def duplicates_note(sentences: Sequence[str]) -> tuple[Note, ...]:
    message = f"{first_few(sorted(set(sentences)))} Rename the others, or write the ID."
    return (Note(DUPLICATE_TITLE, DUPLICATE_TITLE, message),) if sentences else ()


def first_few(sentences: Sequence[str]) -> str:
    more = len(sentences) - MAX_DESCRIBED
    return " ".join(sentences[:MAX_DESCRIBED]) + (f" There are {more} more." if more > 0 else "")
