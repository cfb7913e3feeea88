"""Checked by mypy and never run. Each `type: ignore` is an error that it must find."""

from dataclasses import dataclass
from typing import Any

from typing_extensions import assert_type

import leasehold
from leasehold.testing import FakeWorker

app = leasehold.App()


@dataclass
class Mail:
    text: str


async def plan(mail: Mail) -> list[str]:
    return [mail.text]


@app.task
def length(text: str) -> int:
    return len(text)


@app.task
async def words(text: str) -> list[str]:
    return text.split()


@app.task(retries=1)
def scale(ctx: leasehold.SyncContext, numbers: list[int], by: float = 1) -> float:
    assert_type(ctx.step("length", len, numbers), int)
    assert_type(ctx.join([ctx.spawn("child", length, "a")]), list[int])
    ctx.sleep("nap", [])  # type: ignore[arg-type]
    return sum(numbers) * by


@app.task(deadline="1d")
async def agent(ctx: leasehold.Context, mail: Mail) -> str:
    assert_type(await ctx.step("plan", plan, mail), list[str])
    assert_type(await ctx.step("upper", mail.text.upper), str)
    assert_type(await ctx.join([await ctx.spawn("child", length, "a")]), list[int])
    assert_type(await ctx.receive("mail", Mail, timeout=1, default=None), Mail | None)
    assert_type(await ctx.load("count", int, default=0), int)
    await ctx.step("plan", plan, 1)  # type: ignore[call-overload]
    await ctx.spawn("child", length, 1)  # type: ignore[call-overload]
    return ""


async def submit() -> None:
    assert_type(await (await agent.options(key="k").submit(Mail(""))).result(), str)
    assert_type(scale.submit_sync([1], by=2).result(), float)
    assert_type(await length.submit_batch(["a"]), list[leasehold.Run[int]])
    assert_type(await agent.attach("id").result(), str)
    assert_type(await (await agent.find("key", wait="1m")).result(), str)
    assert_type(app.sync_client.find("key", int).result(), int)
    assert_type(app.sync_client.stats(tenant="a"), leasehold.records.Stats)
    assert_type(next(length.submit_sync("a").logs(follow=True)), str)
    assert_type(FakeWorker().run_sync(length, "a"), int)
    await agent.submit("mail")  # type: ignore[arg-type]
    await agent.submit()  # type: ignore[call-arg]
    scale.submit_sync([1], by="2")  # type: ignore[arg-type]
    await length.submit_batch([1])  # type: ignore[list-item]
    agent.options(retries="3")  # type: ignore[arg-type]
    agent.options(retires=3)  # type: ignore[call-arg]
    app.sync_client.stats(tenant=1)  # type: ignore[arg-type]


def operate(client: leasehold.SyncClient) -> None:
    assert_type(next(client.events(after="now", type=["job.*"], follow=True)), leasehold.records.FeedEvent)
    assert_type(next(client.tasks(state=["failed"], meta={"a": "b"}, since="2h")), leasehold.records.TaskInfo)
    assert_type(client.act_on_jobs("retry", name="etl", dry_run=True), leasehold.records.Acted)
    leasehold.Job(on_failure=length.options(on_failure=leasehold.TaskSpec.command("true")), retain="1d")
    client.act_on_tasks("erase", name="etl")  # type: ignore[arg-type]
    client.jobs(queue="a")  # type: ignore[call-arg]
    agent.options(on_failure=plan)  # type: ignore[arg-type]


def build() -> None:
    job = leasehold.Job()
    split = job.task("split", words, "a b")
    lengths = job.each("lengths", length, split)
    assert_type(lengths, leasehold.Output[list[int]])
    assert_type(app.sync_client.submit_job(job).result(job.task("scale", scale, lengths, 2.0)), float)
    job.task("wrong", length, lengths)  # type: ignore[arg-type]
    job.each("wrong", length, lengths)  # type: ignore[misc]


@app.task
async def loose(payload: dict[str, Any]) -> int:
    return len(payload)


assert_type(loose.submit_sync({}).result(), int)
