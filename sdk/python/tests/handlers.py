"""The app that the shared worker serves."""

from __future__ import annotations

import asyncio
import logging
import multiprocessing
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from uuid import UUID, uuid4

import pydantic

import leasehold
from leasehold import Context, SyncContext

app = leasehold.App()
log = logging.getLogger("handlers")


class Line(pydantic.BaseModel):
    sku: str
    count: int = pydantic.Field(gt=0)


@dataclass
class Order:
    id: UUID
    at: datetime
    lines: list[Line]


@app.task
async def echo(value):
    return value


@app.task
def add(a: int, b: int = 1) -> int:
    return a + b


@app.task
def total(numbers: list[int]) -> int:
    return sum(numbers)


@app.task
def upto(count: int) -> list[int]:
    return list(range(count))


@app.task(retries=2, backoff=0.01)
async def first_line(order: Order) -> tuple[datetime, Line]:
    return order.at, order.lines[0]


@app.task(retries=2, backoff=0.01)
async def unstorable(how: str):
    loop = []
    loop.append(loop)
    return {"found": [1, {"object": object(), "nan": float("nan"), "loop": loop, "large": "x" * 2**21}[how]]}


@app.task
async def fail(how: str) -> None:
    async def leave():
        sys.exit(3)

    if how == "exit":
        await asyncio.gather(leave())
    if how == "thread":
        await asyncio.to_thread(next, iter([]))
    if how == "cancelled":
        raise asyncio.CancelledError
    if how == "own":
        raise leasehold.Fail("no such account", code="no_account")
    raise KeyError(how)


@app.task
def alert(failed: leasehold.records.FailedWork) -> leasehold.records.FailedWork:
    return failed


@dataclass
class NoAccount(leasehold.Fail):
    account: str


@dataclass
class Declined(leasehold.Fail):
    """That it can be defined is the test: `code` must not inherit a default."""

    code: str
    reason: str


class Busy(leasehold.RetryAfter):
    def __init__(self):
        pass


class ApiError(Exception):
    def __getattr__(self, name):
        return {}[name]


@app.task
def raise_oddly(how: str) -> None:
    raise {"fail": NoAccount("a-17"), "retry": Busy(), "lookup": ApiError("quota")}[how]


@app.task
async def later(ctx: Context) -> int:
    if ctx.task.attempt == 1:
        raise leasehold.RetryAfter(0.05, "too many requests")
    return ctx.task.attempt


@app.task
async def chatter(ctx: Context, word: str) -> None:
    print(word, "printed")
    await ctx.receive("go")
    log.info("%s logged", word)
    await ctx.step("thread", print, word, "in a thread", file=sys.stderr)
    await asyncio.get_running_loop().run_in_executor(None, print, word, "in the executor")
    print(word, "unfinished \0 é", end="")


@app.task
def chatter_sync(ctx: SyncContext, word: str) -> None:
    print(word, "printed")
    ctx.receive("go")
    log.info("%s logged", word)
    with ThreadPoolExecutor() as pool:
        pool.submit(ctx.step, "thread", print, word, "in a thread").result()
    sys.stdout.buffer.write(f"{word} in the executor\n".encode())
    print(word, "unfinished \0 é", end="")


def paid(what: str) -> Line:
    print("paying for", what)
    return Line(sku=what, count=1)


@app.task(retries=1, backoff=0.01)
async def every_verb(ctx: Context) -> list:
    line, id = await ctx.step("line", paid, "a"), await ctx.step("id", uuid4)
    if await ctx.load("id/first", UUID) is None:
        await ctx.save("id/first", id)
        raise RuntimeError("once")
    await ctx.sleep("nap", 0.01)
    sums = await ctx.join([await ctx.spawn(f"add/{n}", add, n, b=10) for n in range(2)])
    await ctx.progress(0.5, "half")
    await ctx.emit(line)
    await ctx.sync()
    silence = await ctx.receive("nobody", timeout=0.01, default="silence")
    heard = await ctx.receive_any("either", ["x", "y"])
    return [line.sku, id == await ctx.load("id/first", UUID), sums, silence, heard, ctx.task.meta]


