"""Answer Metacontroller with 429 until the service's pods are ready. See templates/starting.yaml.

The arguments are the host, the port, and for TLS the files of the certificate and its key.
"""

import signal
import socket
import ssl
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

# Metacontroller asks again each second, so a longer silence means that the pods have taken over.
SILENCE_SECONDS = 5
LONGEST_SECONDS = 300


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.ends = min(time.monotonic() + SILENCE_SECONDS, self.server.deadline)
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response_only(429)
        self.send_header("Retry-After", "1")
        self.end_headers()


def serve(host, port, *tls_files):
    ThreadingHTTPServer.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
    ThreadingHTTPServer.request_queue_size = 128
    with ThreadingHTTPServer((host, int(port)), Handler) as server:
        if tls_files:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            context.load_cert_chain(*tls_files)
            server.socket = context.wrap_socket(server.socket, server_side=True)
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
