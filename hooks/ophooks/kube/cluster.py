"""What the hooks need from the Kubernetes API."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

from ophooks.base.formats import Json
from ophooks.kube.objects import MergePatch, Resource


class ClusterError(Exception):
    """A call failed. The message is safe to show."""


class Forbidden(ClusterError):
    """RBAC or an admission policy has refused a call."""


class Address(NamedTuple):
    api_version: str
    kind: str
    namespace: str = ""
    name: str = ""

    @classmethod
    def from_resource(cls, resource: Resource) -> "Address":
        return cls(resource.api_version, resource.kind, resource.namespace, resource.name)

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}"


class Cluster(Protocol):
    """The calls that hooks make. `client.ApiClient` sends them, and no hook imports that."""

    def get(self, address: Address) -> Json | None:
        """Read an object past every cache."""

    def list(self, address: Address) -> Iterator[Json]:
        """Read all objects of a kind, a page at a time. A kind that is not installed has none."""

    def select(self, address: Address, fields: str, *, only_metadata: bool) -> Iterator[Json]:
        """Read those that match a field selector. An empty one matches all."""

    def labelled(self, address: Address, selector: str) -> Iterator[Json]:
        """Read those that match a label selector. An empty one matches all."""

    def secret_metadata(self, selector: str, *, few: bool) -> Iterator[Json]:
        """Read the metadata of Secrets in all namespaces. A `few` may come from a cache."""

    def previous_metadata(self, resource: Resource) -> Json | None:
        """Read the metadata as it was before the last write, if that was in the last minutes."""

    def previous_version(self, resource: Resource) -> Json | None:
        """Read the whole object in the same way."""

    def create(self, manifest: Json) -> bool:
        """Create an object. Return False if one of that name exists."""

    def patch(self, target: Resource, patch: MergePatch) -> Json:
        """Merge-patch an object, or raise AskAgain if it is no longer as `target` shows it."""

    def remove(self, target: Resource) -> None:
        """Delete an object, unless it has changed or gone since it was read."""
