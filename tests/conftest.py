"""The order of the tests, and what a run says about those that it skipped."""

from collections import Counter

import pytest

pytest.register_assert_rewrite(
    "tests.support", "tests.cluster.rollouts", "tests.cluster.tenant", "tests.quick.helpers"
)

# Each worker of `make test` starts with one of these groups. The first two are the longest. The
# soak and the reloader's tests have time limits, so they run before the CPU is busy.
FIRST_GROUPS = ("server-side-apply", "dynamic-apply", "soak", "reloader")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Put the tests in the order in which workers should take them.

    The other groups and folders stay in alphabetical order. So the cluster tests, which mostly
    wait, start first, and the quick tests fill the CPU while the last of them run.
    """
    items.sort(key=_position)


def _position(item):
    group = item.get_closest_marker("xdist_group")
    if not group or group.args[0] not in FIRST_GROUPS:
        return len(FIRST_GROUPS), item.path.parts, ""
    # The replicas restart whenever a test has other settings than the one before it.
    settings = item.get_closest_marker("settings")
    return FIRST_GROUPS.index(group.args[0]), (), str(settings.kwargs) if settings else ""


def pytest_terminal_summary(terminalreporter):
    from tests.support import files  # Not before its asserts are registered for rewriting.

    skipped = terminalreporter.stats.get("skipped")
    if not skipped:
        return
    message = f"{len(skipped)} TESTS DID NOT RUN. This run does not prove the product."
    terminalreporter.write_sep("!", message, red=True, bold=True)
    folders = Counter("/".join(report.fspath.split("/")[:2]) for report in skipped)
    counts = (f"{count} in {folder}" for folder, count in sorted(folders.items()))
    terminalreporter.write_line(f"Skipped: {', '.join(counts)}")
    if missing := files.all_missing(str(report.longrepr) for report in skipped):
        terminalreporter.write_line(f"Missing: {', '.join(missing)}")
        terminalreporter.write_line(f"To run them: {files.how_to_get(missing)}", bold=True)
