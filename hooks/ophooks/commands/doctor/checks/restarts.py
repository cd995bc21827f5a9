"""Check restarts: those that wait or would surprise, Reloader beside us, and diffs in Argo CD."""

from collections.abc import Iterator, Mapping

from ophooks.base.metadata_keys import BASELINE, ITEM_NAME, ITEM_PATH, LAST_RESTARTED
from ophooks.base.problems import Problem, Reason
from ophooks.commands.diagnostics import Diagnostic
from ophooks.commands.doctor import programs
from ophooks.commands.doctor.checks import error, note, warning
from ophooks.commands.doctor.facts import ALL_DEPLOYMENTS, CONTROLLERS, dig, last_applied
from ophooks.commands.doctor.programs import Program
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
_HOW_TO = "docs/how-to/move-from-reloader.md"


def check_restarts(survey: Survey) -> Iterator[Diagnostic]:
    reloaders = survey.running(programs.RELOADER)
    if survey.has_reloader_component:
        for program in reloaders:
            message = "Reloader runs, and the component reloader serves its annotations too."
            remedy = f"Scale Reloader to zero, as {_HOW_TO} shows."
            yield warning("reloader-running", message, remedy, about=program.workload)
    for workload in survey.live_workloads:
        for problem in problems(survey, workload):
            yield _describe_problem(survey, workload, problem)
        if deferred := baselines.read(workload).deferred:
            yield _describe_wait(survey, workload, plan_restart.cause(deferred))
        if failure := health.failure(workload):
            yield error("restart-failed", failure.message, ROLL_BACK, about=workload)
        watching = [program for program in reloaders if _watches(program, workload)]
        yield from _check_reloader(survey, workload, watching)


def _describe_wait(survey: Survey, workload: Workload, cause: str) -> Diagnostic:
    if hold := baselines.read(workload).hold:
        message = f"{cause}. {plan_stages.outlook(hold.reason)}"
        if hold.reason is baselines.WaitReason.FAILURE:
            return error("restart-failed", message, ROLL_BACK, about=workload)
        return note("restart-waiting", message, about=workload)
    message = f"{cause}."
    if window := windows.for_workload(workload, _namespace_annotations(survey, workload)):
        message += f" {plan_restart.outlook(window, window.opening(survey.facts.now))}"
    is_suspect = any(map(survey.is_suspect, filter(None, survey.used_by(workload).values())))
    remedy = ROLL_BACK if is_suspect else "To restart now, run `kubectl rollout restart`."
    return note("restart-waiting", message, remedy, about=workload)


def problems(survey: Survey, workload: Workload) -> Iterator[Problem]:
    """Yield what the restart hook warns of, or would."""
    yield from reloader.problems(workload)
    if workload.traits.restarts:
        namespace = _namespace_annotations(survey, workload)
        if (window := windows.for_workload(workload, namespace)) and window.problem:
            yield window.problem


def _describe_problem(survey: Survey, workload: Workload, problem: Problem) -> Diagnostic:
    remedy = problem.message
    if problem.reason is Reason.ANNOTATION_IGNORED:
        message = "It has an annotation for Reloader that ophooks does not follow."
        served = _component_serves(survey, workload)
        return (warning if served else note)("reloader-annotation", message, remedy, about=workload)
    return error("bad-restart-window", "Its restart window cannot be read.", remedy, about=workload)


def _check_reloader(
    survey: Survey, workload: Workload, reloaders: list[Program]
) -> Iterator[Diagnostic]:
    """Report a workload that both Reloader and ophooks restart, or that neither does."""
    followed = {
        reference.source
        for reference in reloader.followed(workload)
        if (secret := survey.secrets.get(f"{workload.namespace}/{reference.source}")) is None
        or reloader.admits(secret, reference.rule)
    }
    by_component = bool(followed) and _component_serves(survey, workload)
    if not reloaders:
        if followed and not by_component and survey.facts.knows(ALL_DEPLOYMENTS, *CONTROLLERS):
            message = "It has Reloader's annotations, and nothing was found that serves them."
            remedy = f"Add the component, as {_HOW_TO} shows."
            yield note("reloader-not-served", message, remedy, about=workload)
        return
    if any(program.flag("auto-reload-all") == "true" for program in reloaders):
        followed |= workloads.secrets_read_by(workload.pod_spec).keys()
    by_switch = followed & _restarting_secrets(survey, workload)
    if by_component or (by_switch and survey.is_served(workload.namespace)):
        message = "Both Reloader and ophooks restart it, so a change rolls it twice."
        remedy = f"Have ophooks take Reloader's place, as {_HOW_TO} shows."
        yield warning("reloader-overlaps", message, remedy, about=workload)


