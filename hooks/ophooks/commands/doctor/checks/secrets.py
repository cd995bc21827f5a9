"""Check that manifests get their Secrets, and find conflicts and Secrets that are left over.

A reason from a status or an Event is passed on whatever it is, since the service may be newer.
"""

from ophooks.base import expiry, metadata_keys
from ophooks.base.metadata_keys import GENERATED_RECORD_ID
from ophooks.base.problems import Problem, Reason, listed, quoted
from ophooks.commands.diagnostics import Diagnostic, Level, problem_of
from ophooks.commands.doctor import checks, facts
from ophooks.commands.doctor.checks import FIX_OTHERS, SEE_DOCS, Findings, error, note, warning
from ophooks.commands.doctor.facts import condition, is_answered
from ophooks.commands.doctor.survey import Survey
from ophooks.commands.validate import placeholders
from ophooks.kube.objects import Resource
from ophooks.onepassword import lookup
from ophooks.resources import manifests, mittwald_annotations
from ophooks.resources.requests import Mode, SecretRequest, Updates, reported_status
from ophooks.secrets import ownership, records

_NOT_FETCHED = Problem(Reason.ITEM_NOT_FOUND, "Only 1Password can tell whether they are one item.")
_NO_CONTROLLER = "No controller serves its kind, so nothing keeps its Secrets current."
_ENABLE_GENERATORS = "Enable generators in the chart or your overlay, and see WATCH_NAMESPACE."


def check_items(survey: Survey) -> Findings:
    told_elsewhere = {*Reason, lookup.DUPLICATE_TITLE, *checks.REPORTED_ELSEWHERE}
    for parent in survey.parents:
        is_served = survey.is_served(parent.namespace)
        yield from _check_status(parent) if is_served else _check_unserved(survey, parent)
        # These Events tell of what happened once, which a status does not keep.
        for event in survey.warnings_about(parent):
            if event.reason not in told_elsewhere:
                yield warning("warning-event", parent, checks.explained(event), SEE_DOCS)
    if not survey.is_installed or survey.running(facts.MITTWALD):
        return
    for generator in survey.in_scope(*filter(survey.lacks_controller, facts.GENERATORS)):
        # Only our CRDs have observedGeneration, so such a generator once had our controller.
        was_ours = reported_status(generator).observed_generation is not None
        if was_ours and not generator.is_terminating:
            yield warning("not-served", generator, _NO_CONTROLLER, _ENABLE_GENERATORS)


def check_cluster_items(survey: Survey) -> Findings:
    """Check ClusterOnePasswordItems. The items that they make are checked like any other."""
    for parent in (each for each in survey.in_scope(facts.CLUSTER_ITEM) if not each.is_terminating):
        if survey.lacks_controller(facts.CLUSTER_ITEM):
            yield warning("not-served", parent, _NO_CONTROLLER, checks.REINSTALL)
        else:  # Its Synced only sums up its items.
            yield from (each for each in _check_status(parent) if each.code != "not-synced")


def _check_status(parent: Resource) -> Findings:
    if not is_answered(parent):
        yield error("not-answered", parent, "No hook has answered for this spec.", FIX_OTHERS)
        return
    ready, synced = condition(parent, "Ready"), condition(parent, "Synced")
    cause = ready if parent.kind == facts.CLUSTER_ITEM else synced
    if cause.reason not in checks.REPORTED_ELSEWHERE or cause is ready:
        if ready.status != "True":
            yield error("not-ready", parent, f"Not Ready. {checks.explained(cause)}", SEE_DOCS)
        elif synced.status != "True":
            level = note if synced.reason == Reason.IGNORED else warning
            yield level("not-synced", parent, f"Not Synced. {checks.explained(cause)}", SEE_DOCS)
    for other in reported_status(parent).conditions.values():
        is_warning = other.type not in ("Ready", "Synced", "Stalled") and other.status == "True"
        if is_warning and other.reason not in checks.REPORTED_ELSEWHERE:
            yield warning("condition", parent, checks.explained(other), SEE_DOCS)


def _check_unserved(survey: Survey, parent: Resource) -> Findings:
    if survey.is_installed and not survey.operator_serves(parent.namespace):
        message = "Its namespace is not in WATCH_NAMESPACE, so nothing keeps its Secret current."
        yield warning("not-served", parent, message, "Add the namespace, or delete the object.")
    if parent.kind != facts.ITEM:
        return
    if condition(parent, "Ready").status == "False" and not facts.has_our_status(parent):
        # The condition's text is another program's error, so it is not passed on.
        message = "The official operator reports it not Ready. `kubectl describe` shows why."
        yield warning("operator-not-ready", parent, message, "Fix it before the move.")
    for problem in survey.asks[parent.uid].problems:
        yield warning("bad-spec", parent, "ophooks would refuse the manifest.", problem.message)


def check_generated(survey: Survey) -> Findings:
    """Check plain Secrets with mittwald's annotations, unless mittwald's generator runs."""
    if not survey.is_installed or survey.running(facts.MITTWALD):
        return
    is_off = survey.knows(*facts.CONTROLLERS) and "ophooks-autogenerate" not in survey.controllers
    for secret in survey.secrets.values():
        if secret.is_terminating or not metadata_keys.asks_to_generate(secret.annotations):
            continue
        if is_off or not survey.is_served(secret.namespace):
            yield warning("not-served", secret, "Nothing generates its values.", _ENABLE_GENERATORS)
        elif problem := problem_of(mittwald_annotations.parse, secret):
            yield error("bad-annotation", secret, "Its annotations give no value.", problem.message)
        else:
            if not records.read(records.view(secret, GENERATED_RECORD_ID)):
                yield error("secret-unfilled", secret, "ophooks has not filled it yet.", FIX_OTHERS)
            for event in survey.warnings_about(secret):
                yield warning("warning-event", secret, checks.explained(event), checks.SEE_EVENT)


