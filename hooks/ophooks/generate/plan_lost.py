"""Tell a value that stands in for a lost one from a first value, and note that in the record.

Whatever checks the lost value, such as a database, does not know the new one. So the pods that
still have the old one must not be restarted.
"""

from collections.abc import Iterable, Iterator, Set
from dataclasses import replace
from datetime import datetime

from msgspec import structs

from ophooks.base.formats import Verdict, is_future, not_future
from ophooks.base.problems import Event, listed
from ophooks.generate.plan_values import ObservedGenerator
from ophooks.kube.objects import Resource, Secret, only, section
from ophooks.kube.workloads import PodReference, references
from ophooks.onepassword.values import ResolvedData
from ophooks.resources.generators import LOST_VALUE_REMEDY

# When a running pod started, and a reference without which it could not have.
Reader = tuple[datetime, PodReference]


def readers(pods: Iterable[Resource], secret_name: str) -> Iterator[Reader]:
    for pod in pods:
        status = section(pod.raw, "status")
        states = (section(each, "state", "running") for each in status.get("containerStatuses", []))
        # Containers that started before the last one may not need the Secret.
        start = max((state.get("startedAt") or "" for state in states), default="")
        if start and status.get("phase") == "Running" and not pod.is_terminating:
            for reference in references(section(pod.raw, "spec")):
                if reference.name == secret_name and not reference.is_optional:
                    yield datetime.fromisoformat(start), reference


class Losses:
    """Compares the values of one sync with what the record, the status and the pods had before."""

    def __init__(self, before: ObservedGenerator, made: ResolvedData) -> None:
        assert made.generated
        self._before, self._made, self._after = before, made, made.generated
        state, reported = before.state, before.request.reported
        had_values = reported.generated_at or (reported.secret_uid and not before.secret)
        self._known = set(state.keys if state else before.rules if had_values else ())
        self._new = set(made.unasked)
        # After a manifest or an annotated Secret was deleted and made again, only pods show a loss.
        self.needs_pods = not self._new <= self._known
        # A hash or a template changes with the new values too.
        changed = {key for key, value in made.data.items() if before.data.get(key) != value}
        self._changed = changed - before.generator.given.keys()
        # With spec.store, the values can be made long before the Secret.
        self._made_at = before.second if state else not_future(self._after.at, before.second)

    def noted(self, pods: Iterable[Reader] = (), live: Secret | None = None) -> ResolvedData:
        """Return the values with their losses and corrected times in the state, and with Events."""
        before, made, after, state = self._before, self._made, self._after, self._before.state
        lost = self._new & {*self._known, *self._held_by(pods, live)}
        keyring, subject = before.keyring, f"a replacement for {before.parent.address}"
        # An edit or a renewal changes the value that stood in, and its seal goes.
        earlier = {
            key: seal
            for key, seal in (state.replacement_seals if state else {}).items()
            if keyring.check(subject, only(made.data, [key]), seal) is not Verdict.CHANGED
        }
        seals = {
            key: keyring.seal(subject, only(made.data, [key]), earlier.get(key, ""))
            for key in sorted({*earlier, *lost})
        }
        times = state.replaced if state and earlier else {}
        replaced = {key: not_future(at, before.second) for key, at in times.items()}
        replaced |= dict.fromkeys(self._changed if lost else (), self._made_at)
        # `at` stays even in the future, since it tells these values from others, also in an item.
        seen_at = state.seen_at if state and state.at == after.at else None
        seen_at = before.second if is_future(seen_at or after.at, before.second) else seen_at
        after = structs.replace(after, replaced=replaced, replacement_seals=seals, seen_at=seen_at)
        return replace(made, generated=after, events=(*made.events, *self._events(lost)))

    def _held_by(self, pods: Iterable[Reader], live: Secret | None) -> Iterator[str]:
        """Yield the keys for which a running pod has had an earlier value."""
        created = live and datetime.fromisoformat(live.metadata["creationTimestamp"])
        for start, reference in (pod for pod in pods if pod[0] <= self._made_at):
            if live and created and (start >= created or self._before.state):
                yield from reference.keys - live.data.keys()
            # It read an earlier Secret of this name, whose keys no record has brought along.
            elif not reference.keys or self._changed.intersection(reference.keys):
                yield from self._new

    def _events(self, lost: Set[str]) -> Iterator[Event]:
        # A loss that the record or the status shows has had its Warning already.
        if unknown := sorted(lost - self._known):
            message = (
                f"{listed(unknown)} was made anew, while running pods have a value from before. "
                f"They are not restarted. {LOST_VALUE_REMEDY}"
            )
            yield Event("Warning", "ValuesReplaced", message)
        parent, data, state = self._before.parent, self._before.data, self._before.state
        keys = state.keys if state and state.uid not in ("", parent.uid) else ()
        same = [key for key in keys if data.get(key, b"") == self._made.data.get(key)]
        if same and parent.kind != "Secret":
            message = (
                f"{listed(same)} was made for an earlier manifest, and keeps its value. For a new "
                "one, change spec.revision."
            )
            yield Event("Normal", "ValuesReused", message, parent.uid)
