"""Check the install: Kubernetes, our CRDs and controllers, the service, and the hook token.

Metacontroller's Events give the cause of a failure only as text, so this module matches on that
text. It never shows the text, which can quote a Secret.
"""

import re
from collections.abc import Iterator
from datetime import timedelta

from ophooks import version
from ophooks.base.problems import listed, quoted
from ophooks.commands.diagnostics import Diagnostic
from ophooks.commands.doctor import facts, programs
from ophooks.commands.doctor.checks import error, note, warning
from ophooks.commands.doctor.facts import ClusterEvent, crd_fields
from ophooks.commands.doctor.survey import Survey
from ophooks.kube.objects import Resource, Secret
from ophooks.resources import crds, kinds
from ophooks.resources.requests import Condition
from ophooks.restart import times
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
    "ophooks-push-manifests": "no OnePasswordPush is served",
    "ophooks-secrets": "no plain Secret is filled",
    "ophooks-watch": "a rotation waits for POLLING_INTERVAL",
}
# After this many Events about an object, Metacontroller sends one only every five minutes.
_EVENT_BURST = 25
_RECENT = timedelta(minutes=6)
_LATELY = "in the last six minutes"
_LONGEST_SYNC = timedelta(seconds=30)  # The hooks' timeouts, and some more.
_ROUTING_DELAY = timedelta(seconds=2)  # From a pod's readiness until the Service leads to it.
_DISCOVERY = timedelta(minutes=2)  # Metacontroller's discovery interval, and its next retry.
_UNKNOWN_KIND = "a kind that it serves is not installed"
_APPLY_CRD = (
    "Apply the install's CRD over it. Never delete a CRD: that deletes its objects and their "
    "Secrets."
)
_RETRY = "Metacontroller tries again within 17 minutes, or at once when it is restarted."
_WRITE_FAILED = "Metacontroller could not write the result"
_CREATE_SECRETS = "Run `ophooks create-secrets`, which makes the Secrets that are missing."
_NEW_TOKEN = "the output of `openssl rand -hex 32`"


def check_kubernetes(survey: Survey) -> Iterator[Diagnostic]:
    match = re.match(r"v([0-9]{1,9})\.([0-9]{1,9})", survey.facts.version)
    if match and (int(match[1]), int(match[2])) < _OLDEST_KUBERNETES:
        message = f"Kubernetes {match[0]} lacks validation rules that the CRDs use."
        yield error("kubernetes-old", message, "Upgrade the cluster to 1.30 or later.")


def check_crds(survey: Survey) -> Iterator[Diagnostic]:
    if survey.facts.lacks_crd(facts.ITEM):
        message = "There is no CRD for OnePasswordItem."
        yield (error if survey.is_installed else note)("crd-missing", message, "Apply the install.")
    for kind in (*kinds.ALL, kinds.PUSH):
        crd = survey.facts.crd(kind.name)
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
        if programs.calls_in_plain_text(controller):
            message = "It calls the hooks over plain HTTP, which shows values and the hook token."
            remedy = "Apply the install again. Since 0.3.0, the service answers only over TLS."
            yield error("hook-plain-http", message, remedy, about=controller)
        if failure := _start_failure(survey, controller):
            why, remedy = failure
            if why == _UNKNOWN_KIND and _has_new_crd(survey, controller):
                message = "The controller starts once Metacontroller has discovered its new CRD."
                yield note("controller-starting", message, about=controller)
                continue
            message = f"The controller did not start: {why}."
            yield error("controller-failed", message, f"{remedy} {_RETRY}", about=controller)


def _has_new_crd(survey: Survey, controller: Resource) -> bool:
    served = programs.parent_resources(controller)
    needed = (crd for crd in survey.facts.anywhere(facts.CRD) if crd.name in served)
    return any(survey.facts.now - times.created(crd) < _DISCOVERY for crd in needed)


def _start_failure(survey: Survey, controller: Resource) -> tuple[str, str] | None:
    """Return why a controller did not start, and the remedy."""
    # For a CompositeController whose CRD is missing, Metacontroller sends no Event.
    for kind in facts.CUSTOM_KINDS:
        if survey.facts.lacks_crd(kind) and controller in survey.controllers_of(kind):
            remedy = "Install it, or disable its component in the chart or your overlay."
            return f"the CRD {facts.resource_name(kind)} is missing", remedy
    events = survey.events_about(controller)
    attempts = [event for event in events if event.reason == "Started" or event.is_warning]
    if not attempts or attempts[-1].reason == "Started":
        return None
    if "authorization secret" in attempts[-1].message:
        return "its hook token cannot be read", _CREATE_SECRETS
    if "caBundle" in attempts[-1].message:
        return "its CA certificate cannot be read", _CREATE_SECRETS
    if "can't find" in attempts[-1].message:
        return _UNKNOWN_KIND, "Install that kind's CRD."
    return "Metacontroller refuses it", "Read its Event with `kubectl describe`."


def check_service(survey: Survey) -> Iterator[Diagnostic]:
    service = survey.service
    if service and not service.is_ready:
        message = "ophooks has no ready pod. The Secrets stay, and are not updated."
        remedy = "See its pods' Events and logs. They need the image and the tokens' Secrets."
        yield error("service-down", message, remedy, about=service.workload)
    if service and (service.setting("OP_CONNECT_HOST") or "").startswith("http://"):
        message = "ophooks calls Connect over plain HTTP, which shows values and its token."
        remedy = "Unless a mesh encrypts that, use https. See docs/security.md."
        yield note("connect-plain-http", message, remedy, about=service.workload)
    if survey.controllers and not service and survey.facts.knows(facts.ALL_DEPLOYMENTS):
        message = "No Deployment has a container named ophooks, so its settings are not known."
        remedy = (
            "Apply the install again, unless the service runs in another way. If you deleted "
            "its namespace to remove it, follow docs/how-to/uninstall.md."
        )
        yield warning("service-not-found", message, remedy)
    yield from (failure for failure in _sync_failures(survey) if failure.code != "token-refused")


