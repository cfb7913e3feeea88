"""How a handler's exception is reported.

Looking at a user's exception runs the user's code. Nothing here may raise, or the attempt would never end.
"""

import contextlib
import os
import traceback

from .._errors import BadValue, Fail, Refused, RetryAfter
from .._values.text import dumps

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
# The worker keeps far less. It cannot mask a secret that has been cut here, so this is well past the longest.
_MOST_MESSAGE = 1 << 20


def trace(error: BaseException) -> bytes:
    """The traceback, without the SDK's own frames."""
    try:
        return _utf8(_whole_trace(error))
    except Exception:  # noqa: BLE001
        frames = [f for f in traceback.extract_tb(error.__traceback__) if not f.filename.startswith(_PACKAGE)]
        stack = "".join(traceback.format_list(frames))
        return _utf8(f"Traceback (most recent call last):\n{stack}{_named(error)}\n")


def _whole_trace(error: BaseException) -> str:
    report = traceback.TracebackException.from_exception(error)
    pending = [report]
    while pending:
        part = pending.pop()
        part.stack[:] = [frame for frame in part.stack if not frame.filename.startswith(_PACKAGE)]
        pending += filter(
            None, [part.__cause__, part.__context__, *(getattr(part, "exceptions", None) or ())]
        )
    return "".join(report.format())


def failed(attempt: int, error: BaseException) -> bytes:
    try:
        code, retry, message = _failure(_sole_member(error))
    except Exception:  # noqa: BLE001
        code, retry, message = "handler_error", True, _named(error)
    # A head that the worker cannot read would end the host, so the user's code is made safe for it.
    head = {"type": "failed", "attempt": attempt, "code": _utf8(code[:255]).decode(), "retry": retry}
    return dumps(head) + b"\n" + _utf8(message[:_MOST_MESSAGE])


def postponed(attempt: int, error: BaseException) -> bytes | None:
    """Gives nothing unless it is a `RetryAfter` that has its delay."""
    with contextlib.suppress(Exception):
        if isinstance(error := _sole_member(error), RetryAfter):
            head = {"type": "postponed", "attempt": attempt, "after_ms": min(error._milliseconds, 2**53)}
            return dumps(head) + b"\n" + _utf8(str(error.why)[:_MOST_MESSAGE])
    return None


def _failure(error: BaseException) -> tuple[str, bool, str]:
    """The code, whether a retry may help, and the message."""
    if isinstance(error, Fail):
        # A subclass that is a dataclass does not call `__init__`.
        return (
            str(getattr(error, "code", "handler_error")),
            bool(getattr(error, "retry", False)),
            _text(error),
        )
    if isinstance(error, BadValue):
        return error._code, False, _text(error)
    if isinstance(error, Refused) and error._is_lasting:
        return error.code, False, error.message
    return "handler_error", True, _named(error)


def _named(error: BaseException) -> str:
    return f"{type(error).__name__}: {_text(error)}".removesuffix(": ")


def _text(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:  # noqa: BLE001
        return ""


def _sole_member(error: BaseException) -> BaseException:
    """A `TaskGroup` wraps the one error that says what has happened."""
    while type(error).__name__.endswith("ExceptionGroup"):
        members: list[BaseException] = list(getattr(error, "exceptions", []))
        if len(members) != 1:
            break
        error = members[0]
    return error


def _utf8(text: str) -> bytes:
    return text.encode("utf-8", "backslashreplace")
