"""Dramatiq on Redis, with hiredis. It always acknowledges after the work.

It has no result backend here, which would cost a second write: a task is done when it is acknowledged.
A `group` sends its messages one by one, so `bulk` is sent as `single` is, where submits share a sync.
"""

import sys

import dramatiq
from dramatiq.brokers.redis import RedisBroker

from . import common
from .common import URL, Client, setting

# Each thread waits for the sync of its acknowledgement, and those that wait together share one.
THREADS = setting("threads", 64)
# The default is two messages for each thread, and the consumer sleeps whenever it has that many.
PREFETCH = setting("prefetch", 2000)
# This bounds its sleep after an empty fetch, which is otherwise up to a second.
IDLE_MILLISECONDS = 50

# The default middleware is for time limits, retries and pipelines, which these tasks do not use.
broker = RedisBroker(url=URL, middleware=[])
dramatiq.set_broker(broker)
noop = dramatiq.actor(common.work, actor_name="noop")


async def connect() -> Client:
    async def submit(numbers: range) -> None:
        await common.in_threads(noop.send, numbers, common.SUBMITTERS)

    async def finished() -> bool:
        # A message stays in this hash until it is acknowledged.
        return not broker.client.exists("dramatiq:default.msgs")

    variables = [f"dramatiq_queue_prefetch={PREFETCH}", f"dramatiq_worker_timeout={IDLE_MILLISECONDS}"]
    worker = [sys.executable, "-m", "dramatiq", __name__, "--processes=1", f"--threads={THREADS}"]
    return Client(["env", *variables, *worker], submit, finished)
