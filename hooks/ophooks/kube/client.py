"""Send requests to an API server. All those of one hook call share that hook's `deadline`."""

import contextlib
import json
import math
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from http import HTTPStatus
from http.client import HTTPException
from typing import TYPE_CHECKING

import urllib3

from ophooks.base import tls
from ophooks.base.formats import Json
from ophooks.base.problems import AskAgain
from ophooks.kube.cluster import Cluster, ClusterError
from ophooks.kube.credentials import InCluster

if TYPE_CHECKING:
    from kubernetes.client import Configuration

_TIMEOUT_SECONDS = 4
_POOL_SIZE = 32
# A pooled connection may have been closed. A second attempt is safe, as writes have preconditions.
_ATTEMPTS = 2

_Reply = tuple[int, bytes]
_Send = Callable[[str, str, bytes | None, Json, float], _Reply]
_deadline: ContextVar[float] = ContextVar("ends", default=math.inf)


class ApiClient(Cluster):
    def __init__(
        self, configuration: "Configuration | InCluster", seconds: float = _TIMEOUT_SECONDS
    ) -> None:
        self._configuration = configuration
        self._seconds = seconds
        if not isinstance(configuration, InCluster):
            from kubernetes.client.rest import RESTClientObject

            configuration.connection_pool_maxsize = _POOL_SIZE
            pools = RESTClientObject(configuration).pool_manager
            self._send = _sender(pools, configuration.host.rstrip("/"))
        elif proxy := configuration.proxy(_POOL_SIZE):
            self._send = _sender(proxy, f"https://{configuration.address}")
        else:
            self._send = tls.DirectConnections(configuration.address, configuration.ca).send

    def _call(
        self, method: str, url: str, body: Json | None = None, headers: Json | None = None
    ) -> _Reply:
        headers, sent = {"User-Agent": "ophooks", **(headers or {})}, None
        if body is not None:
            sent = json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode()
            headers.setdefault("Content-Type", "application/json")
        if bearer := self._configuration.auth_settings().get("BearerToken"):
            headers["Authorization"] = str(bearer["value"]).strip()
        # The attempts share one time limit, so a call that has timed out is not sent again.
        ends = time.monotonic() + self._seconds
        for _ in range(_ATTEMPTS):
            left = min(_seconds_left(), ends - time.monotonic())
            if left <= 0:
                break
            with contextlib.suppress(urllib3.exceptions.HTTPError, HTTPException, OSError):
                reply = self._send(method, url, sent, headers, left)
                if reply[0] == HTTPStatus.TOO_MANY_REQUESTS:
                    raise AskAgain("the Kubernetes API is busy")
                return reply
        _seconds_left()
        raise ClusterError("The Kubernetes API does not answer.")


class ServiceClient(ApiClient):
    """Confirms each 403, since an API server refuses every call until it has loaded its roles.

    A hook does without what it may not read, such as a workload's pods. Taking a starting server
    at its word would restart every reader at once.
    """

    def _call(
        self, method: str, url: str, body: Json | None = None, headers: Json | None = None
    ) -> _Reply:
        reply = super()._call(method, url, body, headers)
        if reply[0] != HTTPStatus.FORBIDDEN:
            return reply
        if super()._call("GET", "/readyz")[0] != HTTPStatus.OK:
            raise AskAgain("the Kubernetes API is not ready")
        return super()._call(method, url, body, headers)


def _sender(pools: urllib3.PoolManager, base_url: str) -> _Send:
    def send(method: str, url: str, body: bytes | None, headers: Json, seconds: float) -> _Reply:
        limits: Json = {"timeout": urllib3.Timeout(seconds), "retries": False, "redirect": False}
        response = pools.urlopen(method, base_url + url, body=body, headers=headers, **limits)
        return response.status, response.data

    tls.use_in(pools)
    return send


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
