"""Find the cluster for a command, as kubectl does. A pod's own service account is never used."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import yaml

from ophooks.base.formats import Json
from ophooks.base.problems import listed, quoted
from ophooks.kube import credentials
from ophooks.settings import SettingError

if TYPE_CHECKING:
    from kubernetes.client import Configuration

DEFAULT = "~/.kube/config"


def load(kubeconfig: str | None, context: str | None) -> tuple[str, "Configuration"]:
    """Return the name of the context, and its credentials."""
    credentials.require_package()
    from kubernetes import client, config

    source = "KUBECONFIG" if kubeconfig else DEFAULT
    try:
        names = (kubeconfig or DEFAULT).split(os.pathsep)
        paths = (Path(name).expanduser() for name in names if name)
        parsed = {str(path): yaml.safe_load(path.read_bytes()) for path in paths if path.exists()}
        files = {path: content for path, content in parsed.items() if content}
        if not files:
            named = f" ({quoted(kubeconfig)})" if kubeconfig else ""
            raise SettingError(f"There is no kubeconfig at {source}{named}.")
        context = _context(list(files.values()), context, source)
        configuration = client.Configuration(host="")
        config.load_kube_config(os.pathsep.join(files), context, configuration, False)
        if not configuration.host:
            raise SettingError(f"The context {quoted(context)} names no server.")
    except SettingError:
        raise
    except Exception as error:  # noqa: BLE001 - a damaged file raises anything, and may be quoted.
        message = f"{source} is not a usable kubeconfig ({type(error).__name__})."
        raise SettingError(message) from None
    return context, configuration


def _context(files: list[Json], wanted: str | None, source: str) -> str:
    # Of several files, kubectl takes the first current context, and the library the last.
    name = wanted or next(filter(None, (file.get("current-context") for file in files)), "")
    known = [str(entry["name"]) for file in files for entry in file.get("contexts") or []]
    if name not in known:
        lacks = f"context {quoted(name)}" if name else "current context"
        choice = f" Give --context one of {listed(known)}." if known else ""
        raise SettingError(f"{source} has no {lacks}.{choice}")
    return name
