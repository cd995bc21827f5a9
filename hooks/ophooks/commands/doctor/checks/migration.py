"""Check a move from the official operator, mittwald's generator or External Secrets."""

import re
from collections.abc import Iterator

from ophooks.base import metadata_keys
from ophooks.base.metadata_keys import AUTO_RESTART, ITEM_NAME, ITEM_PATH, ITEM_VERSION
from ophooks.base.problems import listed, quoted
from ophooks.commands.diagnostics import Diagnostic
from ophooks.commands.doctor import external_secrets, facts, programs
from ophooks.commands.doctor.checks import error, note, restarts, unchecked, warning
from ophooks.commands.doctor.facts import Preview, dig, last_applied
from ophooks.commands.doctor.programs import Program
from ophooks.commands.doctor.survey import Survey, is_by_operator
from ophooks.kube import secret_rules
from ophooks.kube.objects import Resource, Secret, section
from ophooks.kube.workloads import Workload
from ophooks.secrets import records

_STOP = "Scale it to zero, and do not uninstall it: that can delete the CRD and every Secret."
_BY_HAND = f"remove {metadata_keys.OPERATOR_FINALIZER} from metadata.finalizers with `kubectl edit`"
_OPERATOR_KEY = re.compile(r"operator\.1password\.io/[a-zA-Z.]")
_RESTART_KEYS = {AUTO_RESTART, metadata_keys.LAST_RESTARTED}
_FLAGS = {"enable-annotations": "ENABLE_ANNOTATIONS", "allow-empty-values": "ALLOW_EMPTY_VALUES"}
_ESO_HOW_TO = "docs/how-to/move-from-external-secrets.md"
_KEYS_SHOWN = 1000


def check_operators(survey: Survey) -> Iterator[Diagnostic]:
    """Report the other operators that still run."""
    for operator in survey.operators:
        if not operator.is_running:
            continue
        if not survey.is_installed:
            message = "The official operator runs."
            remedy = f"{_STOP} Stop it just before you install ophooks."
            yield note("operator-running", message, remedy, about=operator.workload)
        elif _overlaps(survey, operator):
            yield error(
                "operator-overlaps",
                "The official operator runs in namespaces that ophooks serves, so each undoes the "
                "other's writes.",
                f"{_STOP} Or give the two different namespaces in WATCH_NAMESPACE.",
                about=operator.workload,
            )
        else:
            message = "The official operator runs, in other namespaces than ophooks."
            yield note("operator-running", message, about=operator.workload)
    for generator in survey.running(programs.MITTWALD):
        if _overlaps(survey, generator) and any(map(survey.controllers_of, facts.GENERATORS)):
            message = "mittwald's secret generator runs, and writes the same Secrets as ours."
            yield error("generator-running", message, _STOP, about=generator.workload)


def _overlaps(survey: Survey, other: Program) -> bool:
    return not other.namespaces or any(map(survey.is_served, other.namespaces))


def check_finalizers(survey: Survey) -> Iterator[Diagnostic]:
    is_known = survey.facts.knows(facts.ALL_DEPLOYMENTS)
    for resource in survey.with_operator_finalizer:
        message = "It has the official operator's finalizer."
        if resource.is_terminating and is_known and not survey.operator_serves(resource.namespace):
            message = "It cannot be deleted while it has the official operator's finalizer."
            remedy = f"Have ophooks serve its namespace, or {_BY_HAND}."
            yield error("finalizer-stuck", message, remedy, about=resource)
        elif survey.is_served(resource.namespace):
            remedy = "ophooks removes it at the next sync. If it stays, stop the operator"
            yield warning("finalizer", message, f"{remedy}, or {_BY_HAND}.", about=resource)
        else:
            remedy = "ophooks removes it once it serves the namespace."
            yield note("finalizer", message, remedy, about=resource)


def check_move(survey: Survey) -> Iterator[Diagnostic]:
    """Report what would change on a move from the official operator."""
    for operator in survey.operators:
        yield from _settings(survey, operator)
    for parent in survey.parents:
        if parent.kind == facts.ITEM and (secret := survey.secrets.get(parent.address)):
            yield from _ignored_type(parent, secret)
    for workload in survey.live_workloads:
        if survey.awaits_move(workload.namespace):
            yield from _new_secrets(survey, workload)
            yield from _changed_restarts(survey, workload)
    yield from _plain_secrets(survey)
    yield from _lost_labels(survey)


