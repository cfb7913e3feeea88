"""Tasks, agents and data jobs that survive restarts and dead workers.

Names without a prefix are for `async` code. Those with `Sync` or `_sync` are the same for code that blocks.
"""

from . import outbox, records
from ._app import App
from ._client.client import Client
from ._client.job_run import JobRun
from ._client.run import Run
from ._client.sync import SyncClient, SyncJobRun, SyncRun
from ._context import Child, Context
from ._errors import (
    BadValue,
    Cancelled,
    ChildFailed,
    Error,
    Fail,
    JobFailed,
    NotFound,
    ReceiveTimeout,
    Refused,
    RetryAfter,
    Suspended,
    TaskFailed,
    Unreachable,
)
from ._job import Job, Output
from ._schedule import Schedule
from ._spec import Options, TaskSpec, Tree
from ._sync_context import SyncContext
from ._task import Task

__version__ = "0.1.0"

__all__ = [
    "App",
    "BadValue",
    "Cancelled",
    "Child",
    "ChildFailed",
    "Client",
    "Context",
    "Error",
    "Fail",
    "Job",
    "JobFailed",
    "JobRun",
    "NotFound",
    "Options",
    "Output",
    "ReceiveTimeout",
    "Refused",
    "RetryAfter",
    "Run",
    "Schedule",
    "Suspended",
    "SyncClient",
    "SyncContext",
    "SyncJobRun",
    "SyncRun",
    "Task",
    "TaskFailed",
    "TaskSpec",
    "Tree",
    "Unreachable",
    "outbox",
    "records",
]

# Tracebacks then show the names by which users know the errors.
for _error in (
    Error,
    *Error.__subclasses__(),
    *Refused.__subclasses__(),
    Fail,
    RetryAfter,
    Cancelled,
    Suspended,
):
    _error.__module__ = __name__
