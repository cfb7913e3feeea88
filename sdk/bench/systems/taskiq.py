"""taskiq on Redis streams, the one Redis broker of its that acknowledges, with uvloop and hiredis.

It has no result backend here, which would cost a second write: a task is done when it is acknowledged.
It has no call for a batch, so `bulk` is submitted as `single` is, which lets submits share a sync.
"""

import sys

from redis import Redis
from taskiq.serializers import ORJSONSerializer
from taskiq_redis import RedisStreamBroker

from . import common
from .common import URL, Client, Payload, setting

# Each read is followed by a search for abandoned messages, so reads should be few and large.
READ_COUNT = setting("read_count", 1000)
# Acknowledgements that are in flight together share a sync.
ASYNC_TASKS = setting("async_tasks", 500)
WORKER_OPTIONS = [
    "--workers=1",
    f"--max-async-tasks={ASYNC_TASKS}",
    f"--max-prefetch={READ_COUNT}",
    "--ack-type=when_executed",
    # By default it validates the arguments, and logs a line for each task.
    "--no-parse",
    "--log-level=WARNING",
]

broker = RedisStreamBroker(URL, xread_count=READ_COUNT, max_connection_pool_size=ASYNC_TASKS + 2)
broker.with_serializer(ORJSONSerializer())


async def handle(payload: Payload) -> None:
    common.work(payload)


noop = broker.register_task(handle, task_name="noop")


async def connect() -> Client:
    await broker.startup()
    store = Redis.from_url(URL)

    async def submit(numbers: range) -> None:
        await common.in_tasks(noop.kiq, common.payloads(numbers), common.SUBMITTERS)

    async def finished() -> bool:
        (group,) = store.xinfo_groups(broker.queue_name)
        return bool(group["pending"] == 0 and group["lag"] == 0)

    worker = [sys.executable, "-m", "taskiq", "worker", f"{__name__}:broker"]
    return Client(worker + WORKER_OPTIONS, submit, finished)
