"""Compare a source with the workload's baseline. Only the data that the workload reads counts.

The result holds seals and times but no data, so a source need not stay in memory for the plan.
"""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import NamedTuple

from ophooks.base.formats import Keyring, Verdict
from ophooks.base.metadata_keys import ITEM_PATH, ITEM_VERSION, asks_to_generate
from ophooks.base.problems import Problem, quoted
from ophooks.kube.objects import ConfigMap, Secret, only
from ophooks.kube.workloads import Workload
from ophooks.restart import baselines, following, reloader, times
from ophooks.restart.baselines import Versions, WaitingChange
from ophooks.restart.following import Followed, FollowRule, RestartDefaults
from ophooks.secrets import records
from ophooks.secrets.records import Record

SecretOrConfigMap = Secret | ConfigMap

# No source has this data. Its seal stands for what the pods read before there was a baseline.
_UNKNOWN_DATA = {"": b""}
# Stored in place of the seal of a source that has yet to appear.
_ABSENT = ""
# Stored for a source that its own annotations exclude. It shows that we have seen the workload.
_EXCLUDED = "-"
# What comes before the number of keys, at the end of a seal. The keyring ignores that part.
_COUNT = ",keys:"
# While we run, a change is dealt with sooner than this after its write.
_SEEN_WITHIN = timedelta(minutes=1)
# After this, a missing baseline has more likely been removed by a tool than never written.
_NEW_FOR = timedelta(days=1)
# Readers may date one change differently, since a later write moves its time.
DATED_WITHIN_SECONDS = 30


class SourceChange(NamedTuple):
    """A source has other data than the baseline says that the pods have."""

    old_seal: str | None
    new_seal: str
    at: datetime
    is_dated: bool = True  # If false, the change may be later than `at`.
    is_waiting: bool = False  # The baseline already notes that it waits.
    is_removal: bool = False  # A key has gone, for which Kubernetes may note no time.
    is_unfilled: bool = False  # The Secret has lost our keys. That is noted, and restarts nothing.
    # The groups that it is staged in, each with the versions that the pods lack.
    groups: Mapping[str, Versions] = {}
    keys: frozenset[str] = frozenset()  # The names of those that are read and may have changed.
    item_versions: Mapping[str, int] = {}  # By group: the version that the Secret has now.
    # Replaces `old_seal` once some pods have the new data, so that going back is a change too.
    mixed_seal: str | None = None
    is_generated: bool = False
    is_provisional: bool = False  # We may be about to put the earlier data back.

    @property
    def counts_from_sight(self) -> bool:
        """Whether it settles from when a replica first sees it, and not from its time."""
        return self.is_removal or self.is_unfilled or not self.is_dated


@dataclass(frozen=True)
class Comparison:
    """All that the plan needs to know of one followed source."""

    followed: Followed
    seal: str | None = None  # What the next baseline gets. None leaves the entry out.
    change: SourceChange | None = None
    problems: tuple[Problem, ...] = ()
    # Replaces `seal` if another source restarts the pods while this Secret lacks our keys.
    unfilled_seal: str | None = None
    lacks_data: bool = False  # It is required and absent, or has lost keys.
    replaced_at: datetime | None = None  # When a lost generated value was made anew.


