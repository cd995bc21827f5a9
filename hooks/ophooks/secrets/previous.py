"""Of several Secrets that one parent has had, find the one whose values are in use."""

from ophooks.kube import managed_fields
from ophooks.kube.objects import Resource, Secret
from ophooks.onepassword.values import GenerationState
from ophooks.secrets import records


def recency(parent: Resource, secret: Secret) -> tuple[int, float]:
    state = records.generation_state(secret)
    return _generation(parent, state), state.at.timestamp() if state else 0


def source(parent: Resource, live: Secret | None, previous: Secret | None) -> Secret | None:
    """Return the Secret whose values are in use. A name that comes back may hold older ones."""
    if not (live and previous):
        return live or previous
    state = records.generation_state(live)
    is_older = _generation(parent, state) < _generation(parent, records.generation_state(previous))
    is_stale = is_older if state else _has_later_item(previous, live)
    return previous if is_stale else live


def _generation(parent: Resource, state: GenerationState | None) -> int:
    """Return the generation of this very parent that the values follow, or else 0."""
    return state.generation if state and state.uid == parent.uid else 0


def _has_later_item(secret: Secret, other: Secret) -> bool:
    """Whether a path has led two Secrets of one parent to two items, and the first one later."""
    ours, theirs = records.read(secret), records.read(other)
    if not (ours and theirs):
        return False
    for path, ref in ours.items.items():
        earlier = theirs.items.get(path, ref)
        if earlier.path == ref.path:
            continue
        versions = ours.list_versions.get(ref.path), theirs.list_versions.get(earlier.path)
        if versions[0] and versions[1] and ref.vault_id == earlier.vault_id:
            return versions[0].is_after(versions[1])
        times = managed_fields.last_written(secret), managed_fields.last_written(other)
        return bool(times[0] and times[1] and times[0] >= times[1])
    return False
