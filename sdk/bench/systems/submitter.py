"""The process that submits and holds the clock. `harness/measure.py` says what it reads and prints."""

import asyncio
import importlib
import json
import sys
import time

import uvloop

from .common import Client, tally

POLL_SECONDS = 0.005


async def time_round(client: Client, numbers: range) -> float:
    began = time.perf_counter()
    await client.submit(numbers)
    # The store is asked only once all has run, so that the asking does not slow it.
    waiting_for = numbers.start
    while (waiting_for := tally.find(b"\0", waiting_for, numbers.stop)) != -1:
        await asyncio.sleep(POLL_SECONDS)
    while not await client.finished():
        await asyncio.sleep(POLL_SECONDS)
    return time.perf_counter() - began


async def main() -> None:
    # What a library prints must not be taken for an answer.
    answers, sys.stdout = sys.stdout, sys.stderr
    client: Client = await importlib.import_module(f"systems.{sys.argv[1]}").connect()
    print(json.dumps(client.worker), file=answers, flush=True)
    while line := await asyncio.to_thread(sys.stdin.readline):
        first, end = map(int, line.split())
        print(await time_round(client, range(first, end)), file=answers, flush=True)


uvloop.run(main())
