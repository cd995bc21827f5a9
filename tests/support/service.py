"""The demo's service process, and its kubeconfig with a CA."""

import json

from ophooks.commands.demo import service as demo

ServiceProcess = demo.ServiceProcess


def write_kubeconfig(path, server, token, ca_file=None):
    config = demo.kubeconfig(server, token)
    if ca_file:
        config["clusters"][0]["cluster"]["certificate-authority"] = str(ca_file)
    path.write_text(json.dumps(config))
    return str(path)
