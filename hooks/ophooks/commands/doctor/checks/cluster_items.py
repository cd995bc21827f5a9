"""ClusterOnePasswordItems. The items that they make are checked like any other."""

from collections.abc import Iterator

from ophooks.commands.doctor.facts import CLUSTER_ITEM, CONTROLLERS, ITEM, Facts
from ophooks.commands.doctor.findings import Finding, error, warning
from ophooks.commands.doctor.survey import Survey, condition, is_answered
from ophooks.kube.objects import Resource

_SEE_DOCS = "See this reason in docs/troubleshooting.md."


def check(survey: Survey) -> Iterator[Finding]:
    for parent in survey.facts.in_scope(CLUSTER_ITEM):
        if not parent.is_terminating:
            yield from (finding.about(parent) for finding in _judge(survey, parent))


def have_made_items(facts: Facts) -> bool:
    """Whether any OnePasswordItem belongs to a ClusterOnePasswordItem."""
    owners = (owner for item in facts.in_scope(ITEM) for owner in item.owners)
    return any(owner.get("kind") == CLUSTER_ITEM for owner in owners)


def _judge(survey: Survey, parent: Resource) -> Iterator[Finding]:
    if survey.facts.knows(*CONTROLLERS) and not survey.controllers_of(CLUSTER_ITEM):
        message = "No controller serves its kind, so its items do not follow the namespaces."
        yield warning("not-served", message, "Apply the install again.")
        return
    if not is_answered(parent):
        remedy = "Fix the other findings first. Then see its Events with `kubectl describe`."
        yield error("not-answered", "No hook has answered for this spec.", remedy)
        return
    ready, missing = condition(parent, "Ready"), condition(parent, "NamespaceMissing")
    if ready.status != "True":
        yield error("not-ready", f"Not Ready. {ready.reason}: {ready.message}", _SEE_DOCS)
    if missing.status == "True":
        yield warning("condition", f"{missing.reason}: {missing.message}", _SEE_DOCS)
