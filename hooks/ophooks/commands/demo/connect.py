"""A stand-in for 1Password Connect that serves an account and creates items in it.

It follows Connect's published API. It was never compared with a real server.
"""

import json
import re
from typing import Any
from urllib.parse import SplitResult, urlsplit

from ophooks.commands.demo.account import Account
from ophooks.commands.demo.loopback import LoopbackServer, Reply

_PATH = re.compile(r"/v1/vaults(?:/([^/]+)/items(?:/([^/]+)(?:/files/([^/]+)/content)?)?)?")
_NOT_LISTED = ("fields", "files", "sections")


class ConnectStandIn:
    def __init__(self, account: Account, token: str) -> None:
        self.account = account
        self.token = token
        self.server = LoopbackServer(self._answer, self._answer)
        self.health = {
            "sqlite": "ACTIVE",
            "account_data": "AVAILABLE",
            "sync": "ACTIVE",
            "1Password": "ACTIVE",
        }

    def _answer(
        self, target: str, authorization: str, method: str = "GET", body: bytes = b""
    ) -> Reply:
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

    def _serve(self, method: str, _url: SplitResult, body: bytes, ids: list[str]) -> Reply:
        if method == "POST":
            return Reply.json(self.account.create(ids[0], json.loads(body)))
        return reply(self._read(*ids))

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


def ids_in(path: str) -> list[str] | None:
    """Return the IDs of vault, item and file, as far as the path goes. None if it is unknown."""
    match = _PATH.fullmatch(path)
    return [part for part in match.groups() if part] if match else None


def reply(content: Any) -> Reply:
    if isinstance(content, bytes):
        return Reply(200, content, {"Content-Type": "application/octet-stream"})
    return Reply.json(content)


def error(status: int) -> Reply:
    return Reply.json({"status": status, "message": "The stand-in says no."}, status)
