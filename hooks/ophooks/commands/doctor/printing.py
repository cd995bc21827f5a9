"""Print a report as a table or as JSON, and the handover from External Secrets as a script."""

import json
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import asdict

from ophooks.base.problems import printable
from ophooks.commands.diagnostics import Diagnostic, Level
from ophooks.commands.doctor.facts import Preview
from ophooks.commands.doctor.report import DoctorReport
from ophooks.commands.doctor.secret_map import MapEntry
from ophooks.version import VERSION

_OBJECTS_SHOWN = 10
_HEADER = ("NAMESPACE", "ITEM", "VERSION", "SECRET", "WRITER", "PARENT", "WORKLOADS")


def as_json(report: DoctorReport) -> str:
    document = {
        "context": report.context,
        "namespace": report.namespace or None,
        "versions": {"command": VERSION, "service": report.service_version or None},
        "checks": report.verdicts,
        "findings": [
            {
                "check": name,
                "severity": finding.level,
                "code": finding.code,
                "message": finding.message,
                "remedy": finding.remedy,
                "objects": finding.objects,
            }
            for name, findings in report.findings.items()
            for finding in findings
        ],
        "secrets": [asdict(entry) for entry in report.secrets],
    }
    return json.dumps(document, indent=2)


def as_table(report: DoctorReport) -> str:
    scope = f"namespace {report.namespace}" if report.namespace else "all namespaces"
    service = report.service_version or "unknown"
    versions = f"Versions: this command {VERSION}, the service {service}"
    lines = [f"Context {report.context}, {scope}", versions, ""]
    for name, findings in report.findings.items():
        lines.append(f"{report.verdicts[name]:<11}{name}")
        lines.extend(line for finding in findings for line in _describe(finding))
    rows = [row for entry in report.secrets for row in _rows(entry)]
    lines += ["", *(aligned([_HEADER, *rows]) if rows else ["No Secret was found to show."]), ""]
    lines.append(", ".join(f"{level}: {report.count(level)}" for level in Level))
    return "\n".join(map(printable, lines))


def as_script(previews: Iterable[Preview], context: str) -> str:
    """Return the commands that hand the Secrets of External Secrets over, one a line."""
    commands = []
    for preview in previews:
        if preview.handover:
            namespace, _, name = preview.address.partition("/")
            place = (f"--context={context}", f"--namespace={namespace}")
            patch = json.dumps(preview.handover)
            commands.append(shlex.join(["kubectl", *place, "patch", "secret", name, "-p", patch]))
    return "".join(f"{line}\n" for line in dict.fromkeys(["set -e", *commands])) if commands else ""


def beside_script(report: DoctorReport) -> str:
    """Return the findings that are more than notes, for standard error."""
    findings = (finding for finding in report.all_findings if finding.level is not Level.NOTE)
    return "".join(f"{printable(line)}\n" for finding in findings for line in _describe(finding))


def _describe(finding: Diagnostic) -> Iterator[str]:
    yield f"    {finding.level} [{finding.code}] {finding.message}"
    yield from (f"        {name}" for name in finding.objects[:_OBJECTS_SHOWN])
    if (more := len(finding.objects) - _OBJECTS_SHOWN) > 0:
        yield f"        and {more} more, which --output json lists"
    if finding.remedy:
        yield f"      > {finding.remedy}"


def _rows(entry: MapEntry) -> Iterator[tuple[object, ...]]:
    rest = (entry.secret, entry.writer, entry.parent, ",".join(entry.workloads))
    items = [(item.path, item.version) for item in entry.items]
    for item in items or [("", None)]:
        yield entry.namespace, *item, *rest


def aligned(cells: Iterable[Iterable[object]]) -> list[str]:
    rows = [[printable(str(cell or "-")) for cell in row] for row in cells]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
