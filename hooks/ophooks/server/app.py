"""The routes, and what each outcome looks like over HTTP.

Metacontroller changes nothing after any status but 200. It copies an error's body into an Event.
"""

import hmac
import logging
import math
from collections.abc import Callable
from functools import cache, partial
from http import HTTPStatus
from typing import Any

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
from ophooks.secrets.hooks import manifests, plain_secrets
from ophooks.server import gauges, large_requests
from ophooks.settings import SettingError, Tokens
from ophooks.sync.context import Context
from ophooks.sync.protocol import ClusterItemBody, MalformedRequest, parent_version
from ophooks.watch import hook as watch

log = logging.getLogger(__name__)

Hook = Callable[[Context, Any], Json]

MAX_REQUEST_BYTES = 16 * 1024 * 1024

_SYNCED_OUTCOMES = {"True": "ok", "Unknown": "pending", "False": "problem"}

HOOKS: dict[str, Hook] = {
    "/v1/cluster-items/customize": fanout.customize,
    "/v1/cluster-items/sync": fanout.sync,
    "/v1/generated-secrets/sync": generate.sync_annotated,
    "/v1/items/sync": partial(manifests.sync, kinds.ITEM),
    "/v1/merges/sync": generate.sync_merged,
    "/v1/push-manifests/customize": push.customize,
    "/v1/push-manifests/sync": push.sync_manifest,
    "/v1/pushes/sync": push.sync,
    "/v1/reloader/customize": partial(restart.customize, with_reloader=True),
    "/v1/reloader/sync": partial(restart.sync, with_reloader=True),
    "/v1/secrets/sync": plain_secrets.sync_filled,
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


def create(context: Context) -> flask.Flask:
    app = flask.Flask(__name__, static_folder=None)
    # Werkzeug cuts a chunked body off at this length, so one more byte tells that it was too long.
    app.config["MAX_CONTENT_LENGTH"] = MAX_REQUEST_BYTES + 1
    for route in ("/healthz", "/readyz"):
        app.add_url_rule(route, route, lambda: {"status": "ok"})
    scrape = partial(prometheus_client.make_wsgi_app, gauges.registry(context))
    app.add_url_rule("/metrics", "/metrics", scrape)
    for route, hook in HOOKS.items():
        app.add_url_rule(route, route, partial(_answer, context, route, hook), methods=["POST"])
        metrics.SYNC_SECONDS.labels(route)
    app.register_error_handler(Exception, _error_response)
    return app


def _answer(context: Context, route: str, hook: Hook) -> flask.Response:
    with metrics.SYNC_SECONDS.labels(route).time():
        try:
            with client.deadline(DEADLINES[route]):
                answer = _call(context, hook)
            response = flask.make_response(answer)
        except Exception as error:  # noqa: BLE001 (_error_response logs a bug)
            answer = response = _error_response(error)
    metrics.SYNCS.labels(route, *_outcome(answer)).inc()
    return response


def _outcome(answer: Json | flask.Response) -> tuple[str, str]:
    """Return a call's outcome, and its reason: that of `Synced`, or else the HTTP status."""
    if isinstance(answer, flask.Response):
        code = answer.status_code
        if code == HTTPStatus.TOO_MANY_REQUESTS:
            return "retry", str(code)
        return "error" if code >= HTTPStatus.INTERNAL_SERVER_ERROR else "refused", str(code)
    for condition in section(answer, "status").get("conditions", []):
        if condition["type"] == "Synced":
            return _SYNCED_OUTCOMES[condition["status"]], condition["reason"]
    return "ok", "200"


def _call(context: Context, hook: Hook) -> Json | flask.Response:
    if not _is_authorised(context.settings.hook_tokens):
        message = "Send HOOK_TOKEN as a bearer token. Metacontroller reads it when it starts."
        return _json_error(HTTPStatus.UNAUTHORIZED, message, {"WWW-Authenticate": "Bearer"})
    body = _body()
    if context.settings.tls and not flask.request.is_secure:
        # During the upgrade to TLS this passes, and a 429 puts no Warning on every workload.
        message = "Hooks need HTTPS. Apply the controllers of this version of ophooks."
        _warn_once(message)
        return _json_error(HTTPStatus.TOO_MANY_REQUESTS, message, {"Retry-After": "1"})
    with context.connections.for_one_call():
        try:
            return hook(context, body)
        except Outdated as error:
            error.seconds = math.ceil(context.retries.backoff(*parent_version(body)))
            raise


@cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)


def _is_authorised(tokens: Tokens) -> bool:
    scheme, _, given = flask.request.headers.get("Authorization", "").partition(" ")
    return scheme.lower() == "bearer" and any(
        hmac.compare_digest(given.strip().encode(), token.encode()) for token in tokens.read()
    )


def _body() -> Any:
    try:
        if flask.request.path == "/v1/workloads/sync":
            return large_requests.read(flask.request, MAX_REQUEST_BYTES)
        if flask.request.path == "/v1/reloader/sync":
            return large_requests.read(flask.request, MAX_REQUEST_BYTES, only_ours=False)
        data = flask.request.get_data(cache=False)
        if len(data) > MAX_REQUEST_BYTES:
            raise RequestEntityTooLarge
        if flask.request.path == "/v1/cluster-items/sync":
            return msgspec.json.decode(data, type=ClusterItemBody)
        return msgspec.json.decode(data)
    except (ValueError, RecursionError):
        raise MalformedRequest("the body must be JSON, nested to a sane depth") from None


def _error_response(error: Exception) -> flask.Response:
    match error:
        case AskAgain():
            headers = {"Retry-After": str(error.seconds)}
            return _json_error(HTTPStatus.TOO_MANY_REQUESTS, f"Ask again: {error}.", headers)
        case MalformedRequest():
            return _json_error(HTTPStatus.BAD_REQUEST, f"Not a v2 hook request: {error}.")
        case RequestEntityTooLarge():
            message = f"The request is larger than {MAX_REQUEST_BYTES} bytes."
            return _json_error(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, message)
        case HTTPException(code=int(code)):
            return _json_error(code, error.name)
        case ClusterError() | SettingError():
            log.error("%s", error, extra={"route": flask.request.path})
            return _json_error(HTTPStatus.SERVICE_UNAVAILABLE, str(error))
        case _:
            log.error("A hook met a bug", exc_info=error, extra={"route": flask.request.path})
            return _json_error(HTTPStatus.INTERNAL_SERVER_ERROR, problems.internal(error).message)


def _json_error(status: int, message: str, headers: dict[str, str] | None = None) -> flask.Response:
    return flask.make_response({"error": message}, status, headers or {})
