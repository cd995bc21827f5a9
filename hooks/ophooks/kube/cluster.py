"""What the hooks need from the Kubernetes API."""

from typing import NamedTuple, Protocol

from ophooks.core.objects import Json, Resource


class ClusterError(Exception):
    """A call failed. The message is safe to show."""


class Address(NamedTuple):
    api_version: str
    kind: str
    namespace: str = ""
    name: str = ""

    @classmethod
    def of(cls, resource: Resource) -> "Address":
        return cls(resource.api_version, resource.kind, resource.namespace, resource.name)

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}"


class Cluster(Protocol):
    def get(self, address: Address) -> Json | None:
        """Read an object past every cache."""

    def patch(self, target: Resource, patch: Json) -> Json:
        """Merge-patch an object, or raise AskAgain if it is no longer as `target` shows it."""
