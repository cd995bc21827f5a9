"""The items of one request. Every read of 1Password for a parent passes the policy here."""

import contextlib
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from datetime import datetime, timedelta
from typing import TypeVar

from ophooks.base.metadata_keys import REFRESH
from ophooks.base.problems import NO_SUCH_ITEM, Problem, Reason, quoted
from ophooks.kube import managed_fields
from ophooks.kube.objects import Secret
from ophooks.onepassword import fetcher, lookup, policy
from ophooks.onepassword.connections import Connections
from ophooks.onepassword.freshness import ANY_TIME, KnownItem, KnownSecret
from ophooks.onepassword.items import File, Item, ItemPath, ItemVersion, ListVersion, Summary, Vault
from ophooks.onepassword.keys import HeldKeys
from ophooks.onepassword.lookup import Listing
from ophooks.onepassword.policy import NamespaceRules
from ophooks.onepassword.values import ResolvedData
from ophooks.resources.requests import GeneratedSource, SecretRequest, check_vault_accepted
from ophooks.secrets import nudges, records
from ophooks.templates.recipes import ItemValues, compose
from ophooks.templates.references import SAME_VAULT

T = TypeVar("T")

MAX_CONCURRENT = 16  # The most items of one Secret that are requested at the same time.
_CLOCK_MARGIN = timedelta(seconds=10)  # For the API server's clock, which has whole seconds.
_POLICY_LAG_SECONDS = 90  # Each replica's kubelet brings it a new policy within this time.


class PathReader:
    """One path, with the token that the policy gives it and the vaults that it may read by that."""

    def __init__(self, connections: Connections, rules: NamespaceRules, known: KnownItem) -> None:
        self._connections, self._namespace = connections, rules.namespace
        self.path, self.held, lists = known.path, known.held, known.secret.list_versions
        self.connection = connection = connections.for_vault(rules, self.path.vault, self.held)
        self._recorded = lists.get(self.held.path) if self.held else None  # By whichever token.
        if (moved := self._recorded) and moved.left_vault and moved.token == connection.label:
            connections.moved_to.put((known.secret.name, self.path), connection.label)
        self.known = known._replace(secret=known.secret.for_token(connection.label))
        self.catalog, self.grant = connection.catalog, rules.grant(connection.credential)
        self.lists_since = self.refreshed = ANY_TIME  # The second is when `refresh` was granted.

    def check_path(self) -> None:
        """Raise for a denied vault before any item is read, so that nothing in it shows."""
        vault, refetch = self.path.vault, self.catalog.refetches.refetch_if_allowed

        def allows(since: float) -> bool:
            return self.grant.allows(vault, self.catalog.vaults(self.known, since), self.held)

        # The refetch is made whether or not the vault exists, so its time tells nothing.
        if not (self.grant.allows_all or allows(ANY_TIME) or allows(refetch(vault))):
            raise policy.denied(self._namespace, vault)

    def check_vault(self, ref: ItemVersion) -> None:
        """Raise if the title has come to lead to a denied vault since it was checked."""
        if not self.allows(ref.vault_id):
            raise policy.denied(self._namespace, self.path.vault)

    def check_not_led_back(self, ref: ItemVersion) -> None:
        """Raise if this may be the old policy, which would undo a move to another token's vault."""
        moved, key = self._recorded, (self.known.secret.name, self.path)
        if not moved or moved.left_vault != ref.vault_id or moved.token == self.connection.label:
            return
        # It is not if this replica has had that token for the path, or if enough time has passed.
        if self._connections.moved_to.get(key) != moved.token:
            since = self.catalog.refetches.refetch_once((key, self.held, moved))
            if self._connections.limits.clock() - since < _POLICY_LAG_SECONDS:
                raise Problem(
                    Reason.SOURCE_BEHIND,
                    f"The policy leads {quoted(str(self.path))} back to the token that the "
                    "Secret has just left. Wait until every replica has the same policy.",
                )

    def check_unique(self, ref: ItemVersion) -> None:
        """Raise if a title fits several vaults or items, unless the Secret has this one already."""
        path, held = self.path, self.known.secret.items
        if any(other.path == ref.path for other in held):
            return
        vaults, items = self.matches(ref)
        # A rule with an ID makes the choice. One with the title leaves it as open as the path does.
        vaults = [v for v in vaults if self.allows(v.id) or self.grant.has_title(v.title)]
        if len(vaults) > 1 and all(other.vault_id != ref.vault_id for other in held):
            raise lookup.ambiguous("vault", path.vault, vaults)
        if len(items) > 1:
            raise lookup.ambiguous("item", path.item, items)

    def matches(self, ref: ItemVersion) -> tuple[list[Vault], list[Summary]]:
        """Return the vaults and the items that fit the path. Those of `ref` come first."""
        vaults = lookup.matching_vaults(self.catalog.latest_vaults(), self.path.vault, ref)
        is_listed = vaults and vaults[0].id == ref.vault_id
        listing = self.catalog.latest_items(vaults[0]) if is_listed else None
        return vaults, listing.matching(self.path.item, ref) if listing else []

    def list_version(self, ref: ItemVersion, found: ListVersion | None) -> ListVersion | None:
        """Return the list to record for an item: the first in which this token found it."""
        recorded = self.known.secret.list_versions.get(ref.path)
        if recorded and found and ref != self.held and not self.connection.is_connect:
            # With a service account it moves on with each new version, for `is_listed_as_held`.
            return recorded._replace(last_saved=max(recorded.last_saved, found.last_saved))
        if found and found.left_vault and not self.allows(found.left_vault):
            # The Secret had the ID already. A denied vault must look like one that is gone.
            found = found._replace(left_version=None)
        return recorded or (found and found._replace(token=self.connection.label))

    def with_hint(self, problem: Problem, held: ItemVersion | None) -> Problem:
        """Add the new title of what is missing, or a similar one, from allowed vaults only."""
        path, vaults = self.path, self.catalog.latest_vaults()
        if vault := lookup.find_vault(vaults, path.vault, held):
            listing = self.catalog.latest_items(vault) if self.allows(vault.id) else None
            hint = lookup.item_hint(path, held, listing) if listing else ""
        else:
            hint = lookup.vault_hint(path, held, [each for each in vaults if self.allows(each.id)])
        return Problem(problem.reason, problem.message + hint)

    def allows(self, vault_id: str) -> bool:
        return self.grant.allows_all or self.grant.allows_id(vault_id, self.catalog.latest_vaults())


