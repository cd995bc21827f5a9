"""Run the benchmark and print its tables. docs/performance.md describes the method."""

from pathlib import Path

import click
import pytest

from bench import scenarios
from bench.rig import Rig
from ophooks.sync.retries import Retries

RESYNC_SECONDS = round(Retries(polling_interval=600).regular)
PARTS = ("items", "parents", "scale", "restarts")


def _spread(delays):
    return f"{delays[0]:.1f}, {delays[1]:.1f} s"


def _by_process(unit):
    return lambda values: ", ".join(f"{name} {value:.0f} {unit}" for name, value in values.items())


ROWS = {
    "first sync": ("Until all Secrets exist", "{:.1f} s".format),
    "first requests": ("Connect requests for that, an item", "{:.2f}".format),
    "idle seconds": ("Idle time measured", "{} s".format),
    "idle requests": ("Connect requests a minute, idle", "{:,.0f}".format),
    "idle writes": ("Writes to the cluster, idle", str),
    "idle cpu": ("Idle CPU, of one core", "{:.1f} %".format),
    "rotation": ("Rotation to Secret, median and worst", _spread),
    "rotation fetches": ("Item fetches a rotation, polling included", "{:,.0f}".format),
    "burst": ("A fifth of the items rotate at once", "{:.1f} s".format),
    "memory": ("Memory", _by_process("MiB")),
    "workload": ("Rotation for an annotated workload", _spread),
    "filled": ("Rotation for a filled Secret", _spread),
    "moved": ("A title moves to another item", _spread),
    "late": ("An item is created after its manifest", _spread),
    "restarts": ("Until all have restarted", "{:.1f} s".format),
    "restart cpu": ("CPU for that", _by_process("s")),
    "extra restarts": ("Restarts beyond one each", str),
    "failed calls": ("Hook calls that failed or timed out", str),
}


def measure(scenario, *arguments, operator=None):
    try:
        with Rig(operator) as rig:
            return scenario(rig, *arguments)
    except pytest.skip.Exception as missing:
        raise click.ClickException(missing.msg) from None


def print_table(columns):
    click.echo(f"\n| | {' | '.join(columns)} |\n|{' --- |' * (len(columns) + 1)}")
    for key, (label, show) in ROWS.items():
        cells = [
            show(figures[key]) if figures.get(key) is not None else ""
            for figures in columns.values()
        ]
        if any(cells):
            click.echo(f"| {label} | {' | '.join(cells)} |")


@click.command(help=__doc__)
@click.option(
    "--operator",
    type=click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path),
    help="The official operator's binary, for a column of its own.",
)
@click.option("--items", "count", type=click.IntRange(20, 2000), default=1000, show_default=True)
@click.option("--part", "parts", type=click.Choice(PARTS), multiple=True, help="Default: all.")
@click.option(
    "--idle",
    type=click.IntRange(10),
    default=RESYNC_SECONDS,
    show_default=True,
    help="Seconds of rest for ophooks. The default covers one resync of every item.",
)
def main(operator, count, parts, idle):
    parts = parts or PARTS
    columns = {}
    if "items" in parts:
        if operator:
            columns[f"operator, {count:,} items"] = measure(
                scenarios.items, count, 60, operator=operator
            )
        columns[f"ophooks, {count:,} items"] = measure(scenarios.items, count, idle, count // 5)
    if "scale" in parts:
        columns[f"ophooks, {10 * count:,} items"] = measure(
            scenarios.items, 10 * count, 60, 2 * count
        )
    if columns:
        print_table(columns)
    if "parents" in parts:
        print_table({"median and worst": measure(scenarios.other_parents)})
    if "restarts" in parts:
        print_table({f"{count:,} Deployments": measure(scenarios.restarts, count)})


main()
