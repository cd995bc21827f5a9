"""Stands in for the kubelet on a control plane with no node: it reports pods as ready or crashing.

The real ReplicaSet and StatefulSet controllers then roll a workload as they would on a node.
"""

import contextlib
import threading
from datetime import UTC, datetime

import urllib3

from tests.support.api import ApiError, data


class Kubelet:
    """Starts each pending pod of the namespaces whose names begin with `prefix`.

    `works` is given the variables that the pod's `envFrom` yields at that moment. It says whether
    the container becomes ready or crashes. `variables` keeps them by the pod's UID.
    """

    def __init__(self, api, prefix, works=lambda _variables: True):
        self.variables = {}
        self._api, self._prefix, self._works = api.within(""), prefix, works
        self._namespaces = {}
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopped.set()
        self._thread.join()

    def _run(self):
        path = f"{self._api.path('Pod')}?fieldSelector=status.phase=Pending&resourceVersion=0"
        while not self._stopped.wait(0.2):
            # The API server may be down, and a pod may be gone by now.
            with contextlib.suppress(ApiError, urllib3.exceptions.HTTPError):
                for pod in self._api.call("GET", path)["items"]:
                    if pod["metadata"]["namespace"].startswith(self._prefix):
                        self._start(pod)

    def _start(self, pod):
        metadata, (container,) = pod["metadata"], pod["spec"]["containers"]
        if metadata["namespace"] not in self._namespaces:
            self._namespaces[metadata["namespace"]] = self._api.within(metadata["namespace"])
        api, variables = self._namespaces[metadata["namespace"]], {}
        for source in container.get("envFrom", []):
            kind = "Secret" if "secretRef" in source else "ConfigMap"
            held = api.get(kind, (source.get("secretRef") or source["configMapRef"])["name"])
            if held is None:
                return
            variables |= data(held) if kind == "Secret" else held.get("data", {})
        variables = self.variables.setdefault(metadata["uid"], variables)
        api.patch(
            "Pod",
            f"{metadata['name']}/status",
            manager="kubelet",
            metadata={"uid": metadata["uid"]},
            status=status(container["name"], is_ready=self._works(variables)),
        )


def status(container, *, is_ready):
    """Return the status of a pod that has just become ready, or has crashed twice."""
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    state = {"state": {"running": {"startedAt": now}}, "restartCount": 0}
    if not is_ready:
        ended = {"exitCode": 1, "reason": "Error", "startedAt": now, "finishedAt": now}
        state = {
            "state": {"waiting": {"reason": "CrashLoopBackOff"}},
            "lastState": {"terminated": ended},
            "restartCount": 2,
        }
    conditions = {"PodScheduled": True, "ContainersReady": is_ready, "Ready": is_ready}
    return {
        "phase": "Running",
        "startTime": now,
        "conditions": [
            {"type": name, "status": str(holds), "lastTransitionTime": now}
            for name, holds in conditions.items()
        ],
        "containerStatuses": [
            {"name": container, "image": "none", "imageID": "", "ready": is_ready, **state}
        ],
    }


def probed(reads):
    """Return a pod's references with a readiness probe on its container."""
    (container,) = reads["containers"]
    return reads | {"containers": [container | {"readinessProbe": {"tcpSocket": {"port": 80}}}]}
