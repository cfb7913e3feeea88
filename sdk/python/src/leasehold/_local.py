"""The local store: a server and a worker that a program brings with it when there is no other."""

from __future__ import annotations

import atexit
import json
import os
import subprocess
import sys
import time
from typing import TYPE_CHECKING, Any

from ._binary import find_binary
from ._errors import Error, Unreachable
from ._loading import Source

if TYPE_CHECKING:
    from ._app import App

# Most handlers wait for others more than they compute.
DEFAULT_SLOTS = 100
# A program that is ending may hold the store for a moment after it has stopped serving.
_TAKEOVER_TRIES = 3


class LocalStore:
    def __init__(self, app: App) -> None:
        self._app = app
        self._process: subprocess.Popen[bytes] | None = None
        self._announcement: dict[str, Any] | None = None
        self._folder: str | None = None
        self._is_closed = False

    def ensure(self) -> dict[str, Any]:
        """Starts `leasehold local` unless it is running, and gives the line that it printed."""
        if self._is_closed:
            raise Unreachable("the local store has closed, since this program is ending")
        earlier = self._announcement
        if earlier is not None and self._process is not None and self._process.poll() is None:
            return earlier
        if not self._app._tasks:
            raise Unreachable(
                "no server is named or listening, and this app has no handlers to serve a local store with: "
                "start `leasehold server`, or name one in LEASEHOLD_SERVER"
            )
        for tries_left in reversed(range(1 if earlier is None else _TAKEOVER_TRIES)):
            if (announcement := self._start()) is not None:
                if earlier is None or earlier["joined"] != announcement["joined"]:
                    self._tell(announcement)
                self._announcement = announcement
                return announcement
            if tries_left:
                time.sleep(0.3)
        raise Error(
            "the local store could not start, for the reason on stderr. Its worker imports the modules that "
            'define handlers, so code in them that submits must be under `if __name__ == "__main__":`'
        )

    def _start(self) -> dict[str, Any] | None:
        host = Source.of(self._app).host_command()
        command = [find_binary(), "local", "--host", host]
        command += ["--slots", os.environ.get("LEASEHOLD_SLOTS") or str(DEFAULT_SLOTS)]
        command += ["--processes", os.environ.get("LEASEHOLD_PROCESSES") or "1"]
        if self._folder is None:
            self._folder = os.getcwd()
            atexit.register(self._close)
            os.register_at_fork(after_in_child=self._disown)
        self._stop()
        # It ends when its stdin closes, as that does however this process ends. In a session of its own it is
        # out of reach of a Ctrl-C, which the program may catch.
        self._process = subprocess.Popen(
            command,
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=self._folder,
            start_new_session=True,
        )
        assert self._process.stdout is not None
        with self._process.stdout as stdout:
            line = stdout.readline()
        announcement: dict[str, Any] | None = json.loads(line) if line else None
        if announcement is None or announcement["joined"]:
            self._stop()
        return announcement

    def _tell(self, announcement: dict[str, Any]) -> None:
        how = (
            "which another program serves"
            if announcement["joined"]
            else "whose tasks run only while this program does"
        )
        schedules = ", and which fires no schedules" if self._app._schedules else ""
        print(
            f"leasehold: no server is in use, so this is the local store {announcement['store']}, "
            f"{how}{schedules}",
            file=sys.stderr,
        )

    def _stop(self) -> None:
        process, self._process = self._process, None
        if process is not None and process.stdin is not None:
            process.stdin.close()
            process.wait()

    def _close(self) -> None:
        self._is_closed = True
        self._stop()

    def _disown(self) -> None:
        """The child of a fork must not keep the store open."""
        process, self._process = self._process, None
        if process is not None and process.stdin is not None:
            process.stdin.close()
            # It is the parent's to wait for.
            process.returncode = 0
