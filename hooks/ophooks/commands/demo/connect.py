"""A stand-in for 1Password Connect that counts its requests and fails on demand.

It follows Connect's published API. It was never compared with a real server.
"""

import json
import random
import re
import ssl
import threading
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal
from urllib.parse import parse_qs, unquote, urlsplit

from ophooks.base.formats import Json
from ophooks.commands.demo.account import Account
from ophooks.commands.demo.loopback import LoopbackServer, Reply

_ROUTES = {
    "health": re.compile(r"/health"),
    "vaults": re.compile(r"/v1/vaults"),
    "items": re.compile(r"/v1/vaults/([^/]+)/items"),
    "item": re.compile(r"/v1/vaults/([^/]+)/items/([^/]+)"),
    "file": re.compile(r"/v1/vaults/([^/]+)/items/([^/]+)/files/([^/]+)/content"),
}
_WRITES = {("POST", "items"): "create", ("PATCH", "item"): "update", ("PUT", "item"): "update"}
_FILTER = re.compile(r'(?:name|title) eq "(.*)"')
_VALUE = re.compile(r"/fields/([^/]+)/value")
_NOT_LISTED = ("fields", "files", "sections")
_LONGEST_HANG_SECONDS = 120


@dataclass(frozen=True)
class Fault:
    """`act` is a status to fail with, a body to send with 200, or a way to be slow or to break.

    A write that is slow or "cut" is still carried out, so "cut" loses its reply.
    """

    act: int | bytes | Literal["hang", "delay", "trickle", "cut"]
    route: str | None = None  # health, vaults, items, item, file, create or update. None is all.
    about: str = ""  # Only where the path has this ID.
    seconds: float = 0  # For "delay".


