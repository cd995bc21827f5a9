"""Send requests to an API server. All those of one hook call share that hook's `deadline`."""

import contextlib
import json
import math
import time
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from http import HTTPStatus

import urllib3

from ophooks.base.formats import Json
from ophooks.base.problems import AskAgain
from ophooks.kube.cluster import Cluster, ClusterError
from ophooks.kube.credentials import Connection, Reply

# A pooled connection may have been closed. A second attempt is safe, as writes have preconditions.
_ATTEMPTS = 2

_deadline: ContextVar[float] = ContextVar("ends", default=math.inf)


@dataclass(eq=False)
class ApiClient(Cluster):
    connection: Connection
    seconds: float = 4

    def _call(self, method: str, url: str, body: Json | None, headers: Json) -> Reply:
        headers, sent = {"User-Agent": "ophooks", **headers}, None
        if body is not None:
            sent = json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode()
            headers.setdefault("Content-Type", "application/json")
        if authorization := self.connection.authorization():
            headers["Authorization"] = authorization
        # The attempts share one time limit, so a call that has timed out is not sent again.
        ends = time.monotonic() + self.seconds
        for _ in range(_ATTEMPTS):
            left = min(_seconds_left(), ends - time.monotonic())
            if left <= 0:
                break
            with contextlib.suppress(urllib3.exceptions.HTTPError, OSError):
                reply = self.connection.send(method, url, sent, headers, left)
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

    def _call(self, method: str, url: str, body: Json | None, headers: Json) -> Reply:
        reply = super()._call(method, url, body, headers)
        if reply[0] != HTTPStatus.FORBIDDEN:
            return reply
        if super()._call("GET", "/readyz", None, {})[0] != HTTPStatus.OK:
            raise AskAgain("the Kubernetes API is not ready")
        return super()._call(method, url, body, headers)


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
