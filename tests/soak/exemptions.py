"""Three outcomes that no hook can prevent.

Each is allowed only where the audit log, the hook calls or the kills show its cause, and only up to
a ceiling. Without that evidence it is a violation like any other.
"""

import math

from ophooks.base import metadata_keys
from tests.soak import manifests
from tests.soak.history import (
    CONTROLLER_MANAGER,
    GARBAGE_COLLECTOR,
    METACONTROLLER,
    OPHOOKS,
    RACE_SECONDS,
    Violation,
)


def counts(history):
    return {
        "left behind": len(left_behind(history)),
        "not collected": len(not_collected(history)),
        "adopted too late": len(adopted_too_late(history)),
    }


def ceilings(history):
    """Return how often each may occur.

    The two races have come up to twice in 300 s. What is not collected follows the time for which
    the garbage collector is cut off: up to 8 % of the parents replaced meanwhile left a Secret.
    """
    rare = 2 + history.chaos_seconds // 100
    _, unseen = _replaced_parents(history)
    uncollected = max(rare, 2 + len(unseen) // 10)
    return {"left behind": rare, "not collected": uncollected, "adopted too late": rare}


def too_many(history):
    """A cause that becomes common is no longer a rare race, whatever the evidence."""
    limits = ceilings(history)
    for name, count in counts(history).items():
        if count > limits[name]:
            yield Violation("too many", name, f"{count} Secrets, and the ceiling is {limits[name]}")


def left_behind(history):
    """Return the names of the Secrets that Metacontroller released and no hook could adopt again.

    It strips the owner reference from a child that lost its label, before it calls the hook. If the
    parent is deleted before that call succeeds, no hook is called again.
    """
    deleted_at = {one.uid: one.seconds for one in history.changes if one.is_deletion}
    found = set()
    for name, (change, owners) in _released_for_good(history).items():
        releases = [
            one.seconds
            for one in _requests(history, METACONTROLLER, "update", "secrets", name)
            if one.status == 200 and change.seconds - RACE_SECONDS < one.seconds <= change.seconds
        ]
        could_adopt = (
            call.parent_uid in owners
            and call.status == 200
            and call.began > max(releases)
            and call.ended < deleted_at.get(call.parent_uid, math.inf)
            for call in history.hook_calls
        )
        if releases and not any(could_adopt):
            found.add(name)
    return found


def _released_for_good(history):
    """Return, by name, the change that took a Secret's owners, and those owners. They are gone."""
    last, released, found, unlabelled = {}, {}, {}, set()
    for change in history.changes:
        before, last[change.uid] = last.get(change.uid, change), change
        if change.kind == "Secret":
            # Its cache may still show the Secret with no label, after a hook has put that back.
            if metadata_keys.CONTROLLER_UID not in change.labels:
                unlabelled.add(change.uid)
            if change.owners or change.is_deletion:
                released.pop(change.name, None)
                found.pop(change.name, None)
            elif before.owners and change.uid in unlabelled:
                released[change.name] = change, before.owners
                # Its cache may still show a parent that is gone.
                if all(last[uid].is_deletion for uid in before.owners):
                    found[change.name] = released[change.name]
        elif change.is_deletion:
            found |= {name: one for name, one in released.items() if change.uid in one[1]}
        elif change.raw.get("status") != before.raw.get("status"):
            released = {name: one for name, one in released.items() if change.uid not in one[1]}
    return found


def not_collected(history):
    """Return the names of the Secrets whose owners' deletion the garbage collector did not see.

    Each owner was replaced under its name, and one of them while the collector was cut off.
    """
    replaced, unseen = _replaced_parents(history)
    secrets = (one for one in history.latest() if one.kind == "Secret")
    return {one.name for one in secrets if one.owners <= replaced and one.owners & unseen}


def _replaced_parents(history):
    """Return the UIDs of all that were replaced, and of those that the collector did not see go."""
    last, replaced, unseen = {}, set(), set()
    for change in (one for one in history.changes if one.kind != "Secret"):
        before = last.get((change.kind, change.name), change)
        last[change.kind, change.name] = change
        if before.uid != change.uid:
            replaced.add(before.uid)
            if is_cut_off(history, CONTROLLER_MANAGER, change.kind, before.seconds, change.seconds):
                unseen.add(before.uid)
    return replaced, unseen


def is_cut_off(history, client, kind, since, until):
    """Whether this time lies between a kill of the API server and the client's next list."""
    lists = [
        one.seconds
        for one in _requests(history, client, "list", f"{kind.lower()}s")
        if one.status == 200
    ]
    for killed in history.api_server_kills:
        listed = min((seconds for seconds in lists if seconds > killed), default=None)
        # A change just before the kill may not have been sent. Each is recorded a moment late.
        if listed and killed - RACE_SECONDS < since and until < listed + RACE_SECONDS:
            return True
    return False


def adopted_too_late(history):
    """Return the UIDs of Secrets that got a new owner when their deletion was on its way.

    No earlier owner asked for the Secret any more, and the delete had no `resourceVersion`
    precondition. The garbage collector drops it after a conflict, and Metacontroller never has one.
    """
    last, adopted, found = {}, {}, set()
    for change in history.changes:
        before, last[change.uid] = last.get(change.uid), change
        if change.kind != "Secret" or not before:
            continue
        if not change.is_deletion:
            earlier = [last[uid] for uid in before.owners if uid in last]
            is_unwanted = earlier and all(_has_left(owner, change) for owner in earlier)
            if is_unwanted and change.owners - before.owners:
                adopted[change.uid] = change.seconds, earlier
            continue
        at, earlier = adopted.get(change.uid, (-math.inf, []))
        if change.seconds >= at + RACE_SECONDS:
            continue
        if staying := {owner.uid for owner in earlier if not owner.is_deletion}:
            is_too_late = _was_deleted_for_an_earlier_sync(history, change, staying, at)
        else:
            is_too_late = _was_deleted_after_a_conflict(history, change)
        if is_too_late:
            found.add(change.uid)
    return found - history.deleted


def _has_left(owner, secret):
    asks_for_another = manifests.asked_name(owner) != secret.name
    return owner.is_deletion or (owner.kind in manifests.WORKLOADS and asks_for_another)


def _was_deleted_for_an_earlier_sync(history, secret, owners, adopted_at):
    """Whether Metacontroller deleted it, and no sync of these owners can have seen the adoption."""
    deletes = [
        one.seconds
        for one in _requests(history, METACONTROLLER, "delete", "secrets", secret.name)
        if one.status == 200 and secret.seconds - RACE_SECONDS < one.seconds <= secret.seconds
    ]
    syncs = [
        (call.began, call.ended)
        for call in history.hook_calls
        if deletes and call.parent_uid in owners and call.status == 200 and call.ended < deletes[-1]
    ]
    began, ended = max(syncs, default=(math.inf, math.inf))
    reads = _requests(history, OPHOOKS, "get", "secrets", secret.name)
    return began < adopted_at and not any(adopted_at < one.seconds < ended for one in reads)


def _was_deleted_after_a_conflict(history, secret):
    tries = [
        (one.status, "resourceVersion" in one.preconditions)
        for one in _requests(history, GARBAGE_COLLECTOR, "delete", "secrets", secret.name)
        if one.preconditions.get("uid") == secret.uid
    ]
    return (200, False) in tries and (409, True) in tries[: tries.index((200, False))]


def _requests(history, *what):
    """Return the API requests of this client, verb, resource and perhaps name."""
    return [
        one
        for one in history.api_requests
        if (one.client, one.verb, one.resource, one.name)[: len(what)] == what
    ]
