"""The vaults behind the Connect stand-in, as Connect's JSON, with reads that can lag."""

import base64
import hashlib
import itertools
import threading
import time
from collections import Counter
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

from ophooks.base.formats import Json

_EPOCH = datetime(2024, 1, 1, tzinfo=UTC)


class Account:
    """A 1Password account. Its timestamps are a second apart, in the order of creation."""

    def __init__(self) -> None:
        self.vaults: dict[str, Json] = {}
        self.items: dict[str, Json] = {}
        self.files: dict[str, bytes] = {}
        self.writes: list[Json] = []  # Each item as a write through the API left it.
        self.lock = threading.RLock()
        self._serial = itertools.count()
        self.moves_content_version = True
        self.lag = 0.0  # Seconds until reads show a write through the API.
        self.clock = time.monotonic
        self.busy_for = 0.0  # Seconds after a write in which another to its vault conflicts.
        self.conflicts = 0
        self._busy_until = Counter()
        self._unseen = []  # For each such write: until when, and the item after and before it.

    def add_vault(self, name: str, **raw: Any) -> str:
        with self.lock:
            vault = self._new(name=name, contentVersion=1, type="USER_CREATED") | raw
            self.vaults[vault["id"]] = vault
            return str(vault["id"])

    def add_item(
        self,
        vault_id: str,
        title: str,
        values: Mapping[str, str] | None = None,
        attach: Mapping[str, bytes] | None = None,
        **raw: Any,
    ) -> str:
        """Add an item and return its ID. `attach` holds files, and `raw` other JSON keys."""
        with self.lock:
            item = self._new(title=title, vault={"id": vault_id}, category="LOGIN")
            item["id"] = raw.pop("id", item["id"])
            self.items[item["id"]] = item | {"version": 0, "fields": [], "files": [], "tags": []}
            self.edit(item["id"], values, attach, **raw)
            return str(item["id"])

    def edit(
        self,
        item_id: str,
        values: Mapping[str, str | None] | None = None,
        attach: Mapping[str, bytes] | None = None,
        **raw: Any,
    ) -> None:
        """Save a new version. A value of None removes its field."""
        with self.lock:
            item = self.items[item_id]
            values, attach = values or {}, attach or {}
            fields = [field for field in item["fields"] if field.get("label") not in values]
            fields += [
                {"id": self._new()["id"], "type": "CONCEALED", "label": label, "value": value}
                for label, value in values.items()
                if value is not None
            ]
            files = [file for file in item["files"] if file.get("name") not in attach]
            files += [self._store(name, content) for name, content in attach.items()]
            changes = {"version": item["version"] + 1, "updatedAt": self._new()["updatedAt"]}
            self.items[item_id] = item | changes | {"fields": fields, "files": files} | raw
            self._changed(item["vault"]["id"])

    def create(self, vault_id: str, content: Json) -> Json:
        """Add an item as the API does, and return it."""
        with self.lock:
            item = self.items[self.add_item(vault_id, **content)]
            self.writes.append(item)
            return item

    def meets_conflict(self, vault_id):
        """Return whether a write through the API must be refused now, and count it."""
        with self.lock:
            is_busy = self.clock() < self._busy_until[vault_id]
            self.conflicts += is_busy
            return is_busy

    def strip_line_breaks(self, item_id, replacement=""):
        """Save an item as the app has been seen to."""
        with self.lock:
            fields = [
                field | {"value": field["value"].replace("\n", replacement)}
                for field in self.items[item_id]["fields"]
            ]
            self.edit(item_id, fields=fields)

    def write(self, vault_id, item_id, content):
        """Save an item as the API does, and return it. With no ID it is a new one."""
        with self.lock:
            before = self.items.get(item_id)
            after = self._update(item_id, content) if before else self.create(vault_id, content)
            self._unseen.append((self.clock() + self.lag, after, before))
            self._busy_until[vault_id] = self.clock() + self.busy_for
            return after

    def served_items(self):
        with self.lock:
            earlier = {after["id"]: before for _, after, before in reversed(self._lagging())}
            if not earlier:
                return self.items
            return {key: item for key, item in {**self.items, **earlier}.items() if item}

    def served_vaults(self):
        with self.lock:
            items = self.served_items().values()
            counts = Counter(item["vault"]["id"] for item in items if "state" not in item)
            served = [{"items": counts[key]} | vault for key, vault in self.vaults.items()]
            unseen = Counter(after["vault"]["id"] for _, after, _ in self._lagging())
            for vault in served:
                if unseen[vault["id"]] and self.moves_content_version:
                    vault["contentVersion"] -= unseen[vault["id"]]
            return served

    def delete(self, item_id):
        with self.lock:
            self._changed(self.items.pop(item_id)["vault"]["id"])

    def move_content_version(self, vault_id):
        with self.lock:
            vault = self.vaults[vault_id]
            self.vaults[vault_id] = vault | {"contentVersion": vault["contentVersion"] + 1}

    def _changed(self, vault_id):
        if self.moves_content_version:
            self.move_content_version(vault_id)

    def _update(self, item_id, content):
        kept = ("id", "createdAt", "updatedAt", "version")
        self.edit(item_id, **{key: content[key] for key in content if key not in kept})
        self.writes.append(self.items[item_id])
        return self.items[item_id]

    def _lagging(self):
        self._unseen = [write for write in self._unseen if write[0] > self.clock()]
        return self._unseen

    def _store(self, name: str, content: bytes) -> Json:
        file_id = self._new()["id"]
        self.files[file_id] = content
        return {"id": file_id, "name": name, "size": len(content)}

    def _new(self, **fields: Any) -> Json:
        serial = next(self._serial)
        digest = hashlib.sha256(str(serial).encode()).digest()
        moment = (_EPOCH + timedelta(seconds=serial)).strftime("%Y-%m-%dT%H:%M:%S.123456789Z")
        new_id = base64.b32encode(digest).decode().lower()[:26]
        return {"id": new_id, "createdAt": moment, "updatedAt": moment, **fields}


def sample() -> Account:
    """Return an account with the vault and the item that the examples read."""
    account = Account()
    account.add_item(
        account.add_vault("Demo"),
        "Postgres",
        {"username": "app", "password": "sample-password-1", "database name": "shop"},
        {"ca.crt": b"sample certificate"},
        urls=[{"label": "server", "href": "postgres://db.example.com", "primary": True}],
    )
    return account
