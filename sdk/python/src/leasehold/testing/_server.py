"""A throw-away server, with workers."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from .._app import App
from .._binary import find_binary
from .._cli import worker_command
from .._client.settings import Settings
from .._client.sync import SyncClient
from .._errors import Error
from .._loading import Source
from .._reload import end_with_parent, hand_back

_START_SECONDS = 60
_LISTENING = re.compile(r"listening on (http\S+)\s")


class Server:
    """A real server on a free port of loopback, with a store of its own. Use it in a `with`.

    `options` are those of `leasehold server`. Its `client` and its workers have no token.
    """

    def __init__(self, *options: str) -> None:
        self._numbers = itertools.count(1)
        with contextlib.ExitStack() as self._stack:
            self._folder = self._stack.enter_context(tempfile.TemporaryDirectory(prefix="leasehold-"))
            store = os.path.join(self._folder, "store")
            command = [find_binary(), "server", "--listen", "127.0.0.1:0", "--store", store, *options]
            log = Path(self._folder, "server.log")
            with log.open("wb") as stderr:
                process = self._stack.enter_context(_start(command, stderr.fileno()))
            self._stack.callback(process.kill)
            if not _comes_to(process, lambda: _LISTENING.search(log.read_text())):
                raise Error(f"the server could not start: {log.read_text()}")
            self.url: str = _LISTENING.findall(log.read_text())[0]
            self.client = SyncClient(self.url)
            self._stack.callback(self.client.close)
            self._stack = self._stack.pop_all()

    def __enter__(self) -> Server:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends the workers and the server, and gives each app its own settings back."""
        self._stack.close()

    def connect(self, app: App) -> None:
        """Points the app at this server, with no worker."""
        link = app.client._session.link
        self._stack.callback(vars(link).update, settings=link.settings, cluster=link.cluster)
        link.settings, link.cluster = Settings(server=self.url), None

    def serve(self, app: App, *options: str, secrets: Mapping[str, str] | None = None) -> None:
        """Points the app at this server, and starts a worker with these options, such as `--slots=4`.

        The worker is another process, which imports the app's modules and sees none of the test's patches.
        `secrets` gives the values that it has, by name.
        """
        self.connect(app)
        name = f"test-{next(self._numbers)}"
        own = ["--server", self.url, "--name", name, "--dir", os.path.join(self._folder, name)]
        if secrets:
            folder = Path(self._folder, f"{name}-secrets")
            folder.mkdir()
            for secret, value in secrets.items():
                # The worker drops one line break at the end.
                (folder / secret).write_bytes(f"{value}\r\n".encode())
            own += ["--secrets", str(folder)]
        worker = _start(worker_command(Source.of(app), [*own, *options]), None)
        self._stack.callback(hand_back, worker)
        if not _comes_to(worker, lambda: any(listed.name == name for listed in self.client.workers())):
            raise Error("the worker could not start, for the reason on stderr")
        kinds = {kind for listed in self.client.workers() if listed.name == name for kind in listed.kinds}
        if missing := app._tasks.keys() - kinds:
            raise Error(f"the worker has no handler {min(missing)!r}: define it at the top level of a module")


def _comes_to(process: subprocess.Popen[bytes], condition: Callable[[], object]) -> bool:
    end = time.monotonic() + _START_SECONDS
    while not condition():
        if process.poll() is not None or time.monotonic() > end:
            return False
        time.sleep(0.01)
    return True


def _start(command: list[str], stderr: int | None) -> subprocess.Popen[bytes]:
    # A developer's own settings, such as a store or a token, are not for these processes.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("LEASEHOLD_")}
    environment["LEASEHOLD_LOG"] = os.environ.get("LEASEHOLD_LOG", "warn")
    # Linux takes the end of the starting thread for the parent's death.
    prepare = end_with_parent if threading.current_thread() is threading.main_thread() else None
    return subprocess.Popen(
        command, env=environment, stdin=subprocess.DEVNULL, stderr=stderr, preexec_fn=prepare
    )
