"""Who may write a Secret. Server-side apply would overwrite anybody's, so we ask first."""

from enum import Enum, auto

from ophooks.core import records
from ophooks.core.objects import Json, Resource, Secret
from ophooks.core.problems import Problem, Reason, quoted
from ophooks.core.wishes import Content, Wish


class Claim(Enum):
    OURS = auto()
    ADOPTABLE = auto()


def claim(wish: Wish, live: Secret, fetched: Content | Problem) -> Claim:
    """Return the parent's right to a Secret that exists, or raise why it has none."""
    parent = wish.parent
    if parent.controls(live):
        return Claim.OURS
    if live.owners:
        if all(is_namesake(owner, parent) for owner in live.owners):
            return Claim.ADOPTABLE
        other = next(owner for owner in live.owners if not is_namesake(owner, parent))
        if live.controller is None and _names_parent(live, parent):
            return Claim.ADOPTABLE
        raise _conflict(live, f"belongs to {other['kind']} {quoted(other['name'])}")
    if _names_parent(live, parent) or _holds_same_item(wish, live, fetched):
        return Claim.ADOPTABLE
    raise _conflict(live, "was not made from this item")


def is_namesake(owner: Json, parent: Resource) -> bool:
    """Whether an owner is the parent, or was before a restore or a re-creation gave a new UID."""
    return (_group(owner["apiVersion"]), owner["kind"], owner["name"]) == (
        _group(parent.api_version),
        parent.kind,
        parent.name,
    )


def _group(api_version: str) -> str:
    return api_version.rpartition("/")[0]


def _names_parent(live: Secret, parent: Resource) -> bool:
    record = records.read(live)
    return record is not None and record.parent == parent.reference


def _holds_same_item(wish: Wish, live: Secret, fetched: Content | Problem) -> bool:
    """Raise the fetch's own problem where it leaves the answer open."""
    stamp = records.marked_stamp(live)
    if stamp is None:
        return False
    record = records.read(live)
    if stamp.path in wish.paths or (record and record.items.keys() == set(wish.paths)):
        return True
    if isinstance(fetched, Problem):
        raise fetched
    return any(found.path == stamp.path for found in fetched.items.values())


def _conflict(live: Secret, why: str) -> Problem:
    return Problem(
        Reason.CONFLICT,
        f"A Secret named {quoted(live.name)} exists and {why}, so it is left alone. "
        "Delete it, or use another name.",
    )
