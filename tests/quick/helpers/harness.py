"""The real app and Connect client, with the Connect stand-in, a fake cluster and Metacontroller.

Nothing here acts by itself. A test makes each call, and says when an answer is to be stored.
"""

from datetime import UTC, datetime, timedelta

from ophooks import settings
from ophooks.kube.cluster import Address
from ophooks.onepassword.connect import ConnectClient
from ophooks.onepassword.connections import Connections
from ophooks.onepassword.policy import OWN_TOKEN
from ophooks.server import app
from ophooks.sync.context import Context
from tests.quick.helpers.fake_cluster import FakeCluster, merged
from tests.quick.helpers.fake_metacontroller import FakeMetacontroller
from tests.support import files, pods
from tests.support.account import Account
from tests.support.api import data, encode, raw_data
from tests.support.connect import ConnectStandIn
from tests.support.scraping import Scrape
from tests.support.waiting import WAIT_TIMEOUT

HOOK_TOKEN = "hook-token-of-the-quick-tests"
CONNECT_TOKEN = "connect-token-of-the-quick-tests"
SYNC = "/v1/items/sync"
NAMESPACE = "shop"
START = datetime(2025, 1, 1, tzinfo=UTC)
WATCH_ROLE = {
    "apiVersion": "rbac.authorization.k8s.io/v1",
    "kind": "ClusterRole",
    "metadata": {"name": "ophooks", "uid": "watch", "labels": {"ophooks/watch": "true"}},
}


class Clock:
    """It ticks a microsecond at each reading, since a real one never shows the same time twice."""

    def __init__(self):
        self.seconds = 0.0

    def __call__(self):
        self.seconds += 1e-6
        return self.seconds

    def advance(self, seconds):
        self.seconds += seconds

    def now(self):
        return START + timedelta(seconds=self.seconds)


def environment(host, **variables):
    """Return working settings. A variable that is given as "" is unset."""
    base = {"HOOK_TOKEN": HOOK_TOKEN, "OP_CONNECT_HOST": host, "OP_CONNECT_TOKEN": CONNECT_TOKEN}
    base["POLICY_FILE"] = str(files.ALLOW_ALL_POLICY)
    return base | {name: str(value) for name, value in variables.items()}


def connect_client(host, deadline=WAIT_TIMEOUT, **variables):
    return ConnectClient(settings.load(environment(host, **variables)).source, deadline)


class Answer:
    """What the hook of a custom resource answered. With its request, it can be saved."""

    def __init__(self, response, request=None):
        assert response.status_code == 200, response.text
        self.request, self.response = request, response
        self.body = response.json
        self.status = self.body["status"]
        self.children = self.body["children"]
        self.resync = self.body["resyncAfterSeconds"]
        self.conditions = {one["type"]: one for one in self.status["conditions"]}

    @property
    def outcome(self):
        """The status of Ready, and the reason of Synced."""
        ready = self.status["conditions"][0]
        assert ready["type"] == "Ready"
        return ready["status"], self.conditions["Synced"]["reason"]

    @property
    def child(self):
        (child,) = self.children
        return child

    @property
    def data(self):
        return data(self.child)

    @property
    def raw_data(self):
        return raw_data(self.child)

    @property
    def labels(self):
        return self.child["metadata"].get("labels", {})

    @property
    def annotations(self):
        return self.child["metadata"]["annotations"]


