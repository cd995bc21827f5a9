"""The whole system, in parts that can be killed and brought back."""

import contextlib
import json
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import urllib3

from ophooks.base.metadata_keys import BASELINE
from ophooks.kube.objects import Resource
from tests.cluster.stack import REPLICAS, Stack
from tests.soak import audit, manifests
from tests.soak.history import HookCall
from tests.support import install
from tests.support.control_plane import ControlPlane
from tests.support.waiting import eventually

API_SERVER = "kube-apiserver"

# The recorder reads etcd, so it needs JSON there, and all revisions.
_READABLE_STORAGE = ("--storage-media-type=application/json", "--etcd-compaction-interval=0")


class Plane(ControlPlane):
    audit_policy = audit.POLICY

    def run(self, name, *arguments, **options):
        if name == API_SERVER:
            self._api_arguments = arguments
            arguments = (*arguments, *_READABLE_STORAGE)
        super().run(name, *arguments, **options)

    def start_api_server_again(self):
        self.run(API_SERVER, *self._api_arguments)
        eventually(self._is_ready, timeout=180)

    def _is_ready(self):
        headers = {"Authorization": f"Bearer {self.api.token}"}
        with contextlib.suppress(urllib3.exceptions.HTTPError):
            reply = self.api.pool.request("GET", f"{self.api.url}/readyz", headers=headers)
            return reply.status == 200
        return False


class Answers:
    """Takes the place of the balancer's list of calls, which a long run would make too large."""

    def __init__(self):
        self.statuses = Counter()
        self.errors = set()
        self.syncs = []

    def append(self, call):
        self.statuses[call.status] += 1
        if call.route.endswith("/sync"):
            parent = Resource(call.parent)
            baseline = json.loads(parent.annotations.get(BASELINE, "{}"))
            is_staged = "hold" in baseline or "state" in baseline.get("restart", {})
            self.syncs.append(HookCall(parent.uid, call.status, call.began, call.ended, is_staged))
        if call.status != 200:
            self.errors.add(f"{call.status} {json.dumps(call.answer)}")


class RequestTimes(list):
    """Takes the place of the stand-in's list of requests, and keeps only when each came."""

    def append(self, _request):
        super().append(time.monotonic())


class KillableStack(Stack):
    def __init__(self, folder, strategy):
        super().__init__(Plane(folder), strategy)
        self.api = self.plane.api.within(manifests.NAMESPACE)
        self.answers = self.balancer.calls = Answers()
        self.connect.requests = RequestTimes()
        self.api_is_up = threading.Event()
        self.api_server_kills = []
        self.exits = contextlib.ExitStack()  # For what a part runs beside the stack.
        self._metrics = []

    def start(self, **settings):
        self.start_empty()
        install.apply(self.plane, self.balancer.url, self.token, "tests/soak/install")
        # The default. Faster polling would cover up a change that the hooks have lost.
        self.serve(POLLING_INTERVAL="600", **settings)
        self.start_metacontroller()
        self.plane.api.create("Namespace", manifests.NAMESPACE)
        self.api_is_up.set()

    def stop(self):
        self.exits.close()
        super().stop()

    def kill_replicas(self, indexes, seconds):
        self.scrape()
        targets = [self.replicas[index] for index in indexes]
        for replica in targets:
            self.kill(replica)
        time.sleep(seconds)
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda replica: replica.start(), targets))
        self.balancer.targets = [replica.url for replica in self.replicas]

    def kill_metacontroller(self, seconds):
        self.plane.stop("metacontroller")
        time.sleep(seconds)
        self.start_metacontroller()

    def kill_api_server(self, seconds):
        self.api_is_up.clear()
        self.api_server_kills.append(time.monotonic())
        self.plane.stop(API_SERVER)
        time.sleep(seconds)
        self.plane.start_api_server_again()
        self.api_is_up.set()

    def scrape(self):
        for replica in self.replicas:
            reply = urllib3.request("GET", f"{replica.url}/metrics", timeout=60)
            assert reply.status == 200
            self._metrics.append(reply.data.decode())

    def texts(self):
        self.scrape()
        names = (f"{name}.log" for name in (*REPLICAS, "metacontroller"))
        return {
            **{name: (self.plane.folder / name).read_text() for name in names},
            "/metrics": "\n".join(self._metrics),
            "hook errors": "\n".join(sorted(self.answers.errors)),
        }

    def dead(self):
        """Return the programs that have ended by themselves."""
        processes = self.plane.processes | {one.log.stem: one.process for one in self.replicas}
        return [name for name, process in processes.items() if process.poll() is not None]
