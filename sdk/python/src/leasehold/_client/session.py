"""Typed answers, pages and long polls, over a link."""

from __future__ import annotations

import math
from collections.abc import AsyncIterator, Awaitable, Callable
from time import monotonic
from typing import Any, TypeVar

from .._durations import Duration, milliseconds
from .._errors import Error, NotFound, Unreachable
from .._spec import require_key
from .._values.compile import codec_for
from .._values.text import loads
from ..records import ScheduleInfo, TaskInfo, Why, Worker
from .link import Link
from .request import Request
from .waiting import Waiting

T = TypeVar("T")

# Shorter than the minute after which load balancers tend to cut a quiet request.
_LONG_POLL = 30.0
# A local store is asked this often whether its one worker can run the task at all.
_LOCAL_POLL = 1.0
_FIRST_SPACING = 0.1
_LONGEST_SPACING = 2.0
# The answer to the last poll before a timeout may take this long.
_LAST_ANSWER = 1.0
_FINAL = frozenset({"succeeded", "failed", "cancelled", "skipped"})
_LIVE = frozenset({"waiting", "ready", "running"})


def is_final(work: dict[str, Any]) -> bool:
    """A state of a later release is final if the work has finished."""
    return work["state"] in _FINAL or (work["state"] not in _LIVE and work.get("finished_at") is not None)


def _without_keywords(data: Any) -> Any:
    """A field cannot be named `if` or `from`."""
    if isinstance(data, dict) and "if" in data:
        return {**data, "condition": data["if"]}
    if isinstance(data, dict) and isinstance(backfill := data.get("backfill"), dict):
        return {**data, "backfill": {**backfill, "first": backfill.get("from"), "last": backfill.get("to")}}
    return data


def as_record(cls: type[T], data: object) -> T:
    if cls in (TaskInfo, ScheduleInfo):
        data = _without_keywords(data)
    record: T = codec_for(cls).restore(data, "the server's answer")
    return record


class Session:
    def __init__(self, link: Link, waiting: Waiting) -> None:
        self.link = link
        self.waiting = waiting

    async def send(self, request: Request) -> Any:
        body = await self.link.send(self.waiting, request)
        try:
            return loads(body)
        except ValueError as error:
            raise Error(f"the server's answer cannot be read ({error}): {body[:200]!r}") from None

    async def read(self, cls: type[T], request: Request) -> T:
        return as_record(cls, await self.send(request))

    async def items(self, cls: type[T], request: Request) -> AsyncIterator[T]:
        while True:
            page = await self.send(request)
            for item in page["items"]:
                yield as_record(cls, item)
            if page.get("next") is None:
                return
            request.query(cursor=page["next"])

    async def remove(self, request: Request) -> None:
        try:
            await self.send(request)
        except NotFound as error:
            # A try whose answer was lost has removed it.
            if not error._was_repeated:
                raise

    async def wait(self, route: str, id: str, timeout: Duration | None) -> dict[str, Any]:
        """Gives a task or a job once it is final."""
        deadline = math.inf if timeout is None else monotonic() + milliseconds(timeout) / 1000
        poll = Poll(self, route, id, deadline)
        while True:
            try:
                work: dict[str, Any] = await poll.ask(Request("GET", route, id))
            except Unreachable as error:
                if monotonic() < deadline:
                    raise
                raise TimeoutError(f"{id} was not seen to end in time: {error}") from error
            if is_final(work):
                return work
            if monotonic() >= deadline:
                raise TimeoutError(f"{id} is still {work['state']}, and goes on: `why()` gives the reason")
            await poll.pause()

    async def find(self, key: str, tenant: str | None, wait: Duration, kind: str | None = None) -> str:
        """Gives the id of the task that has the key. No request waits for one, so this asks repeatedly."""
        seconds, spacing = milliseconds(wait) / 1000, _FIRST_SPACING / 2
        end = monotonic() + seconds
        while True:
            request = Request("GET", "tasks").query(key=require_key(key), tenant=tenant)
            if seconds:
                request.is_patient, request.deadline = True, end + _LAST_ANSWER
            if found := [task async for task in self.items(TaskInfo, request)]:
                task = found[0]
                if kind is not None and task.kind != kind:
                    raise Error(f"the key {key!r} is that of {task.id}, a task that is not of {kind!r}")
                return task.id
            if (left := end - monotonic()) <= 0:
                whose = "" if tenant is None else f" of the tenant {tenant!r}"
                remedy = (
                    "if it is in an outbox, check that its row is committed, has no `error`, and has a relay"
                    if seconds
                    else "give `wait` if it is yet to be submitted"
                )
                raise NotFound("not_found", f"no task{whose} has the key {key!r}: {remedy}")
            await self.waiting.sleep(min(spacing, left))
            spacing = min(1.5 * spacing, _LONGEST_SPACING)

    async def retry(self, route: str, id: str, request: Request) -> Any:
        """A second copy could run the work twice, so when an answer is lost this looks what the first did."""

        def marker(work: dict[str, Any]) -> object:
            return work.get("finished_at"), [attempt["number"] for attempt in work.get("attempts", [])[-1:]]

        look = Request("GET", route, id)
        before = await self.send(look)
        if is_final(before):
            request.look = look, lambda now: marker(loads(now)) != marker(before)
        return await self.send(request)

    async def workers(self) -> list[Worker]:
        return [worker async for worker in self.items(Worker, Request("GET", "workers"))]

    async def until(self, holds: Callable[[], Awaitable[bool]], seconds: float) -> None:
        end = monotonic() + seconds
        while not await holds() and monotonic() < end:
            await self.waiting.sleep(_FIRST_SPACING)


