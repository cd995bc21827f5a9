"""Check restarts: those that wait or would surprise, Reloader beside us, and diffs in Argo CD."""

from collections.abc import Iterator

from ophooks.base.metadata_keys import BASELINE, ITEM_PATH, LAST_RESTARTED
from ophooks.base.problems import Problem, Reason
from ophooks.commands.diagnostics import Diagnostic
from ophooks.commands.doctor import facts
from ophooks.commands.doctor.checks import Findings, error, note, warning
from ophooks.commands.doctor.programs import RELOADER, Program
from ophooks.commands.doctor.survey import Survey
from ophooks.kube import managed_fields, workloads
from ophooks.kube.objects import Secret
from ophooks.kube.workloads import Workload
from ophooks.restart import (
    baselines,
    following,
    health,
    plan_restart,
    plan_stages,
    reloader,
    windows,
)
from ophooks.secrets import records

ROLL_BACK = "Keep the old pods, which may be the only ones that work. See docs/how-to/roll-back.md."
_HOW_TO = "as docs/how-to/move-from-reloader.md shows."


def check_restarts(survey: Survey) -> Findings:
    reloaders = survey.running(RELOADER)
    for program in reloaders if survey.has_reloader_component else ():
        message = "Reloader runs, and the component reloader serves its annotations too."
        yield warning("reloader-running", program, message, f"Scale Reloader to zero, {_HOW_TO}")
    for workload in survey.live_workloads:
        for problem in problems(survey, workload):
            if problem.reason is Reason.ANNOTATION_IGNORED:
                message = "It has an annotation for Reloader that ophooks does not follow."
                level = warning if _component_serves(survey, workload) else note
                yield level("reloader-annotation", workload, message, problem.message)
            else:
                message = "Its restart window cannot be read."
                yield error("bad-restart-window", workload, message, problem.message)
        if deferred := baselines.read(workload).deferred:
            yield _describe_wait(survey, workload, plan_restart.cause(deferred))
        if failure := health.failure(workload):
            yield error("restart-failed", workload, failure.message, ROLL_BACK)
        watching = [program for program in reloaders if _watches(program, workload)]
        yield from _check_reloader(survey, workload, watching)


def _describe_wait(survey: Survey, workload: Workload, cause: str) -> Diagnostic:
    if hold := baselines.read(workload).hold:
        message = f"{cause}. {plan_stages.outlook(hold.reason)}"
        if hold.reason is baselines.WaitReason.FAILURE:
            return error("restart-failed", workload, message, ROLL_BACK)
        return note("restart-waiting", workload, message)
    window = windows.for_workload(workload, _namespace_annotations(survey, workload))
    outlook = plan_restart.outlook(window, window.opening(survey.now)) if window else ""
    is_suspect = any(map(survey.is_suspect, filter(None, survey.used_by(workload).values())))
    remedy = ROLL_BACK if is_suspect else "To restart now, run `kubectl rollout restart`."
    return note("restart-waiting", workload, f"{cause}. {outlook}".strip(), remedy)


def problems(survey: Survey, workload: Workload) -> Iterator[Problem]:
    """Yield what the restart hook warns of, or would."""
    yield from reloader.problems(workload)
    window = windows.for_workload(workload, _namespace_annotations(survey, workload))
    if workload.traits.restarts and window and window.problem:
        yield window.problem


def _check_reloader(survey: Survey, workload: Workload, reloaders: list[Program]) -> Findings:
    """Report a workload that both Reloader and ophooks restart, or that neither does."""
    followed = {
        reference.source
        for reference in reloader.followed(workload)
        if (secret := survey.secrets.get(f"{workload.namespace}/{reference.source}")) is None
        or reloader.admits(secret, reference.rule)
    }
    by_component = bool(followed) and _component_serves(survey, workload)
    if not reloaders:
        if (
            followed
            and not by_component
            and survey.knows(facts.ALL_DEPLOYMENTS, *facts.CONTROLLERS)
        ):
            message = "It has Reloader's annotations, and nothing was found that serves them."
            yield note("reloader-not-served", workload, message, f"Add the component, {_HOW_TO}")
        return
    if any(program.flag("auto-reload-all") == "true" for program in reloaders):
        followed |= workloads.secrets_read_by(workload.pod_spec).keys()
    by_switch = followed & _restarting_secrets(survey, workload)
    if by_component or (by_switch and survey.is_served(workload.namespace)):
        message = "Both Reloader and ophooks restart it, so a change rolls it twice."
        yield warning("reloader-overlaps", workload, message, f"Replace Reloader, {_HOW_TO}")


