"""The CRDs of our own kinds."""

from collections.abc import Iterator

from ophooks import version
from ophooks.base.formats import Json
from ophooks.base.problems import listed
from ophooks.commands.doctor.facts import GENERATORS, ITEM
from ophooks.commands.doctor.findings import Finding, error, note, warning
from ophooks.commands.doctor.survey import Survey
from ophooks.kube.objects import Resource, section
from ophooks.resources import crds, kinds
from ophooks.resources.kinds import Kind

_APPLY = (
    "Apply the install's CRD over it. Never delete a CRD: that deletes its objects and their "
    "Secrets."
)


def check(survey: Survey) -> Iterator[Finding]:
    if survey.lacks_crd(ITEM):
        message = "There is no CRD for OnePasswordItem."
        yield (error if survey.is_installed else note)("crd-missing", message, "Apply the install.")
    for kind in kinds.ALL:
        crd = survey.crd(kind.name)
        if crd and (kind.name not in GENERATORS or survey.controllers_of(kind.name)):
            yield from (finding.about(crd) for finding in _judge(survey, kind, crd))


def schema_of(crd: Json) -> Json:
    versions = section(crd, "spec").get("versions") or []
    stored: Json = next((version for version in versions if version.get("storage")), {})
    return section(stored, "schema", "openAPIV3Schema")


def fields_of(schema: Json) -> set[str]:
    """Return the dotted name of every field in a schema."""
    found = fields_of(schema["items"]) if "items" in schema else set()
    for name, child in section(schema, "properties").items():
        found |= {name, *(f"{name}.{inner}" for inner in fields_of(child))}
    return found


def _judge(survey: Survey, kind: Kind, crd: Resource) -> Iterator[Finding]:
    if crd.is_terminating:
        yield error(
            "crd-terminating",
            "The CRD is being deleted, and with it its objects and their Secrets.",
            "Back up the Secrets that are left. Once the CRD is gone, apply it and the objects.",
        )
    fields = fields_of(schema_of(crd.raw))
    if "status.observedGeneration" not in fields:
        message = "The CRD is another operator's, and drops fields of our spec and status."
        yield (error if survey.is_installed else note)("crd-foreign", message, _APPLY)
        return
    # Release 0.1.0 is the only one whose CRDs have no label.
    of_crd = crd.labels.get(version.LABEL, "0.1.0")
    if survey.service and survey.service.version not in ("", of_crd):
        message = f"The CRD is of ophooks {of_crd}, and the service is {survey.service.version}."
        yield warning("crd-version", message, "Apply the CRDs and the image of one release.")
    ours = crds.crd(kind)
    if missing := fields_of(schema_of(ours)) - fields:
        message = f"The CRD is older than this command, and drops {listed(sorted(missing))}."
        yield warning("crd-outdated", message, _APPLY)
    if missing := ours["metadata"]["annotations"].keys() - crd.annotations.keys():
        message = f"A deployment tool could prune the CRD. It lacks {listed(sorted(missing))}."
        yield warning("crd-unprotected", message, _APPLY)
