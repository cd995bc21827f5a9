"""Read and write 1Password through a Connect server.

No text of a reply or of an error reaches a Problem: it could quote a value. Unknown keys and nulls
are fine. Any other odd shape is refused, or it could pass for an empty item and empty a Secret.
"""

import json
import re
import ssl
import time
from collections.abc import Callable
from datetime import UTC, datetime
from functools import cache, cached_property, partial
from typing import Any, TypeVar

import certifi
import urllib3
from msgspec import convert

from ophooks.base import tls
from ophooks.base.formats import Json
from ophooks.base.problems import Problem, Reason, quoted
from ophooks.kube import secret_rules
from ophooks.onepassword import items, receipts
from ophooks.onepassword.items import Field, File, Item, ItemChange, Section, Summary, Url, Vault
from ophooks.settings import Connect

T = TypeVar("T")

MAX_LIST_BYTES = 64 * 1024 * 1024
MAX_ITEM_BYTES = 8 * 1024 * 1024

_POOL_SIZE = 32
_ID = re.compile(items.SAFE_ID)
_CHECK_TOKEN = "Check {}; it may have expired."
_WRITE_REFUSALS = {
    401: (Reason.UNAUTHORIZED, _CHECK_TOKEN),
    403: (Reason.READ_ONLY, "Give the token write access to the vault."),
    409: (Reason.SOURCE_BEHIND, "Another write to the vault came first."),
    413: (Reason.TOO_LARGE, "Write fewer or smaller values."),
    429: (Reason.RATE_LIMITED, "A rate limit has been reached."),
}
_UP = ("ACTIVE", "AVAILABLE")
# Connect's text reaches no label or message, so any other part is left out. A healthy server,
# which has its data and serves it, can still say that it has not used 1Password yet.
_HEALTHY = {"1Password": (*_UP, "UNINITIALIZED"), "account_data": _UP, "sqlite": _UP, "sync": _UP}


