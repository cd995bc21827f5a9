"""Check workloads: the Secrets that they ask for and read, their restarts, and diffs in Argo CD."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta

from ophooks.base.formats import LONG_AGO
from ophooks.base.metadata_keys import BASELINE, ITEM_PATH, ITEM_VERSION, LAST_RESTARTED
from ophooks.base.problems import Problem, Reason, quoted
from ophooks.commands.diagnostics import Diagnostic
from ophooks.commands.doctor import checks, facts
from ophooks.commands.doctor.checks import FIX_OTHERS, Findings, error, note, warning
from ophooks.commands.doctor.facts import RELOADER, Program, full_name
from ophooks.commands.doctor.pod_states import PodReader, State
from ophooks.commands.doctor.survey import Survey
from ophooks.kube import managed_fields, workloads
from ophooks.kube.objects import Resource, Secret, section
from ophooks.kube.workloads import Workload
from ophooks.resources.generators import LOST_VALUE_REMEDY
from ophooks.restart import baselines, following, health, plan_stages, reloader, times, windows
from ophooks.restart.plan_restart import cause
from ophooks.secrets import records

_RESTART_TAKES = timedelta(minutes=1)  # For a change to settle, or for old pods to end.
_FIX_TEMPLATE = "Fix its invalid pod template: annotations, containers, volumes or pull secrets."
_NO_NEW_POD = "or correct its name. No new pod can start until then."
ROLL_BACK = "Keep the old pods, which may be the only ones that work. See docs/how-to/roll-back.md."
_HOW_TO = "as docs/how-to/move-from-reloader.md shows."


def check_annotations(survey: Survey) -> Findings:
    """Check the workloads and plain Secrets that name an item. They have Events, and no status."""
    for workload in survey.malformed.values():
        yield warning("bad-template", workload, "Its Secrets are not known.", _FIX_TEMPLATE)
    reported = set()  # An Event that repeats one of these problems is left out.
    for workload in survey.live_workloads:
        asks, is_served = survey.asks[workload.uid], survey.is_served(workload.namespace)
        problems = (*asks.problems, *_problems(survey, workload))
        reported |= {(workload.uid, problem.message) for problem in problems}
        for why in (each.message for each in asks.problems if each.reason is not Reason.CONFLICT):
            level = error if is_served else warning
            yield level("bad-annotation", workload, "Its annotations give no Secret.", why)
        is_absent = any(each.address not in survey.secrets for each in asks.requests.values())
        if is_absent and is_served and survey.knows("Secret"):
            yield error("secret-missing", workload, "It does not have its Secret yet.", FIX_OTHERS)
    for secret in survey.unclaimed:
        is_unwritten = not secret.owners and ITEM_VERSION not in secret.annotations
        if is_unwritten and not facts.holds_items(secret) and survey.is_served(secret.namespace):
            yield error("secret-unfilled", secret, "ophooks has not filled it yet.", FIX_OTHERS)
    for subject, event in survey.open_warnings:
        is_repeat = (subject.uid, event.message) in reported
        if event.reason not in checks.REPORTED_ELSEWHERE and not is_repeat:
            yield warning("warning-event", subject, checks.explained(event), checks.SEE_EVENT)


def check_map(survey: Survey) -> Findings:
    for workload in survey.malformed.values():
        yield warning("map-incomplete", workload, "The map leaves it out.", _FIX_TEMPLATE)


def check_readers(survey: Survey) -> Findings:
    for secret, reader in _readers(survey):
        # A restart would lose the last copy of a lost value.
        verdict = None if reader.has_lost_value(secret) else reader.judge(secret)
        if verdict and verdict.state is State.OUTDATED:
            message = f"A pod is behind the Secret {quoted(secret.name)}: {verdict.reason}."
            owner = survey.workload_of(reader.pod)
            yield warning("pods-outdated", owner, message, old_pods_remedy(survey, owner, secret))
    for workload in survey.live_workloads:
        phase = section(workload.raw, "status").get("phase") if workload.kind == "Pod" else None
        ends = (facts.condition(workload, name).status for name in ("Complete", "Failed"))
        has_ended = phase in ("Succeeded", "Failed") or (workload.kind == "Job" and "True" in ends)
        # Other checks tell of the service's own Secrets.
        if workload.uid == survey.service_uid or has_ended:
            continue
        if survey.knows("Secret"):
            yield from _missing(survey, workload)
        replicas = section(workload.raw, "spec").get("replicas")
        if workload.kind != "Rollout" or replicas not in (None, 1):
            continue
        by_component = _component_serves(survey, workload) and reloader.followed(workload)
        if by_component or _restarting_secrets(survey, workload):
            message = "Each restart causes downtime, since Argo Rollouts stops its only pod first."
            yield warning("restart-downtime", workload, message, "Run two replicas or more.")


def _missing(survey: Survey, workload: Workload) -> Findings:
    for name, keys, is_optional in workloads.references(workload.pod_spec):
        secret = survey.secrets.get(f"{workload.namespace}/{name}")
        if secret is None and not is_optional:
            message = f"It reads the Secret {quoted(name)}, which does not exist."
            yield warning("reads-no-secret", workload, message, f"Have it made, {_NO_NEW_POD}")
        elif secret and keys and secret.managed_fields and not is_optional:
            for key in set(keys) - facts.key_names(secret):
                message = f"It reads the key {quoted(key)}, which the Secret {quoted(name)} lacks."
                yield warning("reads-no-key", workload, message, f"Add the key, {_NO_NEW_POD}")


def check_lost_values(survey: Survey) -> Findings:
    for secret, reader in _readers(survey):
        if reader.has_lost_value(secret):
            message = f"Its old pods may have the last copy of what {full_name(secret)} has lost."
            yield error("value-lost", survey.workload_of(reader.pod), message, LOST_VALUE_REMEDY)


def _readers(survey: Survey) -> Iterator[tuple[Secret, PodReader]]:
    for secret in filter(records.read_all, survey.secrets.values()):
        readers = survey.readers[secret.address]
        yield from ((secret, reader) for reader in readers if not reader.pod.is_terminating)


def old_pods_remedy(survey: Survey, workload: Resource, secret: Secret) -> str:
    """Return what to do about old pods. Nobody should replace them while new ones may not work."""
    baseline = baselines.read(Workload(workload.raw))
    hold, last = baseline.hold, baseline.restart.at if baseline.restart else LONG_AGO
    age = survey.now - max(times.recorded(secret), last)
    is_in_hand = hold or (secret.name in baseline.seals and age < _RESTART_TAKES)
    if (hold and hold.reason is baselines.WaitReason.FAILURE) or secret.address in survey.suspects:
        return ROLL_BACK
    if is_in_hand or facts.dig(workload.raw, "status").get("unavailableReplicas"):
        return "Keep them while a restart is under way. If new pods fail, check the new value."
    return "Replace the pods, as with `kubectl rollout restart`, unless they reload the Secret."


def check_restarts(survey: Survey) -> Findings:
    reloaders = survey.running(RELOADER)
    for program in reloaders if survey.has_reloader_component else ():
        message = "Reloader runs, and the component reloader serves its annotations too."
        yield warning("reloader-running", program, message, f"Scale Reloader to zero, {_HOW_TO}")
    for workload in survey.live_workloads:
        for problem in _problems(survey, workload):
            if problem.reason is Reason.ANNOTATION_IGNORED:
                message = "It has an annotation for Reloader that ophooks does not follow."
                level = warning if _component_serves(survey, workload) else note
                yield level("reloader-annotation", workload, message, problem.message)
            else:
                yield error("bad-restart-window", workload, problem.message, "Correct the window.")
        if deferred := baselines.read(workload).deferred:
            yield _describe_wait(survey, workload, cause(deferred))
        if failure := health.failure(workload):
            yield error("restart-failed", workload, failure.message, ROLL_BACK)
        watching = [program for program in reloaders if _watches(program, workload)]
        yield from _check_reloader(survey, workload, watching)


def _watches(program: Program, workload: Workload) -> bool:
    """Whether a Reloader watches a workload's namespace. A selector is taken to match."""
    if workload.kind == "Rollout" and program.flag("is-Argo-Rollouts") != "true":
        return False
    if only := program.flag("namespaces") or program.setting("KUBERNETES_NAMESPACE"):
        return workload.namespace in only.split(",")
    return workload.namespace not in (program.flag("namespaces-to-ignore") or "").split(",")


