"""Each check of the soak's part `staging` fires on a history that breaks its promise."""

from types import SimpleNamespace

import pytest

from ophooks.base.metadata_keys import BASELINE
from tests.soak.history import Change, History
from tests.soak.parts.staging import Soak
from tests.support.api import encode


def secret(password):
    return {"kind": "Secret", "metadata": {"name": "db"}, "data": encode({"password": password})}


def workload(number, restarts=0, annotations=(BASELINE,)):
    metadata = {"name": f"db-{number}", "uid": number, "annotations": dict.fromkeys(annotations)}
    kind = "StatefulSet" if number == 3 else "Deployment"
    return {"kind": kind, "metadata": metadata, "spec": {"template": restarts}}


def pod(uid):
    metadata = {"name": uid, "uid": uid, "labels": {"app": "db-0"}}
    return {"kind": "Pod", "metadata": metadata, "status": {"phase": "Running"}}


def history(objects, seconds_apart=10):
    changes = [Change(number, number * seconds_apart, raw) for number, raw in enumerate(objects)]
    return History("server-side-apply", {}, {}, changes)


START = [secret("first"), *map(workload, range(4))]
TRIED = [secret("wrong"), workload(0, 1), workload(1, 1)]


@pytest.mark.parametrize(
    ("objects", "seconds_apart", "words"),
    [
        ([secret("good"), *(workload(number, 1) for number in range(4))], 10, []),
        ([secret("good"), workload(0, 1), workload(1, 1)], 5, ["db-0 had not"]),
        ([*TRIED, secret("first"), workload(0, 2), workload(1, 2)], 1, []),
        ([*TRIED, workload(2, 1)], 10, ["2 had tried "]),
        ([*TRIED, workload(2, 1)], 100, []),
        (
            [secret("wrong"), workload(0, 1), pod("new"), *TRIED[2:], workload(2, 1)],
            100,
            ["2 had tried "],
        ),
        ([*TRIED, secret("good"), workload(0, 2), workload(1, 2)], 1, []),
        ([*TRIED, secret("good"), workload(0, 2), workload(2, 1)], 1, ["db-0 had not"]),
        ([secret("wrong"), workload(3, 1)], 10, ["it took a wr"]),
        ([*TRIED, secret("first"), workload(2, 1)], 10, ["its pods hav"]),
        ([secret("good"), workload(0, 1), workload(0, 2)], 10, ["its pods hav"]),
    ],
)
def test_the_restarts(objects, seconds_apart, words):
    violations = Soak.__new__(Soak).violations(history([*START, *objects], seconds_apart))
    assert [violation.what[:12] for violation in violations] == words


def elsewhere(raw, baseline=""):
    metadata = {"namespace": "other", "annotations": {BASELINE: baseline}}
    uid = f"other-{raw['metadata'].get('uid')}"
    return raw | {"metadata": raw["metadata"] | metadata | {"uid": uid}}


@pytest.mark.parametrize(
    ("baseline", "late", "words"),
    [("", 1, []), ("", 2, ["2 had tried "]), ('{"waiting":{}}', 1, ["2 had tried "])],
)
def test_one_more_may_try_in_a_namespace_that_was_not_waiting(baseline, late, words):
    others = [elsewhere(one, baseline) for one in (*START, secret("wrong"))]
    tries = [elsewhere(workload(number, 1)) for number in range(late)]
    violations = Soak.__new__(Soak).violations(history([*START, *others, *TRIED, *tries]))
    assert [violation.what[:12] for violation in violations] == words


@pytest.mark.parametrize(("before", "words"), [("wrong", []), ("first", ["its pods hav"])])
def test_a_restart_just_after_a_change_was_for_the_value_before_it(before, words):
    timed = [(0, one) for one in START] + [(10, secret(before)), (20, secret("good"))]
    timed += [(20.01, workload(0, 1)), (23, workload(0, 2))]
    changes = [Change(number, *one) for number, one in enumerate(timed)]
    violations = Soak.__new__(Soak).violations(History("server-side-apply", {}, {}, changes))
    assert [violation.what[:12] for violation in violations] == words


@pytest.mark.parametrize(
    ("objects", "words"),
    [
        ([workload(0), pod("new")], []),
        ([workload(0), pod("old")], ["it does n"]),
        ([workload(0), pod("old"), pod("new")], ["it does n"]),
        ([workload(0, annotations=()), pod("new")], ["it has no"]),
    ],
)
def test_the_end(objects, words):
    part = Soak.__new__(Soak)
    part.passwords = {"db": ["old", "new"]}
    part.node = SimpleNamespace(variables={uid: {"password": uid} for uid in ("old", "new")})
    assert [violation.what[:9] for violation in part.unmet(history(objects))] == words
