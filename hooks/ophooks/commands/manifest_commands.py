"""`ophooks validate`, `render` and `snapshot`. What they need is imported only when they run."""

import os
import re
import sys
from pathlib import Path

import click

from ophooks.commands.diagnostics import CannotRun, Level, Reporter
from ophooks.commands.inputs import files
from ophooks.commands.inputs.files import FILE
from ophooks.settings import Connect

# What a small cluster leaves of the smallest quota, which is 1,000 requests a day.
_QUOTA_ITEMS = 300


def one_namespace(_context: click.Context, _option: click.Parameter, value: str | None) -> str:
    if value is not None and not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", value):
        raise click.BadParameter("write the name of one namespace")
    return value or ""


namespace_option = click.option(
    "--namespace",
    "-n",
    metavar="NAME",
    callback=one_namespace,
    help="The namespace for manifests that have none.",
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
    help="github prints annotations for GitHub Actions.",
)
@click.option(
    "--vault-file", type=FILE, help="Also check items, fields and keys against this snapshot."
)
@click.option(
    "--policy",
    type=FILE,
    multiple=True,
    help="Check this policy, and the manifests against it. May be repeated.",
)
@click.option(
    "--repository",
    is_flag=True,
    help="Treat named files as in a folder: skip empty or broken ones that do not use ophooks.",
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
    from ophooks.commands.validate import key_check, policy_check, review

    paths = paths if policy else files.or_standard_input(paths)
    vault, variables = None, Variables()
    if vault_file:
        from ophooks.commands.render import preview

        vault = preview.VaultAccess(os.environ, vault_file)
        policy = policy or tuple(map(Path, filter(None, [os.environ.get("POLICY_FILE")])))
    copying = vault.settings.copying if vault else Copying()
    policies = policy_check.Policies(policy, vault.vaults if vault else None)
    reporter = Reporter(variables.restore, policies.reports)
    keys = key_check.KeyCheck(policies.namespaces)
    try:
        for source in policies.read_labels(files.gather(paths, exclude, repository=repository)):
            reviewed = review.review_file(source, copying, namespace, variables)
            reporter.files.append(reviewed.report)
            policies.check(reviewed, source)
            if vault:
                preview.previews(reviewed, vault, is_check=True)
            keys.add(reviewed)
        keys.finish()
    finally:
        # A file that cannot be read hides no finding before it.
        for line in reporter.lines(form) if form != "json" else ():
            click.echo(line)
    click.echo(reporter.as_json() if form == "json" else reporter.summary(has_paths=bool(paths)))
    sys.exit(1 if reporter.count(Level.ERROR) or (strict and reporter.count(Level.WARNING)) else 0)


@click.command()
@files.paths_argument
@files.exclude_option
@namespace_option
@click.option(
    "--vault-file", type=FILE, help="Read this sample vault or snapshot instead of 1Password."
)
@click.option(
    "--policy",
    type=FILE,
    envvar="POLICY_FILE",
    help="Apply this policy, with its default vaults and tokens. The default is POLICY_FILE.",
)
@click.option("--show-values", is_flag=True, help="Print the values, which are otherwise masked.")
def render(
    paths: tuple[str, ...],
    exclude: tuple[str, ...],
    namespace: str,
    vault_file: Path | None,
    policy: Path | None,
    show_values: bool,
) -> None:
    """Print the Secrets that manifests would give, with no cluster.

    A PATH is a file, a folder, or - for standard input. Without --vault-file, set OP_CONNECT_HOST
    and OP_CONNECT_TOKEN. See docs/authoring.md.

    \b
    Exit codes:
      0  every Secret was printed
      1  a manifest has an error
      2  a path, the vault file, the policy or 1Password could not be read
    """
    from ophooks.commands.render import preview, secret_yaml
    from ophooks.commands.validate import policy_check, review

    vault, secrets = preview.VaultAccess(os.environ, vault_file), []
    if show_values and vault.is_snapshot:
        raise CannotRun("A snapshot has no values to show. Leave out --show-values.")
    policies = policy_check.Policies([policy] if policy else [], vault.vaults)
    reporter = Reporter(policies=policies.reports)
    try:
        if reporter.count(Level.ERROR):
            raise CannotRun("The policy cannot be used.")
        sources = files.gather(files.or_standard_input(paths), exclude, repository=False)
        for source in policies.read_labels(sources):
            reviewed = review.review_file(source, vault.settings.copying, namespace)
            reporter.files.append(reviewed.report)
            policies.check(reviewed, source, unsure=Level.ERROR)
            for request, secret in preview.previews(reviewed, vault, is_check=False):
                secrets.append(secret_yaml.as_yaml(request, secret, show_values=show_values))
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
    "--vault", multiple=True, metavar="NAME", help="List only this vault. May be repeated."
)
@click.option(
    "--output", "-o", type=FILE, help="Write to this file. A failure leaves it unchanged."
)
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
    from ophooks.onepassword.connections import new_client

    settings = preview.load_settings(os.environ, with_access=True)
    if settings.source is None:
        raise CannotRun(preview.SET_CREDENTIALS)
    source = new_client(settings.source)
    if max_items is None and not isinstance(settings.source, Connect):
        max_items = _QUOTA_ITEMS
    if output and not output.parent.is_dir():
        raise CannotRun(printable(f"There is no folder {output.parent}. Create it first."))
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
