"""Whether a change to a Secret restarts a workload: under ophooks, and under the operator."""

from ophooks.base.metadata_keys import ITEM_NAME, ITEM_PATH
from ophooks.base.problems import Problem
from ophooks.commands.doctor import controllers
from ophooks.commands.doctor.programs import Program
from ophooks.commands.doctor.survey import Survey, is_by_operator
from ophooks.kube import workloads
from ophooks.kube.workloads import Workload
from ophooks.restart import following
from ophooks.secrets import writers


def fed_secrets(survey: Survey, workload: Workload) -> list[str]:
    """Return the addresses of the workload's Secrets that ophooks writes, or would."""

    def is_fed(address: str) -> bool:
        secret = survey.secrets.get(address)
        is_marked = secret and (writers.records_of(secret) or ITEM_PATH in secret.annotations)
        return address in survey.requests or bool(is_marked)

    return list(filter(is_fed, survey.used_by(workload)))


def under_ophooks(survey: Survey, workload: Workload, address: str) -> bool:
    """Whether ophooks restarts it. Before the install, the operator's AUTO_RESTART stands in."""
    programs = [survey.service] if survey.service else survey.operators
    return workload.traits.restarts and _is_on(survey, workload, address, programs)


def has_reloader_component(survey: Survey, workload: Workload) -> bool:
    """Whether ophooks serves this workload's annotations for Reloader."""
    controller = survey.controllers.get(workload.traits.decorator)
    is_on = controller is not None and controllers.serves_reloader(controller)
    return is_on and survey.is_served(workload.namespace)


def under_operator(survey: Survey, workload: Workload, address: str) -> bool:
    """Whether the operator restarts it. That reads no switch on a pod template."""
    asked = workload.annotations.get(ITEM_NAME)
    is_used = address.partition("/")[2] in (*workloads.secrets_read_by(workload.pod_spec), asked)
    programs = survey.operators or ([survey.service] if survey.service else [])
    is_on = _is_on(survey, workload, address, programs, places=1)
    return workload.kind == "Deployment" and is_used and is_on


def operators_secrets(survey: Survey, workload: Workload) -> list[str]:
    used = (survey.secrets.get(address) for address in survey.used_by(workload))
    return [secret.address for secret in used if secret and is_by_operator(secret)]


def _is_on(
    survey: Survey,
    workload: Workload,
    address: str,
    programs: list[Program],
    places: int | None = None,
) -> bool:
    namespace = survey.namespaces.get(workload.namespace)
    default = any(program.switch("AUTO_RESTART") for program in programs)
    defaults = following.RestartDefaults(namespace.annotations if namespace else {}, default)
    try:
        return following.is_switched_on(workload, survey.secrets.get(address), defaults, places)
    except Problem:
        return False  # An invalid switch counts as false.
