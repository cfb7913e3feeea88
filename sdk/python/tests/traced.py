"""An app whose handlers tell of the spans that they make. Its provider is its own, and not the global one."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

from opentelemetry.sdk.trace import TracerProvider

import leasehold
from leasehold import Context, SyncContext

app = leasehold.App()
tracer = TracerProvider().get_tracer("tests")
TOGETHER = 4
_arrived: list[str] = []
_all_arrived = asyncio.Event()
_barrier = threading.Barrier(TOGETHER)


def header(span) -> str:
    return f"00-{span.trace_id:032x}-{span.span_id:016x}-{span.trace_flags:02x}"


def parent_here() -> str | None:
    with tracer.start_as_current_span("inner") as span:
        return span.parent and header(span.parent)


async def parent_here_async() -> str | None:
    return parent_here()


@app.task
async def on_the_loop(ctx: Context) -> list[str | None]:
    _arrived.append(ctx.task.id)
    if len(_arrived) == TOGETHER:
        _all_arrived.set()
    await _all_arrived.wait()
    steps = [await ctx.step("async", parent_here_async), await ctx.step("thread", parent_here)]
    return [ctx.task.traceparent, parent_here(), *steps]


@app.task
def in_a_thread(ctx: SyncContext) -> list[str | None]:
    _barrier.wait(60)
    with ThreadPoolExecutor(1) as pool:
        steps = [ctx.step("here", parent_here), pool.submit(ctx.step, "pooled", parent_here).result()]
        assert pool.submit(parent_here).result() is None
    return [ctx.task.traceparent, parent_here(), *steps]


@app.task
async def leaf() -> str | None:
    return parent_here()


@app.task
async def family(ctx: Context) -> dict[str, str | None]:
    with tracer.start_as_current_span("handler") as span:
        submitted = await leaf.options(name="submitted").submit()
        assert await ctx.step("step", parent_here) == header(span.context)
    child = await ctx.spawn("child", leaf.options(name="spawned"))
    return {
        "span": header(span.context),
        "parent": header(span.parent),
        "submitted": submitted.id,
        "spawned": child.id,
    }