@dataclass(frozen=True)
class Comparer:
    workload: Workload
    defaults: RestartDefaults
    keyring: Keyring
    now: datetime
    # The source as a running pod read it, if that was while it lacked our keys.
    as_read: Secret | None = None

    def compare(self, followed: Followed, source: SecretOrConfigMap | None) -> Comparison:
        """Compare a source with its entry in the baseline. None stands for an absent source."""
        try:
            if followed.rule is FollowRule.SWITCH:
                compared = self._by_switch(followed, source)
            else:
                compared = self._by_reloader(followed, source) if source else self._absent(followed)
        except Problem as problem:
            # The traceback would keep the source in memory.
            compared = Comparison(followed, problems=(problem.with_traceback(None),))
        replaced_at = records.replaced_at(source, followed.keys) if source else None
        return replace(compared, replaced_at=replaced_at)

    def _by_switch(self, followed: Followed, secret: SecretOrConfigMap | None) -> Comparison:
        # A Secret that is deleted, has lost our keys or is edited by hand keeps its old seal.
        # What counts is the data with which it comes back.
        stored, lacks_data = self._stored_seal(followed), not followed.is_optional
        if secret:
            has_fewer = len(_data_read(followed, secret)) < _key_count(stored or "")
            lacks_data = has_fewer or not secret.data
        comparison = Comparison(followed, stored, lacks_data=lacks_data)
        if not (isinstance(secret, Secret) and records.read_all(secret)):
            return comparison
        if not following.is_switched_on(self.workload, secret, self.defaults):
            return Comparison(followed)
        if comparison.seal is not None and self._lacks_our_keys(followed, secret):
            return self._unfilled(followed, secret)
        if records.is_as_written(secret, self.keyring):
            return self._compare_data(followed, secret)
        return comparison

    def _by_reloader(self, followed: Followed, source: SecretOrConfigMap) -> Comparison:
        problems = tuple(reloader.source_problems(source))
        if not reloader.admits(source, followed.rule):
            return Comparison(followed, _EXCLUDED, problems=problems)
        is_unfilled = self._stored_seal(followed) and self._lacks_our_keys(followed, source)
        compare = self._unfilled if is_unfilled else self._compare_data
        compared = compare(followed, source)
        return replace(compared, problems=(*problems, *compared.problems))

    def _unfilled(self, followed: Followed, secret: SecretOrConfigMap) -> Comparison:
        """Keep the old seal, unless the workload has rolled since the Secret lost our keys."""
        compared = replace(self._compare_data(followed, secret), lacks_data=True)
        # A replace that removes the keys leaves no time, but our next record comes soon after.
        emptied = max(times.created(secret), times.recorded(secret) - _SEEN_WITHIN)
        workload = self.workload
        has_rolled = baselines.undone_restart(workload) or times.rolled_out(workload) >= emptied
        if compared.change and has_rolled and records.read_all(secret):
            change = compared.change._replace(is_unfilled=True, is_provisional=True)
            return replace(compared, change=change)
        stored = self._stored_seal(followed)
        return replace(compared, seal=stored, change=None, unfilled_seal=compared.seal)

    def _absent(self, followed: Followed) -> Comparison:
        stored, subject = self._stored_seal(followed), self._subject(followed)
        if stored and self.keyring.check(subject, {}, stored) is not Verdict.SAME:
            return Comparison(followed, stored, lacks_data=not followed.is_optional)
        if stored or followed.is_optional:
            # The pods have started without it, so it is a change when it appears.
            return Comparison(followed, self.keyring.seal(subject, {}, stored or ""))
        return Comparison(followed, _ABSENT)

    def _compare_data(self, followed: Followed, source: SecretOrConfigMap) -> Comparison:
        keyring, subject, data = self.keyring, self._subject(followed), _data_read(followed, source)
        old_seal = self._stored_seal(followed)
        if not old_seal and self._changed_before_baseline(followed, source, list(data)):
            old_seal = keyring.seal(subject, _UNKNOWN_DATA)
        if old_seal and self.as_read and data.keys() - self.as_read.data.keys():
            old_seal = keyring.seal(subject, _UNKNOWN_DATA)
        verdict = keyring.check(subject, data, old_seal or "")
        # A change that waits outlasts the hook token under which it was found.
        all_waiting = baselines.read(self.workload).deferred
        waiting = None if verdict is Verdict.SAME else all_waiting.get(followed.entry)
        last_seal = waiting.seal if waiting else old_seal or ""
        seal = keyring.seal(subject, data, last_seal)
        if seal != last_seal:
            seal += f"{_COUNT}{len(data)}"

        if not waiting and verdict is not Verdict.CHANGED:
            return Comparison(followed, seal)
        if waiting and keyring.check(subject, data, last_seal) is not Verdict.CHANGED:
            mixed = f"{keyring.seal(subject, _UNKNOWN_DATA)}{_COUNT}{_key_count(old_seal or '')}"
            change = SourceChange(old_seal, seal, waiting.at, is_waiting=True, mixed_seal=mixed)
            return self._staged(followed, source, change, waiting)
        at = times.keys_written(source, followed.keys)
        is_dated = keyring.check(subject, _UNKNOWN_DATA, old_seal or "") is Verdict.SAME or (
            times.shows_change_since_baseline(source, followed.keys, self.workload)
        )
        has_fewer = followed.rule is not FollowRule.SWITCH and len(data) < _key_count(last_seal)
        is_removal = has_fewer and not times.is_rolled_back(self.workload)
        if is_removal and self.now - at > _SEEN_WITHIN:
            is_dated = False  # That time is of an earlier write.
        change = SourceChange(old_seal, seal, at, is_dated, is_removal=is_removal)
        if isinstance(source, Secret):
            needs_repair = records.read_all(source) and not records.is_as_written(source, keyring)
            is_wiped = has_fewer and (
                records.allows_merge(source)
                or ITEM_PATH in source.annotations
                or asks_to_generate(source.annotations)
            )
            change = change._replace(is_provisional=bool(needs_repair or is_wiped))
        return self._staged(followed, source, change, waiting)

    def _staged(
        self,
        followed: Followed,
        source: SecretOrConfigMap,
        change: SourceChange,
        waiting: WaitingChange | None,
    ) -> Comparison:
        """Return the comparison for a change, with the groups whose readers have it too."""
        record = self._changing_record(source, followed.keys)
        keys = record.changed.keys if record and record.changed else None
        state = record.generated if record else None
        is_generated = state is not None and (keys is None or not set(keys).isdisjoint(state.keys))
        groups = dict(waiting.groups) if waiting else {}
        if not (is_generated or (groups and change.is_waiting)):
            has_time = not change.counts_from_sight and change.at > times.created(source)
            at = int((change.at if has_time else self.now).timestamp())
            own = _group_name("source", f"{source.namespace}/{followed.source}")
            new = _item_groups(record) or {own: Versions(at - DATED_WITHIN_SECONDS, at)}
            if not record and any(each.keeps_edits for each in records.read_all(source)):
                groups = only(groups, [own])  # A repair by hand has replaced the item's value.
            if record:
                since = waiting.at if waiting else times.rolled_out(self.workload)
                new = _earlier_groups(source, followed.keys, record, since) | new
            for name, (first, last) in new.items():
                groups[name] = Versions(min(first, groups.get(name, new[name]).first), last)
        change = change._replace(
            groups=groups if following.is_staged(source.annotations) else {},
            keys=self._changed_keys(followed, source, record),
            item_versions=_item_versions(records.read_all(source)),
            is_generated=is_generated,
        )
        where = f"the {source.kind} {quoted(source.name)}"
        problems = tuple(following.staging_problems(where, source.annotations))
        return Comparison(followed, change.new_seal, change, problems)

    def _changed_keys(
        self, followed: Followed, source: SecretOrConfigMap, last: Record | None
    ) -> frozenset[str]:
        """Return the keys that have changed since the last rollout, or else all that are read."""
        read, since = frozenset(followed.keys or source.data), times.rolled_out(self.workload)
        changes = (each.changed for each in records.read_all(source) if last and each.changed)
        changed = {key for each in changes for key, at in each.key_times.items() if at >= since}
        return read.intersection(changed) or read

    def _changing_record(self, source: SecretOrConfigMap, keys: list[str] | None) -> Record | None:
        """Return the record of the last change to a Secret of ours, if that change is ours."""
        if not (isinstance(source, Secret) and records.is_as_written(source, self.keyring)):
            return None

        def changed(record: Record) -> datetime:
            return record.changed.at if record.changed else times.recorded(source)

        read = (each for each in records.read_all(source) if not keys or set(keys) & set(each.keys))
        record = max((each for each in read if not each.is_paused), key=changed, default=None)
        is_ours = record and times.written_by_others(source, keys) <= changed(record)
        return record if is_ours else None

    def _lacks_our_keys(self, followed: Followed, source: SecretOrConfigMap) -> bool:
        """Whether a Secret waits for values, as after a replace, and has got no data meanwhile.

        If only one of its writers waits, keys must have gone. Otherwise a manifest that has never
        worked would hold back the restarts for all others.
        """
        asks = ITEM_PATH in source.annotations and ITEM_VERSION not in source.annotations
        asks |= asks_to_generate(source.annotations) and not (
            source.data or records.read_all(source)
        )
        if not (isinstance(source, Secret) and (asks or records.read_all(source))):
            return False
        count = _key_count(self._stored_seal(followed) or "")
        lacks_keys = records.awaits_values(source) or (
            (asks or records.any_awaits_values(source))
            and len(_data_read(followed, source)) < count
        )
        return lacks_keys and not times.has_later_data(source)

    def _stored_seal(self, followed: Followed) -> str | None:
        return baselines.read(self.workload).seals.get(followed.entry)

    def _subject(self, followed: Followed) -> str:
        return f"{self.workload.namespace}/{followed.entry} read by {self.workload.uid}"

    def _changed_before_baseline(
        self, followed: Followed, source: SecretOrConfigMap, keys: list[str]
    ) -> bool:
        """Whether what the pods read changed after their last rollout, with restarts already on.

        Under the switch, that is an adoption that brings a rotation, or an optional Secret that
        appears. Installing us must restart nothing, so neither a key that went nor other keys of
        the same item count.

        Of other writers we know only the last write, which may have been to a label. So that counts
        only for a pod template or a source that came while we were away.
        """
        workload = self.workload
        if followed.rule is FollowRule.SWITCH:
            changed = times.changed_by_us(
                source, keys, is_optional=followed.is_optional, only_rotations=True
            )
            since = following.on_since(workload, source, self.defaults, self.now)
            return changed > times.rolled_out(workload) and changed >= since
        was_absent = self._stored_seal(followed) == _ABSENT
        if not (self._is_new() or was_absent or baselines.has_new_references(workload)):
            return False
        changed = times.keys_written(source, keys)
        is_change = followed.is_optional or changed > times.created(source)
        return is_change and changed > times.rolled_out(workload)

    def _is_new(self) -> bool:
        """Whether the workload was created with Reloader's annotations while we were away."""
        workload, created = self.workload, times.created(self.workload)
        is_untouched = workload.generation == 1 and not baselines.exists(workload)
        if not (is_untouched and times.LONG_AGO < self.defaults.reloader_since < created):
            return False
        if workload.kind == "Deployment":  # Only its generation moves with its annotations.
            return True
        keys = filter(reloader.is_meant_for_it, workload.annotations)
        annotated = max((times.annotated(workload, key) for key in keys), default=created)
        return annotated - created <= times.PRECISION and self.now - created < _NEW_FOR


