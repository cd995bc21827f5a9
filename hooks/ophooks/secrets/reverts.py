"""Warn of an edit or a deletion that we undo, and back off from a writer that keeps at it.

Each replica counts for itself. The other writer may remove anything that we store on the Secret.
"""

from dataclasses import dataclass

from ophooks.base.backoff import Backoff
from ophooks.base.cache import ExpiringCache
from ophooks.base.metadata_keys import IGNORE_TAG, ITEM_NAME, RECORD
from ophooks.base.problems import Event, Problem, Reason, listed, quoted
from ophooks.kube import managed_fields
from ophooks.kube.objects import Secret
from ophooks.onepassword.values import ResolvedData
from ophooks.resources.requests import SecretRequest
from ophooks.secrets import plan_owned, records, seals
from ophooks.secrets.plans import Observed, Plan
from ophooks.sync.context import Context

MAX_WRITES = 5  # Of the same content in a row, before the first backoff.
QUIET_SECONDS = 15.0  # After this long with nothing to repair, the count starts again.

_BACKOFF = Backoff(first=2, longest=120)
# A Secret that is deleted before we see it looks like one that the API server refuses. But
# Metacontroller retries a refusal only 8 times before its waits grow past a second.
_MAX_QUICK_RETRIES = 15
_AFTER_A_WRITE = (Reason.SECRET_REFUSED, Reason.WRITE_REVERTED)


@dataclass
class _Writes:
    """The writes of one content. They need no lock: no requester is synced twice at once."""

    items: int | None = None  # A hash of the items' versions,
    accepted: int | None = None  # and of live data that needed no repair, such as an added user.
    count: int = 0
    quick_retries: int = 0
    over: str | None = None  # The version of the Secret that the last write was for.
    last_needed: float = 0
    backoff: float = 0
    next_allowed: float = 0
    manager: str | None = None

    def problem(self, name: str) -> Problem | None:
        who = f"The field manager {quoted(self.manager)}" if self.manager else "Another writer"
        message = (
            f"{who} keeps undoing what ophooks writes to the Secret {quoted(name)}, so ophooks "
            "repairs it less and less often. Stop that writer, or give it a Secret of its own."
        )
        return Problem(Reason.WRITE_REVERTED, message) if self.count > MAX_WRITES else None


