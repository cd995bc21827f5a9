"""`make soak`. tests/soak/README.md describes it."""

import secrets
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

import click
import pytest

from tests.soak import parts
from tests.soak.run import Options, soak

STRATEGIES = ("server-side-apply", "dynamic-apply")


@click.command(context_settings={"show_default": True})
@click.option("--seed", type=int, default=partial(secrets.randbelow, 10**6), show_default="random")
@click.option(
    "--seconds", type=click.IntRange(1, 3600), default=300, help="How long the chaos lasts."
)
@click.option("--parents", type=click.IntRange(1, 2000), default=200)
@click.option("--strategy", type=click.Choice(STRATEGIES), default=STRATEGIES[0])
@click.option("--parts", default=",".join(parts.names()), help="The further parts to run.")
def main(**flags):
    """Run random edits and faults on a control plane of its own, and check every change."""
    flags["parts"] = tuple(filter(None, flags["parts"].split(",")))
    options, folder = Options(**flags), Path(tempfile.mkdtemp(prefix="ophooks-soak-"))
    click.echo(f"{options}\nLogs and history: {folder}")
    try:
        outcome = soak(options, folder, click.echo)
    except pytest.skip.Exception as lack:
        raise click.ClickException(lack.msg) from None
    for heading, counts in outcome.counts.items():
        click.echo(f"{heading}: " + ", ".join(f"{what} {count}" for what, count in counts.items()))
    for violation in outcome.violations:
        click.echo(violation)
    if outcome.violations:
        click.echo(
            f"Violations: {len(outcome.violations)}. See {folder}, and repeat with\n{options}"
        )
        sys.exit(1)
    shutil.rmtree(folder)
    click.echo("No violations. The logs have been removed.")


main()
