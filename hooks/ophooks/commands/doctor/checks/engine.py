"""Metacontroller: whether it is there, runs, is new enough and has the memory."""

import re
from collections.abc import Iterator

from ophooks.commands.doctor.checks import memory
from ophooks.commands.doctor.checks.definitions import fields_of, schema_of
from ophooks.commands.doctor.facts import CONTROLLERS, everywhere
from ophooks.commands.doctor.findings import Finding, error, note, warning
from ophooks.commands.doctor.programs import Program, serves_our_controllers
from ophooks.commands.doctor.survey import Survey

_OLDEST = (4, 16)
_INSTALL = "Install Metacontroller 4.16 or later, with metacontroller/helm-values.yaml."


def check(survey: Survey) -> Iterator[Finding]:
    if any(map(survey.lacks_crd, CONTROLLERS)):
        yield error("metacontroller-missing", "Metacontroller's CRDs are not installed.", _INSTALL)
        return
    for crd in filter(None, map(survey.crd, CONTROLLERS)):
        if "spec.hooks.sync.webhook.authorization" not in fields_of(schema_of(crd.raw)):
            yield error(
                "metacontroller-crd-old",
                "The CRD is from before Metacontroller 4.16, and drops the hook token.",
                "Apply Metacontroller's current CRDs, which Helm does not upgrade. "
                "Then apply the install again.",
            ).about(crd)
    for program in survey.metacontrollers:
        found = (*_judge(program), *memory.judge(survey, program))
        yield from (finding.about(program.workload) for finding in found)
    serving = [
        one for one in survey.metacontrollers if one.is_running and serves_our_controllers(one)
    ]
    if len(serving) > 1:
        yield warning(
            "metacontroller-twice",
            "Several Metacontrollers serve our controllers, and may undo each other's writes.",
            "Give all but one --target-label-selector=app.kubernetes.io/part-of!=ophooks.",
        ).about(*(one.workload for one in serving))
    is_known = survey.facts.knows(everywhere("Deployment"), everywhere("StatefulSet"))
    if is_known and not survey.metacontrollers:
        yield warning(
            "metacontroller-not-found",
            "No StatefulSet or Deployment runs a Metacontroller for our controllers, so its "
            "version and flags are not known.",
            f"Unless it runs in another way: {_INSTALL}",
        )


def _judge(program: Program) -> Iterator[Finding]:
    version = re.match(r"v?([0-9]{1,9})\.([0-9]{1,9})(\.[0-9]+)?", program.tag)
    if version is None:
        yield warning(
            "metacontroller-version-unknown",
            "The image's tag does not tell Metacontroller's version.",
            "Name a version in the tag, 4.16 or later.",
        )
    elif (int(version[1]), int(version[2])) < _OLDEST:
        message = f"Metacontroller {version[0]} cannot send the hook token."
        yield error("metacontroller-old", message, "Upgrade it and its CRDs to 4.16 or later.")
    else:
        yield note("metacontroller-version", f"Metacontroller is {version[0]}.")
    if not program.is_ready:
        yield error(
            "metacontroller-down",
            "Metacontroller has no ready pod, so no Secret is written.",
            "Scale it up, or see why in its pods' Events and logs.",
        )
