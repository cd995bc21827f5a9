"""Find the cluster: KUBECONFIG when it is set, and else the pod's own service account."""

import contextlib
import importlib.util
import ipaddress
import os
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.request import getproxies

import urllib3

from ophooks.base.formats import Json
from ophooks.base.problems import listed, quoted
from ophooks.settings import SettingError, Tokens

if TYPE_CHECKING:
    from kubernetes.client import Configuration

POD_FOLDER = Path("/var/run/secrets/kubernetes.io/serviceaccount")

_DEFAULT_KUBECONFIG = "~/.kube/config"
_NOT_IN_A_POD = "There is no service account for the cluster. Outside a pod, set KUBECONFIG."


class InCluster:
    """The pod's service account, read without the `kubernetes` package, which the image lacks."""

    def __init__(self) -> None:
        self.token = Tokens("The service account's token file", path=POD_FOLDER / "token")
        self.ca = str(POD_FOLDER / "ca.crt")
        try:
            self.host = os.environ["KUBERNETES_SERVICE_HOST"].lower()
            self.port = int(os.environ["KUBERNETES_SERVICE_PORT"])
            if self.host and self.token.read() and Path(self.ca).read_bytes():
                return
        except (KeyError, ValueError, OSError, SettingError):
            pass
        raise SettingError(_NOT_IN_A_POD)

    def proxy(self, size: int) -> urllib3.PoolManager | None:
        """Return connections through the environment's proxy, if it applies to the API server."""
        proxies = getproxies()
        proxy = proxies.get("https") or proxies.get("all")
        if not proxy or any(map(self._is_named_by, proxies.get("no", "").split(","))):
            return None
        try:
            return urllib3.ProxyManager(proxy, maxsize=size, ca_certs=self.ca)
        except (urllib3.exceptions.HTTPError, ValueError):
            # The error quotes the URL, which may hold a password.
            raise SettingError("HTTPS_PROXY or ALL_PROXY is not an http or https URL.") from None

    @property
    def address(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def _is_named_by(self, entry: str) -> bool:
        """Whether an entry of NO_PROXY covers the API server: a network, a domain, or `*`."""
        entry = entry.strip().lower().lstrip(".")
        with contextlib.suppress(ValueError):
            return ipaddress.ip_address(self.host) in ipaddress.ip_network(entry, strict=False)
        names = self.host, self.address
        return entry == "*" or any(f".{name}".endswith(f".{entry}") for name in names)

    def auth_settings(self) -> dict[str, dict[str, str]]:
        """Return the current token, in the form that the package's `Configuration` gives."""
        return {"BearerToken": {"value": f"Bearer {self.token.read()[0]}"}}


def for_service(kubeconfig: str | None) -> "Configuration | InCluster":
    """Return the service's credentials. Only a kubeconfig needs the package."""
    return from_kubeconfig(kubeconfig)[1] if kubeconfig else InCluster()


def pod_namespace() -> str:
    """Return the namespace of the pod's service account, or "" if that is not mounted."""
    try:
        return (POD_FOLDER / "namespace").read_text().strip()
    except OSError:
        return ""


def from_kubeconfig(
    kubeconfig: str | None, context: str | None = None
) -> tuple[str, "Configuration"]:
    """Return the name of the context and its credentials, found as kubectl does."""
    if importlib.util.find_spec("kubernetes") is None:
        raise SettingError(
            "Reading a kubeconfig needs the Python package kubernetes, which the image leaves out. "
            "Run: pip install kubernetes"
        )
    import yaml
    from kubernetes import client, config

    source = "KUBECONFIG" if kubeconfig else _DEFAULT_KUBECONFIG
    try:
        names = (kubeconfig or _DEFAULT_KUBECONFIG).split(os.pathsep)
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
