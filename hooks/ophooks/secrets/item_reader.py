"""The items of one request. Every read of 1Password for a parent passes the policy here."""

import contextlib
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import TypeVar

from ophooks.base.problems import NO_SUCH_ITEM, Problem, Reason, quoted
from ophooks.kube.objects import Secret
from ophooks.onepassword import lookup, policy
from ophooks.onepassword.catalog import Catalog
from ophooks.onepassword.digests import Digest
from ophooks.onepassword.freshness import FreshnessHints, Refresh
from ophooks.onepassword.items import Item, ItemPath, ItemVersion, ListVersion, Vault
from ophooks.onepassword.lists import ANY_TIME
from ophooks.onepassword.lookup import Listing
from ophooks.onepassword.policy import Grant, PolicyFile
from ophooks.onepassword.values import ResolvedData
from ophooks.resources.requests import SecretRequest
from ophooks.secrets import hints
from ophooks.settings import Settings
from ophooks.templates.recipes import ItemValues

T = TypeVar("T")

# The most items of one Secret that are requested at the same time.
MAX_CONCURRENT = 16


class ItemReader:
    def __init__(
        self,
        catalog: Catalog,
        settings: Settings,
        policy_file: PolicyFile,
        request: SecretRequest,
        live: Secret | None,
        now: datetime,
    ) -> None:
        self.refresh_wait = 0.0  # Seconds until a refresh that the rate limit has put off.
        self.items: dict[ItemPath, Item] = {}
        self._catalog = catalog
        self._request = request
        self._allow_empty = settings.allow_empty_values
        self._hints = hints.of_each(request, live, now)
        self._grant: Grant | None = None
        self._refresh: Refresh | None = None
        if not request.source.paths:
            return
        if settings.source is None:
            raise Problem(
                Reason.NOT_CONFIGURED,
                "ophooks runs without 1Password credentials. Give it OP_CONNECT_HOST and "
                "OP_CONNECT_TOKEN, or OP_SERVICE_ACCOUNT_TOKEN.",
            )
        self._grant = policy_file.grant(request.parent.namespace)
        if self._grant and live is None:
            self._forget_denied_vaults()
        if self._grant:
            self._check_paths(self._grant)
        if refresh := hints.refresh_of(request, now):
            self._begin_refresh(refresh)

    def recall(self, spec_digest: bytes) -> dict[ItemPath, Digest] | None:
        """Return a digest for each item, if all are still what the Secret holds."""
        if self._refresh:
            return None
        found = self._each(partial(self._catalog.recall, spec_digest=spec_digest))
        digests = {path: digest for path, digest in found.items() if digest}
        return digests if len(digests) == len(found) else None

    def listed(self) -> Hashable:
        """Return a value that changes with any of the items, or None. It fetches only lists."""
        found = tuple(self._each(self._catalog.listed).values())
        return None if self._refresh or None in found else found

    def with_items(self, use: Callable[[ItemValues], T]) -> T:
        """Fetch the items and use them. A field may be newer than the lists, so refetch once."""
        items = self._take(self._each(self._catalog.item))
        if self._refresh:
            self._catalog.refreshes.finish(self._refresh)
        try:
            return use(items)
        except Problem as problem:
            if problem.reason is not Reason.FIELD_NOT_FOUND:
                raise
        cause = (self._request.parent.uid, self._request.parent.generation)
        refetched = self._each(lambda path, hints: self._catalog.refetch_item(path, cause, hints))
        return use(self._take(refetched))

    def for_write(
        self, path: ItemPath, known: ItemVersion | None, since: float
    ) -> tuple[Vault, Listing, Item | None]:
        """Return an item, or the list that lacks it, as read no earlier than `since`."""
        held, item, absence = self._hints[path].held.get(path), None, None
        try:
            item = self._item_since(path, known, since)
            self._check_vault(path, item.ref)
        except Problem as problem:
            if problem.reason not in NO_SUCH_ITEM:
                raise
            absence = Problem(problem.reason, problem.message + self._hint(path, known))
        if self._refresh and len(self._hints) == 1:
            self._catalog.refreshes.finish(self._refresh)
        vault = lookup.find_vault(self._catalog.latest_vaults(), path.vault, held)
        listing = self._catalog.latest_items(vault) if vault else None
        if not (vault and listing and self._allows(vault.id)):
            raise absence or Problem(Reason.VAULT_NOT_FOUND, "1Password does not list the vault.")
        earlier = (listing.by_id.get(one.item_id) for one in (held, known) if one)
        # An item that is listed, or has only been renamed, must not be created a second time.
        if absence and (
            listing.find(path.item) or any(one and not one.archived for one in earlier)
        ):
            raise absence
        if item and any(one and one.is_ahead_of(item.ref) for one in (held, known)):
            message = f"1Password serves an older version of {quoted(str(path))} than it did."
            raise Problem(Reason.SOURCE_BEHIND, f"{message} Wait for it to catch up.")
        return vault, listing, item

    def with_origins(self, values: ResolvedData) -> ResolvedData:
        """Return the values with the lists that led to their items, and any duplicate titles."""
        list_versions, duplicates = {}, []
        for path, ref in values.items.items():
            recorded = self._hints[path].list_versions.get(ref.path)
            if version := recorded or self._list_version(path):
                list_versions[ref.path] = version
            vaults = lookup.matching_vaults(self._catalog.latest_vaults(), path.vault, ref)
            if len(vaults) > 1:
                duplicates += lookup.duplicates("vault", path.vault, self._allowed(vaults))
            if vaults and vaults[0].id == ref.vault_id:
                listing = self._catalog.latest_items(vaults[0])
                matches = listing.matching(path.item, ref) if listing else []
                duplicates += lookup.duplicates("item", path.item, matches)
        notes = (*values.notes, *lookup.duplicates_note(duplicates))
        return replace(values, list_versions=list_versions, notes=notes)

    def _item_since(self, path: ItemPath, known: ItemVersion | None, since: float) -> Item:
        """Fetch an item again, and also its lists unless it is the one in use already."""
        hints = self._hints[path]
        hints = replace(hints, nudge=hints.nudge or known, item_refreshed=since)
        # Until a generator has taken its values, a list may yet show an older item of the title.
        if in_use := known if self._request.source.is_recoverable else hints.held.get(path):
            with contextlib.suppress(Problem):
                if (item := self._catalog.item(path, hints)).ref.path == in_use.path:
                    return item
        return self._catalog.item(path, replace(hints, refreshed=max(hints.refreshed, since)))

    def _list_version(self, path: ItemPath) -> ListVersion | None:
        version = self.items[path].list_version if path in self.items else None
        if version and version.left_vault and not self._allows(version.left_vault):
            # The Secret had the ID already. A denied vault must look like one that is gone.
            return version._replace(left_version=None)
        return version

    def _each(self, read: Callable[[ItemPath, FreshnessHints], T]) -> dict[ItemPath, T]:
        """Read each path in turn, while the requests for the next few are under way."""
        paths, found = list(self._hints), {}
        for index, path in enumerate(paths):
            for later in paths[index + 1 : index + MAX_CONCURRENT]:
                if later not in found:
                    with self._catalog.ahead():
                        found[later] = read(later, self._hints[later])
            try:
                if path not in found:
                    found[path] = read(path, self._hints[path])
            except Problem as problem:
                if problem.reason not in NO_SUCH_ITEM:
                    raise
                raise Problem(problem.reason, problem.message + self._hint(path)) from None
        return {path: found[path] for path in paths}

    def _hint(self, path: ItemPath, known: ItemVersion | None = None) -> str:
        """Return the new title of what is missing, or a similar one, from allowed vaults only."""
        held, vaults = self._hints[path].held.get(path, known), self._catalog.latest_vaults()
        vault = lookup.find_vault(vaults, path.vault, held)
        if vault is None:
            return lookup.vault_hint(path, held, self._allowed(vaults))
        listing = self._catalog.latest_items(vault) if self._allows(vault.id) else None
        return lookup.item_hint(path, held, listing) if listing else ""

    def _begin_refresh(self, refresh: Refresh) -> None:
        since, self.refresh_wait = self._catalog.refreshes.begin(refresh, len(self._hints))
        if since != ANY_TIME:
            self._refresh = refresh
            self._hints = {path: replace(one, refreshed=since) for path, one in self._hints.items()}

    def _take(self, items: Mapping[ItemPath, Item]) -> ItemValues:
        for path, item in items.items():
            self._check_vault(path, item.ref)
        values = ItemValues(items, self._catalog.file, allow_empty=self._allow_empty)
        self.items = values.items
        return values

    def _forget_denied_vaults(self) -> None:
        """Let a deleted Secret be made from the vault that the policy now grants for its title."""
        for path, known in self._hints.items():
            if path in known.held and not self._allows(known.held[path].vault_id):
                self._hints[path] = replace(known, held={})

    def _check_paths(self, grant: Grant) -> None:
        """Raise for a denied vault before any item is read, so that nothing in it shows."""
        for path, known in self._hints.items():
            held = known.held.get(path)
            # The refetch is made whether or not the vault exists, so its time tells nothing.
            if not grant.vaults or not (
                grant.allows(path.vault, self._catalog.vaults(path, known), held)
                or grant.allows(path.vault, self._catalog.refetch_vaults(path), held)
            ):
                raise policy.denied(self._request.parent.namespace, path.vault)

    def _check_vault(self, path: ItemPath, ref: ItemVersion) -> None:
        """Raise if the title has come to lead to a denied vault since it was checked."""
        if not self._allows(ref.vault_id):
            raise policy.denied(self._request.parent.namespace, path.vault)

    def _allows(self, vault_id: str) -> bool:
        return not self._grant or self._grant.allows_id(vault_id, self._catalog.latest_vaults())

    def _allowed(self, vaults: list[Vault]) -> list[Vault]:
        return [vault for vault in vaults if self._allows(vault.id)]
