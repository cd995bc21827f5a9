"""Run every check. A check that lacks a fact says so, and never passes."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from ophooks.commands.diagnostics import Diagnostic, Level
from ophooks.commands.doctor import secret_map
from ophooks.commands.doctor.checks import (
    install,
    metacontroller,
    migration,
    note,
    onepassword,
    restarts,
    secrets,
    unchecked,
    workloads,
)
from ophooks.commands.doctor.facts import (
    ALL_DEPLOYMENTS,
    ALL_PROGRAMS,
    CLUSTER_ITEM,
    CONTROLLERS,
    CRD,
    HOOK_TOKEN,
    ITEM,
    PARENTS,
    SIZES,
    VERSION,
    WORKLOADS,
    Facts,
    everywhere,
)
from ophooks.commands.doctor.survey import Survey


@dataclass(frozen=True)
class Check:
    name: str
    run: Callable[[Survey], Iterable[Diagnostic]]
    needs: tuple[str, ...]  # With a gap in any of these, the check is incomplete.
    needs_install: bool = False


MANIFESTS = "manifests"

_SERVED = (*CONTROLLERS, ALL_DEPLOYMENTS, "ConfigMap")
_ASKING = (*PARENTS, *WORKLOADS, "Secret")
_SYNCS = (*CONTROLLERS, *_ASKING, everywhere("Event"))

CHECKS = (
    Check("kubernetes", install.check_kubernetes, (VERSION,)),
    Check("crds", install.check_crds, (CRD, *CONTROLLERS, ALL_DEPLOYMENTS)),
    Check("metacontroller", metacontroller.check_health, (CRD, *ALL_PROGRAMS, *CONTROLLERS, SIZES)),
    Check("controllers", install.check_controllers, (CRD, *CONTROLLERS, everywhere("Event"))),
    Check("service", install.check_service, (ALL_DEPLOYMENTS, *_SYNCS), needs_install=True),
    Check("hook-token", install.check_hook_token, (HOOK_TOKEN, *_SYNCS), needs_install=True),
    Check("1password", onepassword.check_access, (*_ASKING, "Event", *_SERVED)),
    Check("dates", onepassword.check_dates, ALL_PROGRAMS, needs_install=True),
    Check("exposure", metacontroller.check_exposure, ("Secret", *ALL_PROGRAMS)),
    Check("items", secrets.check_items, (*PARENTS, "Event", *_SERVED)),
    Check("cluster-items", secrets.check_cluster_items, (CLUSTER_ITEM, *CONTROLLERS)),
    Check("workloads", workloads.check_annotations, (*_ASKING, "Event", *_SERVED)),
    Check("generated", secrets.check_generated, ("Secret", "Event", *_SERVED)),
    Check("readers", workloads.check_readers, (*_ASKING, "Namespace", *_SERVED)),
    Check("restarts", restarts.check_restarts, (*_ASKING, "Namespace", *_SERVED)),
    Check("pushes", onepassword.check_pushes, ("Secret", "Event", *_SERVED)),
    Check("conflicts", secrets.check_conflicts, (*_ASKING, "Event", *_SERVED)),
    Check("lifecycle", secrets.check_lifecycle, (*_ASKING, *_SERVED)),
    Check("finalizers", migration.check_finalizers, (ITEM, "Deployment", *_SERVED)),
    Check("operator", migration.check_operators, _SERVED),
    Check("move", migration.check_move, (*_ASKING, "Namespace", *_SERVED)),
    Check(MANIFESTS, migration.check_manifests, ("Secret", ALL_DEPLOYMENTS, *CONTROLLERS)),
    Check("argocd", restarts.check_argocd, (*_ASKING, "Namespace", *_SERVED)),
    Check("map", workloads.check_map, _ASKING),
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


def run_checks(facts: Facts, context: str, only: str = "") -> DoctorReport:
    """Run all checks that apply, or only the one of that name."""
    survey = Survey(facts)
    findings, verdicts = {}, {}
    for check in CHECKS:
        if only not in ("", check.name) or (check.name == MANIFESTS and facts.previews is None):
            continue
        findings[check.name] = merged = _merged([*check.run(survey), *_incomplete(facts, check)])
        passed = "skipped" if check.needs_install and not survey.is_installed else "ok"
        verdicts[check.name] = merged[0].level if merged else passed
    version = survey.service.version if survey.service else ""
    secret_entries = secret_map.build(survey)
    return DoctorReport(context, facts.namespace, findings, verdicts, secret_entries, version)


def _incomplete(facts: Facts, check: Check) -> Iterator[Diagnostic]:
    if gaps := {need: facts.gaps[need] for need in check.needs if need in facts.gaps}:
        # A role from before ClusterOnePasswordItem is enough while that kind has made no item.
        owners = (owner.get("kind") for item in facts.in_scope(ITEM) for owner in item.owners)
        is_harmless = gaps.keys() == {CLUSTER_ITEM} and CLUSTER_ITEM not in owners
        message = f"Not checked in full: {'; '.join(dict.fromkeys(gaps.values()))}."
        remedy = "Run it again with the rights that docs/doctor.md lists."
        yield (note if is_harmless else unchecked)("incomplete", message, remedy)


def _merged(findings: Iterable[Diagnostic]) -> list[Diagnostic]:
    """Return each finding once, with all its objects, and the most pressing first."""
    objects: dict[Diagnostic, set[str]] = {}
    for finding in findings:
        objects.setdefault(replace(finding, objects=()), set()).update(finding.objects)
    return sorted(
        (replace(finding, objects=tuple(sorted(names))) for finding, names in objects.items()),
        key=lambda finding: (
            list(Level).index(finding.level),
            finding.code,
            finding.objects,
            finding.message,
        ),
    )
