"""Read and write 1Password through a Connect server.

No text of a reply or of a library's error reaches a Problem: either could quote a value.
"""

import json
import ssl
import time
from collections.abc import Callable
from functools import cache, cached_property, partial
from http import HTTPStatus
from typing import Any, TypeVar

import certifi
import urllib3

from ophooks import settings
from ophooks.base import tls
from ophooks.base.formats import Json
from ophooks.base.problems import Problem, Reason, quoted
from ophooks.kube import secret_rules
from ophooks.onepassword.connect import replies
from ophooks.onepassword.items import FieldChange, File, Item, ItemChange, Summary, Vault
from ophooks.onepassword.source import DEADLINE_SECONDS, MayHaveWritten

T = TypeVar("T")

MAX_LIST_BYTES = 64 * 1024 * 1024
MAX_ITEM_BYTES = 8 * 1024 * 1024

_POOL_SIZE = 32

_CHECK_TOKEN = "Check {}; it may have expired."
_WRITE_REFUSALS: dict[int, tuple[Reason, str]] = {
    HTTPStatus.UNAUTHORIZED: (Reason.UNAUTHORIZED, _CHECK_TOKEN),
    HTTPStatus.FORBIDDEN: (Reason.READ_ONLY, "Give the token write access to the vault."),
    HTTPStatus.CONFLICT: (Reason.SOURCE_BEHIND, "Another write to the vault came first."),
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE: (Reason.TOO_LARGE, "Write fewer or smaller values."),
    HTTPStatus.TOO_MANY_REQUESTS: (Reason.RATE_LIMITED, "A rate limit has been reached."),
}


class _NotFound(Exception):
    pass


class ConnectClient:
    # Whether Connect lists archived items is not documented.
    serves_unlisted = True

    def __init__(self, config: settings.Connect, deadline: float = DEADLINE_SECONDS) -> None:
        self._config = config
        self._deadline = deadline
        self._bearer = f"Bearer {config.token.one().text}"

    def vaults(self) -> list[Vault]:
        missing = self._bad_reply("404 for the list of vaults")
        return self._json("/v1/vaults", replies.vaults, MAX_LIST_BYTES, missing)

    def summaries(self, vault_id: str) -> list[Summary]:
        message = f"Connect has no vault {quoted(vault_id)}. Check that it still exists."
        route, missing = f"/v1/vaults/{vault_id}/items", Problem(Reason.VAULT_NOT_FOUND, message)
        return self._json(route, replies.summaries, MAX_LIST_BYTES, missing)

    def item(self, vault_id: str, item_id: str) -> Item | None:
        route = f"/v1/vaults/{vault_id}/items/{item_id}"
        parse = partial(replies.item, vault_id=vault_id, item_id=item_id)
        try:
            return self._json(route, parse, MAX_ITEM_BYTES, _NotFound())
        except _NotFound:
            return None

    def file(self, item: Item, file: File) -> bytes:
        route = f"/v1/{item.ref.path}/files/{file.id}/content"
        missing = _file_unavailable(file, "Connect does not have it yet.")
        try:
            content = self._get(route, secret_rules.MAX_DATA_BYTES, missing)
        except Problem as problem:
            if problem.reason in (Reason.UNREACHABLE, Reason.BAD_REPLY):
                raise _file_unavailable(file, problem.message) from None
            raise
        if file.size not in (None, len(content)):
            raise _file_unavailable(file, "Connect sent another size than the item states.")
        return content

    def write(self, change: ItemChange) -> None:
        method, route, body = _write_request(change)
        status, _ = self._call(method, route, MAX_ITEM_BYTES, json.dumps(body).encode())
        if HTTPStatus.BAD_REQUEST <= status < HTTPStatus.INTERNAL_SERVER_ERROR:
            reason, advice = _WRITE_REFUSALS.get(status, (Reason.WRITE_REFUSED, "Check its logs."))
            advice = advice.format(self._config.token.name)
            raise Problem(reason, f"Connect refuses the write ({status}). {advice}")
        if status not in (HTTPStatus.OK, HTTPStatus.CREATED):
            message = f"Connect answers {status} to the write. Check its logs."
            raise MayHaveWritten(Reason.UNREACHABLE, message)

    def health(self) -> dict[str, bool]:
        """Return whether each part of Connect is healthy. The part `api` is /health itself."""
        try:
            missing = self._bad_reply("404")
            return {"api": True} | self._json("/health", replies.health, MAX_ITEM_BYTES, missing)
        except Problem:
            return {"api": False}

    def _json(self, route: str, parse: Callable[[Any], T], max_bytes: int, missing: Exception) -> T:
        body = self._get(route, max_bytes, missing)
        try:
            return parse(json.loads(body))
        except replies.MALFORMED:
            raise self._bad_reply("something other than its JSON") from None

    def _bad_reply(self, what: str) -> Problem:
        advice = f"Check {self._config.host_name} and any proxy in between."
        return Problem(Reason.BAD_REPLY, f"Connect answers with {what}. {advice}")

    @cached_property
    def _pool(self) -> tuple[urllib3.HTTPConnectionPool, str]:
        """Return a connection pool, and the path that it needs before a route.

        Proxy variables are not read, since over plain HTTP a proxy would see the token and values.
        """
        host, ca_file = self._config.host, self._config.ca_file
        if ca_file:
            pools = tls.use_in(urllib3.PoolManager(maxsize=_POOL_SIZE, ca_certs=str(ca_file)))
        else:
            trust: Json = {"ssl_context": _public_authorities()} if host.startswith("https") else {}
            pools = urllib3.PoolManager(maxsize=_POOL_SIZE, **trust)
        return pools.connection_from_url(host), urllib3.util.parse_url(host).path or ""

    def _get(self, route: str, max_bytes: int, missing: Exception) -> bytes:
        """Return the body of a reply. For a 404, raise `missing`."""
        status, body = self._call("GET", route, max_bytes)
        if status == HTTPStatus.OK:
            return body
        if status == HTTPStatus.NOT_FOUND:
            raise missing
        if status == HTTPStatus.UNAUTHORIZED:
            advice = _CHECK_TOKEN.format(self._config.token.name)
            raise Problem(Reason.UNAUTHORIZED, f"Connect refuses the token (401). {advice}")
        if status == HTTPStatus.FORBIDDEN:
            advice = "If this lasts, give the token access to the vault."
            raise Problem(Reason.FORBIDDEN, f"Connect denies access (403). {advice}")
        if status >= HTTPStatus.INTERNAL_SERVER_ERROR or status == HTTPStatus.TOO_MANY_REQUESTS:
            raise Problem(Reason.UNREACHABLE, f"Connect answers {status}. Check its logs.")
        raise self._bad_reply(str(status))

    def _call(
        self, method: str, route: str, max_bytes: int, sent: bytes | None = None
    ) -> tuple[int, bytes]:
        ends = time.monotonic() + self._deadline
        headers = {"Authorization": self._bearer, "Accept": "*/*", "Accept-Encoding": "gzip"}
        # A write that fails on its way may still have arrived, unless no connection was made.
        failure = MayHaveWritten if sent else Problem
        try:
            pool, base_url = self._pool
            with pool.urlopen(
                method,
                base_url + route,
                body=sent,
                headers=headers | ({"Content-Type": "application/json"} if sent else {}),
                timeout=self._deadline,
                retries=False,
                redirect=False,
                preload_content=False,
            ) as response:
                # Read an error's body too, or its connection cannot be used again.
                return response.status, _read(response, max_bytes, ends)
        except Problem as problem:
            raise failure(problem.reason, problem.message) from None
        except urllib3.exceptions.SSLError:
            message = "The TLS handshake with Connect failed. For a private CA, set SSL_CERT_FILE."
            raise failure(Reason.UNREACHABLE, message) from None
        except (OSError, urllib3.exceptions.HTTPError) as error:
            message = f"Connect does not answer. Check that it runs, and {self._config.host_name}."
            if isinstance(error, urllib3.exceptions.NewConnectionError):
                failure = Problem
            raise failure(Reason.UNREACHABLE, message) from None


