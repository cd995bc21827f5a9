"""Our Warning Events, which are all that a workload or a filled Secret has for a status."""

from collections.abc import Iterator

from ophooks.commands.doctor.events import Event
from ophooks.commands.doctor.survey import Survey, holds_items
from ophooks.kube import managed_fields
from ophooks.kube.objects import Resource, Secret
from ophooks.resources.requests import SecretRequest
from ophooks.secrets import nudges, records

AGE = "An Event stays for an hour, so it may have passed."


def reported(survey: Survey) -> Iterator[tuple[Resource, Event]]:
    """Yield each warning, unless all that its subject asks for was written after it."""
    for workload in survey.live_workloads:
        asks = survey.asks[workload.uid]
        requests = asks.requests.values()
        is_met = not asks.problems and all(is_granted(survey, one) for one in requests)
        secrets = [survey.secrets[one.address] for one in requests] if is_met else []
        yield from _since_written(survey, workload, secrets)
    for secret in survey.unclaimed:
        yield from _since_written(survey, secret, [secret] if holds_items(secret) else [])


def is_granted(survey: Survey, request: SecretRequest) -> bool:
    """Whether the parent is an owner of a Secret that holds what it asks for."""
    secret = survey.secrets.get(request.address)
    record = records.read(secret) if secret else None
    if not (secret and record and request.parent.owns(secret)):
        return False
    # One that shares may spell the path in another way.
    return not request.parent.controls(secret) or record.items.keys() == set(request.source.paths)


def _since_written(
    survey: Survey, subject: Resource, secrets: list[Secret]
) -> Iterator[tuple[Resource, Event]]:
    written = max(filter(None, map(managed_fields.last_written, secrets)), default=None)
    # A nudge moves the time of our last write, though it fixes nothing.
    is_behind = any(map(nudges.is_pending, secrets))
    for event in survey.warnings_about(subject):
        # Times have whole seconds, and one sync can both warn and write.
        if written is None or is_behind or event.time >= written:
            yield subject, event
