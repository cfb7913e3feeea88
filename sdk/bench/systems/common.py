"""What is the same for every system: the payload, the work, and the shape of the load."""

import asyncio
import json
import mmap
import os
from collections.abc import Awaitable, Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")
Payload = dict[str, str]

URL = os.environ["BENCH_URL"]
SHAPE = os.environ["BENCH_SHAPE"]

BATCH = 1000
BATCHES_IN_FLIGHT = 2
SUBMITTERS = 64
TASKS_WITH_STEPS = 100
STEP_RESULT = "x" * 198  # 200 bytes as JSON

with open(os.environ["BENCH_TALLY"], "r+b") as _file:
    tally = mmap.mmap(_file.fileno(), 0)


@dataclass(frozen=True)
class Client:
    worker: list[str]
    """The command of the one worker, or nothing if the work runs in the submitter."""
    submit: Callable[[range], Awaitable[None]]
    """Submits the tasks or steps with these numbers."""
    finished: Callable[[], Awaitable[bool]]
    """Whether the store shows all that was submitted as done."""


def setting(name: str, default: int) -> int:
    """The default, unless `run --set` gives another value."""
    return int(json.loads(os.environ["BENCH_SETTINGS"]).get(name, default))


def payloads(numbers: range) -> Iterator[Payload]:
    """Each has 64 bytes as JSON, and carries its number."""
    return ({"p": f"{number:056}"} for number in numbers)


def batches(numbers: range) -> Iterator[Iterator[Payload]]:
    return (payloads(numbers[start : start + BATCH]) for start in range(0, len(numbers), BATCH))


def shares(numbers: range) -> list[tuple[int, int]]:
    """The first number and the end of each task's steps."""
    each = len(numbers) // TASKS_WITH_STEPS
    return [(first, first + each) for first in numbers[::each]]


def work(payload: Payload) -> None:
    tally[int(payload["p"])] += 1


def step(number: int) -> str:
    tally[number] += 1
    return STEP_RESULT


async def in_tasks(call: Callable[[T], Awaitable[object]], items: Iterable[T], at_once: int) -> None:
    remaining = iter(items)

    async def take_turns() -> None:
        for item in remaining:
            await call(item)

    await asyncio.gather(*(take_turns() for _ in range(at_once)))


async def in_threads(call: Callable[[Payload], object], numbers: range, at_once: int) -> None:
    """For a client that blocks. Each thread has its share beforehand, so no queue is in the way."""

    def submit(share: range) -> None:
        for payload in payloads(share):
            call(payload)

    loop = asyncio.get_running_loop()
    with ThreadPoolExecutor(at_once) as pool:
        await asyncio.gather(
            *(loop.run_in_executor(pool, submit, numbers[i::at_once]) for i in range(at_once))
        )
