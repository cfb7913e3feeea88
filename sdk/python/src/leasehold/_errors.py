"""What the SDK raises, and what a handler raises to say how it ends."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING

from ._durations import Duration, milliseconds

if TYPE_CHECKING:
    from .records import JobInfo, TaskInfo


class Error(Exception):
    """The base of the errors that Leasehold raises."""


class Refused(Error):
    """A server or a worker has said no. `code` is an open set, such as `invalid` or `conflict`."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message
        # Whether an earlier try of the same request may have been carried out.
        self._was_repeated = False
        # Whether another attempt of the handler would be refused in the same way.
        self._is_lasting = False

    def __str__(self) -> str:
        return f"{self.message} ({self.code})"


class NotFound(Refused):
    """It never was, is past retention, or is another tenant's."""


class ChildFailed(Refused):
    """A child of a `join` did not succeed."""


def refusal(code: str, message: str) -> Refused:
    return {"not_found": NotFound, "child_failed": ChildFailed}.get(code, Refused)(code, message)


class Unreachable(Error):
    """No server has answered for as long as the client keeps trying."""


class BadValue(Error, ValueError):
    """A value does not fit its annotation, or cannot be stored. The message names the field."""

    def __init__(self, message: str, code: str = "bad_output") -> None:
        super().__init__(message)
        self._code = code


class ReceiveTimeout(Error, TimeoutError):
    """A `receive` with no `default` got no message in time."""


class TaskFailed(Error):
    """A task has failed, or was cancelled or skipped. `log` is the end of its last attempt's log."""

    def __init__(self, task: TaskInfo, log: str = "") -> None:
        super().__init__(task, log)
        self.task = task
        self.log = log

    def __str__(self) -> str:
        log = f"\n\nThe end of its log:\n{self.log.rstrip()}" if self.log else ""
        return f"task {self.task.id} {_ending(self.task)}{log}"


class JobFailed(Error):
    """A job has failed or was cancelled. It is raised from the `TaskFailed` of a task, if one has failed."""

    def __init__(self, job: JobInfo) -> None:
        super().__init__(job)
        self.job = job

    def __str__(self) -> str:
        return f"job {self.job.id} {_ending(self.job)}"


def _ending(work: TaskInfo | JobInfo) -> str:
    state = "failed" if work.state == "failed" else f"was {work.state}"
    return f"{state}: {work.error.message} ({work.error.code})" if work.error else state


class Fail(Exception):
    """Raise this in a handler to fail its task with a code of your own, by default with no retry."""

    def __init__(self, message: str, *, code: str = "handler_error", retry: bool = False) -> None:
        super().__init__(message)
        self.code = code
        self.retry = retry


class RetryAfter(Exception):
    """Raise this in a handler to be run again after `delay`, as after a 429. It spends no retry."""

    def __init__(self, delay: Duration, why: str = "") -> None:
        super().__init__(delay, why)
        self.why = why
        self._milliseconds = milliseconds(delay)


class Cancelled(asyncio.CancelledError):
    """The attempt must stop: for a cancel, a timeout, a hand-back or a lost lease. It is no `Exception`."""


class Suspended(asyncio.CancelledError):
    """The attempt ends so that the task can wait without a slot, or move. It is no `Exception`.

    As a kind of `CancelledError` it passes through `gather`, `TaskGroup` and `wait_for`.
    """
