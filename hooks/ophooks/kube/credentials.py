"""Find the cluster: KUBECONFIG when it is set, and else the pod's own service account."""

from kubernetes import config
from kubernetes.client import Configuration

from ophooks.settings import SettingError


def load(kubeconfig: str | None) -> Configuration:
    configuration = Configuration()
    try:
        if kubeconfig:
            config.load_kube_config(
                kubeconfig, client_configuration=configuration, persist_config=False
            )
        else:
            config.load_incluster_config(client_configuration=configuration)
    except Exception as error:  # noqa: BLE001 - a damaged file raises anything, and may be quoted.
        raise SettingError(
            f"KUBECONFIG does not name a usable kubeconfig ({type(error).__name__})."
            if kubeconfig
            else "There is no service account for the cluster. Outside a pod, set KUBECONFIG."
        ) from None
    return configuration
