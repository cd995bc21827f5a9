"""Run the benchmark and print its tables. bench/README.md describes the method."""

import statistics
import time
from pathlib import Path

import click
import pytest

from bench import (
    fan_out,
    large_secrets,
    many_vaults,
    mistakes,
    pushes,
    reloader,
    scenarios,
    staging,
    validation,
)
from bench.rig import Rig, require_only_loopback
from ophooks.sync.retries import Retries, paced_wait

RESYNC_SECONDS = round(Retries(600, time.monotonic).regular)
PARTS = (
    "first",
    "slow",
    "sorts",
    "items",
    "parents",
    "scale",
    "vaults",
    "fan-out",
    "pushes",
    "restarts",
    "staging",
    "reloader",
    "large",
    "validate",
    "mistakes",
)
SLOW_CONNECT_SECONDS = 0.05
WITH_GENERATORS = "tests/cluster/with_generators"
BINARY = click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path)


def _spread(delays):
    return f"{delays[0]:.1f}, {delays[1]:.1f} s"


def _by_process(unit):
    return lambda values: ", ".join(f"{name} {value:.0f} {unit}" for name, value in values.items())


ROWS = {
    "first sync": ("Until all Secrets exist", "{:.1f} s".format),
    "first sync ratio": ("As a share of the operator's time", "{:.2f}".format),
    "all ready": ("Until all are Ready", "{:.1f} s".format),
    "all ready ratio": ("As a share of the operator's time", "{:.2f}".format),
    "sync cpu": ("Service CPU a sync", "{:.1f} ms".format),
    "first requests": ("Connect requests, an item", "{:.2f}".format),
    "recheck cpu": ("CPU while new Secrets are synced once more, of one core", "{:.1f} %".format),
    "idle seconds": ("Idle time measured", "{} s".format),
    "idle requests": ("Connect requests a minute, idle", "{:,.0f}".format),
    "idle writes": ("Writes to the cluster, idle", str),
    "idle cpu": ("Idle CPU, of one core", "{:.1f} %".format),
    "replica cpu": ("Idle CPU of the replica alone", "{:.1f} %".format),
    "lists a vault": ("Lists of each vault in 30 s", "{:.2f}".format),
    "rotation": ("Rotation to Secret, median and worst", _spread),
    "first fetches": ("Item fetches until then", str),
    "new namespace": ("A new namespace to its Secret, median and worst", _spread),
    "rotation to all": ("A rotation to all Secrets", "{:.1f} s".format),
    "rotation fetches": ("Item fetches a rotation, polling included", "{:,.0f}".format),
    "burst": ("A fifth of the items rotate at once", "{:.1f} s".format),
    "memory": ("Memory", _by_process("MiB")),
    "workload": ("Rotation for an annotated workload", _spread),
    "filled": ("Rotation for a filled Secret", _spread),
    "merged": ("Rotation for merged keys", _spread),
    "moved": ("A title moves to another item", _spread),
    "late": ("An item is created after its manifest", _spread),
    "first restart": ("Until the first restarts", "{:.1f} s".format),
    "restarts": ("Until all have restarted", "{:.1f} s".format),
    "change to restart": ("A ConfigMap's change to the restart, median and worst", _spread),
    "restart cpu": ("CPU for that", _by_process("s")),
    "extra restarts": ("Restarts beyond one each", str),
    "bad restarts": ("Pods that start with a wrong value", str),
    "all served": ("Until each has its own Secret", "{:.1f} s".format),
    "peak memory": ("Peak memory", _by_process("MiB")),
    "first downloads": ("Downloads of each failing item's file, at first", "{:.1f}".format),
    "later downloads": ("Downloads in 30 s after that", str),
    "other key": ("Another namespace's RSA key, median and worst", _spread),
    "namespace gone": ("Until a deleted namespace is gone", "{:.1f} s".format),
    "refused creates": ("Attempts to write its Secrets meanwhile", str),
    "other rotation": ("Another namespace's rotation meanwhile", "{:.1f} s".format),
    "all pushed": ("Until each has its item", "{:.1f} s".format),
    "change to item": ("A Secret's change to its item, median and worst", _spread),
    "extra writes": ("Writes to 1Password beyond one for each change", str),
    "failed calls": ("Hook calls that failed or timed out", str),
}


def measure(scenario, *arguments, **options):
    try:
        with Rig(**options) as rig:
            return scenario(rig, *arguments)
    except pytest.skip.Exception as missing:
        raise click.ClickException(missing.msg) from None


