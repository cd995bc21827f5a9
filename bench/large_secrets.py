"""Deployments that read large Secrets which are not ours, and each ask for a small one."""

import re
import time
from pathlib import Path

import psutil

from bench.rig import Arrivals
from ophooks.base import metadata_keys
from tests.support import pods
from tests.support.api import encode

SECRET_BYTES = 900_000


def measure(rig, deployments, secrets):
    theirs = [f"theirs-{number}" for number in range(secrets)]
    arrivals = Arrivals(rig.api, "Secret", lambda one: one["metadata"]["name"].partition("-")[0])
    for name in theirs:
        rig.api.create("Secret", name, data=encode({"file": "x" * SECRET_BYTES}))
    rig.account.add_item(rig.vault, "own", {"password": "first"})
    rig.wait_until_idle()

    def deploy(name):
        asks = {metadata_keys.ITEM_PATH: "vaults/Bench/items/own", metadata_keys.ITEM_NAME: name}
        spec = pods.spec("Deployment", name, reads=pods.env_from(name, *theirs), replicas=0)
        rig.api.create("Deployment", name, metadata={"annotations": asks}, spec=spec)

    began = time.monotonic()
    rig.create_all(deploy, [f"own-{number}" for number in range(deployments)])
    took = arrivals.wait("own", deployments) - began
    rig.wait_until_idle()
    peaks = {name: _peak_mib(process.pid) for name, process in rig.processes.items()}
    return {"all served": took, "peak memory": peaks, "failed calls": rig.failed_hook_calls()}


def _peak_mib(pid):
    """Return the sum of the highest resident sets of a process and its children."""
    root = psutil.Process(pid)
    texts = (Path(f"/proc/{one.pid}/status").read_text() for one in (root, *root.children()))
    return sum(int(re.search(r"VmHWM:\s*(\d+)", text)[1]) for text in texts) / 1024
