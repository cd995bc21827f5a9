"""What a refused patch raises decides how soon the sync is retried."""

import pytest

from ophooks.base.problems import AskAgain, Outdated
from ophooks.commands.demo.loopback import Reply
from ophooks.commands.doctor import kubeconfig
from ophooks.kube.client import ApiClient
from ophooks.kube.cluster import ClusterError, Forbidden
from ophooks.kube.objects import Resource
from tests.support.loopback import LoopbackServer
from tests.support.service import write_kubeconfig
from tests.support.waiting import WAIT_TIMEOUT

METADATA = {"name": "app", "namespace": "shop", "uid": "1", "resourceVersion": "7"}
SECRET = Resource({"apiVersion": "v1", "kind": "Secret", "metadata": METADATA})


@pytest.mark.parametrize(
    ("status", "error"), [(409, Outdated), (404, Outdated), (429, AskAgain), (403, Forbidden)]
)
def test_only_a_changed_or_deleted_object_counts_as_outdated(status, error, tmp_path):
    def answer(*_):
        return Reply.json({"kind": "Status"}, status)

    server = LoopbackServer(answer, write=answer)
    server.start()
    try:
        path = write_kubeconfig(tmp_path / "kubeconfig", server.url, "token")
        client = ApiClient(kubeconfig.load(path, None)[1], WAIT_TIMEOUT)
        with pytest.raises((AskAgain, ClusterError)) as raised:
            client.patch(SECRET, {"metadata": {"labels": {"team": "a"}}})
    finally:
        server.stop()
    assert raised.type is error
