"""A fresh control plane and Connect stand-in, with ophooks, the operator or Reloader on it."""

import contextlib
import json
import secrets
import shutil
import socket
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click
import psutil
import urllib3
from prometheus_client.parser import text_string_to_metric_families

from ophooks.onepassword.lists import TICK_SECONDS
from tests.support import certificates, files, install
from tests.support.account import Account
from tests.support.connect import ConnectStandIn, Fault
from tests.support.control_plane import ControlPlane
from tests.support.loopback import free_port
from tests.support.waiting import eventually

NAMESPACE = "bench"
OPERATOR_POLLING_SECONDS = 10

# The operator reads its namespace from a pod's credentials. It gets a private folder in their
# place, so that it can never see those of the machine that runs the benchmark.
_AS_A_POD = """
mount -t tmpfs none /var/run && folder=/var/run/secrets/kubernetes.io/serviceaccount &&
mkdir -p $folder && echo default > $folder/namespace && PATH= exec "$@"
"""

# The replica uses a service account, as in the install, from a folder of this run.
_IN_CLUSTER = """
import pathlib, sys
from ophooks.kube import credentials
assert credentials.POD_FOLDER
credentials.POD_FOLDER = pathlib.Path(sys.argv.pop(1))
from ophooks.cli import main
main()
"""


def require_only_loopback():
    """Refuse Reloader where others could reach it. It listens on port 9090 of every address."""
    if others := [name for _, name in socket.if_nameindex() if name != "lo"]:
        raise click.ClickException(
            f"Reloader would listen on {', '.join(others)}. Run the benchmark under "
            "`unshare --net`, after `ip link set lo up`."
        )


class Arrivals:
    """Watches one kind, and notes when each object was first seen in each state."""

    def __init__(self, api, kind, state, named_by="name"):
        self.seen, self._named_by = {}, named_by
        self._api, self._kind, self._state = api, kind, state
        threading.Thread(target=self._follow, daemon=True).start()

    def count(self, state):
        return len(self.seen.get(state, ()))

    def wait(self, state, count):
        """Return when the last of so many objects got there."""
        eventually(lambda: self.count(state) >= count, timeout=900)
        return max(self.seen[state].values())

    def _follow(self):
        headers = {"Authorization": f"Bearer {self._api.token}"}
        url = f"{self._api.url}{self._api.path(self._kind)}?watch=1&resourceVersion=0"
        with contextlib.suppress(Exception):  # The end of the control plane.
            while True:
                for line in self._api.pool.request(
                    "GET", url, headers=headers, preload_content=False
                ):
                    found = json.loads(line)["object"]
                    names = self.seen.setdefault(self._state(found), {})
                    names.setdefault(found["metadata"].get(self._named_by), time.monotonic())


