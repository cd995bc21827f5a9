"""Check that Metacontroller runs, is new enough, has the memory, and exposes no Secret's data."""

import math
import re
from collections.abc import Iterator

from ophooks.base import formats
from ophooks.base.metadata_keys import LAST_APPLIED, RECORD
from ophooks.commands.diagnostics import Diagnostic
from ophooks.commands.doctor.checks import error, note, warning
from ophooks.commands.doctor.facts import ALL_PROGRAMS, CONTROLLERS, crd_fields
from ophooks.commands.doctor.programs import Program, serves_our_controllers
from ophooks.commands.doctor.survey import Survey
from ophooks.kube.secret_rules import USE_SERVER_SIDE_APPLY

_OLDEST = (4, 16)
_INSTALL = "Install Metacontroller 4.16 or later, with metacontroller/helm-values.yaml."
_LOGS_DATA_FROM_LEVEL = 5
_OFF = (None, "0", "f", "F", "false", "False", "FALSE")  # A flag that is unset, or false in Go.

_MIB = 2**20
_BASE_MIB = 100
# Memory at the start, for each byte of JSON: of Secrets, and of objects with many short fields.
# bench/engine_memory.py measures these, and docs/install.md has the figures.
_FACTORS = (6, 14)
_FACTORS_WITH_GOMEMLIMIT = (4, 8)


def check_health(survey: Survey) -> Iterator[Diagnostic]:
    if any(map(survey.facts.lacks_crd, CONTROLLERS)):
        yield error("metacontroller-missing", "Metacontroller's CRDs are not installed.", _INSTALL)
        return
    for crd in filter(None, map(survey.facts.crd, CONTROLLERS)):
        if "spec.hooks.sync.webhook.authorization" not in crd_fields(crd.raw):
            yield error(
                "metacontroller-crd-old",
                "The CRD is from before Metacontroller 4.16, and drops the hook token.",
                "Apply Metacontroller's current CRDs, which Helm does not upgrade. "
                "Then apply the install again.",
                about=crd,
            )
    engines = survey.metacontrollers
    serving = [engine for engine in engines if engine.is_running and serves_our_controllers(engine)]
    for engine in engines:
        yield _check_version(engine)
        yield from _check_memory(survey, engine)
        if not engine.is_ready:
            message = "Metacontroller has no ready pod, so no Secret is written."
            remedy = "Scale it up, or see why in its pods' Events and logs."
            yield error("metacontroller-down", message, remedy, about=engine.workload)
        if len(serving) > 1 and engine in serving:
            yield warning(
                "metacontroller-twice",
                "Several Metacontrollers serve our controllers, and may undo each other's writes.",
                "Give all but one --target-label-selector=app.kubernetes.io/part-of!=ophooks.",
                about=engine.workload,
            )
    if not engines and survey.facts.knows(*ALL_PROGRAMS):
        yield warning(
            "metacontroller-not-found",
            "No StatefulSet or Deployment runs a Metacontroller for our controllers, so its "
            "version and flags are not known.",
            f"Unless it runs in another way: {_INSTALL}",
        )


def _check_version(engine: Program) -> Diagnostic:
    version = re.match(r"v?([0-9]{1,9})\.([0-9]{1,9})(\.[0-9]+)?", engine.tag)
    if version is None:
        message = "The image's tag does not tell Metacontroller's version."
        remedy = "Name a version in the tag, 4.16 or later."
        return warning("metacontroller-version-unknown", message, remedy, about=engine.workload)
    if (int(version[1]), int(version[2])) < _OLDEST:
        message = f"Metacontroller {version[0]} cannot send the hook token."
        remedy = "Upgrade it and its CRDs to 4.16 or later."
        return error("metacontroller-old", message, remedy, about=engine.workload)
    return note("metacontroller-version", f"Metacontroller is {version[0]}.", about=engine.workload)


def _check_memory(survey: Survey, engine: Program) -> Iterator[Diagnostic]:
    """Compare Metacontroller's memory limit with the size of the objects that it caches."""
    from kubernetes.utils import parse_quantity  # Without the package, doctor must get to say so.

    sizes = dict(survey.facts.sizes)
    if "Secret" not in sizes or not engine.memory_limit:
        return
    if survey.controllers and survey.lacks_controller("Pod"):
        sizes.pop("Pod", None)
    secrets, others = sizes.pop("Secret") / _MIB, sum(sizes.values()) / _MIB
    is_tuned = engine.has_variable("GOMEMLIMIT")
    for_secrets, for_others = _FACTORS_WITH_GOMEMLIMIT if is_tuned else _FACTORS
    need = math.ceil(_BASE_MIB + for_secrets * secrets + for_others * others)
    limit = int(parse_quantity(engine.memory_limit)) // _MIB  # type: ignore[no-untyped-call]
    cached = "Secrets and ConfigMaps," if survey.has_reloader_component else "Secrets"
    message = (
        f"Metacontroller needs up to {need} MiB to start, for {secrets:.0f} MiB of {cached} and "
        f"{others:.0f} MiB of workloads and items. Its limit is {limit} MiB."
    )
    if need <= limit:
        yield note("metacontroller-memory", message, about=engine.workload)
        return
    remedy = f"Raise the limit above {need}Mi, or delete Secrets, such as old Helm releases."
    if not is_tuned:
        remedy += " GOMEMLIMIT, as in metacontroller/helm-values.yaml, lowers the need."
    yield warning("metacontroller-memory-low", message, remedy, about=engine.workload)


def check_exposure(survey: Survey) -> Iterator[Diagnostic]:
    """Check the two places where Metacontroller can show data: an annotation, and its log."""
    for secret in survey.secrets.values():
        copy = formats.load(secret.annotations.get(LAST_APPLIED, ""))
        if copy.get("data") and RECORD in secret.annotations:
            yield warning(
                "data-in-annotation",
                f"The data is copied into the annotation {LAST_APPLIED}, where tools that "
                "hide data still show it.",
                "The next sync removes it. If the Secret has no manifest, remove the annotation.",
                about=secret,
            )
    for engine in survey.metacontrollers:
        if engine.flag("apply-strategy") != "server-side-apply":
            yield warning(
                "default-apply-strategy",
                "Metacontroller copies a new Secret's data into an annotation for a moment, and "
                "cannot create a Secret of over 190 kB.",
                f"{USE_SERVER_SIDE_APPLY} The flag affects your other controllers too.",
                about=engine.workload,
            )
        level = engine.flag("zap-log-level") or ""
        if level.isdecimal() and int(level[:9]) >= _LOGS_DATA_FROM_LEVEL:
            message = "At this log level Metacontroller logs Secret data."
            remedy = "Set --zap-log-level to 4 or less, and rotate the values that the log holds."
            yield warning("data-in-log", message, remedy, about=engine.workload)
        if engine.flag("zap-devel") not in _OFF:
            message = "With --zap-devel, Metacontroller logs whole objects, Secrets included."
            remedy = "Remove the flag, and rotate the values that the log holds."
            yield warning("data-in-log", message, remedy, about=engine.workload)
