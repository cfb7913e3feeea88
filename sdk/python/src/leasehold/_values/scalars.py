"""Codecs for the types that hold no others."""

import base64
import math
import re
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import Any
from uuid import UUID

from .codec import Codec, Convert, expected
from .text import LongNumber


def _exactly(cls: type, what: str) -> Codec:
    def check(value: Any) -> Any:
        if type(value) is cls or (isinstance(value, cls) and not isinstance(value, bool)):
            return value
        raise expected(what, value)

    return Codec(check, check)


def _to_int(value: Any) -> int:
    if isinstance(value, int) and not isinstance(value, bool):
        return value
    # Other languages may write a whole number as 1.0 or 1e3.
    if type(value) is float and value.is_integer():
        return int(Decimal(repr(value)))
    raise expected("an int", value)


def _to_float(value: Any) -> float:
    if isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < math.inf:
        return float(value)
    raise expected("a finite number", value)


def _as_text(cls: type, what: str, write: Convert, read: Callable[[str], Any]) -> Codec:
    def encode(value: Any) -> Any:
        # A datetime is a date to `isinstance`, but would not come back as one.
        if not isinstance(value, cls) or (cls is date and isinstance(value, datetime)):
            raise expected(f"a {cls.__name__}", value)
        return write(value)

    def decode(value: Any) -> Any:
        if not isinstance(value, str):
            raise expected(what, value)
        try:
            return read(value)
        except (ValueError, ArithmeticError):
            raise expected(what, value) from None

    return Codec(encode, decode)


def _usual_iso(text: str) -> str:
    """Python 3.10 reads no `Z`, and only fractions of three or six digits."""
    text = re.sub(r"\.(\d+)", lambda fraction: "." + fraction[1][:6].ljust(6, "0"), text)
    return text[:-1] + "+00:00" if text.endswith(("Z", "z")) else text


def _read_datetime(text: str) -> datetime:
    # A date alone is refused, so that `date | datetime` can tell the two apart.
    if len(text) <= len("2030-01-31"):
        raise ValueError(text)
    return datetime.fromisoformat(_usual_iso(text))


_DECIMAL_TEXT = _as_text(Decimal, "a decimal number", str, Decimal)


def _read_decimal(value: Any) -> Any:
    if isinstance(value, LongNumber):
        return Decimal(value.text)
    return _DECIMAL_TEXT.decode(repr(value) if type(value) in (int, float) else value)


def _write_timedelta(value: Any) -> float:
    if not isinstance(value, timedelta):
        raise expected("a timedelta", value)
    return value.total_seconds()


def choice(choices: list[Any]) -> Codec:
    """The codec of an `Enum` or a `Literal`."""
    pairs = [(item, item.value if isinstance(item, Enum) else item) for item in choices]

    def encode(value: Any) -> Any:
        for item, stored in pairs:
            if type(value) is type(item) and value == item:
                return stored
        raise expected("one of " + ", ".join(repr(item) for item, _ in pairs), value)

    def decode(value: Any) -> Any:
        for item, stored in pairs:
            if type(value) is type(stored) and value == stored:
                return item
        raise expected("one of " + ", ".join(repr(stored) for _, stored in pairs), value)

    return Codec(encode, decode)


SCALARS: dict[type, Codec] = {
    type(None): _exactly(type(None), "None"),
    bool: _exactly(bool, "a bool"),
    str: _exactly(str, "a str"),
    int: Codec(_exactly(int, "an int").encode, _to_int),
    float: Codec(_to_float, _to_float),
    datetime: _as_text(datetime, "a time like 2030-01-31T09:00:00Z", datetime.isoformat, _read_datetime),
    date: _as_text(date, "a date like 2030-01-31", date.isoformat, date.fromisoformat),
    time: _as_text(time, "a time like 09:00", time.isoformat, lambda t: time.fromisoformat(_usual_iso(t))),
    timedelta: Codec(_write_timedelta, lambda value: timedelta(seconds=_to_float(value))),
    UUID: _as_text(UUID, "a UUID", str, UUID),
    Decimal: Codec(_DECIMAL_TEXT.encode, _read_decimal),
    Path: _as_text(Path, "a path", str, Path),
    bytes: _as_text(
        bytes,
        "bytes in base64",
        lambda value: base64.b64encode(value).decode(),
        lambda text: base64.b64decode(text, validate=True),
    ),
}
