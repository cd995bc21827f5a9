"""Check that 1Password can be reached, how it formats dates, and that pushed Secrets are in it."""

from collections.abc import Iterator

from ophooks.base.metadata_keys import CONTROLLER_UID
from ophooks.base.problems import Problem, Reason
from ophooks.commands.diagnostics import Diagnostic
from ophooks.commands.doctor import checks
from ophooks.commands.doctor.checks import SEE_DOCS, error, note, unchecked, warning
from ophooks.commands.doctor.facts import PUSH, Probe, condition, is_answered
from ophooks.commands.doctor.survey import Survey, holds_items
from ophooks.kube.objects import Secret
from ophooks.onepassword import policy
from ophooks.push import write_records
from ophooks.resources import push_spec
from ophooks.resources.workload_spec import SecretRequests

_OUTAGES = (
    Reason.UNREACHABLE,
    Reason.UNAUTHORIZED,
    Reason.FORBIDDEN,
    Reason.RATE_LIMITED,
    Reason.BAD_REPLY,
    Reason.CONNECT_CUT_OFF,
    # Each of these stops every Secret that comes from 1Password, as an outage does.
    Reason.NOT_CONFIGURED,
    Reason.POLICY_UNREADABLE,
)
_ASK = "To ask it from here, set OP_CONNECT_HOST and OP_CONNECT_TOKEN, or OP_SERVICE_ACCOUNT_TOKEN."
_DATES = (
    "A date is 2026-01-01 with a service account and Unix seconds with Connect. "
    "A month is 01/2026 and 202601."
)


def check_access(survey: Survey) -> Iterator[Diagnostic]:
    """Report both what the cluster shows and the probe, since a laptop's access is not a pod's."""
    outages = list(_outages(survey))
    yield from outages
    if probe := survey.facts.probe:
        yield _probe_result(probe)
        if probe.unhealthy:
            yield warning(
                "connect-unhealthy",
                f"Connect's /health shows trouble with {', '.join(probe.unhealthy)}. It may be "
                "serving an old copy of the vaults, though Synced is True.",
                "Check Connect's logs, its credentials and its way to 1Password.com.",
            )
    elif outages:
        return
    elif _shows_good_read(survey):
        message = "Statuses and Events show no outage. 1Password itself was not asked."
        yield note("1password-by-status", message, _ASK)
    else:
        is_needed = survey.unclaimed or any(map(_needs_items, survey.asks.values()))
        message = (
            "No status or Event of ours shows whether 1Password answers, and it was not asked."
        )
        yield (unchecked if is_needed else note)("1password-unknown", message, _ASK)


def _probe_result(probe: Probe) -> Diagnostic:
    if probe.bad_setting:
        message = "1Password was not asked, because the OP_* variables cannot be used."
        return unchecked("1password-bad-setting", message, probe.bad_setting)
    asked = f"Asked from here through {probe.through}, with the OP_* variables"
    if probe.problem:
        message = f"{asked}, 1Password fails with {probe.problem.reason}."
        return error("1password-fails-here", message, probe.problem.message)
    if not probe.vaults:
        remedy = "Give the token access to the vaults that the cluster needs."
        return warning("1password-no-vaults", f"{asked}, 1Password shows no vault.", remedy)
    return note("1password-answers", f"{asked}, 1Password shows {probe.vaults} vault(s).")


def _outages(survey: Survey) -> Iterator[Diagnostic]:
    for parent in survey.parents:
        synced = condition(parent, "Synced")
        if synced.reason in _OUTAGES:
            message = f"Statuses show that ophooks cannot read 1Password: {synced.reason}."
            yield error("1password-fails", message, synced.message, about=parent)
    for subject, event in survey.warning_events():
        if event.reason in _OUTAGES:
            message = f"Events show that ophooks could not read 1Password: {event.reason}."
            message += f" {checks.MAY_HAVE_PASSED}"
            yield warning("1password-failed", message, event.message, about=subject)


