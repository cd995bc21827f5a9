"""The two places where Metacontroller can show a Secret's data."""

from collections.abc import Iterator

from ophooks.base.metadata_keys import LAST_APPLIED, RECORD
from ophooks.commands.doctor.findings import Finding, warning
from ophooks.commands.doctor.survey import Survey
from ophooks.kube.secret_rules import USE_SERVER_SIDE_APPLY

_LOGS_DATA_FROM = 5
_OFF = (None, "0", "f", "F", "false", "False", "FALSE")  # A flag that is unset, or false in Go.


def check(survey: Survey) -> Iterator[Finding]:
    for secret in survey.secrets.values():
        if LAST_APPLIED in secret.annotations and RECORD in secret.annotations:
            yield warning(
                "data-in-annotation",
                f"The data is copied into the annotation {LAST_APPLIED}, where tools that "
                "hide data still show it.",
                f"{USE_SERVER_SIDE_APPLY} It then removes the annotation from its Secrets.",
            ).about(secret)
    for program in survey.metacontrollers:
        if program.flag("apply-strategy") != "server-side-apply":
            yield warning(
                "default-apply-strategy",
                "Metacontroller copies the data of each Secret that it writes into an annotation.",
                f"{USE_SERVER_SIDE_APPLY} The flag affects your other controllers too.",
            ).about(program.workload)
        level = program.flag("zap-log-level") or ""
        if level.isdecimal() and int(level[:9]) >= _LOGS_DATA_FROM:
            yield warning(
                "data-in-log",
                "At this log level Metacontroller logs Secret data.",
                "Set --zap-log-level to 4 or less, and rotate the values that the log holds.",
            ).about(program.workload)
        if program.flag("zap-devel") not in _OFF:
            yield warning(
                "data-in-log",
                "With --zap-devel, Metacontroller logs whole objects, Secrets included.",
                "Remove the flag, and rotate the values that the log holds.",
            ).about(program.workload)