class ConnectStandIn:
    def __init__(self, account: Account, token: str, tls: ssl.SSLContext | None = None) -> None:
        self.account = account
        self._written = (
            account  # Writes go here even if a test replaces `account` with an old copy.
        )
        self.token = token
        self.server = LoopbackServer(self._answer, tls, self._answer)
        self.requests: list[tuple[str, str]] = []
        self.health = {
            "sqlite": "ACTIVE",
            "account_data": "AVAILABLE",
            "sync": "ACTIVE",
            "1Password": "ACTIVE",
        }
        self.is_read_only = False
        self.max_write_bytes = 1024 * 1024
        self.shuffles = False
        self.omits_empty = True
        self.lists_archived = True
        self.serves_archived = True
        self._faults: list[Fault] = []
        self._recovered = threading.Event()
        self._random = random.Random(0)

    def count(self, route: str | None = None, about: str = "") -> int:
        return sum(route in (None, name) and about in path for name, path in list(self.requests))

    def misbehave(self, fault: Fault) -> None:
        self._faults.append(fault)

    def behave(self) -> None:
        """End all faults, and let hanging requests go."""
        recovered, self._recovered, self._faults = self._recovered, threading.Event(), []
        recovered.set()

    def _answer(
        self, target: str, authorization: str, method: str = "GET", body: bytes = b""
    ) -> Reply:
        url, recovered = urlsplit(target), self._recovered
        matches = ((name, pattern.fullmatch(url.path)) for name, pattern in _ROUTES.items())
        route, match = next(((name, match) for name, match in matches if match), ("other", None))
        if method != "GET":
            route = _WRITES.get((method, route), "other")
        self.requests.append((route, url.path))
        faults = (fault for fault in self._faults if fault.route in (None, route))
        fault = next((fault for fault in faults if fault.about in url.path), None)
        act = fault.act if fault else None
        if fault and act in ("hang", "delay"):
            recovered.wait(fault.seconds if act == "delay" else _LONGEST_HANG_SECONDS)
        if isinstance(act, int):
            return _error(act)
        if isinstance(act, bytes):
            return Reply(200, act)
        if route == "health":
            parts = [{"service": name, "status": status} for name, status in self.health.items()]
            reply = Reply.json({"name": "stand-in", "version": "1.7.1", "dependencies": parts})
        elif authorization != f"Bearer {self.token}":
            return _error(401)
        elif route == "other" or not match:
            reply = _error(404)
        else:
            with self.account.lock:
                ids = match.groups()
                reply = self._write(method, body, *ids) if body else self._serve(url.query, *ids)
        reply = replace(reply, headers={**reply.headers, "1Password-Connect-Version": "1.7.1"})
        if act == "trickle":
            return replace(reply, pieces=_trickle(reply.body, recovered))
        return replace(reply, pieces=[reply.body[:-1]]) if act == "cut" else reply

    def _write(self, method: str, body: bytes, vault_id: str, item_id: str = "") -> Reply:
        if self.is_read_only or vault_id not in self._written.vaults:
            return _error(403)
        if item_id and item_id not in self._written.items:
            return _error(404)
        if len(body) > self.max_write_bytes:
            return _error(413)
        before = self._written.items.get(item_id)
        try:
            sent = json.loads(body)
            if method == "PATCH" and before:
                content = {"fields": _patched(before["fields"], sent)}
            else:
                content = {"fields": [], "tags": []} | sent
                if content["vault"]["id"] != vault_id or not content["category"]:
                    return _error(400)
        except (ValueError, LookupError, TypeError):
            return _error(400)
        saved = self._written.write(vault_id, item_id, content)
        # Connect's reply to an update has the version from before it.
        saved = saved | {"version": before["version"]} if before else saved
        return Reply.json(self._trimmed(saved))

    def _serve(self, query: str, vault_id: str = "", item_id: str = "", file_id: str = "") -> Reply:
        if not vault_id:
            return self._list(_filtered(self.account.served_vaults(), "name", query))
        if vault_id not in self.account.vaults:
            return _error(403)
        if not item_id:
            return self._list(self._summaries(vault_id, query))
        item = self.account.served_items().get(item_id)
        if not item or item["vault"]["id"] != vault_id:
            return _error(404)
        if item.get("state") == "ARCHIVED" and not self.serves_archived:
            return _error(404)
        if not file_id:
            return Reply.json(self._trimmed(item))
        if file_id not in self.account.files:
            return _error(404)
        return Reply(200, self.account.files[file_id], {"Content-Type": "application/octet-stream"})

    def _summaries(self, vault_id: str, query: str) -> list[Json]:
        return [
            {key: value for key, value in item.items() if key not in _NOT_LISTED}
            for item in _filtered(list(self.account.served_items().values()), "title", query)
            if item["vault"]["id"] == vault_id
            and (self.lists_archived or item.get("state") != "ARCHIVED")
        ]

    def _list(self, entries: list[Json]) -> Reply:
        if self.shuffles:
            self._random.shuffle(entries)
        return Reply.json(self._trimmed(entries))

    def _trimmed(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._trimmed(entry) for entry in value]
        if isinstance(value, dict) and self.omits_empty:
            return {key: self._trimmed(entry) for key, entry in value.items() if entry}
        return value


def _filtered(entries: list[Json], key: str, query: str) -> list[Json]:
    match = _FILTER.fullmatch(parse_qs(query).get("filter", [""])[0])
    if match is None:
        return entries
    title = match[1].lower()
    return [entry for entry in entries if entry[key].lower() == title]


def _trickle(body: bytes, recovered: threading.Event) -> Iterator[bytes]:
    for index in range(len(body)):
        recovered.wait(0.2)
        yield body[index : index + 1]


def _error(status: int) -> Reply:
    return Reply.json({"status": status, "message": "The stand-in says no."}, status)


def _patched(before: list[Json], operations: Any) -> list[Json]:
    """Return an item's fields after a JSON Patch."""
    fields = {field["id"]: field for field in before}
    for operation in operations:
        verb, path, value = operation["op"], operation["path"], operation["value"]
        if (verb, path) == ("add", "/fields") and value["id"] not in fields:
            fields[value["id"]] = value
        elif verb in ("add", "replace") and (match := _VALUE.fullmatch(path)):
            field_id = unquote(match[1])
            if verb == "replace" and not fields[field_id].get("value"):
                raise ValueError("JSON Patch replaces only what exists")
            fields[field_id] = fields[field_id] | {"value": value}
        else:
            raise ValueError("not an operation that ophooks sends")
    return list(fields.values())
