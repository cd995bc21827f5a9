"""HTTPS connections that accept the certificates that kubectl and other Go programs accept.

From Python 3.13, urllib3 turns on VERIFY_X509_STRICT. That refuses a CA without a key identifier
or a key usage, as older EKS and MicroK8s clusters have and as `openssl req -x509` makes.
The issuer, the dates and the server's name are still checked.
"""

import contextlib
import http.client
import io
import socket
import ssl
from collections import deque
from types import SimpleNamespace
from typing import cast

import httptools
import urllib3
from urllib3.util.ssl_ import create_urllib3_context, resolve_cert_reqs


def _context(mode: ssl.VerifyMode = ssl.CERT_REQUIRED) -> ssl.SSLContext:
    context = create_urllib3_context(cert_reqs=mode)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


class _Connection(urllib3.connection.HTTPSConnection):
    def connect(self) -> None:
        # urllib3 loads files into the context as it connects, so threads must not share one.
        self.ssl_context = _context(resolve_cert_reqs(self.cert_reqs))
        if not (self.ca_certs or self.ca_cert_data):
            self.ssl_context.load_default_certs()
        super().connect()


class _Pool(urllib3.HTTPSConnectionPool):
    ConnectionCls = _Connection


def use_in(manager: urllib3.PoolManager) -> urllib3.PoolManager:
    """Make a manager use these connections, and return it. One for a SOCKS proxy keeps its own."""
    if manager.pool_classes_by_scheme["https"] is urllib3.HTTPSConnectionPool:
        manager.pool_classes_by_scheme = manager.pool_classes_by_scheme | {"https": _Pool}
    return manager


class DirectConnections:
    """Connections to the API server with no proxy, at a fraction of urllib3's CPU time."""

    def __init__(self, address: str, ca_file: str) -> None:
        self._address, self._ca_file = address, ca_file
        self._idle: deque[socket.socket] = deque()

    def send(
        self, method: str, url: str, body: bytes | None, headers: dict[str, str], seconds: float
    ) -> tuple[int, bytes]:
        """Return the status and body of the reply, or raise OSError. The URL must be quoted."""
        fields = {"Host": self._address, "Content-Length": len(body or b""), **headers}
        head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = self._connect(seconds)
        try:
            connection.settimeout(seconds)
            connection.sendall(f"{method} {url} HTTP/1.1\r\n{head}\r\n".encode() + (body or b""))
            status, content, stays_open = _read_reply(connection)
        except Exception:
            connection.close()
            with contextlib.suppress(IndexError):
                while True:  # The server may have closed them all, and a retry needs a good one.
                    self._idle.pop().close()
            raise
        if stays_open:
            self._idle.append(connection)
        else:
            connection.close()
        return status, content

    def _connect(self, seconds: float) -> socket.socket:
        (context := _context()).load_verify_locations(self._ca_file)  # It may be renewed.
        connection = http.client.HTTPSConnection(self._address, timeout=seconds, context=context)
        connection.connect()
        return cast(socket.socket, connection.sock)


def _read_reply(connection: socket.socket) -> tuple[int, bytes, bool]:
    """Return a reply's status and body, and whether the server keeps the connection open."""
    ends: list[bool] = []
    with io.BytesIO() as body, contextlib.suppress(httptools.HttpParserError):
        callbacks = SimpleNamespace(on_body=body.write)
        callbacks.on_message_complete = lambda: ends.append(parser.should_keep_alive())
        parser: httptools.HttpResponseParser = httptools.HttpResponseParser(callbacks)
        while not ends and (data := connection.recv(64 * 1024)):
            parser.feed_data(data)
        if len(ends) == 1 and (status := parser.get_status_code()) >= http.HTTPStatus.OK:
            return status, body.getvalue(), ends[0]
    raise ConnectionError("the reply is cut off, or is not one final HTTP reply")
