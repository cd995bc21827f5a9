"""Check that workloads get the Secrets that they ask for, and that pods have what they read."""

from collections.abc import Iterator

from ophooks.base import metadata_keys
from ophooks.base.problems import Reason, quoted
from ophooks.commands.diagnostics import Diagnostic
from ophooks.commands.doctor import checks, facts, pod_states
from ophooks.commands.doctor.checks import FIX_OTHERS, SEE_DOCS, error, restarts, warning
from ophooks.commands.doctor.survey import Survey, holds_items, key_names, keys_ever
from ophooks.kube import workloads
from ophooks.kube.objects import Resource, Secret, section, timestamp
from ophooks.kube.workloads import Workload
from ophooks.resources.generators import LOST_VALUE_REMEDY
from ophooks.restart import baselines, times
from ophooks.secrets import records


def check_annotations(survey: Survey) -> Iterator[Diagnostic]:
    """Check the workloads and plain Secrets that name an item. They have Events, and no status."""
    for workload in survey.malformed:
        message = "Its pod template is not valid, so its Secrets are not known."
        remedy = "Fix the annotations, containers, volumes or pull secrets in it."
        yield warning("bad-template", message, remedy, about=workload)
    reported = set()  # An Event that repeats one of these problems is left out.
    for workload in survey.live_workloads:
        asks, is_served = survey.asks[workload.uid], survey.is_served(workload.namespace)
        problems = (*asks.problems, *restarts.problems(survey, workload))
        reported |= {(workload.uid, problem.message) for problem in problems}
        for problem in asks.problems:
            if problem.reason is not Reason.CONFLICT:
                message, remedy = "Its annotations give no Secret.", problem.message
                yield (error if is_served else warning)(
                    "bad-annotation", message, remedy, about=workload
                )
        absent = {request.address for request in asks.requests.values()} - survey.secrets.keys()
        if absent and is_served and survey.facts.knows("Secret"):
            message = "A Secret that the workload asks for does not exist."
            yield error("secret-missing", message, FIX_OTHERS, about=workload)
    for secret in survey.unclaimed:
        is_unwritten = not secret.owners and metadata_keys.ITEM_VERSION not in secret.annotations
        if is_unwritten and not holds_items(secret) and survey.is_served(secret.namespace):
            message = "The Secret names an item, and has not been filled."
            yield error("secret-unfilled", message, FIX_OTHERS, about=secret)
    for subject, event in survey.warning_events():
        is_repeat = (subject.uid, event.message) in reported
        if event.reason not in checks.REPORTED_ELSEWHERE and not is_repeat:
            remedy = f"{SEE_DOCS} {checks.MAY_HAVE_PASSED}"
            yield warning("warning-event", event.summary, remedy, about=subject)


def check_map(survey: Survey) -> Iterator[Diagnostic]:
    """Report the workloads that `secret_map` has to leave out."""
    for workload in survey.malformed:
        message = "The map leaves it out, because its pod template is not valid."
        yield warning("map-incomplete", message, "Fix its pod template.", about=workload)


def check_readers(survey: Survey) -> Iterator[Diagnostic]:
    """Check that pods get what they read of Secrets, and have its present data."""
    yield from _outdated(survey)
    # Other checks tell of the service's own Secrets.
    service_uid = survey.service.workload.uid if survey.service else None
    for workload in survey.live_workloads:
        if workload.uid == service_uid or _has_ended(workload):
            continue
        if survey.facts.knows("Secret"):
            yield from _missing(survey, workload)
        replicas = section(workload.raw, "spec").get("replicas")
        is_single = workload.kind == "Rollout" and replicas in (None, 1)
        if is_single and restarts.is_restarted(survey, workload):
            yield warning(
                "restart-downtime",
                "It has one replica, and restarts when its data changes. Argo Rollouts stops the "
                "pod before it starts another, so each restart causes downtime.",
                "Run two replicas or more, or switch restarts off for it.",
                about=workload,
            )


def _missing(survey: Survey, workload: Workload) -> Iterator[Diagnostic]:
    for name, keys, is_optional in workloads.references(workload.pod_spec):
        if is_optional:
            continue
        if (secret := survey.secrets.get(f"{workload.namespace}/{name}")) is None:
            message = f"It reads the Secret {quoted(name)}, which does not exist."
            remedy = "Have it made, or correct its name. No new pod can start until then."
            yield warning("reads-no-secret", message, remedy, about=workload)
        elif secret.managed_fields:
            for key in set(keys) - key_names(secret):
                message = f"It reads the key {quoted(key)}, which the Secret {quoted(name)} lacks."
                remedy = "Add the key, or correct its name. No new pod can start until then."
                yield warning("reads-no-key", message, remedy, about=workload)


def check_lost_values(survey: Survey) -> Iterator[Diagnostic]:
    """Find pods that have a generated value which their Secret has lost."""
    for secret, pod in _readers(survey):
        if at := pod_states.lost_value_at(pod, secret, survey.facts.now):
            message = (
                f"The Secret {quoted(secret.name)} lost a generated value, and got a new "
                f"one at {timestamp(at)}. Its pods from before then may have the last copy."
            )
            yield error("value-lost", message, LOST_VALUE_REMEDY, about=survey.workload_of(pod))


def _readers(survey: Survey) -> Iterator[tuple[Secret, Resource]]:
    """Yield each Secret of ours with each pod that reads it, and is not being deleted."""
    for secret in filter(records.read_all, survey.secrets.values()):
        pods = survey.pods_reading(secret.namespace, secret.name)
        yield from ((secret, pod) for pod in pods if not pod.is_terminating)


def _outdated(survey: Survey) -> Iterator[Diagnostic]:
    for secret, pod in _readers(survey):
        if pod_states.lost_value_at(pod, secret, survey.facts.now):
            continue  # A restart would lose the last copy of that value.
        verdict = pod_states.judge(
            pod, secret, keys_ever(*records.read_all(secret)), survey.facts.now
        )
        if verdict and verdict.state is pod_states.State.OUTDATED:
            message = f"A pod is behind the Secret {quoted(secret.name)}: {verdict.reason}."
            workload = survey.workload_of(pod)
            remedy = remedy_for_old_pods(survey, workload, secret)
            yield warning("pods-outdated", message, remedy, about=workload)


def remedy_for_old_pods(survey: Survey, workload: Resource, secret: Secret) -> str:
    """Return what to do about old pods. Nobody should replace them while new ones may not work."""
    hold = baselines.read(Workload(workload.raw)).hold
    is_held = hold and hold.reason is baselines.WaitReason.FAILURE
    has_unready = facts.dig(workload.raw, "status").get("unavailableReplicas")
    if is_held or survey.is_suspect(secret):
        return restarts.ROLL_BACK
    if hold or has_unready:
        return "Keep them while a restart is under way. If new pods fail, check the new value."
    return (
        "Replace the pods, as with `kubectl rollout restart`, unless they reload it. "
        "docs/workloads.md shows how to have that done at each change."
    )


def _has_ended(workload: Workload) -> bool:
    if workload.kind == "Pod":
        return times.pod_started(workload) is None
    ends = (facts.condition(workload, name).status for name in ("Complete", "Failed"))
    return workload.kind == "Job" and "True" in ends
