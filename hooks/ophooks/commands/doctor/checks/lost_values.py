"""Find pods that have a generated value which their Secret has lost."""

from collections.abc import Iterator

from ophooks.base.problems import quoted
from ophooks.commands.diagnostics import Diagnostic
from ophooks.commands.doctor.checks import error
from ophooks.commands.doctor.pod_states import lost_value_at
from ophooks.commands.doctor.survey import Survey
from ophooks.kube.objects import timestamp
from ophooks.resources.generators import LOST_VALUE_REMEDY


def check_lost_values(survey: Survey) -> Iterator[Diagnostic]:
    for secret in survey.secrets.values():
        for pod in survey.pods_reading(secret.namespace, secret.name):
            if not pod.is_terminating and (at := lost_value_at(pod, secret, survey.facts.now)):
                message = (
                    f"The Secret {quoted(secret.name)} lost a generated value, and got a new "
                    f"one at {timestamp(at)}. Its pods from before then may have the last copy."
                )
                yield error("value-lost", message, LOST_VALUE_REMEDY, about=survey.workload_of(pod))
