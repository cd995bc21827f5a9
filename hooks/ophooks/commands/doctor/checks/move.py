"""What would change on a move from the official operator."""

import re
from collections.abc import Iterator

from ophooks.base import metadata_keys
from ophooks.base.metadata_keys import AUTO_RESTART, ITEM_NAME, ITEM_PATH, ITEM_VERSION
from ophooks.base.problems import listed, quoted
from ophooks.commands.doctor import manifests, switches, troubles
from ophooks.commands.doctor.facts import ITEM, dig, everywhere
from ophooks.commands.doctor.findings import Finding, note, warning
from ophooks.commands.doctor.programs import Program
from ophooks.commands.doctor.survey import Survey, is_by_operator
from ophooks.kube import secret_rules
from ophooks.kube.objects import Resource, section
from ophooks.kube.workloads import Workload

_CHOOSES_PLACE = re.compile(r"operator\.1password\.io/[a-zA-Z.]")
_RESTART_KEYS = {AUTO_RESTART, metadata_keys.LAST_RESTARTED}
_FLAGS = {"enable-annotations": "ENABLE_ANNOTATIONS", "allow-empty-values": "ALLOW_EMPTY_VALUES"}


def check(survey: Survey) -> Iterator[Finding]:
    for operator in survey.operators:
        yield from (finding.about(operator.workload) for finding in _settings(survey, operator))
    for item in survey.parents:
        if item.kind == ITEM:
            yield from (finding.about(item) for finding in _type(survey, item))
    for workload in survey.live_workloads:
        if survey.awaits_move(workload.namespace):
            found = (*_new_secrets(survey, workload), *_restarts(survey, workload))
            yield from (finding.about(workload) for finding in found)
    yield from _plain_secrets(survey)
    yield from _labels(survey)


def _settings(survey: Survey, operator: Program) -> Iterator[Finding]:
    switched_on = {
        name: bool(metadata_keys.parse_switch(operator.flag(flag) or ""))
        for flag, name in _FLAGS.items()
    }
    switched_on["AUTO_RESTART"] = bool(operator.switch("AUTO_RESTART"))
    service = survey.service
    for name, is_on in switched_on.items():
        if is_on and (service is None or service.switch(name) is False):
            message = f"The operator runs with what ophooks calls {name}, which is off by default."
            yield warning("move-setting", message, f"Set {name}=true in the install.")
    if operator.namespaces and not survey.is_installed:
        names = ",".join(sorted(operator.namespaces))
        message = "The operator serves only some namespaces, and ophooks by default serves all."
        yield warning("move-setting", message, f"Set WATCH_NAMESPACE={names} in the install.")
    if operator.switch("MANAGE_CONNECT") and not survey.is_installed:
        message = "The operator set up Connect (MANAGE_CONNECT). ophooks has no such setting."
        remedy = "Keep that Connect server and name it in OP_CONNECT_HOST, or install another."
        yield note("move-connect", message, remedy)


def _type(survey: Survey, item: Resource) -> Iterator[Finding]:
    """Warn of a spec.type that the operator's CRD dropped, and that the next apply restores."""
    stored = section(item.raw, "spec").get("type")
    wanted = stored or dig(manifests.last_applied(item), "spec").get("type")
    made = item.raw.get("type") or secret_rules.OPAQUE
    secret = survey.secrets.get(item.address)
    if not (secret and isinstance(wanted, str) and wanted) or wanted == made:
        return
    if not stored or is_by_operator(secret):
        yield warning(
            "move-type",
            f"The operator ignored spec.type {quoted(wanted)} and made a Secret of type "
            f"{quoted(made)}. Once the manifest is applied under our CRD, the item stalls.",
            "Remove spec.type. To get that type instead, remove any top-level type, and delete "
            "the Secret after the move: it is made again.",
        )


def _new_secrets(survey: Survey, workload: Workload) -> Iterator[Finding]:
    honoured, why = _operators_reading(workload)
    requests = survey.asks[workload.uid].requests.values()
    new = [
        request.target.name
        for request in requests
        if request.target.annotations.get(ITEM_NAME) != honoured
        and not troubles.is_granted(survey, request)
    ]
    if new:
        yield warning(
            "move-annotation",
            f"ophooks would make or share the Secret {listed(sorted(new))}. The operator {why}.",
            "Remove the annotations if that is not wanted.",
        )


def _operators_reading(workload: Workload) -> tuple[str | None, str]:
    """Return the item-name that the operator acts on, and why it acts on no other."""
    if workload.kind != "Deployment":
        return None, f"ignores a {workload.kind}"
    for place in workload.annotation_places:
        if any(map(_CHOOSES_PLACE.match, place.keys() - _RESTART_KEYS)):
            why = "reads one pair with no suffix, in the first place that has any of its keys"
            return place.get(ITEM_NAME) if place.get(ITEM_PATH) else None, why
    return None, ""


def _restarts(survey: Survey, workload: Workload) -> Iterator[Finding]:
    # A link of the chain that was not read could say anything.
    if not survey.facts.knows("Namespace", "ConfigMap", everywhere("Deployment")):
        return
    for address in switches.operators_secrets(survey, workload):
        ours = switches.under_ophooks(survey, workload, address)
        if ours and not switches.under_operator(survey, workload, address):
            yield warning(
                "move-restarts-begin",
                "It would restart when its Secret changes, which it did not under the operator.",
                f'If that is not wanted, set {AUTO_RESTART} to "false" on it. '
                "A switch on the item wins over that.",
            )
        elif not ours and switches.under_operator(survey, workload, address):
            yield warning(
                "move-restarts-end",
                "It would no longer restart when its Secret changes.",
                f'Set {AUTO_RESTART} to "true" on it. The operator ignored a '
                "switch on the pod template, and had its own AUTO_RESTART.",
            )


def _plain_secrets(survey: Survey) -> Iterator[Finding]:
    for secret in survey.unclaimed:
        is_plain = metadata_keys.FILLED not in secret.annotations and not secret.owners
        if is_by_operator(secret):
            yield warning(
                "move-orphan",
                "The operator updates any Secret with its two annotations. Nothing asks for this "
                "one, so ophooks does not.",
                f"Add a OnePasswordItem of its name, or remove {ITEM_VERSION} and "
                "any owner to have it filled. A replicator's copy needs neither.",
            ).about(secret)
        elif is_plain and survey.awaits_move(secret.namespace):
            yield warning(
                "move-fill",
                "ophooks would write the item's keys into this Secret. The operator ignores "
                f"{ITEM_PATH} without {ITEM_VERSION}.",
                "Remove the annotation if that is not wanted.",
            ).about(secret)


def _labels(survey: Survey) -> Iterator[Finding]:
    for secret in filter(is_by_operator, survey.secrets.values()):
        labels = sorted(filter(metadata_keys.is_tracking, secret.labels))
        if labels and secret.address in survey.requests:
            yield note(
                "move-labels",
                f"The Secret would lose the labels {listed(labels)}, by which a deployment tool "
                "could prune it.",
                "If anything selects the Secret by them, give its item another label for that.",
            ).about(secret)
