"""The faults. Handlers mark files as they go, so reruns are counted without asking the server."""

import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from harness.task import Task
from harness.waiting import marks, until_marked
from harness.worker import Fleet, Worker

from .figure import Figure, at_least, count, seconds

KILLS = 10
BLOCKED_SECONDS = 30
OUTAGE_SECONDS = 45
# A process that has not ended this long after its worker counts as left.
LINGER_SECONDS = 5
# Each host is given a child that would outlast the drill, so that there is something to leave behind.
STRAY_CHILD = ["shell", "sleep 300 &"]


def kill_the_command(fleet: Fleet) -> list[Figure]:
    return _kill_repeatedly(fleet, fleet.add_worker(), lambda worker: worker.pid)


def kill_the_program(fleet: Fleet) -> list[Figure]:
    """Gives no figures if the SDK's command becomes `leasehold worker`, as that is then the other case."""
    first = fleet.add_worker()
    if _program(fleet, first) == first.pid:
        return []
    return _kill_repeatedly(fleet, first, lambda worker: _program(fleet, worker))


def _program(fleet: Fleet, worker: Worker) -> int:
    for pid in worker.family():
        with suppress(OSError):
            arguments = Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0")
            if arguments[1:2] == [b"worker"] and fleet.server.binary.samefile(f"/proc/{pid}/exe"):
                return pid
    raise RuntimeError("the SDK's command has started no `leasehold worker`")


def _kill_repeatedly(fleet: Fleet, victim: Worker, pick: Callable[[Worker], int]) -> list[Figure]:
    begun, settled, go = (fleet.folder / name for name in ("begun", "settled", "go"))
    task = fleet.script(["mark", begun], STRAY_CHILD, ["mark", settled], ["gate", go], lost_retries=KILLS)
    slowest, left = 0.0, 0
    for run in range(1, KILLS + 1):
        until_marked(settled, run)
        spare = fleet.add_worker()
        pid = pick(victim)
        before = time.monotonic()
        os.kill(pid, signal.SIGKILL)
        host = until_marked(begun, run + 1)[-1]
        slowest = max(slowest, time.monotonic() - before)
        if host not in spare.family():
            raise RuntimeError("the task has started again, but not on the other worker")
        left += len(victim.left_behind(LINGER_SECONDS))
        victim = spare
    go.touch()
    task.output()
    return [
        seconds(f"its task starts elsewhere, slowest of {KILLS}", slowest, 0.5),
        count("processes left", left + _left_after_a_drain(victim), 0),
    ]


def block_the_loop(fleet: Fleet) -> list[Figure]:
    worker = fleet.add_worker()
    stepping, waiting, blocked, stepped, go, release = (
        fleet.folder / name for name in ("stepping", "waiting", "blocked", "stepped", "go", "release")
    )
    step = ["step", "slow", ["series", ["mark", stepping], ["gate", go], ["mark", stepped]]]
    in_a_step = fleet.script(STRAY_CHILD, step)
    until_marked(stepping)
    blocker = fleet.script(["gate", waiting], ["pause", 200], ["block", blocked, release])
    in_a_wait = fleet.script(["step", "before", ["mark", waiting]], ["receive", "approval", ["go"], None])
    until_marked(blocked)
    was_in_place = in_a_wait.outcomes() == [None]

    # What both neighbours wait for comes halfway, long after the wait was due to be suspended.
    time.sleep(BLOCKED_SECONDS / 2)
    go.touch()
    in_a_wait.send("go", 1)
    time.sleep(BLOCKED_SECONDS / 2)
    if marks(stepped) or not was_in_place:
        raise RuntimeError("the neighbours were not held up by the blocked loop, so this has shown nothing")
    release.touch()

    tasks = [blocker, in_a_step, in_a_wait]
    return [
        count("results kept", _succeeded(tasks), len(tasks)),
        count("reruns", sum(len(marks(path)) - 1 for path in (stepping, waiting, blocked)), 0),
        count("attempts lost, failed or handed back", _spoilt(tasks), 0),
        count("hosts replaced", len(marks(worker.folder / "startup")) - 1, 0),
        count("processes left", _left_after_a_drain(worker), 0),
    ]


def take_the_server_away(fleet: Fleet) -> list[Figure]:
    worker = fleet.add_worker()
    begun, during, after = (fleet.folder / name for name in ("begun", "during", "after"))
    tallies = [fleet.folder / f"steps-{n}" for n in range(4)]
    # Steps of a second each, of which the last few come after the outage.
    steps = OUTAGE_SECONDS + 3

    def submit(*actions: object) -> Task:
        return fleet.script(["mark", begun], *actions)

    def step(number: int, tally: Path) -> object:
        return ["step", f"step {number}", ["series", ["pause", 1000], ["mark", tally]]]

    steppers = [submit(["gate", during], *(step(n, tally) for n in range(steps))) for tally in tallies]
    tasks = steppers + [submit(STRAY_CHILD, ["gate", gate]) for gate in (during, after) for _ in range(4)]
    until_marked(begun, len(tasks))
    with fleet.server.outage():
        during.touch()
        time.sleep(OUTAGE_SECONDS)
        fewest = min(len(marks(tally)) for tally in tallies)
    worker.until_listed()
    after.touch()

    return [
        count("results kept, of which 4 came meanwhile", _succeeded(tasks), len(tasks)),
        count("reruns of tasks", len(marks(begun)) - len(tasks), 0),
        count("reruns of steps", sum(max(len(marks(tally)) - steps, 0) for tally in tallies), 0),
        at_least("steps of 1 s meanwhile, fewest of 4 tasks", fewest, OUTAGE_SECONDS * 4 // 5),
        count("steps stored", sum(len(task.saved_names()) for task in steppers), steps * len(steppers)),
        count("attempts lost, failed or handed back", _spoilt(tasks), 0),
        count("processes left", _left_after_a_drain(worker), 0),
    ]


def _succeeded(tasks: list[Task]) -> int:
    return sum(task.final()["state"] == "succeeded" for task in tasks)


def _spoilt(tasks: list[Task]) -> int:
    errors = [attempt["error"] or {} for task in tasks for attempt in task.get()["attempts"][:-1]]
    return sum(error.get("code") != "suspended" for error in errors)


def _left_after_a_drain(worker: Worker) -> int:
    worker.terminate()
    worker.wait()
    return len(worker.left_behind(LINGER_SECONDS))


CASES: dict[str, Callable[[Fleet], list[Figure]]] = {
    "kill -9 of the worker's command": kill_the_command,
    "kill -9 of the `leasehold worker` under that command": kill_the_program,
    f"the event loop is blocked for {BLOCKED_SECONDS} s, beside a step and a wait": block_the_loop,
    f"the server is killed and away for {OUTAGE_SECONDS} s": take_the_server_away,
}
