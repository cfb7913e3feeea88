"""Reads a task's log, across attempts and across restarts of the server."""

from __future__ import annotations

import codecs
import contextlib
import re
from collections.abc import AsyncGenerator
from time import monotonic

from .._errors import Unreachable
from .request import Request
from .session import Poll, Session, is_final

# The server writes this in place of bytes that it has not kept. An offset counts those, and not the line.
_GAP = re.compile(rb"\n\[\.\.\. (\d+) bytes (?:cut|dropped to make room for newer logs) \.\.\.\]\n")
_REOPEN_PAUSE = 0.05
# A stream that lasted this long before it broke was no part of the outage before it.
_HEALTHY = 1.0


async def read_log(session: Session, id: str, attempt: int | None, follow: bool) -> AsyncGenerator[str, None]:
    if attempt is None:
        attempt = max(1, _latest(await session.send(Request("GET", "tasks", id))))
    while True:
        async with contextlib.aclosing(_read_attempt(session, id, attempt, follow)) as texts:
            async for text in texts:
                yield text
        if not follow or not await _has_later_attempt(session, id, attempt):
            return
        attempt += 1


async def _read_attempt(session: Session, id: str, attempt: int, follow: bool) -> AsyncGenerator[str, None]:
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    offset, healthy_at = 0, monotonic()
    while True:
        request = Request("GET", "tasks", id, "logs").query(attempt=attempt, offset=offset, follow=follow)
        request.is_patient = follow
        exchange, connection = await session.link.open(session.waiting, request)
        opened_at = monotonic()
        try:
            while piece := await connection.piece(exchange.wait):
                offset += len(piece) + sum(int(gap[1]) - len(gap[0]) for gap in _GAP.finditer(piece))
                if text := decoder.decode(piece):
                    yield text
                healthy_at = monotonic()
            break
        except OSError as error:
            if monotonic() - opened_at > _HEALTHY:
                healthy_at = monotonic()
            elif monotonic() - healthy_at > session.link.patience(request):
                raise Unreachable(f"the log of {id} keeps breaking off: {error}") from None
        finally:
            exchange.release(connection)
        await session.waiting.sleep(_REOPEN_PAUSE)
    if rest := decoder.decode(b"", final=True):
        yield rest


async def _has_later_attempt(session: Session, id: str, attempt: int) -> bool:
    poll = Poll(session, "tasks", id)
    while True:
        task = await poll.ask(Request("GET", "tasks", id), may_hold=False)
        if _latest(task) > attempt or is_final(task):
            return _latest(task) > attempt
        await poll.pause()


def _latest(task: dict[str, list[dict[str, int]]]) -> int:
    return task["attempts"][-1]["number"] if task["attempts"] else 0
