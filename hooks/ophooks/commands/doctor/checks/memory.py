"""Whether Metacontroller's memory limit holds the objects that it caches.

The factors are measured by bench/engine_memory.py, and docs/install.md has the figures.
"""

import math
from collections.abc import Iterator

from kubernetes.utils import parse_quantity

from ophooks.commands.doctor import controllers
from ophooks.commands.doctor.facts import CONTROLLERS
from ophooks.commands.doctor.findings import Finding, note, warning
from ophooks.commands.doctor.programs import Program
from ophooks.commands.doctor.survey import Survey

_MIB = 2**20
_BASE_MIB = 100
# Memory at the start, for each byte of JSON: of Secrets, and of objects with many short fields.
_FACTORS = (6, 14)
_FACTORS_WITH_GOMEMLIMIT = (4, 8)


def judge(survey: Survey, engine: Program) -> Iterator[Finding]:
    sizes = dict(survey.facts.sizes)
    if "Secret" not in sizes or not engine.memory_limit:
        return
    if survey.facts.knows(*CONTROLLERS) and survey.controllers and not survey.controllers_of("Pod"):
        sizes.pop("Pod", None)
    secrets, others = sizes.pop("Secret") / _MIB, sum(sizes.values()) / _MIB
    is_tuned = engine.has_variable("GOMEMLIMIT")
    for_secrets, for_others = _FACTORS_WITH_GOMEMLIMIT if is_tuned else _FACTORS
    need = math.ceil(_BASE_MIB + for_secrets * secrets + for_others * others)
    limit = int(parse_quantity(engine.memory_limit)) // _MIB  # type: ignore[no-untyped-call]
    is_on = any(map(controllers.serves_reloader, survey.controllers.values()))
    message = (
        f"Metacontroller needs up to {need} MiB to start, for {secrets:.0f} MiB of "
        f"{'Secrets and ConfigMaps,' if is_on else 'Secrets'} and "
        f"{others:.0f} MiB of workloads and items. Its limit is {limit} MiB."
    )
    if need <= limit:
        yield note("metacontroller-memory", message)
        return
    remedy = f"Raise the limit above {need}Mi, or delete Secrets, such as old Helm releases."
    if not is_tuned:
        remedy += " GOMEMLIMIT, as in metacontroller/helm-values.yaml, lowers the need."
    yield warning("metacontroller-memory-low", message, remedy)
