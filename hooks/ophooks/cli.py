"""The `ophooks` command. Each subcommand imports what it needs, so that the others start fast."""

import logging.config
import os
import re
import secrets
import sys

import click

from ophooks import settings
from ophooks.commands.convert.command import convert
from ophooks.commands.doctor.command import doctor
from ophooks.commands.manifest_commands import render, snapshot, validate
from ophooks.server import logs
from ophooks.version import VERSION

_HELP = {"help_option_names": ["-h", "--help"]}
_TOKEN_SECRET = "ophooks-hook-token"


@click.group(commands=[convert, doctor, render, snapshot, validate], context_settings=_HELP)
@click.version_option(VERSION)
def main() -> None:
    """Metacontroller hooks that turn 1Password items into Kubernetes Secrets."""
    logs.hide_exception_texts()


def _host_and_port(_context: click.Context, _option: click.Parameter, value: str) -> str:
    match = re.fullmatch(r"(?:\[[0-9a-fA-F:.]+\]|[\w.-]+):([0-9]{1,5})", value)
    if not match or int(match[1]) > 65535:
        raise click.BadParameter("write HOST:PORT, such as 0.0.0.0:8080")
    return value


@main.command()
@click.option(
    "--bind",
    default="127.0.0.1:8080",
    show_default=True,
    metavar="HOST:PORT",
    callback=_host_and_port,
    help="The address to listen on.",
)
def serve(bind: str) -> None:
    """Serve the hooks. Settings are environment variables; see docs/settings.md."""
    from ophooks.server import runner

    logging.config.dictConfig(logs.CONFIG)
    try:
        loaded = settings.load(os.environ)
    except settings.SettingError as error:
        logging.getLogger(__name__).critical("%s", error)
        sys.exit(2)
    runner.serve(loaded, bind)


@main.command()
@click.option("--namespace", default="ophooks", show_default=True, help="That of the service.")
def create_hook_token(namespace: str) -> None:
    """Create the Secret ophooks-hook-token with a random token, unless it exists.

    The Helm chart runs this in a Job. Outside a pod, set KUBECONFIG.
    """
    from ophooks.base.problems import AskAgain
    from ophooks.kube import client, cluster, credentials

    # It has no owner and no label of a deployment tool, so that none prunes it. A token is never
    # replaced: it keys the digests on every Secret and workload.
    secret = {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": _TOKEN_SECRET, "namespace": namespace},
        "stringData": {"token": secrets.token_hex(32)},
    }
    try:
        api = client.ApiClient(credentials.for_service(os.environ.get("KUBECONFIG")))
        # Read first, since a full ResourceQuota refuses even the creation of a Secret that exists.
        exists = api.get(cluster.Address("v1", "Secret", namespace, _TOKEN_SECRET))
        outcome = "was created" if not exists and api.create(secret) else "exists already"
    except cluster.Forbidden:
        needs = (
            f"This needs the rights to get and create Secrets in {namespace}, and quota for one."
        )
        raise click.ClickException(f"The Kubernetes API refused. {needs}") from None
    except (settings.SettingError, cluster.ClusterError, AskAgain) as error:
        raise click.ClickException(str(error)) from None
    click.echo(f"The Secret {namespace}/{_TOKEN_SECRET} {outcome}.")


@main.command()
def demo() -> None:
    """Show an item becoming a Secret, a rotation and an outage. Needs no cluster or account."""
    from ophooks.commands.demo import tour
    from ophooks.kube import credentials

    try:
        credentials.require_package()  # The demo's service finds its cluster by a kubeconfig.
    except settings.SettingError as error:
        raise click.ClickException(str(error)) from None
    tour.run(click.echo)
