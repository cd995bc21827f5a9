"""Run the benchmark and print its tables. bench/README.md describes the method."""

import statistics
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import click
import pytest

from bench import (
    cluster_commands,
    commands,
    fan_out,
    large_secrets,
    many_vaults,
    mistakes,
    peers,
    pushes,
    reloader,
    scenarios,
    staging,
    starts,
    teams,
)
from bench.rig import Rig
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
    "starts",
    "teams",
    "tenants",
    "commands",
    "doctor",
    "mistakes",
)
SLOW_CONNECT_SECONDS = 0.01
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
    "first cpu": ("CPU of the peer or the replica until then", "{:.1f} s".format),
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
    "later rotation": ("Two more, each 7 s after the one before", _spread),
    "first fetches": ("Item fetches until then", str),
    "new namespace": ("A new namespace to its Secret, median and worst", _spread),
    "rotation to all": ("A rotation to all Secrets, median and worst", _spread),
    "rotation to keys": ("A rotation to all keys", "{:.1f} s".format),
    "rotation reported": ("Until all statuses have it, median and worst", _spread),
    "rotation fetches": ("Item fetches a rotation, polling included", "{:,.0f}".format),
    "burst": ("A fifth of the items rotate at once", "{:.1f} s".format),
    "memory": ("Memory", _by_process("MiB")),
    "workload": ("Rotation for an annotated workload", _spread),
    "filled": ("Rotation for a filled Secret", _spread),
    "merged": ("Rotation for merged keys", _spread),
    "moved": ("A title moves to another item", _spread),
    "late": ("An item is created after its manifest", _spread),
    "needless fetches": ("Fetches of items that had not changed", str),
    "edit to restart": ("An edit in 1Password to the restart, median and worst", _spread),
    "warnings": ("Warning Events", str),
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
    "conflicts": ("Writes that met a busy vault, and were sent again", str),
    "doctor": ("ophooks doctor", "{:.1f} s".format),
    "uses item": ("ophooks uses, for one item", "{:.1f} s".format),
    "uses vault": ("ophooks uses, for the whole vault", "{:.1f} s".format),
    "failed calls": ("Hook calls that failed or timed out", str),
}


def measure(scenario, *arguments, **options):
    try:
        with Rig(**options) as rig:
            return scenario(rig, *arguments)
    except pytest.skip.Exception as missing:
        raise click.ClickException(missing.msg) from None


def first_syncs(runs, count, others, **options):
    """Return a column of medians for each controller. They take turns, to meet the same load."""
    columns = {"ophooks": None} | {peer.title: peer for peer in others}
    rounds = [
        {
            name: measure(scenarios.first_sync, count, peer=peer, **options)
            for name, peer in columns.items()
        }
        for _ in range(runs)
    ]
    for results in rounds:
        for figures in results.values() if "operator" in results else ():
            for key in ("first sync", "all ready"):
                figures[f"{key} ratio"] = figures[key] / results["operator"][key]
    return {name: medians(name, [results[name] for results in rounds]) for name in columns}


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


def print_table(columns, title=""):
    click.echo(f"\n| {title} | {' | '.join(columns)} |\n|{' --- |' * (len(columns) + 1)}")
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
    "--external-secrets",
    type=(BINARY, BINARY),
    metavar="BINARY CRDS",
    help="The binary of External Secrets and the file with its CRDs, for a column of its own.",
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
def main(operator, external_secrets, stakater, count, parts, idle, runs):
    if stakater:
        peers.require_only_loopback()
    parts = parts or PARTS
    others = [peers.Operator(operator)] if operator else []
    if external_secrets:
        others.append(peers.ExternalSecrets(external_secrets[0], crds=external_secrets[1]))
    if "first" in parts:
        print_table(first_syncs(runs, count, [*others, peers.BareHook()]), f"{count:,} items")
    if "slow" in parts:
        columns = first_syncs(runs, count, others, connect_delay=SLOW_CONNECT_SECONDS)
        print_table(columns, f"Connect at {SLOW_CONNECT_SECONDS * 1000:.0f} ms")
    if "sorts" in parts:
        print_sorts(runs, count)
    if "items" in parts:
        columns = {"ophooks": measure(scenarios.items, count, idle, count // 5, paced_wait(count))}
        for peer in others:
            peer = replace(peer, polling_seconds=peers.FAST_POLLING_SECONDS)
            columns[peer.title] = measure(scenarios.items, count, 60, peer=peer)
        print_table(columns, f"{count:,} items")
    if "scale" in parts:
        print_table({f"{10 * count:,} items": measure(scenarios.items, 10 * count, 60, 2 * count)})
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
        ours = partial(measure, reloader.measure, count, idle, folder=reloader.FOLDER)
        columns = {"ophooks": ours(), "RESTART_DELAY=0": ours(settings={"RESTART_DELAY": "0"})}
        if stakater:
            peer = peers.Reloader(stakater)
            columns[peer.title] = measure(reloader.measure, count, idle, peer=peer)
        print_table(columns, f"{count:,} Deployments, {3 * count:,} ConfigMaps")
    if "large" in parts:
        print_table(
            {
                f"40 Deployments, {secrets} Secrets of 900 kB": measure(
                    large_secrets.measure, 40, secrets
                )
                for secrets in (13, 15)
            }
        )
    if "starts" in parts:
        warm, cold = count * 6 // 5, 3 * count
        columns = {
            f"{warm:,} items": measure(starts.measure, warm, False),
            f"{cold:,} items, and a new replica": measure(starts.measure, cold, True),
        }
        print_table(columns, "While Metacontroller starts")
    if "teams" in parts:
        sizes = (max(1, count // 500), max(1, count // teams.TOKENS))
        columns = {f"{size} items each": measure(teams.many_tokens, size) for size in sizes}
        print_table(columns, f"{teams.TOKENS} tokens, one of whose servers hangs")
    if "tenants" in parts:
        print_table({"Beside a tenant's bcrypt hashes": measure(teams.many_hashes)})
        print_table({f"{teams.WRITERS} writers of one Secret": measure(teams.many_writers)})
    if "commands" in parts:
        click.echo(commands.table(3 * count // 10))
    if "doctor" in parts:
        sizes = (count // 20, count)
        columns = {f"{size:,}": measure(cluster_commands.measure, size) for size in sizes}
        print_table(columns, "Items, each with a Deployment")
    if "mistakes" in parts:
        keys = measure(mistakes.large_keys, folder=WITH_GENERATORS)
        deletion = measure(mistakes.deleted_namespace, count)
        print_table({"One tenant's mistake": measure(mistakes.failing_items) | keys | deletion})


main()
