"""What a refused patch raises decides how soon the sync is retried."""

import pytest

from ophooks.base.problems import AskAgain, Outdated
from ophooks.kube import credentials
from ophooks.kube.client import ApiClient, ServiceClient
from ophooks.kube.cluster import Address, ClusterError, Forbidden
from ophooks.kube.objects import Resource
from tests.support.loopback import LoopbackServer, Reply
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
        client = ApiClient(credentials.for_service(path), WAIT_TIMEOUT)
        with pytest.raises((AskAgain, ClusterError)) as raised:
            client.patch(SECRET, {"metadata": {"labels": {"team": "a"}}})
    finally:
        server.stop()
    assert raised.type is error


@pytest.mark.parametrize(
    ("statuses", "outcome"),
    [
        ([200], dict),
        ([403, 403], AskAgain),
        ([403, 500], AskAgain),
        ([403, 200, 200], dict),
        ([403, 200, 403], Forbidden),
    ],
)
def test_the_service_believes_a_403_only_from_a_server_that_is_ready(statuses, outcome, tmp_path):
    paths, address = [], Address.from_resource(SECRET)

    def answer(path, *_):
        paths.append(path)
        return Reply.json({}, statuses[len(paths) - 1])

    server = LoopbackServer(answer, write=answer)
    server.start()
    try:
        path = write_kubeconfig(tmp_path / "kubeconfig", server.url, "token")
        result = ServiceClient(credentials.for_service(path), WAIT_TIMEOUT).get(address)
    except (AskAgain, ClusterError) as error:
        result = error
    finally:
        server.stop()
    assert type(result) is outcome
    assert [path == "/readyz" for path in paths] == [False, True, False][: len(statuses)]
