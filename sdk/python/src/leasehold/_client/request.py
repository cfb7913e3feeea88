"""A request to the HTTP routes."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable
from urllib.parse import quote

from .._errors import Refused
from .servers import Server

_MOST_BYTES = 32 << 20


class Request:
    def __init__(self, method: str, *segments: str, body: bytes = b"", once: bool = False) -> None:
        """A request to `/v1/` and these segments, which may hold any text. `once` makes a repeat harmless."""
        if len(body) > _MOST_BYTES:
            # The server would cut it off in mid-upload, which would look like a broken connection.
            raise Refused("too_large", f"the request has {len(body)} bytes; the limit is 32 MiB")
        self.method = method
        self.target = "/v1/" + "/".join(map(_segment, segments))
        self.parameters: dict[str, object] = {}
        self._body = body
        self.size = len(body)
        self._headers = b"Idempotency-Key: %b\r\n" % _new_key() if once else b""
        # How long the server is asked to hold the request.
        self.held_for = 0.0
        # Whether it is a part of waiting for work, which outlasts a longer outage.
        self.is_patient = False
        self.deadline = math.inf
        # Before a repeat, this is asked. If the test passes on its answer, that stands for the request's.
        self.look: tuple[Request, Callable[[bytes], bool]] | None = None

    @classmethod
    def at(cls, path: str) -> Request:
        request = cls("GET")
        request.target = path
        return request

    def query(self, **parameters: object) -> Request:
        """A list repeats its parameter."""
        self.parameters.update((name, value) for name, value in parameters.items() if value is not None)
        return self

    def traced(self, traceparent: str | None) -> Request:
        if traceparent is not None:
            self._headers += b"traceparent: %b\r\n" % traceparent.encode()
        return self

    def message(self, server: Server, authorization: bytes) -> bytes:
        target = self.target
        if self.parameters:
            target += "?" + "&".join(
                f"{name}={_value(value)}"
                for name, given in self.parameters.items()
                for value in (given if isinstance(given, list) else [given])
            )
        start = b"%b %b%b HTTP/1.1\r\nHost: %b\r\nUser-Agent: leasehold-python\r\n%b" % (
            self.method.encode(),
            server.prefix,
            target.encode(),
            server.authority,
            authorization,
        )
        if self.method == "GET":
            return start + b"\r\n"
        rest = b"Content-Type: application/json\r\nContent-Length: %d\r\n\r\n" % len(self._body)
        return b"".join((start, self._headers, rest, self._body))


def _segment(text: str) -> str:
    if not isinstance(text, str) or not text:
        raise ValueError(f"an id or a name is a string that is not empty, and {text!r} is not")
    return quote(text, safe="").replace(".", "%2E")


def _value(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else quote(str(value), safe="")


def _new_key() -> bytes:
    """Later ones sort after earlier ones, so that storing them appends."""
    return b"%012x%b" % (time.time_ns() // 1_000_000, os.urandom(10).hex().encode())
