"""`ophooks convert`. What it needs is imported only when it runs."""

import sys
from pathlib import Path

import click

from ophooks.commands.inputs import files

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
    from ophooks.commands.convert import eso_objects, manual_steps, output
    from ophooks.commands.convert.converter import Converter
    from ophooks.commands.convert.inventory import Inventory

    paths = files.or_standard_input(paths)
    if in_place and "-" in paths:
        raise click.UsageError("--in-place needs files or folders, not standard input.")
    by_store, snapshot = _vaults_by_store(vaults), None
    if vault_file:
        from ophooks.commands.render import vault_files

        snapshot = vault_files.load(vault_file)
    scanned = map(eso_objects.scan, files.gather(paths, exclude, repository=False))
    relevant = [file for file in scanned if file.objects or file.diagnostics or file.config_maps]
    inventory = Inventory(relevant, by_store, provider, snapshot)
    converter = Converter(relevant, inventory, in_place=in_place)
    changes = [(file.source, converter.convert(file)) for file in relevant]
    for message in converter.messages:
        click.echo(message, err=True)

    policy = manual_steps.policy_yaml(converter.rules, converter.pushes, inventory.variables)
    if write_policy:
        output.write_policy(write_policy, policy)
        policy = ""
    for source, edits in changes:
        if in_place and edits and source.path:
            output.edit_file(source.path, source.content, edits)
    manifests = "" if in_place else "".join(converter.documents)
    comments = manual_steps.as_comments(converter.pushes, policy, inventory.variables)
    click.echo((manifests + comments).encode(), nl=False)
    click.echo(converter.summary(), err=True)
    sys.exit(1 if converter.left else 0)


def _vaults_by_store(options: tuple[str, ...]) -> dict[str, str]:
    by_store: dict[str, str] = {}
    for text in options:
        store, _, vault = text.partition("=") if "=" in text else ("", "", text)
        if not vault or by_store.setdefault(store, vault) != vault:
            raise click.UsageError("Give --vault one VAULT, and one STORE=VAULT for each store.")
    return by_store
