"""DBOS on PostgreSQL.

Workflows start in the process that submits them, which is its fastest way: a queue would add polling.
They are plain functions. Its database calls block, so `async` ones pay for a hand-over to a thread at each.
"""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import asyncpg
from dbos import DBOS

from . import common
from .common import URL, Client, setting

# Commits that are in flight together share a sync. Too many threads contend for the interpreter.
POOL = setting("pool", 20)

DBOS(
    config={
        "name": "bench",
        "system_database_url": URL,
        "sys_db_pool_size": POOL,
        # Otherwise each use of a connection may begin with a round trip to test it.
        "db_engine_kwargs": {"pool_pre_ping": False},
        # All the workflows run at once.
        "max_executor_threads": 2 * common.TASKS_WITH_STEPS,
        "log_level": "WARNING",
    }
)
saved_step = DBOS.step()(common.step)


def take_steps(first: int, end: int) -> None:
    for number in range(first, end):
        saved_step(number)


workflow = DBOS.workflow()(take_steps)


async def start(share: tuple[int, int]) -> None:
    await asyncio.to_thread(DBOS.start_workflow, workflow, *share)


async def connect() -> Client:
    DBOS.launch()
    # The default has so few threads that the first workflows could end before the last had started.
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(common.TASKS_WITH_STEPS))
    store = await asyncpg.connect(URL)

    async def submit(numbers: range) -> None:
        await common.in_tasks(start, common.shares(numbers), common.TASKS_WITH_STEPS)

    async def finished() -> bool:
        return await store.fetchval("SELECT 1 FROM dbos.workflow_status WHERE status <> 'SUCCESS'") is None

    return Client([], submit, finished)
