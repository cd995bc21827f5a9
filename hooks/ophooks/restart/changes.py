"""Compare a source with the workload's baseline. Only the data that the workload reads counts.

The result holds seals and times but no data, so a source need not stay in memory for the plan.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from typing import NamedTuple

from ophooks.base.formats import LONG_AGO, Keyring, Verdict
from ophooks.base.metadata_keys import BASELINE, ITEM_PATH, ITEM_VERSION, asks_to_generate
from ophooks.base.problems import Problem, quoted
from ophooks.kube.managed_fields import SERVICE
from ophooks.kube.objects import ConfigMap, Secret, only
from ophooks.kube.workloads import Workload
from ophooks.restart import baselines, following, reloader, times
from ophooks.restart.baselines import Versions, WaitingChange
from ophooks.restart.following import Followed, FollowRule, RestartDefaults, is_switched_on
from ophooks.restart.times import PRECISION
from ophooks.secrets import records, seals

# An item's group is named by its path in IDs. That of any other source starts with this.
SOURCE_GROUP = "source/"
DATED_WITHIN_SECONDS = 30  # Readers may date one change differently, as a later write moves it.

# No source has this data. Its seal stands for what the pods read before there was a baseline.
_UNKNOWN_DATA = {"": b""}
_ABSENT = ""  # Stored in place of the seal of a source that has yet to appear.
# Stored for a source that its own annotations exclude. It shows that we have seen the workload.
_EXCLUDED = "-"
# What comes before the number of keys, at the end of a seal. The keyring ignores that part.
_COUNT = ",keys:"
_SEEN_WITHIN = timedelta(minutes=1)  # While we run, each change is dealt with sooner than this.
# After this, a missing baseline has more likely been removed by a tool than never written.
_NEW_FOR = timedelta(days=1)


class SourceChange(NamedTuple):
    """A source has other data than the baseline says that the pods have."""

    old_seal: str
    new_seal: str
    at: datetime
    is_dated: bool = True  # If false, the change may be later than `at`.
    is_waiting: bool = False  # The baseline already notes that it waits.
    is_removal: bool = False  # A key has gone, for which Kubernetes may note no time.
    is_unfilled: bool = False  # The Secret has lost our keys. That is noted, and restarts nothing.
    is_provisional: bool = False  # We may be about to put the earlier data back.
    is_generated: bool = False
    groups: Mapping[str, Versions] = {}  # Where it is staged, with the versions that the pods lack.
    keys: frozenset[str] = frozenset()  # The names of those that are read and may have changed.
    item_versions: Mapping[str, int] = {}  # By group: the version that the Secret has now.
    # Replaces `old_seal` once some pods have the new data, so that going back is a change too.
    mixed_seal: str | None = None

    @property
    def counts_from_sight(self) -> bool:
        """Whether it settles from when a replica first sees it, and not from its time."""
        return self.is_removal or self.is_unfilled or not self.is_dated


class Comparison(NamedTuple):
    """All that the plan needs to know of one entry of the baseline."""

    seal: str | None = None  # What the next baseline gets. None leaves the entry out.
    change: SourceChange | None = None
    problems: tuple[Problem, ...] = ()
    # Replaces `seal` if another source restarts the pods while this Secret lacks our keys.
    unfilled_seal: str | None = None
    lacks_data: bool = False  # It is required and absent, or has lost keys.
    replaced_at: datetime | None = None  # When a lost generated value was made anew.
    item_versions: Mapping[str, int] = {}  # By group, of the items that we keep it current with.


def compare_absent(workload: Workload, followed: Followed, keyring: Keyring) -> Comparison:
    """Compare a source that does not exist. What counts is the data with which it comes back."""
    stored = baselines.read(workload).seals.get(followed.entry)
    subject = _subject(workload, followed)
    had_data = stored and keyring.check(subject, {}, stored) is not Verdict.SAME
    if had_data or followed.rule is FollowRule.SWITCH:
        return Comparison(stored, lacks_data=not followed.is_optional)
    # If the pods have started without it, it is a change when it appears.
    is_known = stored or followed.is_optional
    return Comparison(keyring.seal(subject, {}, stored or "") if is_known else _ABSENT)


@dataclass
class Comparer:
    workload: Workload
    followed: Followed
    source: Secret | ConfigMap
    defaults: RestartDefaults
    keyring: Keyring
    now: datetime
    as_read: Secret | None = None  # As a running pod read it, if it lacked our keys then.

    def __post_init__(self) -> None:
        source, keys = self.source, self.followed.keys
        self._data = source.data if keys is None else only(source.data, keys)
        self._subject = _subject(self.workload, self.followed)
        baseline, entry = baselines.read(self.workload), self.followed.entry
        self._stored, self._waiting = baseline.seals.get(entry), baseline.deferred.get(entry)
        self._has_fewer_keys = len(self._data) < _key_count(self._stored)
        self._records = records.read_all(source)
        self._by_switch = self.followed.rule is FollowRule.SWITCH

    def compare(self) -> Comparison:
        try:
            compared = self._under_switch() if self._by_switch else self._under_reloader()
        except Problem as problem:  # Its traceback would keep the source in memory.
            compared = Comparison(problems=(problem.with_traceback(None),))
        return compared._replace(
            replaced_at=records.replaced_at(self.source, self.followed.keys),
            item_versions=_item_versions(each for each in self._records if not each.keeps_edits),
        )

    def _under_switch(self) -> Comparison:
        if self._records and not is_switched_on(self.workload, self.source, self.defaults):
            return Comparison()
        if self._records and self._stored is not None and self._lacks_our_keys():
            return self._unfilled()
        if self._is_as_written:
            return self._compare_data()
        # A Secret that has lost our keys or is edited by hand keeps its old seal.
        return Comparison(self._stored, lacks_data=self._has_fewer_keys or not self.source.data)

    def _under_reloader(self) -> Comparison:
        problems = tuple(reloader.source_problems(self.source))
        if not reloader.admits(self.source, self.followed.rule):
            return Comparison(_EXCLUDED, problems=problems)
        is_unfilled = self._stored and self._lacks_our_keys()
        compared = self._unfilled() if is_unfilled else self._compare_data()
        return compared._replace(problems=(*problems, *compared.problems))

    def _unfilled(self) -> Comparison:
        """Keep the old seal, unless the workload has rolled since the Secret lost our keys."""
        compared, workload = self._compare_data()._replace(lacks_data=True), self.workload
        # A replace that removes the keys leaves no time, but our next record comes soon after.
        emptied = max(times.created(self.source), times.recorded(self.source) - _SEEN_WITHIN)
        has_rolled = baselines.undone_restart(workload) or times.rolled_out(workload) >= emptied
        if compared.change and has_rolled and self._records:
            change = compared.change._replace(is_unfilled=True, is_provisional=True)
            return compared._replace(change=change)
        return compared._replace(seal=self._stored, change=None, unfilled_seal=compared.seal)

    def _compare_data(self) -> Comparison:
        keyring, subject, data, source = self.keyring, self._subject, self._data, self.source
        old_seal, keys = self._stored or "", self.followed.keys
        was_unfilled = self.as_read and data.keys() - self.as_read.data.keys()
        if was_unfilled if old_seal else self._changed_before_baseline():
            old_seal = keyring.seal(subject, _UNKNOWN_DATA)
        verdict = keyring.check(subject, data, old_seal)
        # A change that waits outlasts the hook token under which it was found.
        waiting = None if verdict is Verdict.SAME else self._waiting
        last_seal = waiting.seal if waiting else old_seal
        seal = keyring.seal(subject, data, last_seal)
        if seal != last_seal:
            seal += f"{_COUNT}{len(data)}"

        if not waiting and verdict is not Verdict.CHANGED:
            return Comparison(seal)
        if waiting and keyring.check(subject, data, last_seal) is not Verdict.CHANGED:
            mixed = f"{keyring.seal(subject, _UNKNOWN_DATA)}{_COUNT}{_key_count(old_seal)}"
            change = SourceChange(old_seal, seal, waiting.at, is_waiting=True, mixed_seal=mixed)
            return self._staged(change, waiting)
        at = times.keys_written(source, keys)
        is_first = keyring.check(subject, _UNKNOWN_DATA, old_seal) is Verdict.SAME
        is_dated = is_first or self._shows_change_since_baseline()
        has_fewer = not self._by_switch and len(data) < _key_count(last_seal)
        is_removal = has_fewer and not times.is_rolled_back(self.workload)
        if is_removal and self.now - at > _SEEN_WITHIN:
            is_dated = False  # That time is of an earlier write.
        is_filled = ITEM_PATH in source.annotations or asks_to_generate(source.annotations)
        is_wiped = has_fewer and (is_filled or records.allows_merge(source))
        is_provisional = bool(is_wiped or (self._records and not self._is_as_written))
        change = SourceChange(old_seal, seal, at, is_dated, is_removal=is_removal)
        return self._staged(change._replace(is_provisional=is_provisional), waiting)

    def _shows_change_since_baseline(self) -> bool:
        """Whether any time tells of the change. A key that another writer removes leaves none."""
        workload, source, keys = self.workload, self.source, self.followed.keys
        if workload.controller and BASELINE not in workload.annotations:
            return False  # Its operator has removed it, and with it the time of our write.
        stored = times.written(workload, times.BASELINE_FIELD, by=lambda e: e.manager == SERVICE)
        changed = times.changed_by_us(source, keys, False), times.written_by_others(source, keys)
        return stored == LONG_AGO or stored < max(times.created(source), *changed)

    def _staged(self, change: SourceChange, waiting: WaitingChange | None) -> Comparison:
        """Return the comparison for a change, with the groups whose readers have it too."""
        source, record, since = self.source, self._last_change(), times.rolled_out(self.workload)
        keys = record.changed.keys if record and record.changed else None
        state = record.generated if record else None
        is_generated = state is not None and (keys is None or not set(keys).isdisjoint(state.keys))
        groups = dict(waiting.groups) if waiting else {}
        if not (is_generated or (groups and change.is_waiting)):
            has_time = not change.counts_from_sight and change.at > times.created(source)
            at = int((change.at if has_time else self.now).timestamp())
            own = SOURCE_GROUP + self.followed.source
            new = _item_groups(record) or {own: Versions(at - DATED_WITHIN_SECONDS, at)}
            if record:
                new = self._earlier_groups(record, waiting.at if waiting else since) | new
            elif any(each.keeps_edits for each in self._records):
                groups = only(groups, [own])  # A repair by hand has replaced the item's value.
            for name, (first, last) in new.items():
                groups[name] = Versions(min(first, groups.get(name, new[name]).first), last)
        read = frozenset(self.followed.keys or source.data)
        changes = (each.changed for each in self._records if record and each.changed)
        changed = {key for each in changes for key, at in each.key_times.items() if at >= since}
        change = change._replace(
            groups=groups if following.is_staged(source.annotations) else {},
            keys=read.intersection(changed) or read,
            item_versions=_item_versions(self._records),
            is_generated=is_generated,
        )
        place = f"the {source.kind} {quoted(source.name)}", source.annotations
        return Comparison(change.new_seal, change, tuple(following.staging_problems(place)))

    def _last_change(self) -> records.Record | None:
        """Return the record of the last change to what is read, if that change is ours."""
        source, keys = self.source, self.followed.keys

        def changed(record: records.Record) -> datetime:
            return record.changed.at if record.changed else times.recorded(source)

        read = (each for each in self._records if not keys or set(keys) & set(each.keys))
        record = max((each for each in read if not each.is_paused), key=changed, default=None)
        is_ours = record and times.written_by_others(source, keys) <= changed(record)
        return record if is_ours and self._is_as_written else None

    def _earlier_groups(self, last: records.Record, since: datetime) -> dict[str, Versions]:
        """Return the groups of earlier changes. No record names their item, so all items count."""
        changed = (
            record
            for record in self._records
            if record.changed
            for key, at in record.changed.key_times.items()
            if key in (self.followed.keys or [key])
            if at > since and (record is not last or at < record.changed.at)
        )
        return {name: Versions(each, each) for name, each in _item_versions(changed).items()}

    @cached_property
    def _is_as_written(self) -> bool:
        return isinstance(self.source, Secret) and seals.is_as_written(self.source, self.keyring)

    def _lacks_our_keys(self) -> bool:
        """Whether a Secret waits for values, as after a replace, and has got no data meanwhile.

        If only one of its writers waits, keys must have gone. Otherwise a manifest that has never
        worked would hold back the restarts for all others.
        """
        source, annotations = self.source, self.source.annotations
        asks = ITEM_PATH in annotations and ITEM_VERSION not in annotations
        asks |= asks_to_generate(annotations) and not (source.data or self._records)
        if not (isinstance(source, Secret) and (asks or self._records)):
            return False
        has_lost_some = self._has_fewer_keys and (asks or records.any_awaits_values(source))
        waits = has_lost_some or records.awaits_values(source)
        return waits and times.keys_written(source, None) - times.recorded(source) <= PRECISION

    def _changed_before_baseline(self) -> bool:
        """Whether what the pods read changed after their last rollout, with restarts already on.

        Under the switch, that is an adoption that brings a rotation, or an optional Secret that
        appears. Installing us must restart nothing, so neither a key that went nor other keys of
        the same item count.

        Of other writers we know only the last write, which may have been to a label. So that counts
        only for a pod template or a source that came while we were away.
        """
        workload, source, is_optional = self.workload, self.source, self.followed.is_optional
        keys = list(self._data)
        if self._by_switch:
            at = times.changed_by_us(source, keys, only_rotations=True)
            if at == LONG_AGO and is_optional and times.is_made_by_us(source, keys):
                at = times.created(source)
            counts = at >= following.on_since(workload, source, self.defaults, self.now)
        else:
            at = times.keys_written(source, keys)
            stored = baselines.stored(workload)
            is_new = self._stored == _ABSENT or (stored.is_outdated and "sources" in stored.fields)
            counts = (is_new or self._is_new()) and (is_optional or at > times.created(source))
        return counts and at > times.rolled_out(workload)

    def _is_new(self) -> bool:
        """Whether the workload was created with Reloader's annotations while we were away."""
        workload, created = self.workload, times.created(self.workload)
        is_untouched = workload.generation == 1 and not baselines.exists(workload)
        if not (is_untouched and LONG_AGO < self.defaults.reloader_since < created):
            return False
        if workload.kind == "Deployment":  # Only its generation moves with its annotations.
            return True
        keys = filter(reloader.is_meant_for_it, workload.annotations)
        annotated = max((times.annotated(workload, key) for key in keys), default=created)
        return annotated - created <= PRECISION and self.now - created < _NEW_FOR


def is_same_seal(first: str, second: str) -> bool:
    return first.partition(_COUNT)[0] == second.partition(_COUNT)[0]


def _subject(workload: Workload, followed: Followed) -> str:
    return f"{workload.namespace}/{followed.entry} read by {workload.uid}"


def _item_groups(record: records.Record | None) -> dict[str, Versions]:
    """Return a group for each item whose new version made a Secret's last change."""
    if not (record and record.changed):
        return {}
    names = {str(path): str(ref.path) for path, ref in record.items.items()}
    return {
        names[path]: Versions(min((old or new) + 1, new), new)
        for path, (old, new) in record.changed.versions.items()
        if old != new and path in names
    }


def _item_versions(some: Iterable[records.Record]) -> dict[str, int]:
    """Return the version of each item in these records, by the name of its group."""
    return {str(ref.path): ref.version for record in some for ref in record.items.values()}


def _key_count(seal: str | None) -> int:
    """Return how many keys a seal was made of, or 0 if it does not say."""
    text = (seal or "").partition(_COUNT)[2]
    return int(text) if text.isdecimal() and len(text) < 10 else 0
