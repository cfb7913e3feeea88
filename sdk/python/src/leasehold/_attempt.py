"""What a context needs of whatever runs its attempt: a host, or a test."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from ._errors import Cancelled, Suspended

if TYPE_CHECKING:
    from ._host.offspring import Offspring

# The attempt to which the running code belongs, and the one in whose step it is.
current: ContextVar[Attempt | None] = ContextVar("leasehold_attempt", default=None)
stepping: ContextVar[Attempt | None] = ContextVar("leasehold_step", default=None)


class Attempt:
    # Why it has been told to stop, if it has.
    stop_cause: str | None = None
    # Whether its handler has returned or raised.
    is_closing = False
    # What it has started, if it is an `exclusive` attempt of an `async` handler.
    offspring: Offspring | None = None
    # Its W3C trace context, if its task is in a trace.
    traceparent: str | None = None
    # The steps under way, by their calls, each with the task or the thread that runs it.
    steps: dict[int, asyncio.Task[Any] | threading.Thread | None]

    def describe(self) -> dict[str, Any]:
        raise NotImplementedError

    def secrets(self) -> Mapping[str, str]:
        """Those that its task has asked for. They are no part of what `describe` gives."""
        raise NotImplementedError

    def next_call(self) -> int:
        raise NotImplementedError

    async def call(self, number: int, verb: bytes) -> bytes | bytearray:
        """Sends a verb of the host protocol, and gives the reply."""
        raise NotImplementedError

    def call_blocking(self, number: int, verb: bytes) -> bytes | bytearray:
        raise NotImplementedError

    def withdraw(self, number: int) -> None:
        raise NotImplementedError

    def write_log(self, data: bytes, flush: bool) -> bool:
        """Says whether the attempt has taken it."""
        return False

    def interruption(self) -> type[BaseException]:
        return Cancelled if self.stop_cause in (None, "stopped") else Suspended
