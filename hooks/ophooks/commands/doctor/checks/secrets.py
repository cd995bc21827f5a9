"""Check that manifests get their Secrets, and find conflicts and Secrets that are left over.

A reason from a status or an Event is passed on whatever it is, since the service may be newer.
"""

from collections.abc import Iterator

from ophooks.base import expiry, metadata_keys
from ophooks.base.problems import Problem, Reason, listed, quoted
from ophooks.commands.diagnostics import Diagnostic, Level
from ophooks.commands.doctor import checks, facts, programs
from ophooks.commands.doctor.checks import FIX_OTHERS, SEE_DOCS, error, note, warning
from ophooks.commands.doctor.facts import condition, has_our_status, is_answered
from ophooks.commands.doctor.survey import Survey, is_by_operator
from ophooks.commands.validate import placeholders
from ophooks.kube.objects import Resource, Secret
from ophooks.onepassword import lookup
from ophooks.resources import manifests, mittwald_annotations, requests
from ophooks.resources.requests import Mode, SecretRequest, Updates
from ophooks.secrets import ownership, records

_NO_ANSWER = "No hook has answered for this spec."
_NOT_FETCHED = Problem(Reason.ITEM_NOT_FOUND, "Only 1Password can tell whether they are one item.")


def check_items(survey: Survey) -> Iterator[Diagnostic]:
    """Check OnePasswordItems and generators."""
    for parent in survey.parents:
        if not survey.is_served(parent.namespace):
            yield from _check_unserved(survey, parent)
        elif not is_answered(parent):
            yield error("not-answered", _NO_ANSWER, FIX_OTHERS, about=parent)
        else:
            yield from _check_status(parent)
        # These Events tell of what happened once, which a status does not keep.
        for event in survey.warnings_about(parent):
            if event.reason not in {*Reason, lookup.DUPLICATE_TITLE, *checks.REPORTED_ELSEWHERE}:
                yield warning("warning-event", event.summary, SEE_DOCS, about=parent)
    if not survey.is_installed or survey.running(programs.MITTWALD):
        return
    for generator in survey.facts.in_scope(*facts.GENERATORS):
        # Only our CRDs have observedGeneration, so such a generator once had our controller.
        was_ours = requests.reported_status(generator).observed_generation is not None
        if was_ours and survey.lacks_controller(generator.kind) and not generator.is_terminating:
            message = "No controller serves its kind, so nothing keeps its Secret current."
            remedy = "Enable generators in the chart or your overlay, and apply it."
            yield warning("not-served", message, remedy, about=generator)


def _check_status(parent: Resource) -> Iterator[Diagnostic]:
    synced = condition(parent, "Synced")
    why = f"{synced.reason}: {synced.message}"
    if synced.reason not in checks.REPORTED_ELSEWHERE:
        if condition(parent, "Ready").status != "True":
            yield error("not-ready", f"Not Ready. {why}", SEE_DOCS, about=parent)
        elif synced.status != "True":
            is_meant = synced.reason == Reason.IGNORED
            message = f"Not Synced. {why}"
            yield (note if is_meant else warning)("not-synced", message, SEE_DOCS, about=parent)
    for other in requests.reported_status(parent).conditions.values():
        is_warning = other.type not in ("Ready", "Synced", "Stalled") and other.status == "True"
        if is_warning and other.reason not in checks.REPORTED_ELSEWHERE:
            yield warning("condition", f"{other.reason}: {other.message}", SEE_DOCS, about=parent)


def _check_unserved(survey: Survey, parent: Resource) -> Iterator[Diagnostic]:
    if survey.is_installed and not survey.operator_serves(parent.namespace):
        message = "Its namespace is not in WATCH_NAMESPACE, so nothing keeps its Secret current."
        remedy = "Add the namespace, or delete the object."
        yield warning("not-served", message, remedy, about=parent)
    if parent.kind != facts.ITEM:
        return
    if condition(parent, "Ready").status == "False" and not has_our_status(parent):
        # The condition's text is another program's error, so it is not passed on.
        message = "The official operator reports it not Ready."
        remedy = "Read why with `kubectl describe`, and fix it before the move."
        yield warning("operator-not-ready", message, remedy, about=parent)
    for problem in survey.asks[parent.uid].problems:
        message = "ophooks would refuse the manifest."
        yield warning("bad-spec", message, problem.message, about=parent)


