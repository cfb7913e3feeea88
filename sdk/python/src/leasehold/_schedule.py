"""When to start a task or a job."""

from __future__ import annotations

from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal

from ._durations import Duration, duration_text, time_text
from ._job import Job
from ._spec import TaskSpec, require_spec, with_options
from ._values.text import dumps

if TYPE_CHECKING:
    from ._task import Task


class Schedule:
    """Work with exactly one of `cron`, `every` and `at`. docs/schedules.md describes the fields."""

    def __init__(
        self,
        work: TaskSpec[Any] | Job,
        *,
        cron: str | None = None,
        every: Duration | None = None,
        at: datetime | str | None = None,
        timezone: str | None = None,
        overlap: Literal["skip", "queue", "allow", "replace"] | None = None,
        missed: Literal["latest", "skip", "all"] | None = None,
        on_failure: Task[..., Any] | TaskSpec[Any] | None = None,
        retain: Duration | None = None,
    ) -> None:
        if [cron, every, at].count(None) != 2:
            raise TypeError("a schedule takes exactly one of `cron`, `every` and `at`")
        fields = {
            "cron": cron,
            "every": None if every is None else duration_text(every),
            "at": None if at is None else time_text(at),
            "timezone": timezone,
            "overlap": overlap,
            "missed": missed,
        }
        self._data: dict[str, Any] = {name: value for name, value in fields.items() if value is not None}
        self._data |= with_options({}, {"on_failure": on_failure, "retain": retain})
        if isinstance(work, Job):
            self._data["job"] = work._as_data()
        else:
            self._data["task"] = require_spec(work)._as_data()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Schedule) and dumps(self._data) == dumps(other._data)

    def __hash__(self) -> int:
        return hash(dumps(self._data))
