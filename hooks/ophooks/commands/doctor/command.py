"""`ophooks doctor`. The clients are imported only when it runs."""

import os
import sys

import click

from ophooks.commands.diagnostics import Level
from ophooks.commands.manifest_commands import one_namespace

context_option = click.option("--context", metavar="NAME", help="The kubeconfig context to use.")
namespace_option = click.option(
    "--namespace", "-n", metavar="NAME", callback=one_namespace, help="Look at this namespace only."
)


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
    help="script: the commands that take Secrets over from External Secrets. "
    "policy: the narrowest policy that allows what the cluster uses now.",
)
@click.option("--strict", is_flag=True, help="Exit with 1 for a warning too.")
def doctor(
    context: str | None, namespace: str, output: str, strict: bool, paths: tuple[str, ...]
) -> None:
    """Check a cluster, and show which item feeds which Secret and workloads.

    It changes nothing and prints no values. Give the PATH of manifests, or - for standard input,
    to see which keys they would change. See docs/doctor.md.

    \b
    Exit codes:
      0  no error
      1  an error was found
      2  the cluster could not be examined
      3  no error was found, but a check is incomplete
    """
    from ophooks.commands.doctor import gather, policies, previews, report
    from ophooks.commands.doctor.checks import onepassword

    if output == "script" and not paths:
        raise click.UsageError("--output script needs the PATH of the new manifests.")
    if output == "policy" and paths:
        raise click.UsageError("--output policy reads only the cluster. Leave out the paths.")
    context, client = gather.connect(context)
    survey = gather.Reader(client, namespace).read(with_secret_data=output != "policy")
    if output == "policy":
        click.echo(policies.as_yaml(survey).encode(), nl=False)
        if gaps := policies.gaps(survey):
            click.echo(f"This is not a whole policy: {'; '.join(gaps)}.", err=True)
        sys.exit(3 if gaps else 0)
    survey.from_shell["1password"] = list(onepassword.probe(os.environ))
    if paths:
        planned = list(previews.Previewer(client, survey, os.environ).previews(paths))
        survey.from_shell["manifests"] = list(previews.check(survey, planned))
    result = report.Report(survey, context, ["manifests"] if output == "script" else report.CHECKS)
    if output == "script":
        click.echo(previews.as_script(planned, context), nl=False)
        for line in report.described(f for f in result.all_findings if f.level is not Level.NOTE):
            click.echo(line, err=True)
    else:
        click.echo(result.as_json() if output == "json" else result.as_table())
    sys.exit(result.exit_code(strict=strict))
