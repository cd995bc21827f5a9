"""Our controllers and the service behind them."""

from collections.abc import Iterator

from ophooks.commands.doctor import hook_failures
from ophooks.commands.doctor.facts import CONTROLLERS, CUSTOM_KINDS, everywhere, resource_name
from ophooks.commands.doctor.findings import Finding, error, warning
from ophooks.commands.doctor.hook_failures import Cause
from ophooks.commands.doctor.survey import Survey
from ophooks.kube.objects import Resource

# The controller for bare Pods may be left out, and all others are opt-in.
_REQUIRED = {
    "ophooks-items": "no OnePasswordItem is served",
    "ophooks-workloads": "no Deployment, StatefulSet or DaemonSet is served",
    "ophooks-jobs": "no CronJob, Job or ReplicaSet is served",
    "ophooks-merges": "merged keys are rotated and repaired late",
    "ophooks-pushes": "no Secret is pushed to 1Password",
    "ophooks-secrets": "no plain Secret is filled",
    "ophooks-watch": "a rotation waits for POLLING_INTERVAL",
}
_RETRY = "Metacontroller tries again within 17 minutes, or at once when it is restarted."


def check_controllers(survey: Survey) -> Iterator[Finding]:
    if survey.facts.knows(*CONTROLLERS):
        if not survey.controllers:
            remedy = "Follow the install steps of the README."
            yield error("not-installed", "ophooks is not installed: it has no controller.", remedy)
            return
        for name in _REQUIRED.keys() - survey.controllers.keys():
            message = f"The controller {name} is missing, so {_REQUIRED[name]}."
            yield error("controller-missing", message, "Apply the install again.")
    for controller in survey.controllers.values():
        if failure := _start_failure(survey, controller):
            why, remedy = failure
            message = f"The controller did not start: {why}."
            yield error("controller-failed", message, f"{remedy} {_RETRY}").about(controller)


def check_service(survey: Survey) -> Iterator[Finding]:
    if survey.service and not survey.service.is_ready:
        yield error(
            "service-down",
            "ophooks has no ready pod. The Secrets stay, and are not updated.",
            "See its pods' Events and logs. They need the image and the tokens' Secrets.",
        ).about(survey.service.workload)
    if survey.controllers and not survey.service and survey.facts.knows(everywhere("Deployment")):
        yield warning(
            "service-not-found",
            "No Deployment has a container named ophooks, so its settings are not known.",
            "Apply the install again, unless the service runs in another way.",
        )
    ready_since = survey.service.available_since if survey.service else None
    for event, cause in hook_failures.current(survey):
        if cause is Cause.NO_ANSWER:
            # Every install begins with calls to pods that are still starting.
            may_be_over = ready_since is not None and event.time <= ready_since
            since = " The pods have become ready since." if may_be_over else ""
            yield (warning if may_be_over else error)(
                "hook-unreachable",
                f"Metacontroller got no answer from a hook {hook_failures.LATELY}.{since}",
                "Check that the pods are ready, and that the NetworkPolicy admits "
                "Metacontroller's namespace.",
            ).about(event.subject)
        elif cause is not Cause.TOKEN:
            yield warning(
                "sync-failed",
                f"A sync failed {hook_failures.LATELY}: {cause.value}.",
                "Read the SyncError Event with `kubectl describe`.",
            ).about(event.subject)


def _start_failure(survey: Survey, controller: Resource) -> tuple[str, str] | None:
    # For a CompositeController whose CRD is missing, Metacontroller sends no Event.
    for kind in CUSTOM_KINDS:
        if survey.lacks_crd(kind) and controller in survey.controllers_of(kind):
            remedy = "Install it, or disable its component in the chart or your overlay."
            return f"the CRD {resource_name(kind)} is missing", remedy
    about = survey.events_about(controller)
    attempts = [event for event in about if event.reason == "Started" or event.is_warning]
    if not attempts or attempts[-1].reason == "Started":
        return None
    return hook_failures.at_start(attempts[-1])
