"""The client and the handles for code that blocks. Their logic is that of the `async` ones."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any, Generic, TypeVar, overload

from .._blocking import blocking, finish, iterating
from .._durations import Duration
from .._job import Job, Output
from .._spec import TaskSpec
from .client import Client
from .job_run import JobRun
from .run import Run
from .waiting import Blocking

T = TypeVar("T")
R_co = TypeVar("R_co", covariant=True)


class SyncRun(Generic[R_co]):
    """As `Run`, for code that blocks."""

    def __init__(self, twin: Run[R_co]) -> None:
        self.id = twin.id
        self.duplicate = twin.duplicate
        self._twin = twin

    def __repr__(self) -> str:
        return f"<SyncRun {self.id}>"

    def result(self, timeout: Duration | None = None) -> R_co:
        """Waits for the handler's result. Raises `TaskFailed`, or `TimeoutError`, which cancels nothing."""
        return finish(self._twin.result(timeout))

    wait = blocking(Run.wait)
    info = blocking(Run.info)
    why = blocking(Run.why)
    send = blocking(Run.send)
    cancel = blocking(Run.cancel)
    retry = blocking(Run.retry)
    delete = blocking(Run.delete)
    attempts = iterating(Run.attempts)
    messages = iterating(Run.messages)
    saved = iterating(Run.saved)
    load = blocking(Run.load)
    kept_files = iterating(Run.kept_files)
    get_files = blocking(Run.get_files)
    logs = iterating(Run.logs)
    events = iterating(Run.events)


class SyncJobRun:
    """As `JobRun`, for code that blocks."""

    def __init__(self, twin: JobRun) -> None:
        self.id = twin.id
        self.duplicate = twin.duplicate
        self._twin = twin

    def __repr__(self) -> str:
        return f"<SyncJobRun {self.id}>"

    def result(self, output: Output[T], timeout: Duration | None = None) -> T:
        """Waits for the whole job, and gives the result of one of its tasks. Raises `JobFailed`."""
        return finish(self._twin.result(output, timeout))

    def again(self, params: Mapping[str, str] | None = None) -> SyncJobRun:
        """Submits a new job like this one, perhaps with other values for some of its parameters."""
        return SyncJobRun(finish(self._twin.again(params)))

    wait = blocking(JobRun.wait)
    info = blocking(JobRun.info)
    why = blocking(JobRun.why)
    steps = iterating(JobRun.steps)
    tasks = iterating(JobRun.tasks)
    send = blocking(JobRun.send)
    get_files = blocking(JobRun.get_files)
    cancel = blocking(JobRun.cancel)
    retry = blocking(JobRun.retry)
    delete = blocking(JobRun.delete)


class SyncClient:
    """As `Client`, for code that blocks. Threads may share it, and it survives a fork."""

    def __init__(
        self,
        server: str | None = None,
        *,
        token: str | None = None,
        token_file: str | os.PathLike[str] | None = None,
        tls_ca: str | os.PathLike[str] | None = None,
        proxy: str | None = None,
        retry_for: Duration | None = None,
    ) -> None:
        client = Client(
            server, token=token, token_file=token_file, tls_ca=tls_ca, proxy=proxy, retry_for=retry_for
        )
        self._twin = client._waiting_by(Blocking())

    @classmethod
    def _beside(cls, client: Client) -> SyncClient:
        sync = cls.__new__(cls)
        sync._twin = client._waiting_by(Blocking())
        return sync

    def close(self) -> None:
        """Closes the connections that are idle. A later call opens another."""
        self._twin.close()

    def submit(self, spec: TaskSpec[T]) -> SyncRun[T]:
        """Returns once the task is stored."""
        return SyncRun(finish(self._twin.submit(spec)))

    def submit_batch(self, specs: Iterable[TaskSpec[T]]) -> list[SyncRun[T]]:
        """Stores up to 10,000 tasks: all, or none."""
        return [SyncRun(run) for run in finish(self._twin.submit_batch(specs))]

    def submit_job(self, job: Job | Mapping[str, Any]) -> SyncJobRun:
        """Stores a job, which may also be given as the content of a job file."""
        return SyncJobRun(finish(self._twin.submit_job(job)))

    @overload
    def task(self, id: str, returns: type[T]) -> SyncRun[T]: ...
    @overload
    def task(self, id: str, returns: Any = Any) -> SyncRun[Any]: ...
    def task(self, id: str, returns: Any = Any) -> SyncRun[Any]:
        """The handle of any task."""
        return SyncRun(self._twin.task(id, returns))

    @overload
    def find(
        self, key: str, returns: type[T], *, tenant: str | None = None, wait: Duration = 0
    ) -> SyncRun[T]: ...
    @overload
    def find(
        self, key: str, returns: Any = Any, *, tenant: str | None = None, wait: Duration = 0
    ) -> SyncRun[Any]: ...
    def find(
        self, key: str, returns: Any = Any, *, tenant: str | None = None, wait: Duration = 0
    ) -> SyncRun[Any]:
        """The handle of the task that has this key. Raises `NotFound` if there is none within `wait`."""
        return SyncRun(finish(self._twin.find(key, returns, tenant=tenant, wait=wait)))

    def job(self, id: str) -> SyncJobRun:
        """The handle of any job."""
        return SyncJobRun(self._twin.job(id))

    tasks = iterating(Client.tasks)
    jobs = iterating(Client.jobs)
    act_on_tasks = blocking(Client.act_on_tasks)
    act_on_jobs = blocking(Client.act_on_jobs)
    events = iterating(Client.events)
    hooks = iterating(Client.hooks)
    add_hook = blocking(Client.add_hook)
    test_hook = blocking(Client.test_hook)
    remove_hook = blocking(Client.remove_hook)
    send = blocking(Client.send)
    send_files = blocking(Client.send_files)
    set_schedule = blocking(Client.set_schedule)
    change_schedules = blocking(Client.change_schedules)
    schedule = blocking(Client.schedule)
    schedules = iterating(Client.schedules)
    pause_schedule = blocking(Client.pause_schedule)
    resume_schedule = blocking(Client.resume_schedule)
    trigger_schedule = blocking(Client.trigger_schedule)
    backfill_schedule = blocking(Client.backfill_schedule)
    stop_backfill = blocking(Client.stop_backfill)
    remove_schedule = blocking(Client.remove_schedule)
    workers = iterating(Client.workers)
    drain_worker = blocking(Client.drain_worker)
    resume_worker = blocking(Client.resume_worker)
    servers = iterating(Client.servers)
    stats = blocking(Client.stats)
    queues = iterating(Client.queues)
    queue_demand = blocking(Client.queue_demand)
    pause_queue = blocking(Client.pause_queue)
    resume_queue = blocking(Client.resume_queue)
    limits = iterating(Client.limits)
    set_limit = blocking(Client.set_limit)
    remove_limit = blocking(Client.remove_limit)
    tokens = iterating(Client.tokens)
    create_token = blocking(Client.create_token)
    revoke_token = blocking(Client.revoke_token)
    ready = blocking(Client.ready)
    metrics = blocking(Client.metrics)