@app.task(retries=1, backoff=0.01)
def every_verb_sync(ctx: SyncContext) -> list:
    line, id = ctx.step("line", paid, "a"), ctx.step("id", uuid4)
    if ctx.load("id/first", UUID) is None:
        ctx.save("id/first", id)
        raise RuntimeError("once")
    ctx.sleep("nap", 0.01)
    sums = ctx.join([ctx.spawn(f"add/{n}", add, n, b=10) for n in range(2)])
    ctx.progress(0.5, "half")
    ctx.emit(line)
    ctx.sync()
    silence = ctx.receive("nobody", timeout=0.01, default="silence")
    heard = ctx.receive_any("either", ["x", "y"])
    return [line.sku, id == ctx.load("id/first", UUID), sums, silence, heard, ctx.task.meta]


@app.task(retries=3, backoff=0.01)
async def changed(ctx: Context) -> None:
    if ctx.task.attempt == 1:
        await ctx.step("line", lambda: {"sku": "a"})
        raise RuntimeError("deploy")
    await ctx.step("line", paid, "b")


@app.task(retries=3, backoff=0.01)
async def misuse(ctx: Context, how: str) -> None:
    if how == "twice":
        await ctx.step("same", paid, "a")
        await ctx.step("same", paid, "a")
    if how == "unannotated":
        await ctx.step("vague", lambda: paid("a"))
    if how == "huge":
        await ctx.save("huge", "x" * (17 << 20))
    await ctx.join([await ctx.spawn("child", fail, "own")])


@app.task
async def wait_beside_a_step(ctx: Context) -> list:
    async def slow() -> str:
        await asyncio.sleep(2.5)
        print("the step has ended")
        return "slow"

    try:
        found = await asyncio.gather(ctx.step("slow", slow), ctx.receive("go"), return_exceptions=True)
    except Exception:  # noqa: BLE001
        found = []
    print("past the wait")
    return found


@app.task
def wait_sync(ctx: SyncContext) -> int:
    try:
        return ctx.receive("go", int)
    except leasehold.Suspended:
        print("suspended")
        raise


@app.task(retries=1, backoff=0.01)
async def fail_beside_a_step(ctx: Context) -> str:
    async def slow() -> int:
        await asyncio.sleep(0.3)
        return ctx.task.attempt

    async def flaky() -> int:
        return 1 // (ctx.task.attempt - 1)

    return str(await asyncio.gather(ctx.step("slow", slow), ctx.step("flaky", flaky)))


@app.task
async def give_up_a_wait(ctx: Context, name: str = "first") -> int:
    try:
        await asyncio.wait_for(ctx.receive("first", topic="go"), 0.05)
    except asyncio.TimeoutError:
        print("gave up")
    return await ctx.receive(name, int, topic="go")


def keep_busy(how: str) -> None:
    """A function of its own, since Python 3.13.0 can skip a `finally` that is right around a `while`."""
    while how == "spin":
        pass
    while how == "log":
        log.info("still here")


def stay(how: str) -> None:
    try:
        print("begun")
        keep_busy(how)
        time.sleep(600)
    finally:
        print("cleaned up")


@app.task(stop_grace=60)
def stay_sync(ctx: SyncContext, how: str) -> None:
    try:
        stay(how)
    except leasehold.Cancelled:
        ctx.save("checkpoint", ctx.stopping)
        raise


@app.task(stop_grace=60)
async def stay_async(ctx: Context, how: str) -> None:
    try:
        if how == "step":
            await ctx.step("stay", stay, "sleep")
        print("begun")
        await asyncio.sleep(600)
    except asyncio.CancelledError:
        await ctx.save("checkpoint", ctx.stopping)
        if how != "step":
            print("cleaned up")
        raise


@app.task
async def submit_from_a_handler(n: int) -> int:
    return await (await add.submit(n)).result()


@app.task
def fork(n: int) -> list[int]:
    with multiprocessing.get_context("fork").Pool(2) as pool:
        return pool.map(abs, range(-n, 0))


@app.task
def until_exists(path: Path) -> int:
    print("begun")
    while not path.exists():
        time.sleep(0.01)
    return os.getpid()


@app.task(retries=1, backoff=0.01)
async def flood(ctx: Context, lines: int) -> None:
    for number in range(lines):
        print(f"é {ctx.task.attempt} {number}")
    if ctx.task.attempt == 1:
        raise RuntimeError("once")


@app.task
async def block_unless_first(folder: Path) -> None:
    is_first = not (folder / "first").exists()
    (folder / "first").touch()
    while not is_first and not (folder / "go").exists():
        time.sleep(0.01)  # noqa: ASYNC251


@app.task
def shout(ctx: SyncContext) -> None:
    (ctx.files / "out").write_text((ctx.files / "in").read_text().upper())
