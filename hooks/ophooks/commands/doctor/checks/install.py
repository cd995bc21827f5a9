"""Check the install: Kubernetes, our CRDs and controllers, the service, and the hook token.

Metacontroller's Events give the cause of a failure only as text, so this module matches on that
text. It never shows the text, which can quote a Secret.
"""

import re
from collections.abc import Iterator
from datetime import timedelta
from enum import Enum

from ophooks import version
from ophooks.base.problems import listed, quoted
from ophooks.commands.diagnostics import Diagnostic
from ophooks.commands.doctor import facts, programs
from ophooks.commands.doctor.checks import error, note, warning
from ophooks.commands.doctor.facts import ClusterEvent, crd_fields
from ophooks.commands.doctor.survey import Survey
from ophooks.kube.objects import Resource, Secret
from ophooks.resources import crds, kinds
from ophooks.settings import STRONG_TOKEN_LENGTH

# The CRDs' validation rules use optionalOldSelf, which is on by default from this version.
_OLDEST_KUBERNETES = (1, 30)
# The controller for bare Pods may be left out, and all others are opt-in.
_REQUIRED_CONTROLLERS = {
    "ophooks-items": "no OnePasswordItem is served",
    "ophooks-workloads": "no Deployment, StatefulSet or DaemonSet is served",
    "ophooks-jobs": "no CronJob, Job or ReplicaSet is served",
    "ophooks-merges": "merged keys are rotated and repaired late",
    "ophooks-pushes": "no Secret is pushed to 1Password",
    "ophooks-secrets": "no plain Secret is filled",
    "ophooks-watch": "a rotation waits for POLLING_INTERVAL",
}
# Metacontroller repeats the Event of a lasting failure only every five minutes.
_RECENT = timedelta(minutes=6)
_LATELY = "in the last six minutes"
_APPLY_CRD = (
    "Apply the install's CRD over it. Never delete a CRD: that deletes its objects and their "
    "Secrets."
)
_RETRY = "Metacontroller tries again within 17 minutes, or at once when it is restarted."
_NEW_TOKEN = "the output of `openssl rand -hex 32`"


class _SyncFailure(Enum):
    TOKEN = "the hook refused the token"
    NO_ANSWER = "the hook did not answer"
    HOOK_ERROR = "the hook answered with an error"
    WRITE = "Metacontroller could not write the result"


def check_kubernetes(survey: Survey) -> Iterator[Diagnostic]:
    match = re.match(r"v([0-9]{1,9})\.([0-9]{1,9})", survey.facts.version)
    if match and (int(match[1]), int(match[2])) < _OLDEST_KUBERNETES:
        message = f"Kubernetes {match[0]} lacks validation rules that the CRDs use."
        yield error("kubernetes-old", message, "Upgrade the cluster to 1.30 or later.")


def check_crds(survey: Survey) -> Iterator[Diagnostic]:
    if survey.lacks_crd(facts.ITEM):
        message = "There is no CRD for OnePasswordItem."
        yield (error if survey.is_installed else note)("crd-missing", message, "Apply the install.")
    for kind in kinds.ALL:
        crd = survey.crd(kind.name)
        if crd and (kind.name not in facts.GENERATORS or survey.controllers_of(kind.name)):
            yield from _check_crd(survey, kind, crd)


def _check_crd(survey: Survey, kind: kinds.Kind, crd: Resource) -> Iterator[Diagnostic]:
    if crd.is_terminating:
        message = "The CRD is being deleted, and with it its objects and their Secrets."
        remedy = (
            "Back up the Secrets that are left. Once the CRD is gone, apply it and the objects."
        )
        yield error("crd-terminating", message, remedy, about=crd)
    fields = crd_fields(crd.raw)
    if "status.observedGeneration" not in fields:
        message = "The CRD is another operator's, and drops fields of our spec and status."
        yield (error if survey.is_installed else note)(
            "crd-foreign", message, _APPLY_CRD, about=crd
        )
        return
    # Release 0.1.0 is the only one whose CRDs have no label.
    release = crd.labels.get(version.LABEL, "0.1.0")
    if survey.service and survey.service.version not in ("", release):
        message = f"The CRD is of ophooks {release}, and the service is {survey.service.version}."
        remedy = "Apply the CRDs and the image of one release."
        yield warning("crd-version", message, remedy, about=crd)
    ours = crds.crd(kind)
    if missing := crd_fields(ours) - fields:
        message = f"The CRD is older than this command, and drops {listed(sorted(missing))}."
        yield warning("crd-outdated", message, _APPLY_CRD, about=crd)
    if missing := ours["metadata"]["annotations"].keys() - crd.annotations.keys():
        message = f"A deployment tool could prune the CRD. It lacks {listed(sorted(missing))}."
        yield warning("crd-unprotected", message, _APPLY_CRD, about=crd)


def check_controllers(survey: Survey) -> Iterator[Diagnostic]:
    if survey.facts.knows(*facts.CONTROLLERS):
        if not survey.controllers:
            remedy = "Follow the install steps of the README."
            yield error("not-installed", "ophooks is not installed: it has no controller.", remedy)
            return
        for name in _REQUIRED_CONTROLLERS.keys() - survey.controllers.keys():
            message = f"The controller {name} is missing, so {_REQUIRED_CONTROLLERS[name]}."
            yield error("controller-missing", message, "Apply the install again.")
    for controller in survey.controllers.values():
        if failure := _start_failure(survey, controller):
            why, remedy = failure
            message = f"The controller did not start: {why}."
            yield error("controller-failed", message, f"{remedy} {_RETRY}", about=controller)