def is_same_seal(first: str, second: str) -> bool:
    return first.partition(_COUNT)[0] == second.partition(_COUNT)[0]


def old_seals_of(changes: Mapping[str, SourceChange]) -> dict[str, str]:
    return {
        entry: change.old_seal for entry, change in changes.items() if change.old_seal is not None
    }


def counts_in_seconds(group: str) -> bool:
    """Whether a group is of one Secret or ConfigMap, which has times in place of versions."""
    return group.startswith("source-")


def _group_name(kind: str, identity: str) -> str:
    return f"{kind}-{hashlib.sha256(identity.encode()).hexdigest()[:32]}"


def _item_groups(record: Record | None) -> dict[str, Versions]:
    """Return a group for each item whose new version made a Secret's last change."""
    if not (record and record.changed):
        return {}
    ids = {str(path): ref.item_id for path, ref in record.items.items()}
    return {
        _group_name("item", ids[path]): Versions(min((old or new) + 1, new), new)
        for path, (old, new) in record.changed.versions.items()
        if old != new and path in ids
    }


def _earlier_groups(
    secret: SecretOrConfigMap, keys: list[str] | None, last: Record, since: datetime
) -> dict[str, Versions]:
    """Return the groups for changes to these keys between a time and the Secret's last change.

    A record does not say which of its items made an earlier change, so all of them count.
    """
    changed = (
        record
        for record in records.read_all(secret)
        if record.changed
        for key, at in record.changed.key_times.items()
        if at > since and key in (keys or [key]) and (record is not last or at < record.changed.at)
    )
    return {name: Versions(version, version) for name, version in _item_versions(changed).items()}


def _item_versions(some: Iterable[Record]) -> dict[str, int]:
    """Return the version of each item in these records, by the name of its group."""
    refs = (ref for record in some for ref in record.items.values())
    return {_group_name("item", ref.item_id): ref.version for ref in refs}


def _data_read(followed: Followed, source: SecretOrConfigMap) -> Mapping[str, bytes]:
    return source.data if followed.keys is None else only(source.data, followed.keys)


def _key_count(seal: str) -> int:
    """Return how many keys a seal was made of, or 0 if it does not say."""
    text = seal.partition(_COUNT)[2]
    return int(text) if text.isdecimal() and len(text) < 10 else 0