def first_syncs(title, runs, count, operator, **options):
    """Return a column of medians for each controller. They take turns, to meet the same load."""
    ours, theirs = [], []
    for _ in range(runs):
        figures = measure(scenarios.first_sync, count, **options)
        ours.append(figures)
        if operator:
            theirs.append(measure(scenarios.first_sync, count, operator=operator, **options))
            for key in ("first sync", "all ready"):
                figures[f"{key} ratio"] = figures[key] / theirs[-1][key]
    columns = {f"operator, {title}": theirs, f"ophooks, {title}": ours}
    return {name: medians(name, results) for name, results in columns.items() if results}


def medians(name, results):
    """Return the median of each figure. Every run's figures go to standard error."""
    for figures in results:
        click.echo(f"{name}: { {key: round(one, 2) for key, one in figures.items()} }", err=True)
    return {key: statistics.median(figures[key] for figures in results) for key in results[0]}


def print_sorts(runs, count):
    keys = ("first sync", "all ready", "sync cpu")
    lines = [
        f"\n| {count:,} Secrets | {' | '.join(ROWS[key][0] for key in keys)} |",
        f"|{' --- |' * (len(keys) + 1)}",
    ]
    for sort in ("shaped", "generated"):
        results = [
            measure(scenarios.first_sync, count, sort, folder=WITH_GENERATORS) for _ in range(runs)
        ]
        figures = medians(sort, results)
        cells = (ROWS[key][1](figures[key]) for key in keys)
        lines.append(f"| {sort.title()} | {' | '.join(cells)} |")
    click.echo("\n".join(lines))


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
    type=BINARY,
    help="The official operator's binary, for a column of its own.",
)
@click.option(
    "--reloader",
    "stakater",
    type=BINARY,
    help="Reloader's binary, for a column of its own. Loopback must be the only network interface.",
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
@click.option(
    "--runs",
    type=click.IntRange(1),
    default=3,
    show_default=True,
    help="How often the parts first, slow and sorts run. Their figures are medians.",
)
def main(operator, stakater, count, parts, idle, runs):
    if stakater:
        require_only_loopback()
    parts = parts or PARTS
    columns = {}
    if "first" in parts:
        columns |= first_syncs(f"{count:,} items", runs, count, operator)
    if "slow" in parts:
        # The operator makes its requests one after another, so all items would take it minutes.
        title = f"{count // 10:,} items, Connect at {SLOW_CONNECT_SECONDS * 1000:.0f} ms"
        columns |= first_syncs(
            title, runs, count // 10, operator, connect_delay=SLOW_CONNECT_SECONDS
        )
    if columns:
        print_table(columns)
    if "sorts" in parts:
        print_sorts(runs, count)
    columns = {}
    if "items" in parts:
        if operator:
            columns[f"operator, {count:,} items"] = measure(
                scenarios.items, count, 60, operator=operator
            )
        columns[f"ophooks, {count:,} items"] = measure(
            scenarios.items, count, idle, count // 5, paced_wait(count)
        )
    if "scale" in parts:
        columns[f"ophooks, {10 * count:,} items"] = measure(
            scenarios.items, 10 * count, 60, 2 * count
        )
    if columns:
        print_table(columns)
    if "vaults" in parts:
        title = f"{many_vaults.VAULTS} vaults of {many_vaults.ITEMS_PER_VAULT} items"
        print_table({title: measure(many_vaults.measure)})
    if "fan-out" in parts:
        print_table({f"{count // 2} namespaces": measure(fan_out.measure, count // 2)})
    if "pushes" in parts:
        figures = measure(pushes.measure, pushes.COUNT, settings=pushes.SETTINGS)
        print_table({f"{pushes.COUNT} pushed Secrets": figures})
    if "parents" in parts:
        print_table({"median and worst": measure(scenarios.other_parents)})
    if "restarts" in parts:
        print_table({f"{count:,} Deployments": measure(scenarios.restarts, count)})
    if "staging" in parts:
        print_table({f"{count // 5} readers of one item": measure(staging.measure, count // 5)})
    if "reloader" in parts:
        title, columns = f"{count:,} Deployments, {3 * count:,} ConfigMaps", {}
        if stakater:
            columns[f"Reloader, {title}"] = measure(
                reloader.measure, count, idle, reloader=stakater
            )
        ours = measure(reloader.measure, count, idle, folder=reloader.FOLDER)
        print_table(columns | {f"ophooks, {title}": ours})
    if "large" in parts:
        print_table(
            {
                f"40 Deployments, {secrets} Secrets of 900 kB": measure(
                    large_secrets.measure, 40, secrets
                )
                for secrets in (13, 15)
            }
        )
    if "validate" in parts:
        click.echo(validation.table(count // 10))
    if "mistakes" in parts:
        keys = measure(mistakes.large_keys, folder=WITH_GENERATORS)
        deletion = measure(mistakes.deleted_namespace, count)
        print_table({"One tenant's mistake": measure(mistakes.failing_items) | keys | deletion})


main()
