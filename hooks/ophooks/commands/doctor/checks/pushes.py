"""Whether each Secret with ophooks/push-to is in 1Password, as far as its record tells."""

from collections.abc import Iterator

from ophooks.base.metadata_keys import PUSH_TO
from ophooks.base.problems import Problem, Reason
from ophooks.commands.doctor.findings import Finding, error, note
from ophooks.commands.doctor.survey import Survey
from ophooks.kube.objects import Secret
from ophooks.push import write_records
from ophooks.resources import push_spec

_SEE_DOCS = "See this reason in docs/troubleshooting.md."


def check(survey: Survey) -> Iterator[Finding]:
    for secret in survey.secrets.values():
        if PUSH_TO in secret.annotations and not secret.is_terminating:
            yield _judge(survey, secret).about(secret)


def _judge(survey: Survey, secret: Secret) -> Finding:
    if not survey.is_served(secret.namespace):
        remedy = "Install ophooks, and have the namespace in WATCH_NAMESPACE."
        return error("not-pushed", "ophooks does not serve its namespace.", remedy)
    try:
        record = write_records.read(secret, push_spec.parse(secret).path)
    except Problem as problem:
        return error("not-pushed", f"{problem.reason}: {problem.message}", _SEE_DOCS)
    if record.problem and record.problem.reason is not Reason.WRITE_PENDING:
        return error("not-pushed", f"{record.problem.reason}: {record.problem.message}", _SEE_DOCS)
    if record.problem or record.sent:
        return note("push-pending", "A write to 1Password is under way.")
    if record.known:
        return note("pushed", "At its last sync, 1Password had the Secret's values.")
    # A Secret's type is not among its metadata, so only an Event tells of a refused one.
    if warnings := survey.warnings_about(secret):
        return error("not-pushed", f"{warnings[-1].reason}: {warnings[-1].message}", _SEE_DOCS)
    return error("not-pushed", "No hook has answered for it.", "Fix the other findings first.")
