"""The routes, and what each outcome looks like over HTTP.

Metacontroller changes nothing after any status but 200. It copies an error's body into an Event.
Hook calls are answered by a WSGI middleware, as Flask's request handling took a sixth of their CPU.
"""

import hmac
import json
import logging
import math
import time
from collections.abc import Callable, Iterable
from functools import cache, partial
from http.client import responses
from typing import Any, NamedTuple
from urllib.parse import quote
from wsgiref.types import StartResponse, WSGIEnvironment

import flask
import msgspec
import prometheus_client
from werkzeug.exceptions import HTTPException, RequestEntityTooLarge

from ophooks import metrics
from ophooks.base import problems
from ophooks.base.formats import Json
from ophooks.base.problems import AskAgain, Outdated
from ophooks.fanout import hook as fanout
from ophooks.generate import hook as generate
from ophooks.kube import client
from ophooks.kube.cluster import ClusterError
from ophooks.kube.objects import section
from ophooks.push import hook as push
from ophooks.resources import kinds
from ophooks.restart import hook as restart
from ophooks.secrets import hook as secrets
from ophooks.server import gauges, large_requests
from ophooks.settings import SettingError, Tokens
from ophooks.sync.context import Context
from ophooks.sync.protocol import ClusterItemBody, MalformedRequest, parent_version
from ophooks.watch import hook as watch

log = logging.getLogger(__name__)
_warn_once = cache(log.warning)

Hook = Callable[[Context, Any], Json]

MAX_REQUEST_BYTES = 16 * 1024 * 1024

_SYNCED_OUTCOMES = {"True": "ok", "Unknown": "pending", "False": "problem"}

HOOKS: dict[str, Hook] = {
    "/v1/cluster-items/customize": fanout.customize,
    "/v1/cluster-items/sync": fanout.sync,
    "/v1/generated-secrets/sync": generate.sync_annotated,
    "/v1/items/sync": partial(secrets.sync_manifest, kinds.ITEM, generate=None),
    "/v1/merges/sync": generate.sync_merged,
    "/v1/push-manifests/customize": push.customize,
    "/v1/push-manifests/sync": push.sync_manifest,
    "/v1/pushes/sync": push.sync,
    "/v1/reloader/customize": partial(restart.customize, with_reloader=True),
    "/v1/reloader/sync": partial(restart.sync, with_reloader=True),
    "/v1/secrets/sync": secrets.sync_filled,
    "/v1/watch/sync": watch.sync,
    "/v1/workloads/customize": restart.customize,
    "/v1/workloads/sync": restart.sync,
    **{f"/v1/{kind.plural}/sync": partial(generate.sync, kind) for kind in kinds.GENERATORS},
}
# Seconds, each below the hook's `timeout` in metacontroller/. After that Metacontroller reports an
# error and starts another sync, beside the one that still runs. A customize hook does no I/O.
DEADLINES = {route: math.inf if route.endswith("/customize") else 15.0 for route in HOOKS} | {
    "/v1/generated-secrets/sync": 85.0,
    "/v1/sshkeypairs/sync": 85.0,
    "/v1/watch/sync": 8.0,
}


class _Reply(NamedTuple):
    """In the order in which Flask takes them."""

    body: Json
    status: int = 200
    headers: tuple[tuple[str, str], ...] = ()