class ItemReader:
    """Paths are as the manifest writes them. `rules_of` gives the policy for a namespace."""

    def __init__(
        self,
        connections: Connections,
        rules_of: Callable[[str], NamespaceRules],
        request: SecretRequest,
        live: Secret | None,
        now: datetime,
    ) -> None:
        self._items: Mapping[ItemPath, Item] = {}
        self.refresh_in = 0.0  # Seconds until the rate limit allows a refresh that it has put off.
        # What `listed` gives, for as long as what this reader has seen of the items is current.
        self.last_listed: int | None = None
        self._connections, self._request, self._live, self._now = connections, request, live, now
        self._secret = f"{request.parent.uid}/{request.target.name}"
        self.paths: dict[ItemPath, PathReader] = {}
        self._record = records.read_or_infer(live, request) if live else None
        if not request.source.paths:
            return
        self.rules = rules = rules_of(request.parent.namespace)
        held, status = self._record.items if self._record else {}, request.reported
        if not held and (not live or request.source.is_recoverable):
            held = self._reported_items()  # The Secret is gone, or replaced with its record.
        if live and self._record:
            version = str(live.metadata.get("resourceVersion"))
            secret = KnownSecret(self._secret, version, held.values(), self._record.list_versions)
        else:
            gone = self._secret, status.secret_uid or "", held.values(), status.list_versions
            written_by = status.missing_since and status.missing_since + _CLOCK_MARGIN
            secret = KnownSecret(*gone, status.may_have_had_secret, written_by)
        for path in request.source.paths:
            nudge = nudges.read(live, path) if live else None
            reported = 0 if live else status.versions.get(path, 0)
            known = KnownItem(rules.resolved(path), held.get(path), secret, nudge, reported)
            self.paths[path] = PathReader(connections, rules, known)
            self.paths[path].check_path()
        if value := request.parent.annotations.get(REFRESH):
            age = _age(managed_fields.last_annotated(request.parent, REFRESH), now)
            for reader in self.paths.values():
                begin = reader.catalog.refetches.begin_refresh
                reader.refreshed, wait = begin(self._secret, value, age, len(self.paths))
                self.refresh_in = max(self.refresh_in, wait)

    def refetch_lists(self, cause: Hashable) -> None:
        """Have the items looked up past the cache, once for each cause."""
        for reader in self.paths.values():
            reader.lists_since = reader.catalog.refetches.refetch_if_allowed(cause)

    def listed(self) -> int | None:
        """Return a hash that changes with any of the items, or None. It fetches only lists."""
        hashes = self._each(lambda reader: reader.catalog.listed(reader.known))
        is_refreshed = any(reader.refreshed != ANY_TIME for reader in self.paths.values())
        self.last_listed = None if is_refreshed else _joined(*hashes.values())
        return self.last_listed

    def values(self) -> ResolvedData:
        recipe, address = self._request.source.recipe, self._request.address
        return self.with_items(lambda items: items.with_versions(compose(recipe, items, address)))

    def with_items(self, use: Callable[[ItemValues], T]) -> T:
        """Fetch the items and use them. A field may be newer than the lists, so refetch once."""
        items = self._fetch()
        self._finish_refresh()
        try:
            return use(items)
        except Problem as problem:
            if problem.reason is not Reason.FIELD_NOT_FOUND:
                raise
        self.refetch_lists((self._request.parent.uid, self._request.parent.generation))
        return use(self._fetch())

    def for_write(
        self, path: ItemPath, written: ItemVersion | None, since: float
    ) -> tuple[Vault, Listing, Item | None]:
        """Return an item, or the list that lacks it, as read no earlier than `since`."""
        reader = self.paths[path]
        path, held, item, absence = reader.path, reader.held, None, None
        try:
            item = self._item_since(reader, written, since)
            reader.check_vault(item.ref)
        except Problem as problem:
            if problem.reason not in NO_SUCH_ITEM:
                raise
            absence = reader.with_hint(problem, held or written)
        if len(self.paths) == 1:
            self._finish_refresh()
        vault = lookup.find_vault(reader.catalog.latest_vaults(), path.vault, held)
        listing = reader.catalog.latest_items(vault) if vault else None
        if not (vault and listing and reader.allows(vault.id)):
            raise absence or Problem(Reason.VAULT_NOT_FOUND, "1Password does not list the vault.")
        earlier = [ref for ref in (held, written) if ref]
        summaries = filter(None, (listing.by_id.get(ref.item_id) for ref in earlier))
        # An item that is listed, or has only been renamed, must not be created a second time.
        if absence and (listing.find(path.item) or not all(each.archived for each in summaries)):
            raise absence
        if item and any(ref.is_ahead_of(item.ref) for ref in earlier):
            message = f"1Password serves an older version of {quoted(str(path))} than it did."
            raise Problem(Reason.SOURCE_BEHIND, f"{message} Wait for it to catch up.")
        return vault, listing, item

    def with_origins(self, values: ResolvedData) -> ResolvedData:
        """Return the values with the lists that led to their items, and any duplicate titles."""
        list_versions, duplicates = {}, []
        for path, ref in values.items.items():
            reader, item = self.paths[path], self._items.get(path)
            if self._live and (nudges.is_unreadable(self._live) or nudges.is_cut_off(self._live)):
                reader.catalog.note_doubted(ref.item_id)
            found = item.list_version if item else None
            if found and path.vault == SAME_VAULT:
                found = found._replace(left_vault="", left_version=None)  # It may be led back.
            if version := reader.list_version(ref, found):
                list_versions[ref.path] = version
            vaults, items = reader.matches(ref)
            vaults = [vault for vault in vaults if reader.allows(vault.id)]
            duplicates += lookup.duplicates("vault", reader.path.vault, vaults)
            duplicates += lookup.duplicates("item", path.item, items)
        notes = (*values.notes, *lookup.duplicates_note(duplicates))
        return replace(values, list_versions=list_versions, notes=notes)

    def _reported_items(self) -> Mapping[ItemPath, ItemVersion]:
        """Return the items that a lost Secret had, from vaults that the policy still grants."""
        granted = {}
        for path, ref in self._request.reported.held.items():
            try:
                known = KnownItem(self.rules.resolved(path), ref)
                if PathReader(self._connections, self.rules, known).allows(ref.vault_id):
                    granted[path] = ref
            except Problem:
                if path in self._request.source.paths:
                    raise
        return granted

    def _get(self, reader: PathReader, known: KnownItem, lists: float, item: float) -> Item:
        """Fetch an item. Only this needs to know when the Secret was last written."""
        if self._live and (written := managed_fields.last_written(self._live)):
            written_by, age = written + _CLOCK_MARGIN, _age(written, self._now)
            known = known._replace(secret=known.secret._replace(written_by=written_by, age=age))
        return reader.catalog.get(known, max(lists, reader.refreshed), max(item, reader.refreshed))

    def _fetch(self) -> ItemValues:
        source = self._request.source
        try:
            items = self._each(lambda path: self._get(path, path.known, path.lists_since, ANY_TIME))
        except Problem as problem:
            if problem.reason is Reason.ITEM_NOT_FOUND:
                self._check_default_vault({})
            raise
        for path, item in items.items():
            self.paths[path].check_vault(item.ref)
            self.paths[path].check_not_led_back(item.ref)
            # Two clusters may each have created a generator's item, and both settle on the older.
            if not (isinstance(source, GeneratedSource) and path == source.generator.store):
                self.paths[path].check_unique(item.ref)
        self._check_default_vault(items)
        self.last_listed = _joined(*(item.listed for item in items.values()))
        catalogs = {item.ref: self.paths[path].catalog for path, item in items.items()}
        # What the Secret's record says of its keys, or else what the status does.
        reported = frozenset(self._request.reported.key_sections)
        held = HeldKeys(reported)
        if self._live and (record := self._record):
            own = record.key_sections
            sections = (reported or None) if own is None else frozenset(own)
            held = HeldKeys(sections, frozenset(record.keys), self._live.data)

        def read(item: Item, file: File) -> bytes:
            return catalogs[item.ref].file(item, file)

        allow_empty = self._connections.settings.allow_empty_values
        values = ItemValues(items, read, allow_empty=allow_empty, held=held)
        self._items = values.items
        return values

    def _check_default_vault(self, items: Mapping[ItemPath, Item]) -> None:
        """Raise if the Secret has values from ".", and that has come to mean another vault."""
        path = next((path for path in self.paths if path.vault == SAME_VAULT), None)
        if not (path and self._record):
            return
        reader, ref = self.paths[path], items[path].ref if path in items else None
        listed = reader.catalog.latest_vaults()
        vault = lookup.find_vault(listed, reader.path.vault, ref or reader.held)
        if ref and not (vault and vault.id == ref.vault_id):  # Connect serves some unlisted ones.
            vault = Vault(ref.vault_id, reader.path.vault, self._now, None)
        held = self._record.items or self._request.reported.held
        for earlier in {held[each].vault_id for each in held if each.vault == SAME_VAULT}:
            if vault and vault.id != earlier and reader.allows(vault.id):
                check_vault_accepted(self._request.parent, SAME_VAULT, earlier, vault, "read from")

    def _item_since(self, reader: PathReader, written: ItemVersion | None, since: float) -> Item:
        """Fetch an item again, and also its lists unless it is the one in use already."""
        known = reader.known._replace(nudge=reader.known.nudge or written)
        # Until a generator has taken its values, a list may yet show an older item of the title.
        if in_use := written if self._request.source.is_recoverable else known.held:
            with contextlib.suppress(Problem):
                item = self._get(reader, known, ANY_TIME, since)
                if item.ref.path == in_use.path:
                    return item
        return self._get(reader, known, since, since)

    def _finish_refresh(self) -> None:
        for reader in self.paths.values():
            if reader.refreshed != ANY_TIME:
                value = self._request.parent.annotations[REFRESH]
                reader.catalog.refetches.finish_refresh(self._secret, value)

    def _each(self, read: Callable[[PathReader], T]) -> dict[ItemPath, T]:
        """Read each path in turn, while the requests for the next few are under way."""
        paths, results = list(self.paths), {}
        for index, (path, reader) in enumerate(self.paths.items()):
            for later in paths[index + 1 : index + MAX_CONCURRENT]:
                if later not in results:
                    with fetcher.ahead():
                        results[later] = read(self.paths[later])
            try:
                if path not in results:
                    results[path] = read(reader)
            except Problem as problem:
                if problem.reason not in NO_SUCH_ITEM:
                    raise
                raise reader.with_hint(problem, reader.held) from None
        return {path: results[path] for path in paths}


def _joined(*hashes: int | None) -> int | None:
    return None if None in hashes else hash(hashes)


def _age(moment: datetime | None, now: datetime) -> float:
    return max(0, (now - moment - _CLOCK_MARGIN).total_seconds()) if moment else 0