def _watches(program: Program, workload: Workload) -> bool:
    """Whether a Reloader watches a workload's namespace. A selector is taken to match."""
    if workload.kind == "Rollout" and program.flag("is-Argo-Rollouts") != "true":
        return False
    if only := program.flag("namespaces") or program.setting("KUBERNETES_NAMESPACE"):
        return workload.namespace in only.split(",")
    return workload.namespace not in (program.flag("namespaces-to-ignore") or "").split(",")


def check_argocd(survey: Survey) -> Findings:
    """Report the workloads that a restart leaves OutOfSync in Argo CD."""
    for workload in survey.live_workloads:
        causes = list(_diff_causes(workload))
        if causes and (baselines.exists(workload) or _restarting_secrets(survey, workload)):
            is_tracked = (
                "argocd.argoproj.io/tracking-id" in workload.annotations
                or "argocd.argoproj.io/instance" in workload.labels
                or managed_fields.entries_by_prefix(workload, "argocd")
            )
            for cause, remedy in causes:
                message = f"Its manifest {cause}. After a restart, Argo CD shows that as a diff."
                yield (warning if is_tracked else note)("argocd-diff", workload, message, remedy)


def _diff_causes(workload: Workload) -> Iterator[tuple[str, str]]:
    """Yield each part of the manifest that a restart changes, and the remedy."""
    manifest, leave_out = facts.last_applied(workload), "Leave it out of Git: ophooks writes it."
    template = facts.dig(manifest, "spec", "template", "metadata")
    if BASELINE in facts.dig(manifest, "metadata", "annotations"):
        yield f"sets {BASELINE}", leave_out
    if workload.kind == "Rollout":
        if "restartAt" in facts.dig(manifest, "spec"):
            yield "sets spec.restartAt", leave_out
    elif LAST_RESTARTED in facts.dig(template, "annotations"):
        yield f"sets {LAST_RESTARTED}", leave_out
    elif "annotations" in template and template["annotations"] in ({}, None):
        written = "null" if template["annotations"] is None else "{}"
        remedy = "Leave the empty key out, or give the pod template any annotation."
        yield f"has `annotations: {written}` on the pod template", remedy


def is_restarted(survey: Survey, workload: Workload) -> bool:
    """Whether ophooks restarts a workload, by its own switches or by Reloader's annotations."""
    by_component = _component_serves(survey, workload) and reloader.followed(workload)
    return bool(by_component or _restarting_secrets(survey, workload))


def under_ophooks(survey: Survey, workload: Workload, secret: Secret | None) -> bool:
    """Whether ophooks restarts for a Secret. Before the install, the operator's setting counts."""
    services = [survey.service] if survey.service else survey.operators
    return workload.traits.restarts and is_switched_on(survey, workload, secret, services, None)


def is_switched_on(
    survey: Survey, workload: Workload, secret: Secret | None, by: list[Program], places: int | None
) -> bool:
    """Whether the switches ask for a restart, with AUTO_RESTART as the programs in `by` have it."""
    default = any(program.switch("AUTO_RESTART") for program in by)
    defaults = following.RestartDefaults(_namespace_annotations(survey, workload), default)
    try:
        return following.is_switched_on(workload, secret, defaults, places)
    except Problem:
        return False  # An invalid switch counts as false.


def _restarting_secrets(survey: Survey, workload: Workload) -> set[str]:
    """Return the names of our Secrets for which the switches have ophooks restart a workload."""
    return {
        name
        for name, secret in survey.used_by(workload).items()
        if f"{workload.namespace}/{name}" in survey.requests
        or (secret and (ITEM_PATH in secret.annotations or records.read_all(secret)))
        if under_ophooks(survey, workload, secret)
    }


def _component_serves(survey: Survey, workload: Workload) -> bool:
    """Whether ophooks serves this workload's annotations for Reloader."""
    controller = survey.controllers.get(workload.traits.decorator)
    return bool(controller and controller.serves_reloader) and survey.is_served(workload.namespace)


def _namespace_annotations(survey: Survey, workload: Workload) -> dict[str, str]:
    namespace = survey.namespaces.get(workload.namespace)
    return namespace.annotations if namespace else {}
