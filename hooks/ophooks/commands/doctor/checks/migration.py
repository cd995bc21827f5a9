"""Check a move from the official operator, or from mittwald's generator."""

import re

from ophooks.base import metadata_keys
from ophooks.base.metadata_keys import AUTO_RESTART, ITEM_NAME, ITEM_PATH, OPERATOR_FINALIZER
from ophooks.base.problems import listed, quoted
from ophooks.commands.doctor import facts
from ophooks.commands.doctor.checks import Findings, error, note, warning
from ophooks.commands.doctor.checks.workloads import restarts_for
from ophooks.commands.doctor.facts import is_by_operator
from ophooks.commands.doctor.survey import Survey
from ophooks.kube import secret_rules, workloads
from ophooks.kube.objects import Resource, Secret, section
from ophooks.kube.workloads import Workload

_STOP = "Scale it to zero, and do not uninstall it: that can delete the CRD and every Secret."
_BY_HAND = f"remove {OPERATOR_FINALIZER} from metadata.finalizers with `kubectl edit`."
_OPERATOR_KEY = re.compile(r"operator\.1password\.io/[a-zA-Z.]")
_RESTART_KEYS = {AUTO_RESTART, metadata_keys.LAST_RESTARTED}
_FLAGS = {"ENABLE_ANNOTATIONS": "enable-annotations", "ALLOW_EMPTY_VALUES": "allow-empty-values"}


def check_operators(survey: Survey) -> Findings:
    def overlaps(other: facts.Program) -> bool:
        return not other.namespaces or any(map(survey.is_served, other.namespaces))

    for operator in (each for each in survey.operators if each.is_running):
        if not survey.is_installed:
            remedy = f"{_STOP} Stop it just before you install ophooks."
            yield note("operator-running", operator, "The official operator runs.", remedy)
        elif overlaps(operator):
            message = "The official operator and ophooks share namespaces, and undo each other."
            remedy = f"{_STOP} Or give the two different namespaces in WATCH_NAMESPACE."
            yield error("operator-overlaps", operator, message, remedy)
        else:
            yield note("operator-running", operator, "The official operator runs elsewhere.")
    for generator in filter(overlaps, survey.running(facts.MITTWALD)):
        if any(map(survey.has_controller, facts.GENERATORS)):
            message = "mittwald's secret generator runs, and writes the same Secrets as ours."
            yield error("generator-running", generator, message, _STOP)


def _with_finalizer(survey: Survey) -> list[Resource]:
    candidates = survey.in_scope(facts.ITEM, "Deployment")
    return [resource for resource in candidates if OPERATOR_FINALIZER in resource.finalizers]


def check_finalizers(survey: Survey) -> Findings:
    is_known = survey.knows(facts.ALL_DEPLOYMENTS)
    for resource in _with_finalizer(survey):
        message = "It has the official operator's finalizer."
        if resource.is_terminating and is_known and not survey.operator_serves(resource.namespace):
            remedy = f"Have ophooks serve its namespace, or {_BY_HAND}"
            yield error("finalizer-stuck", resource, f"{message} That blocks its deletion.", remedy)
        elif survey.is_served(resource.namespace):
            remedy = f"The next sync removes it. If it stays, stop the operator, or {_BY_HAND}"
            yield warning("finalizer", resource, message, remedy)
        else:
            yield note("finalizer", resource, message, "ophooks removes it after the move.")


def check_move(survey: Survey) -> Findings:
    theirs = list(filter(is_by_operator, survey.secrets.values()))
    had_operator = bool(survey.operators or theirs or _with_finalizer(survey))

    def awaits_move(namespace: str) -> bool:
        is_left_behind = had_operator and not survey.is_served(namespace)
        return survey.operator_serves(namespace) or is_left_behind

    for operator in survey.operators:
        yield from _settings(survey, operator)
    for parent in survey.parents:
        if parent.kind == facts.ITEM and (secret := survey.secrets.get(parent.address)):
            yield from _ignored_type(parent, secret)
    for workload in survey.live_workloads:
        if awaits_move(workload.namespace):
            yield from _new_secrets(survey, workload)
            yield from _changed_restarts(survey, workload)
    for secret in survey.unclaimed:
        is_plain = metadata_keys.FILLED not in secret.annotations and not secret.owners
        if is_by_operator(secret):
            message = "The operator updates this Secret. ophooks does not, as nothing asks for it."
            remedy = "Add a OnePasswordItem of its name, unless it is a replicator's copy."
            yield warning("move-orphan", secret, message, remedy)
        elif is_plain and awaits_move(secret.namespace):
            message = "ophooks would write the item's keys into this Secret. The operator does not."
            yield warning("move-fill", secret, message, f"To prevent that, remove {ITEM_PATH}.")
    for secret in (each for each in theirs if each.address in survey.requests):
        if labels := listed(sorted(filter(metadata_keys.is_tracking, secret.labels))):
            message = f"The Secret would lose the labels {labels}, by which a tool could prune it."
            yield note("move-labels", secret, message, "Select the Secret by another label.")


