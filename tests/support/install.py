"""Apply the shipped install, changed only so that Metacontroller calls a local address."""

from ophooks.demo.service import ServiceProcess
from tests.support import files
from tests.support.api import encode

CONTROLLERS = ("CompositeController", "DecoratorController")


def apply(plane, url, token, folder="metacontroller"):
    objects = files.kustomize(folder)
    plane.apply([one for one in objects if one["kind"] not in CONTROLLERS])
    set_hook_token(plane, token)
    controllers = [one for one in objects if one["kind"] in CONTROLLERS]
    for controller in controllers:
        for hook in controller["spec"]["hooks"].values():
            hook["webhook"]["url"] = url + hook["webhook"]["path"]
    plane.apply(controllers)


def set_hook_token(plane, token):
    """Metacontroller reads it when it next starts."""
    metadata = {"name": "ophooks-hook-token", "namespace": "ophooks"}
    data = encode({"token": token})
    plane.apply([{"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data}])


def replica(plane, connect, name, **settings):
    """Return a replica of the service that is yet to be started."""
    base = {
        "KUBECONFIG": plane.service_kubeconfig(),
        "OP_CONNECT_HOST": connect.server.url,
        "OP_CONNECT_TOKEN": connect.token,
    }
    return ServiceProcess(base | settings, plane.folder / f"{name}.log")
