"""Generated values outlive their manifest, and one that is lost costs no running pod."""

import time

import pytest

from ophooks.base.metadata_keys import AUTOGENERATE
from ophooks.restart import times
from tests.cluster.rollouts import Rollouts
from tests.cluster.strategies import server_side_only
from tests.cluster.test_generators import PASSWORD, STRING, edit, made
from tests.support import kubelet, pods
from tests.support.api import data, encode
from tests.support.waiting import eventually

pytestmark = pytest.mark.usefixtures("generators")


def reasons(tenant, name):
    return [reason for _, reason, _ in tenant.events(name)]


@server_side_only
def test_deleting_and_making_again_restarts_no_pod_until_a_renewal(tenant):
    api, rollouts = tenant.api, Rollouts(tenant)
    specs = {"kept": PASSWORD, "lost": PASSWORD | {"secret": {"onDelete": "Delete"}}}
    plain = {"metadata": {"annotations": {AUTOGENERATE: "password"}}}
    old = {name: made(tenant, name, spec=spec) for name, spec in specs.items()}
    api.create("Secret", "plain", **plain)
    old["plain"] = eventually(lambda: data(tenant.secret("plain")))
    with kubelet.Kubelet(api, tenant.namespace):
        for name in old:
            rollouts.run(f"reads-{name}", pods.env_from(name), replicas=1)
        eventually(lambda: [pod["status"]["phase"] for pod in api.list("Pod")] == ["Running"] * 3)
        time.sleep(times.PRECISION.total_seconds())

        for name in specs:
            api.delete(STRING, name)
        api.delete("Secret", "plain")
        tenant.gone("Secret", "lost")
        eventually(lambda: len(tenant.secret("kept")["metadata"]["ownerReferences"]) == 1)
        api.create("Secret", "plain", **plain)
        new = {name: made(tenant, name, spec=spec) for name, spec in specs.items()}
        assert (new["kept"] == old["kept"], new["lost"] == old["lost"]) == (True, False)
        eventually(lambda: "ValuesReused" in reasons(tenant, "kept"))
        for name in ("lost", "plain", "reads-lost", "reads-plain"):
            eventually(lambda name=name: "ValuesReplaced" in reasons(tenant, name))

        api.patch("Secret", "plain", data=encode(old["plain"]))
        edit(tenant, "lost", revision="2")
        rollouts.reach(**{"reads-lost": 1})
        assert data(tenant.secret("plain")) == old["plain"]
