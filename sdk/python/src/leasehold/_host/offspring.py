"""The asyncio tasks and the calls in threads that an `exclusive` attempt has started."""

from __future__ import annotations

import asyncio
import concurrent.futures
from typing import Any

from .._attempt import Attempt, current


class Offspring:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._running: set[asyncio.Future[Any] | concurrent.futures.Future[Any]] = set()
        self._cancelled: set[object] = set()
        # Only now, so that a host with no exclusive tasks pays nothing.
        if not isinstance(factory := loop.get_task_factory(), _Factory):
            loop.set_task_factory(_Factory(factory))

    def add(self, work: asyncio.Future[Any] | concurrent.futures.Future[Any]) -> None:
        self._running.add(work)
        work.add_done_callback(self._running.discard)

    def wind_down(self) -> bool:
        """Cancels what is due, and says whether all have ended.

        Those that are cleaning up after a cancel go first, since they may be waiting for some of the others.
        """
        running = self._running.copy()
        if not any(work in self._cancelled or is_cancelling(work) for work in running):
            self._cancelled = set(running)
            for work in running:
                work.cancel()
        return not running


def is_cancelling(work: object) -> bool:
    """Before Python 3.11, only the tasks that are made here can tell."""
    return bool(getattr(work, "cancelling", int)() or getattr(work, "was_cancelled", False))


class _Task(asyncio.Task[Any]):
    attempt: Attempt | None = None
    was_cancelled = False

    def cancel(self, msg: Any = None) -> bool:
        # An earlier cancel may be that of a timeout, after which the task goes on.
        if (attempt := self.attempt) is not None and (attempt.is_closing or attempt.stop_cause is not None):
            self.was_cancelled = True
        return super().cancel(msg)


class _Factory:
    """Makes tasks as the app's own factory would, and tells the attempt to which each belongs."""

    def __init__(self, inner: Any) -> None:
        self._inner = inner

    def __call__(
        self, loop: asyncio.AbstractEventLoop, coroutine: Any, /, **options: Any
    ) -> asyncio.Task[Any]:
        context = options.get("context")
        attempt = current.get() if context is None else context.get(current)
        offspring = attempt.offspring if attempt is not None else None
        task: asyncio.Task[Any]
        if context is None:
            # uvloop passes it even to a Python that has no such option.
            options.pop("context", None)
        if self._inner is not None:
            task = self._inner(loop, coroutine, **options)
        elif offspring is None or hasattr(asyncio.Task, "cancelling"):
            task = asyncio.Task(coroutine, loop=loop, **options)
        else:
            task = _Task(coroutine, loop=loop, **options)
            task.attempt = attempt
        if offspring is not None:
            offspring.add(task)
        return task
