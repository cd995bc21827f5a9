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
from dataclasses import replace
from datetime import datetime, timedelta

from ophooks.base import metadata_keys
from ophooks.base.cache import ExpiringCache
from ophooks.base.problems import AskAgain, Outdated, Problem, Reason, printable, quoted
from ophooks.kube import secret_rules
from ophooks.kube.cluster import Address, ClusterError, Forbidden
from ophooks.kube.objects import MergePatch, Resource, Secret, section
from ophooks.secrets import desired_secrets, observe, records
from ophooks.secrets.desired_secrets import DesiredSecret
from ophooks.secrets.plans import Observed, Plan
from ophooks.sync.context import Context

# On a manifest, while its Secret cannot be nudged.
NUDGE_REFUSED = metadata_keys.nudge_of("refused")
_NUDGE_RETRY_SECONDS = 60.0
# Kubernetes waits 5 s before it empties a namespace, so an answer of this age is still true.
_CACHE_SECONDS = 2.0
_MAX_ENTRIES = 10_000
_WRITE_SECONDS, _FORGET_WRITE_SECONDS = 2.0, 60.0
# After a burst, Metacontroller repeats an object's Event only every five minutes.
_EVENT_REPEATS = timedelta(minutes=6)
_SYNC_ERRORS = "source=metacontroller,reason=SyncError"
_FAILED_WRITE = re.compile(r"can't reconcile children for \S+ \S+: (.*)", re.DOTALL)
_MAX_CAUSE_LENGTH = 500
_MIN_VALUE_LENGTH, _PART_LENGTH = 4, 7


class _Recent:
    """What was read of each namespace just now, and since when each write has been asked for."""

    def __init__(self, context: Context) -> None:
        self.active = ExpiringCache[bool](context.clock, _MAX_ENTRIES)
        self.causes = ExpiringCache[dict[str, str]](context.clock, _MAX_ENTRIES)
        self.asked_at = ExpiringCache[float](context.clock, _MAX_ENTRIES)


def is_refusal(error: ClusterError) -> bool:
    return bool(error.refusal) or isinstance(error, Forbidden)


def cause(error: ClusterError, *secrets: Secret | DesiredSecret | None) -> str:
    """Return why a call failed, without what the server may quote of these Secrets."""
    return _without_values(error.refusal, secrets) or str(error)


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
    """Send a nudge of the watch. Report a refusal, which no sync would learn of, and raise it.

    A manifest is annotated, which syncs it, and `explained` then gives its status the reason.
    Any other requester gets the Event and its place in the gauge from here.
    """
    try:
        return Resource(context.cluster.patch(secret, patch))
    except ClusterError as error:
        if not is_refusal(error):
            raise
        record = records.read(secret)
        manifest = record and observe.manifest(context, secret.namespace, record.parent)
        if manifest and NUDGE_REFUSED not in manifest.annotations:
            manifest = patch_or_warn(context, manifest, _flag("true"))
        if not (manifest and NUDGE_REFUSED in manifest.annotations):
            # The watch lists only metadata, and the reason may quote the data.
            whole = Resource(context.cluster.get(Address.from_resource(secret)) or secret.raw)
            refusal, requester = problem(error, whole), manifest or _requester(secret)
            context.events.warn(requester, [refusal])
            context.unsynced.record(requester, [refusal], _NUDGE_RETRY_SECONDS)
        raise


def check_namespace(context: Context, observed: Observed) -> None:
    """Raise if the namespace is being deleted, where Metacontroller would retry a create in vain.

    A manifest's first sync does not ask, since the manifest itself has just been admitted.
    """
    active, name = context.singleton(_Recent, context).active, observed.parent.namespace
    if (observed.reported.has_status and not observed.reported.conditions) or active.get(name):
        return
    raw = context.cluster.get(Address("v1", "Namespace", name=name))
    if raw and Resource(raw).is_terminating:
        wait = math.ceil(context.retries.poll(observed.parent.uid))
        raise AskAgain("the namespace is being deleted", wait)
    active.put(name, True, _CACHE_SECONDS)


