"""`--reload`: runs a worker, and starts it again whenever a Python file changes."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import time

_POLL_SECONDS = 0.2
_BAD_USAGE = 2
_PR_SET_PDEATHSIG = 1
_UNWATCHED = frozenset({"__pycache__", "node_modules", "site-packages"})
# Virtual environments and build caches have one of these.
_MARKS = frozenset({"pyvenv.cfg", "CACHEDIR.TAG"})


def end_with_parent() -> None:
    """Called in a new child, it has Linux send that a SIGTERM when its parent dies."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)


def hand_back(worker: subprocess.Popen[bytes]) -> None:
    """A worker hands its tasks back at its second signal. Two of one kind could arrive as one."""
    while worker.poll() is None:
        worker.send_signal(signal.SIGTERM)
        worker.send_signal(signal.SIGINT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            worker.wait(10)


def watch(command: list[str], folders: list[str]) -> int:
    """Gives the exit status, once a signal has ended the worker."""
    signals: list[int] = []
    worker: subprocess.Popen[bytes] | None = None
    had_terminal = os.isatty(2)

    def on_signal(number: int, frame: object) -> None:
        # As for the worker itself, SIGHUP asks for an upgrade unless the terminal has closed.
        if number != signal.SIGHUP or (had_terminal and not os.isatty(2)):
            signals.append(number)
        elif worker is not None:
            worker.send_signal(number)

    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, on_signal)
    # Python would take a file that is edited within a second, and keeps its size, for the one it has cached.
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}
    while not signals:
        files = _files(folders)
        # In a session of its own it gets a Ctrl-C only once, from here.
        worker = subprocess.Popen(
            command, env=environment, start_new_session=True, preexec_fn=end_with_parent
        )
        has_told = False
        while not signals and not (changed := files ^ _files(folders)):
            if worker.poll() == _BAD_USAGE:
                return _BAD_USAGE
            if worker.returncode is not None and not has_told:
                has_told = True
                print(
                    "leasehold: the worker has ended, and starts again when a file changes", file=sys.stderr
                )
            time.sleep(_POLL_SECONDS)
        if signals:
            return _drain(worker, signals)
        print(
            f"leasehold: {os.path.relpath(min(changed)[0])} has changed, so the worker starts again",
            file=sys.stderr,
        )
        hand_back(worker)
    return 0


def _drain(worker: subprocess.Popen[bytes], signals: list[int]) -> int:
    if worker.poll() is not None:
        return 0
    while worker.poll() is None:
        if signals:
            signals.pop()
            worker.terminate()
        time.sleep(0.05)
    return worker.returncode


def _files(folders: list[str]) -> set[tuple[str, int, int]]:
    found = set()
    for root in set(folders):
        for folder, below, names in os.walk(root):
            if folder != root and _MARKS.intersection(names):
                below.clear()
                continue
            below[:] = [name for name in below if not name.startswith(".") and name not in _UNWATCHED]
            for name in names:
                if name.endswith(".py") and not name.startswith("."):
                    with contextlib.suppress(OSError):
                        status = os.stat(path := os.path.join(folder, name))
                        found.add((path, status.st_mtime_ns, status.st_size))
    return found
