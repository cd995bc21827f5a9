"""Check the install: Kubernetes, the CRDs, our controllers, Metacontroller and the service.

Metacontroller's Events give the cause of a failure only as text, so this module matches on that
text. It never shows the text, which can quote a Secret.
"""

import math
import re
from datetime import timedelta

from ophooks import version
from ophooks.base import formats, schema
from ophooks.base.formats import Json
from ophooks.base.metadata_keys import LAST_APPLIED, RECORD
from ophooks.base.problems import listed, quoted
from ophooks.commands.doctor import facts
from ophooks.commands.doctor.checks import REINSTALL, Findings, error, note, warning
from ophooks.commands.doctor.facts import ClusterEvent, Controller, Program
from ophooks.commands.doctor.survey import Survey
from ophooks.kube.objects import Resource, only, section
from ophooks.kube.secret_rules import USE_SERVER_SIDE_APPLY
from ophooks.resources import kinds
from ophooks.restart import times
from ophooks.settings import STRONG_TOKEN_LENGTH

_CREATE_SECRETS = "Run `ophooks create-secrets`, which makes the Secrets that are missing."
_READ_EVENT = "Read its Event with `kubectl describe`."
# The controller for bare Pods may be left out, and all others are opt-in.
_REQUIRED = "items", "workloads", "jobs", "merges", "pushes", "push-manifests", "secrets", "watch"
# Why a controller did not start, and the remedy, by the words of Metacontroller's Event.
_START_FAILURES = {
    "authorization secret": ("its hook token cannot be read", _CREATE_SECRETS),
    "caBundle": ("its CA certificate cannot be read", _CREATE_SECRETS),
    "can't find": ("a kind that it serves is not installed", "Install that kind's CRD."),
    "": ("Metacontroller refuses it", _READ_EVENT),
}
_DISCOVERY = timedelta(minutes=2)  # Metacontroller's discovery interval, and its next retry.
_TLS_OR_LOOPBACK = re.compile(r"https://|http://(localhost|127\.0\.0\.1|\[::1\])[:/]")
_VERSION = re.compile(r"v?([0-9]{1,9})\.([0-9]{1,9})(\.[0-9]+)?")
_APPLY_CRD = "Apply the install's CRD over it. Do not delete it: its objects and Secrets would go."
_INSTALL_ENGINE = "Install Metacontroller 4.16 or later, with metacontroller/helm-values.yaml."
_OFF = (None, "0", "f", "F", "false", "False", "FALSE")  # A flag that is unset, or false in Go.
_MIB = 2**20
# After this many Events about an object, Metacontroller sends one only every five minutes.
_EVENT_BURST = 25
_RECENT = timedelta(minutes=6)
_LONGEST_SYNC = timedelta(seconds=30)  # The hooks' timeouts, and some more.
_ROUTING_DELAY = timedelta(seconds=2)  # From a pod's readiness until the Service leads to it.
_REFUSED = "unsupported status code: 401"
_STORE_TOKEN = "Store the output of `openssl rand -hex 32` there, and restart Metacontroller."


def check_kubernetes(survey: Survey) -> Findings:
    # The CRDs' validation rules use optionalOldSelf, which is on by default from 1.30.
    if (match := _VERSION.match(survey.version)) and (int(match[1]), int(match[2])) < (1, 30):
        message = f"Kubernetes {match[0]} lacks validation rules that the CRDs use."
        yield error("kubernetes-old", None, message, "Upgrade the cluster to 1.30 or later.")


