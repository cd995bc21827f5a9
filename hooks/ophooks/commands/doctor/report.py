"""Run every check. One that lacks a fact says so, and never passes."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from ophooks.commands.doctor import facts, feeds, findings
from ophooks.commands.doctor.checks import (
    argo,
    cluster_items,
    compatibility,
    conflicts,
    definitions,
    engine,
    exposure,
    generated_secrets,
    hook_token,
    install,
    lifecycle,
    move,
    operators,
    parents,
    previews,
    pushes,
    reach,
    readers,
    restarts,
)
from ophooks.commands.doctor.facts import (
    CLUSTER_ITEM,
    CONTROLLERS,
    CRD,
    ITEM,
    PARENTS,
    WORKLOADS,
    Facts,
    everywhere,
)
from ophooks.commands.doctor.feeds import Feed
from ophooks.commands.doctor.findings import Finding, Severity
from ophooks.commands.doctor.survey import Survey


@dataclass(frozen=True)
class Check:
    name: str
    run: Callable[[Survey], Iterable[Finding]]
    needs: tuple[str, ...]
    needs_install: bool = False


_DEPLOYMENTS = everywhere("Deployment")
_PROGRAMS = (_DEPLOYMENTS, everywhere("StatefulSet"))
_SERVED = (*CONTROLLERS, _DEPLOYMENTS, "ConfigMap")
_ASKING = (*PARENTS, *WORKLOADS, "Secret")
_SYNCS = (*CONTROLLERS, *_ASKING, everywhere("Event"))

CHECKS = (
    Check("kubernetes", compatibility.check_kubernetes, (facts.VERSION,)),
    Check("crds", definitions.check, (CRD, *CONTROLLERS, _DEPLOYMENTS)),
    Check("metacontroller", engine.check, (CRD, *_PROGRAMS, *CONTROLLERS, facts.SIZES)),
    Check("controllers", install.check_controllers, (CRD, *CONTROLLERS, everywhere("Event"))),
    Check("service", install.check_service, (_DEPLOYMENTS, *_SYNCS), needs_install=True),
    Check("hook-token", hook_token.check, (facts.HOOK_TOKEN, *_SYNCS), needs_install=True),
    Check("1password", reach.check, (*_ASKING, "Event", *_SERVED)),
    Check("dates", compatibility.check_dates, _PROGRAMS, needs_install=True),
    Check("exposure", exposure.check, ("Secret", *_PROGRAMS)),
    Check("items", parents.check_items, (*PARENTS, "Event", *_SERVED)),
    Check("cluster-items", cluster_items.check, (CLUSTER_ITEM, *CONTROLLERS)),
    Check("workloads", parents.check_workloads, (*_ASKING, "Event", *_SERVED)),
    Check("generated", generated_secrets.check, ("Secret", "Event", *_SERVED)),
    Check("readers", readers.check, (*_ASKING, "Namespace", *_SERVED)),
    Check("restarts", restarts.check, (*_ASKING, "Namespace", *_SERVED)),
    Check("pushes", pushes.check, ("Secret", "Event", *_SERVED)),
    Check("conflicts", conflicts.check, (*_ASKING, "Event", *_SERVED)),
    Check("lifecycle", lifecycle.check, (*_ASKING, *_SERVED)),
    Check("finalizers", operators.check_finalizers, (ITEM, "Deployment", *_SERVED)),
    Check("operator", operators.check_running, _SERVED),
    Check("move", move.check, (*_ASKING, "Namespace", *_SERVED)),
    Check(previews.NAME, previews.check, ("Secret", _DEPLOYMENTS, *CONTROLLERS)),
    Check("argocd", argo.check, (*_ASKING, "Namespace", *_SERVED)),
    Check("map", lambda _survey: (), _ASKING),
)


@dataclass(frozen=True)
class Report:
    context: str
    namespace: str
    findings: dict[str, list[Finding]]  # By check.
    verdicts: dict[str, str]
    feeds: list[Feed]
    service_version: str = ""  # Empty if it is not known.

    def count(self, severity: Severity) -> int:
        return sum(one.severity is severity for found in self.findings.values() for one in found)

    def exit_code(self, *, strict: bool) -> int:
        if self.count(Severity.ERROR) or (strict and self.count(Severity.WARNING)):
            return 1
        return 3 if self.count(Severity.UNCHECKED) else 0


def of(facts: Facts, context: str, only: str = "") -> Report:
    """Run all checks that apply, or only the one of that name."""
    survey = Survey(facts)
    checks = [check for check in CHECKS if only in ("", check.name)]
    if facts.previews is None:
        checks = [check for check in checks if check.name != previews.NAME]
    found = {
        check.name: findings.merged([*check.run(survey), *_incomplete(facts, check)])
        for check in checks
    }
    verdicts = {check.name: _verdict(survey, check, found[check.name]) for check in checks}
    version = survey.service.version if survey.service else ""
    return Report(context, facts.namespace, found, verdicts, feeds.of(survey), version)


def _verdict(survey: Survey, check: Check, found: list[Finding]) -> str:
    """Return the severity of the most pressing finding, which is the first."""
    if found:
        return found[0].severity
    return "skipped" if check.needs_install and not survey.is_installed else "ok"


def _incomplete(facts: Facts, check: Check) -> list[Finding]:
    reasons = dict.fromkeys(facts.gaps[need] for need in check.needs if need in facts.gaps)
    message = f"Not checked in full: {'; '.join(reasons)}."
    remedy = "Run it again with the rights that docs/doctor.md lists."
    finding = findings.unchecked("incomplete", message, remedy)
    unread = facts.gaps.keys() & set(check.needs)
    if unread == {CLUSTER_ITEM} and not cluster_items.have_made_items(facts):
        # A role from before that kind is enough for a cluster that does not use it.
        finding = replace(finding, severity=Severity.NOTE)
    return [finding] if reasons else []
