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
from ophooks.kube import workloads
from ophooks.kube.objects import Resource, Secret, only, section, timestamp
from ophooks.kube.workloads import PodReference
from ophooks.onepassword import receipts
from ophooks.onepassword.items import Item
from ophooks.onepassword.values import ResolvedData
from ophooks.resources.generators import LOST_VALUE_REMEDY

# When a running pod started, and a reference without which it could not have.
Reader = tuple[datetime, PodReference]


def known_keys(before: ObservedGenerator) -> set[str]:
    """Return the keys that had a generated value, as far as the record or the status shows."""
    if before.state:
        return set(before.state.keys)
    reported = before.request.reported
    had_values = reported.generated_at or (reported.secret_uid and not before.secret)
    return set(before.generator.rules if had_values else ())


def new_in_item(before: ObservedGenerator, made: ResolvedData, item: Item) -> tuple[str, ...]:
    """Return the keys that the Secret lacks, unless spec.store is known to give the same values.

    The sync that stores a new value is often not the one that takes it from the item.
    """
    assert made.generated
    if before.record and before.state:
        is_renewed = before.state.at != made.generated.at
        is_new = item.ref not in before.record.items.values() and not is_renewed
    else:
        # Pods can be older than a value that was adopted or renewed, and have lost nothing.
        at, reported_at = made.generated.at, before.request.reported.generated_at
        made_at = [each.generated_at for each in receipts.read(item).values() if each.from_scratch]
        is_new = at in made_at and reported_at != timestamp(at)
    return tuple(key for key in before.generator.rules if is_new and not before.data.get(key))


def readers(pods: Iterable[Resource], secret_name: str) -> Iterator[Reader]:
    """Yield each reference to a Secret that a running pod has needed to start."""
    for pod in pods:
        status = section(pod.raw, "status")
        if status.get("phase") != "Running" or pod.is_terminating:
            continue
        states = (section(each, "state", "running") for each in status.get("containerStatuses", []))
        # Containers that started before the last one may not need the Secret.
        start = max(filter(None, (state.get("startedAt") for state in states)), default=None)
        for reference in workloads.references(section(pod.raw, "spec")) if start else ():
            if reference.name == secret_name and not reference.is_optional:
                yield datetime.fromisoformat(str(start)), reference


def held_by_pods(
    before: ObservedGenerator, made: ResolvedData, pods: Iterable[Reader], secret: Secret | None
) -> set[str]:
    """Return those of the new keys for which a running pod has had an earlier value."""
    created = secret and datetime.fromisoformat(secret.metadata["creationTimestamp"])
    keys = set[str]()
    for start, reference in pods:
        if start > _made_at(before, made):
            continue
        # It read an earlier Secret of this name, whose keys no record has brought along.
        if not (secret and created) or (start < created and not before.state):
            if not reference.keys or _changed_keys(before, made).intersection(reference.keys):
                keys.update(made.unasked)
        else:
            keys.update(set(made.unasked).intersection(reference.keys) - secret.data.keys())
    return keys


def with_history(before: ObservedGenerator, made: ResolvedData, lost: Set[str]) -> ResolvedData:
    """Return the values, with their losses and corrected times in the state, and with Events."""
    assert made.generated
    state, keyring = before.state, before.keyring
    subject = f"a replacement for {before.request.parent.address}"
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
    now, times = before.now.replace(microsecond=0), state.replaced if state and earlier else {}
    replaced = {key: not_future(at, now) for key, at in times.items()}
    if lost:
        replaced |= dict.fromkeys(_changed_keys(before, made), _made_at(before, made))
    # `at` stays even in the future, since it tells these values from others, also in an item.
    seen_at = state.seen_at if state and state.at == made.generated.at else None
    seen_at = now if is_future(seen_at or made.generated.at, now) else seen_at
    after = structs.replace(
        made.generated, replaced=replaced, replacement_seals=seals, seen_at=seen_at
    )
    return replace(made, generated=after, events=(*made.events, *_events(before, made, lost)))


def _changed_keys(before: ObservedGenerator, made: ResolvedData) -> set[str]:
    """Return the keys that change with the new values, such as a hash or a template."""
    changed = {key for key, value in made.data.items() if before.data.get(key) != value}
    return changed - before.generator.given.keys()


def _made_at(before: ObservedGenerator, made: ResolvedData) -> datetime:
    """Return when the new values were made. With spec.store that can be long before the Secret."""
    assert made.generated
    now = before.now.replace(microsecond=0)
    return now if before.state else not_future(made.generated.at, now)


def _events(before: ObservedGenerator, made: ResolvedData, lost: Set[str]) -> Iterator[Event]:
    # A loss that the record or the status shows has had its Warning already.
    if unknown := sorted(lost - known_keys(before)):
        message = (
            f"{listed(unknown)} was made anew, while running pods have a value from before. They "
            f"are not restarted. {LOST_VALUE_REMEDY}"
        )
        yield Event("Warning", "ValuesReplaced", message)
    parent, secret, state = before.request.parent, before.secret, before.state
    if secret and state and state.uid not in ("", parent.uid) and parent.kind != "Secret":
        same = [key for key in state.keys if secret.data.get(key, b"") == made.data.get(key)]
        if same:
            message = (
                f"{listed(same)} was made for an earlier manifest, and keeps its value. For a new "
                "one, change spec.revision."
            )
            yield Event("Normal", "ValuesReused", message, parent.uid)
