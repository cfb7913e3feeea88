import contextlib
import os
import signal
import sys

import pytest
from support import log_of, processes_in, python, running, until

from leasehold import Schedule, TaskSpec

APP = """
import asyncio, os, pathlib, threading, time, leasehold
app = leasehold.App()

@app.on_startup
async def load():
    pathlib.Path(f"up-{os.getpid()}").touch(exist_ok=False)

@app.on_shutdown
def unload():
    pathlib.Path(f"down-{os.getpid()}").touch(exist_ok=False)

@app.task
def hold():
    print("begun")
    while not os.path.exists("go"):
        time.sleep(0.01)
    return os.getpid(), "first"

@app.task
async def stubborn(ctx):
    print("begun")
    await ctx.step("stuck", threading.Event().wait)

@app.task(queue="risky")
def crash(ctx):
    print("last words")
    return ctx.task.attempt > 1 or os._exit(9)

app.schedule("mine/nightly", leasehold.Schedule(hold.spec(), cron="0 0 1 1 *"))
"""


@pytest.fixture
def submit(leasehold_server):
    return lambda kind, **options: leasehold_server.client.submit(TaskSpec.handler(kind, **options))


@pytest.fixture
def worker(leasehold_server, tmp_path):
    (tmp_path / "tasks.py").write_text(APP)
    with contextlib.ExitStack() as stack:
        command = [sys.executable, "-m", "leasehold", "worker", "tasks:app", "--dir", tmp_path / ".worker"]
        yield lambda *options, **more: stack.enter_context(running(*command, *options, cwd=tmp_path, **more))
        (tmp_path / "go").touch()
    until(lambda: not processes_in(tmp_path))


def begun(*runs):
    until(lambda: all("begun" in log_of(run) for run in runs))


def test_processes_hooks_schedules_and_a_drain(worker, submit, leasehold_server, tmp_path):
    process, runs, client = (
        worker("--processes", "2"),
        [submit("hold"), submit("hold")],
        leasehold_server.client,
    )
    begun(*runs)
    (listed,) = client.workers()
    assert (listed.slots, listed.commands, listed.queues) == (2, False, ["default", "risky"])
    assert until(lambda: list(client.schedules()))[0].name == "mine/nightly"
    process.terminate()
    # A service manager signals the hosts too.
    hosts = {int(path.name[3:]) for path in tmp_path.glob("up-*")}
    for host in hosts:
        os.kill(host, signal.SIGTERM)
    until(lambda: next(client.workers()).state == "draining")
    (tmp_path / "go").touch()
    assert {run.result()[0] for run in runs} == hosts and process.wait() == 0
    assert {int(path.name[5:]) for path in tmp_path.glob("down-*")} == hosts and len(hosts) == 2


def test_a_handler_that_ignores_a_cancel_is_killed_at_no_cost_to_others(worker, submit, tmp_path):
    worker()
    stubborn, innocent = submit("stubborn", stop_grace=1), submit("hold", lost_retries=1)
    begun(stubborn, innocent)
    stubborn.cancel()
    until(lambda: "was killed" in log_of(stubborn))
    (tmp_path / "go").touch()
    assert [attempt.outcome for attempt in innocent.wait().attempts] == ["released", "succeeded"]


def test_a_host_that_crashes_is_replaced_and_commands_can_be_allowed(worker, submit, leasehold_server):
    worker("--allow-commands")
    run = submit("crash", queue="risky")
    assert run.result() is True and log_of(run, attempt=1) == "last words\n"
    command = leasehold_server.client.submit(TaskSpec.command('echo 7 > "$LEASEHOLD_OUTPUT"'))
    assert command.result() == 7 and command.info().attempts[0].usage.peak_memory > 0
    assert run.info().attempts[-1].usage is None


def test_it_is_drained_and_resumed_from_afar_and_is_listed_once_it_is_gone(worker, submit, leasehold_server):
    process, run, client = worker("--name", "a/b c"), submit("hold"), leasehold_server.client
    begun(run)
    assert [listed.drained for listed in client.drain_worker("a/b c")] == [True]
    assert [listed.state for listed in client.resume_worker("a/b c")] == ["connected"]
    process.kill()
    gone = until(lambda: next(client.workers(gone=True)).gone)
    assert (gone.lost_tasks, list(client.workers())) == ([run.id], [])