class Reverts:
    """What has been undone of one request's writes."""

    def __init__(self, context: Context, request: SecretRequest, observed: Observed) -> None:
        self._context, self._request, self._observed = context, request, observed
        self._writes: ExpiringCache[_Writes] = context.cache("writes")
        parent, target = request.parent, request.target  # Each new spec gets a count of its own.
        metadata = hash((*target.labels.items(), *target.annotations.items()))
        self._key = parent.uid, parent.generation, target.name, target.record_id, metadata

    def in_backoff(self) -> Problem | None:
        """Return the problem if the Secret lacks a generated key, and may not be repaired yet."""
        source, live = self._request.source, self._observed.live
        if source.is_recoverable or not (writes := self._writes.get(self._key)):
            return None
        is_whole = live and live.data.keys() >= source.named_keys
        is_waiting = self._context.clock() < writes.next_allowed and not is_whole
        return writes.problem(self._request.target.name) if is_waiting else None

    def limit(self, values: ResolvedData | Problem, plan: Plan) -> Plan:
        """Return the plan, without its write while the backoff after the last one lasts."""
        is_held = isinstance(values, Problem) and values.reason is Reason.WRITE_REVERTED
        if not (is_held or plan.writes):
            return plan
        live, now = self._observed.live, self._context.clock()
        writes = self._writes.get(self._key) or _Writes()
        if isinstance(values, ResolvedData):
            items, accepted = hash(tuple(values.items.values())), writes.accepted
            if live and values.data.items() <= live.data.items():
                accepted = hash(tuple(sorted(values.data.items())))
            is_renewal = any(event.reason == "Renewed" for event in values.events)
            if is_renewal or (writes.items, writes.accepted) != (items, accepted):
                writes = _Writes(items, accepted)  # This write is no repair of the last.
        self._writes.put(self._key, writes, QUIET_SECONDS)
        is_quick, writes.last_needed = now - writes.last_needed < 1, now
        if live and (desired := plan.desired):
            keys, labels = desired.changed_data(live), desired.labels.items() - live.labels.items()
            annotations = desired.annotations.items() - live.annotations.items()
            editor = managed_fields.last_editor(live, keys, dict(labels), dict(annotations))
            writes.manager = editor.manager if editor else writes.manager
        if now < writes.next_allowed:
            return plan_owned.without_write(plan, self._observed)
        writes.quick_retries = writes.quick_retries + 1 if is_quick and not live else 0
        return plan

    def count(self, *, wrote: bool) -> Problem | None:
        """Count a write that has met no conflict. Return the problem if the last were undone."""
        if not (writes := self._writes.get(self._key)):
            return None
        observed, name = self._observed, self._request.target.name
        live, child = observed.live, observed.children.get(name)
        over = str(live.version) if live else child.uid if child else observed.reported.secret_uid
        # The same version again means that the write is still under way, or was refused.
        if wrote and (over != writes.over or writes.quick_retries > _MAX_QUICK_RETRIES):
            writes.over, writes.count = over, writes.count + 1
            writes.backoff = _BACKOFF.after(writes.backoff) if writes.count > MAX_WRITES else 0
        if wrote:
            writes.next_allowed = self._context.clock() + writes.backoff
        return writes.problem(name)

    def with_warning(self, plan: Plan) -> Plan:
        """Return the plan with a Warning, if it undoes a hand edit or a deletion."""
        if plan.paused or not plan.desired:
            return plan
        earlier = self._earlier_secret(plan.desired.name, plan.live)
        if plan.is_written or any(event.reason != "DataChanged" for event in plan.events):
            return plan  # An Event of a generator tells more.
        event = _edit_undone(plan, self._observed)
        if earlier and not plan.live:
            message = f"The Secret {quoted(plan.desired.name)} was deleted, and is made again."
            event = Event("Warning", "SecretRecreated", message, earlier)
        return plan._replace(events=(event, *plan.events)) if event else plan

    def _earlier_secret(self, name: str, live: Secret | None) -> str | None:
        """Return what stands for the last Secret of this name, by the status or else by a cache."""
        parent, reported = self._observed.parent, self._observed.reported
        if not reported.has_status:
            # A workload that stopped asking for a while has had its Secret deleted by us.
            asked_at = managed_fields.last_annotated(parent, ITEM_NAME)
            key = hash((parent.uid, parent.generation, asked_at, name))
            last_uids: ExpiringCache[str] = self._context.cache("last UIDs")
            if secret := live or self._observed.children.get(name):
                last_uids.put(key, secret.uid)
            return last_uids.get(key)
        if self._observed.previous or reported.secret_name:
            return reported.secret_uid if reported.secret_name == name else None
        # It was deleted while its item could not be read, and the status has kept its origins.
        synced = reported.conditions.get("Synced")
        has_failed = synced and synced.status == "False" and synced.reason not in _AFTER_A_WRITE
        return str(reported.missing_since) if reported.held and has_failed else None


def _edit_undone(plan: Plan, observed: Observed) -> Event | None:
    """Return the Warning if the plan writes over keys that somebody has changed or removed."""
    live, record, keyring = plan.live, plan.record, observed.keyring
    if not (live and record and plan.desired):
        return None
    keys = list(plan.desired.changed_data(live))
    if records.read(live):
        keys = [key for key in keys if key in record.keys]
        is_edit = records.key_of(live) == RECORD and seals.is_changed(live, keyring)
        is_edit |= seals.is_edited(live, keyring)
    else:
        is_edit = live.uid == observed.reported.secret_uid and bool(observed.reported.versions)
    editor = managed_fields.last_editor(live, keys)
    theirs = editor.names(managed_fields.DATA) if editor else set()
    keys = sorted(key for key in keys if key in theirs or key not in live.data)
    if not (is_edit and keys):
        return None
    who = f"The field manager {quoted(editor.manager)}" if editor else "Somebody"
    message = (
        f"{who} changed {listed(keys)} in the Secret {quoted(live.name)}, which ophooks undoes. "
        f"Change the source instead, or tag the item with {IGNORE_TAG} to keep an edit."
    )
    # The repair is a change too, so each edit follows another one.
    last_change = record.changed.at if record.changed else None
    return Event("Warning", "EditUndone", message, f"{live.uid} {last_change}")
