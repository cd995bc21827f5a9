"""A stand-in for 1Password Connect, with a count of its requests, and faults.

It follows Connect's published API. It was never compared with a real server.
"""

import json
import random
import re
import threading
from dataclasses import dataclass
from typing import Any, Literal
from urllib.parse import parse_qs, urlsplit

from tests.support.loopback import LoopbackServer, Reply, ReplyInPieces

_PATH = re.compile(r"/v1/vaults(?:/([^/]+)/items(?:/([^/]+)(?:/files/([^/]+)/content)?)?)?")
_NOT_LISTED = ("fields", "files", "sections")
_READS = ("vaults", "items", "item", "file")  # By the number of IDs in the path.
_WRITES = {("POST", "items"): "create", ("PATCH", "item"): "update", ("PUT", "item"): "update"}
_FILTER = re.compile(r'(?:name|title) eq "(.*)"')
_VALUE = re.compile(r"/fields/([^/]+)/value")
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
    def __init__(self, account, token, tls=None):
        self.account = account
        self.token = token
        self.health = {
            "sqlite": "ACTIVE",
            "account_data": "AVAILABLE",
            "sync": "ACTIVE",
            "1Password": "ACTIVE",
        }
        # Writes go here even if a test replaces `account` with an old copy.
        self._written = account
        self.server = LoopbackServer(self._answer, tls, self._answer)
        self.requests = []  # The route and the path of each.
        self.is_read_only = False
        self.conflict_status = 409  # Connect answers some conflicts with 500.
        self.max_write_bytes = 1024 * 1024
        self.shuffles = False
        self.omits_empty = True
        self.lists_archived = True
        self.serves_archived = True
        self._faults = []
        self._recovered = threading.Event()
        self._random = random.Random(0)

    def count(self, route=None, about=""):
        return sum(route in (None, name) and about in path for name, path in list(self.requests))

    def misbehave(self, fault):
        self._faults.append(fault)

    def behave(self):
        """End all faults, and let hanging requests go."""
        recovered, self._recovered, self._faults = self._recovered, threading.Event(), []
        recovered.set()

    def _answer(self, target, authorization, method="GET", body=b""):
        path, recovered = urlsplit(target).path, self._recovered
        route = _route(method, path)
        self.requests.append((route, path))
        faults = (fault for fault in self._faults if fault.route in (None, route))
        fault = next((fault for fault in faults if fault.about in path), None)
        act = fault.act if fault else None
        if act in ("hang", "delay"):
            recovered.wait(fault.seconds if act == "delay" else _LONGEST_HANG_SECONDS)
        if isinstance(act, int):
            return error(act)
        if isinstance(act, bytes):
            return Reply(200, act)
        reply = self._answer_well(target, authorization, method, body)
        if reply.status == 401:
            return reply
        parts = reply.status, reply.body, {**reply.headers, "1Password-Connect-Version": "1.7.1"}
        if act == "trickle":
            return ReplyInPieces(*parts, _trickle(reply.body, recovered))
        return ReplyInPieces(*parts, [reply.body[:-1]]) if act == "cut" else Reply(*parts)

    def _answer_well(self, target, authorization, method, body):
        url = urlsplit(target)
        if (method, url.path) == ("GET", "/health"):
            parts = [{"service": name, "status": status} for name, status in self.health.items()]
            return Reply.json({"name": "stand-in", "version": "1.7.1", "dependencies": parts})
        if authorization != f"Bearer {self.token}":
            return error(401)
        ids = ids_in(url.path)
        if ids is None:
            return error(404)
        with self.account.lock:
            return self._serve(method, url, body, ids)

    def _serve(self, method, url, body, ids):
        if _route(method, url.path) == "other":
            return error(404)
        if body:
            return self._write(method, body, *ids)
        if status := self._refusal(*ids):
            return error(status)
        content = self._read(*ids)
        if isinstance(content, list):
            content = _filtered(content, "title" if ids else "name", url.query)
            if ids and not self.lists_archived:
                content = [item for item in content if item.get("state") != "ARCHIVED"]
            if self.shuffles:
                self._random.shuffle(content)
        return _as_reply(self._trimmed(content))

    def _read(self, vault_id: str = "", item_id: str = "", file_id: str = "") -> Any:
        if not vault_id:
            return self.account.served_vaults()
        if not item_id:
            return [
                {key: value for key, value in item.items() if key not in _NOT_LISTED}
                for item in self.account.served_items().values()
                if item["vault"]["id"] == vault_id
            ]
        return self.account.files[file_id] if file_id else self.account.served_items()[item_id]

    def _refusal(self, vault_id="", item_id="", file_id=""):
        """Return the status that a read fails with, if any."""
        if vault_id and vault_id not in self.account.vaults:
            return 403
        if not item_id:
            return None
        item = self.account.served_items().get(item_id)
        if not item or item["vault"]["id"] != vault_id:
            return 404
        if item.get("state") == "ARCHIVED" and not self.serves_archived:
            return 404
        return 404 if file_id and file_id not in self.account.files else None

    def _write(self, method, body, vault_id, item_id=""):
        if self.is_read_only or vault_id not in self._written.vaults:
            return error(403)
        if item_id and item_id not in self._written.items:
            return error(404)
        if len(body) > self.max_write_bytes:
            return error(413)
        if self._written.meets_conflict(vault_id):
            return error(self.conflict_status)
        before = self._written.items.get(item_id)
        try:
            sent = json.loads(body)
            if method == "PATCH" and before:
                content = {"fields": _patched(before["fields"], sent)}
            else:
                content = {"fields": [], "tags": []} | sent
                if content["vault"]["id"] != vault_id or not content["category"]:
                    return error(400)
        except (ValueError, LookupError, TypeError):
            return error(400)
        # A save unconceals an SSH key, and the apps no longer take it for one.
        content["fields"] = [
            field | {"type": "STRING"} if field.get("type") == "SSHKEY" else field
            for field in content["fields"]
        ]
        saved = self._written.write(vault_id, item_id, content)
        # Connect's reply to an update has the version from before it.
        saved = saved | {"version": before["version"]} if before else saved
        return Reply.json(self._trimmed(saved))

    def _trimmed(self, value):
        if isinstance(value, list):
            return [self._trimmed(entry) for entry in value]
        if isinstance(value, dict) and self.omits_empty:
            return {key: self._trimmed(entry) for key, entry in value.items() if entry}
        return value


