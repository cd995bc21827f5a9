"""The `ophooks` command. Each subcommand imports what it needs, so that the others start fast."""

import atexit
import gc
import logging.config
import os
import re
import sys

import click

from ophooks import settings
from ophooks.commands.convert.command import convert
from ophooks.commands.create_secrets import create_hook_token, create_secrets
from ophooks.commands.doctor.command import doctor
from ophooks.commands.manifest_commands import render, snapshot, validate
from ophooks.commands.uses.command import uses
from ophooks.server import logs
from ophooks.version import VERSION


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> object:
        """Exit as a shell would after Ctrl-C or a closed pipe. Click's 1 means findings here."""
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            sys.exit(130)
        except BrokenPipeError:
            os._exit(141)  # Python's own exit would write to the pipe again.


@click.group(
    cls=_Commands,
    commands=[convert, create_hook_token, create_secrets, doctor, render, snapshot, uses, validate],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(VERSION)
def main() -> None:
    """Metacontroller hooks that turn 1Password items into Kubernetes Secrets."""
    logs.hide_exception_texts()
    atexit.register(gc.freeze)  # Or Python scans all objects for cycles as it exits.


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
        runner.serve(settings.load(os.environ), bind)
    except settings.SettingError as error:
        logging.getLogger(__name__).critical("%s", error)
        sys.exit(2)


@main.command()
def demo() -> None:
    """Show an item becoming a Secret, a rotation and an outage. Needs no cluster or account."""
    from ophooks.commands.demo import tour

    tour.run()
