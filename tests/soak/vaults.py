"""The soak's items. Each value names its item and its edition, so a mix or a step back shows.

A rotation makes a new edition. A save with equal data makes only a new version.
"""

import copy
import re

from tests.support.account import Account
from tests.support.canary import CANARY

VAULTS = ("North", "South", "West")

_MARK = re.compile(rf"{CANARY}\.(item-\d+)\.edition-(\d+)\.")


def titles(count):
    return [f"item-{number}" for number in range(count)]


def vault_of(title):
    return VAULTS[_number(title) % len(VAULTS)]


def path(title):
    return f"vaults/{vault_of(title)}/items/{title}"


def reference(title, field):
    return f"op://{vault_of(title)}/{title}/{field}"


def values(title, edition):
    """`username` never changes, `extra` comes and goes, and `file` takes a request of its own."""
    keys = ["password", "token", *["extra"] * (edition % 2), *["file"] * (_number(title) % 4 == 0)]
    changing = {key: f"{CANARY}.{title}.edition-{edition}.{key}" for key in keys}
    return {"username": f"{CANARY}.{title}.username", **changing}


def editions_in(data):
    """Return the editions of each item that a Secret's data has values from."""
    found = {}
    for title, edition in _MARK.findall(" ".join(data.values())):
        found.setdefault(title, set()).add(int(edition))
    return found


def _number(title):
    return int(title.removeprefix("item-"))


class Vaults:
    def __init__(self, account, item_titles):
        self.account = account
        self.editions = dict.fromkeys(item_titles, 0)
        self.ids = {}  # Of the items that exist.
        self.saves = {title: [] for title in item_titles}  # Each: ID, version and edition.
        self._earlier = {}
        self._vault_ids = {name: account.add_vault(name) for name in VAULTS}
        for title in item_titles:
            self.rotate(title)

    def rotate(self, title):
        """A deleted item comes back under a new ID."""
        self.editions[title] += 1
        fields = {"extra": None} | values(title, self.editions[title])
        files = {"file": fields.pop("file").encode()} if "file" in fields else {}
        with self.account.lock:
            if title in self.ids:
                self._edit(title, fields, files)
            else:
                vault_id = self._vault_ids[vault_of(title)]
                self.ids[title] = self.account.add_item(vault_id, title, fields, files)
                self._note(title)

    def save_unchanged(self, title):
        with self.account.lock:
            self._edit(title, {}, {})

    def delete(self, title):
        self.account.delete(self.ids.pop(title))

    def lagging(self):
        """Return the account as a Connect server has it that missed each item's last save."""
        behind = Account()
        with self.account.lock:
            behind.vaults, behind.files = copy.deepcopy(self.account.vaults), self.account.files
            behind.items = {
                item_id: self._earlier.get(item_id, item)
                for item_id, item in self.account.items.items()
            }
        for vault_id in behind.vaults:
            behind.vaults[vault_id]["contentVersion"] -= 1
        return behind

    def _edit(self, title, fields, files):
        item_id = self.ids[title]
        self._earlier[item_id] = self.account.items[item_id]
        self.account.edit(item_id, fields, files)
        self._note(title)

    def _note(self, title):
        item = self.account.items[self.ids[title]]
        self.saves[title].append((item["id"], item["version"], self.editions[title]))
