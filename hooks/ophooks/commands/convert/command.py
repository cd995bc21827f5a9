"""`ophooks convert`. What it needs is imported only when it runs."""

import sys
from pathlib import Path

import click

from ophooks.commands.diagnostics import FileReport, Level, Reporter, counted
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
      2  a path could not be read or written
    """
    from ophooks.commands.convert import eso_objects, output, policy_rules, removal
    from ophooks.commands.convert.converter import Converter
    from ophooks.commands.convert.inventory import Inventory

    paths = files.or_standard_input(paths)
    if in_place and "-" in paths:
        raise click.UsageError("--in-place needs files or folders, not standard input.")
    by_store, snapshot = _vaults_by_store(vaults), None
    if vault_file:
        from ophooks.commands.render import vault_files

        snapshot = vault_files.load(vault_file)
    scanned = map(eso_objects.scan, files.gather(paths, exclude, repository=False, scripts=True))
    relevant = [file for file in scanned if file.is_relevant]
    removal.report(relevant)
    inventory = Inventory(relevant, by_store, provider, snapshot)
    converter = Converter(relevant, inventory, in_place=in_place)
    changes = [(file.source, converter.convert(file)) for file in relevant]
    policy = converter.policy.finish()
    reports = [FileReport(file.source.name, file.diagnostics) for file in relevant]
    for line in Reporter(inventory.variables.restore, files=reports).lines("text"):
        click.echo(line, err=True)
    left = sum(entry.level is Level.ERROR for report in reports for entry in report.diagnostics)

    if write_policy:
        output.write_policy(write_policy, policy)
    for source, edits in changes:
        if in_place and edits and source.path:
            output.edit_file(source.path, source.content, edits)
    manifests = "" if in_place else "".join(converter.documents)
    comments = "" if write_policy else policy_rules.as_comments(policy)
    click.echo((manifests + comments).encode(), nl=False)
    if converter.converted or policy:
        place = "that --write-policy wrote" if write_policy else "that ends the output"
        click.echo(converter.policy.advice(policy, place), err=True)
    if total := converter.converted + left:
        click.echo(f"Converted {converter.converted} of {counted(total, 'manifest')}.", err=True)
    else:
        click.echo("There is no ExternalSecret, ClusterExternalSecret or PushSecret.", err=True)
    click.echo(removal.verdict(relevant, left), err=True)
    sys.exit(1 if left else 0)


def _vaults_by_store(options: tuple[str, ...]) -> dict[str, str]:
    by_store: dict[str, str] = {}
    for text in options:
        store, _, vault = text.partition("=") if "=" in text else ("", "", text)
        if not vault or by_store.setdefault(store, vault) != vault:
            raise click.UsageError("Give --vault one VAULT, and one STORE=VAULT for each store.")
    return by_store
