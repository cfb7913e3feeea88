"""An SDK's workers."""

from pathlib import Path
from typing import Any
from uuid import uuid4

from .process import Process
from .sdks import APPS, COMMANDS
from .server import Server
from .task import Task
from .waiting import until


class Worker(Process):
    def __init__(self, server: Server, sdk: str, folder: Path, *options: str, apps: Path = APPS) -> None:
        self.name = f"{sdk}-{uuid4().hex[:8]}"
        self._server = server
        connection = ["--server", server.url, "--token", server.token]
        start = [str(word).replace(str(APPS), str(apps)) for word in COMMANDS[sdk]]
        command = [*start, *connection, "--name", self.name, "--dir", str(folder / "state"), *options]
        super().__init__(command, folder, server.binary)

    def until_listed(self, state: str = "connected") -> Any:
        def look() -> Any:
            self.check_alive()
            listed = self._server.get("/v1/workers")["items"]
            return next((it for it in listed if (it["name"], it["state"]) == (self.name, state)), None)

        return until(look, f"{self.name} to be {state}", every=0.05)

    def drain(self) -> None:
        """Begins a drain. The worker must have a task, or it may be gone before it is seen draining."""
        self.terminate()
        self.until_listed("draining")

    def upgrade(self) -> None:
        """Returns once the worker's next build has taken over."""

        def count() -> int:
            self.check_alive()
            return self.output().count("upgraded: ")

        before = count()
        self.hang_up()
        until(lambda: count() > before, f"{self.name} to be upgraded")


class Fleet:
    """Workers of one SDK with a queue of their own, so that many fleets can share a server."""

    def __init__(self, server: Server, sdk: str, folder: Path) -> None:
        self.server = server
        self.folder = folder
        self.queue = f"{sdk}-{uuid4().hex[:8]}"
        self.workers: list[Worker] = []
        self.apps = APPS
        self._sdk = sdk

    def launch(self, *options: str, folder: Path | None = None) -> Worker:
        """Starts a worker with just these options, and does not wait for it."""
        folder = folder or self.folder / f"worker-{len(self.workers)}"
        self.workers.append(Worker(self.server, self._sdk, folder, *options, apps=self.apps))
        return self.workers[-1]

    def add_worker(self, *options: str) -> Worker:
        worker = self.launch("--queue", self.queue, "--slots", "100", *options)
        worker.until_listed()
        return worker

    def submit(self, kind: str, input: object = None, **fields: object) -> Task:
        task = self.server.post("/v1/tasks", {"kind": kind, "input": input, "queue": self.queue, **fields})
        return Task(self.server, task["id"])

    def script(self, *actions: object, **fields: object) -> Task:
        """Submits a task that does the actions in turn, and outputs the list of their results."""
        return self.submit("script", ["series", *actions], **fields)

    def close(self) -> None:
        for worker in self.workers:
            worker.close()
