"""Logs one line for each event, as key-value pairs or JSON. No value can break out of its line."""

import json
import logging
import logging.handlers
import re
import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from podyard.errors import BadInput
from podyard.text import printable

_BARE = re.compile(r"[\w./:@+,-]+", re.ASCII)
_FILE_BYTES = 20 * 2**20
_OLD_FILES = 4


class Log:
    """A logger whose calls take fields: `log.info("bound", pod=name)`."""

    def __init__(self, name: str) -> None:
        self._logger = logging.getLogger(name)

    def debug(self, message: str, /, **fields: object) -> None:
        self._logger.debug(message, extra={"fields": fields})

    def info(self, message: str, /, **fields: object) -> None:
        self._logger.info(message, extra={"fields": fields})

    def warning(self, message: str, /, **fields: object) -> None:
        self._logger.warning(message, extra={"fields": fields})

    def error(self, message: str, /, **fields: object) -> None:
        self._logger.error(message, extra={"fields": fields})

    def exception(self, message: str, /, **fields: object) -> None:
        """Log a fault of our own, with the traceback that a bug report needs."""
        self._logger.exception(message, extra={"fields": fields})


class _Formatter(logging.Formatter):
    def __init__(self, style: str) -> None:
        super().__init__()
        self._as_json = style == "json"

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        fields: dict[str, Any] = {
            "time": time.replace("+00:00", "Z"),
            "level": record.levelname.lower(),
            "msg": record.getMessage(),
            **getattr(record, "fields", {}),
            "pid": record.process,
        }
        if record.exc_info:
            fields["trace"] = self.formatException(record.exc_info)
        if self._as_json:
            return json.dumps(fields, default=str)
        return " ".join(f"{key}={_quote(str(value))}" for key, value in fields.items())


def _quote(value: str) -> str:
    return value if _BARE.fullmatch(value) else printable(json.dumps(value, ensure_ascii=False))


def configure(level: str, style: str, file: Path | None = None) -> None:
    """Send the log to stderr, and to `file` if given. Libraries are heard from warnings up."""
    handlers: list[logging.Handler] = [logging.StreamHandler(sys.stderr)]
    if file:
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            handlers.append(
                logging.handlers.RotatingFileHandler(
                    file, maxBytes=_FILE_BYTES, backupCount=_OLD_FILES, encoding="utf-8"
                )
            )
        except OSError as error:
            raise BadInput(f"cannot write logs in {file.parent}: {error.strerror}") from None
    for handler in handlers:
        handler.setFormatter(_Formatter(style))
    threshold = logging.getLevelNamesMapping()[level.upper()]
    logging.basicConfig(level=max(threshold, logging.WARNING), handlers=handlers, force=True)
    logging.getLogger("podyard").setLevel(threshold)
