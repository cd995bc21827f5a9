"""Whether 1Password can be reached: from here, and by what the cluster shows."""

from collections.abc import Iterator

from ophooks.base.metadata_keys import CONTROLLER_UID
from ophooks.base.problems import Reason
from ophooks.commands.doctor import troubles
from ophooks.commands.doctor.facts import Probe
from ophooks.commands.doctor.findings import Finding, error, note, unchecked, warning
from ophooks.commands.doctor.survey import Survey, condition, holds_items, is_answered
from ophooks.resources.workload_spec import SecretRequests

_OUTAGES = (
    Reason.UNREACHABLE,
    Reason.UNAUTHORIZED,
    Reason.FORBIDDEN,
    Reason.RATE_LIMITED,
    Reason.BAD_REPLY,
    # Each of these stops every Secret that comes from 1Password, as an outage does.
    Reason.NOT_CONFIGURED,
    Reason.POLICY_UNREADABLE,
)
_ASK = "To ask it from here, set OP_CONNECT_HOST and OP_CONNECT_TOKEN, or OP_SERVICE_ACCOUNT_TOKEN."


def check(survey: Survey) -> Iterator[Finding]:
    probe = survey.facts.probe
    # That it answers a laptop does not show that it answers the pods.
    outages = list(_outages(survey))
    yield from outages
    if probe:
        yield _from_here(probe)
        if probe.unhealthy:
            yield warning(
                "connect-unhealthy",
                f"Connect's /health shows trouble with {', '.join(probe.unhealthy)}. It may be "
                "serving an old copy of the vaults, though Synced is True.",
                "Check Connect's logs, its credentials and its way to 1Password.com.",
            )
    elif outages:
        return
    elif _is_working(survey):
        message = "Statuses and Events show no outage. 1Password itself was not asked."
        yield note("1password-by-status", message, _ASK)
    else:
        is_needed = survey.unclaimed or any(map(_draws_on_items, survey.asks.values()))
        message = (
            "No status or Event of ours shows whether 1Password answers, and it was not asked."
        )
        yield (unchecked if is_needed else note)("1password-unknown", message, _ASK)


def _from_here(probe: Probe) -> Finding:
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


def _outages(survey: Survey) -> Iterator[Finding]:
    for parent in survey.parents:
        synced = condition(parent, "Synced")
        if synced.reason in _OUTAGES:
            message = f"Statuses show that ophooks cannot read 1Password: {synced.reason}."
            yield error("1password-fails", message, synced.message).about(parent)
    for subject, event in troubles.reported(survey):
        if event.reason in _OUTAGES:
            message = f"Events show that ophooks could not read 1Password: {event.reason}."
            message += f" {troubles.AGE}"
            yield warning("1password-failed", message, event.message).about(subject)


def _draws_on_items(asks: SecretRequests) -> bool:
    return any(request.source.paths for request in asks.requests.values())


def _is_working(survey: Survey) -> bool:
    """Whether statuses or records show a good read. They count only while the service runs."""
    if not survey.is_installed or (survey.service and not survey.service.is_ready):
        return False
    fed = (one for one in survey.parents if _draws_on_items(survey.asks[one.uid]))
    if any(condition(one, "Synced").reason == "Synced" for one in filter(is_answered, fed)):
        return True
    without_status = (one for one in survey.secrets.values() if CONTROLLER_UID not in one.labels)
    return any(map(holds_items, without_status)) and survey.facts.knows("Event")
