"""What ophooks is compared with: how each peer starts, and how it is asked for an item."""

import shutil
import socket
import sys
from dataclasses import dataclass
from pathlib import Path

import click
import psutil

from tests.support import files
from tests.support.api import encode
from tests.support.loopback import free_port
from tests.support.waiting import eventually

# The operator's default is 600 s, and that of External Secrets 3,600 s.
FAST_POLLING_SECONDS = 10

# A peer may read a pod's credentials. It gets a private folder in their place, so that it can
# never see those of the machine that runs the benchmark.
_AS_A_POD = """
mount -t tmpfs none /var/run && folder=/var/run/secrets/kubernetes.io/serviceaccount &&
mkdir -p $folder && echo default > $folder/namespace && PATH= exec "$@"
"""


@dataclass(frozen=True)
class Peer:
    binary: Path | None = None
    polling_seconds: int | None = None  # None is its default.

    name = ""
    kind = "OnePasswordItem"

    @property
    def title(self):
        return self.name + (f", every {self.polling_seconds} s" if self.polling_seconds else "")

    def spec(self, title):
        return {"itemPath": f"vaults/Bench/items/{title}"}

    def start(self, rig):
        """Start it, and return its processes by name."""
        raise NotImplementedError

    def _run(self, rig, *arguments, **env):
        plane = rig.plane
        everything = {"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}
        plane.let_metacontroller("peer", [everything])
        plane.programs[self.name] = shutil.which("unshare")
        # The audit log knows every controller under this one user.
        env |= {"PATH": "/usr/bin:/bin", "KUBECONFIG": plane.kubeconfig("metacontroller")}
        hidden = ("--map-root-user", "--mount", "sh", "-c", _AS_A_POD, "sh")
        plane.run(self.name, *hidden, self.binary, *arguments, env=env)
        eventually(psutil.Process(plane.processes[self.name].pid).net_connections)
        return {self.name: plane.processes[self.name]}


class Operator(Peer):
    name = "operator"

    def start(self, rig):
        rig.plane.apply(files.documents(files.OPERATOR_CRD))
        return self._run(
            rig,
            "--metrics-bind-address=0",
            f"--health-probe-bind-address=127.0.0.1:{free_port()}",
            "--zap-log-level=error",
            OP_CONNECT_HOST=rig.connect.server.url,
            OP_CONNECT_TOKEN=rig.connect.token,
            **({"POLLING_INTERVAL": str(self.polling_seconds)} if self.polling_seconds else {}),
        )


@dataclass(frozen=True)
class ExternalSecrets(Peer):
    crds: Path | None = None

    name = "External Secrets"
    kind = "ExternalSecret"

    def spec(self, title):
        polling = {"refreshInterval": f"{self.polling_seconds}s"} if self.polling_seconds else {}
        return {
            "secretStoreRef": {"name": "bench"},
            "dataFrom": [{"extract": {"key": title}}],
        } | polling

    @staticmethod
    def store_spec(url):
        auth = {"secretRef": {"connectTokenSecretRef": {"name": "connect", "key": "token"}}}
        return {
            "provider": {"onepassword": {"connectHost": url, "vaults": {"Bench": 1}, "auth": auth}}
        }

    def start(self, rig):
        rig.plane.apply(files.documents(self.crds), "--server-side")
        rig.api.create("Secret", "connect", data=encode({"token": rig.connect.token}))
        rig.api.create("SecretStore", "bench", spec=self.store_spec(rig.connect.server.url))
        live = f"--live-addr=127.0.0.1:{free_port()}"
        return self._run(rig, "--metrics-addr=0", live, "--loglevel=error")


class Reloader(Peer):
    """It listens on port 9090 of every address, so see `require_only_loopback`."""

    name = "Reloader"

    def start(self, rig):
        require_only_loopback()
        return self._run(rig)


class BareHook(Peer):
    """Our CRD and controller with a hook that only answers. No hook can be faster."""

    name = "a hook that only answers"

    def start(self, rig):
        port = free_port()
        tls = rig.install(port, "unused")
        for kind in ("CompositeController", "DecoratorController"):
            for controller in rig.plane.api.list(kind):
                if controller["metadata"]["name"] != "ophooks-items":
                    rig.plane.api.delete(kind, controller["metadata"]["name"])
        rig.plane.programs["hook"] = sys.executable
        rig.plane.run("hook", Path(__file__).with_name("bare_hook.py"), str(port), *tls.values())
        eventually(psutil.Process(rig.plane.processes["hook"].pid).net_connections)
        rig.plane.start_metacontroller()
        return {"hook": rig.plane.processes["hook"]}


def require_only_loopback():
    if others := [name for _, name in socket.if_nameindex() if name != "lo"]:
        raise click.ClickException(
            f"Reloader would listen on {', '.join(others)}. Run the benchmark under "
            "`unshare --net`, after `ip link set lo up`."
        )