def explained(context: Context, observed: Observed, plan: Plan) -> Plan:
    """Return the plan with a problem, if a nudge or Metacontroller's write keeps being refused."""
    parent, desired, live = observed.parent, plan.desired, plan.live
    if plan.problem:
        return plan
    is_backup = desired and metadata_keys.BACKUP_LABEL in desired.labels  # It is never nudged.
    if NUDGE_REFUSED in parent.annotations and not is_backup:
        try:
            if live and not plan.paused:
                context.cluster.patch(live, _flag("true"), dry_run=True)
        except ClusterError as error:
            return with_problem(context, observed, plan, problem(error, live or parent))
        with contextlib.suppress(Outdated):
            patch_or_warn(context, parent, _flag(None))
    if not desired or plan.is_written or not _is_overdue(context, observed, desired.name):
        return plan
    if not (text := _causes(context, parent.namespace).get(parent.uid)):
        return plan
    text = _without_values(text, [desired, live])
    if not observed.reported.has_status:
        text = "see the Event SyncError"  # It may quote another Secret of the same workload.
    if not (live or desired_secrets.fits_default_strategy(desired)):
        text += f". {secret_rules.USE_SERVER_SIDE_APPLY}"
    return with_problem(context, observed, plan, _problem("Secret", desired.name, text))


def with_problem(context: Context, observed: Observed, plan: Plan, refusal: Problem) -> Plan:
    # Each sync makes another attempt, and for a generator another key.
    return replace(plan, problem=refusal, backoff=context.retries.until_seen(observed.parent.uid))


def redacted(text: str, values: Iterable[bytes]) -> str:
    """Return an error's text without what it may quote of a Secret, as an admission webhook can.

    That is any longer part of these values, dumped objects or bytes, and any text in base64.
    """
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


def _without_values(text: str, secrets: Iterable[Secret | DesiredSecret | None]) -> str:
    return redacted(text, [value for each in secrets if each for value in each.data.values()])


def _problem(kind: str, name: str, text: str) -> Problem:
    message = f"The API server refuses the {kind} {quoted(name)}: {text}"
    return Problem(Reason.SECRET_REFUSED, message)


def _flag(value: str | None) -> MergePatch:
    return {"metadata": {"annotations": {NUDGE_REFUSED: value}}}


def _requester(secret: Resource) -> Resource:
    """Return the workload that controls a Secret, or else the Secret itself."""
    if not (owner := secret.controller):
        return secret
    return Resource({**owner, "metadata": {**owner, "namespace": secret.namespace}})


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


def _is_overdue(context: Context, observed: Observed, name: str) -> bool:
    """Whether this write was asked for a while ago, or the status says that it is refused."""
    parent, reported, now = observed.parent, observed.reported, context.clock()
    write = parent.uid, parent.generation, name, observed.live and observed.live.version
    asked_at = context.singleton(_Recent, context).asked_at
    asked_at.put(write, since := asked_at.get(write) or now, _FORGET_WRITE_SECONDS)
    is_known = any(each.reason == Reason.SECRET_REFUSED for each in reported.conditions.values())
    is_known &= reported.observed_generation == parent.generation
    return is_known or now - since >= _WRITE_SECONDS


def _causes(context: Context, namespace: str) -> dict[str, str]:
    """Return the error of each parent's last failed write, by the parent's UID."""
    cache, address = context.singleton(_Recent, context).causes, Address("v1", "Event", namespace)
    if (causes := cache.get(namespace)) is not None:
        return causes
    failures, oldest = [], context.now() - _EVENT_REPEATS
    with contextlib.suppress(Forbidden):  # The role may be that of an earlier release.
        for event in context.cluster.select(address, _SYNC_ERRORS, only_metadata=False):
            failed, at = _FAILED_WRITE.search(event.get("message", "")), event.get("lastTimestamp")
            if failed and at and datetime.fromisoformat(at) > oldest:
                failures.append((at, section(event, "involvedObject").get("uid", ""), failed[1]))
    causes = {uid: text for _, uid, text in sorted(failures)}
    cache.put(namespace, causes, _CACHE_SECONDS)
    return causes