def check_crds(survey: Survey) -> Findings:
    if_installed = error if survey.is_installed else note
    if survey.lacks_crd(facts.ITEM):
        yield if_installed("crd-missing", None, "There is no CRD for OnePasswordItem.", REINSTALL)
    for kind in (*kinds.ALL, kinds.PUSH):
        crd = survey.crds.get(kind.name)
        if not crd or (kind.name in facts.GENERATORS and not survey.has_controller(kind.name)):
            continue
        if crd.is_terminating:
            message = "The CRD is being deleted, and with it its objects and their Secrets."
            remedy = "Back up the Secrets. Once the CRD is gone, apply it and the objects again."
            yield error("crd-terminating", crd, message, remedy)
        if "status.observedGeneration" not in (fields := _crd_fields(crd)):
            message = "The CRD is another operator's, and drops fields of our spec and status."
            yield if_installed("crd-foreign", crd, message, _APPLY_CRD)
            continue
        # Release 0.1.0 is the only one whose CRDs have no label.
        release = crd.labels.get(version.LABEL, "0.1.0")
        if survey.service and (running := survey.service.release) not in ("", release):
            message = f"The CRD is of ophooks {release}, and the service is {running}."
            yield warning("crd-version", crd, message, "Apply the CRDs and image of one release.")
        ours = _field_names(schema.load(schema.file_name(kind.api_version, kind.name)))
        if missing := {name for name in ours - fields if not name.startswith("metadata.")}:
            message = f"The CRD is older than this command, and drops {listed(sorted(missing))}."
            yield warning("crd-outdated", crd, message, _APPLY_CRD)
        if kinds.NEVER_PRUNE.keys() - crd.annotations.keys():
            yield warning("crd-unprotected", crd, "A deployment tool could prune it.", _APPLY_CRD)


def _crd_fields(crd: Resource) -> set[str]:
    (stored,) = (each for each in crd.raw["spec"]["versions"] if each["storage"])
    return _field_names(section(stored, "schema", "openAPIV3Schema"))


def _field_names(node: Json) -> set[str]:
    """Return the dotted name of every field in a schema."""
    names = _field_names(node["items"]) if "items" in node else set()
    for name, child in section(node, "properties").items():
        names |= {name, *(f"{name}.{inner}" for inner in _field_names(child))}
    return names


def check_controllers(survey: Survey) -> Findings:
    if survey.knows(*facts.CONTROLLERS) and not survey.controllers:
        yield error("not-installed", None, "ophooks is not installed.", "Follow the README.")
    elif survey.knows(*facts.CONTROLLERS):
        for name in {f"ophooks-{name}" for name in _REQUIRED} - survey.controllers.keys():
            yield error("controller-missing", None, f"The controller {name} is missing.", REINSTALL)
    for controller in survey.controllers.values():
        for hook in controller.webhooks:
            url = hook.get("url") or f"{section(hook, 'service').get('protocol')}://"
            if not _TLS_OR_LOOPBACK.match(url):
                message = "It calls the hooks over plain HTTP, which they refuse since 0.3.0."
                yield error("hook-plain-http", controller, message, REINSTALL)
        yield from _check_start(survey, controller)


def _check_start(survey: Survey, controller: Controller) -> Findings:
    served = [kind for kind in facts.CUSTOM_KINDS if kind in controller.kinds]
    events = survey.events.get(controller.uid, [])
    attempts = [event for event in events if event.reason == "Started" or event.is_warning]
    # For a CompositeController whose CRD is missing, Metacontroller sends no Event.
    if kind := next(filter(survey.lacks_crd, served), None):
        why = f"the CRD {facts.resource_name(kind)} is missing"
        remedy = "Install it, or disable its component in the chart or your overlay."
    elif attempts and attempts[-1].reason != "Started":
        words = next(words for words in _START_FAILURES if words in attempts[-1].message)
        ages = (survey.now - times.created(crd) for crd in only(survey.crds, served).values())
        if words == "can't find" and any(age < _DISCOVERY for age in ages):
            yield note("controller-starting", controller, "It starts once its CRD is discovered.")
            return
        why, remedy = _START_FAILURES[words]
    else:
        return
    remedy += " Metacontroller tries again within 17 minutes, or at once when it is restarted."
    yield error("controller-failed", controller, f"The controller did not start: {why}.", remedy)