def test_a_host_that_cannot_begin_an_attempt_ends_instead_of_stranding_it(worker, submit, tmp_path):
    no_threads = """
@app.task
async def exhaust():
    def refuse(thread):
        raise RuntimeError("no more threads")
    threading.Thread.start = refuse
"""
    (tmp_path / "tasks.py").write_text(APP + no_threads)
    (tmp_path / "go").touch()
    worker()
    submit("exhaust").result()
    run = submit("hold")
    assert run.result(timeout=20)[1] == "first"
    assert "no more threads" in run.info().attempts[0].error.message


@pytest.mark.parametrize(
    "choice",
    [
        "asyncio.set_event_loop_policy(uvloop.EventLoopPolicy())",
        "asyncio.set_event_loop(uvloop.new_event_loop())",
    ],
)
def test_the_app_chooses_its_event_loop(worker, submit, tmp_path, choice):
    on_uvloop = f"""
import uvloop
{choice}
loops = []
app.on_startup(lambda: loops.append(asyncio.get_running_loop()))

@app.task
async def which(ctx):
    assert loops == [asyncio.get_running_loop()]
    # This is more than the socket to the worker holds.
    await asyncio.gather(*(ctx.save(str(n), "x" * 900_000) for n in range(4)))
    await (await hold.submit()).cancel()
    return await ctx.step("in a thread", lambda: [type(loops[0]).__module__, threading.current_thread().name])
"""
    (tmp_path / "tasks.py").write_text(APP + on_uvloop)
    worker()
    assert submit("which", lost_retries=0).result(timeout=30) == ["uvloop", "leasehold-handler"]


def test_reload_hands_back_and_outlasts_a_syntax_error(worker, submit, tmp_path):
    with (tmp_path / "stderr").open("w") as stderr:
        process, run = worker("--reload", stderr=stderr), submit("hold")
    begun(run)
    (tmp_path / "tasks.py").write_text(APP + "def broken(:")
    until(lambda: "starts again when a file changes" in (tmp_path / "stderr").read_text())
    assert "SyntaxError" in (tmp_path / "stderr").read_text()
    (tmp_path / "go").touch()
    (tmp_path / "tasks.py").write_text(APP.replace("first", "later"))
    assert run.result()[1] == "later" and run.info().attempts[0].outcome == "released"
    process.terminate()
    assert process.wait() == 0


def test_a_watch_passes_on_an_upgrade_and_leaves_no_worker_if_it_is_killed(worker, submit, tmp_path):
    with (tmp_path / "stderr").open("w") as stderr:
        process, run = worker("--reload", stderr=stderr, LEASEHOLD_LOG="info"), submit("hold")
    begun(run)
    process.send_signal(signal.SIGHUP)
    until(lambda: "upgraded: " in (tmp_path / "stderr").read_text())
    (tmp_path / "go").touch()
    assert [attempt.outcome for attempt in run.wait().attempts] == ["succeeded"]
    process.kill()
    until(lambda: not processes_in(tmp_path))


def test_a_watch_drains_when_its_terminal_closes(worker, submit, leasehold_server, tmp_path):
    terminal, line = os.openpty()
    process, run = worker("--reload", stderr=line), submit("hold")
    os.close(line)
    begun(run)
    os.close(terminal)
    process.send_signal(signal.SIGHUP)
    until(lambda: next(leasehold_server.client.workers()).state == "draining")
    (tmp_path / "go").touch()
    assert (process.wait(30), run.wait().state) == (0, "succeeded")


def test_a_wrong_name_is_explained(worker, tmp_path):
    ended = python("-m", "leasehold", "worker", "tasks.py:ap", "--dir", ".worker", cwd=tmp_path)
    assert ended.returncode == 1 and "did you mean `app`" in ended.stderr


def test_schedules_are_set_and_pruned(worker, leasehold_server, tmp_path):
    old = Schedule(TaskSpec.handler("hold"), every="1d")
    leasehold_server.client.change_schedules({"mine/old": old, "theirs": old})
    assert python("-m", "leasehold", "schedules", "tasks", "--prune", "mine/", cwd=tmp_path).returncode == 0
    assert [schedule.name for schedule in leasehold_server.client.schedules()] == ["mine/nightly", "theirs"]
