"""Check that the service runs, and that Metacontroller's calls reach it with the hook token.

Metacontroller's Events give the cause of a failure only as text, so this module matches on that
text. It never shows the text, which can quote a Secret.
"""

import re
from datetime import timedelta

from ophooks.base.problems import quoted
from ophooks.commands.doctor import facts
from ophooks.commands.doctor.checks import REINSTALL, Findings, error, note, warning
from ophooks.commands.doctor.checks.install import CREATE_SECRETS
from ophooks.commands.doctor.facts import ClusterEvent
from ophooks.commands.doctor.survey import Survey
from ophooks.settings import STRONG_TOKEN_LENGTH

# After this many Events about an object, Metacontroller sends one only every five minutes.
_EVENT_BURST = 25
_RECENT, _LATELY = timedelta(minutes=6), "in the last six minutes"
_LONGEST_SYNC = timedelta(seconds=30)  # The hooks' timeouts, and some more.
_ROUTING_DELAY = timedelta(seconds=2)  # From a pod's readiness until the Service leads to it.
_REFUSED = "unsupported status code: 401"
_NEW_TOKEN = "the output of `openssl rand -hex 32`"


def check_service(survey: Survey) -> Findings:
    service = survey.service
    if service and not service.is_ready:
        message = "ophooks has no ready pod. The Secrets stay, and are not updated."
        remedy = "See its pods' Events and logs. They need the image and the tokens' Secrets."
        yield error("service-down", service, message, remedy)
    if service and (service.setting("OP_CONNECT_HOST") or "").startswith("http://"):
        message = "ophooks calls Connect over plain HTTP, which shows values and its token."
        remedy = "Unless a mesh encrypts that, use https. See docs/security.md."
        yield note("connect-plain-http", service, message, remedy)
    if survey.controllers and not service and survey.knows(facts.ALL_DEPLOYMENTS):
        message = "No Deployment has a container named ophooks, so its settings are not known."
        remedy = f"{REINSTALL} To remove ophooks instead, follow docs/how-to/uninstall.md."
        yield warning("service-not-found", None, message, remedy)
    for event in _sync_failures(survey):
        has_answered = "unsupported status code: " in event.message
        if not has_answered and "http error:" in event.message:
            message = f"Metacontroller got no answer from a hook {_LATELY}."
            remedy = "Check that the pods are ready, and the NetworkPolicy admits Metacontroller."
            if "x509:" in event.message:
                remedy = "It distrusts the certificate. Restart it, so that it reads the CA again."
            yield error("hook-unreachable", event.subject, message, remedy)
        elif _REFUSED not in event.message:
            cause = "the hook gave an error" if has_answered else "its result could not be written"
            message = f"A sync failed {_LATELY}: {cause}."
            remedy = "Read the SyncError Event with `kubectl describe`."
            yield warning("sync-failed", event.subject, message, remedy)


def check_hook_token(survey: Survey) -> Findings:
    for controller in survey.controllers.values():
        for namespace, name, key in controller.token_keys():
            if not name:
                message = "A hook of the controller has no authorization, so its calls are refused."
                remedy = "With the CRDs of Metacontroller 4.16 or later, apply the install again."
                yield error("token-not-sent", controller, message, remedy)
            elif f"{namespace}/{name}" in survey.hook_tokens:
                yield from _check_token(survey, f"{namespace}/{name}", key)
    for event in _sync_failures(survey):
        if _REFUSED in event.message:
            message = f"The hooks refused Metacontroller's token (401) {_LATELY}."
            remedy = "Restart Metacontroller, so that it reads the token again. If that does not "
            remedy += "help, check that the service mounts the Secret that the controllers name."
            yield error("token-refused", event.subject, message, remedy)


def _check_token(survey: Survey, address: str, key: str) -> Findings:
    secret, where = survey.hook_tokens[address], f"the key {quoted(key)} of the Secret {address}"
    token = secret.data.get(key, b"").strip() if secret else b""
    store = f"Store {_NEW_TOKEN} there, and restart Metacontroller." if secret else CREATE_SECRETS
    if not token:
        yield error("token-missing", None, f"There is no hook token in {where}.", store)
    elif not (token.isascii() and token.decode().isprintable()):
        message = f"The token in {where} is not one line of ASCII."
        yield error("token-malformed", None, message, store)
    elif len(token) < STRONG_TOKEN_LENGTH:
        message = f"The token in {where} is shorter than {STRONG_TOKEN_LENGTH} characters."
        remedy = f"Change it to {_NEW_TOKEN}, by the steps in docs/security.md."
        yield warning("token-weak", None, message, remedy)


def _sync_failures(survey: Survey) -> list[ClusterEvent]:
    """Return the latest failure of each parent of ours, unless it has passed."""
    # The watch's controller starts when Metacontroller does, which then reads the token afresh.
    watch = survey.controllers.get("ophooks-watch")
    watch_events = survey.events.get(watch.uid, []) if watch else []
    starts = [event.time for event in watch_events if event.reason == "Started"]
    since = max([survey.now - _RECENT, *starts])
    ours = {uid for uid, asks in survey.asks.items() if asks.requests}
    # An install syncs our Deployment too, which has Events left when the watch has used up its own.
    ours |= {each.uid for each in (*survey.parents, *survey.unclaimed, survey.service) if each}
    latest = {
        uid: event
        for uid, events in survey.events.items()
        for event in events
        if (event.source, event.reason) == ("metacontroller", "SyncError") and event.time > since
        if uid in ours or event.subject.reference == "ClusterRole/ophooks"
        # A write that only lost to another one is settled by the next sync.
        if not re.search("the object has been modified|already exists", event.message)
    }
    return [event for event in latest.values() if not _has_passed(survey, event)]


def _has_passed(survey: Survey, failure: ClusterEvent) -> bool:
    """Whether a call came before the pods were ready, or its retry has succeeded.

    Only a success has no Event, so a retry that is overdue was one.
    """
    # A TLS error was an answer.
    if survey.service and "http error:" in failure.message and "tls:" not in failure.message:
        ready = facts.condition(survey.service, "Available")
        since = ready.changed_at if ready.status == "True" else None
        if since and failure.time < since + _ROUTING_DELAY:
            return True
    about = survey.events[failure.subject.uid]
    count = sum(event.count for event in about if event.source == "metacontroller")
    bursts = (engine.flag("events-burst") or "" for engine in survey.metacontrollers)
    burst = min((int(text) for text in bursts if text.isdecimal()), default=_EVENT_BURST)
    # Metacontroller doubles its wait from 5 ms, and calls the watch every two seconds.
    wait = 2 if failure.subject.kind == "ClusterRole" else 0.005 * 2 ** min(count - 1, 18)
    return count < burst and failure.time + timedelta(seconds=wait) + _LONGEST_SYNC < survey.now