def check_engine(survey: Survey) -> Findings:
    if any(map(survey.lacks_crd, facts.CONTROLLERS)):
        yield error("metacontroller-missing", None, "Metacontroller has no CRDs.", _INSTALL_ENGINE)
        return
    for crd in only(survey.crds, facts.CONTROLLERS).values():
        if "spec.hooks.sync.webhook.authorization" not in _crd_fields(crd):
            message = "The CRD is from before Metacontroller 4.16, and drops the hook token."
            remedy = f"Apply Metacontroller's CRDs, since Helm does not upgrade them. {REINSTALL}"
            yield error("metacontroller-crd-old", crd, message, remedy)
    engines = survey.metacontrollers
    if not engines and survey.knows(*facts.ALL_PROGRAMS):
        message = "No StatefulSet or Deployment runs a Metacontroller for our controllers."
        yield warning("metacontroller-not-found", None, message, _INSTALL_ENGINE)
    serving = [each for each in engines if each.is_running and each.serves_our_controllers()]
    for engine in serving if len(serving) > 1 else ():
        message = "Several Metacontrollers serve our controllers, and may undo each other's writes."
        remedy = "Give all but one --target-label-selector=app.kubernetes.io/part-of!=ophooks."
        yield warning("metacontroller-twice", engine, message, remedy)
    for engine in engines:
        if not (match := _VERSION.match(engine.tag)):
            message = "The image's tag does not tell Metacontroller's version."
            yield warning("metacontroller-version-unknown", engine, message, "Use 4.16 or later.")
        elif (int(match[1]), int(match[2])) < (4, 16):
            message = f"Metacontroller {match[0]} cannot send the hook token."
            yield error("metacontroller-old", engine, message, "Upgrade it and its CRDs to 4.16.")
        else:
            yield note("metacontroller-version", engine, f"Metacontroller is {match[0]}.")
        if not engine.is_ready:
            message = "Metacontroller has no ready pod, so no Secret is written."
            yield error("metacontroller-down", engine, message, "Scale it up, or read its logs.")
        if "Secret" in survey.sizes and engine.memory_limit:
            yield from _check_memory(survey, engine)


def _check_memory(survey: Survey, engine: Program) -> Findings:
    """Compare Metacontroller's memory limit with the size of the objects that it caches."""
    from kubernetes.utils import parse_quantity  # Without the package, doctor must get to say so.

    sizes = dict(survey.sizes)
    if survey.controllers and survey.lacks_controller("Pod"):
        sizes.pop("Pod", None)
    secrets, others = sizes.pop("Secret") / _MIB, sum(sizes.values()) / _MIB
    is_tuned = "GOMEMLIMIT" in engine.variables
    # Memory at the start, for each byte of JSON. bench/engine_memory.py measures these.
    for_secrets, for_others = (4, 8) if is_tuned else (6, 14)
    need = math.ceil(100 + for_secrets * secrets + for_others * others)
    limit = int(parse_quantity(engine.memory_limit)) // _MIB  # type: ignore[no-untyped-call]
    cached = "Secrets and ConfigMaps," if survey.has_reloader_component else "Secrets"
    message = f"Metacontroller needs up to {need} MiB to start, for {secrets:.0f} MiB of {cached}"
    message += f" and {others:.0f} MiB of workloads and items. Its limit is {limit} MiB."
    if need <= limit:
        yield note("metacontroller-memory", engine, message)
    else:
        remedy = f"Raise it above {need}Mi, delete old Helm releases, or set GOMEMLIMIT if unset."
        yield warning("metacontroller-memory-low", engine, message, remedy)