@cache
def _public_authorities() -> ssl.SSLContext:
    """Return one context for all tokens' connections, since each would take a megabyte."""
    context = ssl.create_default_context(cafile=certifi.where())
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def _read(response: urllib3.BaseHTTPResponse, max_bytes: int, ends: float) -> bytes:
    """Read a body by a deadline. A socket's time-out alone would let it trickle for ever."""
    body = bytearray()
    while chunk := response.read1(64 * 1024, decode_content=True):
        body += chunk
        if len(body) > max_bytes:
            raise Problem(
                Reason.TOO_LARGE,
                f"Connect's reply is larger than the limit of {max_bytes} bytes. "
                "Split the item or the vault.",
            )
        if time.monotonic() > ends:
            raise TimeoutError
    return bytes(body)


def _file_unavailable(file: File, why: str) -> Problem:
    return Problem(
        Reason.FILE_UNAVAILABLE,
        f"The file {quoted(file.label)} cannot be read, so nothing of the item is written. {why}",
    )


def _write_request(change: ItemChange) -> tuple[str, str, Json | list[Json]]:
    """Return the method, route and body. A PUT would replace others' fields, so none is used."""
    if change.item:
        return "PATCH", f"/v1/{change.item.path}", list(map(_operation, change.fields))
    item = {
        "vault": {"id": change.vault_id},
        "title": change.title,
        "category": "SECURE_NOTE",
        "tags": list(change.tags),
        "fields": list(map(_field, change.fields)),
    }
    return "POST", f"/v1/vaults/{change.vault_id}/items", item


def _operation(field: FieldChange) -> Json:
    if field.is_new:
        return {"op": "add", "path": "/fields", "value": _field(field)}
    pointer = field.id.replace("~", "~0").replace("/", "~1")  # RFC 6901.
    return {
        # An empty field has no "value", and JSON Patch replaces only what exists.
        "op": "add" if field.was_empty else "replace",
        "path": f"/fields/{pointer}/value",
        "value": field.text,
    }


def _field(field: FieldChange) -> Json:
    return {"id": field.id, "label": field.label, "type": "CONCEALED", "value": field.text}
