"""`ophooks doctor`. The clients are imported only when it runs."""

import os
import re
import sys

import click

from ophooks.commands.diagnostics import CannotRun


def _namespace(_context: click.Context, _option: click.Parameter, value: str | None) -> str:
    if value is not None and not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", value):
        raise click.BadParameter("write the name of one namespace")
    return value or ""


@click.command()
@click.argument("paths", nargs=-1, metavar="[PATH]...")
@click.option("--context", metavar="NAME", help="The kubeconfig's context, if not the current one.")
@click.option(
    "--namespace",
    "-n",
    metavar="NAME",
    callback=_namespace,
    help="Look at the items, Secrets and workloads of this namespace only.",
)
@click.option(
    "--output",
    "-o",
    type=click.Choice(["table", "json", "script"]),
    default="table",
    show_default=True,
    help="script prints the commands that hand the Secrets of External Secrets to the manifests.",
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
    from ophooks.commands.doctor import gather, kubeconfig, printing, report
    from ophooks.commands.doctor.previews import Previewer
    from ophooks.commands.doctor.survey import Survey
    from ophooks.kube.client import ApiClient
    from ophooks.settings import SettingError

    if output == "script" and not paths:
        raise click.UsageError("For a script, name the manifests that are to get the Secrets.")
    try:
        context, configuration = kubeconfig.load(os.environ.get("KUBECONFIG"), context)
        client = ApiClient(configuration, gather.TIMEOUT_SECONDS)
        facts = gather.Reader(client, namespace).read()
    except SettingError as error:
        raise CannotRun(str(error)) from None
    facts.probe = gather.probe(os.environ)
    survey = Survey(facts)
    if paths:
        facts.previews = list(Previewer(client, survey, os.environ).previews(paths))
    result = report.run_checks(survey, context, report.MANIFESTS if output == "script" else "")
    if output == "script":
        click.echo(printing.as_script(facts.previews or (), context), nl=False)
        click.echo(printing.beside_script(result), nl=False, err=True)
    else:
        click.echo(printing.as_json(result) if output == "json" else printing.as_table(result))
    sys.exit(result.exit_code(strict=strict))
