"""The items of one request. Every read of 1Password for a parent passes the policy here."""

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import datetime, timedelta
from typing import TypeVar

from ophooks.base.metadata_keys import REFRESH
from ophooks.base.problems import NO_SUCH_ITEM, Problem, Reason, quoted
from ophooks.kube import managed_fields
from ophooks.kube.objects import Secret
from ophooks.onepassword import lookup, policy
from ophooks.onepassword.catalog import Catalog
from ophooks.onepassword.freshness import KnownItem, KnownSecret, NotBefore
from ophooks.onepassword.items import Item, ItemPath, ItemVersion, ListVersion, Summary, Vault
from ophooks.onepassword.keys import HeldKeys
from ophooks.onepassword.lists import ANY_TIME
from ophooks.onepassword.lookup import Listing
from ophooks.onepassword.policy import Grant, PolicyFile
from ophooks.onepassword.values import ResolvedData
from ophooks.resources.requests import GeneratedSource, SecretRequest
from ophooks.secrets import nudges, records
from ophooks.settings import Settings
from ophooks.templates.recipes import ItemValues, compose

T = TypeVar("T")

# The most items of one Secret that are requested at the same time.
MAX_CONCURRENT = 16
# Allows for the API server's clock, and for its times being whole seconds.
_CLOCK_MARGIN = timedelta(seconds=10)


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
        self._items: Mapping[ItemPath, Item] = {}
        self.refresh_in = 0.0  # Seconds until the rate limit allows a refresh that it has put off.
        # What `listed` gives, for as long as what this reader has seen of the items is current.
        self.last_listed: int | None = None
        self._catalog = catalog
        self._request, self._live, self._now = request, live, now
        self._allow_empty = settings.allow_empty_values
        self._secret = f"{request.parent.uid}/{request.target.name}"
        self._known: dict[ItemPath, KnownItem] = {}
        self._grant = Grant(frozenset())
        self._refreshed = self._lists_since = ANY_TIME
        if not request.source.paths:
            return
        if settings.source is None:
            raise Problem(
                Reason.NOT_CONFIGURED,
                "ophooks runs without 1Password credentials. Give it OP_CONNECT_HOST and "
                "OP_CONNECT_TOKEN, or OP_SERVICE_ACCOUNT_TOKEN.",
            )
        self._grant = policy_file.grant(request.parent.namespace)
        if not self._grant.vaults and policy_file.has_no_rules:
            raise policy.no_rules()
        self._known = self._from_secret(live) if live else self._from_status()
        if not self._grant.allows_all:
            self._check_paths(self._grant)
        if value := request.parent.annotations.get(REFRESH):
            age = _age(managed_fields.last_annotated(request.parent, REFRESH), now)
            self._refreshed, self.refresh_in = catalog.refreshes.begin(
                self._secret, value, age, len(self._known)
            )

    @property
    def is_held_current(self) -> bool:
        """Whether nothing in the cluster suggests that the Secret's items have been superseded."""
        return all(known.is_held_current for known in self._known.values())

    def refetch_lists(self, secret: Secret) -> None:
        """Have the items looked up past the cache, once for this version of the Secret."""
        if not ((record := records.read(secret)) and record.is_ignored):
            self._lists_since = self._catalog.refetches.refetch_if_allowed(
                (secret.uid, secret.version)
            )

    def listed(self) -> int | None:
        """Return a hash that changes with any of the items, or None. It fetches only lists."""
        hashes = tuple(self._each(self._catalog.listed).values())
        self.last_listed = None if self._refreshed != ANY_TIME or None in hashes else hash(hashes)
        return self.last_listed

    def note_unchanged(self) -> None:
        """Tell the catalog that each item is where it was, though none has been fetched."""
        for known in self._known.values():
            self._catalog.note_found(known)

    def values(self) -> ResolvedData:
        """Return the keys that the request makes of its items."""
        recipe, address = self._request.source.recipe, self._request.address
        return self.with_items(lambda items: items.with_versions(compose(recipe, items, address)))

    def with_items(self, use: Callable[[ItemValues], T]) -> T:
        """Fetch the items and use them. A field may be newer than the lists, so refetch once."""
        items = self._fetch(self._lists_since)
        self._finish_refresh()
        try:
            return use(items)
        except Problem as problem:
            if problem.reason is not Reason.FIELD_NOT_FOUND:
                raise
        cause = (self._request.parent.uid, self._request.parent.generation)
        return use(self._fetch(self._catalog.refetches.refetch_if_allowed(cause)))

    def for_write(
        self, path: ItemPath, written: ItemVersion | None, since: float
    ) -> tuple[Vault, Listing, Item | None]:
        """Return an item, or the list that lacks it, as read no earlier than `since`."""
        held, item, absence = self._known[path].held, None, None
        try:
            item = self._item_since(path, written, since)
            self._check_vault(path, item.ref)
        except Problem as problem:
            if problem.reason not in NO_SUCH_ITEM:
                raise
            absence = self._with_hint(problem, path, held or written)
        if len(self._known) == 1:
            self._finish_refresh()
        vault = lookup.find_vault(self._catalog.latest_vaults(), path.vault, held)
        listing = self._catalog.latest_items(vault) if vault else None
        if not (vault and listing and self._allows(vault.id)):
            raise absence or Problem(Reason.VAULT_NOT_FOUND, "1Password does not list the vault.")
        earlier = [ref for ref in (held, written) if ref]
        summaries = filter(None, (listing.by_id.get(ref.item_id) for ref in earlier))
        # An item that is listed, or has only been renamed, must not be created a second time.
        if absence and (
            listing.find(path.item) or any(not summary.archived for summary in summaries)
        ):
            raise absence
        if item and any(ref.is_ahead_of(item.ref) for ref in earlier):
            message = f"1Password serves an older version of {quoted(str(path))} than it did."
            raise Problem(Reason.SOURCE_BEHIND, f"{message} Wait for it to catch up.")
        return vault, listing, item

    def with_origins(self, values: ResolvedData) -> ResolvedData:
        """Return the values with the lists that led to their items, and any duplicate titles."""
        list_versions, duplicates = {}, []
        for path, ref in values.items.items():
            if self._live and nudges.tells_of_outage(self._live):
                self._catalog.watched.note_doubted(ref.item_id)
            recorded = self._known[path].secret.list_versions.get(ref.path)
            if version := recorded or self._list_version(path):
                list_versions[ref.path] = version
            vaults, items = self._matches(path, ref)
            duplicates += lookup.duplicates("vault", path.vault, self._allowed(vaults))
            duplicates += lookup.duplicates("item", path.item, items)
        notes = (*values.notes, *lookup.duplicates_note(duplicates))
        return replace(values, list_versions=list_versions, notes=notes)

    def _matches(self, path: ItemPath, ref: ItemVersion) -> tuple[list[Vault], list[Summary]]:
        """Return the vaults and the items that fit a path. Those of `ref` come first."""
        vaults = lookup.matching_vaults(self._catalog.latest_vaults(), path.vault, ref)
        is_listed = vaults and vaults[0].id == ref.vault_id
        listing = self._catalog.latest_items(vaults[0]) if is_listed else None
        return vaults, listing.matching(path.item, ref) if listing else []

    def _check_unique(self, path: ItemPath, ref: ItemVersion) -> None:
        """Raise if a title fits several vaults or items, unless the Secret has this one already."""
        source, held = self._request.source, self._known[path].secret.items
        # Two clusters may each have created a generator's item, and both settle on the older.
        is_stored = isinstance(source, GeneratedSource) and path == source.generator.store
        if is_stored or any(other.path == ref.path for other in held):
            return
        vaults, items = self._matches(path, ref)
        # A rule with an ID makes the choice. One with the title leaves it as open as the path does.
        vaults = [v for v in vaults if self._allows(v.id) or self._grant.has_title(v.title)]
        if len(vaults) > 1 and all(other.vault_id != ref.vault_id for other in held):
            raise lookup.ambiguous("vault", path.vault, vaults)
        if len(items) > 1:
            raise lookup.ambiguous("item", path.item, items)

    def _from_secret(self, live: Secret) -> dict[ItemPath, KnownItem]:
        record = records.read_or_infer(live, self._request)
        version = str(live.metadata.get("resourceVersion"))
        held = record.items
        if not held and self._request.source.is_recoverable:
            held = self._reported_items()  # A tool may have replaced the Secret, record and all.
        secret = KnownSecret(self._secret, version, held.values(), record.list_versions)
        return {
            path: KnownItem(path, held.get(path), secret, nudges.read(live, path))
            for path in self._request.source.paths
        }

    def _from_status(self) -> dict[ItemPath, KnownItem]:
        status, held = self._request.reported, self._reported_items()
        secret = KnownSecret(
            self._secret,
            status.secret_uid or "",
            held.values(),
            status.list_versions,
            status.may_have_had_secret,
            written_by=status.missing_since and status.missing_since + _CLOCK_MARGIN,
        )
        return {
            path: KnownItem(path, held.get(path), secret, None, status.versions.get(path, 0))
            for path in self._request.source.paths
        }

    def _reported_items(self) -> Mapping[ItemPath, ItemVersion]:
        """Return the items that a lost Secret had, from vaults that the policy still grants."""
        held = self._request.reported.held
        return {path: ref for path, ref in held.items() if self._allows(ref.vault_id)}

    def _held_keys(self) -> HeldKeys:
        """Return what the Secret's record says of its keys, or else what the status does."""
        reported = frozenset(self._request.reported.key_sections)
        if self._live is None:
            return HeldKeys(reported)
        record = records.read_or_infer(self._live, self._request)
        sections = (
            (reported or None) if record.key_sections is None else frozenset(record.key_sections)
        )
        return HeldKeys(sections, frozenset(record.keys), self._live.data)

    def _get(self, known: KnownItem, not_before: NotBefore) -> Item:
        """Fetch an item. Only this needs to know when the Secret was last written."""
        if self._live and (written := managed_fields.last_written(self._live)):
            written_by, age = written + _CLOCK_MARGIN, _age(written, self._now)
            known = known._replace(secret=known.secret._replace(written_by=written_by, age=age))
        return self._catalog.get(known, not_before)

    def _fetch(self, lists_since: float) -> ItemValues:
        not_before = NotBefore(max(lists_since, self._refreshed), self._refreshed)
        items = self._each(lambda known: self._get(known, not_before))
        for path, item in items.items():
            self._check_vault(path, item.ref)
            self._check_unique(path, item.ref)
        hashes = tuple(item.listed for item in items.values())
        self.last_listed = None if None in hashes else hash(hashes)
        held = self._held_keys()
        values = ItemValues(items, self._catalog.file, allow_empty=self._allow_empty, held=held)
        self._items = values.items
        return values

    def _item_since(self, path: ItemPath, written: ItemVersion | None, since: float) -> Item:
        """Fetch an item again, and also its lists unless it is the one in use already."""
        known, since = self._known[path], max(since, self._refreshed)
        known = known._replace(nudge=known.nudge or written)
        # Until a generator has taken its values, a list may yet show an older item of the title.
        if in_use := written if self._request.source.is_recoverable else known.held:
            with contextlib.suppress(Problem):
                item = self._get(known, NotBefore(self._refreshed, since))
                if item.ref.path == in_use.path:
                    return item
        return self._get(known, NotBefore(since, since))

    def _finish_refresh(self) -> None:
        if self._refreshed != ANY_TIME:
            self._catalog.refreshes.finish(self._secret, self._request.parent.annotations[REFRESH])

    def _list_version(self, path: ItemPath) -> ListVersion | None:
        version = self._items[path].list_version if path in self._items else None
        if version and version.left_vault and not self._allows(version.left_vault):
            # The Secret had the ID already. A denied vault must look like one that is gone.
            return version._replace(left_version=None)
        return version

    def _each(self, read: Callable[[KnownItem], T]) -> dict[ItemPath, T]:
        """Read each path in turn, while the requests for the next few are under way."""
        paths, results = list(self._known), {}
        for index, path in enumerate(paths):
            for later in paths[index + 1 : index + MAX_CONCURRENT]:
                if later not in results:
                    with self._catalog.ahead():
                        results[later] = read(self._known[later])
            try:
                if path not in results:
                    results[path] = read(self._known[path])
            except Problem as problem:
                if problem.reason not in NO_SUCH_ITEM:
                    raise
                raise self._with_hint(problem, path, self._known[path].held) from None
        return {path: results[path] for path in paths}

    def _with_hint(self, problem: Problem, path: ItemPath, held: ItemVersion | None) -> Problem:
        """Add the new title of what is missing, or a similar one, from allowed vaults only."""
        vaults = self._catalog.latest_vaults()
        if vault := lookup.find_vault(vaults, path.vault, held):
            listing = self._catalog.latest_items(vault) if self._allows(vault.id) else None
            hint = lookup.item_hint(path, held, listing) if listing else ""
        else:
            hint = lookup.vault_hint(path, held, self._allowed(vaults))
        return Problem(problem.reason, problem.message + hint)

    def _check_paths(self, grant: Grant) -> None:
        """Raise for a denied vault before any item is read, so that nothing in it shows."""

        def allows(known: KnownItem, since: float) -> bool:
            return grant.allows(known.path.vault, self._catalog.vaults(known, since), known.held)

        refetch = self._catalog.refetches.refetch_if_allowed
        for path, known in self._known.items():
            # The refetch is made whether or not the vault exists, so its time tells nothing.
            if not (
                grant.vaults and (allows(known, ANY_TIME) or allows(known, refetch(path.vault)))
            ):
                raise policy.denied(self._request.parent.namespace, path.vault)

    def _check_vault(self, path: ItemPath, ref: ItemVersion) -> None:
        """Raise if the title has come to lead to a denied vault since it was checked."""
        if not self._allows(ref.vault_id):
            raise policy.denied(self._request.parent.namespace, path.vault)

    def _allows(self, vault_id: str) -> bool:
        grant = self._grant
        return grant.allows_all or grant.allows_id(vault_id, self._catalog.latest_vaults())

    def _allowed(self, vaults: list[Vault]) -> list[Vault]:
        return [vault for vault in vaults if self._allows(vault.id)]


def _age(moment: datetime | None, now: datetime) -> float:
    return max(0, (now - moment - _CLOCK_MARGIN).total_seconds()) if moment else 0