def _settings(survey: Survey, operator: facts.Program) -> Findings:
    on = {name: metadata_keys.parse_switch(operator.flag(_FLAGS[name]) or "") for name in _FLAGS}
    for name, is_on in (on | {"AUTO_RESTART": operator.switch("AUTO_RESTART")}).items():
        if is_on and (survey.service is None or survey.service.switch(name) is False):
            message = f"The operator runs with what ophooks calls {name}, which is off by default."
            yield warning("move-setting", operator, message, f"Set {name}=true in the install.")
    if operator.namespaces and not survey.is_installed:
        message = "The operator serves only some namespaces, and ophooks by default serves all."
        remedy = f"Set WATCH_NAMESPACE={','.join(sorted(operator.namespaces))} in the install."
        yield warning("move-setting", operator, message, remedy)
    if operator.switch("MANAGE_CONNECT") and not survey.is_installed:
        message = "The operator set up Connect (MANAGE_CONNECT). ophooks has no such setting."
        yield note("move-connect", operator, message, "Keep Connect, and set OP_CONNECT_HOST.")


def _ignored_type(item: Resource, secret: Secret) -> Findings:
    """Warn of a spec.type that the operator's CRD dropped, and that the next apply restores."""
    stored = section(item.raw, "spec").get("type")
    wanted = stored or facts.dig(facts.last_applied(item), "spec").get("type")
    made = item.raw.get("type") or secret_rules.OPAQUE
    was_ignored = not stored or is_by_operator(secret)
    if was_ignored and isinstance(wanted, str) and wanted not in ("", made):
        message = f"The operator ignored spec.type {quoted(wanted)}. Under ophooks the item stalls."
        remedy = "Remove spec.type. Or remove any top-level type, and after the move the Secret."
        yield warning("move-type", item, message, remedy)


def _new_secrets(survey: Survey, workload: Workload) -> Findings:
    honoured = None
    if workload.kind == "Deployment":
        # The operator reads one pair with no suffix, in the first place that has any of its keys.
        for place in reversed(workload.annotation_places):
            if any(map(_OPERATOR_KEY.match, place.keys() - _RESTART_KEYS)):
                honoured = place.get(ITEM_NAME) if place.get(ITEM_PATH) else None
    if names := sorted(
        name
        for name, request in survey.asks[workload.uid].requests.items()
        if request.target.annotations.get(ITEM_NAME) != honoured and not survey.is_granted(request)
    ):
        message = f"Unlike the operator, ophooks would make or share the Secret {listed(names)}."
        yield warning("move-annotation", workload, message, "If unwanted, remove its annotations.")


def _changed_restarts(survey: Survey, workload: Workload) -> Findings:
    # Each of these can hold a switch, so without all of them the outcome is not known.
    if not survey.knows("Namespace", "ConfigMap", facts.ALL_DEPLOYMENTS):
        return
    seen = (*workloads.read_by(workload.pod_spec), workload.annotations.get(ITEM_NAME))
    for secret in filter(is_by_operator, filter(None, survey.used_by(workload).values())):
        is_on = restarts_for(survey, workload, secret, under_operator=True)
        before = workload.kind == "Deployment" and secret.name in seen and is_on
        after = restarts_for(survey, workload, secret)
        if after and not before:
            remedy = f'The operator did not. To keep that, set {AUTO_RESTART} to "false" on it.'
            yield warning("move-restarts-begin", workload, "Its Secret would restart it.", remedy)
        elif before and not after:
            remedy = f'Set {AUTO_RESTART} to "true" on it, and have no "false" on its pod template.'
            yield warning("move-restarts-end", workload, "Its Secret would not restart it.", remedy)
