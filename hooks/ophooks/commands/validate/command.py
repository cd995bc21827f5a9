"""`ophooks validate`. What it needs is imported only when it runs."""

import os
import re
import sys
from pathlib import Path

import click

from ophooks.commands.diagnostics import Level, Reporter
from ophooks.commands.inputs import files

FILE = click.Path(dir_okay=False, path_type=Path)


def _one_namespace(_context: click.Context, _option: click.Parameter, value: str | None) -> str:
    if value is not None and not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", value):
        raise click.BadParameter("write the name of one namespace")
    return value or ""


namespace_option = click.option(
    "--namespace",
    "-n",
    metavar="NAME",
    callback=_one_namespace,
    help="The namespace of each manifest that states none.",
)


@click.command()
@files.paths_argument
@files.exclude_option
@namespace_option
@click.option(
    "--format",
    "form",
    type=click.Choice(["text", "json", "github"]),
    default="text",
    show_default=True,
    help="For a person, a script, or annotations in GitHub Actions.",
)
@click.option(
    "--vault-file", type=FILE, help="Check items, fields and keys against this snapshot too."
)
@click.option("--policy", type=FILE, multiple=True, help="Check this policy file.")
@click.option(
    "--repository",
    is_flag=True,
    help="The files are of all sorts, so treat them as if they were found in a folder.",
)
@click.option("--strict", is_flag=True, help="Exit with 1 for a warning too.")
def validate(
    paths: tuple[str, ...],
    exclude: tuple[str, ...],
    namespace: str,
    form: str,
    vault_file: Path | None,
    policy: tuple[Path, ...],
    repository: bool,
    strict: bool,
) -> None:
    """Check manifests, with no cluster or account.

    A PATH is a file, a folder, or - for standard input. See docs/authoring.md.

    \b
    Exit codes:
      0  no error
      1  an error was found
      2  a path could not be read
    """
    from ophooks.base.metadata_keys import Copying
    from ophooks.commands.inputs.variables import Variables
    from ophooks.commands.validate import review
    from ophooks.commands.validate.key_check import KeyCheck

    variables, key_check = Variables(), KeyCheck()
    reporter = Reporter(variables.restore)
    paths = paths if policy else files.or_standard_input(paths)
    vault = None
    if vault_file:
        from ophooks.commands.render import preview

        vault = preview.VaultAccess(os.environ, vault_file)
    copying = vault.settings.copying if vault else Copying()
    try:
        for path in policy:
            reporter.policies.append(review.review_policy(path))
        for source in files.gather(paths, exclude, repository=repository):
            reviewed = review.review_file(source, copying, namespace, variables)
            key_check.add(source, reviewed, preview.keys_of(reviewed, vault) if vault else {})
            reporter.files.append(reviewed.report)
        key_check.finish()
    finally:
        # A file that cannot be read hides no finding before it.
        for line in reporter.lines(form) if form != "json" else ():
            click.echo(line)
    click.echo(reporter.as_json() if form == "json" else reporter.summary(has_paths=bool(paths)))
    sys.exit(1 if reporter.count(Level.ERROR) or (strict and reporter.count(Level.WARNING)) else 0)