def create(context: Context) -> flask.Flask:
    app = flask.Flask(__name__, static_folder=None)
    for route in ("/healthz", "/readyz"):
        app.add_url_rule(route, route, lambda: {"status": "ok"})
    scrape = partial(prometheus_client.make_wsgi_app, gauges.registry(context))
    app.add_url_rule("/metrics", "/metrics", scrape)
    for route in HOOKS:
        app.add_url_rule(route, route, methods=["POST"])  # So that another method gets a 405.
    app.register_error_handler(Exception, lambda error: _error_reply(flask.request.path, error))
    other_routes = app.wsgi_app
    durations = {route: metrics.SYNC_SECONDS.labels(route) for route in HOOKS}
    counter = cache(metrics.SYNCS.labels)

    def with_hooks(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        route, began = environ["PATH_INFO"], time.monotonic()
        if route not in HOOKS or environ["REQUEST_METHOD"] != "POST":
            return other_routes(environ, start_response)
        try:
            with client.deadline(DEADLINES[route]):
                reply = _call(context, route, environ)
            body = json.dumps(reply.body).encode()
        except Exception as error:  # noqa: BLE001 (_error_reply logs a bug)
            reply = _error_reply(route, error)
            body = json.dumps(reply.body).encode() if reply.body else b""
        durations[route].observe(time.monotonic() - began)
        counter(route, *_outcome(reply)).inc()
        headers = ("Content-Type", "application/json"), ("Content-Length", str(len(body)))
        start_response(f"{reply.status} {responses[reply.status]}", [*headers, *reply.headers])
        return [body]

    app.wsgi_app = with_hooks  # type: ignore[method-assign]
    return app


def _outcome(reply: _Reply) -> tuple[str, str]:
    """Return a call's outcome, and its reason: that of `Synced`, or else the HTTP status."""
    for condition in section(reply.body, "status").get("conditions", []):
        if condition["type"] == "Synced":
            return _SYNCED_OUTCOMES[condition["status"]], condition["reason"]
    outcome = {200: "ok", 429: "retry"}.get(reply.status)
    return outcome or ("error" if reply.status >= 500 else "refused"), str(reply.status)


def _call(context: Context, route: str, environ: WSGIEnvironment) -> _Reply:
    if not _is_authorised(environ.get("HTTP_AUTHORIZATION", ""), context.settings.hook_tokens):
        message = "Send HOOK_TOKEN as a bearer token. Metacontroller reads it when it starts."
        return _error(401, message, ("WWW-Authenticate", "Bearer"))
    body = _body(route, environ)
    if context.settings.tls and environ["wsgi.url_scheme"] != "https":
        # During the upgrade to TLS this passes, and a 429 puts no Warning on every workload.
        message = "Hooks need HTTPS. Apply the controllers of this version of ophooks."
        _warn_once(message)
        return _error(429, message, ("Retry-After", "1"))
    with context.connections.for_one_call():
        try:
            return _Reply(HOOKS[route](context, body))
        except Outdated as error:
            error.seconds = math.ceil(context.retries.backoff(*parent_version(body)))
            raise


def _is_authorised(header: str, tokens: Tokens) -> bool:
    scheme, _, given = header.partition(" ")
    return scheme.lower() == "bearer" and any(
        hmac.compare_digest(given.strip().encode(), token.encode()) for token in tokens.read()
    )


def _body(route: str, environ: WSGIEnvironment) -> Any:
    stream = environ["wsgi.input"]  # gunicorn ends it with the body, even if that is chunked.
    try:
        if route in ("/v1/workloads/sync", "/v1/reloader/sync"):
            only_ours = route == "/v1/workloads/sync"
            return large_requests.read(stream, MAX_REQUEST_BYTES, only_ours=only_ours)
        is_too_large = int(environ.get("CONTENT_LENGTH") or 0) > MAX_REQUEST_BYTES
        if is_too_large or len(data := stream.read(MAX_REQUEST_BYTES + 1)) > MAX_REQUEST_BYTES:
            raise RequestEntityTooLarge
        if route == "/v1/cluster-items/sync":
            return msgspec.json.decode(data, type=ClusterItemBody)
        return msgspec.json.decode(data)
    except (ValueError, RecursionError, OSError):
        raise MalformedRequest("the body must be JSON, nested to a sane depth") from None


def _error_reply(route: str, error: Exception) -> _Reply:
    match error:
        case AskAgain():
            # Metacontroller reads no body of a 429, and would close the connection if it had one.
            why = "Ophooks-Reason", quote(str(error), safe=" ")
            return _Reply({}, 429, (("Retry-After", str(error.seconds)), why))
        case MalformedRequest():
            return _error(400, f"Not a v2 hook request: {error}.")
        case RequestEntityTooLarge():
            return _error(413, f"The request is larger than {MAX_REQUEST_BYTES} bytes.")
        case HTTPException(code=int(code)):
            return _error(code, error.name)
        case ClusterError() | SettingError():
            log.error("%s", error, extra={"route": route})
            return _error(503, str(error))
        case _:
            log.error("A hook met a bug", exc_info=error, extra={"route": route})
            return _error(500, problems.internal(error).message)


def _error(status: int, message: str, *headers: tuple[str, str]) -> _Reply:
    return _Reply({"error": message}, status, headers)
