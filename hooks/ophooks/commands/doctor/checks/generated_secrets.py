"""Plain Secrets with mittwald's annotations."""

from collections.abc import Iterator

from ophooks.base import metadata_keys
from ophooks.base.problems import Problem
from ophooks.commands.doctor import programs, troubles
from ophooks.commands.doctor.facts import CONTROLLERS
from ophooks.commands.doctor.findings import Finding, error, warning
from ophooks.commands.doctor.survey import Survey
from ophooks.kube.objects import Secret
from ophooks.resources import mittwald_annotations
from ophooks.secrets import records, writers


def check(survey: Survey) -> Iterator[Finding]:
    if not survey.is_installed or any(
        one.is_running for one in survey.programs(programs.is_secret_generator)
    ):
        return
    for secret in survey.secrets.values():
        if metadata_keys.asks_to_generate(secret.annotations) and not secret.is_terminating:
            yield from (finding.about(secret) for finding in _judge(survey, secret))


def _judge(survey: Survey, secret: Secret) -> Iterator[Finding]:
    has_controller = "ophooks-autogenerate" in survey.controllers
    if not survey.is_served(secret.namespace) or (
        survey.facts.knows(*CONTROLLERS) and not has_controller
    ):
        remedy = "Enable generators in the chart or your overlay, and see WATCH_NAMESPACE."
        yield warning("not-served", "Nothing serves its annotations for generated values.", remedy)
        return
    try:
        mittwald_annotations.parse(secret)
    except Problem as problem:
        yield error("bad-annotation", "Its annotations give no value.", problem.message)
        return
    if not records.read(writers.view(secret, metadata_keys.GENERATED_WRITER)):
        remedy = "Fix the other findings first. Then see its Events with `kubectl describe`."
        yield error("secret-unfilled", "ophooks has not looked after its values yet.", remedy)
    for event in survey.warnings_about(secret):
        remedy = f"See this reason in docs/troubleshooting.md. {troubles.AGE}"
        yield warning("warning-event", f"{event.reason}: {event.message}", remedy)
