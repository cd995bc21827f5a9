"""Report that the API server refuses, or would refuse, a write.

Each refusal becomes the Problem `SecretRefused`, with the server's reason and no secret value. Our
own patch has the reason in its reply. Metacontroller tells a hook nothing of a failed write: it
sends a SyncError Event, and tries again.
"""

import base64
import contextlib
import json
import math
import re
from collections.abc import Iterable
from datetime import datetime, timedelta

from ophooks.base import formats
from ophooks.base.cache import ExpiringCache
from ophooks.base.metadata_keys import BACKUP_LABEL, RECORD, nudge_of
from ophooks.base.problems import AskAgain, Outdated, Problem, Reason, printable, quoted
from ophooks.kube import secret_rules
from ophooks.kube.cluster import Address, ClusterError, Forbidden
from ophooks.kube.objects import MergePatch, Resource, Secret, section
from ophooks.secrets import observe, records
from ophooks.secrets.plans import DesiredSecret, Observed, Plan
from ophooks.sync.context import Context

NUDGE_REFUSED = nudge_of("refused")  # On a manifest whose Secret cannot be nudged.
_SET_FLAG = MergePatch(metadata={"annotations": {NUDGE_REFUSED: "true"}})
_NUDGE_RETRY_SECONDS = 60.0
# Kubernetes waits 5 s before it empties a namespace, so an answer of this age is still true.
_CACHE_SECONDS = 2.0
_WRITE_SECONDS, _NEW_EVENT_SECONDS, _FORGET_WRITE_SECONDS = 2.0, 10.0, 60.0
# After a burst, Metacontroller repeats an object's Event only every five minutes.
_REPEATS = timedelta(minutes=6)
_SYNC_ERRORS = "source=metacontroller,reason=SyncError"
_FAILED_WRITE = re.compile(r"can't reconcile children for \S+ \S+: (.*)", re.DOTALL)
_MAX_CAUSE_LENGTH = 500
_MIN_VALUE_LENGTH, _PART_LENGTH = 4, 7


def is_refusal(error: ClusterError) -> bool:
    return bool(error.refusal) or isinstance(error, Forbidden)


def cause(error: ClusterError, *secrets: Secret | DesiredSecret | None) -> str:
    """Return why a call failed, without what the server may quote of these Secrets."""
    values = [value for secret in secrets if secret for value in secret.data.values()]
    return redacted(error.refusal, values) or str(error)


def problem(error: ClusterError, about: Resource, desired: DesiredSecret | None = None) -> Problem:
    """Return the problem of a refused patch. Raise any other error again."""
    if not is_refusal(error):
        raise error
    secret = Secret(about.raw) if about.kind == "Secret" else None
    return _problem(about.kind, about.name, cause(error, secret, desired))


def patch_or_warn(context: Context, target: Resource, patch: MergePatch) -> Resource:
    """Send a patch that a sync can do without. Return the object, which a refusal leaves as is."""
    try:
        return Resource(context.cluster.patch(target, patch))
    except ClusterError as error:
        context.events.warn(target, [problem(error, target)])
        return target


def nudge(context: Context, secret: Resource, patch: MergePatch) -> Resource:
    """Send a nudge of the watch. Report a refusal, which no sync would learn of, and raise it."""
    try:
        return Resource(context.cluster.patch(secret, patch))
    except ClusterError as error:
        if not is_refusal(error):
            raise
        record = records.read(secret)
        manifest = record and observe.manifest(context, secret.namespace, record.parent)
        if manifest and NUDGE_REFUSED not in manifest.annotations:
            # That syncs the manifest, and `explained` then gives its status the reason.
            manifest = patch_or_warn(context, manifest, _SET_FLAG)
        if not (manifest and NUDGE_REFUSED in manifest.annotations):
            # The watch lists only metadata, and the reason may quote the data.
            refusal = problem(error, context.read(Address.from_resource(secret)) or secret)
            requester = manifest or secret
            if (owner := secret.controller) and not manifest:
                metadata = {**owner, "namespace": secret.namespace}
                requester = Resource({**owner, "metadata": metadata})
            context.events.warn(requester, [refusal])
            context.unsynced.record(requester, [refusal], _NUDGE_RETRY_SECONDS)
        raise


def check_namespace(context: Context, observed: Observed) -> None:
    """Raise if the namespace is being deleted, where Metacontroller would retry in vain."""
    active: ExpiringCache[bool] = context.cache("active namespaces")
    is_just_admitted = observed.reported.has_status and not observed.reported.conditions
    if is_just_admitted or active.get(name := observed.parent.namespace):
        return
    namespace = context.read(Address("v1", "Namespace", name=name))
    if namespace and namespace.is_terminating:
        wait = math.ceil(context.retries.poll(observed.parent.uid))
        raise AskAgain("the namespace is being deleted", wait)
    active.put(name, True, _CACHE_SECONDS)


def explained(context: Context, observed: Observed, plan: Plan) -> Plan:
    """Return the plan with a problem, if a nudge or Metacontroller's write keeps being refused."""
    parent, desired, live = observed.parent, plan.desired, plan.live
    if plan.problem:
        return plan
    is_backup = desired and BACKUP_LABEL in desired.labels  # It is never nudged.
    if NUDGE_REFUSED in parent.annotations and not is_backup:
        try:
            if live and not plan.paused:
                context.cluster.patch(live, _SET_FLAG, dry_run=True)
        except ClusterError as error:
            return with_problem(context, observed, plan, problem(error, live or parent))
        with contextlib.suppress(Outdated):
            patch_or_warn(context, parent, {"metadata": {"annotations": {NUDGE_REFUSED: None}}})
    refusal = _failed_write(context, observed, desired) if desired and not plan.is_written else None
    return with_problem(context, observed, plan, refusal) if refusal else plan


