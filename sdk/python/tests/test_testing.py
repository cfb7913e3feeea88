import json
import logging
from datetime import timedelta

import handlers as h
import pytest
from support import log_of

import leasehold
from leasehold.testing import FakeWorker, WouldWait

# The fixture must keep this app and its handlers from the server that it names.
app = leasehold.App("not a URL")


@app.task
def count_workers() -> int:
    return len(list(app.sync_client.workers()))


@app.task
async def patient(ctx: leasehold.Context) -> str:
    line = await ctx.step("line", h.paid, "fresh")
    await ctx.sleep("cool-off", "30d")
    return f"{line.sku} {await ctx.receive('answer', int)}"


@app.task(secrets=["KEY"], idle_timeout=timedelta(minutes=1))
async def secretive(ctx: leasehold.Context, name: str | None) -> str:
    logging.getLogger("door").warning("the key is %r or %s", ctx.secret("KEY"), json.dumps(ctx.secret("KEY")))
    return ctx.secret(name) if name else (await ctx.join([await ctx.spawn("child", secretive, "KEY")]))[0]


# `repr` and `json` each spell it in their own way.
KEY = 'sésame \\ "open"'
SECRETS = {"KEY": KEY, "OTHER": "unasked"}


def test_a_task_and_its_children_get_just_the_secrets_that_they_ask_for():
    assert FakeWorker(secrets=SECRETS).run_sync(secretive, None) == KEY
    with pytest.raises(leasehold.Refused, match="has not asked for the secret 'OTHER'"):
        FakeWorker(secrets=SECRETS).run_sync(secretive, "OTHER")
    with pytest.raises(WouldWait, match="KEY"):
        FakeWorker().run_sync(secretive, "KEY")
    with pytest.raises(TypeError, match="list of names"):
        secretive.options(secrets=SECRETS)


def test_given_values_stand_for_steps_and_sleeps_take_no_time():
    worker = FakeWorker(saved={"line": h.Line(sku="given", count=1)}, messages={"answer": [42]})
    assert worker.run_sync(patient) == "given 42"
    assert worker.slept == {"cool-off": timedelta(days=30)}


def test_a_missing_message_ends_the_attempt_and_the_next_goes_on(capsys):
    worker = FakeWorker()
    with pytest.raises(WouldWait, match="answer"):
        worker.run_sync(patient)
    worker.send("answer", 1)
    assert worker.run_sync(patient) == "fresh 1"
    assert capsys.readouterr().out.count("paying") == 1


@pytest.mark.parametrize("task", [h.every_verb, h.every_verb_sync], ids=["async", "def"])
def test_every_verb_acts_as_with_a_real_worker(task):
    worker = FakeWorker(messages={"y": [7]}, children={"add/1": 99}, task={"meta": {"a": "b"}})
    with pytest.raises(RuntimeError, match="once"):
        worker.run_sync(task)
    assert worker.run_sync(task) == ["a", True, [10, 99], "silence", ["y", 7], {"a": "b"}]
    assert (worker.events, worker.progress) == ([{"sku": "a", "count": 1}], [(0.5, "half")])
    assert worker.spawned["add/0"]["input"] == {"a": 0, "b": 10}


@pytest.mark.parametrize("how", ["twice", "unannotated", "huge", "child"])
def test_mistakes_fail_as_with_a_real_worker(how):
    with pytest.raises((leasehold.Refused, leasehold.BadValue)):
        FakeWorker().run_sync(h.misuse, how)


def test_the_fixture_serves_an_app_of_a_test_module(leasehold_server):
    leasehold_server.connect(h.app)
    assert h.add.submit_sync(1).why().reason == "no_worker"
    leasehold_server.serve(app, secrets=SECRETS)
    run = leasehold_server.client.submit(patient.spec())
    assert "paying" in next(run.logs(follow=True))
    assert count_workers.submit_sync().result() == 1
    run = secretive.submit_sync(None)
    assert run.result() == KEY and log_of(run).endswith("the key is '***' or \"***\"\n")
    assert (run.info().secrets, run.info().idle_timeout) == (["KEY"], "1m")
