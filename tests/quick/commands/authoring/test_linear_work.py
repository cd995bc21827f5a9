"""Ten times the files take at most ten times the work. bench/validation.py has the seconds."""

import itertools
import sys

import pytest

from tests.support import authoring
from tests.support.key_references import write_repository


def lines_run(arguments):
    """Return how many lines of Python `validate` runs, those of libraries too, and its output."""
    counter = itertools.count()

    def trace(*_):
        next(counter)
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        output = authoring.run("validate", *arguments).stdout
    finally:
        sys.settrace(before)
    return next(counter), output


@pytest.mark.parametrize(
    ("way", "findings"), [("A folder, with a snapshot", 3), ("One file, with a snapshot", 2)]
)
def test_ten_times_the_files_take_at_most_ten_times_the_work(way, findings, tmp_path):
    # The first run pays for imports and schemas, which would hide growth in the others.
    authoring.run("validate", *write_repository(tmp_path / "first", 1)[way])
    runs = (lines_run(write_repository(tmp_path / f"{n:03}", n)[way]) for n in (20, 40, 200))
    (few, _), (more, _), (many, output) = runs
    assert output.count("has no key") == findings * 200
    assert 5 * few < many <= 10 * few
    # A loop in a loop would show long before it undid the saving on fixed costs.
    assert (many - more) / 160 <= 1.003 * (more - few) / 20
