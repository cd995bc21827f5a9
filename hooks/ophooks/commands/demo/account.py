"""The vaults behind the Connect stand-in, held as the JSON that Connect serves."""

import base64
import hashlib
import itertools
import threading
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

    def served_items(self) -> dict[str, Json]:
        """Return the items as reads show them."""
        return self.items

    def served_vaults(self) -> list[Json]:
        with self.lock:
            items = self.served_items().values()
            counts = Counter(item["vault"]["id"] for item in items if "state" not in item)
            return [{"items": counts[key]} | vault for key, vault in self.vaults.items()]

    def _changed(self, vault_id: str) -> None:
        vault = self.vaults[vault_id]
        self.vaults[vault_id] = vault | {"contentVersion": vault["contentVersion"] + 1}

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


def add_sample(account: Account) -> Account:
    """Give the account the vault and the item that the demo reads, and return it."""
    account.add_item(
        account.add_vault("Demo"),
        "Postgres",
        {"username": "app", "password": "sample-password-1", "database name": "shop"},
        {"ca.crt": b"sample certificate"},
        urls=[{"label": "server", "href": "postgres://db.example.com", "primary": True}],
    )
    return account
