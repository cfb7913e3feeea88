"""Threads for code that blocks, and the way in which a cancel reaches them.

Python can raise an exception in another thread, which arrives at that thread's next bytecode. So it does not
break into a call to C, such as a read from a socket. Only `time.sleep` is replaced here by one that wakes.
"""

from __future__ import annotations

import collections
import contextvars
import ctypes
import logging
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from .channel import WRITING

_IDLE_SECONDS = 60
_RETRY_SECONDS = 0.001
# An exception in one of these would leave a lock of `logging` held for good.
_LOCKING = frozenset({"acquire", "release", "_acquireLock", "_releaseLock"})

_entering_or_leaving = threading.Lock()
_local = threading.local()
_real_sleep = time.sleep


class Work:
    """One call in a thread. `done` gets its result or its error there, once no interruption can arrive."""

    def __init__(
        self, function: Callable[[], Any], done: Callable[[Any, BaseException | None], None]
    ) -> None:
        self._function = function
        self._done = done
        self._context = contextvars.copy_context()
        self._thread: int | None = None
        self._interruption: type[BaseException] | None = None
        self._alarm: threading.Lock | None = None

    def run(self) -> None:
        result, error = None, None
        try:
            try:
                _local.work = self
                with _entering_or_leaving:
                    self._thread = threading.get_ident()
                    interruption = self._interruption
                if interruption is not None:
                    raise interruption
                result = self._context.run(self._function)
            finally:
                with _entering_or_leaving:
                    self._thread = None
                _let_interruption_arrive()
        except BaseException as raised:  # noqa: BLE001
            error = raised
        _local.work = None
        self._done(result, error)

    def interrupt(self, interruption: type[BaseException]) -> None:
        """Only the first counts, so that the handler's own cleaning up is left in peace."""
        with WRITING, _entering_or_leaving:
            if self._interruption is not None:
                return
            if self._thread is not None and _is_locking(self._thread):
                threading.Timer(_RETRY_SECONDS, self.interrupt, [interruption]).start()
                return
            self._interruption = interruption
            if self._thread is not None:
                ctypes.pythonapi.PyThreadState_SetAsyncExc(
                    ctypes.c_ulong(self._thread), ctypes.py_object(interruption)
                )
            if self._alarm is not None:
                self._alarm.release()

    def sleep(self, seconds: float) -> None:
        alarm = threading.Lock()
        alarm.acquire()
        self._alarm = alarm
        alarm.acquire(timeout=seconds)


def _let_interruption_arrive() -> None:
    """One that is pending is raised on entering a function."""


def _is_locking(thread: int) -> bool:
    frame = sys._current_frames().get(thread)
    return frame is not None and frame.f_globals is vars(logging) and frame.f_code.co_name in _LOCKING


class _Sleep:
    """An object, so that like the built-in function it does not become a method in a class."""

    __name__ = "sleep"

    def __call__(self, seconds: float, /) -> None:
        work: Work | None = getattr(_local, "work", None)
        if work is None or not isinstance(seconds, int | float) or not seconds > 0:
            _real_sleep(seconds)
        else:
            work.sleep(seconds)

    def __reduce__(self) -> str:
        return "sleep"


def make_sleep_interruptible() -> None:
    sleep = _Sleep()
    sleep.__module__ = "time"
    time.sleep = sleep  # type: ignore[assignment]


class Pool:
    """Threads that are woken one at a time, each by the last as that takes its work.

    Work that blocks thus gets a thread at once, while a burst of short work is run by the thread that is
    awake, without a switch for each piece.
    """

    def __init__(self, most: float) -> None:
        self._most = most
        self._lock = threading.Lock()
        self._queue: collections.deque[Work] = collections.deque()
        self._sleepers: list[threading.Lock] = []
        self._count = 0
        self._is_one_waking = False

    def submit(self, work: Work) -> None:
        with self._lock:
            self._queue.append(work)
            if not self._is_one_waking:
                self._wake_one()

    def _wake_one(self) -> None:
        if self._sleepers:
            self._sleepers.pop().release()
        elif self._count < self._most:
            thread = threading.Thread(target=self._serve, name="leasehold-handler", daemon=True)
            try:
                contextvars.Context().run(thread.start)
            except RuntimeError:
                # The system allows no more threads, so the work waits for one of those that there are.
                if self._count == 0:
                    raise
                return
            self._count += 1
        else:
            return
        self._is_one_waking = True

    def _serve(self) -> None:
        bell, was_woken = threading.Lock(), True
        bell.acquire()
        while True:
            with self._lock:
                if was_woken:
                    self._is_one_waking = False
                work = self._queue.popleft() if self._queue else None
                if work is None:
                    self._sleepers.append(bell)
                elif self._queue and not self._is_one_waking:
                    self._wake_one()
            was_woken = work is None
            if work is not None:
                work.run()
            elif not bell.acquire(timeout=_IDLE_SECONDS):
                with self._lock:
                    if not bell.acquire(blocking=False):
                        self._sleepers.remove(bell)
                        self._count -= 1
                        return
