"""A small HTTP server on a free loopback port, with TLS and with replies that break."""

import contextlib
import json
import socket
import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any


@dataclass(frozen=True)
class Reply:
    status: int
    body: bytes
    headers: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def json(cls, value: Any, status: int = 200) -> "Reply":
        return cls(status, json.dumps(value).encode(), {"Content-Type": "application/json"})

    def send_body(self, handler: BaseHTTPRequestHandler) -> None:
        handler.wfile.write(self.body)


@dataclass(frozen=True)
class ReplyInPieces(Reply):
    """A reply that promises the length of its body, sends the pieces instead, and hangs up."""

    pieces: Iterable[bytes] = ()

    def send_body(self, handler):
        for piece in self.pieces:
            handler.wfile.write(piece)
        handler.close_connection = True


# Given the path and the Authorization header of a GET.
Answer = Callable[[str, str], Reply]
# Given those of any other request, and its method and body.
Write = Callable[[str, str, str, bytes], Reply]


class _Listener(ThreadingHTTPServer):
    request_queue_size = 128
    owner: "LoopbackServer"

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Ignore the error: a client or `stop` may close a connection in mid-request."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Listener

    def handle(self) -> None:
        self.server.owner.opened(self.connection)
        try:
            super().handle()
        finally:
            self.server.owner.open_connections.discard(self.connection)

    def do_GET(self) -> None:
        self._send(self.server.owner.answer(self.path, self.headers.get("Authorization", "")))

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        authorization = self.headers.get("Authorization", "")
        self._send(self.server.owner.write(self.path, authorization, self.command, body))

    do_PUT = do_PATCH = do_DELETE = do_POST  # noqa: N815

    def _send(self, reply: Reply) -> None:
        self.send_response(reply.status)
        for name, value in {**reply.headers, "Content-Length": str(len(reply.body))}.items():
            self.send_header(name, value)
        self.end_headers()
        reply.send_body(self)

    def log_message(self, *_: Any) -> None:
        pass


class LoopbackServer:
    """A server that keeps its port when it is stopped and started again."""

    def __init__(self, answer: Answer, tls=None, write: Write | None = None) -> None:
        self.answer = answer
        self.write = write or (lambda *_: Reply(501, b""))
        self.connections = 0  # How many it has accepted.
        self._tls = tls
        self.open_connections: set[socket.socket] = set()
        self._port = 0
        self._listener: _Listener | None = None

    @property
    def url(self) -> str:
        return f"{'https' if self._tls else 'http'}://127.0.0.1:{self._port}"

    @property
    def is_running(self):
        return self._listener is not None

    def start(self) -> None:
        if self._listener is None:
            listener = self._listener = self._listen()
            threading.Thread(target=listener.serve_forever, args=(0.02,), daemon=True).start()

    def stop(self) -> None:
        if self._listener is None:
            return
        listener, self._listener = self._listener, None
        listener.shutdown()
        listener.server_close()
        for connection in list(self.open_connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def opened(self, connection: socket.socket) -> None:
        self.connections += 1
        self.open_connections.add(connection)

    def _listen(self) -> _Listener:
        listener = _Listener(("127.0.0.1", self._port), _Handler)
        listener.owner = self
        self._port = listener.server_port
        if self._tls:
            listener.socket = self._tls.wrap_socket(listener.socket, server_side=True)
        return listener


def free_port() -> int:
    """Return a port for a server. It is left in TIME_WAIT, so the kernel gives it to no other."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        with socket.create_connection(probe.getsockname()):
            probe.accept()[0].close()
        return int(probe.getsockname()[1])