def _needs_items(asks: SecretRequests) -> bool:
    return any(request.source.paths for request in asks.requests.values())


def _shows_good_read(survey: Survey) -> bool:
    """Whether statuses or records show a good read. They count only while the service runs."""
    if not survey.is_installed or (survey.service and not survey.service.is_ready):
        return False
    for parent in filter(is_answered, survey.parents):
        if _needs_items(survey.asks[parent.uid]) and condition(parent, "Synced").reason == "Synced":
            return True
    # A Secret without this label has no parent with a status, so only Events could show an outage.
    others = (secret for secret in survey.secrets.values() if CONTROLLER_UID not in secret.labels)
    return any(map(holds_items, others)) and survey.facts.knows("Event")


def check_policy(survey: Survey) -> Iterator[Diagnostic]:
    """Report a service with no rules, which denies every vault, or allowed all before 0.3.0."""
    told = [condition(parent, "Synced").message for parent in survey.parents]
    told += [event.message for _, event in survey.warning_events()]
    remedy = "Install the rules that `ophooks doctor --output policy` prints. See docs/security.md."
    if policy.no_rules().message in told:
        yield error("policy-missing", "ophooks has no rules, and denies every vault.", remedy)
    elif survey.service and survey.service.setting("POLICY_FILE") == "":
        message = "ophooks has no policy. That allows every vault before 0.3.0, and none since."
        if any(map(_needs_items, survey.asks.values())):
            yield warning("policy-missing", message, remedy)


def check_dates(survey: Survey) -> Iterator[Diagnostic]:
    service = survey.service
    if service is None:
        return
    if service.uses_service_account:
        message = f"ophooks reads 1Password with a service account. {_DATES}"
        yield note("dates-by-service-account", message, about=service.workload)
    for operator in survey.operators:
        if operator.uses_service_account != service.uses_service_account:
            yield warning(
                "dates-differ",
                "Of the operator and ophooks, one uses Connect and the other a service account, "
                f"so the move changes the values of date fields. {_DATES}",
                "Check that whatever reads such a key takes the new form.",
                about=operator.workload,
            )


def check_pushes(survey: Survey) -> Iterator[Diagnostic]:
    yield from (_check_push(survey, secret) for secret in survey.pushed_secrets)
    for push in survey.facts.in_scope(PUSH):
        synced = condition(push, "Synced")
        if not is_answered(push):
            yield error("not-pushed", "No hook has answered for it.", checks.FIX_OTHERS, about=push)
        elif synced.status == "False":
            yield error("not-pushed", f"{synced.reason}: {synced.message}", SEE_DOCS, about=push)
        else:
            yield note(
                "pushed" if synced.status == "True" else "push-pending", synced.message, about=push
            )


def _check_push(survey: Survey, secret: Secret) -> Diagnostic:
    """Tell whether a Secret is in 1Password, as far as its record shows."""
    if not survey.is_served(secret.namespace):
        remedy = "Install ophooks, and have the namespace in WATCH_NAMESPACE."
        return error("not-pushed", "ophooks does not serve its namespace.", remedy, about=secret)
    try:
        record = write_records.read(secret, push_spec.parse(secret).path)
    except Problem as problem:
        return error("not-pushed", f"{problem.reason}: {problem.message}", SEE_DOCS, about=secret)
    if record.problem and record.problem.reason is not Reason.WRITE_PENDING:
        message = f"{record.problem.reason}: {record.problem.message}"
        return error("not-pushed", message, SEE_DOCS, about=secret)
    if record.problem or record.sent:
        return note("push-pending", "A write to 1Password is under way.", about=secret)
    if record.known:
        return note("pushed", "At its last sync, 1Password had the Secret's values.", about=secret)
    # A Secret's type is not among its metadata, so only an Event tells of a refused one.
    if events := survey.warnings_about(secret):
        return error("not-pushed", events[-1].summary, SEE_DOCS, about=secret)
    remedy = "Fix the other findings first."
    return error("not-pushed", "No hook has answered for it.", remedy, about=secret)
