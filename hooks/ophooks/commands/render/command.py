"""`ophooks render` and `ophooks snapshot`. What they need is imported only when they run."""

import os
import sys
from pathlib import Path

import click

from ophooks.commands.diagnostics import CannotRun, Level, Reporter
from ophooks.commands.inputs import files
from ophooks.commands.validate.command import FILE, namespace_option
from ophooks.settings import Connect

# What a small cluster leaves of the smallest quota, which is 1,000 requests a day.
_QUOTA_ITEMS = 300


@click.command()
@files.paths_argument
@files.exclude_option
@namespace_option
@click.option(
    "--vault-file", type=FILE, help="Read this sample vault or snapshot in place of 1Password."
)
@click.option("--show-values", is_flag=True, help="Print the values, which are otherwise masked.")
def render(
    paths: tuple[str, ...],
    exclude: tuple[str, ...],
    namespace: str,
    vault_file: Path | None,
    show_values: bool,
) -> None:
    """Print the Secrets that manifests would give, with no cluster.

    A PATH is a file, a folder, or - for standard input. Without --vault-file, set OP_CONNECT_HOST
    and OP_CONNECT_TOKEN. See docs/authoring.md.

    \b
    Exit codes:
      0  every Secret was printed
      1  a manifest has an error, and gives none
      2  a path, the vault file or 1Password could not be read
    """
    from ophooks.commands.render import preview, secret_yaml
    from ophooks.commands.validate import review

    reporter, secrets = Reporter(), []
    vault = preview.VaultAccess(os.environ, vault_file)
    if show_values and vault.is_snapshot:
        raise CannotRun("A snapshot has no values to show. Leave out --show-values.")
    try:
        for source in files.gather(files.or_standard_input(paths), exclude, repository=False):
            reviewed = review.review_file(source, vault.settings.copying, namespace)
            for manifest, request in reviewed.requests:
                secret, diagnostics = preview.preview(request, vault, manifest)
                reviewed.add(manifest, diagnostics)
                if secret:
                    secrets.append(secret_yaml.as_yaml(request, secret, show_values=show_values))
            reporter.files.append(reviewed.report)
    finally:
        for line in reporter.lines("text"):
            click.echo(line, err=True)
    # Workloads that share a Secret each give it.
    click.echo("".join(dict.fromkeys(secrets)).encode(), nl=False)
    if not (secrets or reporter.count(Level.ERROR)):
        click.echo("No manifest asks for a Secret.", err=True)
    sys.exit(1 if reporter.count(Level.ERROR) else 0)


@click.command()
@click.option(
    "--vault", multiple=True, metavar="NAME", help="Take only this vault. May be repeated."
)
@click.option("--output", "-o", type=FILE, help="Write this file, which a failure leaves as it is.")
@click.option(
    "--max-items",
    type=click.IntRange(min=0),
    help=f"Refuse to read more items. With a service account the default is {_QUOTA_ITEMS}.",
)
def snapshot(vault: tuple[str, ...], output: Path | None, max_items: int | None) -> None:
    """Print the titles, labels and file names in 1Password, and no values.

    Commit the result, and give it to validate --vault-file. Set OP_CONNECT_HOST and
    OP_CONNECT_TOKEN, or OP_SERVICE_ACCOUNT_TOKEN. See docs/how-to/check-in-ci.md.

    \b
    Exit codes:
      0  the snapshot is complete
      2  1Password could not be read, and nothing was written
    """
    from ophooks.base.problems import Problem, printable
    from ophooks.commands.render import preview, vault_files
    from ophooks.server import wiring

    settings = preview.load_settings(os.environ, with_access=True)
    if settings.source is None:
        raise CannotRun(preview.SET_CREDENTIALS)
    source = wiring.source(settings)
    if max_items is None and not isinstance(settings.source, Connect):
        max_items = _QUOTA_ITEMS
    if output and not output.parent.is_dir():
        raise CannotRun(f"There is no folder {output.parent}. Create it first.")
    try:
        content = vault_files.take_snapshot(source, vault, max_items)
        if output:
            output.write_bytes(content)
        else:
            click.echo(content, nl=False)
    except Problem as problem:
        raise CannotRun(printable(problem.message)) from None
    except OSError as error:
        raise CannotRun(f"The snapshot cannot be written: {error.strerror}.") from None
