"""Find a vault or an item in a list.

Titles are matched here and not by Connect's filter, whose escaping is not documented. Lists come in
any order, so ties are broken by ID: a choice that flips would restart pods in a loop.
"""

from collections import defaultdict
from collections.abc import Iterable

from ophooks.core.vaults import Summary, Vault


def find_vault(vaults: Iterable[Vault], part: str) -> Vault | None:
    """A title comes first, in any letter case. Then an ID."""
    title = part.casefold()
    return min(
        (vault for vault in vaults if vault.title.casefold() == title or vault.id == part),
        key=lambda vault: (vault.title.casefold() != title, vault.created, vault.id),
        default=None,
    )


class Listing:
    """The items of one vault."""

    def __init__(self, summaries: Iterable[Summary]) -> None:
        self.by_id = {summary.id: summary for summary in summaries}
        self._by_title: defaultdict[str, list[Summary]] = defaultdict(list)
        for summary in self.by_id.values():
            if not summary.archived:
                self._by_title[summary.title.casefold()].append(summary)

    def find(self, part: str) -> Summary | None:
        """An ID comes first. Then the title as written, and then in any letter case."""
        return self.by_id.get(part) or min(
            self._by_title.get(part.casefold(), ()),
            key=lambda summary: (summary.title != part, summary.created, summary.id),
            default=None,
        )

    def edited_since(self, before: "Listing") -> set[str]:
        """Return the IDs of the items in both lists that have changed, or that do not say."""
        return {
            item_id
            for item_id, summary in self.by_id.items()
            if item_id in before.by_id
            and (
                summary != before.by_id[item_id]
                or (summary.version, summary.updated) == (None, None)
            )
        }

    def may_resolve_differently(self, before: "Listing") -> bool:
        """Whether a title could now lead to another item."""
        return self._titles() != before._titles()

    def _titles(self) -> dict[str, tuple[str, bool]]:
        return {summary.id: (summary.title, summary.archived) for summary in self.by_id.values()}
