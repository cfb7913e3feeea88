"""The verbs for handlers that block."""

from __future__ import annotations

import inspect
import threading
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, overload

from ._attempt import Attempt
from ._blocking import blocking, finish
from ._context import NO_DEFAULT, Child, Context, Facts
from ._durations import Duration
from ._spec import TaskSpec

if TYPE_CHECKING:
    from ._task import Task

P = ParamSpec("P")
T = TypeVar("T")
D = TypeVar("D")


class _BlockingContext(Context):
    async def _call(self, number: int, verb: bytes) -> bytes | bytearray:
        return self._attempt.call_blocking(number, verb)

    def _runner(self) -> threading.Thread:
        return threading.current_thread()

    async def _work(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        if inspect.iscoroutine(result):
            result.close()
            raise TypeError("a `def` handler cannot have an `async` step: make the handler `async def`")
        return result


class SyncContext(Facts):
    """The first parameter of a `def` handler. It has the verbs of `Context`, and any thread may call them."""

    def __init__(self, attempt: Attempt) -> None:
        super().__init__(attempt)
        self._twin = _BlockingContext(attempt)

    save = blocking(Context.save)
    sleep = blocking(Context.sleep)
    receive_any = blocking(Context.receive_any)
    progress = blocking(Context.progress)
    emit = blocking(Context.emit)
    sync = blocking(Context.sync)

    def step(self, name: str, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Gives what is saved under the name, or else calls the function and saves its result."""
        return finish(self._twin.step(name, function, *args, **kwargs))

    @overload
    def load(self, name: str, returns: type[T]) -> T | None: ...
    @overload
    def load(self, name: str, returns: type[T], *, default: D) -> T | D: ...
    @overload
    def load(self, name: str, returns: Any = Any, *, default: object = None) -> Any: ...
    def load(self, name: str, returns: Any = Any, *, default: object = None) -> Any:
        """Gives what `save` has stored, as the type `returns`, or else `default`."""
        return finish(self._twin.load(name, returns, default=default))

    @overload
    def receive(
        self, name: str, returns: type[T], *, topic: str | None = None, timeout: Duration | None = None
    ) -> T: ...
    @overload
    def receive(
        self,
        name: str,
        returns: type[T],
        *,
        topic: str | None = None,
        timeout: Duration | None = None,
        default: D,
    ) -> T | D: ...
    @overload
    def receive(
        self,
        name: str,
        returns: Any = Any,
        *,
        topic: str | None = None,
        timeout: Duration | None = None,
        default: object = ...,
    ) -> Any: ...
    def receive(
        self,
        name: str,
        returns: Any = Any,
        *,
        topic: str | None = None,
        timeout: Duration | None = None,
        default: object = NO_DEFAULT,
    ) -> Any:
        """Takes the oldest message of the topic, as `Context.receive` does."""
        return finish(self._twin.receive(name, returns, topic=topic, timeout=timeout, default=default))

    @overload
    def spawn(self, name: str, task: Task[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Child[T]: ...
    @overload
    def spawn(self, name: str, task: TaskSpec[T], /) -> Child[T]: ...
    def spawn(self, name: str, task: Any, /, *args: Any, **kwargs: Any) -> Child[Any]:
        """Submits a child, once for the name."""
        return finish(self._twin.spawn(name, task, *args, **kwargs))

    def join(self, children: Iterable[Child[T]]) -> list[T]:
        """Gives the children's results once all are final. Raises `ChildFailed` if one did not succeed."""
        return finish(self._twin.join(children))
