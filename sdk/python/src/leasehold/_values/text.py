"""JSON as text, with numbers that keep all their digits."""

import json
from decimal import Decimal
from typing import Any


class LongNumber(float):
    """A number that no float holds exactly. It acts as the nearest, and is written back as it was read."""

    __slots__ = ("text",)
    text: str


class Verbatim:
    """JSON that is written as it stands."""

    __slots__ = ("text",)

    def __init__(self, text: str) -> None:
        self.text = text


class _HasVerbatim(Exception):
    """The standard encoder has no way to write given text."""


def _read_number(text: str) -> float:
    value = float(text)
    is_short = len(text) < 16 and "e" not in text and "E" not in text
    if is_short or repr(value) == text or Decimal(repr(value)) == Decimal(text):
        return value
    long = LongNumber(value)
    long.text = text
    return long


def _refuse(value: object) -> None:
    if isinstance(value, Verbatim):
        raise _HasVerbatim
    raise TypeError(f"a {type(value).__name__} is not JSON")


_decode = json.JSONDecoder(parse_float=_read_number).decode
_encode = json.JSONEncoder(
    ensure_ascii=False, check_circular=False, allow_nan=False, separators=(",", ":"), default=_refuse
).encode


def loads(data: bytes | bytearray) -> Any:
    return None if data == b"null" else _decode(data.decode())


def dumps(value: object) -> bytes:
    if value is None:
        return b"null"
    try:
        text = _encode(value)
    except _HasVerbatim:
        text = _write(value)
    # Only a lone surrogate needs the replacement, which is also its escape in JSON.
    return text.encode("utf-8", "backslashreplace")


def _write(value: object) -> str:
    if isinstance(value, Verbatim):
        return value.text
    if isinstance(value, dict):
        return "{" + ",".join(f"{_encode(key)}:{_write(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_write, value)) + "]"
    return _encode(value)
