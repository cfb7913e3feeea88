"""Leasehold, through the SDK's public API, with a server on its defaults.

The submitter has uvloop. The worker has asyncio's loop, as it does by default.
"""

import sys

import leasehold

from . import common
from .common import SHAPE, URL, Client, Payload, setting

# A slot is held until its result is committed, so many slots make for large commits.
SLOTS = setting("slots", common.TASKS_WITH_STEPS if SHAPE == "steps" else 5000)

app = leasehold.App(server=URL)


@app.task
async def noop(payload: Payload) -> None:
    common.work(payload)


async def step(number: int) -> str:
    return common.step(number)


@app.task
async def stepper(ctx: leasehold.Context, share: tuple[int, int]) -> None:
    for number in range(*share):
        await ctx.step(str(number), step, number)


async def connect() -> Client:
    submitted = 0

    async def submit(numbers: range) -> None:
        nonlocal submitted
        submitted += common.TASKS_WITH_STEPS if SHAPE == "steps" else len(numbers)
        if SHAPE == "steps":
            await stepper.submit_batch(common.shares(numbers))
        elif SHAPE == "bulk":
            await common.in_tasks(noop.submit_batch, common.batches(numbers), common.BATCHES_IN_FLIGHT)
        else:
            await common.in_tasks(noop.submit, common.payloads(numbers), common.SUBMITTERS)

    async def finished() -> bool:
        return (await app.client.stats()).tasks.succeeded == submitted

    worker = [sys.executable, "-m", "leasehold", "worker", f"{__name__}:app"]
    return Client([*worker, "--server", URL, "--dir", "worker", "--slots", str(SLOTS)], submit, finished)
