"""Readers of one item in several namespaces, with their pods, as time passes second by second.

It plays Metacontroller's queue, the workload controllers and the kubelet. A workload is synced only
when it has asked for that, or when it or its Secret has changed.
"""

import itertools
import math

from ophooks.base.metadata_keys import LAST_RESTARTED
from ophooks.kube.cluster import Address
from ophooks.kube.objects import Resource, timestamp
from ophooks.kube.workloads import Workload
from ophooks.restart import baselines
from tests.quick.helpers.fake_cluster import address_of, merged
from tests.quick.helpers.harness import manifest
from tests.quick.helpers.readers import ON
from tests.support import kubelet, pods
from tests.support.api import data

RECREATE = {"strategy": {"type": "Recreate"}}
_WAITS = {"no image": "ImagePullBackOff", "crashing": "CrashLoopBackOff"}


class App:
    """A workload with one pod that serves, and at most one more that is to replace it.

    `outcome` is given the data that a new pod reads. It says "ready", "crashing", "unready",
    "no image" or "unschedulable".
    """

    def __init__(self, fleet, raw, secrets, outcome):
        self.fleet, self.cluster = fleet, fleet.hooks.cluster
        self.address, self.secrets, self.outcome = address_of(raw), secrets, outcome
        self.restarts, self.next_sync, self.seen = [], 0, None
        self.pods, self.mark = [], "none yet"
        self.cluster.put(raw)
        self.roll()
        self.restarts.clear()

    def get(self):
        return self.cluster.get(self.address)

    @property
    def baseline(self):
        return baselines.read(Workload(self.get()))

    def edit(self, patch):
        self.cluster.put(merged(self.get(), patch))

    def events(self, reason):
        events = self.cluster.list(Address("v1", "Event", self.address.namespace))
        own = (each for each in events if each["involvedObject"]["name"] == self.address.name)
        return [each["message"] for each in own if each["reason"] == reason]

    def roll(self):
        """Start a pod if the template is new, and stop those that the strategy would."""
        workload = self.get()
        template = workload["spec"]["template"]
        mark = template["metadata"]["annotations"].get(LAST_RESTARTED)
        mark = workload["spec"].get("restartAt", mark)
        if mark == self.mark:
            return
        self.mark = mark
        self.restarts.append(self.fleet.second)
        if workload["kind"] == "StatefulSet" and not all(map(_is_ready, self.pods)):
            return
        values = {}
        for name in self.secrets:
            values |= data(self.cluster.get(Address("v1", "Secret", self.address.namespace, name)))
        outcome = self.outcome(values)
        keeps = workload["kind"] == "Deployment" and "strategy" not in workload["spec"]
        for pod in list(self.pods):
            if not (keeps and outcome != "ready" and _is_ready(pod)):
                self.stop(pod)
        owner, name = workload, f"{self.address.name}-{next(self.fleet.numbers)}"
        if workload["kind"] in ("Deployment", "Rollout"):
            owner = self._put(
                owner, "apps/v1", "ReplicaSet", name, template, {"template": template}
            )
        self.pods.append(self._put(owner, "v1", "Pod", name, template, template["spec"]))
        self.become(outcome)

    def become(self, outcome, index=-1):
        now = timestamp(self.fleet.hooks.clock.now())
        ready = {"type": "Ready", "status": str(outcome == "ready"), "lastTransitionTime": now}
        state = {"waiting": {"reason": _WAITS[outcome]}} if outcome in _WAITS else {"running": {}}
        status = {"conditions": [ready], "containerStatuses": [{"state": state}]}
        status = {"phase": "Pending"} if outcome == "unschedulable" else status
        self.pods[index] = self.cluster.put(self.pods[index] | {"status": status})
        count = sum(map(_is_ready, self.pods))
        counts = {"replicas": len(self.pods), "updatedReplicas": 1, "readyReplicas": count}
        if self.address.kind == "DaemonSet":
            nodes = self.get()["spec"]["replicas"]
            counts = {
                "desiredNumberScheduled": nodes,
                "updatedNumberScheduled": 1,
                "numberReady": count,
            }
        generation = "1" if self.address.kind == "Rollout" else 1
        self.edit({"status": counts | {"observedGeneration": generation}})

    def stop(self, pod):
        self.pods.remove(pod)
        self.cluster.delete(address_of(pod))

    def _put(self, owner, api_version, kind, name, template, spec):
        metadata = template["metadata"] | {"name": name, "namespace": self.address.namespace}
        metadata["ownerReferences"] = [Resource(owner).as_owner(controller=True)]
        raw = {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}
        return self.cluster.put(raw)


