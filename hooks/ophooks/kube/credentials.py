"""Find the cluster: KUBECONFIG when it is set, and else the pod's own service account."""

import os
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.request import getproxies

import urllib3

from ophooks.base import tls
from ophooks.settings import SettingError, Tokens

if TYPE_CHECKING:
    from kubernetes.client import Configuration

POD_FOLDER = Path("/var/run/secrets/kubernetes.io/serviceaccount")

_NOT_IN_A_POD = "There is no service account for the cluster. Outside a pod, set KUBECONFIG."


class InCluster:
    """The pod's service account, read without the `kubernetes` package, which takes 15 MiB."""

    def __init__(self) -> None:
        self.token = Tokens("The service account's token file", path=POD_FOLDER / "token")
        self.ca = str(POD_FOLDER / "ca.crt")
        try:
            self.host = os.environ["KUBERNETES_SERVICE_HOST"]
            self.port = int(os.environ["KUBERNETES_SERVICE_PORT"])
            if self.host and self.token.read() and Path(self.ca).read_bytes():
                return
        except (KeyError, ValueError, OSError, SettingError):
            pass
        raise SettingError(_NOT_IN_A_POD)

    def pool(self, size: int) -> urllib3.HTTPSConnectionPool:
        return tls.Pool(self.host, self.port, maxsize=size, ca_certs=self.ca)

    def auth_settings(self) -> dict[str, dict[str, str]]:
        """Return the current token, in the form that the package's `Configuration` gives."""
        return {"BearerToken": {"value": f"Bearer {self.token.read()[0]}"}}


def for_service(kubeconfig: str | None) -> "Configuration | InCluster":
    """Return the service's credentials. Only a kubeconfig or a proxy needs the package."""
    return _load(kubeconfig) if kubeconfig or getproxies().keys() - {"no"} else InCluster()


def pod_namespace() -> str:
    """Return the namespace of the pod's service account, or "" if that is not mounted."""
    try:
        return (POD_FOLDER / "namespace").read_text().strip()
    except OSError:
        return ""


def _load(kubeconfig: str | None) -> "Configuration":
    from kubernetes import client, config

    configuration = client.Configuration()
    try:
        if kubeconfig:
            config.load_kube_config(kubeconfig, None, configuration, persist_config=False)
        else:
            config.load_incluster_config(configuration)
    except Exception as error:  # noqa: BLE001 - a damaged file raises anything, and may be quoted.
        unusable = f"KUBECONFIG does not name a usable kubeconfig ({type(error).__name__})."
        raise SettingError(unusable if kubeconfig else _NOT_IN_A_POD) from None
    return configuration