def _settings(survey: Survey, operator: Program) -> Iterator[Diagnostic]:
    switched_on = {
        name: metadata_keys.parse_switch(operator.flag(flag) or "") for flag, name in _FLAGS.items()
    }
    switched_on["AUTO_RESTART"] = operator.switch("AUTO_RESTART")
    for name, is_on in switched_on.items():
        if is_on and (survey.service is None or survey.service.switch(name) is False):
            message = f"The operator runs with what ophooks calls {name}, which is off by default."
            remedy = f"Set {name}=true in the install."
            yield warning("move-setting", message, remedy, about=operator.workload)
    if operator.namespaces and not survey.is_installed:
        message = "The operator serves only some namespaces, and ophooks by default serves all."
        remedy = f"Set WATCH_NAMESPACE={','.join(sorted(operator.namespaces))} in the install."
        yield warning("move-setting", message, remedy, about=operator.workload)
    if operator.switch("MANAGE_CONNECT") and not survey.is_installed:
        message = "The operator set up Connect (MANAGE_CONNECT). ophooks has no such setting."
        remedy = "Keep that Connect server and name it in OP_CONNECT_HOST, or install another."
        yield note("move-connect", message, remedy, about=operator.workload)


def _ignored_type(item: Resource, secret: Secret) -> Iterator[Diagnostic]:
    """Warn of a spec.type that the operator's CRD dropped, and that the next apply restores."""
    stored = section(item.raw, "spec").get("type")
    wanted = stored or dig(last_applied(item), "spec").get("type")
    made = item.raw.get("type") or secret_rules.OPAQUE
    was_ignored = not stored or is_by_operator(secret)
    if was_ignored and isinstance(wanted, str) and wanted not in ("", made):
        yield warning(
            "move-type",
            f"The operator ignored spec.type {quoted(wanted)} and made a Secret of type "
            f"{quoted(made)}. Once the manifest is applied under our CRD, the item stalls.",
            "Remove spec.type. To get that type instead, remove any top-level type, and delete "
            "the Secret after the move: it is made again.",
            about=item,
        )


def _new_secrets(survey: Survey, workload: Workload) -> Iterator[Diagnostic]:
    honoured, why = _item_name_read_by_operator(workload)
    names = sorted(
        request.target.name
        for request in survey.asks[workload.uid].requests.values()
        if request.target.annotations.get(ITEM_NAME) != honoured and not survey.is_granted(request)
    )
    if names:
        message = f"ophooks would make or share the Secret {listed(names)}. The operator {why}."
        remedy = "Remove the annotations if that is not wanted."
        yield warning("move-annotation", message, remedy, about=workload)


def _item_name_read_by_operator(workload: Workload) -> tuple[str | None, str]:
    """Return the item-name that the operator acts on, and why it acts on no other."""
    if workload.kind != "Deployment":
        return None, f"ignores a {workload.kind}"
    for place in workload.annotation_places:
        if any(map(_OPERATOR_KEY.match, place.keys() - _RESTART_KEYS)):
            why = "reads one pair with no suffix, in the first place that has any of its keys"
            return place.get(ITEM_NAME) if place.get(ITEM_PATH) else None, why
    return None, ""


def _changed_restarts(survey: Survey, workload: Workload) -> Iterator[Diagnostic]:
    # Each of these can hold a switch, so without all of them the outcome is not known.
    if not survey.facts.knows("Namespace", "ConfigMap", facts.ALL_DEPLOYMENTS):
        return
    for secret in filter(is_by_operator, filter(None, survey.used_by(workload).values())):
        before = restarts.under_operator(survey, workload, secret)
        after = restarts.under_ophooks(survey, workload, secret)
        if after and not before:
            yield warning(
                "move-restarts-begin",
                "It would restart when its Secret changes, which it did not under the operator.",
                f'If that is not wanted, set {AUTO_RESTART} to "false" on it. '
                "A switch on the item wins over that.",
                about=workload,
            )
        elif before and not after:
            yield warning(
                "move-restarts-end",
                "It would no longer restart when its Secret changes.",
                f'Set {AUTO_RESTART} to "true" on it. The operator ignored a '
                "switch on the pod template, and had its own AUTO_RESTART.",
                about=workload,
            )


