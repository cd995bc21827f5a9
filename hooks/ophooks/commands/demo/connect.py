"""A stand-in for 1Password Connect that counts its requests and fails on demand.

It follows Connect's published API. It was never compared with a real server.
"""

import random
import re
import ssl
import threading
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal
from urllib.parse import parse_qs, urlsplit

from ophooks.base.formats import Json
from ophooks.commands.demo import connect_writes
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
_NOT_LISTED = ("fields", "files", "sections")
_LONGEST_HANG_SECONDS = 120


@dataclass(frozen=True)
class Fault:
    """`act` is a status to fail with, a body to send with 200, or a way to be slow or to break.

    A write that is slow or "cut" is still carried out, so "cut" loses its reply.
    """

    act: int | bytes | Literal["hang", "delay", "trickle", "cut"]
    route: str | None = (
        None  # One of health, vaults, items, item, file, create, update. None is all.
    )
    about: str = ""  # Only where the path has this ID.
    seconds: float = 0  # For "delay".


class ConnectStandIn:
    def __init__(self, account: Account, token: str, tls: ssl.SSLContext | None = None) -> None:
        self.account = account
        self._written = account  # Also while a test has reads served from an old copy.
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
        route, found = next(((name, found) for name, found in matches if found), ("other", None))
        if method != "GET":
            route = _WRITES.get((method, route), "other")
        self.requests.append((route, url.path))
        faults = (one for one in self._faults if one.route in (None, route))
        fault = next((one for one in faults if one.about in url.path), None)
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
        elif route == "other" or not found:
            reply = _error(404)
        else:
            with self.account.lock:
                ids = found.groups()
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
        saved = connect_writes.apply(self._written, method, vault_id, item_id, body)
        return Reply.json(self._trimmed(saved)) if saved else _error(400)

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
    found = _FILTER.fullmatch(parse_qs(query).get("filter", [""])[0])
    if found is None:
        return entries
    title = found[1].lower()
    return [entry for entry in entries if entry[key].lower() == title]


def _trickle(body: bytes, recovered: threading.Event) -> Iterator[bytes]:
    for index in range(len(body)):
        recovered.wait(0.2)
        yield body[index : index + 1]


def _error(status: int) -> Reply:
    return Reply.json({"status": status, "message": "The stand-in says no."}, status)
