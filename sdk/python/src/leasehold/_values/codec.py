"""The pair of conversions that an annotation stands for."""

import reprlib
from collections.abc import Callable
from typing import Any

from .._errors import BadValue
from .text import dumps, loads

Convert = Callable[[Any], Any]


class Misfit(Exception):
    """A value that does not fit. Each container on the way out adds its place, so success costs nothing."""

    def __init__(self, problem: str) -> None:
        self.problem = problem
        self.path = ""

    def within(self, place: object) -> "Misfit":
        is_field = isinstance(place, str) and place.isidentifier()
        self.path = (f".{place}" if is_field else f"[{reprlib.repr(place)}]") + self.path
        return self

    def __str__(self) -> str:
        return f"`{self.path.removeprefix('.')}`: {self.problem}" if self.path else self.problem


def expected(what: str, value: object) -> Misfit:
    found = "None" if value is None else f"the {type(value).__name__} {reprlib.repr(value)}"
    return Misfit(f"expected {what}, got {found}")


class Codec:
    """`encode` turns a value into plain JSON data, and `decode` turns that back. Both check as they go."""

    __slots__ = ("decode", "encode", "fields")

    def __init__(self, encode: Convert, decode: Convert, fields: frozenset[str] = frozenset()) -> None:
        self.encode = encode
        self.decode = decode
        # Those of a record, by which a union picks its member.
        self.fields = fields

    # In what follows, users' validators run, and may raise anything.

    def store(self, value: object, subject: str, code: str = "bad_output") -> Any:
        try:
            return self.encode(value)
        except Exception as error:  # noqa: BLE001
            raise unstorable(subject, error, code) from _cause(error)

    def dump(self, value: object, subject: str, code: str = "bad_output") -> bytes:
        try:
            return dumps(self.encode(value))
        except Exception as error:  # noqa: BLE001
            raise unstorable(subject, error, code) from _cause(error)

    def restore(self, data: object, subject: str, code: str = "bad_input", remedy: str = "") -> Any:
        try:
            return self.decode(data)
        except Exception as error:  # noqa: BLE001
            raise unfit(subject, error, code, remedy) from _cause(error)

    def load(self, text: bytes | bytearray, subject: str, code: str = "bad_input", remedy: str = "") -> Any:
        try:
            return self.decode(loads(text))
        except Exception as error:  # noqa: BLE001
            raise unfit(subject, error, code, remedy) from _cause(error)


def unstorable(subject: str, error: Exception, code: str) -> BadValue:
    return BadValue(f"{subject} cannot be stored: {_explain(error)}", code)


def unfit(subject: str, error: Exception, code: str, remedy: str = "") -> BadValue:
    return BadValue(f"{subject} does not fit its type: {_explain(error)}{remedy}", code)


def _explain(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return "it contains itself, or is nested too deeply"
    return str(error) if isinstance(error, Misfit) else f"{type(error).__name__}: {error}"


def _cause(error: Exception) -> Exception | None:
    return None if isinstance(error, Misfit | RecursionError) else error
