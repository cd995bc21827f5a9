"""Restart windows: parse them, and find when one next opens.

A window is open whenever the clocks of its zone show one of its times. So a time that daylight
saving skips does not come that day, and one that it repeats comes twice.
"""

import contextlib
import re
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, time, timedelta, tzinfo
from typing import NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from ophooks.base.metadata_keys import RESTART_WINDOW
from ophooks.base.problems import Problem, invalid, quoted
from ophooks.kube.objects import timestamp
from ophooks.kube.workloads import Workload
from ophooks.restart import following

MAX_RANGES, MAX_LENGTH = 20, 1000

_DAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_RANGE = re.compile(
    r"(?:(?P<days>[A-Za-z][A-Za-z, -]*) )?(?P<start>[0-9:]+) ?- ?(?P<end>[0-9:]+)"
    r"(?: (?P<zone>\S+))?"
)
_TIME = re.compile(r"(?:[01]?[0-9]|2[0-3]):[0-5][0-9]|24:00")
# The capital keeps out the files of a zone folder that differ by machine, such as "localtime".
_ZONE = re.compile(r"[A-Z][A-Za-z0-9_+-]{0,30}(/[A-Za-z0-9_+-]{1,30}){0,2}")
_DAY, _QUARTER = timedelta(days=1), timedelta(minutes=15)
_DAYS_SEARCHED = 16  # A weekly range can be skipped once, by daylight saving.


class TimeRange(NamedTuple):
    days: frozenset[int]  # On which it starts. Monday is 0.
    start: timedelta  # After midnight.
    length: timedelta
    zone: tzinfo

    def holds(self, moment: datetime) -> bool:
        shifted = moment.astimezone(self.zone).replace(tzinfo=None) - self.start
        elapsed = shifted - datetime.combine(shifted, time())
        return shifted.weekday() in self.days and elapsed < self.length

    def possible_openings(self, now: datetime) -> Iterator[datetime]:
        """Yield each day's start, and each quarter hour of a day on which the clocks are set."""
        for number in range(-1, _DAYS_SEARCHED):
            day = datetime.combine(now.astimezone(UTC), time(), UTC) + number * _DAY
            start = day.replace(tzinfo=self.zone) + self.start
            yield from (start.replace(fold=fold).astimezone(UTC) for fold in (0, 1))
            if len({end.astimezone(self.zone).utcoffset() for end in (day, day + _DAY)}) > 1:
                yield from (day + step * _QUARTER for step in range(1, _DAY // _QUARTER + 1))


class Window(NamedTuple):
    text: str
    ranges: tuple[TimeRange, ...] = ()  # Empty for "never", and for a text that cannot be read.
    problem: Problem | None = None

    def opening(self, now: datetime) -> datetime | None:
        """Return the first moment from now on at which it is open, or None if there is none."""
        if any(span.holds(now) for span in self.ranges):
            return now
        candidates = ((span, at) for span in self.ranges for at in span.possible_openings(now))
        return min((at for span, at in candidates if at > now and span.holds(at)), default=None)

    def outlook(self, opening: datetime | None) -> str:
        """Return a sentence on when a restart that waits will come."""
        if opening:
            return f"The restart waits for the window {quoted(self.text)}, at {timestamp(opening)}."
        why = "cannot be read" if self.problem else 'is "never"'
        return f"The restart window {why}, so the restart waits until you change it."


def for_workload(workload: Workload, namespace: Mapping[str, str]) -> Window | None:
    """Return the workload's own window, or else the one in its Namespace's annotations."""
    for where, annotations in following.places(workload, namespace):
        if text := annotations.get(RESTART_WINDOW, "").strip():
            return parse(text, f"{RESTART_WINDOW} on {where}")
    return None


def parse(text: str, subject: str = RESTART_WINDOW) -> Window:
    """Return a window. One that cannot be read never opens, and has a problem."""
    try:
        if len(text) > MAX_LENGTH:
            raise invalid(f"It has more than {MAX_LENGTH} characters.")
        text = " ".join(text.split())
        if text.lower() == "never":
            return Window(text)
        parts = list(filter(None, map(str.strip, text.split(";"))))
        if not 1 <= len(parts) <= MAX_RANGES:
            raise invalid(f"It needs 1 to {MAX_RANGES} ranges.")
        return Window(text, tuple(map(_range, parts)))
    except Problem as problem:
        message = (
            f"{subject} cannot be read, so nothing is restarted. {problem.message} "
            'Write "never", or ranges such as "Mon-Fri 02:00-04:00 Europe/Berlin; Sat 22:00-06:00".'
        )
        return Window(text, problem=invalid(message))


def _range(text: str) -> TimeRange:
    if not (match := _RANGE.fullmatch(text)):
        raise invalid(f"{quoted(text)} is not a range of times.")
    start, end = _time(match["start"]), _time(match["end"])
    if start in (end, _DAY):
        raise invalid(f"{quoted(text)} starts at its end or at 24:00. A whole day is 00:00-24:00.")
    days = frozenset(day for part in (match["days"] or "Mon-Sun").split(",") for day in _days(part))
    return TimeRange(days, start, (end - start) % _DAY or _DAY, _zone(match["zone"] or "UTC"))


def _time(text: str) -> timedelta:
    if not _TIME.fullmatch(text):
        raise invalid(f"{quoted(text)} is not a time from 00:00 to 24:00.")
    hours, minutes = map(int, text.split(":"))
    return timedelta(hours=hours, minutes=minutes)


def _days(text: str) -> list[int]:
    names = [name.strip().lower() for name in text.split("-")]
    if len(names) > 2 or not set(names) <= set(_DAYS):
        raise invalid(f"{quoted(text.strip())} is not a day such as Mon, or days such as Mon-Fri.")
    first, last = _DAYS.index(names[0]), _DAYS.index(names[-1])
    return [(first + step) % 7 for step in range((last - first) % 7 + 1)]


def _zone(name: str) -> tzinfo:
    if _ZONE.fullmatch(name):
        with contextlib.suppress(ZoneInfoNotFoundError, ValueError, OSError):
            return ZoneInfo(name)
    raise invalid(f"{quoted(name)} is not a time zone.")
