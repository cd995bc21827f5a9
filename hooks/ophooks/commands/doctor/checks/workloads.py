"""Check that workloads get the Secrets that they ask for, and that pods have what they read."""

from collections.abc import Iterator

from ophooks.base import metadata_keys
from ophooks.base.problems import Reason, quoted
from ophooks.commands.doctor import checks, facts
from ophooks.commands.doctor.checks import FIX_OTHERS, Findings, error, restarts, warning
from ophooks.commands.doctor.pod_states import PodReader, State
from ophooks.commands.doctor.survey import Survey
from ophooks.kube import workloads
from ophooks.kube.objects import Resource, Secret, section, timestamp
from ophooks.kube.workloads import Workload
from ophooks.resources.generators import LOST_VALUE_REMEDY
from ophooks.restart import baselines
from ophooks.secrets import records

_FIX_TEMPLATE = "Fix the annotations, containers, volumes or pull secrets of its pod template."
_NO_NEW_POD = "or correct its name. No new pod can start until then."


def check_annotations(survey: Survey) -> Findings:
    """Check the workloads and plain Secrets that name an item. They have Events, and no status."""
    for workload in survey.malformed:
        message = "Its pod template is not valid, so its Secrets are not known."
        yield warning("bad-template", workload, message, _FIX_TEMPLATE)
    reported = set()  # An Event that repeats one of these problems is left out.
    for workload in survey.live_workloads:
        asks, is_served = survey.asks[workload.uid], survey.is_served(workload.namespace)
        problems = (*asks.problems, *restarts.problems(survey, workload))
        reported |= {(workload.uid, problem.message) for problem in problems}
        for why in (each.message for each in asks.problems if each.reason is not Reason.CONFLICT):
            level = error if is_served else warning
            yield level("bad-annotation", workload, "Its annotations give no Secret.", why)
        is_absent = any(each.address not in survey.secrets for each in asks.requests.values())
        if is_absent and is_served and survey.knows("Secret"):
            message = "A Secret that the workload asks for does not exist."
            yield error("secret-missing", workload, message, FIX_OTHERS)
    for secret in survey.unclaimed:
        is_unwritten = not secret.owners and metadata_keys.ITEM_VERSION not in secret.annotations
        if is_unwritten and not facts.holds_items(secret) and survey.is_served(secret.namespace):
            message = "The Secret names an item, and has not been filled."
            yield error("secret-unfilled", secret, message, FIX_OTHERS)
    for subject, event in survey.open_warnings:
        is_repeat = (subject.uid, event.message) in reported
        if event.reason not in checks.REPORTED_ELSEWHERE and not is_repeat:
            yield warning("warning-event", subject, checks.explained(event), checks.SEE_EVENT)


def check_map(survey: Survey) -> Findings:
    for workload in survey.malformed:
        message = "The map leaves it out, because its pod template is not valid."
        yield warning("map-incomplete", workload, message, _FIX_TEMPLATE)


def check_readers(survey: Survey) -> Findings:
    """Check that pods get what they read of Secrets, and have its present data."""
    for secret, reader in _readers(survey):
        # A restart would lose the last copy of a lost value.
        verdict = None if reader.lost_value_at(secret) else reader.judge(secret)
        if verdict and verdict.state is State.OUTDATED:
            message = f"A pod is behind the Secret {quoted(secret.name)}: {verdict.reason}."
            owner = survey.workload_of(reader.pod)
            yield warning("pods-outdated", owner, message, old_pods_remedy(survey, owner, secret))
    for workload in survey.live_workloads:
        # Other checks tell of the service's own Secrets.
        if survey.is_service(workload) or _has_ended(workload):
            continue
        if survey.knows("Secret"):
            yield from _missing(survey, workload)
        replicas = section(workload.raw, "spec").get("replicas")
        is_single = workload.kind == "Rollout" and replicas in (None, 1)
        if is_single and restarts.is_restarted(survey, workload):
            message = "Each restart causes downtime, since Argo Rollouts stops its only pod first."
            remedy = "Run two replicas or more, or switch restarts off for it."
            yield warning("restart-downtime", workload, message, remedy)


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
        if at := reader.lost_value_at(secret):
            message = f"The Secret {quoted(secret.name)} lost a generated value, and got a new one "
            message += f"at {timestamp(at)}. Its pods from before then may have the last copy."
            yield error("value-lost", survey.workload_of(reader.pod), message, LOST_VALUE_REMEDY)


def _readers(survey: Survey) -> Iterator[tuple[Secret, PodReader]]:
    """Yield each Secret of ours with each pod that reads it, and is not being deleted."""
    for secret in filter(records.read_all, survey.secrets.values()):
        readers = survey.readers[secret.address]
        yield from ((secret, reader) for reader in readers if not reader.pod.is_terminating)


def old_pods_remedy(survey: Survey, workload: Resource, secret: Secret) -> str:
    """Return what to do about old pods. Nobody should replace them while new ones may not work."""
    hold = baselines.read(Workload(workload.raw)).hold
    if (hold and hold.reason is baselines.WaitReason.FAILURE) or survey.is_suspect(secret):
        return restarts.ROLL_BACK
    if hold or facts.dig(workload.raw, "status").get("unavailableReplicas"):
        return "Keep them while a restart is under way. If new pods fail, check the new value."
    return "Replace the pods, as with `kubectl rollout restart`, unless they reload the Secret."


def _has_ended(workload: Workload) -> bool:
    if workload.kind == "Pod":
        return section(workload.raw, "status").get("phase") in ("Succeeded", "Failed")
    ends = (facts.condition(workload, name).status for name in ("Complete", "Failed"))
    return workload.kind == "Job" and "True" in ends
