"""The handle of a job that has been submitted."""

from __future__ import annotations

import os
import re
from collections.abc import AsyncIterator, Iterable, Mapping
from typing import Any, TypeVar, cast

from .._durations import Duration
from .._errors import Error, JobFailed
from .._job import Job, Output
from .._tracing import traceparent
from .._values.text import dumps
from .._values.untyped import ANY
from ..records import JobInfo, JobStep, Sent, TaskInfo, Why
from .files import Sender, get_files
from .filters import words
from .request import Request
from .run import Run, message_body
from .session import Session, as_record

T = TypeVar("T")


async def job_body(session: Session, job: Job | Mapping[str, Any]) -> bytes:
    """Sends the job's files first."""
    if isinstance(job, Job):
        return dumps(await Sender(session).job(job._as_data()))
    return ANY.dump(await Sender(session).job(job), "the job")


def params_body(params: Mapping[str, str] | None) -> bytes:
    return ANY.dump({"params": params}, "the parameters") if params else b""


class JobRun:
    """A stored job. `duplicate` says that its `key` was taken, so this is the job that has it."""

    def __init__(self, session: Session, id: str, duplicate: bool = False) -> None:
        self.id = id
        self.duplicate = duplicate
        self._session = session

    def __repr__(self) -> str:
        return f"<JobRun {self.id}>"

    async def result(self, output: Output[T], timeout: Duration | None = None) -> T:
        """Waits for the whole job, and gives the result of one of its tasks. Raises `JobFailed`.

        A task that was left out or allowed to fail has the result `None`.
        """
        job = await self.wait(timeout)
        if job.state != "succeeded":
            failed = await anext(self.tasks(state="failed"), None)
            if failed is None:
                raise JobFailed(job)
            raise JobFailed(job) from await Run(self._session, failed.id, ANY)._failure(failed)
        pattern = re.compile(re.escape(output.name) + (r"\[(\d+)\]" if output._fans_out else "()"))
        ids = {
            int(m[1] or 0): task.id if task.state == "succeeded" else ""
            async for task in self.tasks()
            if (m := pattern.fullmatch(task.name or ""))
        }
        if not ids and not output._fans_out:
            raise Error(f"job {self.id} has no task named {output.name!r}")

        async def result_of(id: str) -> Any:
            if not id:
                return None
            stored = (await self._session.send(Request("GET", "tasks", id))).get("output")
            return output._codec.restore(stored, f"the result of {output.name!r}")

        values = await self._session.waiting.map(result_of, [ids[place] for place in sorted(ids)])
        return cast(T, values if output._fans_out else values[0])

    async def wait(self, timeout: Duration | None = None) -> JobInfo:
        """Waits until the job is final, however it ends."""
        return as_record(JobInfo, await self._session.wait("jobs", self.id, timeout))

    async def info(self) -> JobInfo:
        """The job as it is now."""
        return await self._session.read(JobInfo, Request("GET", "jobs", self.id))

    async def why(self) -> Why:
        """Why one of its tasks is waiting."""
        return await self._session.read(Why, Request("GET", "jobs", self.id, "why"))

    def steps(self) -> AsyncIterator[JobStep]:
        """Its entries with their states and counts."""
        return self._session.items(JobStep, Request("GET", "jobs", self.id, "steps"))

    def tasks(self, *, state: str | Iterable[str] | None = None) -> AsyncIterator[TaskInfo]:
        """Its tasks, newest first."""
        return self._session.items(
            TaskInfo, Request("GET", "tasks").query(job=self.id, state=words(state), limit=1000)
        )

    async def send(self, topic: str, value: object = None) -> Sent:
        """Approves its approval of that topic."""
        request = Request("POST", "jobs", self.id, "messages", body=message_body(topic, value), once=True)
        return await self._session.read(Sent, request)

    async def get_files(self, folder: str | os.PathLike[str] = ".") -> None:
        """Writes what its tasks have kept into a folder for each, named after the task."""
        await get_files(self._session, self.id, folder)

    async def cancel(self) -> JobInfo:
        """Cancels its unfinished tasks. Its cleanup then runs."""
        return await self._session.read(JobInfo, Request("POST", "jobs", self.id, "cancel"))

    async def retry(self, edited: Job | Mapping[str, Any] | None = None, *, fresh: bool = False) -> JobInfo:
        """Runs again what has not succeeded, perhaps as an edited copy of the job defines it."""
        body = b"" if edited is None else await job_body(self._session, edited)
        request = Request("POST", "jobs", self.id, "retry", body=body)
        return as_record(
            JobInfo, await self._session.retry("jobs", self.id, request.query(fresh=fresh or None))
        )

    async def delete(self) -> None:
        """Erases it with its tasks. It must be final."""
        await self._session.remove(Request("DELETE", "jobs", self.id))

    async def again(self, params: Mapping[str, str] | None = None) -> JobRun:
        """Submits a new job like this one, perhaps with other values for some of its parameters."""
        request = Request("POST", "jobs", self.id, "again", body=params_body(params), once=True)
        return JobRun(self._session, (await self._session.send(request.traced(traceparent())))["id"])
