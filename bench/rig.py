"""A fresh control plane and Connect stand-in, with ophooks or a peer on it."""

import contextlib
import json
import secrets
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import urllib3
from prometheus_client.parser import text_string_to_metric_families

from bench.peers import Peer
from ophooks.onepassword.freshness import TICK_SECONDS
from tests.support import certificates, files, install
from tests.support.account import Account
from tests.support.connect import ConnectStandIn, Fault
from tests.support.control_plane import ControlPlane
from tests.support.loopback import free_port
from tests.support.waiting import eventually

NAMESPACE = "bench"

# The replica uses a service account, as in the install, from a folder of this run.
_IN_CLUSTER = """
import pathlib, sys
from ophooks.kube import credentials
assert credentials.POD_FOLDER
credentials.POD_FOLDER = pathlib.Path(sys.argv.pop(1))
from ophooks.cli import main
main()
"""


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
    def __init__(self, peer=None, folder="metacontroller", connect_delay=0, settings=None):
        self._is_ours, self.peer = peer is None, peer or Peer()
        self._settings, self._folder = settings or {}, folder
        self.period = peer.polling_seconds if peer else TICK_SECONDS
        self.exits = contextlib.ExitStack()
        self.account = Account()
        self.vault = self.account.add_vault("Bench")
        self.connect = ConnectStandIn(self.account, secrets.token_hex(16))
        self.connect.omits_empty = False
        if connect_delay:
            self.connect.misbehave(Fault("delay", seconds=connect_delay))
        self.processes = {}
        self._service_url = None

    def __enter__(self):
        with self.exits as exits:
            folder = Path(exits.enter_context(tempfile.TemporaryDirectory()))
            self.plane = ControlPlane(folder, env={})
            exits.callback(self.connect.server.stop)
            exits.callback(self.plane.stop)
            self.connect.server.start()
            self.plane.start()
            self.plane.api.create("Namespace", NAMESPACE)
            self.api = self.plane.api.within(NAMESPACE)
            if self._is_ours:
                self._start_ophooks()
            else:
                self.processes = self.peer.start(self)
            self.exits = exits.pop_all()
        return self

    def __exit__(self, *_):
        self.exits.close()

    def create_all(self, create, names):
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(create, names))

    def cpu_seconds(self, since=None):
        return {
            name: sum(sum(one.cpu_times()[:2]) for one in self._tree(name))
            - (since[name] if since else 0)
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
        """Return how many hook calls the replica has answered, or None for a peer."""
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

    def install(self, port, token):
        """Apply the install for hooks on this port, and return the settings for their TLS."""
        objects = files.kustomize("metacontroller")
        self.plane.apply([one for one in objects if one["kind"] in ("Namespace", "ServiceAccount")])
        install.apply(self.plane, f"https://localhost:{port}", token, self._folder)
        return certificates.mount(self.plane.folder / "tls")

    def start_replica(self):
        """Start the replica, in place of any that runs."""
        self.plane.run("replica", *self._arguments, env=self._settings)
        self.processes["replica"] = self.plane.processes["replica"]
        eventually(self._is_serving)

    def start_metacontroller(self):
        self.plane.start_metacontroller()
        self.processes["Metacontroller"] = self.plane.processes["metacontroller"]

    def _start_ophooks(self):
        token, port = secrets.token_hex(32), free_port()
        self._service_url = f"http://127.0.0.1:{port}"
        tls = self.install(port, token)
        kubeconfig = json.loads(Path(self.plane.service_kubeconfig()).read_text())
        account = {
            "token": kubeconfig["users"][0]["user"]["token"],
            "ca.crt": self.api.ca_file.read_text(),
        }
        self.plane.programs["replica"] = sys.executable
        credentials = self._mount("serviceaccount", **account)
        self._arguments = ("-c", _IN_CLUSTER, credentials, "serve", "--bind", f"127.0.0.1:{port}")
        self.team_tokens = self._mount("team-tokens")
        policy = {"policy.yaml": files.ALLOW_ALL_POLICY.read_text()}
        self.policy = self._mount("policy", **policy) / "policy.yaml"
        self._settings = {
            "MALLOC_ARENA_MAX": "1",  # As in the Dockerfile.
            "PYTHONPATH": str(files.ROOT / "hooks"),
            "KUBERNETES_SERVICE_HOST": "127.0.0.1",
            "KUBERNETES_SERVICE_PORT": str(self.plane.port),
            "HOOK_TOKEN_FILE": self._mount("hook-token", token=token),
            "OP_CONNECT_HOST": self.connect.server.url,
            "OP_CONNECT_TOKEN_FILE": self._mount("connect", token=self.connect.token) / "token",
            "POLICY_FILE": self.policy,
            "TEAM_TOKENS_DIR": self.team_tokens,
            **tls,
            **self._settings,
        }
        self.start_replica()
        self.start_metacontroller()

    def _is_serving(self):
        with contextlib.suppress(urllib3.exceptions.HTTPError):
            return urllib3.request("GET", f"{self._service_url}/readyz", retries=False)
