"""`ophooks convert`. What it needs is imported only when it runs."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ophooks.commands.inputs import files
from ophooks.commands.inputs.files import or_standard_input

if TYPE_CHECKING:
    from ophooks.commands.convert.stores import Options


_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command()
@files.paths_argument
@files.exclude_option
@click.option("--in-place", is_flag=True, help="Rewrite the files, and print no manifest.")
@click.option(
    "--vault",
    "vaults",
    multiple=True,
    metavar="[STORE=]VAULT",
    help="The vault of any store that is not in the input, or of one store. May be repeated.",
)
@click.option(
    "--provider",
    type=click.Choice(["connect", "sdk"]),
    help="The provider of a store that is not in the input.",
)
@click.option(
    "--vault-file",
    type=_FILE,
    help="A snapshot, which tells in which of a store's vaults each item is.",
)
@click.option("--write-policy", type=_FILE, help="Write the policy to this file.")
def convert(
    paths: tuple[str, ...],
    exclude: tuple[str, ...],
    in_place: bool,
    vaults: tuple[str, ...],
    provider: str | None,
    vault_file: Path | None,
    write_policy: Path | None,
) -> None:
    """Convert the manifests of External Secrets Operator, with no cluster or account.

    A PATH is a file, a folder, or - for standard input. Include the stores and generators. See
    docs/convert.md.

    \b
    Exit codes:
      0  all was converted
      1  something was left as it is
      2  a path could not be read or written
    """
    from ophooks.commands.convert import converting, reporting, rewriting, scanning
    from ophooks.commands.inputs.files import gather

    paths = or_standard_input(paths)
    if in_place and "-" in paths:
        raise click.UsageError("--in-place needs files or folders, not standard input.")
    options = _options(vaults, provider, vault_file)
    scanned = map(scanning.scan, gather(paths, exclude, repository=False))
    files = [file for file in scanned if file.found or file.remarks or file.config_maps]
    run = converting.Run(files, options, in_place=in_place)
    results = [run.convert(file) for file in files]
    for line in reporting.remarks(results):
        click.echo(line, err=True)

    policy = reporting.policy(results, run.variables)
    if write_policy:
        rewriting.write_policy(write_policy, policy)
    for result in results:
        source = result.file.source
        if not in_place:
            click.echo("".join(result.texts).encode(), nl=False)
        elif result.edits and source.path:
            rewriting.write(source.path, source.content, result.edits)
    comments = reporting.comments(results, "" if write_policy else policy, run.variables)
    click.echo(comments.encode(), nl=False)
    click.echo(reporting.summary(results), err=True)
    sys.exit(1 if reporting.count_left(results) else 0)


def _options(vaults: tuple[str, ...], provider: str | None, vault_file: Path | None) -> "Options":
    from ophooks.commands.convert import stores

    by_store: dict[str, str] = {}
    for text in vaults:
        store, _, vault = text.partition("=") if "=" in text else ("", "", text)
        if not vault or by_store.setdefault(store, vault) != vault:
            raise click.UsageError("Give --vault one VAULT, and one STORE=VAULT for each store.")
    providers = {"connect": stores.CONNECT, "sdk": stores.SDK}
    snapshot = None
    if vault_file:
        from ophooks.commands.render import vault_files

        snapshot = vault_files.load(vault_file)
    return stores.Options(by_store, providers.get(provider or ""), snapshot)