def check_cluster_items(survey: Survey) -> Iterator[Diagnostic]:
    """Check ClusterOnePasswordItems. The items that they make are checked like any other."""
    for parent in survey.facts.in_scope(facts.CLUSTER_ITEM):
        if parent.is_terminating:
            continue
        if survey.lacks_controller(facts.CLUSTER_ITEM):
            message = "No controller serves its kind, so its items do not follow the namespaces."
            yield warning("not-served", message, "Apply the install again.", about=parent)
        elif not is_answered(parent):
            yield error("not-answered", _NO_ANSWER, FIX_OTHERS, about=parent)
        else:
            if (ready := condition(parent, "Ready")).status != "True":
                message = f"Not Ready. {ready.reason}: {ready.message}"
                yield error("not-ready", message, SEE_DOCS, about=parent)
            if (missing := condition(parent, "NamespaceMissing")).status == "True":
                message = f"{missing.reason}: {missing.message}"
                yield warning("condition", message, SEE_DOCS, about=parent)


def check_generated(survey: Survey) -> Iterator[Diagnostic]:
    """Check plain Secrets with mittwald's annotations, unless mittwald's generator runs."""
    if survey.is_installed and not survey.running(programs.MITTWALD):
        for secret in survey.secrets.values():
            if metadata_keys.asks_to_generate(secret.annotations) and not secret.is_terminating:
                yield from _check_generated(survey, secret)


def _check_generated(survey: Survey, secret: Secret) -> Iterator[Diagnostic]:
    is_known = survey.facts.knows(*facts.CONTROLLERS)
    lacks_controller = is_known and "ophooks-autogenerate" not in survey.controllers
    if lacks_controller or not survey.is_served(secret.namespace):
        message = "Nothing serves its annotations for generated values."
        remedy = "Enable generators in the chart or your overlay, and see WATCH_NAMESPACE."
        yield warning("not-served", message, remedy, about=secret)
        return
    try:
        mittwald_annotations.parse(secret)
    except Problem as problem:
        message = "Its annotations give no value."
        yield error("bad-annotation", message, problem.message, about=secret)
        return
    if not records.read(records.view(secret, metadata_keys.GENERATED_RECORD_ID)):
        message = "ophooks has not looked after its values yet."
        yield error("secret-unfilled", message, FIX_OTHERS, about=secret)
    for event in survey.warnings_about(secret):
        remedy = f"{SEE_DOCS} {checks.MAY_HAVE_PASSED}"
        yield warning("warning-event", event.summary, remedy, about=secret)


def check_placeholders(survey: Survey) -> Iterator[Diagnostic]:
    """Find the Secrets whose last-applied manifest undoes the keys that ophooks adds."""
    for secret in survey.secrets.values():
        if not (written := records.read_active(secret)):
            continue
        ours = {key for record in written for key in record.keys}
        # A value in the manifest takes the place of one that an annotation would generate.
        generated = records.read(records.view(secret, metadata_keys.GENERATED_RECORD_ID))
        replaced = ours.difference(generated.keys if generated else ())
        for _, level, message, remedy in placeholders.find(
            facts.last_applied(secret), ours, replaced
        ):
            yield (note if level is Level.NOTE else warning)(
                "placeholder", message, remedy, about=secret
            )


def check_expiry(survey: Survey) -> Iterator[Diagnostic]:
    """Report the certificates and items that expire, as the Secrets' records have them."""
    for secret in survey.secrets.values():
        for record in records.read_active(secret):
            if record.expires and (due := record.expires.note(secret.name, survey.facts.now)):
                level = error if due.reason == expiry.EXPIRED else warning
                yield level(due.reason.lower(), due.message, about=secret)


def check_conflicts(survey: Survey) -> Iterator[Diagnostic]:
    """Find two claims on one Secret. Where no status tells of them, the hooks' own rules do."""
    for parent in survey.parents:
        synced = condition(parent, "Synced")
        if is_answered(parent) and synced.reason == Reason.CONFLICT:
            yield _conflict(survey, parent, synced.message)
    for workload in survey.live_workloads:
        for problem in survey.asks[workload.uid].problems:
            if problem.reason is Reason.CONFLICT:
                yield _conflict(survey, workload, problem.message)
    for address in survey.requests:
        # Whether a manifest may merge depends on values, so only its status can tell.
        requests = _requests_to_own(survey, address)
        conflicts = [
            _conflict(survey, request.parent, why)
            for request in requests
            if not is_answered(request.parent)
            for why in _refusals(survey, request)
        ]
        yield from conflicts or _rivals(survey, requests, survey.secrets.get(address))
    for secret in survey.unclaimed:
        try:
            if not is_by_operator(secret):
                ownership.is_fillable(secret)
        except Problem as problem:
            yield _conflict(survey, secret, problem.message)


