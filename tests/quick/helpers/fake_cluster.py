"""An API server in a dict: the methods of `Cluster`, and the writes of everybody else."""

import copy
import itertools
import re

from ophooks.base.problems import Outdated
from ophooks.kube.cluster import Address
from ophooks.kube.objects import Resource
from tests.quick.helpers import managed_fields


class FakeCluster:
    def __init__(self, now):
        self.objects = {}
        self.patches = []
        self.selectors = []
        self._now = now
        self._versions = itertools.count(1)

    def put(self, raw, manager="test"):
        """Create or update an object. A Secret's managedFields follow, unless `raw` sets others."""
        live = self.get(address_of(raw))
        if not live or raw["metadata"].get("uid") != live["metadata"].get("uid"):
            live = self._new(raw)
        raw = raw | {"metadata": _identity(live) | raw["metadata"]}
        given = raw["metadata"].get("managedFields")
        if raw["kind"] == "Secret" and given in (None, live["metadata"].get("managedFields")):
            raw = managed_fields.updated(live, raw, manager, self._timestamp())
        return self._store(raw)

    def apply(self, secret, manager):
        """Apply a Secret server-side, with force. One that is refused or the same is not stored."""
        live = self.get(address_of(secret))
        new = managed_fields.applied(live or self._new(secret), secret, manager, self._timestamp())
        if not live or (new != live and _may_become(live, new)):
            self._store(new)

    def update(self, new, manager):
        """Replace a Secret, unless the API server would refuse the change."""
        if _may_become(self.get(address_of(new)), new):
            self.put(new, manager)

    def delete(self, address):
        del self.objects[address]

    def snapshot(self):
        """Return all objects as they are now, to serve later as a cache that lags."""
        return copy.deepcopy(list(self.objects.values()))

    def restore(self, raw):
        """Store an object under the resourceVersion that it has."""
        self.objects[address_of(raw)] = copy.deepcopy(raw)
        return raw

    def get(self, address):
        return copy.deepcopy(self.objects.get(address))

    def list(self, address, *, labels="", fields="", only_metadata=False, cached=False):
        if address == Address("v1", "Secret") and only_metadata:
            self.selectors.append(labels)
            return self._listed(address, labels, fields, _only_metadata)
        return [
            *self._listed(
                address, labels, fields, _only_metadata if only_metadata else copy.deepcopy
            )
        ]

    def _listed(self, address, labels, fields, view):
        """Yield each object as it is when its turn comes, as the pages of a long list do."""
        assert re.fullmatch(
            r"(metadata\.name=[^,]+|source=metacontroller,reason=SyncError)?", fields
        )
        wanted = dict(term.split("=") for term in fields.split(",") if term)
        for stored in [stored for stored in self.objects if stored[:2] == address[:2]]:
            if (
                (raw := self.objects.get(stored))
                and address.namespace in ("", stored.namespace)
                and wanted.get("metadata.name") in (None, stored.name)
                and wanted.get("reason") in (None, raw.get("reason"))
                and (not labels or _matches(labels, Resource(raw).labels))
            ):
                yield view(raw)

    def at_version(self, resource, version, *, only_metadata=False):
        return None

    def create(self, manifest):
        is_new = address_of(manifest) not in self.objects
        if is_new:
            self._store(manifest)
        return is_new

    def patch(self, target, patch, *, dry_run=False):
        live = self.get(Address.from_resource(target))
        expected = target.metadata["resourceVersion"]
        if live is None or live["metadata"]["resourceVersion"] != expected:
            raise Outdated("it changed in the meantime")
        if dry_run:
            return merged(live, patch)
        self.patches.append((Address.from_resource(target), patch))
        return self.put(merged(live, patch), "ophooks")

    def remove(self, target):
        live = self.get(Address.from_resource(target))
        if live and live["metadata"]["resourceVersion"] == target.metadata["resourceVersion"]:
            self.delete(Address.from_resource(target))

    def _new(self, raw):
        address = address_of(raw)
        metadata = {"name": address.name, "creationTimestamp": self._timestamp()}
        metadata["uid"] = f"uid-{address.name}-{next(self._versions)}"
        metadata |= {"namespace": address.namespace} if address.namespace else {}
        return {"apiVersion": address.api_version, "kind": address.kind, "metadata": metadata}

    def _store(self, raw):
        version = str(next(self._versions))
        return self.restore(merged(raw, {"metadata": {"resourceVersion": version}}))

    def _timestamp(self):
        return self._now().strftime("%Y-%m-%dT%H:%M:%SZ")


def address_of(raw):
    return Address.from_resource(Resource(raw))


def _only_metadata(raw):
    return copy.deepcopy({key: raw[key] for key in ("apiVersion", "kind", "metadata")})


def _identity(raw):
    metadata = raw["metadata"]
    return {key: metadata[key] for key in ("uid", "creationTimestamp") if key in metadata}


def _may_become(secret, new):
    is_frozen = secret.get("immutable") and secret.get("data") != new.get("data")
    return secret.get("type", "Opaque") == new["type"] and not is_frozen


def _matches(selector, labels):
    for key, operator, values in re.findall(
        r"([\w/-]+)(?:(=| in | notin )([\w-]+|\(.*?\)))?", selector
    ):
        is_listed = labels.get(key) in values.strip("()").split(",")
        if key not in labels or (operator and is_listed == (operator == " notin ")):
            return False
    return True


def merged(value, patch):
    """Apply a JSON merge patch."""
    if not isinstance(patch, dict):
        return copy.deepcopy(patch)
    result = copy.deepcopy(value) if isinstance(value, dict) else {}
    for key, change in patch.items():
        if change is None:
            result.pop(key, None)
        else:
            result[key] = merged(result.get(key), change)
    return result