def check_exposure(survey: Survey) -> Findings:
    """Check the two places where Metacontroller can show data: an annotation, and its log."""
    for secret in survey.secrets.values():
        copy = formats.load(secret.annotations.get(LAST_APPLIED, ""))
        if copy.get("data") and RECORD in secret.annotations:
            message = f"The annotation {LAST_APPLIED} holds a copy of the data, and tools show it."
            remedy = "The next sync removes it. If the Secret has no manifest, remove it yourself."
            yield warning("data-in-annotation", secret, message, remedy)
    for engine in survey.metacontrollers:
        if engine.flag("apply-strategy") != "server-side-apply":
            message = "A new Secret's data is in an annotation for a moment, and limited to 190 kB."
            remedy = f"{USE_SERVER_SIDE_APPLY} The flag affects your other controllers too."
            yield warning("default-apply-strategy", engine, message, remedy)
        level = engine.flag("zap-log-level") or ""
        if (level.isdecimal() and int(level[:9]) > 4) or engine.flag("zap-devel") not in _OFF:
            message = "With --zap-devel or a --zap-log-level above 4, Metacontroller logs Secrets."
            yield warning("data-in-log", engine, message, "Stop that, and rotate their values.")


def check_service(survey: Survey) -> Findings:
    service = survey.service
    if service and not service.is_ready:
        message = "ophooks has no ready pod. The Secrets stay, and are not updated."
        remedy = "See its pods' Events and logs. They need the image and the tokens' Secrets."
        yield error("service-down", service, message, remedy)
    if service and (service.setting("OP_CONNECT_HOST") or "").startswith("http://"):
        message = "ophooks calls Connect over plain HTTP, which shows values and its token."
        yield note("connect-plain-http", service, message, "Use https, unless a mesh encrypts it.")
    if survey.controllers and not service and survey.knows(facts.ALL_DEPLOYMENTS):
        message = "No Deployment has a container named ophooks, so its settings are not known."
        remedy = f"{REINSTALL} To remove ophooks instead, follow docs/how-to/uninstall.md."
        yield warning("service-not-found", None, message, remedy)
    for event in (each for each in _sync_failures(survey) if _REFUSED not in each.message):
        has_answered = "unsupported status code: " in event.message
        if has_answered or "http error:" not in event.message:
            cause = "the hook gave an error" if has_answered else "its result could not be written"
            yield warning("sync-failed", event.subject, f"A sync failed: {cause}.", _READ_EVENT)
        else:
            remedy = "Check that the pods are ready, and the NetworkPolicy admits Metacontroller."
            if "x509:" in event.message:
                remedy = "Restart Metacontroller, so that it reads the CA certificate again."
            yield error("hook-unreachable", event.subject, "A hook did not answer.", remedy)


def check_hook_token(survey: Survey) -> Findings:
    for controller in survey.controllers.values():
        for ref in controller.token_refs:
            address = f"{ref.get('namespace', '')}/{ref.get('name')}"
            if not ref.get("name"):
                message = "A hook sends no token. Older CRDs than Metacontroller 4.16's drop it."
                yield error("token-not-sent", controller, message, REINSTALL)
            elif address in survey.hook_tokens:
                yield from _check_token(survey, address, ref.get("key", ""))
    for event in (each for each in _sync_failures(survey) if _REFUSED in each.message):
        remedy = "Restart Metacontroller. Check that the service mounts the controllers' token."
        yield error("token-refused", event.subject, "The hooks refused the token (401).", remedy)


def _check_token(survey: Survey, address: str, key: str) -> Findings:
    secret, where = survey.hook_tokens[address], f"the key {quoted(key)} of the Secret {address}"
    token = secret.data.get(key, b"").strip() if secret else b""
    remedy = _STORE_TOKEN if secret else _CREATE_SECRETS
    if not token:
        yield error("token-missing", None, f"There is no hook token in {where}.", remedy)
    elif not (token.isascii() and token.decode().isprintable()):
        yield error("token-malformed", None, f"The token in {where} is not an ASCII line.", remedy)
    elif len(token) < STRONG_TOKEN_LENGTH:
        message = f"The token in {where} is shorter than {STRONG_TOKEN_LENGTH} characters."
        yield warning("token-weak", None, message, "Change it as docs/security.md shows.")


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
