"""An agent that answers mail: it plans, has sub-agents look things up, and replies once a person approves.

    python web.py                            # all in one, with a local store
    python -m leasehold worker agent:app     # or as a worker for a server

The model is a stand-in, so that this runs with no account.
"""

import asyncio
from dataclasses import dataclass

import leasehold

app = leasehold.App()


@dataclass
class Mail:
    id: str
    thread: str
    text: str


@dataclass
class Plan:
    questions: list[str]


async def llm(mail: Mail) -> Plan:
    print(f"paying for a plan for {mail.id}")
    await asyncio.sleep(0.1)
    return Plan([f"{part.strip()}?" for part in mail.text.split("?") if part.strip()])


def search(question: str) -> str:
    print(f"searching for {question!r}")
    return f"See page {len(question)} for: {question}"


def send_reply(answers: list[str], idempotency_key: str) -> str:
    # A step can run twice if its worker dies just before the save, so an effect gets a key.
    print(f"sending the reply, once for {idempotency_key}")
    return "\n".join(answers)


@app.task(retries=3, timeout="5m")
async def research(ctx: leasehold.Context, question: str) -> str:
    return await ctx.step("search", search, question)


@app.task(retries=3, deadline="14d")
async def agent(ctx: leasehold.Context, mail: Mail) -> str:
    plan = await ctx.step("plan", llm, mail)
    found = await ctx.join([await ctx.spawn(f"ask/{i}", research, q) for i, q in enumerate(plan.questions)])

    async def show_draft() -> None:
        await ctx.emit({"draft": found})

    # In a step, since the code between steps runs again after each long wait.
    await ctx.step("show", show_draft)
    if not await ctx.receive("approval", bool, timeout="3d", default=False):
        return "declined"
    return await ctx.step("reply", send_reply, found, f"{ctx.task.id}/reply")
