"""`ophooks uses`. The clients are imported only when it runs."""

import json
import sys
import time

import click
import msgspec

from ophooks.base.problems import Problem
from ophooks.commands.doctor.command import context_option, namespace_option

_POLL_SECONDS = 3
_LONGEST_CHECK_SECONDS = 30
_EXIT_CODES = {"current": 0, "outdated": 1, "unknown": 3}


@click.command()
@click.argument("reference")
@context_option
@namespace_option
@click.option("--output", "-o", type=click.Choice(["table", "json"]), default="table")
@click.option("--check", is_flag=True, help="Exit with 0 only if everything is current.")
@click.option("--wait", is_flag=True, help="Wait until --check would pass, and show the progress.")
@click.option(
    "--timeout", type=click.IntRange(0), default=900, show_default=True, help="Seconds to --wait."
)
@click.option("--item-version", type=click.IntRange(1), help="The item's version in 1Password.")
def uses(
    reference: str,
    context: str | None,
    namespace: str,
    output: str,
    check: bool,
    wait: bool,
    timeout: int,
    item_version: int | None,
) -> None:
    """Show the Secrets, workloads and pods that use a vault, an item or a field.

    REFERENCE is op://VAULT[/ITEM[/FIELD]], by titles or IDs. It prints no values, and needs no
    1Password token. See docs/doctor.md.

    \b
    Exit codes, with --check or --wait:
      0  every Secret and pod is current
      1  one has an old value
      2  the cluster could not be examined
      3  the state of one is unknown
    """
    from ophooks.commands.doctor import gather, report
    from ophooks.commands.uses import matching, usage

    try:
        wanted = matching.Wanted.parse(reference)
    except Problem as problem:
        raise click.BadParameter(problem.message, param_hint="REFERENCE") from None
    if item_version and not wanted.item:
        raise click.UsageError("--item-version needs a reference to an item or a field.")
    context, client = gather.connect(context)
    began, progress = time.monotonic(), ""
    while True:
        elapsed = time.monotonic() - began
        survey = gather.Reader(client, namespace).read(with_secret_data=False)
        found = usage.find(survey, wanted, item_version)
        # An edit from just before this command may not have been noticed yet.
        delay = usage.watch_delay(survey, found) if (check or wait) and not item_version else 0
        is_early = found.state == "current" and elapsed < delay
        if is_early:
            late = f"An edit can take {delay} s to arrive. Wait for that, or give --item-version."
            found.unchecked.append(late)
        may_wait = elapsed < timeout if wait else is_early and delay <= _LONGEST_CHECK_SECONDS
        if found.state == "current" or not may_wait:
            break
        if wait and progress != (progress := found.summary()):
            click.echo(progress, err=True)
        time.sleep(_POLL_SECONDS)

    if output == "json":
        head = {"context": context, "namespace": namespace or None, "state": found.state}
        click.echo(json.dumps(head | msgspec.to_builtins(found), indent=2))
    else:
        click.echo(f"{report.heading(context, namespace)}\n\n{found.table()}")
    sys.exit(_EXIT_CODES[found.state] if check or wait else 0)
