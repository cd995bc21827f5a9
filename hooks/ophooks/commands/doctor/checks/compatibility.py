"""The version of Kubernetes, and the values that depend on how 1Password is read."""

import re
from collections.abc import Iterator

from ophooks.commands.doctor.findings import Finding, error, note, warning
from ophooks.commands.doctor.programs import Program
from ophooks.commands.doctor.survey import Survey

# The CRDs' validation rules use optionalOldSelf, which is on by default from this version.
_OLDEST = (1, 30)
_DATES = (
    "A date is 2026-01-01 with a service account and Unix seconds with Connect. "
    "A month is 01/2026 and 202601."
)


def check_kubernetes(survey: Survey) -> Iterator[Finding]:
    version = re.match(r"v([0-9]{1,9})\.([0-9]{1,9})", survey.facts.version)
    if version and (int(version[1]), int(version[2])) < _OLDEST:
        message = f"Kubernetes {version[0]} lacks validation rules that the CRDs use."
        yield error("kubernetes-old", message, "Upgrade the cluster to 1.30 or later.")


def check_dates(survey: Survey) -> Iterator[Finding]:
    service = survey.service
    if service is None:
        return
    if _uses_service_account(service):
        message = f"ophooks reads 1Password with a service account. {_DATES}"
        yield note("dates-by-service-account", message).about(service.workload)
    for operator in survey.operators:
        if _uses_service_account(operator) != _uses_service_account(service):
            yield warning(
                "dates-differ",
                "Of the operator and ophooks, one uses Connect and the other a service account, "
                f"so the move changes the values of date fields. {_DATES}",
                "Check that whatever reads such a key takes the new form.",
            ).about(operator.workload)


def _uses_service_account(program: Program) -> bool:
    return program.has_variable("OP_SERVICE_ACCOUNT_TOKEN", "OP_SERVICE_ACCOUNT_TOKEN_FILE")
