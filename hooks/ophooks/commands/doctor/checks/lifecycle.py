"""What is not kept up to date on purpose: suspended manifests, and what outlives a manifest."""

from collections.abc import Iterator

from ophooks.base.problems import listed
from ophooks.commands.doctor.facts import PARENTS, WORKLOADS
from ophooks.commands.doctor.findings import Finding, note, warning
from ophooks.commands.doctor.survey import Survey, condition
from ophooks.resources import manifests
from ophooks.secrets import records, writers


def check(survey: Survey) -> Iterator[Finding]:
    for parent in survey.parents:
        if condition(parent, "Suspended").status == "True":
            is_ready = condition(parent, "Ready").status == "True"
            state = "its Secret is not updated" if is_ready else "has no Secret for this spec"
            message, remedy = f"It is suspended, and {state}.", "Remove spec.suspend to resume."
            yield (note if is_ready else warning)("suspended", message, remedy).about(parent)
    if survey.facts.knows(*PARENTS, *WORKLOADS):
        yield from _left_over(survey)


def _left_over(survey: Survey) -> Iterator[Finding]:
    # A manifest with an invalid spec has no request, and still counts.
    targets = ((one.namespace, manifests.lifecycle(one)) for one in survey.facts.in_scope(*PARENTS))
    asked = {(f"{namespace}/{target.name}", target.writer) for namespace, target in targets}
    for address, secret in survey.secrets.items():
        requests = (one for one in survey.requests.get(address, ()) if not one.target.writer)
        is_asked = any(requests) or (address, "") in asked
        if secret.namespace_owner and records.read(secret) and not (secret.owners or is_asked):
            yield note(
                "secret-kept",
                "The Secret was kept, and nothing asks for it, so it is not updated.",
                "Apply its manifest again, or delete it when it is not needed.",
            ).about(secret)
        for view in writers.views(secret):
            record = records.read(view)
            if not (record and view.writer) or (address, view.writer) in asked:
                continue
            keys = writers.own_keys(view, record)
            if keys and record.parent.partition("/")[0] in PARENTS:
                yield note(
                    "keys-kept",
                    f"{record.parent} merged {listed(keys)} into it, and no longer does.",
                    "Apply that manifest again, or remove the keys when they are not needed.",
                ).about(secret)
