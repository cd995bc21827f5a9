"""A few hundred bytes on each item that has been read, which outlive its values in the cache.

Resyncs visit the items in a circle, so a cache that is a little too small would miss every time.
But the Secret has the values, and a digest is enough to tell that they are still the item's.
"""

import hashlib
import threading
from collections.abc import Hashable, Mapping
from dataclasses import dataclass

from cachetools import LRUCache

from ophooks.base import seals
from ophooks.base.problems import Note
from ophooks.onepassword.items import Item, ItemPath, ItemVersion, Summary

MAX_BYTES = 24 * 1024 * 1024

_ENTRY_BYTES = 600


@dataclass(frozen=True, slots=True)
class Digest:
    ref: ItemVersion
    of_data: bytes
    is_ignored: bool
    notes: tuple[Note, ...]


def of_data(data: Mapping[str, bytes]) -> bytes:
    return hashlib.sha256(seals.framed("", data)).digest()


class Digests:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._known: LRUCache[Hashable, Digest] = LRUCache(MAX_BYTES, getsizeof=_size)

    def put(self, item: Item, digest: Digest, spec_digest: bytes = b"") -> None:
        """Keep a digest. `spec_digest` tells apart what different specs make of one item."""
        # A blank item may be a garbled reply.
        if not item.is_blank:
            with self._lock:
                self._known[item.ref.path, item.updated or item.ref.version, spec_digest] = digest

    def get(self, vault_id: str, summary: Summary, spec_digest: bytes = b"") -> Digest | None:
        key = ItemPath(vault_id, summary.id), summary.updated or summary.version, spec_digest
        with self._lock:
            return self._known.get(key)


def _size(digest: Digest) -> int:
    return _ENTRY_BYTES + sum(len(note.message) for note in digest.notes)
