"""The log, for people or as JSON lines, in the server and in its children alike."""

import json
import logging
import os
from contextvars import ContextVar
from datetime import UTC, datetime

FORMAT_VARIABLE = "FEWSTEP_LOG_FORMAT"

request_id: ContextVar[str | None] = ContextVar("request_id", default=None)


def configure(form: str | None = None) -> None:
    """A child gives no `form`, and takes its parent's."""
    if form:
        os.environ[FORMAT_VARIABLE] = form
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLines() if os.environ.get(FORMAT_VARIABLE) == "json" else Text())
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(True)
    logging.getLogger("fewstep").setLevel(logging.INFO)


def plain(value: object) -> str:
    """`value` as one line of valid text, which cannot drive a terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(value))


class Text(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        message = plain(record.message)
        request = f"[{name}] " if (name := request_id.get()) else ""
        return f"{self.formatTime(record, '%Y-%m-%d %H:%M:%S')} {record.levelname:7} {request}{message}"


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            "request_id": request_id.get(),
            **getattr(record, "facts", {}),
            "traceback": record.exc_info and self.formatException(record.exc_info),
        }
        return json.dumps({name: value for name, value in line.items() if value})
