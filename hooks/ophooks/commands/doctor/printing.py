"""A report for a person, or for a script."""

import json
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import asdict

from ophooks.base.problems import printable
from ophooks.commands.doctor.facts import Preview
from ophooks.commands.doctor.feeds import Feed
from ophooks.commands.doctor.findings import Finding, Severity
from ophooks.commands.doctor.report import Report
from ophooks.version import VERSION

_OBJECTS_SHOWN = 10
_HEADER = ("NAMESPACE", "ITEM", "VERSION", "SECRET", "WRITER", "PARENT", "WORKLOADS")


def as_json(report: Report) -> str:
    document = {
        "context": report.context,
        "namespace": report.namespace or None,
        "versions": {"command": VERSION, "service": report.service_version or None},
        "checks": report.verdicts,
        "findings": [
            {"check": name, **asdict(finding)}
            for name, found in report.findings.items()
            for finding in found
        ],
        "secrets": [asdict(feed) for feed in report.feeds],
    }
    return json.dumps(document, indent=2)


def as_table(report: Report) -> str:
    scope = f"namespace {report.namespace}" if report.namespace else "all namespaces"
    versions = (
        f"Versions: this command {VERSION}, the service {report.service_version or 'unknown'}"
    )
    lines = [f"Context {report.context}, {scope}", versions, ""]
    for name, found in report.findings.items():
        lines.append(f"{report.verdicts[name]:<11}{name}")
        lines.extend(line for finding in found for line in _describe(finding))
    rows = [row for feed in report.feeds for row in _rows(feed)]
    lines += ["", *(_aligned([_HEADER, *rows]) if rows else ["No Secret was found to show."]), ""]
    lines.append(", ".join(f"{severity}: {report.count(severity)}" for severity in Severity))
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


def beside_script(report: Report) -> str:
    """Return the findings that are more than notes, for standard error."""
    found = (one for findings in report.findings.values() for one in findings)
    left = (one for one in found if one.severity is not Severity.NOTE)
    return "".join(f"{printable(line)}\n" for one in left for line in _describe(one))


def _describe(finding: Finding) -> Iterator[str]:
    yield f"    {finding.severity} [{finding.code}] {finding.message}"
    yield from (f"        {name}" for name in finding.objects[:_OBJECTS_SHOWN])
    if (more := len(finding.objects) - _OBJECTS_SHOWN) > 0:
        yield f"        and {more} more, which --output json lists"
    if finding.remedy:
        yield f"      > {finding.remedy}"


def _rows(feed: Feed) -> Iterator[tuple[str, ...]]:
    rest = (feed.secret, feed.writer, feed.parent, ",".join(feed.workloads))
    items = [(one.path, one.version) for one in feed.items]
    for item in items or [("", None)]:
        yield tuple(printable(str(cell or "-")) for cell in (feed.namespace, *item, *rest))


def _aligned(rows: list[tuple[str, ...]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
