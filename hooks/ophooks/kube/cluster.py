"""The calls that ophooks makes to the Kubernetes API, with plain JSON.

An error's message has a status, and never the server's text.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import quote, urlencode

import msgspec

from ophooks.base import formats
from ophooks.base.formats import Json
from ophooks.base.problems import Outdated
from ophooks.kube.managed_fields import SERVICE
from ophooks.kube.objects import MergePatch, Resource, plural

_ONLY_METADATA = {"Accept": "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"}
_PAGE_SIZE = 500
_SMALL_PAGE_SIZE = 50  # For whole Secrets, which can have over a megabyte each.


class ClusterError(Exception):
    """A call failed. The message is safe to show."""

    refusal = ""  # Why a patch was refused, in the server's words. They can quote a value.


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


class _Page(msgspec.Struct):
    """A page of a list. Its objects are decoded one at a time, or not at all."""

    metadata: Json
    items: list[msgspec.Raw] | None = None


class Cluster(ABC):
    """Makes each request and reads its reply. `client.ApiClient` adds the connection."""

    @abstractmethod
    def _call(self, method: str, url: str, body: Json | None, headers: Json) -> tuple[int, bytes]:
        """Send a request, and return the status and the body of its reply."""

    def get(self, address: Address) -> Json | None:
        """Read an object past every cache."""
        status, body = self._call("GET", _url(address), None, {})
        return None if status == HTTPStatus.NOT_FOUND else _result(status, body, "get", address)

    def list(
        self,
        address: Address,
        *,
        labels: str = "",
        fields: str = "",
        only_metadata: bool = False,
        cached: bool = False,
    ) -> Iterator[Json]:
        """Read the objects that match both selectors. A kind that is not installed has none.

        The API server's cache is quick, but gives all matches at once and not a page at a time.
        """
        query: Json = {"resourceVersion": 0} if cached else {"limit": _PAGE_SIZE}
        query |= {"labelSelector": labels, "fieldSelector": fields}
        kind = {"apiVersion": address.api_version, "kind": address.kind}
        for entry in self._items(address, query, _ONLY_METADATA if only_metadata else {}):
            yield msgspec.json.decode(entry) | kind

    def at_version(
        self, resource: Resource, version: int, *, only_metadata: bool = False
    ) -> Json | None:
        """Read an object as it was at a resourceVersion of the last minutes, of any object."""
        address = Address.from_resource(resource)._replace(name="")
        exact = {"resourceVersion": version, "resourceVersionMatch": "Exact"}
        url = _url(address, fieldSelector=f"metadata.name={resource.name}", **exact)
        status, body = self._call("GET", url, None, _ONLY_METADATA if only_metadata else {})
        if status == HTTPStatus.GONE:
            return None
        return next(iter(_result(status, body, "list", address)["items"] or []), None)

    def version(self) -> str:
        """Return the API server's version, such as v1.34.1."""
        status, body = self._call("GET", "/version", None, {})
        info = _result(status, body, "get", Address("v1", "Version"))
        return str(info.get("gitVersion", "")) if isinstance(info, dict) else ""

    def size(self, address: Address) -> int:
        """Return the bytes that all objects of a kind have as JSON. None is decoded or kept."""
        return sum(map(len, self._items(address, {"limit": _SMALL_PAGE_SIZE}, {})))

    def create(self, manifest: Json) -> bool:
        """Create an object. Return False if one of that name exists."""
        address = Address.from_resource(Resource(manifest))
        url = _url(address._replace(name=""), fieldManager=SERVICE)
        status, body = self._call("POST", url, manifest, {})
        if status != HTTPStatus.CONFLICT:
            _result(status, body, "create", address)
        return status != HTTPStatus.CONFLICT

    def patch(self, target: Resource, patch: MergePatch, *, dry_run: bool = False) -> Json:
        """Merge-patch an object, or raise AskAgain if it is no longer as `target` shows it."""
        address = Address.from_resource(target)
        precondition = {"resourceVersion": target.metadata["resourceVersion"]}
        status, body = self._call(
            "PATCH",
            _url(address, fieldManager=SERVICE, dryRun="All" if dry_run else ""),
            {**patch, "metadata": {**patch.get("metadata", {}), **precondition}},
            {"Content-Type": "application/merge-patch+json"},
        )
        if status in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
            raise Outdated(f"{address} changed in the meantime")
        try:
            return _result(status, body, "patch", address)
        except ClusterError as error:
            # An admission policy chooses the status, and a webhook that is down gives 500.
            if status <= HTTPStatus.INTERNAL_SERVER_ERROR:
                error.refusal = str(formats.load(body.decode(errors="replace")).get("message", ""))
            raise

    def remove(self, target: Resource) -> None:
        """Delete an object, unless it has changed or gone since it was read."""
        address = Address.from_resource(target)
        options = {"preconditions": {"resourceVersion": target.metadata["resourceVersion"]}}
        status, _ = self._call("DELETE", _url(address), options, {})
        if status not in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
            _check(status, "delete", address)

    def _items(self, address: Address, query: Json, headers: Json) -> Iterator[msgspec.Raw]:
        while True:
            status, body = self._call("GET", _url(address, **query), None, headers)
            if status == HTTPStatus.NOT_FOUND:
                return
            _check(status, "list", address)
            page = msgspec.json.decode(body, type=_Page)
            yield from page.items or []
            if not page.metadata.get("continue"):
                return
            query = query | {"continue": page.metadata["continue"]}


def _url(address: Address, **query: object) -> str:
    root = "/apis/" if "/" in address.api_version else "/api/"
    scope = ["namespaces", address.namespace] if address.namespace else []
    parts = [*address.api_version.split("/"), *scope, plural(address.kind), address.name]
    path = root + "/".join(quote(part, safe="") for part in parts if part)
    stated = {name: value for name, value in query.items() if value != ""}
    return f"{path}?{urlencode(stated)}" if stated else path


def _result(status: int, body: bytes, verb: str, address: Address) -> Json:
    _check(status, verb, address)
    result: Json = msgspec.json.decode(body)
    return result


def _check(status: int, verb: str, address: Address) -> None:
    failed = f"The Kubernetes API answers {status} to {verb} {address}."
    if status == HTTPStatus.FORBIDDEN:
        role = "Role ophooks-leases" if address.kind == "Lease" else "ClusterRole ophooks"
        raise Forbidden(f"{failed} Check the {role} and any admission policy.")
    if status not in (HTTPStatus.OK, HTTPStatus.CREATED):
        raise ClusterError(failed)