def check_placeholders(survey: Survey) -> Findings:
    """Find the Secrets whose last-applied manifest undoes the keys that ophooks adds."""
    for secret in survey.secrets.values():
        if (manifest := facts.last_applied(secret)) and (written := records.read_active(secret)):
            ours = {key for record in written for key in record.keys}
            # A value in the manifest takes the place of one that an annotation would generate.
            generated = records.read(records.view(secret, GENERATED_RECORD_ID))
            replaced = ours.difference(generated.keys if generated else ())
            for _, level, *texts in placeholders.find(manifest, ours, replaced):
                yield (note if level is Level.NOTE else warning)("placeholder", secret, *texts)


def check_expiry(survey: Survey) -> Findings:
    for secret in survey.secrets.values():
        for record in records.read_active(secret):
            if record.expires and (due := record.expires.note(secret.name, survey.now)):
                level = error if due.reason == expiry.EXPIRED else warning
                yield level(due.reason.lower(), secret, due.message)


def check_conflicts(survey: Survey) -> Findings:
    """Find two claims on one Secret. Where no status tells of them, the hooks' own rules do."""

    def conflict(subject: Resource, why: str) -> Diagnostic:
        level = error if survey.is_served(subject.namespace) else warning
        return level("conflict", subject, "Under ophooks, it does not get its Secret.", why)

    for parent in filter(is_answered, survey.parents):
        if (synced := condition(parent, "Synced")).reason == Reason.CONFLICT:
            yield conflict(parent, synced.message)
    for workload in survey.live_workloads:
        for problem in survey.asks[workload.uid].problems:
            if problem.reason is Reason.CONFLICT:
                yield conflict(workload, problem.message)
    for address in survey.requests:
        # Whether a manifest may merge depends on values, so only its status can tell.
        requests = _requests_to_own(survey, address)
        refused = [(each.parent, why) for each in requests for why in _refusals(survey, each)]
        yield from (conflict(*pair) for pair in refused) if refused else _rivals(survey, requests)
    for secret in (each for each in survey.unclaimed if not facts.is_by_operator(each)):
        if refusal := problem_of(ownership.is_fillable, secret):
            yield conflict(secret, refusal.message)


def _requests_to_own(survey: Survey, address: str) -> list[SecretRequest]:
    return [each for each in survey.requests.get(address, []) if each.target.mode is not Mode.MERGE]


def _refusals(survey: Survey, request: SecretRequest) -> list[str]:
    """Return why a request does not get its Secret, by the hooks' rule or else by our Events."""
    live = survey.secrets.get(request.address)
    is_settled = is_answered(request.parent) or survey.is_granted(request)
    if live is None or request.target.updates is not Updates.ALWAYS or is_settled:
        return []
    problem = problem_of(ownership.claim, request, live, _NOT_FETCHED)
    if problem and problem.reason is Reason.CONFLICT:
        return [problem.message]
    # The hook knew which item each path leads to. An Event that names no Secret may mean this one.
    warnings = survey.warnings_about(request.parent)
    events = [event for event in warnings if event.reason == Reason.CONFLICT]
    named = [event.message for event in events if event.related_name == live.name]
    return named[:1] or [event.message for event in events if event.related_name is None]


def _rivals(survey: Survey, requests: list[SecretRequest]) -> Findings:
    """Warn of several requests for a Secret, until its record shows which of them has it."""
    if len(requests) < 2 or not survey.knows("Secret"):
        return
    live = survey.secrets.get(requests[0].address)
    paths = {path for request in requests for path in request.source.paths}
    has_manifest = any(request.parent.kind in facts.PARENTS for request in requests)
    if (has_manifest or len(paths) > 1) and not (live and records.read(live)):
        message = f"Several ask for the Secret {quoted(requests[0].target.name)}. Only one gets it."
        remedy = "Rename one. Only workloads that name the same item can share a Secret."
        yield from (warning("rivals", request.parent, message, remedy) for request in requests)


def check_lifecycle(survey: Survey) -> Findings:
    """Report what is not updated on purpose: suspended manifests, and what outlives a manifest."""
    for parent in survey.parents:
        if condition(parent, "Suspended").status == "True":
            level = note if condition(parent, "Ready").status == "True" else warning
            yield level("suspended", parent, "Its Secret is not written.", "Remove spec.suspend.")
    if not survey.knows(*facts.PARENTS, *facts.WORKLOADS):
        return
    # A manifest with an invalid spec has no request, and still counts.
    targets = ((each, manifests.lifecycle(each)) for each in survey.in_scope(*facts.PARENTS))
    targeted = {(f"{each.namespace}/{target.name}", target.record_id) for each, target in targets}
    for address, secret in survey.secrets.items():
        is_asked = _requests_to_own(survey, address) or (address, "") in targeted
        if secret.namespace_owner and records.read(secret) and not (secret.owners or is_asked):
            message = "The Secret was kept, and nothing asks for it, so it is not updated."
            yield note("secret-kept", secret, message, "Apply its manifest again, or delete it.")
        for view in filter(records.id_of, records.views(secret)):
            record = None if (address, records.id_of(view)) in targeted else records.read(view)
            keys = records.own_keys(view, record) if record else ()
            if record and keys and record.parent.partition("/")[0] in facts.PARENTS:
                message = f"{record.parent} merged {listed(keys)} into it, and no longer does."
                yield note("keys-kept", secret, message, "Apply it again, or remove the keys.")
