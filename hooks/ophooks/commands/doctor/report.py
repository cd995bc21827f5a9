"""Run every check. A check that lacks a fact says so, and never passes."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from operator import attrgetter

from ophooks.commands.diagnostics import Diagnostic, Level
from ophooks.commands.doctor import checks, facts, secret_map
from ophooks.commands.doctor.checks import (
    install,
    metacontroller,
    migration,
    onepassword,
    restarts,
    secrets,
    workloads,
)
from ophooks.commands.doctor.facts import (
    ALL_DEPLOYMENTS,
    ALL_PROGRAMS,
    ASKING,
    CONTROLLERS,
    CRD,
    SIZES,
)
from ophooks.commands.doctor.survey import Survey


@dataclass(frozen=True)
class Check:
    name: str
    run: Callable[[Survey], Iterable[Diagnostic]]
    needs: tuple[str, ...]  # With a gap in any of these, the check is incomplete.
    needs_install: bool = False


MANIFESTS = "manifests"

_ALL_EVENTS = facts.everywhere("Event")
_SERVED = (*CONTROLLERS, ALL_DEPLOYMENTS, "ConfigMap")
_SYNCS = (*CONTROLLERS, *ASKING, _ALL_EVENTS, *ALL_PROGRAMS)

CHECKS = (
    Check("kubernetes", install.check_kubernetes, (facts.VERSION,)),
    Check("crds", install.check_crds, (CRD, *CONTROLLERS, ALL_DEPLOYMENTS)),
    Check("metacontroller", metacontroller.check_health, (CRD, *ALL_PROGRAMS, *CONTROLLERS, SIZES)),
    Check("controllers", install.check_controllers, (CRD, *CONTROLLERS, _ALL_EVENTS)),
    Check("service", install.check_service, (*_SYNCS, "ConfigMap"), needs_install=True),
    Check("hook-token", install.check_hook_token, (facts.HOOK_TOKEN, *_SYNCS), needs_install=True),
    Check("1password", onepassword.check_access, (*ASKING, "Event", *_SERVED)),
    Check("policy", onepassword.check_policy, (*ASKING, "Event", *_SERVED), needs_install=True),
    Check("dates", onepassword.check_dates, ALL_PROGRAMS, needs_install=True),
    Check("exposure", metacontroller.check_exposure, ("Secret", *ALL_PROGRAMS)),
    Check("items", secrets.check_items, (*facts.PARENTS, "Event", *_SERVED)),
    Check("cluster-items", secrets.check_cluster_items, (facts.CLUSTER_ITEM, *CONTROLLERS)),
    Check("workloads", workloads.check_annotations, (*ASKING, "Event", *_SERVED)),
    Check("generated", secrets.check_generated, ("Secret", "Event", *_SERVED)),
    Check("placeholders", secrets.check_placeholders, ("Secret",)),
    Check("expiry", secrets.check_expiry, ("Secret",)),
    Check("readers", workloads.check_readers, (*ASKING, "Namespace", *_SERVED)),
    Check("lost-values", workloads.check_lost_values, ASKING),
    Check("restarts", restarts.check_restarts, (*ASKING, "Namespace", *_SERVED)),
    Check("pushes", onepassword.check_pushes, ("Secret", facts.PUSH, "Event", *_SERVED)),
    Check("conflicts", secrets.check_conflicts, (*ASKING, "Event", *_SERVED)),
    Check("lifecycle", secrets.check_lifecycle, (*ASKING, *_SERVED)),
    Check("finalizers", migration.check_finalizers, (facts.ITEM, "Deployment", *_SERVED)),
    Check("operator", migration.check_operators, _SERVED),
    Check("move", migration.check_move, (*ASKING, "Namespace", *_SERVED)),
    Check(MANIFESTS, migration.check_manifests, ("Secret", ALL_DEPLOYMENTS, *CONTROLLERS)),
    Check("argocd", restarts.check_argocd, (*ASKING, "Namespace", *_SERVED)),
    Check("map", workloads.check_map, ASKING),
)


@dataclass(frozen=True)
class DoctorReport:
    context: str
    namespace: str
    findings: dict[str, list[Diagnostic]]  # By check, the most pressing first.
    verdicts: dict[str, str]  # By check: the level of its first finding, "ok" or "skipped".
    secrets: list[secret_map.MapEntry]
    service_version: str  # Empty if it is not known.

    @property
    def all_findings(self) -> list[Diagnostic]:
        return [finding for findings in self.findings.values() for finding in findings]

    def count(self, level: Level) -> int:
        return sum(finding.level is level for finding in self.all_findings)

    def exit_code(self, *, strict: bool) -> int:
        if self.count(Level.ERROR) or (strict and self.count(Level.WARNING)):
            return 1
        return 3 if self.count(Level.UNCHECKED) else 0


def run_checks(survey: Survey, context: str, only: str = "") -> DoctorReport:
    """Run all checks that apply, or only the one of that name."""
    read = survey.facts
    findings, verdicts = {}, {}
    for check in CHECKS:
        if only not in ("", check.name) or (check.name == MANIFESTS and read.previews is None):
            continue
        findings[check.name] = merged = _merged([*check.run(survey), *_incomplete(read, check)])
        passed = "skipped" if check.needs_install and not survey.is_installed else "ok"
        verdicts[check.name] = merged[0].level if merged else passed
    version = survey.service.version if survey.service else ""
    entries = secret_map.build(survey)
    return DoctorReport(context, read.namespace, findings, verdicts, entries, version)


def _incomplete(read: facts.Facts, check: Check) -> Iterator[Diagnostic]:
    if gaps := read.gaps.keys() & check.needs:
        is_harmless = not any(map(read.is_needed, gaps))
        message = f"Not checked in full: {'; '.join(read.why_not(*check.needs))}."
        remedy = "Run it again with the rights that docs/doctor.md lists."
        yield (checks.note if is_harmless else checks.unchecked)("incomplete", message, remedy)


def _merged(findings: Iterable[Diagnostic]) -> list[Diagnostic]:
    """Return each finding once, with all its objects, and the most pressing first."""
    objects: dict[Diagnostic, set[str]] = {}
    for finding in findings:
        objects.setdefault(replace(finding, objects=()), set()).update(finding.objects)
    merged = [replace(finding, objects=tuple(sorted(names))) for finding, names in objects.items()]
    merged.sort(key=attrgetter("code", "objects", "message"))
    return sorted(merged, key=lambda finding: list(Level).index(finding.level))
