"""Whether pods get what they read of Secrets, and have its present data. No value is read."""

from collections.abc import Iterator
from datetime import datetime

from ophooks.base.problems import quoted
from ophooks.commands.doctor import switches
from ophooks.commands.doctor.findings import Finding, warning
from ophooks.commands.doctor.survey import Survey
from ophooks.kube import workloads
from ophooks.kube.objects import Resource, Secret, section, timestamp
from ophooks.kube.workloads import Workload
from ophooks.restart import reloader, times
from ophooks.secrets import writers


def check(survey: Survey) -> Iterator[Finding]:
    starts = _first_starts(survey)
    # Other checks tell of the service's own Secrets.
    service = survey.service.workload.uid if survey.service else None
    for workload in survey.live_workloads:
        if workload.uid != service and not _has_ended(workload):
            found = (
                *_missing(survey, workload),
                *_outdated(survey, workload, starts.get(workload.uid)),
                *_downtime(survey, workload),
            )
            yield from (finding.about(workload) for finding in found)


def _missing(survey: Survey, workload: Workload) -> Iterator[Finding]:
    for name, keys, is_optional in workloads.references(workload.pod_spec):
        secret = survey.secrets.get(f"{workload.namespace}/{name}")
        if is_optional or not survey.facts.knows("Secret"):
            continue
        if secret is None:
            remedy = "Have it made, or correct its name. No new pod can start until then."
            message = f"It reads the Secret {quoted(name)}, which does not exist."
            yield warning("reads-no-secret", message, remedy)
        elif (held := _keys(secret)) is not None:
            for key in sorted(set(keys) - held):
                message = f"It reads the key {quoted(key)}, which the Secret {quoted(name)} lacks."
                remedy = "Add the key, or correct its name. No new pod can start until then."
                yield warning("reads-no-key", message, remedy)


def _keys(secret: Secret) -> set[str] | None:
    """Return the names of a Secret's keys, as its metadata shows them, or None if it does not."""
    if not secret.managed_fields:
        return None
    current = (one for one in writers.records_of(secret) if not one.is_paused)
    return {key for record in current for key in record.keys} | {
        field.removeprefix("f:")
        for entry in secret.managed_fields
        for group in ("f:data", "f:stringData")
        for field in section(entry, "fieldsV1", group)
    }


def _outdated(survey: Survey, workload: Workload, start: datetime | None) -> Iterator[Finding]:
    reads = workloads.secrets_read_by(workload.pod_spec)
    optional = workloads.optional_sources(workload.pod_spec)
    for address in survey.used_by(workload):
        if start and (secret := survey.secrets.get(address)):
            name = secret.name
            changed = times.changed_by_us(secret, reads.get(name), is_optional=name in optional)
            if start < changed:
                yield warning(
                    "pods-outdated",
                    f"It has pods from before {timestamp(changed)}, when what they read of the "
                    f"Secret {quoted(name)} changed.",
                    "Replace the pods, as with `kubectl rollout restart`, unless they reload it. "
                    "docs/workloads.md shows how to have that done at each change.",
                )


def _downtime(survey: Survey, workload: Workload) -> Iterator[Finding]:
    if workload.kind == "Rollout" and section(workload.raw, "spec").get("replicas") in (None, 1):
        fed = switches.fed_secrets(survey, workload)
        is_on = any(switches.under_ophooks(survey, workload, address) for address in fed)
        is_served = switches.has_reloader_component(survey, workload)
        if is_on or (is_served and reloader.followed(workload)):
            yield warning(
                "restart-downtime",
                "It has one replica, and restarts when its data changes. Argo Rollouts stops the "
                "pod before it starts another, so each restart causes downtime.",
                "Run two replicas or more, or switch restarts off for it.",
            )


def _first_starts(survey: Survey) -> dict[str, datetime]:
    """Return, by a workload's UID, when the first of its present pods read its Secrets."""
    above = {one.uid: _controller_uid(one) for one in survey.facts.in_scope("ReplicaSet")}
    starts: dict[str, datetime] = {}
    for pod in survey.facts.in_scope("Pod"):
        if start := times.pod_started(pod):
            owner = _controller_uid(pod)
            for uid in (pod.uid, owner, above.get(owner, "")):
                starts[uid] = min(start, starts.get(uid, start))
    return starts


def _controller_uid(resource: Resource) -> str:
    return resource.controller["uid"] if resource.controller else ""


def _has_ended(workload: Workload) -> bool:
    if workload.kind == "Pod":
        return times.pod_started(workload) is None
    conditions = section(workload.raw, "status").get("conditions") if workload.kind == "Job" else []
    return any(
        one["type"] in ("Complete", "Failed") and one["status"] == "True"
        for one in conditions or []
    )
