"""Run the hooks under gunicorn: one threaded worker, so that all calls share one cache."""

import gc
import logging
import sys
from typing import Any

from gunicorn.app.base import BaseApplication
from gunicorn.arbiter import Arbiter
from gunicorn.glogging import Logger

from ophooks.server import logs
from ophooks.settings import STRONG_TOKEN_LENGTH, SettingError, Settings
from ophooks.version import VERSION

log = logging.getLogger(__name__)

_OPTIONS = {
    "workers": 1,
    "worker_class": "gthread",
    "threads": 32,
    # Above the 90 s for which Metacontroller keeps an idle connection, so that it closes first.
    "keepalive": 120,
    # Below the pod's terminationGracePeriodSeconds, less its preStop pause.
    "graceful_timeout": 20,
    "control_socket_disable": True,
    # gunicorn would build an access log entry for each call, only for logs.CONFIG to drop it.
    "logger_class": type("NoAccessLog", (Logger,), {"access": lambda *_: None}),
    "logconfig_dict": logs.CONFIG,
}


class _Server(BaseApplication):  # type: ignore[misc]
    def __init__(self, settings: Settings, bind: str) -> None:
        self._settings = settings
        self._options = _OPTIONS | {"bind": bind}
        if settings.tls:
            # gunicorn reads them for each connection, so a renewed certificate needs no restart.
            self._options["certfile"], self._options["keyfile"] = settings.tls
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
        if self._settings.source is None:
            log.warning("No 1Password credentials are set, so only generated secrets are served.")
        try:
            return app.create(wiring.context(self._settings))
        except SettingError as error:
            log.critical("%s", error)
            sys.exit(Arbiter.WORKER_BOOT_ERROR)


def serve(settings: Settings, bind: str) -> None:
    """Serve until SIGTERM, and then finish the calls that are under way."""
    log.info("Starting ophooks %s", VERSION)
    _Server(settings, bind).run()
