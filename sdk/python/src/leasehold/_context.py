"""The verbs by which a handler keeps its progress."""

from __future__ import annotations

import asyncio
import inspect
import os
import threading
from collections.abc import Awaitable, Callable, Iterable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar, overload

from . import _tracing
from ._attempt import Attempt, current, stepping
from ._durations import Duration, milliseconds
from ._errors import BadValue, Error, ReceiveTimeout, refusal
from ._spec import TaskSpec
from ._values.codec import Codec, unfit
from ._values.compile import codec_for
from ._values.functions import is_async, step_codec
from ._values.text import dumps, loads
from ._values.untyped import ANY
from .records import Assignment

if TYPE_CHECKING:
    from ._task import Task

P = ParamSpec("P")
T = TypeVar("T")
D = TypeVar("D")
R_co = TypeVar("R_co", covariant=True)

NO_DEFAULT: Any = object()
_LASTING = frozenset({"invalid", "conflict", "too_large", "forbidden", "not_found", "child_failed"})
_STALE = ". Make the type accept it, use another name, or drop it with `leasehold retry --forget NAME`"


class Child(Generic[R_co]):
    """A task that `spawn` has submitted, to be given to `join`."""

    def __init__(self, id: str, output: Codec) -> None:
        self.id = id
        self._output = output

    def __repr__(self) -> str:
        return f"<Child {self.id}>"


class Facts:
    """What both kinds of context can tell without waiting."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt

    @cached_property
    def task(self) -> Assignment:
        """The task's id, its attempt's number, and what it was submitted with."""
        fields = {name: value for name, value in self._attempt.describe().items() if value is not None}
        assignment: Assignment = codec_for(Assignment).restore(fields, "the task")
        return assignment

    @property
    def files(self) -> Path:
        """The attempt's fresh folder. What `keep` names is stored from there. The process does not run in it."""
        if self.task.files is None:
            raise Error("the task has no folder: give it `files` or `keep`, or a need that has `keep`")
        return Path(self.task.files)

    def secret(self, name: str) -> str:
        """The value of one of the task's `secrets`. The worker masks it in logs, errors and progress."""
        # No variable holds the values, since error reporters show the variables of each frame.
        if name in self._attempt.secrets():
            return self._attempt.secrets()[name]
        refused = refusal("invalid", f"the task has not asked for the secret {name!r}: add it to `secrets`")
        refused._is_lasting = True
        raise refused

    @property
    def stopping(self) -> bool:
        """Whether the attempt has been told to stop."""
        return self._attempt.stop_cause is not None


