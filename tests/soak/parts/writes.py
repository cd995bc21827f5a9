"""Generators that store their values in 1Password, and Secrets that are pushed to it."""

import itertools
import json
from collections import Counter
from functools import partial
from typing import ClassVar

from ophooks.base.formats import digest
from ophooks.base.metadata_keys import PUSH_TO, RECORD, WRITTEN
from ophooks.onepassword import receipts
from tests.soak.history import Violation
from tests.soak.parts import Part
from tests.support.api import encode
from tests.support.canary import CANARY

KIND = "StringSecret"
VAULT = "Written"


class Soak(Part):
    # Reads lag by a second, and the fault "older versions" adds up to five.
    settings: ClassVar = {"ALLOW_WRITES": "true", "MAX_READ_LAG": "6"}

    def create(self):
        self.account = self.vaults.account
        self.account.lag = 1
        self.vault = self.account.add_vault(VAULT)
        self.account.add_item(self.vault, "Something else", {"key": "value"})
        self.serial = itertools.count(1)
        # Each generator shares its item with a pushed Secret, and both start at once.
        self.revisions = {f"stored-{n}": "0" for n in range(self.size // 2)}
        self.pushed = {name.replace("stored", "pushed"): self._value() for name in self.revisions}
        for name, revision in self.revisions.items():
            spec = {"fields": [{"fieldName": "password"}], "store": {"itemPath": _path(name)}}
            self.call(partial(self.api.create, KIND, name, spec=spec | {"revision": revision}))
        for name, value in self.pushed.items():
            fields = {"metadata": {"annotations": {PUSH_TO: _path(name)}}}
            self.call(
                partial(self.api.create, "Secret", name, data=encode({"key": value}), **fields)
            )

    def do_something(self):
        action = self.rng.choice(["renew", "edit item", "delete secret", "change", "change"])
        name = self.rng.choice(sorted(self.pushed if action == "change" else self.revisions))
        if action == "change":
            self.pushed[name] = self._value()
            self.call(
                partial(self.api.patch, "Secret", name, data=encode({"key": self.pushed[name]}))
            )
        elif action == "renew":
            self.revisions[name] = str(next(self.serial))
            self.call(partial(self.api.patch, KIND, name, spec={"revision": self.revisions[name]}))
        elif action == "edit item":
            self.account.edit(self._item(name)["id"], {"password": self._value()})
        else:
            self.call(partial(self.api.delete, "Secret", name), may_lack=True)
        return action, name

    def violations(self, history):
        secrets = [
            (one.name, _revision(one), one.data["password"])
            for one in history.changes
            if one.kind == "Secret" and one.name in self.revisions
        ]
        yield from faults(self._items(), self._writes(), secrets)

    def unmet(self, history):
        latest = {(one.kind, one.name): one for one in history.latest()}
        for name, revision in self.revisions.items():
            secret, manifest = latest.get(("Secret", name)), latest.get((KIND, name))
            conditions = manifest.raw.get("status", {}).get("conditions", []) if manifest else []
            is_synced = secret and any(one["reason"] == "Synced" for one in conditions)
            if not (is_synced and _revision(secret) == digest(revision)):
                yield Violation("not converged", name, "it is not synced for its revision")
            elif secret.data["password"] != _values(self._item(name)).get("password"):
                yield Violation("not converged", name, "it differs from its item")
        for name, value in self.pushed.items():
            secret = latest.get(("Secret", name))
            record = json.loads(secret.annotations.get(WRITTEN, "{}")) if secret else {}
            is_done = "item" in record and not record.keys() & {"problem", "sent"}
            if not (is_done and _values(self._item(name)).get("key") == value):
                yield Violation("not converged", name, "its last value is not in its item")

    def checked(self, _history):
        return {"writes to 1Password": len(self._writes())}

    def generated_values(self, _history):
        return {value for one in self._writes() for value in _values(one).values()}

    def _value(self):
        return f"{CANARY}.given-{next(self.serial)}"

    def _writes(self):
        return [one for one in self.account.writes if one["vault"]["id"] == self.vault]

    def _items(self):
        with self.account.lock:
            return [one for one in self.account.items.values() if one["vault"]["id"] == self.vault]

    def _item(self, name):
        return next((one for one in self._items() if _path(name).endswith(f"/{one['title']}")), {})


def faults(items, writes, secrets):
    """Yield the broken promises. `secrets` has a name, a revision's digest and a password each."""
    for title, count in Counter(one["title"] for one in items).items():
        if count > 1:
            yield Violation("duplicate item", title, f"{count} items have this title")
    last, made = {}, {}
    for item in writes:
        before, values = last.get(item["id"]), _values(item)
        # Where versions are apart, a person has saved the item in between.
        is_next = before and before["version"] + 1 == item["version"]
        if is_next and _values(before) == values:
            yield Violation("idle write", item["title"], f"version {item['version']} has no news")
        last[item["id"]] = item
        for field in item["fields"]:
            if (
                field["label"].startswith(receipts.LABEL + KIND)
                and CANARY not in values["password"]
            ):
                receipt = json.loads(field["value"])
                name = receipt["writer"].rpartition("/")[2]
                made.setdefault((name, receipt["revisions"][-1]), set()).add(values["password"])
    stored = set().union(*made.values())
    for name, revision, password in secrets:
        if CANARY not in password:
            made.setdefault((name, revision), set()).add(password)
            if password not in stored:
                yield Violation("not stored", name, "it had a password that its item never had")
    for (name, _), passwords in made.items():
        if len(passwords) > 1:
            yield Violation("two values", name, f"one revision had {len(passwords)} passwords")


def _path(name):
    return f"vaults/{VAULT}/items/item-{name.rpartition('-')[2]}"


def _values(item):
    fields = (one for one in item.get("fields", ()) if not one["label"].startswith(receipts.LABEL))
    return {one["label"]: one["value"] for one in fields}


def _revision(secret):
    return json.loads(secret.annotations[RECORD])["generated"]["revision"]
