"""One JSON object a line. An exception is logged by its type and stack, never by its text."""

import json
import logging
import sys
import traceback
from datetime import UTC, datetime
from typing import Any

_STANDARD_FIELDS = frozenset(vars(logging.makeLogRecord({}))) | {"message", "asctime"}


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **{name: value for name, value in vars(record).items() if name not in _STANDARD_FIELDS},
        }
        if record.exc_info and (error := record.exc_info[1]):
            line["exception"] = type(error).__name__
            line["stack"] = [
                f"{frame.filename}:{frame.lineno} in {frame.name}"
                for frame in traceback.extract_tb(error.__traceback__)
            ]
        return json.dumps(line, default=str)


CONFIG = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"json": {"()": JsonFormatter}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "json"}},
    "root": {"level": "INFO", "handlers": ["stderr"]},
    "loggers": {
        "gunicorn.error": {"level": "INFO", "handlers": [], "propagate": True},
        "gunicorn.access": {"level": "WARNING", "handlers": [], "propagate": False},
        # Its warnings quote replies that it could not parse.
        "urllib3": {"level": "CRITICAL"},
    },
}


def hide_exception_texts() -> None:
    """Have a command report a bug as the service does. Python's own report may quote a value."""
    if logging.lastResort:
        logging.lastResort.setFormatter(JsonFormatter())
    sys.excepthook = _report_bug


def _report_bug(*info: Any) -> None:
    """Log an uncaught exception, and exit with 70. Python's own code, 1, means findings here."""
    try:
        message = "ophooks met a bug. Please report it, with this line."
        logging.getLogger(__name__).critical(message, exc_info=info)
    finally:
        sys.exit(70)