def ids_in(path: str) -> list[str] | None:
    """Return the IDs of vault, item and file, as far as the path goes. None if it is unknown."""
    match = _PATH.fullmatch(path)
    return [part for part in match.groups() if part] if match else None


def _as_reply(content: Any) -> Reply:
    if isinstance(content, bytes):
        return Reply(200, content, {"Content-Type": "application/octet-stream"})
    return Reply.json(content)


def error(status: int) -> Reply:
    return Reply.json({"status": status, "message": "The stand-in says no."}, status)


def _route(method, path):
    ids = ids_in(path)
    if ids is None:
        return "health" if (method, path) == ("GET", "/health") else "other"
    return _READS[len(ids)] if method == "GET" else _WRITES.get((method, _READS[len(ids)]), "other")


def _filtered(entries, key, query):
    match = _FILTER.fullmatch(parse_qs(query).get("filter", [""])[0])
    if match is None:
        return entries
    title = match[1].lower()
    return [entry for entry in entries if entry[key].lower() == title]


def _trickle(body, recovered):
    for index in range(len(body)):
        recovered.wait(0.2)
        yield body[index : index + 1]


def _patched(before, operations):
    """Return an item's fields after a JSON Patch. Of several with one ID, the first is taken."""
    fields = list(before)
    for operation in operations:
        verb, path, value = operation["op"], operation["path"], operation["value"]
        ids = [field.get("id") for field in fields]
        if (verb, path) == ("add", "/fields") and value["id"] not in ids:
            fields.append(value)
        elif verb in ("add", "replace") and (match := _VALUE.fullmatch(path)):
            index = ids.index(match[1].replace("~1", "/").replace("~0", "~"))  # RFC 6901.
            if verb == "replace" and not fields[index].get("value"):
                raise ValueError("JSON Patch replaces only what exists")
            fields[index] = fields[index] | {"value": value}
        else:
            raise ValueError("not an operation that ophooks sends")
    return fields
