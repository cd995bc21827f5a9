"""Apply the shipped install, changed only so that Metacontroller calls a local address."""

import yaml

from tests.support import certificates, files
from tests.support.api import encode
from tests.support.service import ServiceProcess

CONTROLLERS = ("CompositeController", "DecoratorController")


def apply(plane, url, token, folder="metacontroller"):
    objects = files.kustomize(folder)
    plane.apply([one for one in objects if one["kind"] not in CONTROLLERS])
    set_hook_token(plane, token)
    set_certificate(plane)
    _grant_narrow_role(plane, objects)
    controllers = [one for one in objects if one["kind"] in CONTROLLERS]
    for controller in controllers:
        for hook in controller["spec"]["hooks"].values():
            # The controllers of earlier releases have no CA.
            base = url if "caBundle" in hook["webhook"] else url.replace("https:", "http:")
            hook["webhook"]["url"] = base + hook["webhook"]["path"]
    plane.apply(controllers)


def _grant_narrow_role(plane, objects):
    """Give Metacontroller the shipped rules of the base, and of each component in the install."""
    ours = (rule for one in objects if one["kind"] == "ClusterRole" for rule in one["rules"])
    served = {resource for rule in ours for resource in rule["resources"]}
    for path in (files.ROOT / "charts/ophooks/files").glob("*.yaml"):
        part = yaml.load(path.read_text(), yaml.CSafeLoader)
        if any(served.issuperset(rule["resources"]) for rule in part.get("serviceRules", [])):
            plane.let_metacontroller(path.stem, part["metacontrollerRules"])


def set_hook_token(plane, token):
    """Metacontroller reads it when it next starts."""
    metadata = {"name": "ophooks-hook-token", "namespace": "ophooks"}
    data = encode({"token": token})
    plane.apply([{"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data}])


def set_certificate(plane):
    metadata = {"name": "ophooks-tls", "namespace": "ophooks"}
    data = encode(certificates.of_the_service())
    plane.apply([{"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data}])


def replica(plane, connect, name, **settings):
    """Return a replica of the service that is yet to be started."""
    base = {
        "KUBECONFIG": plane.service_kubeconfig(),
        "OP_CONNECT_HOST": connect.server.url,
        "OP_CONNECT_TOKEN": connect.token,
        "POLICY_FILE": str(files.ALLOW_ALL_POLICY),
    }
    return ServiceProcess(base | settings, plane.folder / f"{name}.log")
