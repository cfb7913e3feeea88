"""A program's handlers, hooks and schedules, with the clients that submit to them."""

from __future__ import annotations

import os
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Protocol, TypeVar, overload

from ._client.client import Client
from ._client.sync import SyncClient
from ._context import Context
from ._durations import Duration
from ._handler import Handler
from ._local import LocalStore
from ._schedule import Schedule
from ._spec import Options, with_options
from ._sync_context import SyncContext
from ._task import Task

if TYPE_CHECKING:
    from typing_extensions import Unpack

P = ParamSpec("P")
R = TypeVar("R")
Hook = TypeVar("Hook", bound=Callable[[], object])


class _Decorator(Protocol):
    @overload
    def __call__(
        self, function: Callable[Concatenate[Context, P], Coroutine[Any, Any, R]], /
    ) -> Task[P, R]: ...
    @overload
    def __call__(self, function: Callable[Concatenate[SyncContext, P], R], /) -> Task[P, R]: ...
    @overload
    def __call__(self, function: Callable[P, Coroutine[Any, Any, R]], /) -> Task[P, R]: ...
    @overload
    def __call__(self, function: Callable[P, R], /) -> Task[P, R]: ...


class App:
    """A set of handlers. Its settings are those of `Client`, and are read at the first request.

    With no server named or listening, that request starts a local store with a worker for these handlers.
    """

    def __init__(
        self,
        server: str | None = None,
        *,
        token: str | None = None,
        token_file: str | os.PathLike[str] | None = None,
        tls_ca: str | os.PathLike[str] | None = None,
        proxy: str | None = None,
        retry_for: Duration | None = None,
    ) -> None:
        self._tasks: dict[str, Task[..., Any]] = {}
        self._schedules: dict[str, Schedule] = {}
        self._startup: list[Callable[[], object]] = []
        self._shutdown: list[Callable[[], object]] = []
        self.client = Client(
            server, token=token, token_file=token_file, tls_ca=tls_ca, proxy=proxy, retry_for=retry_for
        )
        self.client._session.link.start_local = LocalStore(self).ensure
        self.sync_client = SyncClient._beside(self.client)

    @overload
    def task(self, function: Callable[Concatenate[Context, P], Coroutine[Any, Any, R]], /) -> Task[P, R]: ...
    @overload
    def task(self, function: Callable[Concatenate[SyncContext, P], R], /) -> Task[P, R]: ...
    @overload
    def task(self, function: Callable[P, Coroutine[Any, Any, R]], /) -> Task[P, R]: ...
    @overload
    def task(self, function: Callable[P, R], /) -> Task[P, R]: ...
    @overload
    def task(self, /, *, kind: str | None = None, **options: Unpack[Options]) -> _Decorator: ...
    def task(self, function: Any = None, /, *, kind: str | None = None, **options: Unpack[Options]) -> Any:
        """Makes a function a handler. Its kind is its name, unless `kind` gives another."""

        def register(function: Callable[..., Any]) -> Task[..., Any]:
            if not callable(function):
                raise TypeError(f"{function!r} is no function: to name the kind, write `@app.task(kind=...)`")
            name = kind or function.__name__
            earlier = self._tasks.get(name)
            # A module that is reloaded defines its handlers again.
            if earlier is not None and _place(earlier._handler.function) != _place(function):
                place = _place(earlier._handler.function)
                raise ValueError(f"the kind {name!r} is taken by {place}: give one of the two a `kind=`")
            task: Task[..., Any] = Task(self, Handler(function, name), with_options({"kind": name}, options))
            self._tasks[name] = task
            return task

        return register if function is None else register(function)

    def on_startup(self, hook: Hook) -> Hook:
        """Has each of a worker's processes call this before it takes tasks. It may be `async`."""
        self._startup.append(hook)
        return hook

    def on_shutdown(self, hook: Hook) -> Hook:
        """Has each of a worker's processes call this after its last task, later hooks first."""
        self._shutdown.append(hook)
        return hook

    def schedule(self, name: str, schedule: Schedule) -> None:
        """Declares a schedule, which a worker adds or updates when it starts."""
        if not isinstance(schedule, Schedule):
            raise TypeError(f"expected a Schedule, as in `Schedule(task.spec(), cron=...)`, got {schedule!r}")
        if name in self._schedules and self._schedules[name] != schedule:
            raise ValueError(f"there is already another schedule named {name!r}")
        self._schedules[name] = schedule


def _place(function: object) -> str:
    return f"{function.__module__}.{getattr(function, '__qualname__', function)}"
