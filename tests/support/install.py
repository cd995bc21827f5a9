"""Apply the shipped install, changed only so that Metacontroller calls a local address."""

import secrets

from ophooks.demo.service import ServiceProcess
from tests.support import files
from tests.support.api import encode

CONTROLLERS = ("CompositeController", "DecoratorController")


def apply(plane, url, folder="metacontroller"):
    """Return the hook token."""
    objects = files.kustomize(folder)
    plane.apply([one for one in objects if one["kind"] not in CONTROLLERS])
    token = secrets.token_hex(32)
    plane.api.within("ophooks").create(
        "Secret", "ophooks-hook-token", data=encode({"token": token})
    )
    controllers = [one for one in objects if one["kind"] in CONTROLLERS]
    for controller in controllers:
        for hook in controller["spec"]["hooks"].values():
            hook["webhook"]["url"] = url + hook["webhook"]["path"]
    plane.apply(controllers)
    return token


def replica(plane, connect, name, **settings):
    """Return a replica of the service that is yet to be started."""
    base = {
        "KUBECONFIG": plane.service_kubeconfig(),
        "OP_CONNECT_HOST": connect.server.url,
        "OP_CONNECT_TOKEN": connect.token,
    }
    return ServiceProcess(base | settings, plane.folder / f"{name}.log")
