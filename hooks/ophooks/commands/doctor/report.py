"""Run every check, and print the result. A check that lacks a fact says so, and never passes."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from ophooks.base.metadata_keys import ALLOW_PUSH
from ophooks.base.problems import printable
from ophooks.commands.diagnostics import Diagnostic, Level
from ophooks.commands.doctor import checks, facts, policies
from ophooks.commands.doctor.checks import install, migration, onepassword, secrets, workloads
from ophooks.commands.doctor.facts import ALL_DEPLOYMENTS, ALL_PROGRAMS, ASKING, CONTROLLERS, CRD
from ophooks.commands.doctor.survey import Survey
from ophooks.version import VERSION

_ALL_EVENTS = facts.EVERYWHERE["Event"]
_SERVED = (*CONTROLLERS, ALL_DEPLOYMENTS, "ConfigMap")
_REQUESTS = (*ASKING, "Event", *_SERVED)
_SYNCS = (*CONTROLLERS, *ASKING, _ALL_EVENTS, *ALL_PROGRAMS)

# Each check's function, and what it needs. With a gap in any of that, it is incomplete.
CHECKS: dict[str, tuple[Callable[[Survey], Iterable[Diagnostic]], tuple[str, ...]]] = {
    "kubernetes": (install.check_kubernetes, (facts.VERSION,)),
    "crds": (install.check_crds, (CRD, *CONTROLLERS, ALL_DEPLOYMENTS)),
    "metacontroller": (install.check_engine, (CRD, *ALL_PROGRAMS, *CONTROLLERS, facts.SIZES)),
    "controllers": (install.check_controllers, (CRD, *CONTROLLERS, _ALL_EVENTS)),
    "service": (install.check_service, (*_SYNCS, "ConfigMap")),
    "hook-token": (install.check_hook_token, (facts.HOOK_TOKEN, *_SYNCS)),
    "1password": (onepassword.check_access, _REQUESTS),
    "policy": (policies.check_policy, (*_REQUESTS, facts.POLICY, facts.TEAM_TOKENS)),
    "dates": (onepassword.check_dates, ALL_PROGRAMS),
    "exposure": (install.check_exposure, ("Secret", *ALL_PROGRAMS)),
    "items": (secrets.check_items, (*facts.PARENTS, "Event", *_SERVED)),
    "cluster-items": (secrets.check_cluster_items, (facts.CLUSTER_ITEM, *CONTROLLERS)),
    "workloads": (workloads.check_annotations, _REQUESTS),
    "generated": (secrets.check_generated, ("Secret", "Event", *_SERVED)),
    "placeholders": (secrets.check_placeholders, ("Secret",)),
    "expiry": (secrets.check_expiry, ("Secret",)),
    "readers": (workloads.check_readers, (*ASKING, "Namespace", *_SERVED)),
    "lost-values": (workloads.check_lost_values, ASKING),
    "restarts": (workloads.check_restarts, (*ASKING, "Namespace", *_SERVED)),
    "pushes": (onepassword.check_pushes, ("Secret", facts.PUSH, "Event", *_SERVED)),
    "conflicts": (secrets.check_conflicts, _REQUESTS),
    "lifecycle": (secrets.check_lifecycle, (*ASKING, *_SERVED)),
    "finalizers": (migration.check_finalizers, (facts.ITEM, "Deployment", *_SERVED)),
    "operator": (migration.check_operators, _SERVED),
    "move": (migration.check_move, (*ASKING, "Namespace", *_SERVED)),
    "manifests": (lambda it: it.from_shell["manifests"], ("Secret", ALL_DEPLOYMENTS, *CONTROLLERS)),
    "argocd": (workloads.check_argocd, (*ASKING, "Namespace", *_SERVED)),
    "map": (workloads.check_map, ASKING),
}
_NEED_INSTALL = ("service", "hook-token", "policy", "dates")
_OBJECTS_SHOWN = 10


class Report:
    def __init__(self, survey: Survey, context: str, names: Iterable[str] = CHECKS) -> None:
        self._survey, self._context = survey, context
        self._service = survey.service.release if survey.service else ""
        names = (name for name in names if name != "manifests" or name in survey.from_shell)
        self.findings = {name: _run(survey, name) for name in names}  # The most pressing first.
        self.all_findings = [each for findings in self.findings.values() for each in findings]
        self._counts = Counter(finding.level for finding in self.all_findings)

    def verdict(self, name: str) -> str:
        if self.findings[name]:
            return self.findings[name][0].level
        return "skipped" if name in _NEED_INSTALL and not self._survey.is_installed else "ok"

    def exit_code(self, *, strict: bool) -> int:
        if self._counts[Level.ERROR] or (strict and self._counts[Level.WARNING]):
            return 1
        return 3 if self._counts[Level.UNCHECKED] else 0

    def as_json(self) -> str:
        document = {
            "context": self._context,
            "namespace": self._survey.namespace or None,
            "versions": {"command": VERSION, "service": self._service or None},
            "checks": {name: self.verdict(name) for name in self.findings},
            "findings": [
                {"check": name, "severity": each.level, "code": each.code}
                | {"message": each.message, "remedy": each.remedy, "objects": each.objects}
                for name, findings in self.findings.items()
                for each in findings
            ],
            "secrets": [
                {"namespace": it.namespace, "secret": it.name, "writer": it.writer}
                | {"parent": it.parent, "items": it.items_as_json(), "workloads": it.workloads}
                for it in self._survey.secret_map()
            ],
        }
        return json.dumps(document, indent=2)

    def as_table(self) -> str:
        versions = f"Versions: this command {VERSION}, the service {self._service or 'unknown'}"
        lines = [heading(self._context, self._survey.namespace), versions, ""]
        for name, findings in self.findings.items():
            lines += [f"{self.verdict(name):<11}{name}", *described(findings)]
        rows = [
            (it.namespace, path, ref and ref.version, it.name, it.writer, it.parent, it.workloads)
            for it in self._survey.secret_map()
            for path, ref in (it.items or {"": None}).items()
        ]
        table = aligned("NAMESPACE ITEM VERSION SECRET WRITER PARENT WORKLOADS", rows)
        counts = ", ".join(f"{level}: {self._counts[level]}" for level in Level)
        return "\n\n".join(["\n".join(lines), table or "No Secret was found to show.", counts])


def _run(survey: Survey, name: str) -> list[Diagnostic]:
    """Return each finding of a check once, with all its objects, and the most pressing first."""
    check, needs = CHECKS[name]
    findings = list(check(survey))
    if gaps := survey.gaps.keys() & needs:
        level = checks.unchecked if any(_matters(survey, gap) for gap in gaps) else checks.note
        message = f"Not checked in full: {'; '.join(survey.why_not(*needs))}."
        remedy = "Run it again with the rights that docs/doctor.md lists."
        findings.append(level("incomplete", None, message, remedy))
    objects: dict[Diagnostic, set[str]] = {}
    for finding in findings:
        objects.setdefault(replace(finding, objects=()), set()).update(finding.objects)
    merged = (replace(finding, objects=tuple(sorted(names))) for finding, names in objects.items())
    order = list(Level).index
    return sorted(merged, key=lambda it: (order(it.level), it.code, it.objects, it.message))


def _matters(survey: Survey, gap: str) -> bool:
    """Whether a gap matters. A role from before a kind will do while nothing shows its use."""
    if gap == facts.PUSH:
        return any(ALLOW_PUSH in secret.annotations for secret in survey.secrets.values())
    owners = (owner.get("kind") for item in survey.in_scope(facts.ITEM) for owner in item.owners)
    return gap != facts.CLUSTER_ITEM or facts.CLUSTER_ITEM in owners


def described(findings: Iterable[Diagnostic]) -> Iterator[str]:
    for finding in findings:
        yield printable(f"    {finding.level} [{finding.code}] {finding.message}")
        yield from (printable(f"        {name}") for name in finding.objects[:_OBJECTS_SHOWN])
        if (more := len(finding.objects) - _OBJECTS_SHOWN) > 0:
            yield f"        and {more} more, which --output json lists"
        if finding.remedy:
            yield printable(f"      > {finding.remedy}")


def heading(context: str, namespace: str) -> str:
    scope = f"namespace {namespace}" if namespace else "all namespaces"
    return printable(f"Context {context}, {scope}")


def aligned(header: str, cells: Iterable[Iterable[object]]) -> str:
    """Return a table, or "" if it has no rows."""

    def text(cell: object) -> str:
        return ",".join(map(text, cell)) if cell and isinstance(cell, list) else str(cell or "-")

    rows = [header.split(), *([printable(text(cell)) for cell in row] for row in cells)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return "\n".join(lines) if len(lines) > 1 else ""
