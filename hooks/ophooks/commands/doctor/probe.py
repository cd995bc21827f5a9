"""Ask 1Password for its vaults, and Connect for its health, if the OP_* variables say how."""

from ophooks import settings
from ophooks.base.problems import Problem
from ophooks.commands.doctor.facts import Probe
from ophooks.onepassword.connect import health
from ophooks.onepassword.connect.client import ConnectClient
from ophooks.server import wiring

# Connect's token alone names no server. The install leaves it in the user's shell.
_SOURCES = ("OP_CONNECT_HOST", "OP_SERVICE_ACCOUNT_TOKEN", "OP_SERVICE_ACCOUNT_TOKEN_FILE")
_CREDENTIALS = (*_SOURCES, "OP_CONNECT_TOKEN", "OP_CONNECT_TOKEN_FILE")
_TRUST = ("REQUESTS_CA_BUNDLE", "SSL_CERT_FILE")


def run(environment: settings.Environment) -> Probe | None:
    if not any(environment.get(name, "").strip() for name in _SOURCES):
        return None
    ours = {name: environment.get(name, "") for name in (*_CREDENTIALS, *_TRUST)}
    try:
        loaded = settings.load(ours | {"HOOK_TOKEN": "unused"})
        source = wiring.source(loaded)
    except settings.SettingError as error:
        return Probe(bad_setting=str(error))
    if loaded.source is None:
        return Probe(bad_setting="Set OP_CONNECT_TOKEN beside OP_CONNECT_HOST.")
    through = "Connect" if isinstance(loaded.source, settings.Connect) else "a service account"
    try:
        vaults = len(source.vaults())
    except Problem as problem:
        return Probe(through, problem=problem)
    parts = health.ask(source) if isinstance(source, ConnectClient) else {}
    return Probe(through, vaults, unhealthy=tuple(part for part in parts if not parts[part]))
