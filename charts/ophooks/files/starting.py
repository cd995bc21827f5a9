"""Answer Metacontroller until the service's pods are ready. See templates/starting.yaml.

The arguments are the host, the port, the folder of the TLS Secret, and at an upgrade the URL of the
pods that run. A call that those do not answer gets 429.
"""

import signal
import socket
import ssl
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import urllib3

from ophooks.base import tls

# Metacontroller calls every two seconds, so a longer silence means that the pods have taken over.
SILENCE_SECONDS = 5
# An upgrade may also replace Metacontroller's pod, which is silent meanwhile.
UPGRADE_SILENCE_SECONDS = 60
LONGEST_SECONDS = 300
TIMEOUT = urllib3.Timeout(connect=1, read=90)
HEADERS = ("Authorization", "Content-Type", "Retry-After")


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        silence = UPGRADE_SILENCE_SECONDS if self.server.pods else SILENCE_SECONDS
        self.server.ends = min(time.monotonic() + silence, self.server.deadline)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        reply = self.forward(body) or urllib3.HTTPResponse(b"", {"Retry-After": "1"}, 429)
        self.send_response_only(reply.status)
        for name, value in passed_on(reply.headers).items():
            self.send_header(name, value)
        self.send_header("Content-Length", len(reply.data or b""))
        self.end_headers()
        self.wfile.write(reply.data or b"")

    def forward(self, body):
        if not self.server.pods:
            return None
        headers = passed_on(self.headers)
        try:
            return self.server.pods.urlopen("POST", self.path, body, headers, retries=False)
        except urllib3.exceptions.HTTPError:
            return None


def passed_on(headers):
    return {name: headers[name] for name in HEADERS if name in headers}


def serve(host, port, folder, url=None):
    ThreadingHTTPServer.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
    ThreadingHTTPServer.request_queue_size = 128
    with ThreadingHTTPServer((host, int(port)), Handler) as server:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        context.load_cert_chain(f"{folder}/tls.crt", f"{folder}/tls.key")
        server.socket = context.wrap_socket(server.socket, True, do_handshake_on_connect=False)
        server.handle_error = lambda *_: None  # The probe connects, and starts no handshake.
        pools = tls.use_in(urllib3.PoolManager(ca_certs=f"{folder}/ca.crt", timeout=TIMEOUT))
        server.pods = url and pools.connection_from_url(url, {"maxsize": 32})
        server.ends = server.deadline = time.monotonic() + LONGEST_SECONDS
        threading.Thread(target=server.serve_forever).start()
        while time.monotonic() < server.ends:
            time.sleep(0.2)
        server.shutdown()


if __name__ == "__main__":
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    serve(*sys.argv[1:])
    # If Helm was interrupted and left the pod, an exit would only start it again.
    signal.sigwait([signal.SIGTERM])
