"""A namespace with each way of asking for a Secret that the official operator knows too."""

from ophooks.base import metadata_keys
from tests.cluster.rollouts import ON, Rollouts
from tests.cluster.tenant import ITEM
from tests.support import pods
from tests.support.api import data, encode
from tests.support.waiting import eventually

# The Deployments that restart for each item.
READERS = {"db": ("web",), "mail": ("first", "second")}


class SampleApp:
    def __init__(self, tenant):
        self.tenant = tenant
        self.rollouts = Rollouts(tenant)
        self.values = {
            "db": {"password": "1", "retired": "1"},
            "mail": {"password": "1", "retired": "1"},
            "tls": {"tls.crt": "certificate", "tls.key": "key"},
        }
        self.ids = {title: tenant.store(title, values) for title, values in self.values.items()}
        self.ask()
        asking = tenant.asking("mail", "Mail")
        self._deploy("web", "db", {})
        self._deploy("first", "mail", asking | ON)
        self._deploy("second", "mail", ON, template_annotations=asking)

    def ask(self):
        labels = {"team": "shop", "app.kubernetes.io/instance": "shop"}
        self.tenant.ask("db", "db", metadata={"labels": labels, "annotations": ON})
        self.tenant.ask("tls", "tls", type="kubernetes.io/tls")
        self.tenant.ask("typo", "no such item")

    def add_filled_secret(self):
        self.ids["filled"] = self.tenant.store("filled", {"password": "1"})
        self.values["filled"] = {"password": "1", "own": "1"}
        metadata = {"annotations": {metadata_keys.ITEM_PATH: self.tenant.path("filled")}}
        self.tenant.api.create("Secret", "filled", metadata=metadata, data=encode({"own": "1"}))

    def edit(self, title, **values):
        """Change an item in 1Password, and so what its Secret should hold."""
        self.tenant.account.edit(self.ids[title], values)
        merged = self.values[title] | values
        self.values[title] = {key: value for key, value in merged.items() if value is not None}

    def secrets(self):
        """Return the UID and data of each Secret."""
        found = self.tenant.api.list("Secret")
        return {one["metadata"]["name"]: (one["metadata"]["uid"], data(one)) for one in found}

    def uids(self, kind):
        found = self.tenant.api.list(kind)
        return {one["metadata"]["name"]: one["metadata"]["uid"] for one in found}

    def current(self):
        for name, values in self.values.items():
            self.tenant.holds(name, values)

    def served(self):
        """Wait until ophooks manages every Secret, and each Deployment has its baseline."""
        self.current()
        for name in ("db", "tls"):
            self.tenant.status(name, "True", "Synced")
        self.tenant.status("typo", "False", "ItemNotFound")
        self.owned()
        for name in self.rollouts.kinds:
            eventually(lambda name=name: self.baseline(name))
        self.tenant.settled()

    def owned(self):
        """Wait until each Secret has its parents for owners, and one of them for its controller."""
        items, deployments = self.uids(ITEM), self.uids("Deployment")
        parents = {name: {items[name]} for name in ("db", "tls")}
        parents["mail"] = {deployments[name] for name in READERS["mail"]}
        if "theirs" in self.values["db"]:  # Another writer's key makes it a Secret to keep.
            namespace = self.tenant.stack.plane.api.get("Namespace", self.tenant.namespace)
            parents["db"].add(namespace["metadata"]["uid"])

        def is_owned(name):
            owners = self.tenant.secret(name)["metadata"].get("ownerReferences", [])
            assert {owner["uid"] for owner in owners} == parents[name]
            return any(owner.get("controller") for owner in owners)

        eventually(lambda: all(map(is_owned, parents)))

    def baseline(self, name):
        return (
            self.rollouts.get(name)["metadata"].get("annotations", {}).get(metadata_keys.BASELINE)
        )

    def rotate(self, password):
        """Rotate both items, and see each of their readers roll once. Return the counts."""
        before = self.rollouts.counts()
        for title in READERS:
            self.edit(title, password=password)
        self.current()
        return self.rollouts.reach(**{name: count + 1 for name, count in before.items()})

    def _deploy(self, name, secret, annotations, **options):
        reads = pods.env_from(secret)
        self.rollouts.run(name, reads, annotations, follows=False, replicas=1, **options)
