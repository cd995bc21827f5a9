"""Which of Metacontroller's apply strategies a test runs under.

Each strategy has one shared cluster. A test that uses it runs under both, unless it has one of the
marks below. Leave a test unmarked if it checks how Metacontroller changes or keeps a child: what
it removes, what it leaves to other writers, or that it writes nothing. Otherwise, choose the mark
of the cluster whose tests end sooner.
"""

import pytest

STRATEGIES = ("server-side-apply", "dynamic-apply")


def shared_clusters(*strategies):
    """Return parameters for the fixture `stack`. One worker runs all tests of a strategy."""
    return [pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in strategies]


def _only(strategy):
    clusters = shared_clusters(strategy)
    return pytest.mark.parametrize("stack", clusters, indirect=True, scope="package")


server_side_only = _only("server-side-apply")
dynamic_only = _only("dynamic-apply")
