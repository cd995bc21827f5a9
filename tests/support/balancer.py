"""Stands where the Kubernetes Service would: takes turns among the replicas, and keeps a record."""

import itertools
import json
import socket
import ssl
import sys
import tempfile
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

import urllib3

from tests.support import certificates


@dataclass
class Call:
    route: str
    request: dict
    status: int
    answer: dict
    began: float = 0  # Both by time.monotonic().
    ended: float = 0

    @property
    def parent(self):
        return self.request.get("parent") or self.request["object"]


class Balancer(ThreadingHTTPServer):
    """Passes a call on as it came: over TLS, or from an earlier release's controller without."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Forwarder)
        self.url = f"https://localhost:{self.server_port}"
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        with tempfile.TemporaryDirectory() as folder:
            self.tls.load_cert_chain(*certificates.mount(Path(folder)).values())
        self.targets = []
        self.calls = []
        self.unanswered = set()  # One token for each call that is under way.
        self.before_forwarding = self.before_answering = None
        self.turns = itertools.count()
        trusted = {"ca_cert_data": certificates.of_the_service()["ca.crt"]}
        self.pool = urllib3.PoolManager(
            maxsize=64, retries=False, assert_hostname="localhost", **trusted
        )
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, request, client_address):
        if request.recv(1, socket.MSG_PEEK) == b"\x16":
            request = self.tls.wrap_socket(request, server_side=True)
        with request:
            super().finish_request(request, client_address)

    def handle_error(self, request, client_address):
        """With no replica to answer, the connection just closes, as it would in a cluster."""
        if not isinstance(
            sys.exception(), ZeroDivisionError | OSError | urllib3.exceptions.HTTPError
        ):
            super().handle_error(request, client_address)


class _Forwarder(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        self.server.unanswered.add(token := (self.path, self.client_address, time.monotonic()))
        try:
            self._forward()
        finally:
            self.server.unanswered.remove(token)

    def _forward(self):
        balancer, began = self.server, time.monotonic()
        body = self.rfile.read(length := int(self.headers["Content-Length"]))
        if len(body) < length:  # Metacontroller was killed. A replica would wait for the rest.
            raise ConnectionResetError
        if interfere := balancer.before_forwarding:
            interfere(json.loads(body))
        targets = balancer.targets
        target = targets[next(balancer.turns) % len(targets)]
        if isinstance(self.request, ssl.SSLSocket):
            target = target.replace("http:", "https:")
        headers = dict(self.headers)
        reply = balancer.pool.request("POST", target + self.path, body=body, headers=headers)
        why = unquote(reply.headers.get("Ophooks-Reason", ""))
        answer = reply.json() if reply.data else {"error": why}
        call = Call(self.path, json.loads(body), reply.status, answer, began, time.monotonic())
        balancer.calls.append(call)
        if interfere := balancer.before_answering:
            interfere(call)
        self.send_response(reply.status)
        for name in ("Content-Type", "Content-Length", "Retry-After"):
            if name in reply.headers:
                self.send_header(name, reply.headers[name])
        self.end_headers()
        self.wfile.write(reply.data)

    def log_message(self, *_):
        pass
