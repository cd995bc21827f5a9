"""Compare what a workload follows with its baseline. Only the data that it reads counts."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from ophooks.base.metadata_keys import BASELINE
from ophooks.base.problems import Problem
from ophooks.base.seals import Keyring, Verdict
from ophooks.kube.objects import ConfigMap, Secret, only
from ophooks.kube.workloads import Workload
from ophooks.restart import baselines, following, reloader, times
from ophooks.restart.following import Followed, FollowRule, RestartDefaults
from ophooks.secrets import writers

Source = Secret | ConfigMap

# No source has this data. Its seal stands for what the pods read before there was a baseline.
_UNKNOWN_DATA = {"": b""}
# In place of the seal of a source that has yet to appear.
_ABSENT = ""
# The same for one that its own annotations keep out. It shows that we have seen the workload.
_KEPT_OUT = "-"
# What comes before the number of keys, at the end of a seal. The keyring passes over it.
_COUNT = ",keys:"
# While we run, a change is dealt with sooner than this after its write.
_SEEN_WITHIN = timedelta(minutes=1)
# After this, a missing baseline has more likely been removed by a tool than never written.
_NEW_FOR = timedelta(days=1)


class Change(NamedTuple):
    source: str
    at: datetime
    is_dated: bool = True  # Or else it may be later than that.
    is_deferred: bool = False  # It is the one that the baseline has as waiting.
    is_removal: bool = False  # A key has gone, for which Kubernetes may note no time.

    @property
    def counts_from_sight(self) -> bool:
        """Whether it settles from when a replica first sees it, and not from its time."""
        return self.is_removal or not self.is_dated


@dataclass
class Comparison:
    """The maps are by `Followed.entry`."""

    workload: Workload
    defaults: RestartDefaults
    keyring: Keyring
    now: datetime
    stored: baselines.Baseline
    earlier: dict[str, str]  # The seals of what the pods have.
    seals: dict[str, str] = field(default_factory=dict)  # Those of what new pods would get.
    changes: dict[str, Change] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    # The seals of Secrets that still lack our keys, for when something else restarts the pods.
    unfilled: dict[str, str] = field(default_factory=dict)

    def add_all(self, followed: Iterable[Followed], sources: Mapping[str, Source | None]) -> None:
        """Take each source once, and hold none for longer than its turn."""
        by_source = attrgetter("source")
        for name, ways in groupby(sorted(followed, key=by_source), by_source):
            source = sources[name]
            for one in ways:
                try:
                    if one.rule is FollowRule.SWITCH:
                        self._add_by_switch(one, source)
                    else:
                        self._add_by_reloader(one, source)
                except Problem as problem:
                    self.problems.append(problem)

    def _add_by_switch(self, one: Followed, secret: Source | None) -> None:
        if isinstance(secret, Secret) and writers.records_of(secret):
            if not following.is_switched_on(self.workload, secret, self.defaults):
                return
            namespace = self.defaults.namespace
            if warning := following.overridden(
                self.workload, secret.name, secret.annotations, namespace
            ):
                self.problems.append(warning)
            if one.entry in self.earlier and self._is_remade_without_values(secret):
                self.unfilled[one.entry] = self.keyring.seal(self._subject(one), _read(one, secret))
            elif writers.is_as_written(secret, self.keyring):
                self._compare(one, secret)
                return
        # Deleted, made again without our keys, or edited by hand. What counts is how it comes back.
        self.seals |= only(self.earlier, [one.entry])

    def _is_remade_without_values(self, secret: Secret) -> bool:
        """Whether a Secret is newer than the pods, and has got no data since it was created."""
        return (
            writers.awaits_values(secret)
            and times.rolled_out(self.workload) < times.created(secret)
            and not times.has_later_data(secret)
        )

    def _add_by_reloader(self, one: Followed, source: Source | None) -> None:
        if source:
            self.problems += reloader.source_problems(source)
            if reloader.admits(source, one.rule):
                self._compare(one, source)
            else:
                self.seals[one.entry] = _KEPT_OUT
            return
        earlier, subject = self.earlier.get(one.entry), self._subject(one)
        if earlier and self.keyring.check(subject, {}, earlier) is not Verdict.SAME:
            self.seals[one.entry] = earlier
        elif earlier or one.is_optional:
            # The pods have started without it, so it is a change when it appears.
            self.seals[one.entry] = self.keyring.seal(subject, {}, earlier or "")
        else:
            self.seals[one.entry] = _ABSENT

    def _compare(self, one: Followed, source: Source) -> None:
        keyring, entry, subject = self.keyring, one.entry, self._subject(one)
        data = _read(one, source)
        if not self.earlier.get(entry) and self._changed_before_baseline(one, source, list(data)):
            self.earlier[entry] = keyring.seal(subject, _UNKNOWN_DATA)
        earlier, deferred = self.earlier.get(entry, ""), self.stored.deferred.get(entry)
        verdict = keyring.check(subject, data, earlier)
        # A change that waits outlasts the hook token under which it was found.
        is_deferred = deferred is not None and verdict is not Verdict.SAME
        last = deferred.seal if is_deferred and deferred else earlier
        self.seals[entry] = keyring.seal(subject, data, last)
        if one.rule is not FollowRule.SWITCH and self.seals[entry] != last:
            self.seals[entry] += f"{_COUNT}{len(data)}"
        if is_deferred and deferred and keyring.check(subject, data, last) is not Verdict.CHANGED:
            self.changes[entry] = Change(one.source, deferred.at, is_deferred=True)
        elif is_deferred or verdict is Verdict.CHANGED:
            at = times.keys_written(source, one.keys)
            is_dated = keyring.check(subject, _UNKNOWN_DATA, earlier) is Verdict.SAME or (
                times.shows_change_since_baseline(source, one.keys, self.workload)
            )
            is_removal = len(data) < _count(last) and not times.is_rolled_back(self.workload)
            if is_removal and self.now - at > _SEEN_WITHIN:
                is_dated = False  # That time is of an earlier write.
            self.changes[entry] = Change(one.source, at, is_dated, is_removal=is_removal)

    def _subject(self, one: Followed) -> str:
        return f"{self.workload.namespace}/{one.entry} read by {self.workload.uid}"

    def _changed_before_baseline(self, one: Followed, source: Source, keys: list[str]) -> bool:
        """Whether what the pods read changed after their last rollout, with restarts already on.

        Under the switch, that is an adoption that brings a rotation, or an optional Secret that
        appears. Installing us must restart nothing, so neither a key that went nor other keys of
        the same item count.

        Of other writers we know only the last write, which may have been to a label. So that counts
        only for a pod template or a source that came while we were away.
        """
        workload = self.workload
        if one.rule is FollowRule.SWITCH:
            changed = times.changed_by_us(
                source, keys, is_optional=one.is_optional, only_rotations=True
            )
            since = following.on_since(workload, source, self.defaults, self.now)
            return changed > times.rolled_out(workload) and changed >= since
        was_absent = self.earlier.get(one.entry) == _ABSENT
        if not (self._is_new() or was_absent or baselines.has_new_references(workload)):
            return False
        changed = times.keys_written(source, keys)
        is_change = one.is_optional or changed > times.created(source)
        return is_change and changed > times.rolled_out(workload)

    def _is_new(self) -> bool:
        """Whether the workload was created with Reloader's annotations while we were away."""
        workload, created = self.workload, times.created(self.workload)
        is_untouched = workload.generation == 1 and BASELINE not in workload.annotations
        if not (is_untouched and times.LONG_AGO < self.defaults.reloader_since < created):
            return False
        if workload.kind == "Deployment":  # Only its generation moves with its annotations.
            return True
        keys = filter(reloader.is_meant_for_it, workload.annotations)
        annotated = max((times.annotated(workload, key) for key in keys), default=created)
        return annotated - created <= times.PRECISION and self.now - created < _NEW_FOR


def _read(one: Followed, source: Source) -> Mapping[str, bytes]:
    return source.data if one.keys is None else only(source.data, one.keys)


def _count(seal: str) -> int:
    """Return how many keys a seal was made of, or 0 if it does not say."""
    text = seal.partition(_COUNT)[2]
    return int(text) if text.isdecimal() and len(text) < 10 else 0
