"""Other operators that still run, and the finalizers that the official one leaves."""

from collections.abc import Iterator

from ophooks.base import metadata_keys
from ophooks.commands.doctor import programs
from ophooks.commands.doctor.facts import GENERATORS, ITEM, everywhere
from ophooks.commands.doctor.findings import Finding, error, note, warning
from ophooks.commands.doctor.programs import Program
from ophooks.commands.doctor.survey import Survey
from ophooks.kube.objects import Resource

_STOP = "Scale it to zero, and do not uninstall it: that can delete the CRD and every Secret."
_BY_HAND = f"remove {metadata_keys.OPERATOR_FINALIZER} from metadata.finalizers with `kubectl edit`"


def check_running(survey: Survey) -> Iterator[Finding]:
    for operator in survey.operators:
        if operator.is_running:
            yield _official(survey, operator).about(operator.workload)
    if any(map(survey.controllers_of, GENERATORS)):
        for other in survey.programs(programs.is_secret_generator):
            if other.is_running and _overlaps(survey, other):
                message = "mittwald's secret generator runs, and writes the same Secrets as ours."
                yield error("generator-running", message, _STOP).about(other.workload)


def check_finalizers(survey: Survey) -> Iterator[Finding]:
    for resource in survey.facts.in_scope(ITEM, "Deployment"):
        if metadata_keys.OPERATOR_FINALIZER in resource.finalizers:
            yield _finalizer(survey, resource).about(resource)


def _official(survey: Survey, operator: Program) -> Finding:
    if not survey.is_installed:
        remedy = f"{_STOP} Stop it just before you install ophooks."
        return note("operator-running", "The official operator runs.", remedy)
    if _overlaps(survey, operator):
        return error(
            "operator-overlaps",
            "The official operator runs in namespaces that ophooks serves, so each undoes the "
            "other's writes.",
            f"{_STOP} Or give the two different namespaces in WATCH_NAMESPACE.",
        )
    return note("operator-running", "The official operator runs, in other namespaces than ophooks.")


def _overlaps(survey: Survey, other: Program) -> bool:
    return not other.namespaces or any(map(survey.is_served, other.namespaces))


def _finalizer(survey: Survey, resource: Resource) -> Finding:
    is_known = survey.facts.knows(everywhere("Deployment"))
    if resource.is_terminating and is_known and not survey.is_operators(resource.namespace):
        message = "It cannot be deleted while it has the official operator's finalizer."
        remedy = f"Have ophooks serve its namespace, or {_BY_HAND}."
        return error("finalizer-stuck", message, remedy)
    message = "It has the official operator's finalizer."
    if survey.is_served(resource.namespace):
        remedy = "ophooks removes it at the next sync. If it stays, stop the operator"
        return warning("finalizer", message, f"{remedy}, or {_BY_HAND}.")
    return note("finalizer", message, "ophooks removes it once it serves the namespace.")
