"""Run the hooks under gunicorn: one threaded worker, so that all calls share one cache."""

import gc
import logging
import re
import socket
import ssl
import sys
from functools import lru_cache
from pathlib import Path
from typing import Any

from gunicorn.app.base import BaseApplication
from gunicorn.arbiter import Arbiter
from gunicorn.glogging import Logger

from ophooks.server import logs
from ophooks.settings import STRONG_TOKEN_LENGTH, SettingError, Settings
from ophooks.version import VERSION

log = logging.getLogger(__name__)

_TLS_HANDSHAKE = b"\x16"  # The first byte that a TLS client sends.
_OPTIONS = {
    "workers": 1,
    "worker_class": "gthread",
    "threads": 32,
    # Above the 90 s for which Metacontroller keeps an idle connection, so that it closes first.
    "keepalive": 120,
    # Below the pod's terminationGracePeriodSeconds, less its preStop pause.
    "graceful_timeout": 20,
    "control_socket_disable": True,
    "do_handshake_on_connect": True,  # Otherwise gunicorn starts one on a plain connection too.
    # gunicorn would build an access log entry for each call, only for logs.CONFIG to drop it.
    "logger_class": type("NoAccessLog", (Logger,), {"access": lambda *_: None}),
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


class _Server(BaseApplication):  # type: ignore[misc]
    def __init__(self, settings: Settings, bind: str) -> None:
        self._settings = settings
        self._options = _OPTIONS | {"bind": bind}
        if settings.tls:
            self._options["certfile"], self._options["keyfile"] = settings.tls
            self._options |= {"ssl_context": _TlsOrPlain, "pre_request": _mark_plain}
        super().__init__()

    def load_config(self) -> None:
        for name, value in self._options.items():
            self.cfg.set(name, value)

    def load(self) -> Any:
        # Imported in the worker alone, which keeps the supervising process small.
        from ophooks.server import app, wiring

        gc.freeze()  # Modules live as long as the process, so the collector need not scan them.
        if any(len(token) < STRONG_TOKEN_LENGTH for token in self._settings.hook_tokens.read()):
            log.warning("HOOK_TOKEN is short enough to guess. Make one with: openssl rand -hex 32")
        if not (self._settings.source or self._settings.team_tokens):
            log.warning("No 1Password credentials are set, so only generated secrets are served.")
        try:
            return app.create(wiring.context(self._settings))
        except SettingError as error:
            log.critical("%s", error)
            sys.exit(Arbiter.WORKER_BOOT_ERROR)


def require_tls(settings: Settings, bind: str) -> None:
    """Raise SettingError if values would leave this machine unencrypted."""
    if not settings.tls and not re.fullmatch(r"(localhost|127(\.\d+){3}|\[::1\]):\d+", bind):
        raise SettingError(
            f"To listen on {bind}, set TLS_CERT_FILE and TLS_KEY_FILE. The hooks' answers hold "
            "secret values. `ophooks create-secrets` makes a certificate."
        )


def serve(settings: Settings, bind: str) -> None:
    """Serve until SIGTERM, and then finish the calls that are under way."""
    log.info("Starting ophooks %s", VERSION)
    _Server(settings, bind).run()
