"""The demo's HTTP server, with TLS, a count of its connections and replies that break."""

from collections.abc import Iterable
from dataclasses import dataclass

from ophooks.commands.demo import loopback as demo


@dataclass(frozen=True)
class ReplyInPieces(demo.Reply):
    """A reply that promises the length of its body, sends the pieces instead, and hangs up."""

    pieces: Iterable[bytes] = ()

    def send_body(self, handler):
        for piece in self.pieces:
            handler.wfile.write(piece)
        handler.close_connection = True


class LoopbackServer(demo.LoopbackServer):
    def __init__(self, answer, tls=None, write=None):
        super().__init__(answer, write or (lambda *_: demo.Reply(501, b"")))
        self.connections = 0  # How many it has accepted.
        self._tls = tls

    @property
    def url(self):
        return super().url.replace("http:", "https:") if self._tls else super().url

    @property
    def is_running(self):
        return self._listener is not None

    def opened(self, connection):
        self.connections += 1
        super().opened(connection)

    def _listen(self):
        listener = super()._listen()
        if self._tls:
            listener.socket = self._tls.wrap_socket(listener.socket, server_side=True)
        return listener
