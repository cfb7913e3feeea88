"""A program in a folder of its own, with all that it starts."""

import os
import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

from .waiting import PATIENCE, until


class Process:
    def __init__(self, command: Sequence[str | Path], folder: Path, binary: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        # Descendants inherit this, so it finds those too that have lost their parent or left its group.
        self._family = uuid4().hex
        # A developer's own settings could name their server or store.
        env = {name: value for name, value in os.environ.items() if not name.startswith("LEASEHOLD_")}
        env |= {"LEASEHOLD_BIN": str(binary), "CONFORMANCE_FAMILY": self._family}
        self._log = folder / "output"
        with self._log.open("wb") as log:
            self._child = subprocess.Popen(
                command, cwd=folder, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        self.pid = self._child.pid

    def output(self) -> str:
        return self._log.read_text(errors="replace")

    def check_alive(self) -> None:
        if (status := self._child.poll()) is not None:
            raise RuntimeError(f"{self._child.args!r} has exited with {status}:\n{self.output()}")

    def terminate(self) -> None:
        self._child.terminate()

    def hang_up(self) -> None:
        self._child.send_signal(signal.SIGHUP)

    def kill(self) -> None:
        self._child.kill()

    def wait(self) -> int:
        return self._child.wait(PATIENCE)

    def family(self) -> list[int]:
        """The living processes that it has started, directly or not, and itself."""
        found = []
        for entry in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if self._family.encode() in (entry / "environ").read_bytes():
                    found.append(int(entry.name))
        return found

    def left_behind(self, patience: float = PATIENCE) -> list[int]:
        """Those of the family that do not end by themselves in that time."""
        with suppress(TimeoutError):
            until(lambda: not self.family(), "its processes to end", every=0.05, patience=patience)
        return self.family()

    def close(self) -> None:
        self.kill()
        self.wait()
        while family := self.family():
            for pid in family:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
