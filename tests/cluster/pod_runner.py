"""Stands in for the kubelet and the cluster's DNS, so that an install runs as it was applied."""

import contextlib
import selectors
import socket
import socketserver
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from tests.support import files
from tests.support.api import data
from tests.support.service import ServiceProcess


def run_job(plane, pod):
    """Run a pod's command under its ServiceAccount, and report how it ended."""
    namespace, spec = pod["metadata"]["namespace"], pod["spec"]
    kubeconfig = plane.service_kubeconfig(namespace, spec["serviceAccountName"])
    (container,) = spec["containers"]
    program, *arguments = container.get("command") or ["python", "-m", "ophooks"]
    assert program == "python"
    result = subprocess.run(
        [sys.executable, *arguments, *container.get("args", [])],
        env={"PYTHONPATH": str(files.ROOT / "hooks"), "KUBECONFIG": kubeconfig},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    name = pod["metadata"]["name"]
    plane.api.within(namespace).patch("Pod", f"{name}/status", status={"phase": "Succeeded"})
    return result.stdout


def replica(plane, namespace, **settings):
    """Return a replica with the variables, volumes and ServiceAccount of the live Deployment."""
    api, root = plane.api.within(namespace), tempfile.mkdtemp(dir=plane.folder)
    spec = api.get("Deployment", "ophooks")["spec"]["template"]["spec"]
    (container,) = spec["containers"]
    paths = {one["name"]: Path(root + one["mountPath"]) for one in container["volumeMounts"]}
    for volume in spec["volumes"]:
        paths[volume["name"]].mkdir(parents=True)
        content = {}
        if "secret" in volume:
            secret = api.get("Secret", volume["secret"]["secretName"])
            content = {} if secret is None and volume["secret"].get("optional") else data(secret)
        elif "configMap" in volume:
            content = api.get("ConfigMap", volume["configMap"]["name"])["data"]
        for key, text in content.items():
            (paths[volume["name"]] / key).write_text(text)
    env = api.get("ConfigMap", container["envFrom"][0]["configMapRef"]["name"])["data"]
    env |= {one["name"]: one["value"] for one in container["env"]}
    env = {name: root + text if text.startswith("/") else text for name, text in env.items()}
    env["KUBECONFIG"] = plane.service_kubeconfig(namespace, spec["serviceAccountName"])
    env["POD_NAMESPACE"] = namespace
    return ServiceProcess(env | settings, plane.folder / "pod.log")


class ServiceProxy(socketserver.ThreadingTCPServer):
    """An HTTP proxy for Metacontroller that knows one name, and leads it to one local replica."""

    daemon_threads = True

    def __init__(self, name):
        super().__init__(("127.0.0.1", 0), _Tunnel)
        self.name, self.replica = name, None
        self.env = dict.fromkeys(
            ("HTTP_PROXY", "HTTPS_PROXY"), f"http://127.0.0.1:{self.server_address[1]}"
        )
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def serve(self, replica):
        """Start a replica in place of the last one."""
        replica.start()
        last, self.replica = self.replica, replica
        if last:
            last.stop()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
        if self.replica:
            self.replica.stop()


class _Tunnel(socketserver.BaseRequestHandler):
    def handle(self):
        head, replica = self.request.recv(65536), self.server.replica
        if not replica or self.server.name.encode() not in head.partition(b"\r\n")[0]:
            return
        port = int(replica.address.partition(":")[2])
        with (
            contextlib.suppress(OSError),
            socket.create_connection(("127.0.0.1", port)) as target,
            selectors.DefaultSelector() as both,
        ):
            if head.startswith(b"CONNECT "):
                self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            else:
                target.sendall(head)
            both.register(self.request, selectors.EVENT_READ, target)
            both.register(target, selectors.EVENT_READ, self.request)
            while chunk := (ready := both.select()[0][0]).fileobj.recv(65536):
                ready.data.sendall(chunk)
