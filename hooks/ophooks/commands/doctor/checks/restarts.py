"""Restarts that wait or would surprise, and Reloader beside us."""

from collections.abc import Iterator, Mapping

from ophooks.base.problems import Problem, Reason
from ophooks.commands.doctor import controllers, programs, switches
from ophooks.commands.doctor.facts import CONTROLLERS, everywhere
from ophooks.commands.doctor.findings import Finding, error, note, warning
from ophooks.commands.doctor.programs import Program
from ophooks.commands.doctor.survey import Survey
from ophooks.kube import workloads
from ophooks.kube.workloads import Workload
from ophooks.restart import baselines, plan_restart, reloader, windows
from ophooks.restart.following import overridden

_MOVE = "docs/how-to/move-from-reloader.md"


def check(survey: Survey) -> Iterator[Finding]:
    running = [one for one in survey.programs(programs.is_reloader) if one.is_running]
    is_on = any(map(controllers.serves_reloader, survey.controllers.values()))
    for program in running if is_on else ():
        message = "Reloader runs, and the component reloader serves its annotations too."
        remedy = f"Scale Reloader to zero, as {_MOVE} shows."
        yield warning("reloader-running", message, remedy).about(program.workload)
    for workload in survey.live_workloads:
        found = (
            *(_finding(survey, workload, one) for one in problems(survey, workload)),
            *_waiting(survey, workload),
            *_beside(survey, workload, [one for one in running if _watches(one, workload)]),
        )
        yield from (finding.about(workload) for finding in found)


def problems(survey: Survey, workload: Workload) -> Iterator[Problem]:
    """Yield what the hook warns of, or would."""
    yield from reloader.problems(workload)
    if workload.traits.restarts:
        namespace = _namespace(survey, workload)
        if (window := windows.for_workload(workload, namespace)) and window.problem:
            yield window.problem
        for address in switches.fed_secrets(survey, workload):
            if secret := survey.secrets.get(address):
                found = overridden(workload, secret.name, secret.annotations, namespace)
                yield from filter(None, [found])


def _finding(survey: Survey, workload: Workload, problem: Problem) -> Finding:
    if problem.reason is Reason.ANNOTATION_IGNORED:
        message = "It has an annotation for Reloader that ophooks does not follow."
        is_ours = switches.has_reloader_component(survey, workload)
        return (warning if is_ours else note)("reloader-annotation", message, problem.message)
    if problem.reason is Reason.AUTO_RESTART_OVERRIDDEN:
        message = "It restarts, though its own switch is off."
        return warning("restart-overridden", message, problem.message)
    return error("bad-restart-window", "Its restart window cannot be read.", problem.message)


def _waiting(survey: Survey, workload: Workload) -> Iterator[Finding]:
    if deferred := baselines.read(workload).deferred:
        message = f"{plan_restart.cause(deferred)}."
        if window := windows.for_workload(workload, _namespace(survey, workload)):
            message += f" {plan_restart.outlook(window, window.opening(survey.facts.now))}"
        yield note("restart-waiting", message, "To restart now, run `kubectl rollout restart`.")


def _beside(survey: Survey, workload: Workload, reloaders: list[Program]) -> Iterator[Finding]:
    """Tell of a workload that both Reloader and we restart, or that neither does."""
    followed = [
        one
        for one in reloader.followed(workload)
        if (secret := survey.secrets.get(f"{workload.namespace}/{one.source}")) is None
        or reloader.admits(secret, one.rule)
    ]
    by_component = followed and switches.has_reloader_component(survey, workload)
    if not reloaders:
        is_known = survey.facts.knows(everywhere("Deployment"), *CONTROLLERS)
        if followed and not by_component and is_known:
            message = "It has Reloader's annotations, and nothing was found that serves them."
            yield note("reloader-not-served", message, f"Add the component, as {_MOVE} shows.")
        return
    theirs = {one.source for one in followed}
    if any(one.flag("auto-reload-all") == "true" for one in reloaders):
        theirs |= workloads.secrets_read_by(workload.pod_spec).keys()
    by_switch = survey.is_served(workload.namespace) and any(
        address.partition("/")[2] in theirs and switches.under_ophooks(survey, workload, address)
        for address in switches.fed_secrets(survey, workload)
    )
    if by_component or by_switch:
        yield warning(
            "reloader-overlaps",
            "Both Reloader and ophooks restart it, so a change rolls it twice.",
            f"Have ophooks take Reloader's place, as {_MOVE} shows.",
        )


def _watches(program: Program, workload: Workload) -> bool:
    """Whether a Reloader watches a workload's namespace. A selector is taken to match."""
    if workload.kind == "Rollout" and program.flag("is-Argo-Rollouts") != "true":
        return False
    if only := program.flag("namespaces") or program.setting("KUBERNETES_NAMESPACE"):
        return workload.namespace in only.split(",")
    return workload.namespace not in (program.flag("namespaces-to-ignore") or "").split(",")


def _namespace(survey: Survey, workload: Workload) -> Mapping[str, str]:
    namespace = survey.namespaces.get(workload.namespace)
    return namespace.annotations if namespace else {}
