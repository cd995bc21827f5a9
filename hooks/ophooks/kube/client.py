"""Call the Kubernetes API, with plain JSON. Errors carry a status and never the server's text.

All calls that one hook makes share that hook's `deadline`.
"""

import contextlib
import json
import math
import time
from collections.abc import Iterator
from contextvars import ContextVar
from http import HTTPStatus
from typing import TYPE_CHECKING
from urllib.parse import quote, urlencode

import msgspec
import urllib3

from ophooks.base import tls
from ophooks.base.formats import Json
from ophooks.base.problems import AskAgain, Outdated
from ophooks.kube.cluster import Address, ClusterError, Forbidden
from ophooks.kube.credentials import InCluster
from ophooks.kube.objects import MergePatch, Resource

if TYPE_CHECKING:
    from kubernetes.client import Configuration

FIELD_MANAGER = "ophooks"

_TIMEOUT_SECONDS = 4
_ONLY_METADATA = {"Accept": "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"}
_POOL_SIZE = 32
_PAGE_SIZE = 500
_SMALL_PAGE_SIZE = 50  # For whole Secrets, which can have over a megabyte each.
# A pooled connection may have been closed. A second attempt is safe, as writes have preconditions.
_ATTEMPTS = 2

_deadline: ContextVar[float] = ContextVar("ends", default=math.inf)


class _PageMetadata(msgspec.Struct):
    """A page of a list, whose objects are skipped and not decoded."""

    metadata: Json


class ApiClient:
    """The `Cluster` of a real API server. That protocol describes its methods."""

    def __init__(
        self, configuration: "Configuration | InCluster", seconds: float = _TIMEOUT_SECONDS
    ) -> None:
        self._configuration = configuration
        self._seconds = seconds
        self._pool: urllib3.PoolManager | urllib3.HTTPSConnectionPool
        if isinstance(configuration, InCluster):
            self._pool, self._base_url = configuration.pool(_POOL_SIZE), ""
        else:
            from kubernetes.client.rest import RESTClientObject

            configuration.connection_pool_maxsize = _POOL_SIZE
            self._pool = tls.use_in(RESTClientObject(configuration).pool_manager)
            self._base_url = configuration.host.rstrip("/")

    def get(self, address: Address) -> Json | None:
        status, body = self._call("GET", _url(address))
        return None if status == HTTPStatus.NOT_FOUND else _result(status, body, "get", address)

    def list(self, address: Address) -> Iterator[Json]:
        return self._pages(address, {"limit": _PAGE_SIZE}, {})

    def select(self, address: Address, fields: str, *, only_metadata: bool) -> Iterator[Json]:
        query = {"limit": _PAGE_SIZE, "fieldSelector": fields}
        return self._pages(address, query, _ONLY_METADATA if only_metadata else {})

    def labelled(self, address: Address, selector: str) -> Iterator[Json]:
        return self._pages(address, {"limit": _PAGE_SIZE, "labelSelector": selector}, {})

    def secret_metadata(self, selector: str, *, few: bool) -> Iterator[Json]:
        # The API server's cache is quick, but gives all matches at once.
        query = {"resourceVersion": 0} if few else {"limit": _PAGE_SIZE}
        selection = {"labelSelector": selector, **query}
        return self._pages(Address("v1", "Secret"), selection, _ONLY_METADATA)

    def previous_metadata(self, resource: Resource) -> Json | None:
        return self._previous(resource, _ONLY_METADATA)

    def previous_version(self, resource: Resource) -> Json | None:
        return self._previous(resource, {})

    def _previous(self, resource: Resource, headers: Json) -> Json | None:
        address = Address.from_resource(resource)._replace(name="")
        query = {
            "fieldSelector": f"metadata.name={resource.name}",
            "resourceVersion": int(resource.metadata["resourceVersion"]) - 1,
            "resourceVersionMatch": "Exact",
        }
        status, body = self._call("GET", f"{_url(address)}?{urlencode(query)}", None, headers)
        if status == HTTPStatus.GONE:
            return None
        return next(iter(_result(status, body, "list", address)["items"] or []), None)

    def version(self) -> str:
        """Return the API server's version, such as v1.34.1."""
        status, body = self._call("GET", "/version")
        info = _result(status, body, "get", Address("v1", "Version"))
        return str(info.get("gitVersion", "")) if isinstance(info, dict) else ""

    def size(self, address: Address) -> int:
        """Return the bytes that all objects of a kind have as JSON. None is decoded or kept."""
        total = 0
        query: Json = {"limit": _SMALL_PAGE_SIZE}
        while True:
            status, body = self._call("GET", f"{_url(address)}?{urlencode(query)}")
            _check(status, "list", address)
            total += len(body)
            metadata = msgspec.json.decode(body, type=_PageMetadata).metadata
            if not metadata.get("continue"):
                return total
            query["continue"] = metadata["continue"]

    def create(self, manifest: Json) -> bool:
        address = Address.from_resource(Resource(manifest))
        url = f"{_url(address._replace(name=''))}?fieldManager={FIELD_MANAGER}"
        status, body = self._call("POST", url, manifest)
        if status != HTTPStatus.CONFLICT:
            _result(status, body, "create", address)
        return status != HTTPStatus.CONFLICT

    def patch(self, target: Resource, patch: MergePatch) -> Json:
        address = Address.from_resource(target)
        precondition = {"resourceVersion": target.metadata["resourceVersion"]}
        status, body = self._call(
            "PATCH",
            f"{_url(address)}?fieldManager={FIELD_MANAGER}",
            {**patch, "metadata": {**patch.get("metadata", {}), **precondition}},
            {"Content-Type": "application/merge-patch+json"},
        )
        if status in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
            raise Outdated(f"{address} changed in the meantime")
        return _result(status, body, "patch", address)

    def remove(self, target: Resource) -> None:
        address = Address.from_resource(target)
        options = {"preconditions": {"resourceVersion": target.metadata["resourceVersion"]}}
        status, _ = self._call("DELETE", _url(address), options)
        if status not in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
            _check(status, "delete", address)

    def _pages(self, address: Address, query: Json, headers: Json) -> Iterator[Json]:
        while True:
            status, body = self._call("GET", f"{_url(address)}?{urlencode(query)}", None, headers)
            if status == HTTPStatus.NOT_FOUND:
                return
            page = _result(status, body, "list", address)
            for entry in page["items"] or []:
                yield entry | {"apiVersion": address.api_version, "kind": address.kind}
            if not page["metadata"].get("continue"):
                return
            query = query | {"continue": page["metadata"]["continue"]}

    def _call(
        self, method: str, url: str, body: Json | None = None, headers: Json | None = None
    ) -> tuple[int, bytes]:
        if bearer := self._configuration.auth_settings().get("BearerToken"):
            headers = (headers or {}) | {"Authorization": str(bearer["value"]).strip()}
        # The attempts share one time limit, so a call that has timed out is not sent again.
        ends = time.monotonic() + self._seconds
        for _ in range(_ATTEMPTS):
            left = min(_seconds_left(), ends - time.monotonic())
            if left <= 0:
                break
            with contextlib.suppress(urllib3.exceptions.HTTPError):
                response = self._pool.request(
                    method,
                    self._base_url + url,
                    json=body,
                    headers=headers,
                    timeout=urllib3.Timeout(total=left),
                    retries=False,
                    redirect=False,
                )
                if response.status == HTTPStatus.TOO_MANY_REQUESTS:
                    raise AskAgain("the Kubernetes API is busy")
                return response.status, response.data
        _seconds_left()
        raise ClusterError("The Kubernetes API does not answer.")


