"""What the given manifests would do to the live Secrets, and what is still External Secrets'."""

from collections.abc import Iterator
from dataclasses import replace

from ophooks.base.problems import listed
from ophooks.commands.doctor import external_secrets
from ophooks.commands.doctor.facts import CONTROLLERS, Preview
from ophooks.commands.doctor.findings import Finding, error, note, unchecked, warning
from ophooks.commands.doctor.survey import Survey
from ophooks.secrets import writers

NAME = "manifests"

_HOW_TO = "docs/how-to/move-from-external-secrets.md"
_KEYS_SHOWN = 1000


def check(survey: Survey) -> Iterator[Finding]:
    previews = survey.facts.previews
    if previews is None:
        return
    for preview in previews:
        yield from (replace(one, objects=(preview.subject,)) for one in _judge(survey, preview))
    if any(preview.handover for preview in previews):
        for program in survey.programs(external_secrets.is_controller):
            if program.is_running:
                message = "External Secrets runs, and would take its Secrets back."
                remedy = "Scale it to 0 before you hand them over."
                yield warning("eso-running", message, remedy).about(program.workload)
    asked = {preview.address for preview in previews if preview.is_owner}
    merged = {preview.address for preview in previews}
    for address, secret in survey.secrets.items():
        if external_secrets.is_owner_of(secret):
            is_left = address not in asked
        else:
            is_unasked = address not in merged and not writers.records_of(secret)
            is_left = is_unasked and external_secrets.has_written(secret)
        if is_left:
            message = "External Secrets writes it, and none of these manifests takes it over."
            remedy = "Keep its ExternalSecret and the operator, or it is deleted or goes stale."
            yield warning("eso-remains", message, remedy).about(secret)


def _judge(survey: Survey, preview: Preview) -> Iterator[Finding]:
    if preview.handover:
        message = "External Secrets has it, and pruning the ExternalSecret could delete it."
        remedy = f"Hand it over before you merge, with --output script. See {_HOW_TO}."
        yield warning("eso-handover", message, remedy)
    is_known = survey.is_installed and survey.facts.knows(*CONTROLLERS)
    if preview.kind and is_known and not survey.controllers_of(preview.kind):
        message = f"No controller serves {preview.kind}."
        yield error("manifest-not-served", message, "Enable its component in the install.")
    changes = {"change": preview.changed, "be added": preview.added, "go": preview.removed}
    changes["stay, but no longer be updated"] = preview.stale
    if preview.unknown:
        yield unchecked("not-compared", "Its keys were not compared.", preview.unknown)
    elif preview.problem:
        yield error("manifest-fails", "The manifest would not work.", preview.problem)
    elif preview.is_new:
        yield note("secret-new", "It does not exist, and would be made.")
    elif any(changes.values()):
        told = (
            f"{listed(keys, _KEYS_SHOWN)} would {how}." for how, keys in changes.items() if keys
        )
        remedy = "If that is not meant, correct the manifest or the item. Its readers may restart."
        yield warning("keys-differ", " ".join(told), remedy)
    else:
        yield note("keys-same", "It would keep its keys and bytes.")