def with_problem(context: Context, observed: Observed, plan: Plan, refusal: Problem) -> Plan:
    # Each sync makes another attempt, and for a generator another key.
    return plan._replace(problem=refusal, backoff=context.retries.until_seen(observed.parent.uid))


def redacted(text: str, values: Iterable[bytes]) -> str:
    """Remove what a webhook may quote: parts of these values, dumps of objects, and base64."""
    text = text[: 2 * _MAX_CAUSE_LENGTH]
    hidden: set[int] = set()
    for value in values:
        for form in _printed_forms(value):
            size = min(len(form), _PART_LENGTH)
            starts = range(len(text) - size + 1) if size >= _MIN_VALUE_LENGTH else ()
            hidden.update(*(range(at, at + size) for at in starts if text[at : at + size] in form))
    marked = "".join("\0" if at in hidden else char for at, char in enumerate(text))
    # The rest of a word may be a short part of the value, beside an escaped character.
    text = re.sub(r"\S*\0\S*", "[redacted]", marked)
    text = re.split(r"\{|map\[|\[\d+ \d", text)[0]
    text = re.sub(r"[A-Za-z0-9+/]{6,}={0,2}", _redact_base64, text)
    return printable(text[:_MAX_CAUSE_LENGTH].strip())


def _problem(kind: str, name: str, text: str) -> Problem:
    message = f"The API server refuses the {kind} {quoted(name)}: {text}"
    return Problem(Reason.SECRET_REFUSED, message)


def _printed_forms(value: bytes) -> set[str]:
    """Return a value as text, as Go escapes it in quotes and in JSON, in base64 and in hex."""
    text = value.decode(errors="replace").strip()
    escaped = json.dumps(text, ensure_ascii=False)[1:-1]
    as_json = re.sub("[<>&]", lambda char: f"\\u{ord(char[0]):04x}", escaped)
    return {text, escaped, as_json, base64.b64encode(value).decode(), value.hex()}


def _redact_base64(word: re.Match[str]) -> str:
    with contextlib.suppress(ValueError):
        if "".join(base64.b64decode(word[0]).decode().split()).isprintable():
            return "[redacted]"
    return word[0]


def _failed_write(context: Context, observed: Observed, desired: DesiredSecret) -> Problem | None:
    """Return why Metacontroller's write fails, if it is overdue or the status says so already."""
    parent, reported, live, now = observed.parent, observed.reported, observed.live, context.now()
    # The items stand for the content, since each attempt may have new random values.
    items = repr(formats.load(desired.annotations.get(RECORD, "")).get("items"))
    content = tuple(desired.data.values()) if BACKUP_LABEL in desired.labels else items
    write = hash((parent.uid, parent.generation, desired.name, live and live.version, content))
    asked_at: ExpiringCache[datetime] = context.cache("writes asked for")
    asked_at.put(write, since := asked_at.get(write) or now, _FORGET_WRITE_SECONDS)
    earlier = reported.conditions if reported.observed_generation == parent.generation else {}
    told = [each.message for each in earlier.values() if each.reason == Reason.SECRET_REFUSED]
    is_overdue = told or (now - since).total_seconds() >= _WRITE_SECONDS
    if not (is_overdue and (failure := _failures(context, parent.namespace).get(parent.uid))):
        return None
    # An older error may quote earlier values, and a workload's may quote another of its Secrets.
    at, text = failure[0], "see the Event SyncError"
    if at >= since and reported.has_status:
        text = redacted(failure[1], [*desired.data.values(), *(live.data.values() if live else ())])
    elif told:  # Or a replica that has just come to this write would change the status.
        return Problem(Reason.SECRET_REFUSED, told[0])
    elif reported.has_status and (now - since).total_seconds() < _NEW_EVENT_SECONDS:
        return None  # The next attempt brings an error that can be quoted.
    if not (live or desired.fits_default_strategy()):
        text += f". {secret_rules.USE_SERVER_SIDE_APPLY}"
    return _problem("Secret", desired.name, text)


def _failures(context: Context, namespace: str) -> dict[str, tuple[datetime, str]]:
    """Return the time and the error of each parent's last failed write, by the parent's UID."""
    cache: ExpiringCache[dict[str, tuple[datetime, str]]] = context.cache("sync errors")
    if (last := cache.get(namespace)) is not None:
        return last
    address, failures = Address("v1", "Event", namespace), []
    with contextlib.suppress(Forbidden):  # The role may be that of an earlier release.
        for event in context.cluster.list(address, fields=_SYNC_ERRORS):
            failed, at = _FAILED_WRITE.search(event.get("message", "")), event.get("lastTimestamp")
            if failed and at and (at := datetime.fromisoformat(at)) > context.now() - _REPEATS:
                failures.append((at, section(event, "involvedObject").get("uid", ""), failed[1]))
    last = {uid: (at, text) for at, uid, text in sorted(failures)}
    cache.put(namespace, last, _CACHE_SECONDS)
    return last
