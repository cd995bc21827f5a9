"""What a restart window means, at midnight and when the clocks are set."""

import random
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from ophooks.restart import windows

DAYS = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


# 2025-01-03 is a Friday. Berlin sets its clocks at 01:00 UTC on 03-30 and on 10-26, both Sundays.
@pytest.mark.parametrize(
    ("text", "now", "opening"),
    [
        ("02:00-04:00", "2025-01-03 01:59:59", "2025-01-03 02:00"),
        ("02:00-04:00", "2025-01-03 02:00", "open"),
        ("02:00-04:00", "2025-01-03 03:59:59", "open"),
        ("02:00-04:00", "2025-01-03 04:00", "2025-01-04 02:00"),
        ("Mon-Fri 02:00-04:00 Europe/Berlin", "2025-01-03 03:00", "2025-01-06 01:00"),
        ("Mon-Fri 02:00-04:00 Europe/Berlin", "2025-07-04 03:00", "2025-07-07 00:00"),
        ("Fri 22:00-02:00", "2025-01-04 00:00", "open"),
        ("Fri 22:00-02:00", "2025-01-03 01:00", "2025-01-03 22:00"),
        ("Fri 22:00-02:00", "2025-01-04 02:00", "2025-01-10 22:00"),
        ("Fri 22:00-00:00", "2025-01-04 00:00", "2025-01-10 22:00"),
        ("Fri 22:00-24:00", "2025-01-03 23:59:59", "open"),
        ("Sat 00:00-24:00", "2025-01-03 23:59:59", "2025-01-04 00:00"),
        ("Sat-Mon 00:00-24:00", "2025-01-06 23:00", "open"),
        (" sat, TUE-wed\n 1:00 - 2:00 ;", "2025-01-04 03:00", "2025-01-07 01:00"),
        ("Mon 01:00-02:00; Sat 09:00-10:00 Asia/Tokyo", "2025-01-03 12:00", "2025-01-04 00:00"),
        ("Mon 00:30-01:00 Pacific/Kiritimati", "2025-01-03 12:00", "2025-01-05 10:30"),
        ("02:00-04:00 Europe/Berlin", "2025-03-29 12:00", "2025-03-30 01:00"),
        ("02:30-04:00 Europe/Berlin", "2025-03-29 12:00", "2025-03-30 01:00"),
        ("02:00-04:00 Europe/Berlin", "2025-03-30 02:00", "2025-03-31 00:00"),
        ("Sun 02:00-03:00 Europe/Berlin", "2025-03-23 02:00", "2025-04-06 00:00"),
        ("02:00-04:00 Europe/Berlin", "2025-10-25 12:00", "2025-10-26 00:00"),
        ("02:00-04:00 Europe/Berlin", "2025-10-26 02:59", "open"),
        ("02:15-02:30 Europe/Berlin", "2025-10-26 00:30", "2025-10-26 01:15"),
        ("01:00-02:30 Europe/Berlin", "2025-10-26 00:30", "2025-10-26 01:00"),
        ("Never", "2025-01-03 12:00", None),
    ],
)
def test_the_next_opening(text, now, opening):
    window = windows.parse(text)
    expected = opening and utc(now if opening == "open" else opening)
    assert (window.problem, window.opening(utc(now))) == (None, expected)


@pytest.mark.parametrize(
    ("zone", "day"),
    [
        ("Europe/Berlin", "2025-03-29"),
        ("Europe/Berlin", "2025-10-25"),
        ("America/Santiago", "2025-04-05"),  # At midnight.
        ("America/Santiago", "2025-09-06"),
        ("Australia/Lord_Howe", "2025-10-04"),  # By half an hour.
    ],
)
def test_it_opens_at_the_first_minute_at_which_the_clocks_show_one_of_its_times(zone, day):
    rng = random.Random(zone + day)
    for _ in range(40):
        start, end = (minute % 1440 for minute in rng.sample(range(-60, 240, 5), 2))
        days = rng.sample(range(7), 4)
        times = "-".join(f"{minute // 60}:{minute % 60:02}" for minute in (start, end))
        window = windows.parse(f"{','.join(DAYS[day] for day in days)} {times} {zone}")
        now = expected = utc(day) + timedelta(minutes=rng.randrange(0, 2000, 5))
        while True:
            local = expected.astimezone(ZoneInfo(zone))
            minute, today = local.hour * 60 + local.minute, local.weekday()
            if today in days and start <= minute < (end if start < end else 1440):
                break
            if (today - 1) % 7 in days and minute < end < start:
                break
            expected += timedelta(minutes=5)
        assert window.opening(now) == expected, (window.text, now)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("always", '"always" is not a range'),
        ("Mon-Fri", "not a range"),
        ("never; 02:00-04:00", '"never" is not a range'),
        ("02:00-04:00, 05:00-06:00", "not a range"),
        ("2-4", '"2" is not a time'),
        ("02:00-24:01", '"24:01" is not a time'),
        ("02:60-04:00", "not a time"),
        ("02:00-02:00", "whole day is 00:00-24:00"),
        ("24:00-02:00", "whole day"),
        ("Monday 02:00-04:00", '"Monday" is not a day'),
        ("Mon-Wed-Fri 02:00-04:00", "not a day"),
        ("Mon,,Tue 02:00-04:00", "not a day"),
        *(
            (f"01:00-02:00; 02:00-04:00 {zone}", "not a time zone")
            for zone in ("Europe/Berlim", "Europe", "localtime", "../UTC", "/etc/hosts", "UTC\0")
        ),
        (";", "1 to 20 ranges"),
        ("02:00-04:00;" * 21, "1 to 20 ranges"),
        ("a " * 100_000, "more than 1000 characters"),
    ],
    ids=lambda text: ascii(text[:40]),
)
def test_one_that_cannot_be_read_never_opens_and_says_why(text, cause):
    window = windows.parse(text)
    assert window.opening(utc("2025-01-03 01:30")) is None
    assert cause in window.problem.message
