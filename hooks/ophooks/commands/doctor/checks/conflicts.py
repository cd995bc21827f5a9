"""Two claims on one Secret. The hooks' own rules foretell them where no status can."""

from collections.abc import Iterator

from ophooks.base.problems import Problem, Reason, listed, quoted
from ophooks.commands.doctor import troubles
from ophooks.commands.doctor.facts import PARENTS
from ophooks.commands.doctor.findings import Finding, error, warning
from ophooks.commands.doctor.survey import Survey, condition, is_answered, is_by_operator
from ophooks.kube.objects import Resource
from ophooks.resources.requests import SecretRequest, Updates
from ophooks.secrets import ownership, records

_NOT_FETCHED = Problem(Reason.ITEM_NOT_FOUND, "Only 1Password can tell whether they are one item.")


def check(survey: Survey) -> Iterator[Finding]:
    for parent in survey.parents:
        synced = condition(parent, "Synced")
        if is_answered(parent) and synced.reason == Reason.CONFLICT:
            yield _conflict(survey, parent, synced.message)
    for workload in survey.live_workloads:
        for problem in survey.asks[workload.uid].problems:
            if problem.reason is Reason.CONFLICT:
                yield _conflict(survey, workload, problem.message)
    for every in survey.requests.values():
        # Whether a manifest may merge depends on values, so only its status can tell.
        if not (requests := [one for one in every if not one.target.writer]):
            continue
        waiting = (one for one in requests if not is_answered(one.parent))
        found = [
            _conflict(survey, one.parent, why) for one in waiting for why in _refusals(survey, one)
        ]
        yield from found or _rivals(survey, requests)
    for secret in survey.unclaimed:
        try:
            if not is_by_operator(secret):
                ownership.is_fillable(secret)
        except Problem as problem:
            yield _conflict(survey, secret, problem.message)


def _conflict(survey: Survey, subject: Resource, why: str) -> Finding:
    if survey.is_served(subject.namespace):
        return error("conflict", "It does not get its Secret.", why).about(subject)
    return warning("conflict", "Under ophooks it would not get its Secret.", why).about(subject)


def _refusals(survey: Survey, request: SecretRequest) -> list[str]:
    """Return why a request does not get its Secret, by the core's rule or else by our Events."""
    live = survey.secrets.get(request.address)
    if (
        live is None
        or request.target.updates is not Updates.ALWAYS
        or troubles.is_granted(survey, request)
    ):
        return []
    try:
        ownership.claim(request, live, _NOT_FETCHED)
    except Problem as problem:
        if problem.reason is Reason.CONFLICT:
            return [problem.message]
    # The hook knew which item each path leads to. An Event that names no Secret may mean this one.
    told = [one for one in survey.warnings_about(request.parent) if one.reason == Reason.CONFLICT]
    named = [one.message for one in told if one.related_name == live.name]
    return named[:1] or [one.message for one in told if one.related_name is None]


def _rivals(survey: Survey, requests: list[SecretRequest]) -> Iterator[Finding]:
    """Warn of several requests for a Secret, until its record shows which one has it."""
    target, live = requests[0].target, survey.secrets.get(requests[0].address)
    if len(requests) < 2 or (live and records.read(live)) or not survey.facts.knows("Secret"):
        return
    paths = sorted({str(path) for request in requests for path in request.source.paths})
    if any(request.parent.kind in PARENTS for request in requests):
        remedy = "An item or a generator shares its Secret with nothing else. Keep one, or rename."
    elif len(paths) > 1:
        remedy = f"Unless {listed(paths)} lead to one item, give each Secret a name of its own."
    else:
        return
    message = f"Several ask for the Secret {quoted(target.name)}, and only one may get it."
    yield warning("rivals", message, remedy).about(*(request.parent for request in requests))
