"""What a server says of tasks, jobs and the rest. `/openapi.json` describes each field.

States, codes and reasons are strings, since later servers may have more of them.
"""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Failure:
    code: str
    message: str


@dataclass(frozen=True, kw_only=True)
class Why:
    reason: str
    message: str


@dataclass(frozen=True, kw_only=True)
class Counts:
    waiting: int = 0
    ready: int = 0
    running: int = 0
    succeeded: int = 0
    failed: int = 0
    cancelled: int = 0
    skipped: int = 0


@dataclass(frozen=True, kw_only=True)
class Usage:
    """What all the processes of a command have used. `peak_memory` is in bytes."""

    cpu_ms: int
    peak_memory: int


@dataclass(frozen=True, kw_only=True)
class Attempt:
    number: int
    worker: str
    started_at: datetime
    ended_at: datetime | None = None
    outcome: str | None = None
    lease: str | None = None
    exit_code: int | None = None
    error: Failure | None = None
    # A handler that shares its process has none.
    usage: Usage | None = None


@dataclass(frozen=True, kw_only=True)
class Progress:
    fraction: float
    text: str = ""


@dataclass(frozen=True, kw_only=True)
class WaitsFor:
    until: datetime | None = None
    topics: list[str] = field(default_factory=list)
    children: int = 0


@dataclass(frozen=True, kw_only=True)
class Kept:
    """The files that a task has kept. Another task can have `{"tree": tree}` among its `files`."""

    tree: str
    entries: int
    bytes: int


@dataclass(frozen=True, kw_only=True)
class FileEntry:
    path: str
    size: int = 0
    executable: bool = False
    folder: bool = False
    link: str | None = None


@dataclass(frozen=True, kw_only=True)
class TaskInfo:
    """A task. In a list it lacks `input`, `output`, `item` and `env`."""

    id: str
    state: str
    submitted_at: datetime
    finished_at: datetime | None = None
    error: Failure | None = None
    input: Any = None
    output: Any = None
    item: Any = None
    item_preview: str | None = None
    attempts: list[Attempt] = field(default_factory=list)
    progress: Progress | None = None
    waits_for: WaitsFor | None = None
    suspensions: int = 0
    not_before: datetime | None = None
    deadline_at: datetime | None = None
    job: str | None = None
    parent: str | None = None
    has_children: bool = False
    schedule: str | None = None
    scheduled_at: datetime | None = None
    kind: str | None = None
    run: Any = None
    receive: str | None = None
    shell: str | None = None
    # Its `if`.
    condition: str | None = None
    env: dict[str, str] = field(default_factory=dict)
    secrets: list[str] = field(default_factory=list)
    workdir: str | None = None
    name: str | None = None
    key: str | None = None
    meta: dict[str, str] = field(default_factory=dict)
    queue: str | None = None
    tenant: str | None = None
    priority: int | None = None
    delay: str | None = None
    at: datetime | None = None
    serial: str | None = None
    overlap: str | None = None
    resources: dict[str, Any] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)
    limits: list[str] = field(default_factory=list)
    timeout: str | None = None
    idle_timeout: str | None = None
    deadline: str | None = None
    stop_grace: str | None = None
    retries: int | None = None
    backoff: str | None = None
    lost_retries: int | None = None
    exclusive: bool | None = None
    hedge_after: str | None = None
    files: list[Any] = field(default_factory=list)
    keep: list[str] = field(default_factory=list)
    cache: bool | str | None = None
    on_failure: Any = None
    retain: str | None = None
    kept: Kept | None = None
    cached: bool = False
    cache_note: str | None = None
    trace_id: str | None = None


@dataclass(frozen=True, kw_only=True)
class Assignment:
    """What a handler knows of its task, as `ctx.task`."""

    id: str
    attempt: int
    last_try: bool = False
    exclusive: bool = False
    name: str | None = None
    key: str | None = None
    queue: str = "default"
    tenant: str = "default"
    meta: dict[str, str] = field(default_factory=dict)
    job: str | None = None
    schedule: str | None = None
    scheduled_at: datetime | None = None
    parent: str | None = None
    item: Any = None
    needs: dict[str, Any] = field(default_factory=dict)
    states: dict[str, str] = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict)
    workdir: str | None = None
    # The attempt's fresh folder, if it has one.
    files: str | None = None
    devices: dict[str, list[str]] = field(default_factory=dict)
    worker: str = ""
    # The W3C trace context of the attempt, if the task is in a trace.
    traceparent: str | None = None


@dataclass(frozen=True, kw_only=True)
class JobInfo:
    id: str
    state: str
    counts: Counts
    tenant: str
    submitted_at: datetime
    finished_at: datetime | None = None
    deadline_at: datetime | None = None
    error: Failure | None = None
    name: str | None = None
    key: str | None = None
    meta: dict[str, str] = field(default_factory=dict)
    params: dict[str, str] = field(default_factory=dict)
    serial: str | None = None
    schedule: str | None = None
    scheduled_at: datetime | None = None
    trace_id: str | None = None


@dataclass(frozen=True, kw_only=True)
class JobStep:
    name: str
    state: str
    fans_out: bool
    queue: str
    counts: Counts


