"""Tell from Metacontroller's Events which syncs fail now, and why a controller did not start.

These Events give their cause only as text, so this is the one module that matches on a message. It
never shows one, since it can quote a Secret.
"""

import re
from collections.abc import Iterator
from datetime import datetime, timedelta
from enum import Enum

from ophooks.commands.doctor import events
from ophooks.commands.doctor.events import Event
from ophooks.commands.doctor.survey import Survey

# Metacontroller repeats the Event of a lasting failure only every five minutes.
_CURRENT = timedelta(minutes=6)
LATELY = "in the last six minutes"

_WATCH = ("ClusterRole", "ophooks")
_STATUS = re.compile(r"unsupported status code: ([0-9]+)")
_START_FAILURES = {
    "authorization secret": ("its hook token cannot be read", "Create the token's Secret and key."),
    "can't find": ("a kind that it serves is not installed", "Install that kind's CRD."),
}


class Cause(Enum):
    TOKEN = "the hook refused the token"
    NO_ANSWER = "the hook did not answer"
    HOOK_ERROR = "the hook answered with an error"
    WRITE = "Metacontroller could not write the result"


def current(survey: Survey) -> Iterator[tuple[Event, Cause]]:
    """Yield the latest failure of each parent of ours, unless Metacontroller started since."""
    since = max([survey.facts.now - _CURRENT, *_last_start(survey)])
    asking = {uid for uid, asks in survey.asks.items() if asks.requests}
    ours = asking | {one.uid for one in (*survey.parents, *survey.unclaimed)}
    latest: dict[str, Event] = {}
    for event in survey.all_events:
        subject = event.subject
        uid = subject.metadata.get("uid", "")
        is_ours = uid in ours or (subject.kind, subject.name) == _WATCH
        is_failure = (event.source, event.reason) == (events.ENGINE, "SyncError")
        if is_ours and is_failure and event.time > since and not _is_race(event):
            latest[uid] = event
    for event in latest.values():
        yield event, _cause(event.message)


def at_start(event: Event) -> tuple[str, str]:
    """Return why a controller did not start, and the remedy."""
    known = (failure for sign, failure in _START_FAILURES.items() if sign in event.message)
    return next(known, ("Metacontroller refuses it", "Read its Event with `kubectl describe`."))


def _last_start(survey: Survey) -> list[datetime]:
    """Return when the watch started. Metacontroller did then too, and read the token."""
    watch = survey.controllers.get("ophooks-watch")
    about = survey.events_about(watch) if watch else []
    return [event.time for event in about if event.reason == "Started"]


def _is_race(event: Event) -> bool:
    """Whether the write only lost to another one, which the next sync settles."""
    return "the object has been modified" in event.message or "already exists" in event.message


def _cause(message: str) -> Cause:
    if status := _STATUS.search(message):
        return Cause.TOKEN if status[1] == "401" else Cause.HOOK_ERROR
    return Cause.NO_ANSWER if "http error:" in message else Cause.WRITE
