"""The demo's service process and kubeconfig, with TLS."""

import json

from ophooks.commands.demo import service as demo


class ServiceProcess(demo.ServiceProcess):
    def __init__(self, settings, log):
        super().__init__(settings, log)
        if "TLS_CERT_FILE" in settings:
            self.url = f"https://{self.address}"

    def start(self, client=None):
        """Start it, and wait until it is ready. With TLS, give a client that trusts it."""
        self._client = client or self._client
        super().start()


def write_kubeconfig(path, server, token, ca_file=None):
    config = demo.kubeconfig(server, token)
    if ca_file:
        config["clusters"][0]["cluster"]["certificate-authority"] = str(ca_file)
    path.write_text(json.dumps(config))
    return str(path)
