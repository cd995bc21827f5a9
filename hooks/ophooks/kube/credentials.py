"""Find the cluster: KUBECONFIG when it is set, and else the pod's own service account."""

import contextlib
import importlib.util
import ipaddress
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from urllib.request import getproxies

import urllib3

from ophooks.base import tls
from ophooks.base.formats import Json
from ophooks.base.problems import listed, quoted
from ophooks.settings import SettingError, Tokens

if TYPE_CHECKING:
    from kubernetes.client import Configuration

POD_FOLDER = Path("/var/run/secrets/kubernetes.io/serviceaccount")

_DEFAULT_KUBECONFIG = "~/.kube/config"
_POOL_SIZE = 32

Reply = tuple[int, bytes]
_Send = Callable[[str, str, bytes | None, Json, float], Reply]


class Connection(NamedTuple):
    send: _Send
    authorization: Callable[[], str]  # The header as it is now. Tokens are rotated.


def for_service(kubeconfig: str | None) -> Connection:
    """Only a kubeconfig needs the `kubernetes` package, which the image lacks."""
    if kubeconfig:
        return connect(from_kubeconfig(kubeconfig)[1])
    token = Tokens("The service account's token file", path=POD_FOLDER / "token")
    ca, host = POD_FOLDER / "ca.crt", os.environ.get("KUBERNETES_SERVICE_HOST", "").lower()
    port = None
    with contextlib.suppress(KeyError, ValueError, OSError, SettingError):
        if host and token.read() and ca.read_bytes():
            port = int(os.environ["KUBERNETES_SERVICE_PORT"])
    if port is None:
        message = "There is no service account for the cluster. Outside a pod, set KUBECONFIG."
        raise SettingError(message)
    address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    return Connection(_pod_sender(host, address, str(ca)), lambda: f"Bearer {token.read()[0]}")


def _pod_sender(host: str, address: str, ca: str) -> _Send:
    proxies = getproxies()
    proxy, exempt = proxies.get("https") or proxies.get("all"), proxies.get("no", "").split(",")
    if not proxy or any(_covers(entry, host, address) for entry in exempt):
        return tls.DirectConnections(address, ca).send
    try:
        pools = urllib3.ProxyManager(proxy, maxsize=_POOL_SIZE, ca_certs=ca)
    except (urllib3.exceptions.HTTPError, ValueError):
        # The error quotes the URL, which may hold a password.
        raise SettingError("HTTPS_PROXY or ALL_PROXY is not an http or https URL.") from None
    return _sender(pools, f"https://{address}")


def _covers(entry: str, host: str, address: str) -> bool:
    """Whether an entry of NO_PROXY names the server. urllib's proxy_bypass knows no networks."""
    entry = entry.strip().lower().lstrip(".")
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
    return entry == "*" or any(f".{name}".endswith(f".{entry}") for name in (host, address))


def connect(configuration: "Configuration") -> Connection:
    from kubernetes.client.rest import RESTClientObject

    def authorization() -> str:
        return str(configuration.auth_settings().get("BearerToken", {}).get("value", "")).strip()

    configuration.connection_pool_maxsize = _POOL_SIZE
    pools = RESTClientObject(configuration).pool_manager
    return Connection(_sender(pools, configuration.host.rstrip("/")), authorization)


def _sender(pools: urllib3.PoolManager, base_url: str) -> _Send:
    def send(method: str, url: str, body: bytes | None, headers: Json, seconds: float) -> Reply:
        limits: Json = {"timeout": urllib3.Timeout(seconds), "retries": False, "redirect": False}
        response = pools.urlopen(method, base_url + url, body=body, headers=headers, **limits)
        return response.status, response.data

    tls.use_in(pools)
    return send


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