@dataclass(frozen=True, kw_only=True)
class Saved:
    """What a task has under one name. In a list it lacks `value`."""

    name: str
    kind: str
    number: int
    bytes: int
    attempt: int
    started_at: datetime
    saved_at: datetime
    value: Any = None
    until: datetime | None = None
    topic: str | None = None
    child: str | None = None
    # The tree of a checkpoint of files.
    files: str | None = None


@dataclass(frozen=True, kw_only=True)
class Message:
    number: int
    topic: str
    bytes: int
    sent_at: datetime
    value: Any = None


@dataclass(frozen=True, kw_only=True)
class Sent:
    task: str
    number: int


@dataclass(frozen=True, kw_only=True)
class Event:
    cursor: int
    attempt: int
    at: datetime
    value: Any = None


@dataclass(frozen=True, kw_only=True)
class FeedEvent:
    """What has happened to a task, a job, a schedule or a worker. A schedule's `id` is its name."""

    cursor: int
    type: str
    at: datetime
    id: str
    tenant: str | None = None
    name: str | None = None
    error: Failure | None = None
    job: str | None = None
    schedule: str | None = None
    attempt: int | None = None
    worker: str | None = None


@dataclass(frozen=True, kw_only=True)
class Hook:
    """`secret` signs its messages, and only `add_hook` gives it."""

    name: str
    url: str
    on: list[str]
    created_at: datetime
    backlog: int
    expired: int
    tenant: str | None = None
    dashboard: str | None = None
    delivered_at: datetime | None = None
    last_error: str | None = None
    secret: str | None = field(default=None, repr=False)


@dataclass(frozen=True, kw_only=True)
class FailedWork:
    """The input of an `on_failure`: the task or the job that has failed, and its error."""

    id: str
    code: str | None = None
    message: str | None = None
    name: str | None = None
    schedule: str | None = None


@dataclass(frozen=True, kw_only=True)
class Acted:
    """How many an action took, and how many it `left` as they are, with the `reason` for the first."""

    count: int
    left: int
    reason: str | None = None
    # Where it began, if it found any.
    start: str | None = None


@dataclass(frozen=True, kw_only=True)
class ScheduleEvent:
    at: datetime
    outcome: str
    count: int = 1
    until: datetime | None = None
    task: str | None = None
    job: str | None = None
    reason: str | None = None


@dataclass(frozen=True, kw_only=True)
class ScheduleCounts:
    started: int
    skipped: int
    missed: int


@dataclass(frozen=True, kw_only=True)
class Backfill:
    # Its `from` and its `to`.
    first: datetime
    last: datetime
    parallel: int
    left: int
    running: int
    succeeded: int
    failed: int
    failures: list[ScheduleEvent] = field(default_factory=list)
    stopped: bool = False
    problem: str | None = None


@dataclass(frozen=True, kw_only=True)
class ScheduleInfo:
    name: str
    tenant: str
    timezone: str
    overlap: str
    missed: str
    paused: bool
    running: int
    queued: int
    counts: ScheduleCounts
    cron: str | None = None
    every: str | None = None
    at: datetime | None = None
    next: datetime | None = None
    last: ScheduleEvent | None = None
    succeeded_at: datetime | None = None
    stuck: str | None = None
    problem: str | None = None
    backfill: Backfill | None = None
    upcoming: list[datetime] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    history: list[ScheduleEvent] = field(default_factory=list)
    task: Any = None
    job: Any = None


@dataclass(frozen=True, kw_only=True)
class SchedulesChanged:
    added: list[str]
    updated: list[str]
    unchanged: list[str]
    removed: list[str]


@dataclass(frozen=True, kw_only=True)
class Departure:
    """How a worker has come to be gone. `lost` counts its attempts, and `lost_tasks` names the first 20."""

    at: datetime
    cause: str
    lost: int
    lost_tasks: list[str]


@dataclass(frozen=True, kw_only=True)
class Worker:
    id: str
    name: str
    state: str
    slots: int
    running: int
    queues: list[str]
    kinds: list[str]
    commands: bool
    labels: dict[str, str]
    resources: dict[str, Any]
    devices: dict[str, list[str]]
    abilities: list[str] = field(default_factory=list)
    tenant: str | None = None
    problem: str | None = None
    version: str | None = None
    secrets: list[str] = field(default_factory=list)
    drained: bool = False
    resting_until: datetime | None = None
    gone: Departure | None = None


@dataclass(frozen=True, kw_only=True)
class Server:
    url: str
    role: str
    epoch: int


@dataclass(frozen=True, kw_only=True)
class Stats:
    tasks: Counts


@dataclass(frozen=True, kw_only=True)
class Queue:
    name: str
    paused: bool
    counts: Counts
    startable: int = 0


@dataclass(frozen=True, kw_only=True)
class QueueDemand:
    """`startable` tasks are those that a new worker could start now. `slots` adds the `running` to them."""

    startable: int
    running: int
    slots: int


@dataclass(frozen=True, kw_only=True)
class Limit:
    name: str
    running: int
    concurrency: int | None = None
    rate: str | None = None
    pattern: str | None = None
    problem: str | None = None


@dataclass(frozen=True, kw_only=True)
class Token:
    """`token` is the secret, which only `create_token` gives."""

    name: str
    role: str
    created_at: datetime
    tenant: str | None = None
    token: str | None = field(default=None, repr=False)
