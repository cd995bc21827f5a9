"""Run the hooks in one threaded worker of gunicorn, so that all calls share one cache.

There is no master process, which would take over 20 MiB. The kubelet restarts a replica that has
ended, or that no longer answers its probe.
"""

import contextlib
import gc
import logging
import re
import select
import socket
import ssl
import time
from dataclasses import replace
from datetime import UTC, datetime
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from gunicorn.config import Config
from gunicorn.glogging import Logger
from gunicorn.sock import create_sockets
from gunicorn.workers.gthread import ThreadWorker

from ophooks.kube import credentials
from ophooks.kube.client import ServiceClient
from ophooks.onepassword.connections import Connections
from ophooks.server import app, logs
from ophooks.settings import STRONG_TOKEN_LENGTH, SettingError, Settings
from ophooks.sync.context import Context
from ophooks.version import VERSION

log = logging.getLogger(__name__)

_TLS_HANDSHAKE = b"\x16"  # The first byte that a TLS client sends.
_NEXT_REQUEST_MILLISECONDS = 100
_OPTIONS = {
    "threads": 32,
    # Above the 90 s for which Metacontroller keeps an idle connection, so that it closes first.
    "keepalive": 120,
    # Below the pod's terminationGracePeriodSeconds, less its preStop pause.
    "graceful_timeout": 20,
    "do_handshake_on_connect": True,  # Otherwise gunicorn starts one on a plain connection too.
    "logconfig_dict": logs.CONFIG,
}


class _TlsOrPlain:
    """Serves both on one port, so that probes and Prometheus need no CA. Hooks refuse plain."""

    def __init__(self, config: Any, _default_context: object) -> None:
        self._files = Path(config.certfile), Path(config.keyfile)

    def wrap_socket(self, connection: socket.socket, **options: Any) -> socket.socket:
        if connection.recv(1, socket.MSG_PEEK) != _TLS_HANDSHAKE:
            return connection
        # The certificate is read for each connection, so a renewed one needs no restart.
        context = _tls_context(*self._files, self._files[0].read_bytes())
        return context.wrap_socket(connection, **options)


@lru_cache(maxsize=1)
def _tls_context(certificate: Path, key: Path, _content: bytes) -> ssl.SSLContext:
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(certificate, key)
    context.num_tickets = 0  # Metacontroller resumes no session.
    return context


def _mark_plain(_worker: object, request: Any) -> None:
    """Give a plain request its scheme, and close after it so that a retry can reach another pod."""
    if not isinstance(request.unreader.sock, ssl.SSLSocket):
        request.scheme = "http"
        request.force_close()


class _Logger(Logger):  # type: ignore[misc]
    def access(self, *_call: object) -> None:
        """Build no access log entry."""


class _Worker(ThreadWorker):  # type: ignore[misc]
    """gunicorn's worker, without what it does for a master."""

    def load_wsgi(self) -> None:
        self.wsgi = self.app

    def notify(self) -> None:
        pass

    def is_parent_alive(self) -> bool:
        return True

    def handle(self, conn: Any) -> object:
        """Answer a connection's requests for as long as they follow closely, and threads are spare.

        Handing it back to the main thread after each one costs two switches of thread.
        """
        while (is_open := super().handle(conn)) is True:
            readable, busy = select.poll(), self.nr_conns - len(self.keepalived_conns)
            readable.register(conn.sock, select.POLLIN)
            if busy >= self.cfg.threads // 2 or not readable.poll(_NEXT_REQUEST_MILLISECONDS):
                break
        return is_open

    def handle_exit(self, *signal: object) -> None:
        super().handle_exit(*signal)
        self.method_queue.defer(log.info, "Stopping once the calls under way are answered")


def require_tls(settings: Settings, bind: str) -> None:
    """Raise SettingError if values would leave this machine unencrypted."""
    if not settings.tls and not re.fullmatch(r"(localhost|127(\.\d+){3}|\[::1\]):\d+", bind):
        raise SettingError(
            f"To listen on {bind}, set TLS_CERT_FILE and TLS_KEY_FILE. The hooks' answers hold "
            "secret values. `ophooks create-secrets` makes a certificate."
        )


def context_for(settings: Settings) -> Context:
    cluster = ServiceClient(credentials.for_service(settings.kubeconfig))
    if not settings.kubeconfig:
        with contextlib.suppress(OSError):
            mounted = (credentials.POD_FOLDER / "namespace").read_text().strip()
            settings = replace(settings, own_namespace=mounted or settings.own_namespace)
    now = partial(datetime.now, UTC)
    return Context(settings, Connections(settings), cluster, time.monotonic, now)


def serve(settings: Settings, bind: str) -> None:
    """Serve until SIGTERM, and then finish the calls that are under way."""
    require_tls(settings, bind)
    log.info("Starting ophooks %s on %s", VERSION, bind)
    if any(len(token) < STRONG_TOKEN_LENGTH for token in settings.hook_tokens.read()):
        log.warning("HOOK_TOKEN is short enough to guess. Make one with: openssl rand -hex 32")
    if not (settings.source or settings.team_tokens):
        log.warning("No 1Password credentials are set, so only generated secrets are served.")
    options, config = _OPTIONS | {"bind": bind}, Config()
    if settings.tls:
        options["certfile"], options["keyfile"] = settings.tls
        options |= {"ssl_context": _TlsOrPlain, "pre_request": _mark_plain}
    for name, value in options.items():
        config.set(name, value)
    hooks, logger = app.create(context_for(settings)), _Logger(config)
    gc.freeze()  # Modules live as long as the process, so the collector need not scan them.
    gc.set_threshold(10_000)  # A call's objects are freed as it ends, with no collection.
    _Worker(0, 0, create_sockets(config, logger), hooks, 0, config, logger).init_process()