def _describe_wait(survey: Survey, workload: Workload, why: str) -> Diagnostic:
    if hold := baselines.read(workload).hold:
        message = f"{why}. {plan_stages.outlook(hold.reason)}"
        if hold.reason is baselines.WaitReason.FAILURE:
            return error("restart-failed", workload, message, ROLL_BACK)
        return note("restart-waiting", workload, message)
    window = windows.for_workload(workload, survey.namespace_annotations(workload))
    until = window.outlook(window.opening(survey.now)) if window else ""
    is_suspect = survey.suspects & {f"{workload.namespace}/{it}" for it in survey.used_by(workload)}
    remedy = ROLL_BACK if is_suspect else "To restart now, run `kubectl rollout restart`."
    return note("restart-waiting", workload, f"{why}. {until}".strip(), remedy)


def _problems(survey: Survey, workload: Workload) -> Iterator[Problem]:
    """Yield what the restart hook warns of, or would."""
    yield from reloader.problems(workload)
    window = windows.for_workload(workload, survey.namespace_annotations(workload))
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
        is_known = survey.knows(facts.ALL_DEPLOYMENTS, *facts.CONTROLLERS)
        if followed and is_known and not by_component:
            message = "It has Reloader's annotations, and nothing was found that serves them."
            yield note("reloader-not-served", workload, message, f"Add the component, {_HOW_TO}")
        return
    if any(program.flag("auto-reload-all") == "true" for program in reloaders):
        followed |= workloads.read_by(workload.pod_spec).keys()
    by_switch = followed & _restarting_secrets(survey, workload)
    if by_component or (by_switch and survey.is_served(workload.namespace)):
        message = "Both Reloader and ophooks restart it, so a change rolls it twice."
        yield warning("reloader-overlaps", workload, message, f"Replace Reloader, {_HOW_TO}")


