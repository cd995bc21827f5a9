"""How often a Kubernetes call is sent, and the deadline of a sync."""

import threading
from types import SimpleNamespace

import pytest

from ophooks.base.problems import AskAgain
from ophooks.kube import credentials
from ophooks.kube.client import ApiClient, deadline
from ophooks.kube.cluster import Address, ClusterError
from ophooks.server import app
from tests.quick.helpers.harness import SYNC
from tests.support import files
from tests.support.loopback import LoopbackServer, Reply
from tests.support.service import write_kubeconfig
from tests.support.waiting import WAIT_TIMEOUT, eventually


def secret(name):
    return Address("v1", "Secret", "shop", name)


@pytest.fixture
def api(tmp_path):
    """An API server that answers for the Secret `quick`, and hangs or hangs up for any other."""
    asked, ended = [], threading.Event()

    def answer(path, _):
        asked.append(name := path.rpartition("/")[2])
        if name == "hangs-up" or (name == "hangs-up-once" and asked.count(name) == 1):
            raise ConnectionError
        if name not in ("quick", "hangs-up-once"):
            ended.wait()
        return Reply.json({"kind": "Secret"})

    def client(seconds=WAIT_TIMEOUT):
        path = write_kubeconfig(tmp_path / "kubeconfig", server.url, "token")
        return ApiClient(credentials.for_service(path), seconds)

    server = LoopbackServer(answer)
    server.start()
    yield SimpleNamespace(client=client, asked=asked)
    ended.set()
    server.stop()


def test_a_call_that_times_out_is_sent_once(api):
    with pytest.raises(ClusterError, match="does not answer"):
        api.client(0.2).get(secret("hangs"))
    api.client().get(secret("quick"))
    eventually(lambda: "hangs" in api.asked)
    assert sorted(api.asked) == ["hangs", "quick"]


def test_a_call_whose_connection_is_closed_is_sent_once_more(api):
    assert api.client().get(secret("hangs-up-once")) == {"kind": "Secret"}
    with pytest.raises(ClusterError, match="does not answer"):
        api.client().get(secret("hangs-up"))
    assert api.asked == ["hangs-up-once"] * 2 + ["hangs-up"] * 2


def test_no_call_is_sent_after_the_deadline(api):
    client = api.client()
    with pytest.raises(AskAgain, match="out of time"), deadline(0):
        client.get(secret("late"))
    client.get(secret("quick"))
    assert api.asked == ["quick"]


def test_a_sync_whose_call_outlasts_the_deadline_is_answered_with_429(hooks, api, monkeypatch):
    hooks.synced()
    monkeypatch.setitem(app.DEADLINES, SYNC, 0.2)
    hooks.context.cluster = api.client(3600)
    response = hooks.post(hooks.request())
    assert (response.status_code, response.headers["Retry-After"]) == (429, "1")


def test_an_answer_that_is_ready_too_late_is_replaced_by_429(hooks, monkeypatch):
    hooks.store("App", {"key": "one"})
    hooks.ask()
    monkeypatch.setitem(app.DEADLINES, SYNC, 0)
    assert hooks.post(hooks.request()).status_code == 429
    monkeypatch.undo()
    assert hooks.settle().data == {"key": "one"}


@pytest.fixture(scope="module")
def shipped():
    paths = (files.ROOT / "metacontroller").glob("**/*.yaml")
    objects = [raw for path in paths for raw in files.documents(path)]
    # The component reloader has no controller of its own: it changes the routes of others.
    return objects + files.kustomize("tests/cluster/with_reloader")


def timeouts(objects, hook):
    """Return the route and the timeout, in seconds, of each controller's hook."""
    webhooks = [
        raw["spec"]["hooks"][hook]["webhook"]
        for raw in objects
        if raw.get("kind") in ("CompositeController", "DecoratorController")
        and hook in raw["spec"]["hooks"]
    ]
    routes = {route for route in app.HOOKS if route.endswith(hook)}
    assert {webhook["path"] for webhook in webhooks} == routes
    return [(webhook["path"], int(webhook["timeout"].removesuffix("s"))) for webhook in webhooks]


def test_each_sync_hook_has_a_deadline_below_its_timeout(shipped):
    for route, seconds in timeouts(shipped, "sync"):
        assert app.DEADLINES[route] <= seconds - 2


def test_each_customize_hook_waits_as_long_as_the_readiness_probe(shipped):
    """Neither does I/O, and both wait for a thread while the replica is busy."""
    objects = files.documents(files.ROOT / "metacontroller/service.yaml")
    (service,) = [raw for raw in objects if raw["kind"] == "Deployment"]
    probe = service["spec"]["template"]["spec"]["containers"][0]["readinessProbe"]
    assert {seconds for _, seconds in timeouts(shipped, "customize")} == {probe["timeoutSeconds"]}
