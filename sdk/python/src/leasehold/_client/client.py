"""The whole API of a server."""

from __future__ import annotations

import asyncio
import os
import threading
from collections.abc import AsyncIterator, Iterable, Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal, TypeVar, overload

from .._durations import Duration, time_text
from .._errors import Error
from .._job import Job
from .._schedule import Schedule
from .._spec import TaskSpec, Tree, require_spec
from .._tracing import traceparent
from .._values.compile import codec_for
from .._values.text import dumps
from ..records import (
    Acted,
    FeedEvent,
    Hook,
    JobInfo,
    Limit,
    Queue,
    QueueDemand,
    ScheduleEvent,
    ScheduleInfo,
    SchedulesChanged,
    Sent,
    Server,
    Stats,
    TaskInfo,
    Token,
    Worker,
)
from .batching import Batcher, submit_all, submit_one
from .files import Sender, send_files
from .filters import Action, JobFilter, TaskFilter, act, parameters, words
from .job_run import JobRun, job_body, params_body
from .link import Link
from .request import Request
from .run import Run, message_body
from .session import Poll, Session, as_record
from .settings import Settings
from .waiting import OnLoop, Waiting

if TYPE_CHECKING:
    from typing_extensions import Unpack

T = TypeVar("T")

# How long another program's local worker may take to appear.
_JOIN_SECONDS = 10


