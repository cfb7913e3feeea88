"""What an `exclusive` handler leaves behind. The conformance suite has the code that it awaits."""

import sys

import pytest
from support import log_of, running, until

from leasehold import TaskSpec
from leasehold.testing import Server

APP = """
import asyncio, contextvars, threading, time, leasehold
app = leasehold.App()
left = []

async def task_that_tidies():
    try:
        await asyncio.Event().wait()
    finally:
        await asyncio.shield(asyncio.sleep(0.1))
        print("tidied")

def sleep(begun):
    begun.set()
    time.sleep(3600)

def thread_that_tidies(begun):
    try:
        sleep(begun)
    finally:
        time.sleep(0.1)
        print("tidied")

@app.task
async def leaves(ctx, what: str, ending: str):
    if what == "task":
        left.append(asyncio.create_task(task_that_tidies()))
        await asyncio.sleep(0)
    elif what == "branch":
        await asyncio.gather(task_that_tidies(), ctx.receive("never"))
    else:
        begun = threading.Event()
        run = contextvars.copy_context().run
        left.append(asyncio.get_running_loop().run_in_executor(None, run, thread_that_tidies, begun))
        await asyncio.to_thread(begun.wait)
    if ending == "suspension":
        await ctx.receive("never")
    if ending == "failure":
        raise RuntimeError("no")

@app.task
async def is_last_running():
    return not left[-1].done()

@app.task
def leaves_a_step(ctx):
    def work():
        while not ctx.stopping:
            time.sleep(0.01)
        time.sleep(0.1)
        print("tidied")

    threading.Thread(target=ctx.step, args=("beside", work)).start()
    time.sleep(3600)
"""


@pytest.fixture(scope="module")
def submit(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exclusive")
    (folder / "tasks.py").write_text(APP)
    command = [sys.executable, "-m", "leasehold", "worker", "tasks:app", "--dir", folder / ".worker"]
    with Server() as server, running(*command, "--server", server.url, cwd=folder):
        yield lambda *work, **fields: server.client.submit(TaskSpec.handler(*work, stop_grace="5m", **fields))


def first_log(run):
    until(lambda: any(attempt.ended_at for attempt in run.info().attempts))
    return log_of(run, attempt=1)


@pytest.mark.parametrize(
    "case",
    [
        ("task", "suspension"),
        ("branch", "suspension"),
        ("thread", "suspension"),
        ("task", "failure"),
        ("thread", "failure"),
    ],
    ids="-".join,
)
def test_what_is_left_is_cancelled_once_and_waited_for(submit, case):
    assert "tidied\n" in first_log(submit("leaves", case, exclusive=True))


def test_it_runs_on_after_a_success_or_if_the_task_is_not_exclusive(submit):
    for ending, exclusive in ("success", True), ("failure", False):
        submit("leaves", ["task", ending], exclusive=exclusive).wait()
        assert submit("is_last_running").result() is True


def test_a_stopped_def_handler_lasts_as_long_as_a_step_in_another_thread(submit):
    assert first_log(submit("leaves_a_step", timeout="1s", exclusive=True)) == "tidied\n"
