"""Check that 1Password can be reached, how it formats dates, and that pushed Secrets are in it."""

from ophooks import settings
from ophooks.base.metadata_keys import CONTROLLER_UID
from ophooks.base.problems import Problem, Reason
from ophooks.commands.diagnostics import Diagnostic, counted
from ophooks.commands.doctor import checks, facts
from ophooks.commands.doctor.checks import SEE_DOCS, Findings, error, note, unchecked, warning
from ophooks.commands.doctor.facts import condition, is_answered
from ophooks.commands.doctor.survey import Survey
from ophooks.kube.objects import Secret
from ophooks.onepassword.connect import ConnectClient
from ophooks.onepassword.connections import new_client
from ophooks.push import write_records
from ophooks.resources import push_spec

_OUTAGES = (
    *(Reason.UNREACHABLE, Reason.UNAUTHORIZED, Reason.FORBIDDEN, Reason.RATE_LIMITED),
    *(Reason.BAD_REPLY, Reason.CONNECT_CUT_OFF, Reason.NOT_CONFIGURED, Reason.POLICY_UNREADABLE),
)
# Connect's token alone names no server. The install leaves it in the user's shell.
_SOURCES = ("OP_CONNECT_HOST", "OP_SERVICE_ACCOUNT_TOKEN", "OP_SERVICE_ACCOUNT_TOKEN_FILE")
_ACCESS = ("OP_", "TEAM_TOKENS_DIR", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE")
_ASK = "To ask it from here, set OP_CONNECT_HOST and OP_CONNECT_TOKEN, or OP_SERVICE_ACCOUNT_TOKEN."
_DATES = "It gives dates as 2026-01-01 and 01/2026, and Connect as Unix seconds and 202601."


def probe(environment: settings.Environment) -> Findings:
    """Ask 1Password for its vaults and Connect for its health, unless no variable says how."""
    if not any(environment.get(name, "").strip() for name in _SOURCES):
        return
    access = {name: text for name, text in environment.items() if name.startswith(_ACCESS)}
    try:
        if not (own := settings.load(access | {"HOOK_TOKEN": "unused"}).source):
            return  # The shell has only teams' tokens.
        source = new_client(own)
    except settings.SettingError as fault:
        yield unchecked("1password-bad-setting", None, "The OP_* variables are wrong.", str(fault))
        return
    through = "Connect" if isinstance(source, ConnectClient) else "a service account"
    asked = f"Asked from here through {through}, 1Password"
    try:
        vaults = len(source.vaults())
    except Problem as problem:
        yield error("1password-fails-here", None, f"{asked} fails.", checks.explained(problem))
        return
    if vaults:
        yield note("1password-answers", None, f"{asked} shows {counted(vaults, 'vault')}.")
    else:
        yield warning("1password-no-vaults", None, f"{asked} shows no vault.", "Grant it some.")
    parts = source.health() if isinstance(source, ConnectClient) else {}
    if unhealthy := ", ".join(part for part in parts if not parts[part]):
        message = f"Connect's /health shows trouble with {unhealthy}, so its data may be old."
        yield warning("connect-unhealthy", None, message, "Check Connect's logs and credentials.")


def check_access(survey: Survey) -> Findings:
    """Report both what the cluster shows and the probe, since a laptop's access is not a pod's."""
    findings = list(survey.from_shell.get("1password", ()))
    for parent in survey.parents:
        if (synced := condition(parent, "Synced")).reason in _OUTAGES:
            message = f"Statuses show that ophooks cannot read 1Password: {synced.reason}."
            findings.append(error("1password-fails", parent, message, synced.message))
    for subject, event in survey.open_warnings:
        if event.reason in _OUTAGES:
            message = f"Events show a failed read of 1Password in the last hour: {event.reason}."
            findings.append(warning("1password-failed", subject, message, event.message))
    yield from findings or [_without_outage(survey)]


def _without_outage(survey: Survey) -> Diagnostic:
    """Tell whether statuses or records show a good read. They count only while the service runs."""
    parents = [it.parent for each in survey.requests.values() for it in each if it.source.paths]
    by_status = any(condition(it, "Synced").reason == "Synced" for it in parents if is_answered(it))
    # A Secret without this label has no parent with a status, so only Events could show an outage.
    others = (secret for secret in survey.secrets.values() if CONTROLLER_UID not in secret.labels)
    by_record = any(map(facts.holds_items, others)) and survey.knows("Event")
    is_running = survey.is_installed and (survey.service is None or survey.service.is_ready)
    if is_running and (by_status or by_record):
        message = "Statuses and Events show no outage. 1Password itself was not asked."
        return note("1password-by-status", None, message, _ASK)
    level = unchecked if parents or survey.unclaimed else note
    return level("1password-unknown", None, "Nothing shows whether 1Password answers.", _ASK)


def check_dates(survey: Survey) -> Findings:
    # Only its value tells what kind a team's token is.
    if not (service := survey.service) or service.lacks_own_token:
        return
    if service.uses_service_account:
        yield note("dates-by-service-account", service, f"ophooks uses a service account. {_DATES}")
    for operator in survey.operators:
        if operator.uses_service_account != service.uses_service_account:
            message = f"Only one of the operator and ophooks uses a service account. {_DATES}"
            remedy = "The move changes date fields. Check that their readers take the new form."
            yield warning("dates-differ", operator, message, remedy)


def check_pushes(survey: Survey) -> Findings:
    yield from (_check_pushed_secret(survey, secret) for secret in survey.pushed_secrets)
    for push in survey.in_scope(facts.PUSH):
        synced = condition(push, "Synced")
        if not is_answered(push):
            yield error("not-pushed", push, "No hook has answered for it.", checks.FIX_OTHERS)
        elif synced.status == "False":
            yield error("not-pushed", push, checks.explained(synced), SEE_DOCS)
        else:
            code = "pushed" if synced.status == "True" else "push-pending"
            yield note(code, push, synced.message)


def _check_pushed_secret(survey: Survey, secret: Secret) -> Diagnostic:
    """Tell whether a Secret is in 1Password, as far as its record shows."""
    if not survey.is_served(secret.namespace):
        return error("not-pushed", secret, "Nothing serves its namespace.", "See WATCH_NAMESPACE.")
    try:
        record = write_records.read(secret, push_spec.parse(secret).path)
    except Problem as problem:
        return error("not-pushed", secret, checks.explained(problem), SEE_DOCS)
    if record.problem and record.problem.reason is not Reason.WRITE_PENDING:
        return error("not-pushed", secret, checks.explained(record.problem), SEE_DOCS)
    if record.problem or record.sent:
        return note("push-pending", secret, "A write to 1Password is under way.")
    if record.known:
        return note("pushed", secret, "At its last sync, 1Password had the Secret's values.")
    # A Secret's type is not among its metadata, so only an Event tells of a refused one.
    if events := survey.warnings_about(secret):
        return error("not-pushed", secret, checks.explained(events[-1]), SEE_DOCS)
    return error("not-pushed", secret, "No hook has answered for it.", checks.FIX_OTHERS)
