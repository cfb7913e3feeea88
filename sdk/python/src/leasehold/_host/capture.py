"""Sends what a handler prints or logs to its own attempt's log."""

from __future__ import annotations

import logging
import sys
from collections.abc import Iterable
from typing import Any

from .._attempt import current


class _Stream:
    """Stands in for stdout, stderr or the `buffer` of one. What is no attempt's goes to the real one."""

    def __init__(self, real: Any) -> None:
        self._real = real
        if hasattr(real, "buffer"):
            self.buffer = _Stream(real.buffer)

    def write(self, data: Any) -> int:
        attempt = current.get()
        if attempt is not None:
            raw = (
                data.encode("utf-8", "backslashreplace")
                if isinstance(data, str)
                else memoryview(data).tobytes()
            )
            if attempt.write_log(raw, False):
                return len(data)
        written: int = self._real.write(data)
        return written

    def writelines(self, lines: Iterable[Any]) -> None:
        for line in lines:
            self.write(line)

    def flush(self) -> None:
        attempt = current.get()
        if attempt is None or not attempt.write_log(b"", True):
            self._real.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)


class _ToAttempt(logging.Handler):
    def handle(self, record: logging.LogRecord) -> bool:
        """It takes no lock, which an interrupted thread could be left holding."""
        others = [handler for handler in _handlers(record) if handler is not self]
        is_printed = any(isinstance(getattr(handler, "stream", None), _Stream) for handler in others)
        if not is_printed and (current.get() is not None or not others):
            try:
                sys.stderr.write(self.format(record) + "\n")
            except Exception:  # noqa: BLE001
                self.handleError(record)
        return True


def _handlers(record: logging.LogRecord) -> list[logging.Handler]:
    """Those that take the record on its way to the root."""
    handlers: list[logging.Handler] = []
    logger: logging.Logger | None = logging.getLogger(record.name)
    while logger is not None:
        handlers += logger.handlers
        logger = logger.parent
    return [h for h in handlers if record.levelno >= h.level and not isinstance(h, logging.NullHandler)]


def capture_streams() -> None:
    """This comes before the user's modules, so that the logging which they set up writes to these."""
    for name in ("stdout", "stderr"):
        real = getattr(sys, name)
        real.reconfigure(line_buffering=True, errors="backslashreplace")
        setattr(sys, name, _Stream(real))


def capture_logging() -> None:
    """This comes after them, since `logging.basicConfig` does nothing once there is a handler."""
    root, handler = logging.getLogger(), _ToAttempt()
    if not root.handlers and root.level == logging.WARNING:
        root.setLevel(logging.INFO)
    handler.setFormatter(logging.Formatter("%(levelname)s %(name)s: %(message)s"))
    root.addHandler(handler)
