"""Runs a handler in this process. It stands in for the worker alone, so the context is the real one."""

from __future__ import annotations

import asyncio
import itertools
from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import Any, ParamSpec, TypeVar

from .. import _tracing
from .._app import App
from .._attempt import Attempt
from .._handler import Handler
from .._task import Task
from .._values.text import dumps, loads
from .._values.untyped import ANY

P = ParamSpec("P")
R = TypeVar("R")

_VALUE_BYTES = 1 << 20


class WouldWait(BaseException):
    """The task would wait for ever for a message or a secret that it was not given. It is no `Exception`."""


class FakeWorker:
    """The progress of one task. Each `run` is its next attempt, and sleeps and timeouts take no time.

    `saved` gives the results of steps and the values of `save`, by name. `messages` gives a list for each
    topic. `children` gives results by the names of their spawns, and any other child runs when it is joined.
    `task` gives fields of `ctx.task`. `secrets` gives values by name, of which a task gets those that it asks
    for, and nothing is masked. Afterwards the attributes hold what happened, as plain JSON data.
    """

    def __init__(
        self,
        *,
        saved: Mapping[str, object] | None = None,
        messages: Mapping[str, Iterable[object]] | None = None,
        children: Mapping[str, object] | None = None,
        task: Mapping[str, object] | None = None,
        secrets: Mapping[str, str] | None = None,
    ) -> None:
        self.saved: dict[str, Any] = _plain(saved or {})
        self.events: list[Any] = []
        self.slept: dict[str, timedelta] = {}
        self.spawned: dict[str, dict[str, Any]] = {}
        self.progress: list[tuple[float, str]] = []
        self._results: dict[str, Any] = _plain(children or {})
        self._task: dict[str, Any] = {"id": "t1-test", **_plain(task or {})}
        self._secrets = dict(secrets or {})
        self._attempts = itertools.count(self._task.pop("attempt", 1))
        self._inbox: list[tuple[str, Any]] = []
        self._received: dict[str, Any] = {}
        for topic, values in (messages or {}).items():
            if not isinstance(values, list | tuple):
                raise TypeError(f"give the messages of {topic!r} as a list, such as [{values!r}]")
            for value in values:
                self.send(topic, value)

    def send(self, topic: str, value: object = None) -> None:
        """Adds a message, as for the next `run` after a `WouldWait`."""
        self._inbox.append((topic, _plain(value)))

    async def run(self, task: Task[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Gives the handler's result, or raises what it raises. Values pass through JSON, as for real."""
        spec = task.spec(*args, **kwargs)
        output = await self._run(task._app, task._handler, spec._input, spec._fields.get("secrets", ()))
        result: R = task._handler.shape.output.load(output, task._handler.output_name)
        return result

    def run_sync(self, task: Task[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """As `run`, for a test that is not `async`."""
        return asyncio.run(self.run(task, *args, **kwargs))

    async def _run(self, app: App, handler: Handler, input: bytes, secrets: str | Iterable[str]) -> bytes:
        names = [secrets] if isinstance(secrets, str) else list(secrets)
        if missing := set(names) - self._secrets.keys():
            raise WouldWait(f"the task asks for the secret {min(missing)!r}: give its value in `secrets`")
        attempt = _FakeAttempt(self, app, {name: self._secrets[name] for name in names})
        with _tracing.within(attempt.traceparent):
            if handler.is_async:
                return handler.dump_output(await handler.call(attempt, input))
            return handler.dump_output(await asyncio.to_thread(handler.call, attempt, input))


def _plain(value: object) -> Any:
    return loads(ANY.dump(value, "the given value"))


class _Refusal(Exception):
    pass


class _FakeAttempt(Attempt):
    def __init__(self, worker: FakeWorker, app: App, secrets: Mapping[str, str]) -> None:
        self.steps = {}
        self._secrets = secrets
        self._worker = worker
        self._app = app
        self._loop = asyncio.get_running_loop()
        self._description = {**worker._task, "attempt": next(worker._attempts)}
        self.traceparent = self._description.get("traceparent")
        self._numbers = itertools.count(1)
        # The verb that has each name in this attempt, and the names of the steps under way by their calls.
        self._verbs: dict[str, str] = {}
        self._begun: dict[int, str] = {}

    def describe(self) -> dict[str, Any]:
        return self._description

    def secrets(self) -> Mapping[str, str]:
        return self._secrets

    def next_call(self) -> int:
        return next(self._numbers)

    async def call(self, number: int, verb: bytes) -> bytes:
        parsed = loads(verb)
        if parsed == "sync":
            return b'"done"'
        ((name, fields),) = parsed.items()
        try:
            if len(dumps(ANY.encode(fields.get("value")))) > _VALUE_BYTES:
                raise _Refusal("too_large", "a value has at most 1 MiB")
            reply = await self._join(**fields) if name == "join" else self._answer(number, name, fields)
        except _Refusal as refusal:
            reply = {"refused": {"code": refusal.args[0], "message": refusal.args[1]}}
        return ANY.dump(reply, "the reply")

    def call_blocking(self, number: int, verb: bytes) -> bytes:
        return asyncio.run_coroutine_threadsafe(self.call(number, verb), self._loop).result()

    def withdraw(self, number: int) -> None:
        if number in self._begun:
            del self._verbs[self._begun.pop(number)]

    def _answer(self, number: int, verb: str, fields: dict[str, Any]) -> object:
        # Files stay where they are.
        worker, name, verb = self._worker, fields.get("name", ""), verb.removesuffix("_files")
        if verb in ("step", "save", "sleep", "receive", "spawn"):
            if name in self._verbs and (verb, self._verbs[name]) != ("save", "save"):
                raise _Refusal(
                    "conflict", "the name is used twice in this attempt: put the item or the count in it"
                )
            self._verbs[name] = verb
        match verb:
            case "step" | "load" if name in worker.saved:
                return {"value": worker.saved[name]}
            case "step":
                self._begun[number] = name
                return "run"
            case "load":
                return "nothing"
            case "receive":
                return self._receive(name, fields["topics"], fields["timeout_ms"])
            case "spawn":
                worker.spawned.setdefault(name, fields["task"])
                return {"child": f"{self._description['id']}/{name}"}
            case "finish":
                worker.saved[self._begun.pop(fields["step"])] = fields["value"]
            case "save":
                worker.saved[name] = fields["value"]
            case "sleep":
                worker.slept.setdefault(name, timedelta(milliseconds=fields["duration_ms"]))
            case "emit":
                worker.events.append(fields["value"])
            case "progress":
                worker.progress.append((fields["fraction"], fields["text"]))
        return "done"

    def _receive(self, name: str, topics: list[str], timeout_ms: int | None) -> object:
        worker = self._worker
        if name not in worker._received:
            place = next((i for i, (topic, _) in enumerate(worker._inbox) if topic in topics), None)
            if place is not None:
                topic, value = worker._inbox.pop(place)
                worker._received[name] = {"message": {"topic": topic, "value": value}}
            elif timeout_ms is not None:
                worker._received[name] = "nothing"
            else:
                raise WouldWait(
                    f"{name!r} waits for a message of {topics}: give one in `messages`, or by `send`"
                )
        return worker._received[name]

    async def _join(self, children: list[str]) -> object:
        worker, parent = self._worker, self._description["id"]
        names = [child.removeprefix(f"{parent}/") for child in children]
        for child, name in zip(children, names, strict=True):
            if name in worker._results:
                continue
            spec = worker.spawned[name]
            task = self._app._tasks.get(spec.get("kind", ""))
            if task is None:
                raise WouldWait(
                    f"the app has no handler for the child {name!r}: give its result in `children`"
                )
            try:
                facts = {"id": child, "parent": parent, "traceparent": self.traceparent}
                runner, input = FakeWorker(task=facts, secrets=worker._secrets), ANY.dump(spec["input"], name)
                worker._results[name] = loads(
                    await runner._run(self._app, task._handler, input, spec.get("secrets", ()))
                )
            except Exception as error:
                raise _Refusal("child_failed", f"the child {name!r} failed: {error!r}") from error
        return {"outputs": [worker._results[name] for name in names]}
