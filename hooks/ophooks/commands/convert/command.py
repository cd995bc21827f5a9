"""`ophooks convert`. What it needs is imported only when it runs."""

import sys
from pathlib import Path

import click

from ophooks.commands.inputs import files


@click.command()
@files.paths_argument
@files.exclude_option
@click.option("--in-place", is_flag=True, help="Rewrite the files, and print no manifest.")
@click.option(
    "--vault",
    "vaults",
    multiple=True,
    metavar="[STORE=]VAULT",
    help="The vault for stores that are not in the input. With STORE=, for that store.",
)
@click.option(
    "--provider",
    type=click.Choice(["connect", "sdk"]),
    help="The provider of a store that is not in the input.",
)
@click.option(
    "--vault-file",
    type=files.FILE,
    help="A snapshot, to find which of a store's vaults has each item.",
)
@click.option(
    "--write-policy",
    type=files.FILE,
    help="Write the policy to this new file, instead of printing it as comments.",
)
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

    A PATH is a file, a folder, or - for standard input. Give the whole repository, to learn
    whether External Secrets can then be removed. See docs/convert.md.

    \b
    Exit codes:
      0  every manifest was converted
      1  a manifest was not converted
      2  a path could not be read or written, or the input has no object
    """
    from ophooks.commands.convert import converter, eso_objects
    from ophooks.commands.convert.stores import Stores

    paths = files.or_standard_input(paths)
    if in_place and "-" in paths:
        raise click.UsageError("--in-place needs files or folders, not standard input.")
    by_store: dict[str, str] = {}
    for text in vaults:
        store, _, vault = text.partition("=") if "=" in text else ("", "", text)
        if not vault or by_store.setdefault(store, vault) != vault:
            raise click.UsageError("Give --vault one VAULT, and one STORE=VAULT for each store.")
    snapshot = None
    if vault_file:
        from ophooks.commands.render import vault_files

        snapshot = vault_files.load(vault_file)
    sources = files.gather(paths, exclude, repository=False, scripts=True)
    stores = Stores(eso_objects.Repository(sources), by_store, provider, snapshot)
    sys.exit(converter.run(stores, write_policy, in_place=in_place))
