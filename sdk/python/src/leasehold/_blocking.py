"""Makes blocking code of `async` code, so that the SDK's logic is written once.

The logic awaits only an object that does its waiting for it. If that one blocks instead of yielding, the
whole coroutine runs to its end in a single `send`, and needs no event loop.
"""

import functools
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine, Iterator
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

P = ParamSpec("P")
T = TypeVar("T")


def finish(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return cast(T, stop.value)
    coroutine.close()
    raise AssertionError("blocking code has awaited the event loop")


def blocking(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Any, P], T]:
    """The blocking form of a method, for a class that keeps its `async` twin in `_twin`."""

    @functools.wraps(method)
    def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return finish(method(self._twin, *args, **kwargs))

    return call


def iterating(
    method: Callable[Concatenate[Any, P], AsyncIterator[T]],
) -> Callable[Concatenate[Any, P], Iterator[T]]:
    """As `blocking`, for a method that gives an asynchronous generator."""

    @functools.wraps(method)
    def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> Iterator[T]:
        items = cast(AsyncGenerator[T, None], method(self._twin, *args, **kwargs))
        try:
            while True:
                yield finish(items.__anext__())
        except StopAsyncIteration:
            return
        finally:
            finish(items.aclose())

    return call
