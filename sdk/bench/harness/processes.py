"""Child processes that end with the block that started them."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

PATIENCE = 60
GRACE = 10


class Failure(Exception):
    """A measurement that cannot be made or trusted."""


@dataclass(frozen=True)
class Process:
    child: subprocess.Popen[bytes]
    log: Path

    def failure(self, what: str) -> Failure:
        ending = self.log.read_text(errors="replace")[-3000:]
        return Failure(f"the {self.log.stem} {what}" + (f". Its log ends:\n{ending}" if ending else ""))


@contextmanager
def running(
    name: str, command: list[str], folder: Path, stop: int = signal.SIGTERM, **options: Any
) -> Iterator[Process]:
    log = folder / f"{name}.log"
    with log.open("wb") as output:
        streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        child = subprocess.Popen(command, cwd=folder, start_new_session=True, **streams | options)
    try:
        yield Process(child, log)
    finally:
        try:
            child.send_signal(stop)
            with suppress(subprocess.TimeoutExpired):
                child.wait(GRACE)
        finally:
            # The group also holds what a worker has forked.
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()


def wait_until(ready: Callable[[], object], *processes: Process) -> None:
    """Fails if one of the processes ends first. The first of them is blamed if time runs out."""
    deadline = time.monotonic() + PATIENCE
    while not ready():
        for process in processes:
            if process.child.poll() is not None:
                raise process.failure(f"exited with {process.child.returncode}")
        if time.monotonic() > deadline:
            raise processes[0].failure(f"was not done in {PATIENCE} s")
        time.sleep(0.05)
