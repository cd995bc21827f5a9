"""Each check of the soak's part `reloader` fires on a history that breaks its promise."""

import pytest

from ophooks.base.metadata_keys import BASELINE, LAST_RESTARTED
from tests.soak.history import Change, History
from tests.soak.parts.reloader import Soak
from tests.support.reloader import window


def raw(kind, annotations=None, **fields):
    return {"kind": kind, "metadata": {"name": "web", "annotations": annotations or {}}, **fields}


def config_map(read, unread="0"):
    return raw("ConfigMap", data={"read": read, "unread": unread})


def web(restarted=None, baseline="{}", annotations=None):
    times = {LAST_RESTARTED: f"2025-01-01T{restarted}:30Z"} if restarted else {}
    spec = {"template": {"metadata": {"annotations": times}}}
    return raw("Deployment", {BASELINE: baseline} | (annotations or {}), spec=spec)


START = [raw("Namespace"), config_map("0"), raw("Secret", data={}), web()]
CHANGE, CLOSED = config_map("1"), raw("Namespace", window("never"))


@pytest.mark.parametrize(
    ("objects", "words"),
    [
        ([CHANGE, web("02:00")], []),
        ([CLOSED, CHANGE, web("02:00", annotations=window("02:00-02:01"))], []),
        ([CHANGE, config_map("0")], []),
        ([config_map("0", "1"), web("02:00")], ["it has had"]),
        ([CHANGE, config_map("0"), web("02:00")], ["it has had"]),
        ([CHANGE, web("02:00"), web("02:01")], ["it has had"]),
        ([CHANGE, web("02:01", annotations=window("02:00-02:01"))], ["its window"]),
        ([CLOSED, CHANGE, web("02:00")], ["its window"]),
        ([CHANGE], ["its data c"]),
        ([web(baseline='{"waiting": {}}')], ["it has no "]),
    ],
)
def test_the_checks(objects, words):
    changes = [Change(number, number * 10, one) for number, one in enumerate([*START, *objects])]
    history, part = History("server-side-apply", {}, {}, changes), Soak.__new__(Soak)
    assert [one.what[:10] for one in (*part.violations(history), *part.unmet(history))] == words
