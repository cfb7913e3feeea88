"""pgqueuer with asyncpg and uvloop, and its default tables, which are all logged.

It records a job's end after the handler returns, in batches.
"""

import sys
from collections.abc import Iterable
from datetime import timedelta

import asyncpg
import orjson
import uvloop
from pgqueuer import Job, Queries, QueueManager

from . import common
from .common import SHAPE, URL, Client, Payload, setting

# This many jobs are fetched in one query, and as many results are written in one.
# The default is 10, and thousands are slower again.
BATCH_SIZE = setting("batch_size", 250)
# Each insert notifies, and such commits take turns, so a connection for each submitter only contends.
SUBMIT_POOL = setting("submit_pool", 16)
# With a pool, fetches overlap the writing of results.
WORKER_POOL = setting("worker_pool", 4)
# Without the trigger that notifies, commits share a sync, and the worker polls this often instead.
POLL_MS = setting("poll_ms", 0)
# A young table has no statistics, so the planner may choose badly. Forcing it has shown no gain here.
PLANNER = {"enable_seqscan": "off", "enable_bitmapscan": "off"} if setting("index_scans", 0) else {}


async def keep_as_it_is(connection: asyncpg.Connection) -> None:
    """By default asyncpg spends a round trip on resetting a connection after each query."""


async def open_pool(size: int) -> asyncpg.Pool:
    return await asyncpg.create_pool(
        URL, min_size=size, max_size=size, server_settings=PLANNER, reset=keep_as_it_is
    )


async def noop(job: Job) -> None:
    common.work(orjson.loads(job.payload))


async def serve() -> None:
    manager = QueueManager(Queries.from_asyncpg_pool(await open_pool(WORKER_POOL)))
    manager.entrypoint("noop")(noop)
    # Statistics are not needed, so they are not gathered.
    await manager.run(
        batch_size=BATCH_SIZE,
        dequeue_timeout=timedelta(milliseconds=POLL_MS or 30_000),
        log_aggregation_interval=timedelta(0),
    )


async def connect() -> Client:
    pool = await open_pool(SUBMIT_POOL)
    queries = Queries.from_asyncpg_pool(pool)
    await queries.install()
    if POLL_MS:
        await pool.execute("ALTER TABLE pgqueuer DISABLE TRIGGER USER")

    async def submit_one(payload: Payload) -> None:
        await queries.enqueue("noop", orjson.dumps(payload))

    async def submit_batch(payloads: Iterable[Payload]) -> None:
        bodies = [orjson.dumps(payload) for payload in payloads]
        await queries.enqueue(["noop"] * len(bodies), bodies, [0] * len(bodies))

    async def submit(numbers: range) -> None:
        if SHAPE == "bulk":
            await common.in_tasks(submit_batch, common.batches(numbers), common.BATCHES_IN_FLIGHT)
        else:
            await common.in_tasks(submit_one, common.payloads(numbers), common.SUBMITTERS)

    async def finished() -> bool:
        return await pool.fetchval("SELECT 1 FROM pgqueuer LIMIT 1") is None

    return Client([sys.executable, "-m", __name__], submit, finished)


if __name__ == "__main__":
    uvloop.run(serve())