class Context(Facts):
    """The first parameter of an `async def` handler.

    An attempt always starts from the top, and finds by name what earlier attempts have saved.
    """

    @overload
    async def step(
        self, name: str, function: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> T: ...
    @overload
    async def step(self, name: str, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T: ...
    async def step(self, name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Gives what is saved under the name, or else calls the function and saves its result.

        The result has the function's return type. A function that is not `async` runs in a thread.
        """
        attempt, codec = self._attempt, _result_codec(name, function)
        is_inner = stepping.get() is attempt
        self._check_may_begin()
        number = attempt.next_call()
        attempt.steps[number] = self._runner()
        # A thread of the user's own lacks the first.
        tokens = current.set(attempt), stepping.set(attempt)
        try:
            begin = b'{"step":{"name":%b,"inner":%b}}' % (dumps(name), b"true" if is_inner else b"false")
            reply = await self._ask(begin, f"step {name!r}", number)
            if reply != "run":
                return codec.restore(reply["value"], f"the saved result of step {name!r}", remedy=_STALE)
            subject = f"the result of step {name!r}"
            with _tracing.for_step(attempt.traceparent):
                stored = codec.dump(await self._work(function, args, kwargs), subject)
            # This attempt gets just what later ones will, and nothing is saved that they could not read.
            result = codec.load(stored, subject)
            await self._ask(b'{"finish":{"step":%d,"value":%b}}' % (number, stored), f"step {name!r}")
            return result
        except BaseException:
            attempt.withdraw(number)
            raise
        finally:
            del attempt.steps[number]
            current.reset(tokens[0])
            stepping.reset(tokens[1])

    async def save(
        self, name: str, value: object, *, files: str | Iterable[str | os.PathLike[str]] = ()
    ) -> None:
        """Stores a value that may be replaced, such as a checkpoint.

        `files` names paths and globs in `ctx.files` to copy with it. `load` puts them back.
        """
        stored = ANY.dump(value, f"the value of {name!r}")
        if paths := [os.fspath(path) for path in ([files] if isinstance(files, str | Path) else files)]:
            verb = b'{"save_files":{"name":%b,"value":%b,"files":%b}}' % (dumps(name), stored, dumps(paths))
        else:
            verb = b'{"save":{"name":%b,"value":%b}}' % (dumps(name), stored)
        await self._ask(verb, f"save {name!r}")

    @overload
    async def load(self, name: str, returns: type[T]) -> T | None: ...
    @overload
    async def load(self, name: str, returns: type[T], *, default: D) -> T | D: ...
    @overload
    async def load(self, name: str, returns: Any = Any, *, default: object = None) -> Any: ...
    async def load(self, name: str, returns: Any = Any, *, default: object = None) -> Any:
        """Gives what `save` has stored, as the type `returns`, or else `default`."""
        reply = await self._ask(dumps({"load_files": {"name": name}}), f"load {name!r}")
        if reply == "nothing":
            return default
        return codec_for(returns).restore(reply["value"], f"the saved value {name!r}", remedy=_STALE)

    async def sleep(self, name: str, duration: Duration) -> None:
        """Waits until that long after the first attempt came here. A long wait holds no slot."""
        await self._begin("sleep", name, duration_ms=milliseconds(duration))

    @overload
    async def receive(
        self, name: str, returns: type[T], *, topic: str | None = None, timeout: Duration | None = None
    ) -> T: ...
    @overload
    async def receive(
        self,
        name: str,
        returns: type[T],
        *,
        topic: str | None = None,
        timeout: Duration | None = None,
        default: D,
    ) -> T | D: ...
    @overload
    async def receive(
        self,
        name: str,
        returns: Any = Any,
        *,
        topic: str | None = None,
        timeout: Duration | None = None,
        default: object = ...,
    ) -> Any: ...
    async def receive(
        self,
        name: str,
        returns: Any = Any,
        *,
        topic: str | None = None,
        timeout: Duration | None = None,
        default: object = NO_DEFAULT,
    ) -> Any:
        """Takes the oldest message of the topic, which by default is `name`, as the type `returns`.

        If the time is up it gives `default`, or without one raises `ReceiveTimeout`. Either outcome is saved.
        """
        codec = codec_for(returns)
        message = await self.receive_any(name, [name if topic is None else topic], timeout=timeout)
        if message is not None:
            return codec.restore(message[1], f"the message {name!r}", remedy=_STALE)
        if default is NO_DEFAULT:
            raise ReceiveTimeout(f"no message came for {name!r} in time")
        return default

    async def receive_any(
        self, name: str, topics: Iterable[str], *, timeout: Duration | None = None
    ) -> tuple[str, Any] | None:
        """Takes the oldest message of several topics. Gives its topic and value, or `None` if time is up."""
        topics = [topics] if isinstance(topics, str) else list(topics)
        timeout_ms = None if timeout is None else milliseconds(timeout)
        reply = await self._begin("receive", name, topics=topics, timeout_ms=timeout_ms)
        return None if reply == "nothing" else (reply["message"]["topic"], reply["message"].get("value"))

    @overload
    async def spawn(self, name: str, task: Task[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Child[T]: ...
    @overload
    async def spawn(self, name: str, task: TaskSpec[T], /) -> Child[T]: ...
    async def spawn(self, name: str, task: Any, /, *args: Any, **kwargs: Any) -> Child[Any]:
        """Submits a child, once for the name."""
        if not isinstance(task, TaskSpec) and not hasattr(task, "spec"):
            raise TypeError(f"spawn {name!r} got {task!r}: give it a function that has `@app.task`")
        spec = task if isinstance(task, TaskSpec) else task.spec(*args, **kwargs)
        self._check_may_begin()
        reply = await self._ask(
            b'{"spawn":{"name":%b,"task":%b}}' % (dumps(name), spec._json), f"spawn {name!r}"
        )
        return Child(reply["child"], spec._output)

    async def join(self, children: Iterable[Child[T]]) -> list[T]:
        """Gives the children's results once all are final. Raises `ChildFailed` if one did not succeed."""
        children = list(children)
        self._check_may_begin()
        reply = await self._ask(dumps({"join": {"children": [child.id for child in children]}}), "join")
        return [
            child._output.restore(output, f"the result of child {child.id}")
            for child, output in zip(children, reply["outputs"], strict=True)
        ]

    async def progress(self, fraction: float, text: str = "") -> None:
        """Says how far the task is, from 0 to 1. It is shown, and not stored."""
        await self._ask(
            ANY.dump({"progress": {"fraction": fraction, "text": text}}, "the progress"), "progress"
        )

    async def emit(self, value: object) -> None:
        """Adds an event, for whoever follows `run.events()`."""
        await self._ask(b'{"emit":{"value":%b}}' % ANY.dump(value, "the event"), "emit")

    async def sync(self) -> None:
        """Waits until a server has committed all that the attempt has saved."""
        await self._ask(b'"sync"', "sync")

    def _check_may_begin(self) -> None:
        """An attempt that is ending may still save what it has, but begins nothing new."""
        attempt = self._attempt
        if attempt.stop_cause is not None or (attempt.is_closing and stepping.get() is not attempt):
            raise attempt.interruption()

    async def _begin(self, verb: str, name: str, **fields: object) -> Any:
        self._check_may_begin()
        return await self._ask(dumps({verb: {"name": name, **fields}}), f"{verb} {name!r}")

    async def _ask(self, verb: bytes, subject: str, number: int = 0) -> Any:
        body = await self._call(number or self._attempt.next_call(), verb)
        try:
            reply = loads(body)
        except ValueError as error:
            raise unfit(f"the value of {subject}", error, "bad_input") from None
        if isinstance(reply, dict) and "refused" in reply:
            code, message = reply["refused"]["code"], reply["refused"]["message"]
            if code == "lease_lost":
                raise self._attempt.interruption()
            refused = refusal(code, f"{subject}: {message}")
            refused._is_lasting = code in _LASTING
            raise refused
        return reply

    # The three ways in which the context of a `def` handler differs.

    def _call(self, number: int, verb: bytes) -> Awaitable[bytes | bytearray]:
        return self._attempt.call(number, verb)

    def _runner(self) -> asyncio.Task[Any] | threading.Thread | None:
        return asyncio.current_task()

    async def _work(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if is_async(function):
            result = function(*args, **kwargs)
        else:
            result = await asyncio.to_thread(function, *args, **kwargs)
        return await result if inspect.isawaitable(result) else result


def _result_codec(name: str, function: object) -> Codec:
    if not callable(function):
        if inspect.iscoroutine(function):
            function.close()
        raise TypeError(f"step {name!r} needs a function: write `step(name, f, x)`, not `step(name, f(x))`")
    try:
        return step_codec(function)
    except TypeError as error:
        raise BadValue(f"the result of step {name!r} cannot be stored: {error}") from None
