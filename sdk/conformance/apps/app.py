"""The suite's app in Python. ../README.md says what each kind and action must do."""

import asyncio
import os
import subprocess
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import leasehold
from leasehold import Context, TaskSpec

app = leasehold.App()
POLL = 0.02


@dataclass
class Order:
    count: int


def mark(path: str) -> None:
    with open(path, "a") as file:
        file.write(f"{os.getpid()}\n")


@app.on_startup
async def start() -> None:
    if Path("no-startup").exists():
        raise RuntimeError("the model is missing")
    await asyncio.sleep(POLL)
    mark("startup")


@app.on_shutdown
async def shut_down() -> None:
    await asyncio.sleep(POLL)
    mark("shutdown")


@app.task
async def echo(value: Any) -> Any:
    return value


@app.task
async def describe(ctx: Context) -> Any:
    return asdict(ctx.task)


@app.task(queue="orders")
async def typed(order: Order) -> int:
    return order.count


@app.task
async def script(ctx: Context, action: Any) -> Any:
    return await Actions(ctx).run(action)


class Actions:
    def __init__(self, ctx: Context) -> None:
        self.ctx = ctx

    async def run(self, action: list[Any]) -> Any:
        name, *arguments = action
        method: Callable[..., Awaitable[Any]] = getattr(self, name)
        return await method(*arguments)

    async def step(self, name: str, action: Any) -> Any:
        return await self.ctx.step(name, self.run, action)

    async def save(self, name: str, action: Any) -> None:
        await self.ctx.save(name, await self.run(action))

    async def save_file(self, name: str, text: str) -> None:
        await asyncio.to_thread((self.ctx.files / name).write_text, text)
        await self.ctx.save(name, None, files=name)

    async def load_file(self, name: str) -> str:
        await self.ctx.load(name)
        return await asyncio.to_thread((self.ctx.files / name).read_text)

    async def load(self, name: str) -> Any:
        return await self.ctx.load(name, default="nothing")

    async def load_order(self, name: str) -> Any:
        return await self.ctx.load(name, Order)

    async def sleep(self, name: str, ms: int) -> None:
        await self.ctx.sleep(name, ms / 1000)

    async def receive(self, name: str, topics: list[str], ms: int | None) -> Any:
        return await self.ctx.receive_any(name, topics, timeout=None if ms is None else ms / 1000)

    async def children(self, children: list[Any]) -> Any:
        spawned = [await self.ctx.spawn(name, TaskSpec.handler(*work)) for name, *work in children]
        return await self.ctx.join(spawned)

    async def progress(self, fraction: float, text: str) -> None:
        await self.ctx.progress(fraction, text)

    async def emit(self, action: Any) -> None:
        await self.ctx.emit(await self.run(action))

    async def sync(self) -> None:
        await self.ctx.sync()

    async def series(self, *actions: Any) -> Any:
        return [await self.run(action) for action in actions]

    async def together(self, *actions: Any) -> Any:
        return await asyncio.gather(*map(self.run, actions))

    async def catch(self, action: Any) -> Any:
        try:
            return await self.run(action)
        except Exception as error:  # noqa: BLE001
            return {"caught": getattr(error, "code", None)}

    async def give_up(self, ms: int, wait: Any) -> None:
        with suppress(asyncio.TimeoutError):
            await asyncio.wait_for(self.run(wait), ms / 1000)

    async def on_stop(self, action: Any, cleanup: Any) -> Any:
        try:
            return await self.run(action)
        except asyncio.CancelledError:
            await self.run(cleanup)
            raise

    async def never_end(self, action: Any) -> None:
        try:
            await self.run(action)
        finally:
            await asyncio.Event().wait()

    async def before_attempt(self, number: int, action: Any) -> Any:
        return await self.run(action) if self.ctx.task.attempt < number else None

    async def throw(self, message: str) -> None:
        raise RuntimeError(message)

    async def fail(self, code: str, message: str) -> None:
        raise leasehold.Fail(message, code=code)

    async def retry_after(self, ms: int, why: str) -> None:
        raise leasehold.RetryAfter(ms / 1000, why)

    async def crash(self, status: int, words: str) -> None:
        os.write(2, words.encode())
        os._exit(status)

    async def value(self, value: Any) -> Any:
        return value

    async def text(self, length: int) -> str:
        return "x" * length

    async def unstorable(self) -> Any:
        return {"ratio": float("nan")}

    async def pid(self) -> int:
        return os.getpid()

    async def edition(self) -> str:
        return "first edition"

    async def secret(self, name: str) -> str:
        return self.ctx.secret(name)

    async def with_secret(self, name: str, action: list[Any]) -> Any:
        value = self.ctx.secret(name)
        return await self.run([it.replace("$SECRET", value) if isinstance(it, str) else it for it in action])

    async def inspect(self) -> str:
        return repr([self.ctx, self.ctx.task, vars(self.ctx), os.environ])

    async def log(self, line: str) -> None:
        print(line)

    async def mark(self, path: str) -> None:
        mark(path)

    async def pause(self, ms: int) -> None:
        await asyncio.sleep(ms / 1000)

    async def gate(self, path: str) -> None:
        while not os.path.exists(path):
            await asyncio.sleep(POLL)

    async def linger(self, told: str, path: str) -> None:
        while not os.path.exists(path):
            try:
                await self.gate(path)
            except asyncio.CancelledError:
                mark(told)

    async def block(self, begun: str, path: str) -> None:
        mark(begun)
        while not os.path.exists(path):
            time.sleep(POLL)  # noqa: ASYNC251

    async def ignore_stop(self) -> None:
        while True:
            with suppress(asyncio.CancelledError):
                await asyncio.Event().wait()

    async def shell(self, command: str) -> None:
        await asyncio.to_thread(subprocess.run, command, shell=True, check=True, close_fds=False)

    async def submit(self, kind: str, value: Any) -> str:
        return (await app.client.submit(TaskSpec.handler(kind, value, queue=self.ctx.task.queue))).id
