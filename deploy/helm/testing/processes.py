"""Running programs, and waiting for conditions."""

import signal
import socket
import ssl
import subprocess
import time
import urllib.request
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

ports: set[int] = set()


def free_port() -> int:
    while True:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port: int = listener.getsockname()[1]
        if port not in ports:
            ports.add(port)
            return port


def attempt(*command: str | Path, **options: Any) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, text=True, timeout=60, check=False, **options)


def run(*command: str | Path, **options: Any) -> str:
    done = attempt(*command, **options)
    assert done.returncode == 0, f"{' '.join(map(str, command))} has failed:\n{done.stdout}{done.stderr}"
    return done.stdout


def fetch(url: str, trusted: Path | None = None, token: str | None = None) -> bytes | None:
    """The body, or None if there is no good answer."""
    request = urllib.request.Request(url, headers={"Authorization": f"Bearer {token}"} if token else {})
    context = ssl.create_default_context(cafile=trusted) if trusted else None
    try:
        with urllib.request.urlopen(request, timeout=10, context=context) as reply:
            return bytes(reply.read())
    except OSError:
        return None


def wait_for(what: str, condition: Callable[[], object], seconds: float = 60) -> None:
    end = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < end, f"waited {seconds} s for {what}"
        time.sleep(0.2)


class Daemons(ExitStack):
    """Programs that each log to a file in the folder, and are stopped in the reverse order."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder = folder

    def start(
        self, name: str, *command: str | Path, stop: int = signal.SIGKILL, **options: Any
    ) -> subprocess.Popen[bytes]:
        with (self.folder / f"{name}.log").open("a") as log:
            process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **options)
        self.callback(process.wait)
        self.callback(process.send_signal, stop)
        return process
