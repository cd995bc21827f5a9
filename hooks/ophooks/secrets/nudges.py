"""The annotation by which the watch has a Secret's parent synced.

It names what was seen, so that a replica with an older cache knows to look again. It stays on the
Secret afterwards, which saves a write and keeps the watch from nudging twice. Each writer of
a Secret has its own.
"""

import json
from collections.abc import Collection, Mapping

from ophooks.base import formats, metadata_keys
from ophooks.base.formats import Json
from ophooks.base.metadata_keys import FILLED, ITEM_PATH
from ophooks.base.problems import Problem, Reason
from ophooks.kube.objects import Changes, MergePatch, Resource, parsed_once
from ophooks.onepassword.items import ItemPath, ItemVersion
from ophooks.secrets import records

# In place of what was seen, for a Secret whose namespace may not learn that.
DENIED = "denied"
# In place of a version, where the item is missing or refused, or Connect has been down for long.
# The sync finds out which.
UNREADABLE = "unreadable"
# A key beside the paths, while Connect serves a copy that it cannot keep up to date.
_CUT_OFF = "cutOff"

_Holds = Mapping[ItemPath, ItemVersion]
_Seen = Mapping[ItemPath, ItemVersion | None]


def key_of(secret: Resource) -> str:
    return metadata_keys.nudge_of(records.id_of(secret))


def read(secret: Resource, path: ItemPath) -> ItemVersion | None:
    return ItemVersion.parse(str(_stored(secret).get(str(path))))


@parsed_once
def _stored(secret: Resource) -> Json:
    return formats.load(secret.annotations.get(key_of(secret), ""))


def denial(secret: Resource) -> MergePatch | None:
    """Return the nudge that has the parent report the policy's refusal, unless it has had it."""
    return None if is_denied(secret) else {"metadata": {"annotations": {key_of(secret): DENIED}}}


def followed(secret: Resource) -> Mapping[ItemPath, ItemVersion]:
    """Return what a Secret holds, if a nudge would reach a parent."""
    record = records.read(secret)
    is_filled = FILLED in secret.annotations and ITEM_PATH in secret.annotations
    is_asked_for = secret.controller or is_filled
    has_parent = records.is_active(secret) if records.id_of(secret) else is_asked_for
    return record.items if record and has_parent and not record.is_paused else {}


def patch(
    secret: Resource, holds: _Holds, seen: _Seen, *, is_confirmed: bool, cut_off: bool
) -> MergePatch | None:
    """Return the nudge that a Secret needs, if any.

    Its `failing_paths` count only once confirmed, or one empty list would write to every Secret.
    """
    stored = {path: text for path in holds if (text := _stored(secret).get(str(path)))}
    wanted = {path: text for path, text in stored.items() if not _has_recovered(text, seen, path)}
    for path, ref in failing_paths(secret, holds, seen).items() if is_confirmed else ():
        if ref:
            del wanted[path]
        else:
            wanted[path] = UNREADABLE
    wanted |= {path: str(ref) for path, ref in _news(holds, seen).items()}
    if wanted == stored and cut_off == is_cut_off(secret) and not is_denied(secret):
        return None
    entries = {str(path): seen for path, seen in wanted.items()}
    text = json.dumps(entries | ({_CUT_OFF: True} if cut_off else {}), ensure_ascii=False)
    annotations = for_siblings(secret, _news(holds, seen).values()) | {key_of(secret): text}
    return {"metadata": {"annotations": annotations}}


def for_siblings(secret: Resource, news: Collection[ItemVersion]) -> Changes:
    """Return the nudges of the other writers that have an older version of the same items.

    With all in one patch, the Secret's hook writes their keys at once, and readers restart once.
    """
    nudges: Changes = {}
    for other in records.views(secret) if news and records.id_of(secret) else ():
        known = {**followed(other), **_nudged(other)}.items()
        newer = {str(at): str(new) for at, ref in known for new in news if new.is_ahead_of(ref)}
        if newer and not is_denied(other) and key_of(other) != key_of(secret):
            nudges[key_of(other)] = json.dumps(_stored(other) | newer, ensure_ascii=False)
    return nudges


def failing_paths(secret: Resource, holds: _Holds, seen: _Seen) -> _Seen:
    """Return what was seen at the paths that lead nowhere, or whose nudge no list bears out."""
    news = _news(holds, seen)
    return {
        path: seen.get(path)
        for path, held in holds.items()
        if not seen.get(path)
        or (path not in news and (nudge := read(secret, path)) and _is_news(nudge, held))
    }


def is_unreadable(secret: Resource) -> bool:
    """Whether the watch has found that an item of this Secret cannot be read."""
    stored = _stored(secret)
    return UNREADABLE in stored.values() and any(
        stored.get(str(path)) == UNREADABLE for path in followed(secret)
    )


def is_cut_off(secret: Resource) -> bool:
    return _CUT_OFF in _stored(secret)


def cut_off_problem() -> Problem:
    return Problem(
        Reason.CONNECT_CUT_OFF,
        "Connect is cut off from 1Password.com. The Secret matches Connect's copy, which lacks any "
        "later change. Check the log of its container connect-sync, its network and credentials.",
    )


def tells_of_outage(secret: Resource) -> bool:
    return is_unreadable(secret) or is_cut_off(secret)


def has_recovered(secret: Resource, seen: _Seen) -> bool:
    return any(_has_recovered(_stored(secret).get(str(path)), seen, path) for path in seen)


def _has_recovered(text: object, seen: _Seen, path: ItemPath) -> bool:
    return text == UNREADABLE and seen.get(path) is not None


def has_news(secret: Resource) -> bool:
    """Whether a nudge tells of a version that no sync has dealt with."""
    return bool(_nudged(secret))


def is_pending(secret: Resource) -> bool:
    return is_denied(secret) or tells_of_outage(secret) or has_news(secret)


def _nudged(secret: Resource) -> _Holds:
    holds = followed(secret)
    return _news(holds, {path: read(secret, path) for path in holds})


def _news(holds: _Holds, seen: _Seen) -> _Holds:
    return {
        path: ref for path, held in holds.items() if (ref := seen.get(path)) and _is_news(ref, held)
    }


def _is_news(ref: ItemVersion, held: ItemVersion) -> bool:
    return ref != held and not held.is_ahead_of(ref)


def is_denied(secret: Resource) -> bool:
    return secret.annotations.get(key_of(secret)) == DENIED
