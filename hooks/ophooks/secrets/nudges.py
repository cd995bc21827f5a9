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

DENIED = "denied"  # In place of what was seen, for a Secret whose namespace may not learn that.
# In place of a version, where the item is missing or refused, or Connect has been down for long.
# The sync finds out which.
UNREADABLE = "unreadable"
_CUT_OFF = "cutOff"  # A key beside the paths, while Connect cannot keep its copy up to date.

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
    """Return the nudge that a Secret needs, if any."""
    stored = {path: text for path in holds if (text := _stored(secret).get(str(path)))}
    wanted = {at: text for at, text in stored.items() if text != UNREADABLE or not seen.get(at)}
    # A failure counts only once confirmed, or one empty list would write to every Secret.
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
    """Return the nudges of other writers of the same items. In one patch, readers restart once."""
    nudges: Changes = {}
    for other in records.views(secret) if news and records.id_of(secret) else ():
        known = {**followed(other), **_nudged(other, followed(other))}.items()
        newer = {str(at): str(new) for at, ref in known for new in news if new.is_ahead_of(ref)}
        if newer and not is_denied(other) and key_of(other) != key_of(secret):
            nudges[key_of(other)] = json.dumps(_stored(other) | newer, ensure_ascii=False)
    return nudges


def failing_paths(secret: Resource, holds: _Holds, seen: _Seen) -> _Seen:
    """Return what was seen at the paths that lead nowhere, or whose nudge no list bears out."""
    unfounded = _nudged(secret, holds).keys() - _news(holds, seen).keys()
    return {path: seen.get(path) for path in holds if not seen.get(path) or path in unfounded}


def is_unreadable(secret: Resource) -> bool:
    """Whether the watch has found that an item of this Secret cannot be read."""
    paths = {path for path, text in _stored(secret).items() if text == UNREADABLE}
    return bool(paths) and not paths.isdisjoint(map(str, followed(secret)))


def is_cut_off(secret: Resource) -> bool:
    return _CUT_OFF in _stored(secret)


def cut_off_problem() -> Problem:
    return Problem(
        Reason.CONNECT_CUT_OFF,
        "Connect is cut off from 1Password.com. The Secret matches Connect's copy, which lacks any "
        "later change. Check the log of its container connect-sync, its network and credentials.",
    )


def has_recovered(secret: Resource, seen: _Seen) -> bool:
    return any(ref and _stored(secret).get(str(path)) == UNREADABLE for path, ref in seen.items())


def has_news(secret: Resource) -> bool:
    """Whether a nudge tells of a version that no sync has dealt with."""
    return bool(_nudged(secret, followed(secret)))


def is_pending(secret: Resource) -> bool:
    return is_denied(secret) or is_unreadable(secret) or is_cut_off(secret) or has_news(secret)


def _nudged(secret: Resource, holds: _Holds) -> _Holds:
    return _news(holds, {path: read(secret, path) for path in holds})


def _news(holds: _Holds, seen: _Seen) -> _Holds:
    changed = ((path, ref) for path in holds if (ref := seen.get(path)) and ref != holds[path])
    return {path: ref for path, ref in changed if not holds[path].is_ahead_of(ref)}


def is_denied(secret: Resource) -> bool:
    return secret.annotations.get(key_of(secret)) == DENIED