def _watches(program: Program, workload: Workload) -> bool:
    """Whether a Reloader watches a workload's namespace. A selector is taken to match."""
    if workload.kind == "Rollout" and program.flag("is-Argo-Rollouts") != "true":
        return False
    if only := program.flag("namespaces") or program.setting("KUBERNETES_NAMESPACE"):
        return workload.namespace in only.split(",")
    return workload.namespace not in (program.flag("namespaces-to-ignore") or "").split(",")


def check_argocd(survey: Survey) -> Iterator[Diagnostic]:
    """Report the workloads that a restart leaves OutOfSync in Argo CD."""
    for workload in survey.live_workloads:
        if not (baselines.exists(workload) or _restarting_secrets(survey, workload)):
            continue
        is_tracked = (
            "argocd.argoproj.io/tracking-id" in workload.annotations
            or "argocd.argoproj.io/instance" in workload.labels
            or managed_fields.entries_by_prefix(workload, "argocd")
        )
        for cause, remedy in _diff_causes(workload):
            if is_tracked:
                message = f"Its manifest {cause}, so Argo CD shows a diff after a restart."
                yield warning("argocd-diff", message, remedy, about=workload)
            else:
                message = f"Its manifest {cause}, which would be a diff in Argo CD."
                yield note("argocd-diff", message, remedy, about=workload)


def _diff_causes(workload: Workload) -> Iterator[tuple[str, str]]:
    """Yield each part of the manifest that a restart changes, and the remedy."""
    manifest = last_applied(workload)
    template = dig(manifest, "spec", "template", "metadata")
    leave_out = "Leave it out of Git: ophooks writes it."
    if BASELINE in dig(manifest, "metadata", "annotations"):
        yield f"sets {BASELINE}", leave_out
    if workload.kind == "Rollout":
        if "restartAt" in dig(manifest, "spec"):
            yield "sets spec.restartAt", leave_out
    elif LAST_RESTARTED in dig(template, "annotations"):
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
    return workload.traits.restarts and _is_on(survey, workload, secret, services, places=None)


def under_operator(survey: Survey, workload: Workload, secret: Secret) -> bool:
    """Whether the official operator restarts for a Secret. It reads no switch on a pod template."""
    asked = workload.annotations.get(ITEM_NAME)
    is_used = secret.name in (*workloads.secrets_read_by(workload.pod_spec), asked)
    operators = survey.operators or ([survey.service] if survey.service else [])
    is_on = _is_on(survey, workload, secret, operators, places=1)
    return workload.kind == "Deployment" and is_used and is_on


def _is_on(
    survey: Survey, workload: Workload, secret: Secret | None, by: list[Program], places: int | None
) -> bool:
    """Whether the switches ask for a restart, with AUTO_RESTART as the programs in `by` have it."""
    default = any(program.switch("AUTO_RESTART") for program in by)
    defaults = following.RestartDefaults(_namespace_annotations(survey, workload), default)
    try:
        return following.is_switched_on(workload, secret, defaults, places)
    except Problem:
        return False  # An invalid switch counts as false.


def _our_secrets(survey: Survey, workload: Workload) -> Iterator[tuple[str, Secret | None]]:
    """Yield, each with its name, the workload's Secrets that ophooks writes, or would."""
    for name, secret in survey.used_by(workload).items():
        is_marked = secret and (ITEM_PATH in secret.annotations or records.read_all(secret))
        if is_marked or f"{workload.namespace}/{name}" in survey.requests:
            yield name, secret


def _restarting_secrets(survey: Survey, workload: Workload) -> set[str]:
    """Return the names of the Secrets for which the switches have ophooks restart a workload."""
    ours = _our_secrets(survey, workload)
    return {name for name, secret in ours if under_ophooks(survey, workload, secret)}


def _component_serves(survey: Survey, workload: Workload) -> bool:
    """Whether ophooks serves this workload's annotations for Reloader."""
    controller = survey.controllers.get(workload.traits.decorator)
    is_on = controller is not None and programs.serves_reloader(controller)
    return is_on and survey.is_served(workload.namespace)


def _namespace_annotations(survey: Survey, workload: Workload) -> Mapping[str, str]:
    namespace = survey.namespaces.get(workload.namespace)
    return namespace.annotations if namespace else {}
