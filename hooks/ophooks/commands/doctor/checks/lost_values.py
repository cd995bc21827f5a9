"""Find pods that have a generated value which their Secret has lost."""

from collections.abc import Iterator

from ophooks.base.problems import quoted
from ophooks.commands.diagnostics import Diagnostic
from ophooks.commands.doctor.checks import error
from ophooks.commands.doctor.checks.workloads import first_starts
from ophooks.commands.doctor.survey import Survey
from ophooks.kube import workloads
from ophooks.kube.objects import timestamp
from ophooks.resources.generators import LOST_VALUE_REMEDY
from ophooks.secrets import records


def check_lost_values(survey: Survey) -> Iterator[Diagnostic]:
    starts = first_starts(survey)
    for workload in (workload for workload in survey.live_workloads if workload.uid in starts):
        for name, keys in workloads.secrets_read_by(workload.pod_spec).items():
            secret = survey.secrets.get(f"{workload.namespace}/{name}")
            if secret and (at := records.replaced_at(secret, keys)) and starts[workload.uid] <= at:
                message = (
                    f"The Secret {quoted(name)} lost a generated value, and got a new one at "
                    f"{timestamp(at)}. Its pods from before then may have the last copy."
                )
                yield error("value-lost", message, LOST_VALUE_REMEDY, about=workload)
