"""The life of a host: it imports the app, runs its hooks, and serves attempts until it is told to exit."""

from __future__ import annotations

import asyncio
import contextlib
import inspect
import math
import os
import signal
import sys
import warnings
from collections.abc import Callable
from typing import Any

from .._app import App
from .._client.settings import Hosting, Settings
from .._errors import Error, Refused, Unreachable
from .._loading import Source
from .._values.text import dumps
from . import capture, endings
from .attempt import HostedAttempt
from .channel import Channel
from .executor import Executor
from .threads import Pool, make_sleep_interruptible

_VERSION = 1


class Host:
    def __init__(self, app: App, channel: Channel, loop: asyncio.AbstractEventLoop) -> None:
        self._app = app
        self._channel = channel
        self._loop = loop
        self._handlers = {kind: task._handler for kind, task in app._tasks.items()}
        self._attempts: dict[int, HostedAttempt] = {}
        # The worker's slots bound these threads.
        self._pool = Pool(math.inf)
        self._told_to_exit: asyncio.Future[None] = loop.create_future()

    def serve(self, sets_schedules: bool) -> None:
        queues = dict.fromkeys(task._fields.get("queue", "default") for task in self._app._tasks.values())
        ready = {"type": "ready", "version": _VERSION, "kinds": list(self._handlers), "queues": list(queues)}
        self._channel.send_now(dumps(ready) + b"\n")
        self._channel.listen(self._loop, self._receive)
        # In the background, since a worker starts even while no server is up.
        setting = self._loop.create_task(_set_schedules(self._app)) if sets_schedules else None
        while not self._told_to_exit.done():
            try:
                self._loop.run_until_complete(self._told_to_exit)
            except (SystemExit, KeyboardInterrupt):
                # These break out of the loop from any task. The task has them too, and fails its attempt.
                continue
        if setting is not None:
            setting.cancel()

    def _receive(self, head: dict[str, Any], body: bytearray) -> None:
        type = head["type"]
        if type == "start":
            handler, is_timed = self._handlers[head["kind"]], head.get("timed", False)
            attempt = HostedAttempt(self._channel, self._attempts, head["attempt"], handler, body, is_timed)
            attempt.start(self._loop, self._pool)
        elif type == "exit":
            self._told_to_exit.set_result(None)
        elif type in ("reply", "stop") and (known := self._attempts.get(head["attempt"])) is not None:
            if type == "reply":
                known.reply(head["call"], body)
            else:
                known.stop(head["cause"])


async def _set_schedules(app: App) -> None:
    for name, schedule in app._schedules.items():
        while True:
            try:
                await app.client.set_schedule(name, schedule)
            except Unreachable:
                await asyncio.sleep(1)
                continue
            except Error as error:
                is_forbidden = isinstance(error, Refused) and error.code == "forbidden"
                remedy = ". Run `python -m leasehold schedules` with a `submit` token" if is_forbidden else ""
                print(f"leasehold: the schedule {name!r} was not set: {error}{remedy}", file=sys.stderr)
            break


def _run_hook(loop: asyncio.AbstractEventLoop, hook: Callable[[], object]) -> None:
    async def run() -> None:
        # A plain `def` is called on the loop too, since what it makes may look for one.
        result = hook()
        if inspect.isawaitable(result):
            await result

    loop.run_until_complete(run())


def _leave_signals_to_the_worker(channel: Channel) -> None:
    """A service manager signals all of a worker's processes, and the worker then drains through this one."""

    def in_child() -> None:
        channel.disown()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.signal(signal.SIGINT, signal.default_int_handler)

    for number in (signal.SIGTERM, signal.SIGINT):
        # Unlike SIG_IGN, a handler is not inherited by the programs that a task starts.
        signal.signal(number, lambda number, frame: None)
    os.register_at_fork(after_in_child=in_child)


def _load(source: Source) -> App:
    Hosting.is_importing = True
    app = source.load()
    Hosting.is_importing = False
    if not app._tasks:
        raise Error(f"{source} has no handlers: import the modules that have `@app.task`")
    for task in app._tasks.values():
        # An annotation that cannot work stops the deploy, and not the first task.
        _ = task._handler.shape
    link, server = app.client._session.link, (Hosting.connection or {}).get("server")
    if not source.is_deployed:
        link.settings = Settings(retry_for=link.settings.retry_for)
    elif link.settings.server not in (None, server):
        print(
            f"leasehold: the app submits to {link.settings.server}, and this worker serves {server}: "
            "a worker's server comes from --server or LEASEHOLD_SERVER",
            file=sys.stderr,
        )
    return app


def _adopt(loop: asyncio.AbstractEventLoop) -> asyncio.AbstractEventLoop:
    asyncio.set_event_loop(loop)
    loop.set_default_executor(Executor())
    return loop


def _loop_after_import(first: asyncio.AbstractEventLoop) -> asyncio.AbstractEventLoop:
    """The app may have bound things to the first loop, or have set a policy or a loop of its own."""
    chosen = None
    # Under a new policy there is no loop yet. Some then make one, with or without a warning, and some raise.
    with warnings.catch_warnings(), contextlib.suppress(RuntimeError):
        warnings.simplefilter("ignore", DeprecationWarning)
        chosen = asyncio.get_event_loop()
    if chosen is None or chosen.is_closed():
        chosen = asyncio.new_event_loop()
    if chosen is first:
        return first
    first.close()
    return _adopt(chosen)


def main() -> None:
    loop = _adopt(asyncio.new_event_loop())
    channel = Channel()
    welcome = channel.first_head()
    Hosting.connection = welcome["connection"]
    _leave_signals_to_the_worker(channel)
    capture.capture_streams()
    make_sleep_interruptible()
    source = Source.from_argument(sys.argv[1])
    try:
        app = _load(source)
        loop = _loop_after_import(loop)
        for hook in app._startup:
            _run_hook(loop, hook)
    except Exception as error:  # noqa: BLE001
        sys.exit(endings.trace(error).decode().rstrip())
    capture.capture_logging()
    Host(app, channel, loop).serve(bool(app._schedules) and source.is_deployed and welcome["process"] == 0)
    for hook in reversed(app._shutdown):
        try:
            _run_hook(loop, hook)
        except Exception as error:  # noqa: BLE001
            sys.stderr.write(endings.trace(error).decode())
    for task in asyncio.all_tasks(loop):
        task.cancel()
    loop.run_until_complete(loop.shutdown_asyncgens())