class ConnectClient:
    serves_unlisted = True  # Whether Connect lists archived items is not documented.

    def __init__(self, config: Connect, deadline: float = items.DEADLINE_SECONDS) -> None:
        self._config, self._deadline = config, deadline
        bearer = f"Bearer {config.token.one().text}"
        self._headers = {"Authorization": bearer, "Accept": "*/*", "Accept-Encoding": "gzip"}

    def vaults(self) -> list[Vault]:
        if (listed := self._json("/v1/vaults", parse_vaults, MAX_LIST_BYTES)) is None:
            raise self._bad_reply("404 for the list of vaults")
        return listed

    def summaries(self, vault_id: str) -> list[Summary]:
        listed = self._json(f"/v1/vaults/{vault_id}/items", parse_summaries, MAX_LIST_BYTES)
        if listed is None:
            message = f"Connect has no vault {quoted(vault_id)}. Check that it still exists."
            raise Problem(Reason.VAULT_NOT_FOUND, message)
        return listed

    def item(self, vault_id: str, item_id: str) -> Item | None:
        parse = partial(parse_item, vault_id=vault_id, item_id=item_id)
        return self._json(f"/v1/vaults/{vault_id}/items/{item_id}", parse, MAX_ITEM_BYTES)

    def file(self, item: Item, file: File) -> bytes:
        route = f"/v1/{item.ref.path}/files/{file.id}/content"
        try:
            if (content := self._get(route, secret_rules.MAX_DATA_BYTES)) is None:
                why = "Connect does not have it yet."
            elif file.size not in (None, len(content)):
                why = "Connect sent another size than the item states."
            else:
                return content
        except Problem as problem:
            if problem.reason not in (Reason.UNREACHABLE, Reason.BAD_REPLY):
                raise
            why = problem.message
        what = f"The file {quoted(file.label)} cannot be read, so nothing of the item is written."
        raise Problem(Reason.FILE_UNAVAILABLE, f"{what} {why}")

    def write(self, change: ItemChange) -> None:
        if change.item:  # A PUT would replace others' fields.
            method, route = "PATCH", f"/v1/{change.item.path}"
            body: Any = list(map(_operation, change.fields))
        else:
            method, route = "POST", f"/v1/vaults/{change.vault_id}/items"
            body = {"vault": {"id": change.vault_id}, "title": change.title, "tags": change.tags}
            body |= {"category": "SECURE_NOTE", "fields": list(map(_field, change.fields))}
        status, _ = self._call(method, route, MAX_ITEM_BYTES, json.dumps(body).encode())
        if 400 <= status < 500:
            reason, advice = _WRITE_REFUSALS.get(status, (Reason.WRITE_REFUSED, "Check its logs."))
            advice = advice.format(self._config.token.name)
            raise Problem(reason, f"Connect refuses the write ({status}). {advice}")
        if status not in (200, 201):
            message = f"Connect answers {status} to the write. Check its logs."
            raise items.MayHaveWritten(Reason.UNREACHABLE, message)

    def health(self) -> dict[str, bool]:
        """Return whether each part of Connect is healthy. The part `api` is /health itself."""
        try:
            return self._json("/health", _parse_health, MAX_ITEM_BYTES) or {"api": False}
        except Problem:
            return {"api": False}

    def _json(self, route: str, parse: Callable[[Any], T], max_bytes: int) -> T | None:
        body = self._get(route, max_bytes)
        try:
            return None if body is None else parse(json.loads(body))
        except (ValueError, RecursionError):  # A TypeError would be a bug of ours.
            raise self._bad_reply("something other than its JSON") from None

    def _bad_reply(self, what: str) -> Problem:
        advice = f"Check {self._config.host_name} and any proxy in between."
        return Problem(Reason.BAD_REPLY, f"Connect answers with {what}. {advice}")

    def _get(self, route: str, max_bytes: int) -> bytes | None:
        """Return the body of a reply, or None for a 404."""
        status, body = self._call("GET", route, max_bytes)
        if status in (200, 404):
            return body if status == 200 else None
        if status == 401:
            advice = _CHECK_TOKEN.format(self._config.token.name)
            raise Problem(Reason.UNAUTHORIZED, f"Connect refuses the token (401). {advice}")
        if status == 403:
            advice = "If this lasts, give the token access to the vault."
            raise Problem(Reason.FORBIDDEN, f"Connect denies access (403). {advice}")
        if status >= 500 or status == 429:
            raise Problem(Reason.UNREACHABLE, f"Connect answers {status}. Check its logs.")
        raise self._bad_reply(str(status))

    @cached_property
    def _pool(self) -> tuple[urllib3.HTTPConnectionPool, str]:
        """Return it with the host's path. It uses no proxy, which over HTTP would see the token."""
        host, ca_file = self._config.host, self._config.ca_file
        if ca_file:
            pools = tls.use_in(urllib3.PoolManager(maxsize=_POOL_SIZE, ca_certs=str(ca_file)))
        else:
            trust: Json = {"ssl_context": _public_authorities()} if host.startswith("https") else {}
            pools = urllib3.PoolManager(maxsize=_POOL_SIZE, **trust)
        return pools.connection_from_url(host), urllib3.util.parse_url(host).path or ""

    def _call(self, method: str, route: str, limit: int, sent: bytes = b"") -> tuple[int, bytes]:
        ends, body = time.monotonic() + self._deadline, bytearray()
        # A write that fails on its way may still have arrived, unless no connection was made.
        failure = items.MayHaveWritten if sent else Problem
        try:
            pool, base_url = self._pool
            with pool.urlopen(
                method,
                base_url + route,
                body=sent or None,
                headers=self._headers | ({"Content-Type": "application/json"} if sent else {}),
                timeout=self._deadline,
                retries=False,
                redirect=False,
                preload_content=False,
            ) as response:
                # Read an error's body too, or its connection cannot be used again.
                while chunk := response.read1(64 * 1024, decode_content=True):
                    body += chunk
                    if len(body) > limit:
                        message = f"Connect's reply is larger than the limit of {limit} bytes."
                        raise failure(Reason.TOO_LARGE, f"{message} Split the item or the vault.")
                    if time.monotonic() > ends:  # The socket's time-out would let it trickle on.
                        raise TimeoutError
                return response.status, bytes(body)
        except urllib3.exceptions.SSLError:
            message = "The TLS handshake with Connect failed. For a private CA, set SSL_CERT_FILE."
        except (OSError, urllib3.exceptions.HTTPError) as error:
            message = f"Connect does not answer. Check that it runs, and {self._config.host_name}."
            if isinstance(error, urllib3.exceptions.NewConnectionError):
                failure = Problem
        raise failure(Reason.UNREACHABLE, message)


