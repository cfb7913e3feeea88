"""The kinds `echo` and `script` of the suite's app as plain `def` handlers, which run in threads."""

import contextvars
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any

import leasehold
from leasehold import Cancelled, Suspended, SyncContext, TaskSpec

app = leasehold.App()
POLL = 0.02


def mark(path: str) -> None:
    with open(path, "a") as file:
        file.write(f"{os.getpid()}\n")


@app.task
def echo(value: Any) -> Any:
    return value


@app.task
def script(ctx: SyncContext, action: Any) -> Any:
    return Actions(ctx).run(action)


class Actions:
    def __init__(self, ctx: SyncContext) -> None:
        self.ctx = ctx
        self.thread = threading.current_thread()

    def run(self, action: list[Any]) -> Any:
        name, *arguments = action
        method: Callable[..., Any] = getattr(self, name)
        return method(*arguments)

    def step(self, name: str, action: Any) -> Any:
        return self.ctx.step(name, self.run, action)

    def save(self, name: str, action: Any) -> None:
        self.ctx.save(name, self.run(action))

    def save_file(self, name: str, text: str) -> None:
        (self.ctx.files / name).write_text(text)
        self.ctx.save(name, None, files=[self.ctx.files / name])

    def load_file(self, name: str) -> str:
        self.ctx.load(name)
        return (self.ctx.files / name).read_text()

    def load(self, name: str) -> Any:
        return self.ctx.load(name, default="nothing")

    def sleep(self, name: str, ms: int) -> None:
        self.ctx.sleep(name, ms / 1000)

    def receive(self, name: str, topics: list[str], ms: int | None) -> Any:
        return self.ctx.receive_any(name, topics, timeout=None if ms is None else ms / 1000)

    def children(self, children: list[Any]) -> Any:
        return self.ctx.join([self.ctx.spawn(name, TaskSpec.handler(*work)) for name, *work in children])

    def progress(self, fraction: float, text: str) -> None:
        self.ctx.progress(fraction, text)

    def emit(self, action: Any) -> None:
        self.ctx.emit(self.run(action))

    def sync(self) -> None:
        self.ctx.sync()

    def series(self, *actions: Any) -> Any:
        return [self.run(action) for action in actions]

    def together(self, *actions: Any) -> Any:
        """An error is raised at once, as by `gather`. After a stop it waits for its threads."""
        pool = ThreadPoolExecutor(len(actions))
        try:
            branches = [pool.submit(contextvars.copy_context().run, self.run, action) for action in actions]
            for branch in wait(branches, return_when=FIRST_EXCEPTION).done:
                branch.result()
            return [branch.result() for branch in branches]
        finally:
            pool.shutdown(wait=self.ctx.stopping)

    def catch(self, action: Any) -> Any:
        try:
            return self.run(action)
        except Exception as error:  # noqa: BLE001
            return {"caught": getattr(error, "code", None)}

    def on_stop(self, action: Any, cleanup: Any) -> Any:
        try:
            return self.run(action)
        except (Cancelled, Suspended):
            self.run(cleanup)
            raise

    def never_end(self, action: Any) -> None:
        try:
            self.run(action)
        finally:
            threading.Event().wait()

    def before_attempt(self, number: int, action: Any) -> Any:
        return self.run(action) if self.ctx.task.attempt < number else None

    def throw(self, message: str) -> None:
        raise RuntimeError(message)

    def fail(self, code: str, message: str) -> None:
        raise leasehold.Fail(message, code=code)

    def retry_after(self, ms: int, why: str) -> None:
        raise leasehold.RetryAfter(ms / 1000, why)

    def value(self, value: Any) -> Any:
        return value

    def text(self, length: int) -> str:
        return "x" * length

    def pid(self) -> int:
        return os.getpid()

    def edition(self) -> str:
        return "first edition"

    def secret(self, name: str) -> str:
        return self.ctx.secret(name)

    def with_secret(self, name: str, action: list[Any]) -> Any:
        value = self.ctx.secret(name)
        return self.run([it.replace("$SECRET", value) if isinstance(it, str) else it for it in action])

    def inspect(self) -> str:
        return repr([self.ctx, self.ctx.task, vars(self.ctx), os.environ])

    def log(self, line: str) -> None:
        print(line)

    def mark(self, path: str) -> None:
        mark(path)

    def pause(self, ms: int) -> None:
        time.sleep(ms / 1000)

    def gate(self, path: str) -> None:
        while not os.path.exists(path):
            # The host interrupts only the handler's own thread.
            if self.ctx.stopping and threading.current_thread() is not self.thread:
                raise Cancelled
            time.sleep(POLL)

    def linger(self, told: str, path: str) -> None:
        try:
            self.gate(path)
        except (Cancelled, Suspended):
            mark(told)
        while not os.path.exists(path):
            time.sleep(POLL)

    def block(self, begun: str, path: str) -> None:
        """No exception reaches a thread that is within a call to C, such as the wait for this lock."""
        lock = threading.Lock()
        lock.acquire()

        def release() -> None:
            mark(begun)
            while not os.path.exists(path):
                time.sleep(POLL)
            lock.release()

        # A stop that is quicker than this thread must not keep it from the lock.
        with suppress(Cancelled):
            threading.Thread(target=release, daemon=True).start()
        lock.acquire()

    def ignore_stop(self) -> None:
        while True:
            with suppress(Cancelled):
                time.sleep(3600)
