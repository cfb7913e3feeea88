"""The handle of a task that has been submitted."""

from __future__ import annotations

import contextlib
import os
from collections.abc import AsyncIterator, Iterable
from typing import Any, Generic, TypeVar

from .._durations import Duration
from .._errors import Error, TaskFailed
from .._values.codec import Codec
from .._values.text import dumps
from .._values.untyped import ANY
from ..records import Attempt, Event, FileEntry, Message, Saved, Sent, TaskInfo, Why
from .files import get_files
from .logs import read_log
from .request import Request
from .session import Poll, Session, as_record

R_co = TypeVar("R_co", covariant=True)

_LOG_TAIL = 6000


def message_body(topic: str, value: object, **address: object) -> bytes:
    return dumps({"topic": topic, "value": ANY.store(value, f"the message {topic!r}"), **address})


class Run(Generic[R_co]):
    """A stored task. Keep its `id`, and `task.attach(id)` gives this again in any process.

    `duplicate` says that its `key` was taken, so this is the task that has it. A batch does not tell.
    """

    __slots__ = ("_output", "_session", "duplicate", "id")

    def __init__(self, session: Session, id: str, output: Codec, duplicate: bool = False) -> None:
        self.id = id
        self.duplicate = duplicate
        self._session = session
        self._output = output

    def __repr__(self) -> str:
        return f"<Run {self.id}>"

    async def result(self, timeout: Duration | None = None) -> R_co:
        """Waits for the handler's result. Raises `TaskFailed`, or `TimeoutError`, which cancels nothing."""
        task = await self._session.wait("tasks", self.id, timeout)
        if task["state"] != "succeeded":
            raise await self._failure(as_record(TaskInfo, task))
        result: R_co = self._output.restore(task.get("output"), f"the result of task {self.id}")
        return result

    async def wait(self, timeout: Duration | None = None) -> TaskInfo:
        """Waits until the task is final, however it ends."""
        return as_record(TaskInfo, await self._session.wait("tasks", self.id, timeout))

    async def info(self) -> TaskInfo:
        """The task as it is now."""
        return await self._session.read(TaskInfo, Request("GET", "tasks", self.id))

    async def why(self) -> Why:
        """Why it is waiting."""
        return await self._session.read(Why, Request("GET", "tasks", self.id, "why"))

    async def send(self, topic: str, value: object = None) -> Sent:
        """Sends a message for the task's `receive`. One that comes early is kept."""
        request = Request("POST", "tasks", self.id, "messages", body=message_body(topic, value), once=True)
        return await self._session.read(Sent, request)

    async def cancel(self) -> TaskInfo:
        """Cancels it, and its unfinished children."""
        return await self._session.read(TaskInfo, Request("POST", "tasks", self.id, "cancel"))

    async def retry(self, *, forget: Iterable[str] = (), fresh: bool = False) -> TaskInfo:
        """Runs it again with what it has saved, less the names in `forget`, or with `fresh` less all."""
        names = [forget] if isinstance(forget, str) else list(forget)
        request = Request("POST", "tasks", self.id, "retry", body=dumps({"forget": names, "fresh": fresh}))
        return as_record(TaskInfo, await self._session.retry("tasks", self.id, request))

    async def delete(self) -> None:
        """Erases it, with its logs and all that it has saved. It must be final, and in no job."""
        await self._session.remove(Request("DELETE", "tasks", self.id))

    def attempts(self) -> AsyncIterator[Attempt]:
        """All its attempts, newest first."""
        return self._session.items(Attempt, Request("GET", "tasks", self.id, "attempts"))

    def messages(self) -> AsyncIterator[Message]:
        """The messages that it has not taken."""
        return self._session.items(Message, Request("GET", "tasks", self.id, "messages"))

    def saved(self, *, newest_first: bool = False) -> AsyncIterator[Saved]:
        """What it has saved, without the values."""
        request = Request("GET", "tasks", self.id, "saved").query(newest_first=newest_first)
        return self._session.items(Saved, request)

    async def load(self, name: str) -> Saved:
        """What it has saved under one name, with the value."""
        return await self._session.read(Saved, Request("GET", "tasks", self.id, "saved", name))

    def kept_files(self) -> AsyncIterator[FileEntry]:
        """The files that it has kept."""
        return self._session.items(FileEntry, Request("GET", "tasks", self.id, "files"))

    async def get_files(self, folder: str | os.PathLike[str] = ".") -> None:
        """Writes those into a folder, in place of the files that have their names."""
        await get_files(self._session, self.id, folder)

    def logs(self, *, attempt: int | None = None, follow: bool = False) -> AsyncIterator[str]:
        """Pieces of an attempt's log, by default the latest's. `follow` goes on until the task is final."""
        return read_log(self._session, self.id, attempt, follow)

    async def events(self, *, after: int = 0, follow: bool = False) -> AsyncIterator[Event]:
        """What it has emitted after that cursor. `follow` goes on until the task is final."""
        poll = Poll(self._session, "tasks", self.id)
        while True:
            request = Request("GET", "tasks", self.id, "events").query(after=after, limit=1000)
            page: dict[str, Any] = await (poll.ask(request) if follow else self._session.send(request))
            for event in page["items"]:
                yield as_record(Event, event)
            if page.get("next") is None:
                return
            after = page["next"]
            if not page["items"]:
                await poll.pause()

    async def _failure(self, task: TaskInfo) -> TaskFailed:
        tail = ""
        if task.state == "failed" and task.attempts:
            with contextlib.suppress(Error):
                async for text in self.logs(attempt=task.attempts[-1].number):
                    tail = (tail + text)[-_LOG_TAIL:]
        return TaskFailed(task, tail.split("\n", 1)[-1] if len(tail) == _LOG_TAIL else tail)