def _is_ready(pod):
    return any(each["status"] == "True" for each in pod["status"].get("conditions", []))


def crashes_on_a_typo(values):
    return "crashing" if any("typo" in value for value in values.values()) else "ready"


class Fleet:
    def __init__(self, hooks, titles=("db",)):
        self.hooks, self.apps, self.second = hooks, [], 0
        self.numbers, self.manifests = itertools.count(), {}
        self.items = {title: hooks.store(title, {title: "first"}) for title in titles}
        self.replicas = [hooks.restart(), hooks.restart()]
        self.order = list  # In which a second's syncs come.

    def add(self, address, kind="Deployment", annotations=None, reads=("db",), **options):
        """Create a workload at NAMESPACE/NAME, and the Secrets that it reads."""
        namespace, name = address.split("/")
        for title in self.items.keys() & reads:
            self.ask(namespace, title)
        pod = options.pop("pod", None) or pods.env_from(*reads)
        pod = kubelet.probed(pod) if options.pop("probe", True) else pod
        outcome = options.pop("outcome", crashes_on_a_typo)
        metadata = {"name": name, "namespace": namespace, "uid": f"uid-{len(self.apps)}"}
        metadata |= {"generation": 1, "annotations": ON | (annotations or {})}
        spec = pods.spec(kind, name, reads=pod, **({"replicas": 1} | options))
        version = "argoproj.io/v1alpha1" if kind == "Rollout" else "apps/v1"
        raw = {"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec}
        self.apps.append(App(self, raw, reads, outcome))
        return self.apps[-1]

    def ask(self, namespace, title, annotations=None):
        if (namespace, title) not in self.manifests:
            metadata = {"namespace": namespace, "uid": f"{namespace}-{title}"}
            metadata["annotations"] = annotations or {}
            raw = merged(manifest(f"vaults/Prod/items/{title}", title), {"metadata": metadata})
            self.manifests[namespace, title] = address_of(self.hooks.cluster.put(raw))
            self.deliver(namespace)

    def change(self, only=None, title="db", **values):
        """Edit an item, and bring that to its Secrets. Time is then counted from 0."""
        self.run(max(0, 3 - self.second))  # Pods of the same second may have the new value.
        self.hooks.account.edit(self.items[title], values)
        self.deliver(only)
        self.hooks.clock.advance(1)  # Both replicas then give the change the same time.
        self.second = 0
        for app in self.apps:
            app.restarts.clear()

    def deliver(self, only=None):
        self.hooks.restart()
        for (namespace, _), address in self.manifests.items():
            if only in (None, namespace):
                self.hooks.metacontroller.sync(self.hooks.cluster.get(address))

    def run(self, seconds):
        for _ in range(seconds):
            for app in self.order(self.apps):
                self._sync_if_due(app)
            self.hooks.clock.advance(1)
            self.second += 1

    def restarted(self):
        """Return the seconds at which each workload has restarted since the last change."""
        return {app.address.name: app.restarts for app in self.apps if app.restarts}

    def delete(self, app):
        self.apps.remove(app)
        self.hooks.cluster.delete(app.address)

    def _sync_if_due(self, app):
        hooks, stored = self.hooks, self.hooks.cluster.objects
        secrets = (stored[Address("v1", "Secret", app.address.namespace, n)] for n in app.secrets)
        own = stored[app.address]
        seen = own["metadata"]["annotations"], own["spec"], [each["data"] for each in secrets]
        if seen != app.seen or hooks.clock.seconds >= app.next_sync:
            self.replicas.reverse()
            hooks.client = self.replicas[0]
            response = hooks.metacontroller.sync(app.get())
            assert response.status_code == 200, response.text
            wait = response.json.get("resyncAfterSeconds", math.inf)
            app.seen, app.next_sync = seen, hooks.clock.seconds + wait - 0.1
            app.roll()
