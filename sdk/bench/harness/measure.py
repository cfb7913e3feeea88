"""One measurement of one system.

The submitter prepares the store, and prints its worker's command as JSON. Then, for each line `FIRST END`
on its stdin, it submits the work with those numbers, and prints the seconds until the store had it all done.
Handlers count their runs in the tally, a file with one byte for each number.
"""

import json
import select
import subprocess
from collections.abc import Callable
from contextlib import ExitStack

from .processes import Failure, Process, running, wait_until
from .stores import Stores
from .workloads import Subject, Workload

WARM_SECONDS = 0.6
AIM_SECONDS = 4.0
LEAST_SECONDS = 2.5
# Steps are shared evenly among 100 tasks.
GRAIN = 100
STEPS_OF_A_TASK = 100
TALLY_BYTES = 16_000_000


def measure(workload: Workload, subject: Subject, stores: Stores, settings: str) -> tuple[int, float]:
    """Gives a number of tasks or steps, and the seconds that they took."""
    with stores.start(subject.store) as (url, folder):
        tally = folder / "tally"
        with tally.open("wb") as file:
            file.truncate(TALLY_BYTES)
        environment = stores.environment | {
            "BENCH_URL": url,
            "BENCH_SHAPE": workload.shape,
            "BENCH_TALLY": str(tally),
            "BENCH_SETTINGS": settings,
            "LEASEHOLD_BIN": str(stores.binary),
            "NODE_ENV": "production",
        }
        total = 0
        with ExitStack() as stack:
            command, pipe = [*workload.submitter, subject.module], subprocess.PIPE
            submitter = stack.enter_context(
                running("submitter", command, folder, env=environment, stdin=pipe, stdout=pipe, bufsize=0)
            )
            watched = [submitter]
            if command := json.loads(_answer(submitter, watched)):
                watched.append(stack.enter_context(running("worker", command, folder, env=environment)))

            def time_round(count: int) -> float:
                nonlocal total
                assert submitter.child.stdin
                submitter.child.stdin.write(f"{total} {total + count}\n".encode())
                total += count
                return float(_answer(submitter, watched))

            result = (_time_steps if workload.shape == "steps" else _size_and_time)(time_round)
        # A worker in Node writes its tally as it exits.
        _check(tally.read_bytes()[:total], workload.unit)
        return result


def _time_steps(time_round: Callable[[int], float]) -> tuple[int, float]:
    """Every system's tasks have as many steps, so that their starts and ends weigh the same."""
    time_round(5 * GRAIN)
    count, seconds = 0, 0.0
    while seconds < LEAST_SECONDS:
        count, seconds = count + GRAIN * STEPS_OF_A_TASK, seconds + time_round(GRAIN * STEPS_OF_A_TASK)
    return count, seconds


def _size_and_time(time_round: Callable[[int], float]) -> tuple[int, float]:
    # This round includes the worker's start, so it says nothing of the rate.
    time_round(GRAIN)
    count = 5 * GRAIN
    while (seconds := time_round(count)) < WARM_SECONDS:
        count = _scale(count, 1.5 * WARM_SECONDS / seconds)
    while True:
        count = _scale(count, AIM_SECONDS / seconds)
        if (seconds := time_round(count)) >= LEAST_SECONDS:
            return count, seconds


def _scale(count: int, factor: float) -> int:
    return max(1, round(count * factor / GRAIN)) * GRAIN


def _answer(submitter: Process, watched: list[Process]) -> bytes:
    output = submitter.child.stdout
    assert output
    wait_until(lambda: select.select([output], [], [], 0.5)[0], *watched)
    if not (line := output.readline()):
        raise submitter.failure("ended early")
    return line


def _check(tally: bytes, unit: str) -> None:
    never = tally.count(0)
    repeated = len(tally) - never - tally.count(1)
    if never or repeated:
        raise Failure(f"of {len(tally):,} {unit}, {never:,} never ran and {repeated:,} ran more than once")