def _url(address: Address) -> str:
    root = "/apis/" if "/" in address.api_version else "/api/"
    scope = ["namespaces", address.namespace] if address.namespace else []
    parts = [*address.api_version.split("/"), *scope, f"{address.kind.lower()}s", address.name]
    return root + "/".join(quote(part, safe="") for part in parts if part)


def _result(status: int, body: bytes, verb: str, address: Address) -> Json:
    _check(status, verb, address)
    result: Json = json.loads(body)
    return result


def _check(status: int, verb: str, address: Address) -> None:
    failed = f"The Kubernetes API answers {status} to {verb} {address}."
    if status == HTTPStatus.FORBIDDEN:
        role = "Role ophooks-leases" if address.kind == "Lease" else "ClusterRole ophooks"
        raise Forbidden(f"{failed} Check the {role} and any admission policy.")
    if status not in (HTTPStatus.OK, HTTPStatus.CREATED):
        raise ClusterError(failed)


@contextlib.contextmanager
def deadline(seconds: float) -> Iterator[None]:
    """Set the deadline for a block, and raise AskAgain if the block ends after it."""
    token = _deadline.set(time.monotonic() + seconds)
    try:
        yield
        _seconds_left()
    finally:
        _deadline.reset(token)


def _seconds_left() -> float:
    """Return the time until the deadline, or raise AskAgain if it has passed."""
    left = _deadline.get() - time.monotonic()
    if left <= 0:
        raise AskAgain("the sync has run out of time")
    return left