def _plain_secrets(survey: Survey) -> Iterator[Diagnostic]:
    for secret in survey.unclaimed:
        is_plain = metadata_keys.FILLED not in secret.annotations and not secret.owners
        if is_by_operator(secret):
            yield warning(
                "move-orphan",
                "The operator updates any Secret with its two annotations. Nothing asks for this "
                "one, so ophooks does not.",
                f"Add a OnePasswordItem of its name, or remove {ITEM_VERSION} and "
                "any owner to have it filled. A replicator's copy needs neither.",
                about=secret,
            )
        elif is_plain and survey.awaits_move(secret.namespace):
            yield warning(
                "move-fill",
                "ophooks would write the item's keys into this Secret. The operator ignores "
                f"{ITEM_PATH} without {ITEM_VERSION}.",
                "Remove the annotation if that is not wanted.",
                about=secret,
            )


def _lost_labels(survey: Survey) -> Iterator[Diagnostic]:
    for secret in filter(is_by_operator, survey.secrets.values()):
        labels = sorted(filter(metadata_keys.is_tracking, secret.labels))
        if labels and secret.address in survey.requests:
            yield note(
                "move-labels",
                f"The Secret would lose the labels {listed(labels)}, by which a deployment tool "
                "could prune it.",
                "If anything selects the Secret by them, give its item another label for that.",
                about=secret,
            )


def check_manifests(survey: Survey) -> Iterator[Diagnostic]:
    """Report what the given manifests would do, and which Secrets stay with External Secrets."""
    previews = survey.facts.previews or ()
    for preview in previews:
        if preview.handover:
            message = "External Secrets has it, and pruning the ExternalSecret could delete it."
            remedy = f"Hand it over before you merge, with --output script. See {_ESO_HOW_TO}."
            yield warning("eso-handover", message, remedy, about=preview.subject)
        if preview.kind and survey.is_installed and survey.lacks_controller(preview.kind):
            message = f"No controller serves {preview.kind}."
            remedy = "Enable its component in the install."
            yield error("manifest-not-served", message, remedy, about=preview.subject)
        yield _describe_keys(preview)
    if any(preview.handover for preview in previews):
        for program in filter(external_secrets.is_controller, survey.running(programs.ESO)):
            message = "External Secrets runs, and would take its Secrets back."
            remedy = "Scale it to 0 before you hand them over."
            yield warning("eso-running", message, remedy, about=program.workload)
    owned = {preview.address for preview in previews if preview.is_owner}
    written = {preview.address for preview in previews}
    for address, secret in survey.secrets.items():
        if external_secrets.is_owner_of(secret):
            is_left = address not in owned
        else:
            is_unasked = address not in written and not records.read_all(secret)
            is_left = is_unasked and external_secrets.has_written(secret)
        if is_left:
            message = "External Secrets writes it, and none of these manifests takes it over."
            remedy = "Keep its ExternalSecret and the operator, or it is deleted or goes stale."
            yield warning("eso-remains", message, remedy, about=secret)


def _describe_keys(preview: Preview) -> Diagnostic:
    subject = preview.subject
    if preview.unknown:
        message = "Its keys were not compared."
        return unchecked("not-compared", message, preview.unknown, about=subject)
    if preview.problem:
        message = "The manifest would not work."
        return error("manifest-fails", message, preview.problem, about=subject)
    if preview.is_new:
        return note("secret-new", "It does not exist, and would be made.", about=subject)
    changes = {"change": preview.changed, "be added": preview.added, "go": preview.removed}
    changes["stay, but no longer be updated"] = preview.stale
    told = [f"{listed(keys, _KEYS_SHOWN)} would {how}." for how, keys in changes.items() if keys]
    if not told:
        return note("keys-same", "It would keep its keys and bytes.", about=subject)
    remedy = "If that is not meant, correct the manifest or the item. Its readers may restart."
    return warning("keys-differ", " ".join(told), remedy, about=subject)