class Rig:
    def __init__(
        self, operator=None, folder="metacontroller", connect_delay=0, settings=None, reloader=None
    ):
        self.reloader = reloader
        self._settings = settings or {}
        self._operator, self._folder = operator, folder
        self.period = OPERATOR_POLLING_SECONDS if operator else TICK_SECONDS
        self._exits = contextlib.ExitStack()
        self.account = Account()
        self.vault = self.account.add_vault("Bench")
        self.connect = ConnectStandIn(self.account, secrets.token_hex(16))
        self.connect.omits_empty = False
        if connect_delay:
            self.connect.misbehave(Fault("delay", seconds=connect_delay))
        self.processes = {}
        self._service_url = None

    def __enter__(self):
        with self._exits as exits:
            self.plane = ControlPlane(Path(exits.enter_context(tempfile.TemporaryDirectory())))
            exits.callback(self.connect.server.stop)
            exits.callback(self.plane.stop)
            self.connect.server.start()
            self.plane.start()
            self.plane.api.create("Namespace", NAMESPACE)
            self.api = self.plane.api.within(NAMESPACE)
            if self.reloader:
                self._start_reloader()
            elif self._operator:
                self._start_operator()
            else:
                self._start_ophooks(exits)
            self._exits = exits.pop_all()
        return self

    def __exit__(self, *_):
        self._exits.close()

    def create_all(self, create, names):
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(create, names))

    def cpu_seconds(self):
        return {
            name: sum(sum(one.cpu_times()[:2]) for one in self._tree(name))
            for name in self.processes
        }

    def resident_mib(self):
        return {
            name: sum(one.memory_info().rss for one in self._tree(name)) / 2**20
            for name in self.processes
        }

    def wait_until_idle(self):
        """Wait until a whole two seconds pass with no write, or a minute at the most."""
        for _ in range(30):
            before = (self.plane.folder / "audit.log").stat().st_size
            time.sleep(2)
            if (self.plane.folder / "audit.log").stat().st_size == before:
                return

    def syncs(self):
        """Return how many hook calls the replica has answered, or None for the operator."""
        if self._service_url is None:
            return None
        page = urllib3.request("GET", f"{self._service_url}/metrics").data.decode()
        return sum(
            sample.value
            for family in text_string_to_metric_families(page)
            for sample in family.samples
            if sample.name == "ophooks_syncs_total"
        )

    def failed_hook_calls(self):
        log = self.plane.folder / "metacontroller.log"
        return log.read_text().count("hook failed") if log.exists() else None

    def _tree(self, name):
        root = psutil.Process(self.processes[name].pid)
        return [root, *root.children(recursive=True)]

    def _mount(self, name, **texts):
        """Return a new folder with these files, laid out as the kubelet mounts a Secret."""
        folder = self.plane.folder / name
        (folder / "..1").mkdir(parents=True)
        (folder / "..data").symlink_to("..1")
        for key, text in texts.items():
            (folder / "..1" / key).write_text(text)
            (folder / key).symlink_to(f"..data/{key}")
        return folder

    def _start_ophooks(self, exits):
        token = secrets.token_hex(32)
        self.plane.apply(
            [
                one
                for one in files.kustomize("metacontroller")
                if one["kind"] in ("Namespace", "ServiceAccount")
            ]
        )
        address = f"127.0.0.1:{free_port()}"
        self._service_url = f"http://{address}"
        url = self._service_url.replace("http://127.0.0.1", "https://localhost")
        install.apply(self.plane, url, token, self._folder)
        kubeconfig = json.loads(Path(self.plane.service_kubeconfig()).read_text())
        account = {
            "token": kubeconfig["users"][0]["user"]["token"],
            "ca.crt": self.api.ca_file.read_text(),
        }
        self.plane.programs["replica"] = sys.executable
        self.plane.run(
            "replica",
            *(
                "-c",
                _IN_CLUSTER,
                self._mount("serviceaccount", **account),
                "serve",
                "--bind",
                address,
            ),
            env={
                "MALLOC_ARENA_MAX": "1",  # As in the Dockerfile.
                "PYTHONPATH": str(files.ROOT / "hooks"),
                "KUBERNETES_SERVICE_HOST": "127.0.0.1",
                "KUBERNETES_SERVICE_PORT": str(self.plane.port),
                "HOOK_TOKEN_FILE": self._mount("hook-token", token=token),
                "OP_CONNECT_HOST": self.connect.server.url,
                "OP_CONNECT_TOKEN_FILE": self._mount("connect", token=self.connect.token) / "token",
                "POLICY_FILE": str(files.ALLOW_ALL_POLICY),
                **certificates.mount(self.plane.folder / "tls"),
                **self._settings,
            },
        )
        replica = self.plane.processes["replica"]
        exits.callback(replica.wait)
        exits.callback(replica.terminate)
        eventually(self._is_serving)
        self.plane.start_metacontroller()
        self.processes = {
            "replica": replica,
            "Metacontroller": self.plane.processes["metacontroller"],
        }

    def _is_serving(self):
        with contextlib.suppress(urllib3.exceptions.HTTPError):
            return urllib3.request("GET", f"{self._service_url}/readyz", retries=False)

    def _start_operator(self):
        self.plane.apply(files.documents(files.OPERATOR_CRD))
        self._start_peer(
            "operator",
            self._operator,
            # The audit log knows every controller under this one user.
            f"--kubeconfig={self.plane.kubeconfig('metacontroller')}",
            "--metrics-bind-address=0",
            f"--health-probe-bind-address=127.0.0.1:{free_port()}",
            "--zap-log-level=error",
            env={
                "OP_CONNECT_HOST": self.connect.server.url,
                "OP_CONNECT_TOKEN": self.connect.token,
                "POLLING_INTERVAL": str(OPERATOR_POLLING_SECONDS),
            },
        )

    def _start_reloader(self):
        require_only_loopback()
        kubeconfig = self.plane.kubeconfig("metacontroller")
        self._start_peer("Reloader", self.reloader, env={"KUBECONFIG": kubeconfig})
        eventually(psutil.Process(self.processes["Reloader"].pid).net_connections)

    def _start_peer(self, name, *command, env):
        everything = {"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}
        self.plane.let_metacontroller("peer", [everything])
        self.plane.programs[name] = shutil.which("unshare")
        self.plane.run(
            name,
            *("--map-root-user", "--mount", "sh", "-c", _AS_A_POD, "sh", *command),
            env={"PATH": "/usr/bin:/bin", **env},
        )
        self.processes = {name: self.plane.processes[name]}
