"""The demo's account, with updates, deletions, conflicts, and reads that lag behind writes."""

import time
from collections import Counter

from ophooks.commands.demo import account as demo


class Account(demo.Account):
    def __init__(self):
        super().__init__()
        self.moves_content_version = True
        self.lag = 0.0  # Seconds until reads show a write through the API.
        self.clock = time.monotonic
        self.busy_for = 0.0  # Seconds after a write in which another to its vault conflicts.
        self.conflicts = 0
        self._busy_until = Counter()
        self._unseen = []  # For each such write: until when, and the item after and before it.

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
            served = super().served_vaults()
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
            super()._changed(vault_id)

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


def sample():
    return demo.add_sample(Account())
