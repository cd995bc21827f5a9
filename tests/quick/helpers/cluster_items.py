"""A ClusterOnePasswordItem in the fake cluster, whose items the real hook then serves."""

from ophooks.kube.cluster import Address
from ophooks.kube.objects import Resource
from tests.quick.helpers.fake_cluster import address_of, merged
from tests.quick.helpers.harness import Answer

VERSION, KIND = "onepassword.com/v1", "ClusterOnePasswordItem"
SYNC = "/v1/cluster-items/sync"


class ClusterItem:
    """It selects the namespaces with the label `wanted`. An apply replaces the item's spec."""

    def __init__(self, hooks, **spec):
        self.hooks, self.cluster = hooks, hooks.cluster
        template = {"spec": {"itemPath": "vaults/Prod/items/App"}}
        usual = {"namespaceSelector": {"matchLabels": {"wanted": "yes"}}, "template": template}
        metadata = {"name": "app", "generation": 1}
        raw = {"apiVersion": VERSION, "kind": KIND, "metadata": metadata}
        self.address = address_of(self.cluster.put(raw | {"spec": merged(usual, spec)}))

    @property
    def raw(self):
        return self.cluster.get(self.address)

    def edit(self, **spec):
        metadata = {"generation": self.raw["metadata"]["generation"] + 1}
        self.cluster.put(merged(self.raw, {"spec": spec, "metadata": metadata}))

    def namespace(self, *names, **metadata):
        for name in names:
            usual = {"name": name, "labels": {"wanted": "yes"}}
            self.cluster.put(
                {"apiVersion": "v1", "kind": "Namespace", "metadata": usual | metadata}
            )

    def item(self, namespace):
        return self.cluster.get(Address(VERSION, "OnePasswordItem", namespace, "app"))

    def children(self):
        every = (Resource(one) for one in self.cluster.snapshot())
        return {one.address: one.raw for one in every if Resource(self.raw).controls(one)}

    def request(self):
        body = {"parent": self.raw}
        rules = self.hooks.post(body, route="/v1/cluster-items/customize").json["relatedResources"]
        related = {
            one["metadata"]["name"]: one
            for rule in rules
            for one in self.cluster.list(Address("v1", "Namespace"))
            if one["metadata"]["name"] in rule.get("names", [one["metadata"]["name"]])
            and Resource(one).has(rule.get("labelSelector", {}).get("matchLabels", {}), {})
        }
        children = {f"OnePasswordItem.{VERSION}": self.children()}
        return body | {"children": children, "related": {"Namespace.v1": related}}

    def sync(self, **replaced):
        """Call the hook, and carry out its answer."""
        request = self.request() | replaced
        answer = Answer(self.hooks.post(request, route=SYNC))
        wanted = {Resource(one).address: one for one in answer.children}
        for seen in request["children"].values():
            for name in seen.keys() - wanted.keys():
                self.cluster.delete(address_of(seen[name]))
        for child in wanted.values():
            old = self.cluster.get(address_of(child)) or {}
            generation = Resource(old).generation + (old.get("spec") != child["spec"])
            owners = [Resource(self.raw).as_owner(controller=True)]
            metadata = {"generation": generation, "ownerReferences": owners}
            new = merged(merged(old, child), {"metadata": metadata}) | {"spec": child["spec"]}
            if new != old:
                self.cluster.put(new)
        observed = {"observedGeneration": self.raw["metadata"]["generation"]}
        self.cluster.put(self.raw | {"status": answer.status | observed})
        return answer

    def settle(self):
        """Sync it, then its items until they have their Secrets, and then it again."""
        self.sync()
        for _ in range(2):
            for child in self.children().values():
                self.hooks.metacontroller.sync(child)
        return self.sync()
