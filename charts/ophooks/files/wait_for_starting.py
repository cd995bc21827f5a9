"""Wait until the pod of templates/starting.yaml is ready. The argument is its namespace.

At an upgrade, first give the Service its port https. Helm would add it along with the controllers
that call it, and a call that comes before kube-proxy knows the port hangs until it times out.

That pod only saves time and Warnings, so the install goes on without it after a minute.
"""

import contextlib
import os
import sys
import time

from ophooks.base.problems import AskAgain
from ophooks.kube import client, cluster, credentials, objects

HTTPS = {"name": "https", "port": 8443, "targetPort": "https", "appProtocol": "https"}

api = client.ApiClient(credentials.for_service(os.environ.get("KUBECONFIG")))
address = cluster.Address("apps/v1", "ReplicaSet", sys.argv[1], "ophooks-starting")
with contextlib.suppress(cluster.ClusterError, AskAgain):
    service = api.get(cluster.Address("v1", "Service", sys.argv[1], "ophooks"))
    ports = service["spec"]["ports"] if service else []
    if ports and all(port["port"] != HTTPS["port"] for port in ports):
        api.patch(objects.Resource(service), {"spec": {"ports": [*ports, HTTPS]}})
deadline = time.monotonic() + 60
while time.monotonic() < deadline:
    with contextlib.suppress(cluster.ClusterError, AskAgain):
        if (api.get(address) or {}).get("status", {}).get("readyReplicas"):
            break
    time.sleep(0.5)
time.sleep(1)  # kube-proxy may take that long to learn of the pod.
