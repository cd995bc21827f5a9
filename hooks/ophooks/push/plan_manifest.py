"""Decide whether a OnePasswordPush may copy its Secret, and what its status says."""

from collections.abc import Iterable
from datetime import datetime

from msgspec.structs import replace

from ophooks.base.formats import Json
from ophooks.base.metadata_keys import ALLOW_PUSH
from ophooks.base.problems import Note, Problem, Reason, Remedy, quoted
from ophooks.kube.objects import Resource, Secret
from ophooks.onepassword.items import ItemVersion
from ophooks.resources import requests
from ophooks.resources.push_spec import Push
from ophooks.resources.requests import Condition
from ophooks.secrets.status import dated


def in_own_namespace() -> Problem:
    message = "A OnePasswordPush copies no Secret of ophooks' own namespace, which has its tokens."
    return Problem(Reason.PUSH_NOT_ALLOWED, message)


def consenting(push: Push, secret: Secret | None, *, is_named_in_policy: bool) -> Secret:
    """Return the Secret if it or the policy consents. A refusal does not show whether it exists."""
    name = quoted(push.secret_name)
    if not (is_named_in_policy or (secret and secret.annotations.get(ALLOW_PUSH) == "true")):
        raise Problem(
            Reason.PUSH_NOT_ALLOWED,
            f'No Secret {name} has the annotation {ALLOW_PUSH}: "true", and no rule of the policy '
            f"that lets this namespace write to {quoted(push.path.vault)} names it in pushSecrets. "
            "Add one of the two.",
        )
    if secret is None or secret.is_terminating:
        raise Problem(Reason.SECRET_NOT_FOUND, f"There is no Secret {name}, so nothing is pushed.")
    return secret


def status(
    parent: Resource,
    problem: Problem | None,
    notes: Iterable[Note],
    item: ItemVersion | None,
    now: datetime,
) -> Json:
    """Return the status. `item` is the version that last had the Secret's values."""
    synced = Condition("Synced", "True", "Synced", "The item has the Secret's values.")
    if problem:
        verdict = "Unknown" if problem.reason is Reason.WRITE_PENDING else "False"
        synced = Condition("Synced", verdict, problem.reason.value, problem.message)
    conditions = [_ready(parent, problem, synced), synced]
    if problem and problem.reason.remedy is Remedy.NEW_SPEC:
        conditions.append(replace(synced, type="Stalled", status="True"))
    conditions += (Condition(note.topic, "True", note.reason, note.message) for note in notes)
    return {
        "observedGeneration": parent.generation,
        "conditions": [dated(parent, condition, now) for condition in conditions],
        **({"itemVersion": item.version} if item else {}),
    }


def _ready(parent: Resource, problem: Problem | None, synced: Condition) -> Condition:
    """Return Ready, which lasts through an outage or a later write, so that no deployment waits."""
    if problem is None or not (
        problem.reason.remedy is Remedy.TIME or problem.reason is Reason.CONNECT_CUT_OFF
    ):
        return replace(synced, type="Ready")
    before = requests.reported_status(parent)
    ready = before.conditions.get("Ready")
    if ready and ready.status == "True" and before.observed_generation == parent.generation:
        message = f"The Secret was pushed, but the item may be stale. {problem.message}"
        return Condition("Ready", "True", "PushedEarlier", message)
    return replace(synced, type="Ready", status="Unknown")
