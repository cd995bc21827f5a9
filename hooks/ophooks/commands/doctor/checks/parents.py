"""Whether all that asks for a Secret has it. A reason is passed on, whatever it is."""

from collections.abc import Iterator

from ophooks.base import metadata_keys
from ophooks.base.problems import Reason
from ophooks.commands.doctor import programs, troubles
from ophooks.commands.doctor.checks import restarts
from ophooks.commands.doctor.facts import CONTROLLERS, GENERATORS, ITEM
from ophooks.commands.doctor.findings import Finding, error, note, warning
from ophooks.commands.doctor.survey import (
    Survey,
    condition,
    has_our_status,
    holds_items,
    is_answered,
)
from ophooks.kube.objects import Resource
from ophooks.onepassword import lookup
from ophooks.resources import reported_status

_SEE_DOCS = "See this reason in docs/troubleshooting.md."
_FIX_INSTALL = "Fix the other findings first. Then see its Events with `kubectl describe`."
# Other checks tell of these.
_ELSEWHERE = (Reason.CONFLICT, "DefaultApplyStrategy", "Suspended")


def check_items(survey: Survey) -> Iterator[Finding]:
    for parent in survey.parents:
        yield from (finding.about(parent) for finding in _judge(survey, parent))
        # These tell of what happened once, which a status does not keep.
        for event in survey.warnings_about(parent):
            if event.reason not in {*Reason, lookup.DUPLICATE_TITLE}:
                message = f"{event.reason}: {event.message}"
                yield warning("warning-event", message, _SEE_DOCS).about(parent)
    for generator in _without_controller(survey):
        message = "No controller serves its kind, so nothing keeps its Secret current."
        remedy = "Enable generators in the chart or your overlay, and apply it."
        yield warning("not-served", message, remedy).about(generator)


def check_workloads(survey: Survey) -> Iterator[Finding]:
    for workload in survey.malformed:
        message = "Its pod template is not valid, so its Secrets are not known."
        remedy = "Fix the annotations, containers, volumes or pull secrets in it."
        yield warning("bad-template", message, remedy).about(workload)
    told = set()
    for workload in survey.live_workloads:
        asks, is_served = survey.asks[workload.uid], survey.is_served(workload.namespace)
        told |= {(workload.uid, one.message) for one in restarts.problems(survey, workload)}
        for problem in asks.problems:
            told.add((workload.uid, problem.message))
            if problem.reason is not Reason.CONFLICT:
                yield (error if is_served else warning)(
                    "bad-annotation", "Its annotations give no Secret.", problem.message
                ).about(workload)
        absent = [one for one in asks.requests.values() if one.address not in survey.secrets]
        if absent and is_served and survey.facts.knows("Secret"):
            message = "A Secret that the workload asks for does not exist."
            yield error("secret-missing", message, _FIX_INSTALL).about(workload)
    for secret in survey.unclaimed:
        is_unwritten = not secret.owners and metadata_keys.ITEM_VERSION not in secret.annotations
        if is_unwritten and not holds_items(secret) and survey.is_served(secret.namespace):
            message = "The Secret names an item, and has not been filled."
            yield error("secret-unfilled", message, _FIX_INSTALL).about(secret)
    for subject, event in troubles.reported(survey):
        if event.reason not in _ELSEWHERE and (subject.uid, event.message) not in told:
            message = f"{event.reason}: {event.message}"
            yield warning("warning-event", message, f"{_SEE_DOCS} {troubles.AGE}").about(subject)


def _without_controller(survey: Survey) -> Iterator[Resource]:
    """Yield the generators that lost our controller. Only our CRDs have observedGeneration."""
    is_mittwalds = any(one.is_running for one in survey.programs(programs.is_secret_generator))
    if survey.is_installed and survey.facts.knows(*CONTROLLERS) and not is_mittwalds:
        for one in survey.facts.in_scope(*GENERATORS):
            is_ours = reported_status.read(one).observed_generation is not None
            if is_ours and not (one.is_terminating or survey.controllers_of(one.kind)):
                yield one


def _judge(survey: Survey, parent: Resource) -> Iterator[Finding]:
    if not survey.is_served(parent.namespace):
        yield from _unserved(survey, parent)
    elif not is_answered(parent):
        yield error("not-answered", "No hook has answered for this spec.", _FIX_INSTALL)
    else:
        yield from _by_status(parent)


def _by_status(parent: Resource) -> Iterator[Finding]:
    synced = condition(parent, "Synced")
    why = f"{synced.reason}: {synced.message}"
    if synced.reason not in _ELSEWHERE:
        if condition(parent, "Ready").status != "True":
            yield error("not-ready", f"Not Ready. {why}", _SEE_DOCS)
        elif synced.status != "True":
            is_meant = synced.reason == Reason.IGNORED
            yield (note if is_meant else warning)("not-synced", f"Not Synced. {why}", _SEE_DOCS)
    for other in reported_status.read(parent).conditions.values():
        is_warning = other.type not in ("Ready", "Synced", "Stalled") and other.status == "True"
        if is_warning and other.reason not in _ELSEWHERE:
            yield warning("condition", f"{other.reason}: {other.message}", _SEE_DOCS)


def _unserved(survey: Survey, parent: Resource) -> Iterator[Finding]:
    if survey.is_installed and not survey.is_operators(parent.namespace):
        message = "Its namespace is not in WATCH_NAMESPACE, so nothing keeps its Secret current."
        yield warning("not-served", message, "Add the namespace, or delete the object.")
    if parent.kind != ITEM:
        return
    if condition(parent, "Ready").status == "False" and not has_our_status(parent):
        # The text is another program's error, so it is not passed on.
        remedy = "Read why with `kubectl describe`, and fix it before the move."
        yield warning("operator-not-ready", "The official operator reports it not Ready.", remedy)
    for problem in survey.asks[parent.uid].problems:
        yield warning("bad-spec", "ophooks would refuse the manifest.", problem.message)