def _start_failure(survey: Survey, controller: Resource) -> tuple[str, str] | None:
    """Return why a controller did not start, and the remedy."""
    # For a CompositeController whose CRD is missing, Metacontroller sends no Event.
    for kind in facts.CUSTOM_KINDS:
        if survey.lacks_crd(kind) and controller in survey.controllers_of(kind):
            remedy = "Install it, or disable its component in the chart or your overlay."
            return f"the CRD {facts.resource_name(kind)} is missing", remedy
    events = survey.events_about(controller)
    attempts = [event for event in events if event.reason == "Started" or event.is_warning]
    if not attempts or attempts[-1].reason == "Started":
        return None
    if "authorization secret" in attempts[-1].message:
        return "its hook token cannot be read", "Create the token's Secret and key."
    if "can't find" in attempts[-1].message:
        return "a kind that it serves is not installed", "Install that kind's CRD."
    return "Metacontroller refuses it", "Read its Event with `kubectl describe`."


def check_service(survey: Survey) -> Iterator[Diagnostic]:
    service = survey.service
    if service and not service.is_ready:
        message = "ophooks has no ready pod. The Secrets stay, and are not updated."
        remedy = "See its pods' Events and logs. They need the image and the tokens' Secrets."
        yield error("service-down", message, remedy, about=service.workload)
    if survey.controllers and not service and survey.facts.knows(facts.ALL_DEPLOYMENTS):
        message = "No Deployment has a container named ophooks, so its settings are not known."
        remedy = "Apply the install again, unless the service runs in another way."
        yield warning("service-not-found", message, remedy)
    ready_since = service.available_since if service else None
    for event, failure in _recent_sync_failures(survey):
        if failure is _SyncFailure.NO_ANSWER:
            # Every install begins with calls to pods that are still starting.
            may_be_over = ready_since is not None and event.time <= ready_since
            since = " The pods have become ready since." if may_be_over else ""
            yield (warning if may_be_over else error)(
                "hook-unreachable",
                f"Metacontroller got no answer from a hook {_LATELY}.{since}",
                "Check that the pods are ready, and that the NetworkPolicy admits "
                "Metacontroller's namespace.",
                about=event.subject,
            )
        elif failure is not _SyncFailure.TOKEN:
            message = f"A sync failed {_LATELY}: {failure.value}."
            remedy = "Read the SyncError Event with `kubectl describe`."
            yield warning("sync-failed", message, remedy, about=event.subject)


def check_hook_token(survey: Survey) -> Iterator[Diagnostic]:
    for controller in survey.controllers.values():
        for key in programs.token_keys(controller):
            if key is None:
                message = "A hook of the controller has no authorization, so its calls are refused."
                remedy = "With the CRDs of Metacontroller 4.16 or later, apply the install again."
                yield error("token-not-sent", message, remedy, about=controller)
            elif (address := f"{key.namespace}/{key.name}") in survey.facts.hook_tokens:
                yield from _check_token(key, survey.facts.hook_tokens[address])
    for event, failure in _recent_sync_failures(survey):
        if failure is _SyncFailure.TOKEN:
            yield error(
                "token-refused",
                f"The hooks refused Metacontroller's token (401) {_LATELY}.",
                "Restart Metacontroller, which reads the token only when it starts. If that does "
                "not help, check that the service mounts the Secret that the controllers name.",
                about=event.subject,
            )


def _check_token(key: programs.TokenKey, secret: Secret | None) -> Iterator[Diagnostic]:
    where = f"the key {quoted(key.key)} of the Secret {key.namespace}/{key.name}"
    token = secret.data.get(key.key, b"").strip() if secret else b""
    store = f"Store {_NEW_TOKEN} there, and restart Metacontroller."
    if not token:
        yield error("token-missing", f"There is no hook token in {where}.", store)
    elif not (token.isascii() and token.decode().isprintable()):
        yield error("token-malformed", f"The token in {where} is not one line of ASCII.", store)
    elif len(token) < STRONG_TOKEN_LENGTH:
        message = f"The token in {where} is shorter than {STRONG_TOKEN_LENGTH} characters."
        remedy = f"Change it to {_NEW_TOKEN}, by the steps in docs/security.md."
        yield warning("token-weak", message, remedy)


def _recent_sync_failures(survey: Survey) -> list[tuple[ClusterEvent, _SyncFailure]]:
    """Return the latest failure of each parent of ours, unless Metacontroller started since."""
    # The watch's controller starts when Metacontroller does, which then reads the token afresh.
    watch = survey.controllers.get("ophooks-watch")
    watch_events = survey.events_about(watch) if watch else []
    starts = [event.time for event in watch_events if event.reason == "Started"]
    since = max([survey.facts.now - _RECENT, *starts])
    ours = {uid for uid, asks in survey.asks.items() if asks.requests}
    ours |= {parent.uid for parent in (*survey.parents, *survey.unclaimed)}
    latest: dict[str, ClusterEvent] = {}
    for event in survey.events:
        is_watch = (event.subject.kind, event.subject.name) == ("ClusterRole", "ophooks")
        is_ours = is_watch or event.subject_uid in ours
        is_failure = (event.source, event.reason) == (facts.FROM_METACONTROLLER, "SyncError")
        # A write that only lost to another one is settled by the next sync.
        is_race = re.search("the object has been modified|already exists", event.message)
        if is_ours and is_failure and event.time > since and not is_race:
            latest[event.subject_uid] = event
    return [(event, _classify(event.message)) for event in latest.values()]


def _classify(message: str) -> _SyncFailure:
    if status := re.search(r"unsupported status code: ([0-9]+)", message):
        return _SyncFailure.TOKEN if status[1] == "401" else _SyncFailure.HOOK_ERROR
    return _SyncFailure.NO_ANSWER if "http error:" in message else _SyncFailure.WRITE