def check_argocd(survey: Survey) -> Findings:
    """Report the workloads that a restart leaves OutOfSync in Argo CD."""
    for workload in survey.live_workloads:
        causes = " and ".join(_diff_causes(workload))
        if causes and (baselines.exists(workload) or _restarting_secrets(survey, workload)):
            is_tracked = (
                "argocd.argoproj.io/tracking-id" in workload.annotations
                or "argocd.argoproj.io/instance" in workload.labels
                or managed_fields.entries(workload, prefix="argocd")
            )
            message = f"Its manifest sets {causes}. After a restart, Argo CD shows that as a diff."
            yield (warning if is_tracked else note)("argocd-diff", workload, message, "Omit that.")


def _diff_causes(workload: Workload) -> Iterator[str]:
    """Yield each part of the manifest that a restart changes."""
    manifest = facts.last_applied(workload)
    template = facts.dig(manifest, "spec", "template", "metadata")
    if BASELINE in facts.dig(manifest, "metadata", "annotations"):
        yield BASELINE
    if workload.kind == "Rollout":
        if "restartAt" in facts.dig(manifest, "spec"):
            yield "spec.restartAt"
    elif LAST_RESTARTED in facts.dig(template, "annotations"):
        yield LAST_RESTARTED
    elif "annotations" in template and template["annotations"] in ({}, None):
        yield "empty annotations on the pod template"


def restarts_for(
    survey: Survey, workload: Workload, secret: Secret | None, *, under_operator: bool = False
) -> bool:
    """Whether a Secret's change restarts a workload. A missing program has the other's setting."""
    service = [survey.service] if survey.service else []
    programs = (survey.operators or service) if under_operator else (service or survey.operators)
    default = any(program.switch("AUTO_RESTART") for program in programs)
    defaults = following.RestartDefaults(survey.namespace_annotations(workload), default)
    places = 1 if under_operator else None  # The operator reads no switch on a pod template.
    with suppress(Problem):  # An invalid switch counts as false.
        is_on = following.is_switched_on(workload, secret, defaults, places)
        return is_on and workload.traits.restarts
    return False


def _restarting_secrets(survey: Survey, workload: Workload) -> set[str]:
    """Return the names of our Secrets for which the switches have ophooks restart a workload."""
    return {
        name
        for name, secret in survey.used_by(workload).items()
        if f"{workload.namespace}/{name}" in survey.requests
        or (secret and (ITEM_PATH in secret.annotations or records.read_all(secret)))
        if restarts_for(survey, workload, secret)
    }


def _component_serves(survey: Survey, workload: Workload) -> bool:
    """Whether ophooks serves this workload's annotations for Reloader."""
    controller = survey.controllers.get(workload.traits.decorator)
    return bool(controller and controller.serves_reloader) and survey.is_served(workload.namespace)