class Poll:
    """Asks again and again about one task or job, or with no `id` about the feed."""

    def __init__(
        self, session: Session, route: str, id: str | None = None, deadline: float = math.inf
    ) -> None:
        self._session = session
        self._why = None if id is None else Request("GET", route, id, "why")
        self._id = id
        self._deadline = deadline
        self._asked_at = 0.0
        self._spacing = _FIRST_SPACING
        self._was_stranded = False

    async def ask(self, request: Request, may_hold: bool = True) -> Any:
        """Past the bound on held requests it asks without waiting, so that none queues behind another's."""
        session = self._session
        cluster = await session.link.find(session.waiting)
        self._asked_at = monotonic()
        if may_hold and session.waiting.may_long_poll():
            longest = _LOCAL_POLL if cluster.is_local else _LONG_POLL
            request.held_for = max(0.0, min(longest, self._deadline - self._asked_at))
            self._spacing = _FIRST_SPACING
        request.is_patient, request.deadline = True, self._deadline + _LAST_ANSWER
        return await session.send(request.query(wait=f"{math.ceil(request.held_for * 1000)}ms"))

    async def pause(self) -> None:
        """Keeps a server that answers early, as at its shutdown, from being asked in a spin."""
        end = min(self._asked_at + self._spacing, self._deadline)
        if end > monotonic():
            await self._session.waiting.sleep(max(0.0, end - monotonic()))
        self._spacing = min(2 * self._spacing, _LONGEST_SPACING)
        cluster = self._session.link.cluster
        if cluster is not None and cluster.is_local and self._why is not None:
            await self._check_local_worker(self._why)

    async def _check_local_worker(self, question: Request) -> None:
        """A local store gets no other worker, so what its own cannot run would wait for ever."""
        why = await self._session.read(Why, question)
        workers = await self._session.workers() if why.reason == "no_worker" else []
        is_stranded = bool(workers) and not any(worker.problem for worker in workers)
        if is_stranded and self._was_stranded:
            raise Error(
                f"{self._id} cannot run in the local store: {why.message}. Its one worker runs no commands, "
                "and has only the handlers and queues that `@app.task` declares when the module is imported, "
                "and the secrets in the folder that LEASEHOLD_SECRETS names"
            )
        self._was_stranded = is_stranded
