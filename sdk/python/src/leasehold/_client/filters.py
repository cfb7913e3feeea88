"""Which tasks or jobs to list, and acting on all that a filter finds."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from typing import Any, Literal, TypedDict, get_args

from .._durations import duration_text, time_text
from .._spec import require_known
from ..records import Acted
from .request import Request
from .session import Session

Action = Literal["cancel", "retry", "delete"]


class JobFilter(TypedDict, total=False):
    """What is found meets all that are given."""

    state: str | Iterable[str] | None
    tenant: str | None
    key: str | None
    name: str | None
    meta: Mapping[str, str] | None
    schedule: str | None
    # When it was submitted: a time, or how long ago.
    since: datetime | timedelta | str | None
    until: datetime | timedelta | str | None


class TaskFilter(JobFilter, total=False):
    queue: str | None
    job: str | None
    parent: str | None
    kind: str | None
    # The name of the worker of any of its attempts.
    worker: str | None


_NAMES = {"tasks": frozenset(TaskFilter.__annotations__), "jobs": frozenset(JobFilter.__annotations__)}


def words(given: str | Iterable[str] | None) -> str | None:
    return given if given is None or isinstance(given, str) else ",".join(given)


def parameters(route: str, filters: Mapping[str, Any]) -> dict[str, object]:
    found: dict[str, object] = {}
    for name, value in filters.items():
        require_known("filter", name, _NAMES[route])
        if value is None:
            continue
        if name == "state":
            value = words(value)
        elif name == "meta":
            value = [_entry(*entry) for entry in value.items()]
        elif name in ("since", "until"):
            value = _past(name, value)
        elif isinstance(value, list | tuple | set):
            raise TypeError(f"the filter {name!r} takes one value, and {value!r} is not that")
        found[name] = value
    return found


def _entry(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"a value of `meta` is a string, and {value!r} is not")
    if "=" in name:
        raise ValueError(f"`meta` cannot be searched by a name that has `=` in it, as {name!r} has")
    return f"{name}={value}"


def _past(name: str, value: object) -> str:
    """A number could be a Unix time or seconds ago, and the wrong guess would find everything."""
    if isinstance(value, datetime | str):
        return time_text(value)
    if isinstance(value, timedelta) and value >= timedelta():
        return duration_text(value)
    raise ValueError(
        f"`{name}` cannot be {value!r}: give a datetime, or how long ago as a timedelta or text like '2h'"
    )


async def act(
    session: Session, route: str, action: Action, filters: Mapping[str, Any], dry_run: bool, start: str | None
) -> Acted:
    """Asks for one piece after another, and adds them up."""
    if action not in get_args(Action):
        raise ValueError(f"{action!r} is no action: give 'cancel', 'retry' or 'delete'")
    query = parameters(route, filters)
    for name in filters:
        # Passing over it, as a list does, would act on more than was meant.
        if query.get(name) in (None, "", []):
            raise ValueError(f"the filter {name!r} is empty: give it a value, or leave it out")
    request = Request("POST", route, action).query(**query, dry_run=dry_run or None, cursor=start)
    total = Acted(count=0, left=0)
    while True:
        piece = await session.send(request)
        total = Acted(
            count=total.count + piece["count"],
            left=total.left + piece["left"],
            reason=total.reason or piece.get("reason"),
            start=total.start or piece.get("start"),
        )
        if piece.get("next") is None:
            return total
        request.query(cursor=piece["next"])
