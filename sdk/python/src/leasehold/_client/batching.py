"""Submits, with those that are concurrent gathered into few requests."""

from __future__ import annotations

import asyncio
import collections
import contextvars
import itertools

from .._errors import Refused
from .request import Request
from .session import Session

# Enough that one request is on its way while the server commits another.
_REQUESTS_IN_FLIGHT = 3
_SUBMITS_PER_REQUEST = 1000
_BYTES_PER_REQUEST = 4 << 20

_Waiter = tuple[bytes, "asyncio.Future[str]"]


async def submit_one(session: Session, task: bytes, traceparent: str | None) -> tuple[str, bool]:
    """Gives the id, and whether the task's key was taken."""
    answer = await session.send(Request("POST", "tasks", body=task, once=True).traced(traceparent))
    return answer["id"], answer.get("duplicate", False)


async def submit_all(session: Session, tasks: list[bytes], traceparent: str | None) -> list[str]:
    request = Request("POST", "tasks", "batch", body=b'{"tasks":[%b]}' % b",".join(tasks), once=True)
    ids: list[str] = (await session.send(request.traced(traceparent)))["ids"]
    return ids


class Batcher:
    """The submits of one event loop. One leaves at once if a request is free, and else with the next."""

    def __init__(self, session: Session, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self._session = session
        self._waiters: collections.deque[tuple[str | None, _Waiter]] = collections.deque()
        self._senders: set[asyncio.Task[None]] = set()
        self._is_sender_due = False

    def submit(self, task: bytes, traceparent: str | None) -> asyncio.Future[str]:
        future: asyncio.Future[str] = self.loop.create_future()
        self._waiters.append((traceparent, (task, future)))
        self._add_sender()
        return future

    def _add_sender(self) -> None:
        if self._waiters and not self._is_sender_due and len(self._senders) < _REQUESTS_IN_FLIGHT:
            self._is_sender_due = True
            # It is a task of its own, in no caller's context, so that a cancel of one fails no other.
            sender = contextvars.Context().run(self.loop.create_task, self._send_next())
            self._senders.add(sender)
            sender.add_done_callback(self._sender_ended)

    def _sender_ended(self, sender: asyncio.Task[None]) -> None:
        self._senders.discard(sender)
        if not sender.cancelled():
            self._add_sender()
            return
        self._is_sender_due = False
        while self._waiters:
            _, (_, future) = self._waiters.pop()
            future.cancel()

    async def _send_next(self) -> None:
        self._is_sender_due = False
        # A request has one `traceparent`, so each that differs takes a request of its own.
        groups: dict[str | None, list[_Waiter]] = {}
        count = size = 0
        # It takes all that wait: to share them among the free requests costs more than their overlap gains.
        while self._waiters and count < _SUBMITS_PER_REQUEST and size < _BYTES_PER_REQUEST:
            traceparent, waiter = self._waiters.popleft()
            if not waiter[1].done():
                groups.setdefault(traceparent, []).append(waiter)
                count += 1
                size += len(waiter[0])
        self._add_sender()
        try:
            if len(groups) == 1:
                await self._send(*next(iter(groups.items())))
            else:
                # Side by side, so that the server can still commit them together.
                await asyncio.gather(*itertools.starmap(self._send, groups.items()))
        finally:
            for _, future in itertools.chain.from_iterable(groups.values()):
                future.cancel()

    async def _send(self, traceparent: str | None, group: list[_Waiter]) -> None:
        try:
            if len(group) == 1:
                ids = [(await submit_one(self._session, group[0][0], traceparent))[0]]
            else:
                ids = await submit_all(self._session, [task for task, _ in group], traceparent)
        except Exception as error:  # noqa: BLE001
            if len(group) > 1 and _may_be_for_one(error):
                await self._send(traceparent, group[: len(group) // 2])
                await self._send(traceparent, group[len(group) // 2 :])
                return
            for _, future in group:
                if not future.done():
                    future.set_exception(error)
        else:
            for (_, future), id in zip(group, ids, strict=True):
                if not future.done():
                    future.set_result(id)


def _may_be_for_one(error: Exception) -> bool:
    """Whether nothing was stored, and the fault may be one task's, for which the others must not pay."""
    if not isinstance(error, Refused):
        return False
    is_sure = not error._was_repeated
    return error.code in ("invalid", "too_large") or (is_sure and error.code in ("forbidden", "overloaded"))
