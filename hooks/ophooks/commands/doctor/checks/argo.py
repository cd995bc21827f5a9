"""Workloads that a restart leaves OutOfSync in Argo CD."""

from collections.abc import Iterator

from ophooks.base import metadata_keys
from ophooks.commands.doctor import manifests, switches
from ophooks.commands.doctor.facts import dig
from ophooks.commands.doctor.findings import Finding, note, warning
from ophooks.commands.doctor.survey import Survey
from ophooks.kube.workloads import Workload


def check(survey: Survey) -> Iterator[Finding]:
    for workload in survey.live_workloads:
        causes = list(_causes(workload))
        if causes and _restarts(survey, workload):
            for cause, remedy in causes:
                yield _finding(workload, cause, remedy).about(workload)


def _finding(workload: Workload, cause: str, remedy: str) -> Finding:
    if _is_argos(workload):
        message = f"Its manifest {cause}, so Argo CD shows a diff after a restart."
        return warning("argocd-diff", message, remedy)
    return note("argocd-diff", f"Its manifest {cause}, which would be a diff in Argo CD.", remedy)


def _causes(workload: Workload) -> Iterator[tuple[str, str]]:
    manifest = manifests.last_applied(workload)
    template = dig(manifest, "spec", "template", "metadata")
    leave_out = "Leave it out of Git: ophooks writes it."
    if metadata_keys.BASELINE in dig(manifest, "metadata", "annotations"):
        yield f"sets {metadata_keys.BASELINE}", leave_out
    if workload.kind == "Rollout":
        if "restartAt" in dig(manifest, "spec"):
            yield "sets spec.restartAt", leave_out
    elif metadata_keys.LAST_RESTARTED in dig(template, "annotations"):
        yield f"sets {metadata_keys.LAST_RESTARTED}", leave_out
    elif "annotations" in template and template["annotations"] in ({}, None):
        written = "null" if template["annotations"] is None else "{}"
        remedy = "Leave the empty key out, or give the pod template any annotation."
        yield f"has `annotations: {written}` on the pod template", remedy


def _restarts(survey: Survey, workload: Workload) -> bool:
    fed = switches.fed_secrets(survey, workload)
    is_on = any(switches.under_ophooks(survey, workload, address) for address in fed)
    return is_on or metadata_keys.BASELINE in workload.annotations


def _is_argos(workload: Workload) -> bool:
    managers = (str(entry.get("manager")) for entry in workload.managed_fields)
    return (
        "argocd.argoproj.io/tracking-id" in workload.annotations
        or "argocd.argoproj.io/instance" in workload.labels
        or any(manager.startswith("argocd") for manager in managers)
    )