def _requests_to_own(survey: Survey, address: str) -> list[SecretRequest]:
    requests = survey.requests.get(address, [])
    return [request for request in requests if request.target.mode is not Mode.MERGE]


def _conflict(survey: Survey, subject: Resource, why: str) -> Diagnostic:
    if survey.is_served(subject.namespace):
        return error("conflict", "It does not get its Secret.", why, about=subject)
    return warning("conflict", "Under ophooks it would not get its Secret.", why, about=subject)


def _refusals(survey: Survey, request: SecretRequest) -> list[str]:
    """Return why a request does not get its Secret, by the hooks' rule or else by our Events."""
    live = survey.secrets.get(request.address)
    if live is None or request.target.updates is not Updates.ALWAYS or survey.is_granted(request):
        return []
    try:
        ownership.claim(request, live, _NOT_FETCHED)
    except Problem as problem:
        if problem.reason is Reason.CONFLICT:
            return [problem.message]
    # The hook knew which item each path leads to. An Event that names no Secret may mean this one.
    warnings = survey.warnings_about(request.parent)
    events = [event for event in warnings if event.reason == Reason.CONFLICT]
    named = [event.message for event in events if event.related_name == live.name]
    return named[:1] or [event.message for event in events if event.related_name is None]


def _rivals(survey: Survey, requests: list[SecretRequest], live: Secret | None) -> list[Diagnostic]:
    """Warn of several requests for a Secret, until its record shows which of them has it."""
    if len(requests) < 2 or (live and records.read(live)) or not survey.facts.knows("Secret"):
        return []
    paths = sorted({str(path) for request in requests for path in request.source.paths})
    if any(request.parent.kind in facts.PARENTS for request in requests):
        remedy = "An item or a generator shares its Secret with nothing else. Keep one, or rename."
    elif len(paths) > 1:
        remedy = f"Unless {listed(paths)} lead to one item, give each Secret a name of its own."
    else:
        return []
    name = quoted(requests[0].target.name)
    message = f"Several ask for the Secret {name}, and only one may get it."
    return [warning("rivals", message, remedy, about=request.parent) for request in requests]


def check_lifecycle(survey: Survey) -> Iterator[Diagnostic]:
    """Report what is not updated on purpose: suspended manifests, and what outlives a manifest."""
    for parent in survey.parents:
        if condition(parent, "Suspended").status == "True":
            is_ready = condition(parent, "Ready").status == "True"
            state = "its Secret is not updated" if is_ready else "has no Secret for this spec"
            message, remedy = f"It is suspended, and {state}.", "Remove spec.suspend to resume."
            yield (note if is_ready else warning)("suspended", message, remedy, about=parent)
    if survey.facts.knows(*facts.PARENTS, *facts.WORKLOADS):
        yield from _left_over(survey)


def _left_over(survey: Survey) -> Iterator[Diagnostic]:
    # A manifest with an invalid spec has no request, and still counts.
    targeted = set()
    for parent in survey.facts.in_scope(*facts.PARENTS):
        target = manifests.lifecycle(parent)
        targeted.add((f"{parent.namespace}/{target.name}", target.record_id))
    for address, secret in survey.secrets.items():
        is_asked = _requests_to_own(survey, address) or (address, "") in targeted
        if secret.namespace_owner and records.read(secret) and not (secret.owners or is_asked):
            message = "The Secret was kept, and nothing asks for it, so it is not updated."
            remedy = "Apply its manifest again, or delete it when it is not needed."
            yield note("secret-kept", message, remedy, about=secret)
        for view in records.views(secret):
            record = records.read(view)
            if not (record and records.id_of(view)) or (address, records.id_of(view)) in targeted:
                continue
            keys = records.own_keys(view, record)
            if keys and record.parent.partition("/")[0] in facts.PARENTS:
                message = f"{record.parent} merged {listed(keys)} into it, and no longer does."
                remedy = "Apply that manifest again, or remove the keys when they are not needed."
                yield note("keys-kept", message, remedy, about=secret)
