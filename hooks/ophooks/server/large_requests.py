"""Read a workload's sync request in bounded memory, however large its related objects are.

Metacontroller sends each Secret that the pods refer to, whole. The customize hook cannot leave out
other people's: its answer is cached, and any Secret may become ours. So a large request is parsed
one Secret or ConfigMap at a time, and data is kept only of those that may count, up to a limit.
"""

import codecs
import json
import re
from typing import IO, Any

import msgspec
from werkzeug.exceptions import RequestEntityTooLarge

from ophooks.base.metadata_keys import is_record
from ophooks.sync.protocol import DATA_DROPPED

CHUNK_BYTES = 1024 * 1024  # A shorter request is parsed at once.
MAX_KEPT_DATA_BYTES = 4 * 1024 * 1024

_SOURCES = (("related", "Secret.v1"), ("related", "ConfigMap.v1"))
_COPY_OF_DATA = "/last-applied-configuration"
_NO_SPACE = re.compile(r"[^ \t\r\n]")


def read(stream: IO[bytes], limit: int, *, only_ours: bool) -> Any:
    """Return the parsed body, or raise ValueError. `limit` is for what is kept of it."""
    start = stream.read(CHUNK_BYTES)
    if len(start) < CHUNK_BYTES:
        return msgspec.json.decode(start)
    return _Parser(start, stream, limit, only_ours).parse()


class _Parser:
    def __init__(self, start: bytes, stream: IO[bytes], limit: int, only_ours: bool) -> None:
        self._stream, self._limit, self._only_ours = stream, limit, only_ours
        self._decode = codecs.getincrementaldecoder("utf-8")().decode
        self._text, self._at = self._decode(start), 0
        self._kept = self._kept_data = 0

    def parse(self) -> Any:
        body = self._walk(())
        if self._peek():
            raise ValueError("text follows the request")
        return body

    def _walk(self, path: tuple[str, ...]) -> Any:
        """Return the next value. Only the objects on the way to the sources are taken apart."""
        if any(path == group[: len(path)] for group in _SOURCES) and self._took("{"):
            entries: dict[str, Any] = {}
            while not self._took("}"):
                is_apart = not entries or self._took(",")
                name, _ = self._value()
                if not (is_apart and isinstance(name, str) and self._took(":")):
                    raise ValueError("not JSON")
                entries[name] = self._walk((*path, name))
            return entries
        value, size = self._value()
        if path[:-1] in _SOURCES and isinstance(value, dict):
            annotations = _annotations(value)
            may_count = not self._only_ours or any(map(is_record, annotations))
            if may_count and self._kept_data + size <= MAX_KEPT_DATA_BYTES:
                self._kept_data += size
            else:
                value |= {"data": None, "binaryData": None, DATA_DROPPED: True}
                for key in [key for key in annotations if key.endswith(_COPY_OF_DATA)]:
                    del annotations[key]
                size = len(json.dumps(value))
        self._kept += size + sum(map(len, path))
        if self._kept > self._limit:
            raise RequestEntityTooLarge
        return value

    def _value(self) -> tuple[Any, int]:
        """Return the next value, parsed whole, and its length."""
        self._peek()
        while True:
            try:
                value, end = json.JSONDecoder().raw_decode(self._text, self._at)
            except json.JSONDecodeError:
                if not self._read_more():
                    raise
                continue
            # A number may go on in what has not been read yet.
            is_cut = isinstance(value, int | float) and len(self._text) - end < len("e+1")
            if not (is_cut and self._read_more()):
                size, self._at = end - self._at, end
                return value, size

    def _took(self, character: str) -> bool:
        """Skip this character, if it is the next."""
        is_next = self._peek() == character
        self._at += is_next
        return is_next

    def _peek(self) -> str:
        """Skip white space, and return the next character, or "" at the end."""
        while not (match := _NO_SPACE.search(self._text, self._at)):
            self._at = len(self._text)
            if not self._read_more():
                return ""
        self._at = match.start()
        return match[0]

    def _read_more(self) -> bool:
        """Drop the text that is parsed, and at least double the rest. False at the end."""
        rest = len(self._text) - self._at
        if rest > self._limit:
            raise RequestEntityTooLarge
        data = self._stream.read(max(CHUNK_BYTES, rest))
        text = self._decode(data, not data)
        if data:
            self._text, self._at = self._text[self._at :] + text, 0
        return bool(data)


def _annotations(secret: Any) -> dict[str, Any]:
    for name in ("metadata", "annotations"):
        secret = secret.get(name) if isinstance(secret, dict) else None
    return secret if isinstance(secret, dict) else {}
