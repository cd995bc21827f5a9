"""The vaults of the last few lists, since any one list may be empty or partial."""

import math

from ophooks.onepassword.items import Vault


class RecentVaults:
    def __init__(self, seconds: float) -> None:
        self.by_id: dict[str, Vault] = {}
        self.is_complete = False  # Whether lists have been noted for that many seconds.
        self._seconds = seconds
        self._first_noted = math.inf
        self._missing_since: dict[str, float] = {}

    def note(self, listed: dict[str, Vault], now: float) -> None:
        self._first_noted = min(self._first_noted, now)
        self.is_complete = now - self._first_noted >= self._seconds
        self._missing_since = {
            key: since
            for key in self.by_id.keys() - listed.keys()
            if now - (since := self._missing_since.get(key, now)) < self._seconds
        }
        self.by_id = {key: self.by_id[key] for key in self._missing_since} | listed