def check_hook_token(survey: Survey) -> Iterator[Diagnostic]:
    for controller in survey.controllers.values():
        for namespace, name, key in programs.token_keys(controller):
            if not name:
                message = "A hook of the controller has no authorization, so its calls are refused."
                remedy = "With the CRDs of Metacontroller 4.16 or later, apply the install again."
                yield error("token-not-sent", message, remedy, about=controller)
            elif (address := f"{namespace}/{name}") in survey.facts.hook_tokens:
                yield from _check_token(address, key, survey.facts.hook_tokens[address])
    yield from (failure for failure in _sync_failures(survey) if failure.code == "token-refused")


def _check_token(address: str, key: str, secret: Secret | None) -> Iterator[Diagnostic]:
    where = f"the key {quoted(key)} of the Secret {address}"
    token = secret.data.get(key, b"").strip() if secret else b""
    store = f"Store {_NEW_TOKEN} there, and restart Metacontroller."
    if not token:
        yield error(
            "token-missing",
            f"There is no hook token in {where}.",
            store if secret else _CREATE_SECRETS,
        )
    elif not (token.isascii() and token.decode().isprintable()):
        yield error("token-malformed", f"The token in {where} is not one line of ASCII.", store)
    elif len(token) < STRONG_TOKEN_LENGTH:
        message = f"The token in {where} is shorter than {STRONG_TOKEN_LENGTH} characters."
        remedy = f"Change it to {_NEW_TOKEN}, by the steps in docs/security.md."
        yield warning("token-weak", message, remedy)


def _sync_failures(survey: Survey) -> list[Diagnostic]:
    """Return the latest failure of each parent of ours, unless it has passed."""
    # The watch's controller starts when Metacontroller does, which then reads the token afresh.
    watch = survey.controllers.get("ophooks-watch")
    watch_events = survey.events_about(watch) if watch else []
    starts = [event.time for event in watch_events if event.reason == "Started"]
    since = max([survey.facts.now - _RECENT, *starts])
    ours = {uid for uid, asks in survey.asks.items() if asks.requests}
    ours |= {parent.uid for parent in (*survey.parents, *survey.unclaimed)}
    # An install syncs our Deployment too, which has Events left when the watch has used up its own.
    ours |= {survey.service.workload.uid} if survey.service else set()
    latest: dict[str, ClusterEvent] = {}
    for event in survey.events:
        is_ours = _is_about_watch(event) or event.subject.uid in ours
        is_failure = (event.source, event.reason) == ("metacontroller", "SyncError")
        # A write that only lost to another one is settled by the next sync.
        is_race = re.search("the object has been modified|already exists", event.message)
        if is_ours and is_failure and event.time > since and not is_race:
            latest[event.subject.uid] = event
    return [
        _describe_failure(event)
        for event in latest.values()
        if not (_was_while_starting(survey, event) or _was_retried_with_success(survey, event))
    ]


def _is_about_watch(event: ClusterEvent) -> bool:
    return (event.subject.kind, event.subject.name) == ("ClusterRole", "ophooks")


def _was_retried_with_success(survey: Survey, failure: ClusterEvent) -> bool:
    """Whether the retry of an object's latest failure is overdue. Only a success has no Event."""
    about = survey.events_about(failure.subject)
    count = sum(event.count for event in about if event.source == "metacontroller")
    bursts = (engine.flag("events-burst") or "" for engine in survey.metacontrollers)
    if count >= min((int(text) for text in bursts if text.isdecimal()), default=_EVENT_BURST):
        return False
    # Metacontroller doubles its wait from 5 ms, and calls the watch every two seconds.
    wait = timedelta(seconds=2 if _is_about_watch(failure) else 0.005 * 2 ** min(count - 1, 18))
    return failure.time + wait + _LONGEST_SYNC < survey.facts.now


def _was_while_starting(survey: Survey, failure: ClusterEvent) -> bool:
    """Whether a call got no answer before the pods became ready. A TLS error was an answer."""
    ready = facts.condition(survey.service.workload, "Available") if survey.service else Condition()
    since = ready.changed_at if ready.status == "True" else None
    is_unanswered = "http error:" in failure.message and "tls:" not in failure.message
    return bool(since and is_unanswered and failure.time < since + _ROUTING_DELAY)


def _describe_failure(event: ClusterEvent) -> Diagnostic:
    status = re.search(r"unsupported status code: ([0-9]+)", event.message)
    if status and status[1] == "401":
        return error(
            "token-refused",
            f"The hooks refused Metacontroller's token (401) {_LATELY}.",
            "Restart Metacontroller, which reads the token only when it starts. If that does "
            "not help, check that the service mounts the Secret that the controllers name.",
            about=event.subject,
        )
    if status or "http error:" not in event.message:
        cause = "the hook answered with an error" if status else _WRITE_FAILED
        message = f"A sync failed {_LATELY}: {cause}."
        remedy = "Read the SyncError Event with `kubectl describe`."
        return warning("sync-failed", message, remedy, about=event.subject)
    message = f"Metacontroller got no answer from a hook {_LATELY}."
    remedy = (
        "Check that the pods are ready, and that the NetworkPolicy admits "
        "Metacontroller's namespace."
    )
    if "x509:" in event.message:
        remedy = "It distrusts the certificate. Restart it, since it reads the CA when it starts."
    return error("hook-unreachable", message, remedy, about=event.subject)
