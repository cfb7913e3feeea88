"""The loop's default executor, which runs `asyncio.to_thread` and the steps that are not `async`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from .._attempt import current
from .._errors import Cancelled
from .attempt import HostedAttempt
from .threads import Pool, Work

_MOST_THREADS = 512


class _Call(Future[Any]):
    """Cancelling it interrupts its thread, and its attempt has not stopped until that has."""

    def __init__(self, function: Callable[[], Any]) -> None:
        super().__init__()
        self._attempt = current.get()
        self.work = Work(function, self._finish)
        self.set_running_or_notify_cancel()
        if self._attempt is not None and self._attempt.offspring is not None:
            self._attempt.offspring.add(self)

    def cancel(self) -> bool:
        attempt = self._attempt
        if isinstance(attempt, HostedAttempt) and not self.done():
            attempt.abandoned.append(self)
            self.work.interrupt(Cancelled)
        return False

    def _finish(self, result: Any, error: BaseException | None) -> None:
        if error is None:
            self.set_result(result)
        elif isinstance(error, StopIteration):
            # An asyncio future refuses this, and would never be done.
            replacement = RuntimeError("the function raised StopIteration")
            replacement.__cause__ = error
            self.set_exception(replacement)
        else:
            self.set_exception(error)


class Executor(ThreadPoolExecutor):
    """A loop accepts only this base class, whose own threads are never started."""

    def __init__(self) -> None:
        super().__init__(1)
        self._pool = Pool(_MOST_THREADS)

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        call = _Call(functools.partial(fn, *args, **kwargs))
        self._pool.submit(call.work)
        return call
