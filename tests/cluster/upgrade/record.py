"""Record what a release leaves in a cluster.

    python -m tests.cluster.upgrade.record FORMAT CHECKOUT

`recorded/format-1` is from efb6f62, and `recorded/format-2` from a936079. Their generated values
were made for them, and protect nothing.
"""

import itertools
import tempfile
from pathlib import Path

import click

from tests.cluster import own_cluster
from tests.cluster.upgrade import release
from tests.cluster.upgrade.scenario import SCENARIOS


@click.command()
@click.argument("version", metavar="FORMAT", type=click.IntRange(1, max(SCENARIOS)))
@click.argument("checkout", type=click.Path(exists=True, resolve_path=True, path_type=Path))
def main(version, checkout):
    """Run the release in CHECKOUT under both apply strategies, and save all its objects."""
    for strategy in ("server-side-apply", "dynamic-apply"):
        with (
            tempfile.TemporaryDirectory() as folder,
            own_cluster.started(Path(folder), strategy) as stack,
        ):
            # IDs and times come from this counter. A test's account counts from 0, so what it
            # makes has other IDs than the recorded items, and is newer.
            stack.connect.account._serial = itertools.count(-100_000)
            release.install_in(stack, checkout, SCENARIOS[version])
            scenario = SCENARIOS[version](stack)
            scenario.create()
            scenario.save()


if __name__ == "__main__":
    main()
