"""Notice that the API server refuses, or would refuse, the write of a Secret.

Metacontroller tells a hook nothing of a failed write. It sends a SyncError Event, and tries again.
"""

import base64
import contextlib
import json
import math
import re
import threading
from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime, timedelta

from cachetools import TTLCache

from ophooks.base.problems import AskAgain, Problem, Reason, printable, quoted
from ophooks.kube import secret_rules
from ophooks.kube.cluster import Address, Forbidden
from ophooks.kube.objects import Resource, section
from ophooks.secrets import desired_secrets
from ophooks.secrets.plans import Observed, Plan
from ophooks.sync.context import Context

# Kubernetes waits 5 s before it empties a namespace, so an answer of this age is still true.
_CACHE_SECONDS = 2.0
_MAX_NAMESPACES = 10_000
_WRITE_TAKES = timedelta(seconds=2)
# After a burst, Metacontroller repeats an object's Event only every five minutes.
_EVENT_REPEATS = timedelta(minutes=6)
_SYNC_ERRORS = "source=metacontroller,reason=SyncError"
_FAILED_WRITE = re.compile(r"can't reconcile children for \S+ \S+: (.*)", re.DOTALL)
_MAX_CAUSE_LENGTH = 500
_MIN_VALUE_LENGTH, _PART_LENGTH = 4, 7


class _Namespaces:
    """What was read of each namespace just now, so that its many parents share one request."""

    def __init__(self, context: Context) -> None:
        self.lock = threading.Lock()
        self.active: TTLCache[str, bool] = TTLCache(_MAX_NAMESPACES, _CACHE_SECONDS, context.clock)
        self.causes: TTLCache[str, dict[str, str]] = TTLCache(
            _MAX_NAMESPACES, _CACHE_SECONDS, context.clock
        )


def check_namespace(context: Context, observed: Observed) -> None:
    """Raise if the namespace is being deleted, where Metacontroller would retry a create in vain.

    A manifest's first sync does not ask, since the manifest itself has just been admitted.
    """
    cache, name = context.singleton(_Namespaces, context), observed.parent.namespace
    with cache.lock:
        if name in cache.active or (
            observed.reported.has_status and not observed.reported.conditions
        ):
            return
    raw = context.cluster.get(Address("v1", "Namespace", name=name))
    if raw and Resource(raw).is_terminating:
        wait = math.ceil(context.retries.poll(observed.parent.uid))
        raise AskAgain("the namespace is being deleted", wait)
    with cache.lock:
        cache.active[name] = True


def explained(context: Context, observed: Observed, plan: Plan) -> Plan:
    """Return a manifest's plan with the API server's reason, if its write keeps being refused."""
    return with_cause(context, observed, plan) if _is_overdue(observed) else plan


def with_cause(context: Context, observed: Observed, plan: Plan) -> Plan:
    """Return a plan that is yet to be written with the error of the parent's last failed write."""
    parent = observed.parent
    if not plan.desired or plan.problem or plan.is_written:
        return plan
    cause = _causes(context, parent.namespace).get(parent.uid)
    return refused(context, observed, plan, cause) if cause else plan


def refused(context: Context, observed: Observed, plan: Plan, cause: str) -> Plan:
    """Return a plan with the API server's refusal as its problem."""
    desired = plan.desired
    assert desired, "only a write is refused"
    values = [*desired.data.values(), *(plan.live.data.values() if plan.live else ())]
    message = f"The API server refuses the Secret {quoted(desired.name)}: {redacted(cause, values)}"
    if not (plan.live or desired_secrets.fits_default_strategy(desired)):
        message += f". {secret_rules.USE_SERVER_SIDE_APPLY}"
    # Each sync makes another attempt, and for a generator another key.
    backoff = context.retries.until_seen(observed.parent.uid)
    return replace(plan, problem=Problem(Reason.SECRET_REFUSED, message), backoff=backoff)


def redacted(cause: str, values: Iterable[bytes]) -> str:
    """Return an error's text without what it may quote of a Secret, as an admission webhook can.

    That is any longer part of these values, dumped objects or bytes, and any text in base64.
    """
    cause = cause[: 2 * _MAX_CAUSE_LENGTH]
    hidden: set[int] = set()
    for value in values:
        for form in _printed_forms(value):
            size = min(len(form), _PART_LENGTH)
            starts = range(len(cause) - size + 1) if size >= _MIN_VALUE_LENGTH else ()
            hidden.update(*(range(at, at + size) for at in starts if cause[at : at + size] in form))
    marked = "".join("\0" if at in hidden else char for at, char in enumerate(cause))
    # The rest of a word may be a short part of the value, beside an escaped character.
    cause = re.sub(r"\S*\0\S*", "[redacted]", marked)
    cause = re.split(r"\{|map\[|\[\d+ \d", cause)[0]
    cause = re.sub(r"[A-Za-z0-9+/]{6,}={0,2}", _redact_base64, cause)
    return printable(cause[:_MAX_CAUSE_LENGTH].strip())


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


def _is_overdue(observed: Observed) -> bool:
    """Whether the status has been saying that the write of this spec is under way, or refused."""
    synced = observed.reported.conditions.get("Synced")
    if not synced or observed.reported.observed_generation != observed.parent.generation:
        return False
    is_slow = bool(synced.changed_at and observed.now - synced.changed_at >= _WRITE_TAKES)
    return synced.reason == Reason.SECRET_REFUSED or (synced.reason == "Writing" and is_slow)


def _causes(context: Context, namespace: str) -> dict[str, str]:
    """Return the error of each parent's last failed write, by the parent's UID."""
    cache, address = context.singleton(_Namespaces, context), Address("v1", "Event", namespace)
    with cache.lock:
        if (causes := cache.causes.get(namespace)) is not None:
            return causes
    failures, oldest = [], context.now() - _EVENT_REPEATS
    with contextlib.suppress(Forbidden):  # The role may be that of an earlier release.
        for event in context.cluster.select(address, _SYNC_ERRORS, only_metadata=False):
            failed, at = _FAILED_WRITE.search(event.get("message", "")), event.get("lastTimestamp")
            if failed and at and datetime.fromisoformat(at) > oldest:
                failures.append((at, section(event, "involvedObject").get("uid", ""), failed[1]))
    with cache.lock:
        causes = cache.causes[namespace] = {uid: cause for _, uid, cause in sorted(failures)}
    return causes