class Harness:
    def __init__(self):
        self.clock = Clock()
        self.cluster = FakeCluster(self.clock.now)
        self.metacontroller = FakeMetacontroller(self.cluster, self.post)
        self.account = Account()
        self.account.clock = self.clock
        self.vault = self.account.add_vault("Prod")
        self.connect = ConnectStandIn(self.account, CONNECT_TOKEN)
        self.connect.server.start()
        self.restart()

    def restart(self, timeout=WAIT_TIMEOUT, source=None, **variables):
        """Start a replica with these settings and an empty cache. Calls then go to it."""
        loaded = settings.load(environment(self.connect.server.url, **variables))
        make_client = source or (lambda config: ConnectClient(config, WAIT_TIMEOUT))
        connections = Connections(loaded, self.clock, timeout, make_client=make_client)
        self.context = Context(loaded, connections, self.cluster, self.clock, self.clock.now)
        self.client = app.create(self.context).test_client()
        return self.client

    @property
    def connection(self):
        """That of the install's own token."""
        return self.context.connections.get(OWN_TOKEN)

    def tick(self):
        """Call the watch."""
        assert self.metacontroller.sync(WATCH_ROLE).json == {}

    def scrape(self):
        response = self.client.get("/metrics")
        assert response.status_code == 200
        return Scrape(response.text)

    def close(self):
        self.connect.behave()
        self.connect.server.stop()

    def age_caches(self):
        self.clock.advance(100)

    def let_data_settle(self):
        """Go past the time that a restart waits after a Secret was written."""
        self.clock.advance(10)

    def store(self, title, values=None, attach=None, **raw):
        """Put an item in the vault, and return its ID."""
        return self.account.add_item(self.vault, title, values, attach, **raw)

    def ask(self, item="App", name="app", vault="Prod", **fields):
        """Create a OnePasswordItem."""
        return self.cluster.put(merged(manifest(f"vaults/{vault}/items/{item}", name), fields))

    def edit(self, name="app", **patch):
        parent = merged(self.parent(name), patch)
        parent["metadata"]["generation"] += bool(patch.keys() - {"metadata", "status"})
        self.cluster.put(parent)

    def parent(self, name="app"):
        return self.cluster.get(Address("onepassword.com/v1", "OnePasswordItem", NAMESPACE, name))

    def secret(self, name="app"):
        return self.cluster.get(Address("v1", "Secret", NAMESPACE, name))

    def put_secret(self, values, name="app", **fields):
        metadata = {"name": name, "namespace": NAMESPACE, "uid": f"secret-{name}"}
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata}
        return self.cluster.put(merged(secret | {"data": encode(values)}, fields))

    def edit_secret(self, name="app", **patch):
        self.cluster.put(merged(self.secret(name), patch))

    def delete_secret(self, name="app"):
        self.cluster.delete(Address("v1", "Secret", NAMESPACE, name))

    def put_deployment(self, name="web", annotations=None, reads=None):
        metadata = {"name": name, "namespace": NAMESPACE, "uid": name, "generation": 1}
        metadata |= {"annotations": annotations} if annotations else {}
        spec = pods.spec("Deployment", name, reads=reads)
        return self.cluster.put(
            {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec}
        )

    def deployment(self, name="web"):
        return self.cluster.get(Address("apps/v1", "Deployment", NAMESPACE, name))

    def request(self, name="app"):
        """Return what Metacontroller would send for a OnePasswordItem."""
        return self.metacontroller.request(self.parent(name))

    def post(self, body=None, token=HOOK_TOKEN, route=SYNC, **options):
        headers = {"Authorization": f"Bearer {token}"}
        return self.client.post(route, json=body, headers=headers, **options)

    def answer(self, request):
        return Answer(self.metacontroller.send(request), request)

    def sync(self, name="app"):
        """Call the sync hook for a OnePasswordItem. Only `save` carries out the answer."""
        return self.answer(self.request(name))

    def save(self, answer):
        self.metacontroller.carry_out(answer.request, answer.response)

    def settle(self, name="app"):
        """Store the Secret, and then the status that follows from seeing it."""
        self.save(self.sync(name))
        answer = self.sync(name)
        self.save(answer)
        return answer

    def synced(self, values=None, attach=None, **fields):
        """Have the item App in 1Password and in the Secret app. Return the item's ID."""
        item_id = self.store("App", values or {"key": "one"}, attach)
        self.ask(**fields)
        assert self.settle().outcome == ("True", "Synced")
        return item_id


def manifest(path="vaults/Prod/items/App", name="app"):
    return {
        "apiVersion": "onepassword.com/v1",
        "kind": "OnePasswordItem",
        "metadata": {"name": name, "namespace": NAMESPACE, "uid": f"uid-{name}", "generation": 1},
        "spec": {"itemPath": path},
    }