@cache
def _public_authorities() -> ssl.SSLContext:
    """Return one context for all tokens' connections, since each would take a megabyte."""
    context = ssl.create_default_context(cafile=certifi.where())
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def _operation(field: items.FieldChange) -> Json:
    if field.is_new:
        return {"op": "add", "path": "/fields", "value": _field(field)}
    pointer = field.id.replace("~", "~0").replace("/", "~1")  # RFC 6901.
    op = "add" if field.was_empty else "replace"  # An empty field has no "value" to replace.
    return {"op": op, "path": f"/fields/{pointer}/value", "value": field.text}


def _field(field: items.FieldChange) -> Json:
    return {"id": field.id, "label": field.label, "type": "CONCEALED", "value": field.text}


def parse_vaults(reply: Any) -> list[Vault]:
    return [
        Vault(
            id=_id(raw),
            title=_text(raw, "name"),
            created=_time(raw, "createdAt"),
            content_version=_number(raw, "contentVersion"),
            attribute_version=_number(raw, "attributeVersion") or 0,
            item_count=_number(raw, "items"),
        )
        for raw in convert(reply, list[Json])
    ]


def parse_summaries(reply: Any) -> list[Summary]:
    return [
        Summary(
            id=_id(raw),
            title=_text(raw, "title"),
            created=_time(raw, "createdAt"),
            version=_number(raw, "version"),
            archived=raw.get("state") == "ARCHIVED",
            saved=_time(raw, "updatedAt") if raw.get("updatedAt") else None,
            own_tags=receipts.own_tags(raw.get("tags")),
        )
        for raw in convert(reply, list[Json])
        if not _is_deleted(raw)
    ]


def parse_item(reply: Any, vault_id: str, item_id: str) -> Item | None:
    """Return the item that was asked for, or None if it is deleted."""
    if _id(convert(reply, Json)) != item_id:
        raise ValueError("another item")
    if _is_deleted(reply):
        return None

    def each(key: str, shape: Any = list[Json]) -> Any:
        return [] if reply.get(key) is None else convert(reply[key], shape)

    def section(entry: Json) -> Section:
        link = convert(entry.get("section") or {}, Json)
        return Section(_text(link, "id"), labels.get(_text(link, "id")) or _text(link, "label"))

    labels = {_text(raw, "id"): _text(raw, "label") for raw in each("sections")}
    is_ssh_item, fields = reply.get("category") == "SSH_KEY", []
    for raw in each("fields"):
        label, value, field_id = _text(raw, "label"), _text(raw, "value"), _text(raw, "id")
        # After a save through Connect, only the ID shows which field is the key.
        is_key = raw.get("type") == "SSHKEY" or (is_ssh_item and field_id == "private_key")
        fields.append(Field(label, value.encode(), field_id, section(raw), is_ssh_key=is_key))
    stored = Item(
        ref=items.ItemVersion(vault_id, item_id, _number(reply, "version") or 0),
        tags=frozenset(each("tags", list[str])),
        fields=tuple(fields),
        urls=tuple(
            Url(_text(raw, "label"), _text(raw, "href").encode(), raw.get("primary") is True)
            for raw in each("urls")
        ),
        files=tuple(
            File(_id(raw), _text(raw, "name"), _number(raw, "size") or None, section(raw))
            for raw in each("files")
        ),
        is_document=reply.get("category") == "DOCUMENT",
        breaks_on_save=is_ssh_item or any(entry.is_ssh_key for entry in fields),
    )
    return receipts.decoded(stored)


def _parse_health(reply: Any) -> dict[str, bool]:
    listed = convert(convert(reply, Json).get("dependencies"), list[Json])
    statuses = {_text(part, "service"): _text(part, "status") for part in listed}
    parts = {part: statuses[part] in good for part, good in _HEALTHY.items() if part in statuses}
    return {"api": True} | parts


def _text(raw: Json, key: str) -> str:
    return "" if raw.get(key) is None else convert(raw[key], str)


def _number(raw: Json, key: str) -> int | None:
    if (number := raw.get(key)) is None or (isinstance(number, int) and 0 <= number < 10**18):
        return number
    raise ValueError("not a number in range")


def _id(raw: Json) -> str:
    if match := _ID.fullmatch(_text(raw, "id")):
        return match[0]
    raise ValueError("not an ID")


def _time(raw: Json, key: str) -> datetime:
    moment = datetime.fromisoformat(_text(raw, key) or "0001-01-01")
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _is_deleted(raw: Json) -> bool:
    return _text(raw, "state") == "DELETED" or raw.get("trashed") is True
