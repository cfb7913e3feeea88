"""Celery on Redis, with hiredis.

It has no result backend here, which would cost a second write: a task is done when it is acknowledged.
A `group` sends its messages one by one, and `chunks` would make one task of many. So `bulk` is sent as
`single` is, where submits share a sync.
"""

import sys

from celery import Celery
from redis import Redis

from . import common
from .common import URL, Client, setting

# One thread does all the talking to the broker, so for short tasks a pool only adds hand-overs.
THREADS = setting("threads", 0)
WORKER_OPTIONS = [
    *(["--pool=threads", f"--concurrency={THREADS}"] if THREADS else ["--pool=solo"]),
    # There is no other worker to talk to.
    "--without-gossip",
    "--without-mingle",
    "--without-heartbeat",
    "--loglevel=WARNING",
]

app = Celery(broker=URL)
app.conf.update(
    task_acks_late=True,
    task_ignore_result=True,
    # With no limit, fetching never waits for an acknowledgement.
    worker_prefetch_multiplier=setting("prefetch", 0),
    # No submitter waits for a connection.
    broker_pool_limit=common.SUBMITTERS,
    # These tasks use neither.
    worker_disable_rate_limits=True,
    worker_enable_remote_control=False,
)
noop = app.task(common.work, name="noop")


async def connect() -> Client:
    store = Redis.from_url(URL)

    async def submit(numbers: range) -> None:
        await common.in_threads(noop.delay, numbers, common.SUBMITTERS)

    async def finished() -> bool:
        return not store.exists("celery", "unacked")

    worker = [sys.executable, "-m", "celery", f"--app={__name__}:app", "worker"]
    return Client(worker + WORKER_OPTIONS, submit, finished)
