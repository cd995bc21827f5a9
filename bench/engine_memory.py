"""Measure Metacontroller's memory in a cluster with many Secrets that are not ours.

python -m bench.engine_memory 1000x200 "" GOGC=25 GOMEMLIMIT=900MiB,GOGC=50
"""

import argparse
import base64
import json
import os
import re
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import yaml

from tests.cluster.stack import Stack
from tests.support import files, pods
from tests.support.control_plane import ControlPlane
from tests.support.loopback import free_port
from tests.support.waiting import eventually

SETTLE_SECONDS = 3


def add_secrets(api, names, kilobytes):
    def add(name):
        data = {"release": base64.b64encode(os.urandom(kilobytes * 1000)).decode()}
        api.create("Secret", name, type="helm.sh/release.v1", data=data)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, names))


def add_pods(api, names):
    """Return the size of their JSON, which like a real Pod's is mostly short fields."""
    env = [{"name": f"VARIABLE_{number}", "value": "some value"} for number in range(50)]
    spec = {"containers": [pods.container(env=env)]}
    api.create("ServiceAccount", names[0])
    with ThreadPoolExecutor(4) as pool:
        spec["serviceAccountName"] = names[0]
        made = pool.map(lambda name: api.create("Pod", name, spec=spec), names)
        return sum(len(json.dumps(pod, separators=(",", ":"))) for pod in made)


def measure(stack, name, env):
    """Start Metacontroller, wait until it has made a Secret, and describe what that took."""
    plane, api = stack.plane, stack.plane.api.within("default")
    values = yaml.safe_load((files.ROOT / "metacontroller/helm-values.yaml").read_text())
    api.create("OnePasswordItem", name, spec={"itemPath": "vaults/Vault/items/Item"})
    started = time.monotonic()
    plane.run(
        "metacontroller",
        *values["commandArgs"],
        f"--kubeconfig={plane.kubeconfig('metacontroller')}",
        "--metrics-address=0",
        f"--health-probe-bind-address=127.0.0.1:{free_port()}",
        env=env,
    )
    eventually(lambda: api.get("Secret", name), 90)
    seconds = time.monotonic() - started
    time.sleep(SETTLE_SECONDS)
    process = Path(f"/proc/{plane.processes['metacontroller'].pid}")
    sizes = dict(re.findall(r"(Vm\w+):\s+(\d+) kB", (process / "status").read_text()))
    ticks = sum(map(int, (process / "stat").read_text().split()[13:15]))
    plane.stop("metacontroller")
    return (
        f"peak {int(sizes['VmHWM']) // 1024} MiB, then {int(sizes['VmRSS']) // 1024} MiB, "
        f"{ticks / os.sysconf('SC_CLK_TCK'):.1f} s of CPU, first Secret after {seconds:.0f} s"
    )


def take_step(stack, name, step):
    api = stack.plane.api.within("default")
    if size := re.fullmatch(r"(\d+)(?:x(\d+)|pods)", step):
        names = [f"{name}-{number}" for number in range(int(size[1]))]
        if not size[2]:
            return f"Added {size[1]} Pods, {add_pods(api, names) / 2**20:.0f} MiB of JSON"
        add_secrets(api, names, int(size[2]))
        return f"Added {size[1]} Secrets of {size[2]} kB"
    env = dict(pair.split("=") for pair in step.split(",") if pair)
    return f"{step or 'Defaults'}: {measure(stack, name, env)}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "steps",
        nargs="+",
        help="1000x200 adds that many Secrets of that many kB, and 1000pods adds Pods. "
        "Anything else is a run, with NAME=VALUE,... as its environment.",
    )
    parser.add_argument("--etcd", help="Another etcd. The API server streams lists from 3.5.13 on.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        stack = Stack(ControlPlane(Path(folder), env={}), "server-side-apply")
        stack.plane.programs["etcd"] = options.etcd or stack.plane.programs["etcd"]
        try:
            account = stack.connect.account
            account.add_item(account.add_vault("Vault"), "Item", {"key": "value"})
            stack.start()
            stack.plane.stop("metacontroller", "kube-controller-manager")
            for number, step in enumerate(options.steps):
                print(take_step(stack, f"step-{number}", step), flush=True)
        finally:
            stack.stop()


if __name__ == "__main__":
    main()
