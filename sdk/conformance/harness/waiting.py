"""Waiting for conditions, and the files by which handlers say where they are."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
PATIENCE = 30.0


def until(look: Callable[[], T | None], what: str, *, every: float = 0.02, patience: float = PATIENCE) -> T:
    """Gives the first true result of `look`."""
    deadline = time.monotonic() + patience
    while not (found := look()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {patience:g} s for {what}")
        time.sleep(every)
    return found


def marks(path: Path) -> list[int]:
    """The host's process id for each `mark` of the file. This counts runs without asking the server."""
    return [int(line) for line in path.read_text().split()] if path.exists() else []


def until_marked(path: Path, count: int = 1) -> list[int]:
    until(lambda: len(marks(path)) >= count, f"mark {count} in {path.name}", every=0.005)
    return marks(path)
