"""`ophooks doctor`. The clients are imported only when it runs."""

import os
import sys
from typing import TYPE_CHECKING

import click

from ophooks.commands.diagnostics import CannotRun
from ophooks.commands.manifest_commands import one_namespace

if TYPE_CHECKING:
    from ophooks.kube.client import ApiClient


context_option = click.option(
    "--context", metavar="NAME", help="The kubeconfig's context, if not the current one."
)
namespace_option = click.option(
    "--namespace",
    "-n",
    metavar="NAME",
    callback=one_namespace,
    help="Look at the items, Secrets and workloads of this namespace only.",
)


def connect(context: str | None) -> tuple[str, "ApiClient"]:
    """Return the name of the kubeconfig's context, and a client for its cluster."""
    from ophooks.commands.doctor import gather, kubeconfig
    from ophooks.kube.client import ApiClient
    from ophooks.settings import SettingError

    try:
        context, configuration = kubeconfig.load(os.environ.get("KUBECONFIG"), context)
        return context, ApiClient(configuration, gather.TIMEOUT_SECONDS)
    except SettingError as error:
        raise CannotRun(str(error)) from None


@click.command()
@click.argument("paths", nargs=-1, metavar="[PATH]...")
@context_option
@namespace_option
@click.option(
    "--output",
    "-o",
    type=click.Choice(["table", "json", "script", "policy"]),
    default="table",
    show_default=True,
    help="script prints the commands that hand the Secrets of External Secrets to the manifests. "
    "policy prints the narrowest policy for what the cluster uses now.",
)
@click.option("--strict", is_flag=True, help="Exit with 1 for a warning too.")
def doctor(
    context: str | None, namespace: str, output: str, strict: bool, paths: tuple[str, ...]
) -> None:
    """Check a cluster, and show which item feeds which Secret and workloads.

    With the PATH of a file or folder, or - for standard input, it also tells which keys those
    manifests would change. It changes nothing and prints no values. See docs/doctor.md.

    \b
    Exit codes:
      0  no error
      1  an error was found
      2  the cluster could not be examined
      3  no error was found, but a check is incomplete
    """
    from ophooks.commands.doctor import gather, needed_policy, printing, report
    from ophooks.commands.doctor.previews import Previewer
    from ophooks.commands.doctor.survey import Survey

    if output == "script" and not paths:
        raise click.UsageError("For a script, name the manifests that are to get the Secrets.")
    if output == "policy" and paths:
        raise click.UsageError("A policy comes from the cluster alone. Leave out the paths.")
    context, client = connect(context)
    facts = gather.Reader(client, namespace).read(with_secret_data=output != "policy")
    survey = Survey(facts)
    if output == "policy":
        click.echo(needed_policy.as_yaml(survey).encode(), nl=False)
        if gaps := needed_policy.gaps(survey):
            click.echo(f"This is not a whole policy: {'; '.join(gaps)}.", err=True)
        sys.exit(3 if gaps else 0)
    facts.probe = gather.probe(os.environ)
    if paths:
        facts.previews = list(Previewer(client, survey, os.environ).previews(paths))
    result = report.run_checks(survey, context, report.MANIFESTS if output == "script" else "")
    if output == "script":
        click.echo(printing.as_script(facts.previews or (), context), nl=False)
        click.echo(printing.beside_script(result), nl=False, err=True)
    else:
        click.echo(printing.as_json(result) if output == "json" else printing.as_table(result))
    sys.exit(result.exit_code(strict=strict))
