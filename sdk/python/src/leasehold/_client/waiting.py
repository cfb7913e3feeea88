"""The two ways to wait, by blocking or on an event loop. All else in the client is the same for both."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import select
import socket
import sys
import threading
import time
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from .._blocking import finish

T = TypeVar("T")

# Together these keep a program that gathers thousands of calls well within its limit of open files.
_REQUESTS_AT_ONCE = 32
_LONG_POLLS_AT_ONCE = 256
_LANES = 16
# A cancel reaches a thread only when it is back in Python.
_LONGEST_BLOCK = 0.1


def is_ready(sock: socket.socket, writing: bool, seconds: float) -> bool:
    if not hasattr(select, "poll"):
        return any(select.select([] if writing else [sock], [sock] if writing else [], [], seconds))
    poller = select.poll()
    poller.register(sock, select.POLLOUT if writing else select.POLLIN)
    return bool(poller.poll(seconds * 1000))


def unsent_bytes(sock: socket.socket) -> int:
    """How much of what was written the peer has yet to acknowledge, or 0 where the system does not say."""
    if sys.platform == "linux":
        import fcntl
        import termios

        with contextlib.suppress(OSError):
            return int.from_bytes(fcntl.ioctl(sock, termios.TIOCOUTQ, bytes(4)), sys.byteorder)
    return 0


class Blocking:
    """Its coroutines never yield."""

    async def until_ready(self, sock: socket.socket, writing: bool, seconds: float) -> bool:
        end = time.monotonic() + seconds
        while not is_ready(sock, writing, min(seconds, _LONGEST_BLOCK)):
            seconds = end - time.monotonic()
            if seconds <= 0:
                return False
        return True

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)  # noqa: ASYNC251

    async def call(self, function: Callable[[], T]) -> T:
        return function()

    async def map(self, fetch: Callable[[str], Coroutine[Any, Any, T]], ids: list[str]) -> list[T]:
        """Several at once, so that a distant server's round trips do not add up."""
        with concurrent.futures.ThreadPoolExecutor(_LANES) as pool:
            return list(pool.map(lambda id: finish(fetch(id)), ids))

    def turn(self, is_long_poll: bool) -> contextlib.AbstractAsyncContextManager[object]:
        return contextlib.nullcontext()

    def may_long_poll(self) -> bool:
        return True


class _Turns:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.requests = asyncio.Semaphore(_REQUESTS_AT_ONCE)
        self.long_polls = asyncio.Semaphore(_LONG_POLLS_AT_ONCE)


class OnLoop:
    """It binds no socket to a loop, so that a client outlives `asyncio.run` and serves several threads."""

    def __init__(self) -> None:
        self._local = threading.local()

    async def until_ready(self, sock: socket.socket, writing: bool, seconds: float) -> bool:
        loop, descriptor = asyncio.get_running_loop(), sock.fileno()
        ready: asyncio.Future[bool] = loop.create_future()
        try:
            (loop.add_writer if writing else loop.add_reader)(descriptor, _settle, ready, True)
        except NotImplementedError:
            # The default loop on Windows watches no sockets.
            return await self.call(lambda: is_ready(sock, writing, seconds))
        timer = loop.call_later(seconds, _settle, ready, False)
        try:
            return await ready
        finally:
            timer.cancel()
            (loop.remove_writer if writing else loop.remove_reader)(descriptor)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def call(self, function: Callable[[], T]) -> T:
        """Not in the loop's executor, which the program may have filled, and which holds up its exit."""
        result: concurrent.futures.Future[T] = concurrent.futures.Future()

        def work() -> None:
            if result.set_running_or_notify_cancel():
                try:
                    result.set_result(function())
                except Exception as error:  # noqa: BLE001
                    result.set_exception(error)

        threading.Thread(target=work, name="leasehold-connect", daemon=True).start()
        return await asyncio.wrap_future(result)

    async def map(self, fetch: Callable[[str], Coroutine[Any, Any, T]], ids: list[str]) -> list[T]:
        results: list[T] = []
        for start in range(0, len(ids), _LANES):
            results += await asyncio.gather(*map(fetch, ids[start : start + _LANES]))
        return results

    def turn(self, is_long_poll: bool) -> contextlib.AbstractAsyncContextManager[object]:
        return self._turns().long_polls if is_long_poll else self._turns().requests

    def may_long_poll(self) -> bool:
        return not self._turns().long_polls.locked()

    def _turns(self) -> _Turns:
        loop = asyncio.get_running_loop()
        turns: _Turns | None = getattr(self._local, "turns", None)
        if turns is None or turns.loop is not loop:
            turns = self._local.turns = _Turns(loop)
        return turns


def _settle(future: asyncio.Future[bool], value: bool) -> None:
    if not future.done():
        future.set_result(value)


Waiting = Blocking | OnLoop