class Client:
    """A client for `async` code. Any thread and any event loop may use it, and it need not be closed.

    `server` is a URL, or several with commas between. Each setting that is not given comes from its variable,
    such as LEASEHOLD_SERVER, or in a handler from the worker. Calls ride out a restart or a takeover for
    `retry_for`, and nothing that they ask for happens twice.
    """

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
        self._session = Session(Link(Settings(server, token, token_file, tls_ca, proxy, retry_for)), OnLoop())
        self._local = threading.local()

    def _waiting_by(self, waiting: Waiting) -> Client:
        twin = Client.__new__(Client)
        twin._session = Session(self._session.link, waiting)
        return twin

    def close(self) -> None:
        """Closes the connections that are idle. A later call opens another."""
        cluster = self._session.link.cluster
        for server in cluster.servers if cluster else ():
            server.close()

    async def submit(self, spec: TaskSpec[T]) -> Run[T]:
        """Returns once the task is stored. If the call is cancelled, the task may or may not be."""
        session, cluster = self._session, self._session.link.cluster
        require_spec(spec)
        if "files" in spec._fields:
            spec = await Sender(session).spec(spec)
        if cluster is None or cluster.is_joined:
            await self._check_kinds([spec])
        # Only the answer to a lone task says whether its key was taken.
        if "key" in spec._fields or not isinstance(session.waiting, OnLoop):
            id, duplicate = await submit_one(session, spec._json, traceparent())
            return Run(session, id, spec._output, duplicate)
        loop = asyncio.get_running_loop()
        batcher: Batcher | None = getattr(self._local, "batcher", None)
        if batcher is None or batcher.loop is not loop:
            batcher = self._local.batcher = Batcher(session, loop)
        return Run(session, await batcher.submit(spec._json, traceparent()), spec._output)

    async def submit_batch(self, specs: Iterable[TaskSpec[T]]) -> list[Run[T]]:
        """Stores up to 10,000 tasks: all, or none."""
        specs = [require_spec(spec) for spec in specs]
        if not specs:
            return []
        await self._check_kinds(specs)
        sender = Sender(self._session)
        specs = [await sender.spec(spec) for spec in specs]
        ids = await submit_all(self._session, [spec._json for spec in specs], traceparent())
        return [Run(self._session, id, spec._output) for id, spec in zip(ids, specs, strict=True)]

    async def submit_job(self, job: Job | Mapping[str, Any]) -> JobRun:
        """Stores a job, which may also be given as the content of a job file."""
        body = await job_body(self._session, job)
        answer = await self._session.send(Request("POST", "jobs", body=body, once=True).traced(traceparent()))
        return JobRun(self._session, answer["id"], answer.get("duplicate", False))

    async def send_files(
        self, *paths: str, folder: str | os.PathLike[str] = ".", tenant: str | None = None
    ) -> Tree:
        """Sends files from any folder, once for many submits. Give the result among a task's `files`."""
        return await send_files(self._session, paths, folder, tenant)

    async def _check_kinds(self, specs: list[TaskSpec[T]]) -> None:
        """A task that the worker of another program's local store cannot run would wait for ever."""
        session = self._session
        cluster = await session.link.find(session.waiting)
        if not cluster.is_joined:
            return

        async def has_worker() -> bool:
            cluster.kinds.update(kind for worker in await session.workers() for kind in worker.kinds)
            return bool(cluster.kinds)

        kinds = {spec._fields["kind"] for spec in specs if "kind" in spec._fields}
        if kinds - cluster.kinds:
            await session.until(has_worker, _JOIN_SECONDS)
        if missing := kinds - cluster.kinds:
            raise Error(
                f"another program serves this folder's store, and has no handler for {min(missing)!r}: "
                "end that program, run this one in another folder, or start a `leasehold server`"
            )

    @overload
    def task(self, id: str, returns: type[T]) -> Run[T]: ...
    @overload
    def task(self, id: str, returns: Any = Any) -> Run[Any]: ...
    def task(self, id: str, returns: Any = Any) -> Run[Any]:
        """The handle of any task."""
        return Run(self._session, id, codec_for(returns))

    @overload
    async def find(
        self, key: str, returns: type[T], *, tenant: str | None = None, wait: Duration = 0
    ) -> Run[T]: ...
    @overload
    async def find(
        self, key: str, returns: Any = Any, *, tenant: str | None = None, wait: Duration = 0
    ) -> Run[Any]: ...
    async def find(
        self, key: str, returns: Any = Any, *, tenant: str | None = None, wait: Duration = 0
    ) -> Run[Any]:
        """The handle of the task that has this key. Raises `NotFound` if there is none within `wait`."""
        return self.task(await self._session.find(key, tenant, wait), returns)

    def job(self, id: str) -> JobRun:
        """The handle of any job."""
        return JobRun(self._session, id)

    def tasks(self, **filters: Unpack[TaskFilter]) -> AsyncIterator[TaskInfo]:
        """Tasks, newest first."""
        return self._session.items(TaskInfo, Request("GET", "tasks").query(**parameters("tasks", filters)))

    def jobs(self, **filters: Unpack[JobFilter]) -> AsyncIterator[JobInfo]:
        """Jobs, newest first."""
        return self._session.items(JobInfo, Request("GET", "jobs").query(**parameters("jobs", filters)))

    async def act_on_tasks(
        self,
        action: Action,
        *,
        dry_run: bool = False,
        start: str | None = None,
        **filters: Unpack[TaskFilter],
    ) -> Acted:
        """Cancels, retries or deletes all that the filters find, a piece at a time from the newest.

        `dry_run` only counts. Given the `start` of that count, the action leaves newer tasks alone.
        A piece whose answer is lost is sent again. So the count may then be low, and a task that has failed
        again meanwhile is retried once more.
        """
        return await act(self._session, "tasks", action, filters, dry_run, start)

    async def act_on_jobs(
        self, action: Action, *, dry_run: bool = False, start: str | None = None, **filters: Unpack[JobFilter]
    ) -> Acted:
        """As `act_on_tasks`."""
        return await act(self._session, "jobs", action, filters, dry_run, start)

    async def events(
        self,
        *,
        after: int | Literal["now"] | None = None,
        type: str | Iterable[str] | None = None,
        tenant: str | None = None,
        follow: bool = False,
    ) -> AsyncIterator[FeedEvent]:
        """What has happened after that `cursor`, in order, or by default all that is kept. `follow` never ends.

        "now" is when the iteration begins. A `type` is like `task.failed` or `job.*`. If events after the
        cursor are no longer kept, this raises `Refused` with the code `cursor_expired`.
        """
        poll, types = Poll(self._session, "events"), words(type)
        while True:
            request = Request("GET", "events").query(after=after, type=types, tenant=tenant, limit=1000)
            # Were a wait repeated after a takeover, its "now" would pass over what has happened in between.
            page = await (poll.ask(request, after != "now") if follow else self._session.send(request))
            for event in page["items"]:
                yield as_record(FeedEvent, event)
            if page.get("next") is None:
                return
            after = page["next"]
            if follow and not page["items"]:
                await poll.pause()

    def hooks(self) -> AsyncIterator[Hook]:
        """The URLs that the server posts events to, with their backlogs and last errors."""
        return self._session.items(Hook, Request("GET", "hooks"))

    async def add_hook(
        self,
        name: str,
        url: str,
        *,
        on: str | Iterable[str] = (),
        tenant: str | None = None,
        dashboard: str | None = None,
    ) -> Hook:
        """Has the server post the events of these types from now on, or by default those that need a person.

        Only this answer has the secret. If an outage swallows it, the call is refused as a `conflict`: remove
        the hook and try again.
        """
        types = [on] if isinstance(on, str) else list(on)
        body = dumps({"name": name, "url": url, "on": types, "tenant": tenant, "dashboard": dashboard})
        return await self._session.read(Hook, Request("POST", "hooks", body=body))

    async def test_hook(self, name: str) -> None:
        """Has the server post a test. Unless that is accepted, this raises `Refused` with the cause."""
        await self._session.send(Request("POST", "hooks", name, "test"))

    async def remove_hook(self, name: str) -> None:
        """Removes it, with whatever it has yet to deliver."""
        await self._session.remove(Request("DELETE", "hooks", name))

    async def send(self, topic: str, value: object = None, *, key: str, tenant: str | None = None) -> Sent:
        """Sends a message to the task that has this key, or else to the job that has it."""
        body = message_body(topic, value, key=key, tenant=tenant)
        return await self._session.read(Sent, Request("POST", "messages", body=body, once=True))

    async def set_schedule(self, name: str, schedule: Schedule, *, tenant: str | None = None) -> ScheduleInfo:
        """Adds a schedule or updates it. Setting one just as it is changes nothing."""
        data = await Sender(self._session, tenant).schedule(schedule._data)
        request = Request("PUT", "schedules", name, body=dumps(data))
        return await self._session.read(ScheduleInfo, request.query(tenant=tenant))

    async def change_schedules(
        self,
        set: Mapping[str, Schedule] | None = None,
        remove: Iterable[str] = (),
        *,
        tenant: str | None = None,
    ) -> SchedulesChanged:
        """Sets some and removes others: all, or none."""
        names = [remove] if isinstance(remove, str) else list(remove)
        sender = Sender(self._session, tenant)
        sent = {name: await sender.schedule(schedule._data) for name, schedule in (set or {}).items()}
        body = dumps({"set": sent, "remove": names})
        return await self._session.read(
            SchedulesChanged, Request("POST", "schedules", body=body).query(tenant=tenant)
        )

    async def schedule(self, name: str, *, tenant: str | None = None) -> ScheduleInfo:
        """A schedule with its work, its next times and its history."""
        return await self._session.read(ScheduleInfo, Request("GET", "schedules", name).query(tenant=tenant))

    def schedules(self, *, tenant: str | None = None) -> AsyncIterator[ScheduleInfo]:
        return self._session.items(ScheduleInfo, Request("GET", "schedules").query(tenant=tenant))

    async def pause_schedule(self, name: str, *, tenant: str | None = None) -> ScheduleInfo:
        return await self._session.read(
            ScheduleInfo, Request("POST", "schedules", name, "pause").query(tenant=tenant)
        )

    async def resume_schedule(self, name: str, *, tenant: str | None = None) -> ScheduleInfo:
        return await self._session.read(
            ScheduleInfo, Request("POST", "schedules", name, "resume").query(tenant=tenant)
        )

    async def trigger_schedule(
        self, name: str, *, params: Mapping[str, str] | None = None, tenant: str | None = None
    ) -> ScheduleEvent:
        """Starts a run now, perhaps with other values for some of its job's parameters."""
        request = Request("POST", "schedules", name, "trigger", body=params_body(params), once=True)
        return await self._session.read(ScheduleEvent, request.query(tenant=tenant).traced(traceparent()))

    async def backfill_schedule(
        self,
        name: str,
        first: datetime | str,
        last: datetime | str,
        *,
        parallel: int = 1,
        tenant: str | None = None,
    ) -> ScheduleInfo:
        """Has the server run the past instants from `first` to `last`, each once. `backfill` tells how far it is."""
        body = dumps({"from": time_text(first), "to": time_text(last), "parallel": parallel})
        request = Request("POST", "schedules", name, "backfill", body=body, once=True)
        return await self._session.read(ScheduleInfo, request.query(tenant=tenant))

    async def stop_backfill(self, name: str, *, tenant: str | None = None) -> ScheduleInfo:
        """Has the backfill start no more runs. Those that are going go on."""
        return await self._session.read(
            ScheduleInfo, Request("DELETE", "schedules", name, "backfill").query(tenant=tenant)
        )

    async def remove_schedule(self, name: str, *, tenant: str | None = None) -> None:
        await self._session.remove(Request("DELETE", "schedules", name).query(tenant=tenant))

    def workers(self, *, gone: bool = False) -> AsyncIterator[Worker]:
        """`gone` adds those that have vanished in the last day, and those that are drained and absent."""
        return self._session.items(Worker, Request("GET", "workers").query(gone=gone or None))

    async def drain_worker(self, name: str) -> list[Worker]:
        """Gives the workers of this name no more tasks, even after a restart. It does not wait for them."""
        return [it async for it in self._session.items(Worker, Request("POST", "workers", name, "drain"))]

    async def resume_worker(self, name: str) -> list[Worker]:
        """Ends the drain or the rest of the workers of this name."""
        return [it async for it in self._session.items(Worker, Request("POST", "workers", name, "resume"))]

    def servers(self) -> AsyncIterator[Server]:
        return self._session.items(Server, Request("GET", "servers"))

    async def stats(self, *, tenant: str | None = None) -> Stats:
        """How many of the retained tasks are in each state."""
        return await self._session.read(Stats, Request("GET", "stats").query(tenant=tenant))

    def queues(self, *, tenant: str | None = None) -> AsyncIterator[Queue]:
        return self._session.items(Queue, Request("GET", "queues").query(tenant=tenant))

    async def queue_demand(self, name: str, *, tenant: str | None = None) -> QueueDemand:
        """How much work a queue has for its workers, which is what to scale them by."""
        request = Request("GET", "queues", name, "demand")
        return await self._session.read(QueueDemand, request.query(tenant=tenant))

    async def pause_queue(self, name: str) -> Queue:
        return await self._session.read(Queue, Request("POST", "queues", name, "pause"))

    async def resume_queue(self, name: str) -> Queue:
        return await self._session.read(Queue, Request("POST", "queues", name, "resume"))

    def limits(self) -> AsyncIterator[Limit]:
        return self._session.items(Limit, Request("GET", "limits"))

    async def set_limit(self, name: str, *, concurrency: int | None = None, rate: str | None = None) -> Limit:
        """Sets a fleet-wide limit. A rate is written like `5/1s`."""
        body = dumps({"concurrency": concurrency, "rate": rate})
        return await self._session.read(Limit, Request("PUT", "limits", name, body=body))

    async def remove_limit(self, name: str) -> None:
        await self._session.remove(Request("DELETE", "limits", name))

    def tokens(self) -> AsyncIterator[Token]:
        return self._session.items(Token, Request("GET", "tokens"))

    async def create_token(
        self, name: str, role: Literal["admin", "submit", "read", "worker"], *, tenant: str | None = None
    ) -> Token:
        """Only this answer has the secret."""
        body = dumps({"name": name, "role": role, "tenant": tenant})
        return await self._session.read(Token, Request("POST", "tokens", body=body))

    async def revoke_token(self, name: str) -> None:
        await self._session.remove(Request("DELETE", "tokens", name))

    async def ready(self) -> Server:
        """Returns once a server can serve requests."""
        return await self._session.read(Server, Request.at("/readyz"))

    async def metrics(self) -> str:
        """One replica's metrics, in the text format of Prometheus."""
        return (await self._session.link.send(self._session.waiting, Request.at("/metrics"))).decode()
