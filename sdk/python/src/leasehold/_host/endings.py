"""How a handler's exception is reported."""

import os
import traceback

from .._errors import BadValue, Fail, Refused, RetryAfter
from .._values.text import dumps

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_MOST_MESSAGE = 16 << 10


def trace(error: BaseException) -> bytes:
    """The traceback, without the SDK's own frames."""
    report = traceback.TracebackException.from_exception(error)
    pending = [report]
    while pending:
        part = pending.pop()
        part.stack[:] = [frame for frame in part.stack if not frame.filename.startswith(_PACKAGE)]
        pending += filter(
            None, [part.__cause__, part.__context__, *(getattr(part, "exceptions", None) or ())]
        )
    return _utf8("".join(report.format()))


def failed(attempt: int, error: BaseException) -> bytes:
    error = _sole_member(error)
    if isinstance(error, RetryAfter):
        return postponed(attempt, error)
    try:
        message = str(error)
    except Exception:  # noqa: BLE001
        message = ""
    if isinstance(error, Fail):
        code, retry = str(error.code), bool(error.retry)
    elif isinstance(error, BadValue):
        code, retry = error._code, False
    elif isinstance(error, Refused) and error._is_lasting:
        code, retry, message = error.code, False, error.message
    else:
        code, retry = "handler_error", True
        message = f"{type(error).__name__}: {message}".removesuffix(": ")
    # A head that the worker cannot read would end the host, so the user's code is made safe for it.
    head = {"type": "failed", "attempt": attempt, "code": _utf8(code[:255]).decode(), "retry": retry}
    return dumps(head) + b"\n" + _utf8(message[:_MOST_MESSAGE])


def postponed(attempt: int, error: RetryAfter) -> bytes:
    head = {"type": "postponed", "attempt": attempt, "after_ms": min(error._milliseconds, 2**53)}
    return dumps(head) + b"\n" + _utf8(str(error.why)[:_MOST_MESSAGE])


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
