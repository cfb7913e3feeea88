"""Finding, acting on all that is found, and deleting."""

import asyncio
import contextlib
from datetime import datetime, timedelta

import handlers as h
import pytest

import leasehold
from leasehold import Job, TaskSpec
from leasehold._client.session import Session
from leasehold.records import Acted

ODD = "é?a=b,c&d +%"


def ids(found):
    return [work.id for work in found]


def gate(**options):
    return TaskSpec.approval("go", **options)


def job(name, **options):
    made = Job(name, **options)
    made.task("gate", gate())
    return made


def test_tasks_are_found_by_each_filter(served):
    client, mine = served.client, {"test": ODD}
    done = h.add.options(name=ODD, meta={**mine, "user": "1"}).submit_sync(1).wait()
    other = client.submit(gate(meta={**mine, "user": "2"})).cancel()
    assert ids(client.tasks(meta=mine, name=None)) == [other.id, done.id]
    assert ids(client.tasks(meta={**mine, "user": "1"})) == ids(client.tasks(name=ODD)) == [done.id]
    for filters, expected in [
        ({"kind": "add"}, [done]),
        ({"worker": done.attempts[0].worker}, [done]),
        ({"state": ["failed", "cancelled"]}, [other]),
        ({"since": timedelta(hours=1)}, [other, done]),
        ({"since": done.submitted_at}, [other, done]),
        ({"until": done.submitted_at}, []),
        ({"until": "1h"}, []),
    ]:
        assert ids(client.tasks(meta=mine, **filters)) == ids(expected), filters


def test_jobs_are_found_by_each_filter(leasehold_server):
    client = leasehold_server.client
    first = client.submit_job(job("a", key=ODD, meta={"user": "1"}))
    second = client.submit_job(job("b"))
    second.cancel()
    second.wait()
    for filters in [{"name": "a"}, {"key": ODD}, {"meta": {"user": "1"}}, {"state": ("running", "failed")}]:
        assert ids(client.jobs(**filters)) == [first.id], filters
    assert ids(client.jobs(since="1h")) == [second.id, first.id] and ids(client.jobs(until="1h")) == []
    assert len(list(second.tasks(state=["cancelled", "failed"]))) == 1


def test_a_search_goes_on_past_an_empty_page(monkeypatch):
    task = {"id": "t1", "state": "ready", "submitted_at": "2030-01-01T00:00:00Z"}
    pages = {None: {"items": [], "next": "9"}, "9": {"items": [task], "next": None}}

    async def send(session, request):
        return pages[request.parameters.get("cursor")]

    monkeypatch.setattr(Session, "send", send)
    assert ids(leasehold.SyncClient().tasks(name="rare")) == ["t1"]


def test_an_action_adds_up_its_pieces_and_leaves_what_is_newer_than_its_count(leasehold_server):
    async def main(client):
        spared = await client.submit(gate(name="other"))
        await client.submit_batch([gate(name="many")] * 2100)
        found = await client.act_on_tasks("cancel", name="many", dry_run=True)
        assert found.count == 2100 and (await client.stats()).tasks.cancelled == 0
        newer = await client.submit(gate(name="many"))
        assert await client.act_on_tasks("cancel", name="many", start=found.start) == found
        assert (await client.act_on_tasks("delete", name="many")).count == 2100
        assert [task.id async for task in client.tasks()] == [newer.id, spared.id]
        assert await client.act_on_tasks("retry", name="many") == Acted(count=0, left=0)

    with contextlib.closing(leasehold.Client(leasehold_server.url)) as client:
        asyncio.run(main(client))


def test_only_what_is_final_and_whole_is_deleted(leasehold_server):
    client = leasehold_server.client
    for run in (client.submit(gate()), client.submit_job(job("a"))):
        with pytest.raises(leasehold.Refused, match="cancel it first"):
            run.delete()
        run.cancel()
        run.wait()
        if isinstance(run, leasehold.SyncJobRun):
            acted = client.act_on_tasks("delete", job=run.id)
            assert (acted.count, acted.left) == (0, 1) and "delete that job" in acted.reason
        run.delete()
        for call in (run.info, run.delete):
            with pytest.raises(leasehold.NotFound):
                call()
    assert list(client.tasks()) == []


def test_a_slip_in_a_filter_acts_on_nothing(leasehold_server):
    client = leasehold_server.client
    run = client.submit(gate(queue="q"))
    for filters, error, message in [
        ({"name": None}, ValueError, "is empty"),
        ({"name": ""}, ValueError, "is empty"),
        ({"name": ["a", "b"]}, TypeError, "one value"),
        ({"state": []}, ValueError, "is empty"),
        ({"meta": {}}, ValueError, "is empty"),
        ({"meta": {"user": None}}, TypeError, "is a string"),
        ({"meta": {"a=b": "c"}}, ValueError, "cannot be searched"),
        ({"since": 1_900_000_000}, ValueError, "how long ago"),
        ({"until": timedelta(days=-30)}, ValueError, "how long ago"),
        ({"until": datetime.max}, ValueError, "no zone"),
        ({"nme": "a"}, TypeError, "did you mean 'name'"),
    ]:
        with pytest.raises(error, match=message):
            client.act_on_tasks("cancel", queue="q", **filters)
    with pytest.raises(leasehold.Refused, match="at least one filter"):
        client.act_on_tasks("cancel")
    with pytest.raises(ValueError, match="no action"):
        client.act_on_tasks("batch", queue="q")
    with pytest.raises(TypeError, match="no filter 'queue'"):
        next(client.jobs(queue="q"))
    assert run.info().state != "cancelled"
