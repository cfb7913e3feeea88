"""One attempt in a host: its handler, its open calls and its log."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import inspect
import itertools
import math
import queue
import re
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any

from .. import _tracing
from .._attempt import Attempt, current
from .._handler import Handler
from .._values.text import loads
from . import endings
from .channel import WRITING, Channel
from .offspring import Offspring, is_cancelling
from .threads import Pool, Work

_LOG_BUFFER_BYTES = 8 << 10
_LOG_FRAME_BYTES = 256 << 10
# When a handler fails, its other steps have this long to end and be saved, so that no retry pays again.
_STEPS_GRACE = 30.0
_POLL_SECONDS = 0.005
_EXCLUSIVE = re.compile(rb'"exclusive"\s*:\s*true')
_TRACED = re.compile(rb'"traceparent"\s*:\s*"')


class HostedAttempt(Attempt):
    _task: asyncio.Task[None] | None = None
    _work: Work | None = None
    _secrets: Mapping[str, str] | None = None
    _has_begun = False
    _has_ended = False

    def __init__(
        self,
        channel: Channel,
        attempts: dict[int, HostedAttempt],
        number: int,
        handler: Handler,
        body: bytearray,
        is_timed: bool = False,
    ) -> None:
        self._channel = channel
        self._attempts = attempts
        self._number = number
        self._handler = handler
        self._body = body
        self._is_timed = is_timed
        self._log = bytearray()
        self._numbers = itertools.count(1)
        # Who waits for each open call. A thread's queue gets `None` if the attempt is to stop.
        self._calls: dict[int, asyncio.Future[bytearray] | queue.SimpleQueue[bytearray | None]] = {}
        self.steps = {}
        # Calls in threads that have been interrupted, and may still be running.
        self.abandoned: list[concurrent.futures.Future[Any]] = []

    def start(self, loop: asyncio.AbstractEventLoop, pool: Pool) -> None:
        self._attempts[self._number] = self
        self.traceparent = self._find_traceparent()
        if self.traceparent is None:
            self._launch(loop, pool)
            return
        # The task or the thread takes a copy of the context, which is the attempt's alone.
        with _tracing.within(self.traceparent):
            self._launch(loop, pool)

    def _launch(self, loop: asyncio.AbstractEventLoop, pool: Pool) -> None:
        if self._handler.is_async:
            if self._is_exclusive():
                self.offspring = Offspring(loop)
            self._task = loop.create_task(self._run_async())
        else:
            self._work = Work(self._run_blocking, self._end_blocking)
            pool.submit(self._work)

    def stop(self, cause: str) -> None:
        self._channel.send_now(b'{"type":"stopping","attempt":%d}\n' % self._number)
        if self.stop_cause is not None:
            return
        self.stop_cause = cause
        # A task that is cancelled before it has begun runs none of its code, and so would never report.
        if (task := self._task) is not None and self._has_begun:
            task.cancel()
        # Listed first, since a thread may answer its interruption at once with a save, which must go through.
        waiters = list(self._calls.values())
        if (work := self._work) is not None:
            work.interrupt(self.interruption())
        for waiter in waiters:
            if isinstance(waiter, queue.SimpleQueue):
                waiter.put(None)
            elif cause != "stopped":
                waiter.cancel()

    def reply(self, number: int, body: bytearray) -> None:
        waiter = self._calls.get(number)
        if isinstance(waiter, queue.SimpleQueue):
            waiter.put(body)
        elif waiter is not None and not waiter.done():
            waiter.set_result(body)

    def describe(self) -> dict[str, Any]:
        description: dict[str, Any] = loads(self._body[: self._body.index(10)])
        self._secrets = description.pop("secrets", {})
        return description

    def secrets(self) -> Mapping[str, str]:
        if self._secrets is None:
            self.describe()
        return self._secrets or {}

    def _is_exclusive(self) -> bool:
        """The search spares most attempts the parsing. What it finds may be in a user's value."""
        if not _EXCLUSIVE.search(self._body, 0, self._body.index(10)):
            return False
        try:
            return bool(self.describe()["exclusive"])
        except (ValueError, RecursionError):
            return True

    def _find_traceparent(self) -> str | None:
        """It searches first, as `_is_exclusive` does."""
        if not _TRACED.search(self._body, 0, self._body.index(10)):
            return None
        try:
            return self.describe().get("traceparent")
        except (ValueError, RecursionError):
            return None

    def next_call(self) -> int:
        return next(self._numbers)

    async def call(self, number: int, verb: bytes) -> bytearray:
        loop = asyncio.get_running_loop()
        frame = self._call_frame(number, verb)
        if self._task is None or loop is not self._task.get_loop():
            raise RuntimeError("use the context on the handler's own event loop")
        waiter: asyncio.Future[bytearray] = loop.create_future()
        self._calls[number] = waiter
        self._channel.send(frame)
        try:
            return await waiter
        except asyncio.CancelledError:
            if self.stop_cause is not None:
                raise self.interruption() from None
            # The result of a step that has run is worth saving, even if nobody waits for it.
            if not verb.startswith(b'{"finish"'):
                self.withdraw(number)
            raise
        finally:
            del self._calls[number]

    def call_blocking(self, number: int, verb: bytes) -> bytearray:
        waiter: queue.SimpleQueue[bytearray | None] = queue.SimpleQueue()
        # It is listed before the check for a stop, so that one which comes in between wakes it.
        self._calls[number] = waiter
        try:
            self._channel.send_now(self._call_frame(number, verb))
            reply = waiter.get()
        finally:
            del self._calls[number]
        if reply is None:
            raise self.interruption()
        return reply

    def _call_frame(self, number: int, verb: bytes) -> bytes:
        if not self._channel.is_open:
            raise RuntimeError("a forked process cannot use the context: return the value to the handler")
        if self._has_ended or self.stop_cause not in (None, "stopped"):
            raise self.interruption()
        return b'{"type":"call","attempt":%d,"call":%d}\n%b' % (self._number, number, verb)

    def withdraw(self, number: int) -> None:
        if self._channel.is_open:
            self._channel.send_now(b'{"type":"withdraw","attempt":%d,"call":%d}\n' % (self._number, number))

    def write_log(self, data: bytes, flush: bool) -> bool:
        """A whole line leaves at once, so that it is there even if the handler then blocks or crashes."""
        if self._has_ended or not self._channel.is_open:
            return False
        with WRITING:
            self._log += data
            if flush or b"\n" in data or len(self._log) > _LOG_BUFFER_BYTES:
                text, self._log = self._log, bytearray()
                for start in range(0, len(text), _LOG_FRAME_BYTES):
                    piece = bytes(text[start : start + _LOG_FRAME_BYTES])
                    self._channel.send_now(b'{"type":"log","attempt":%d}\n%b' % (self._number, piece))
        return True

    def _call_handler(self) -> Any:
        current.set(self)
        if self.stop_cause is not None:
            raise self.interruption()
        return self._handler.call(self, self._body[self._body.index(10) + 1 :])

    def _run_blocking(self) -> bytes:
        result = self._call_handler()
        if result is not None and inspect.iscoroutine(result):
            result.close()
            raise TypeError("the handler returned a coroutine: make it `async def`, and await that")
        return self._handler.dump_output(result)

    def _end_blocking(self, output: bytes, error: BaseException | None) -> None:
        """Steps in the handler's other threads cannot be cancelled, so they are only waited for."""
        self.is_closing = True
        if self.steps and (error is not None or self.stop_cause is not None):
            end = math.inf if self._is_exclusive() else time.monotonic() + _STEPS_GRACE
            # An interruption may have kept a step of this thread from taking itself off the list.
            here = {threading.current_thread()}
            while set(self.steps.copy().values()) - here and (self.stop_cause or time.monotonic() < end):
                time.sleep(_POLL_SECONDS)
        self._end(output, error)

    async def _run_async(self) -> None:
        self._has_begun = True
        output, error = b"", None
        try:
            output = self._handler.dump_output(await self._call_handler())
        except BaseException as raised:  # noqa: BLE001
            error = raised
        self.is_closing = True
        if self.steps or self._calls or self.abandoned or self.stop_cause is not None:
            await self._wind_down(has_failed=error is not None)
        if self.offspring is not None and (error is not None or self.stop_cause is not None):
            # Another attempt may follow, and nothing of this one may overlap it.
            await _until(self.offspring.wind_down)
        self._end(output, error)

    async def _wind_down(self, has_failed: bool) -> None:
        """Ends what the handler has left running, as a `gather` does when one of its parts raises."""
        if has_failed:
            end = time.monotonic() + _STEPS_GRACE
            await _until(lambda: not self.steps or self.stop_cause is not None or time.monotonic() > end)
        for task in set(self.steps.values()):
            # One that is cleaning up after a cancel is not interrupted again, where Python can tell.
            if isinstance(task, asyncio.Task) and not is_cancelling(task):
                task.cancel()
        await _until(lambda: not self.steps)
        # Until a stopped attempt's threads have ended, the worker must count it as running, and may kill it.
        await _until(lambda: self.stop_cause is None or all(call.done() for call in self.abandoned))

    def _end(self, output: bytes, error: BaseException | None) -> None:
        self.is_closing = True
        if self.stop_cause is not None:
            frame = b'{"type":"stopped","attempt":%d}\n' % self._number
            if isinstance(error, Exception):
                self.write_log(endings.trace(error), True)
        elif error is None:
            frame = b'{"type":"succeeded","attempt":%d}\n%b' % (self._number, output)
        elif (postponement := endings.postponed(self._number, error)) is not None:
            frame = postponement
        else:
            self.write_log(endings.trace(error), True)
            frame = endings.failed(self._number, error)
        if self._log:
            self.write_log(b"", True)
        self._has_ended = True
        self._task = self._work = self.offspring = None
        # What waits for the end of the loop's turn is held up by a handler that blocks.
        (self._channel.send_now if self._is_timed else self._channel.send)(frame)
        del self._attempts[self._number]
        if self._calls:
            for waiter in list(self._calls.values()):
                if isinstance(waiter, queue.SimpleQueue):
                    waiter.put(None)
                else:
                    waiter.cancel()


async def _until(holds: Callable[[], bool]) -> None:
    """It yields at least once, since a cancel takes a turn of the loop to reach a thread."""
    pause = 0.0
    while True:
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.sleep(pause)
        if holds():
            return
        pause = _POLL_SECONDS
