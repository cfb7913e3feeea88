import asyncio
import dataclasses
import json
import os
import re
import urllib.request

import handlers as h
import pytest
from support import free_port, until

import leasehold
from leasehold import Job, Schedule, TaskSpec, records
from leasehold._client.filters import JobFilter, TaskFilter
from leasehold._client.request import Request
from leasehold.testing import Server

ODD = "../é?a=b #%"


def openapi(server):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        f"{server.url}/openapi.json"
    ) as answer:
        return json.load(answer)


def test_every_route_is_covered(served, monkeypatch):
    seen, message = set(), Request.message

    def spy(request, *arguments):
        seen.add(f"{request.method} {request.target}")
        return message(request, *arguments)

    monkeypatch.setattr(Request, "message", spy)
    use_tasks(served.client)
    with Server("--admin-token", "a-secret-of-some-length") as server:
        client = leasehold.SyncClient(server.url, token="a-secret-of-some-length")
        use_jobs(client)
        use_schedules(client)
        use_the_fleet(client)
        use_the_feed(client)
        use_actions(client)
    # The leases are a worker's, and the client asks /healthz by itself when a server is quiet.
    # The content of files travels through the `leasehold` program.
    routes = [
        f"{method.upper()} {path}"
        for path, methods in openapi(served)["paths"].items()
        for method in methods
        if not path.startswith(("/v1/leases", "/openapi.json", "/healthz", "/v1/blobs"))
        and not path.endswith("/file")
    ]
    patterns = {route: re.sub(r"\{\w+\}", "[^/]+", route) for route in routes}
    assert [route for route in routes if not any(re.fullmatch(patterns[route], s) for s in seen)] == []


def use_tasks(client):
    run = client.submit(h.every_verb.options(key=ODD).spec())
    assert client.submit(h.every_verb.options(key=ODD).spec()).duplicate and not run.duplicate
    run.send("unheard", 1)
    assert [message.topic for message in run.messages()] == ["unheard"]
    assert client.send("x", 2, key=ODD).task == run.id
    assert run.wait().state == "succeeded" and run.why().reason == "final"
    assert [attempt.outcome for attempt in run.attempts()] == ["succeeded", "failed"]
    assert "id/first" in [saved.name for saved in run.saved()] and run.load("add/0").child
    assert len(list(run.events(follow=True))) == 1 and "paying" in "".join(run.logs(attempt=1))
    assert len(list(client.tasks(parent=run.id))) == 2
    assert list(run.kept_files()) == []
    runs = client.submit_batch([h.add.options(queue=ODD).spec(n) for n in range(150)])
    assert [task.id for task in client.tasks(queue=ODD)] == [run.id for run in reversed(runs)]
    assert runs[0].cancel().state == "cancelled" and runs[0].retry(fresh=True).state == "ready"


def use_jobs(client):
    run = client.submit_job({"tasks": {"gate": {"receive": "go"}}})
    assert run.why().reason == "receiving" and [step.name for step in run.steps()] == ["gate"]
    run.cancel()
    assert run.wait().state == "cancelled" and run.retry(fresh=True).state != "cancelled"
    run.send("go")
    assert client.job(run.id).wait().state == "succeeded"
    assert [job.id for job in client.jobs(state="succeeded")] == [run.id]
    assert run.again().cancel().id != run.id


def use_schedules(client):
    schedule = Schedule(h.add.spec(1), cron="0 0 1 1 *", timezone="Europe/Berlin")
    assert client.set_schedule(ODD, schedule).upcoming
    assert client.pause_schedule(ODD).paused and not client.resume_schedule(ODD).paused
    assert client.task(client.trigger_schedule(ODD).task).info().input == {"a": 1}
    assert client.schedule(ODD).counts.started == 1
    backfill = client.backfill_schedule(ODD, "2020-01-01T00:00:00Z", "2024-06-01T00:00:00Z").backfill
    assert (backfill.first.year, backfill.last.year, backfill.left + backfill.running) == (2020, 2024, 4)
    assert client.stop_backfill(ODD).backfill.stopped
    assert client.change_schedules({"b": Schedule(h.add.spec(1), every="1d")}, [ODD]).removed == [ODD]
    client.remove_schedule("b")
    assert list(client.schedules()) == []


def use_the_fleet(client):
    assert client.pause_queue(ODD).paused and ODD in [queue.name for queue in client.queues()]
    assert not client.resume_queue(ODD).paused
    client.submit(TaskSpec.handler("k", queue=ODD))
    assert client.queue_demand(ODD) == records.QueueDemand(startable=1, running=0, slots=1)
    for act in client.drain_worker, client.resume_worker:
        with pytest.raises(leasehold.NotFound, match="no worker is named"):
            act(ODD)
    assert client.set_limit("api", concurrency=2).concurrency == 2 and next(client.limits()).name == "api"
    client.remove_limit("api")
    assert client.create_token("ci", "read").token and "ci" in [token.name for token in client.tokens()]
    client.revoke_token("ci")
    assert list(client.workers()) == [] and next(client.servers()).role == client.ready().role
    assert client.stats().tasks.succeeded == 1 and "leasehold_" in client.metrics()


def use_the_feed(client):
    assert "job.succeeded" in [event.type for event in client.events()]
    assert client.add_hook(ODD, f"http://127.0.0.1:{free_port()}/").secret
    assert [hook.name for hook in client.hooks()] == [ODD]
    with pytest.raises(leasehold.Refused, match="cannot reach the receiver"):
        client.test_hook(ODD)
    client.remove_hook(ODD)


def use_actions(client):
    for act, submit in [
        (client.act_on_tasks, lambda: client.submit(TaskSpec.approval("go", name="x"))),
        (client.act_on_jobs, lambda: client.submit_job({"name": "x", "tasks": {"gate": {"receive": "go"}}})),
    ]:
        runs = [submit(), submit()]
        for action in ("cancel", "retry", "cancel"):
            assert act(action, name="x").count == 2
            assert action == "retry" or [run.wait().state for run in runs] == ["cancelled"] * 2
        runs[0].delete()
        assert act("delete", name="x").count == 1


def test_records_and_options_have_the_servers_fields(served):
    schemas = openapi(served)["components"]["schemas"]
    names = {
        "Task": "TaskInfo",
        "Job": "JobInfo",
        "Schedule": "ScheduleInfo",
        "TaskEvent": "Event",
        "ApiToken": "Token",
    }
    spellings = {"condition": "if", "first": "from"}
    for name, schema in schemas.items():
        if record := getattr(records, names.get(name, name), None):
            own = spellings | ({"last": "to"} if name == "Backfill" else {})
            fields = {own.get(field.name, field.name) for field in dataclasses.fields(record)}
            unused = {"FileEntry": {"blobs", "offset"}, "Acted": {"next"}}.get(name, {"duplicate"})
            assert set(schema["properties"]) - unused == fields, name
    assert set(schemas["TaskSpecInput"]["properties"]) == {
        *(spellings.get(name, name) for name in leasehold.Options.__annotations__),
        "run",
        "kind",
        "receive",
        "input",
    }


@pytest.mark.parametrize(("route", "filters"), [("tasks", TaskFilter), ("jobs", JobFilter)])
def test_filters_are_the_servers(served, route, filters):
    parameters = openapi(served)["paths"][f"/v1/{route}"]["get"]["parameters"]
    assert {parameter["name"] for parameter in parameters} == {*filters.__annotations__, "limit", "cursor"}


@pytest.mark.parametrize("name", ["Client", "Run", "JobRun", "Context"])
def test_both_forms_have_the_same_methods(name):
    def public(cls):
        return {name for name in dir(cls) if not name.startswith("_")} - {"id", "duplicate"}

    assert public(getattr(leasehold, name)) == public(getattr(leasehold, f"Sync{name}"))


def test_a_bad_submit_fails_no_other_of_its_batch(served):
    async def main():
        tasks = [h.add.options(queue="bad\nname" if n == 3 else None) for n in range(8)]
        return await asyncio.gather(*(task.submit(1) for task in tasks), return_exceptions=True)

    answers = asyncio.run(main())
    assert answers.pop(3).code == "invalid"
    assert len({run.id for run in answers}) == 7


def test_a_client_outlives_its_loop_and_a_cancelled_call(served):
    run = asyncio.run(h.add.options(delay="1h").submit(1))
    with pytest.raises(asyncio.TimeoutError):
        asyncio.run(asyncio.wait_for(run.result(), 0.05))
    with pytest.raises(TimeoutError, match="still waiting"):
        asyncio.run(run.result(timeout=0.05))
    asyncio.run(run.cancel())
    with pytest.raises(leasehold.TaskFailed, match="was cancelled"):
        h.add.attach_sync(run.id).result()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_client_survives_a_fork(served):
    h.add.submit_sync(0)
    child = os.fork()
    try:
        is_right = all(h.add.submit_sync(n, child).result() == n + child for n in range(10))
    finally:
        if child == 0:
            os._exit(0 if locals().get("is_right") else 1)
    assert is_right and os.waitpid(child, 0)[1] == 0


def test_a_job_fans_out_and_passes_results(served):
    job = Job("sums", defaults={"retries": 1})
    numbers = job.task("numbers", h.upto, 12)
    base = job.task("base", h.add, 99)
    added = job.each("added", h.add, numbers, base)
    none = job.each("none", h.add, [])
    literal = job.task("literal", h.echo, {"$from": "item"})
    gate = job.task("gate", TaskSpec.approval("go"), after=[added])
    summed = job.task("summed", h.total, added, after=[gate])
    last = job.commit(h.add, summed, 1000)
    run = served.client.submit_job(job)
    until(lambda: run.why().reason == "receiving")
    run.send("go")
    assert run.result(added) == list(range(100, 112)) and run.result(none) == []
    assert asyncio.run(h.app.client.job(run.id).result(added)) == run.result(added)
    assert run.result(literal) == {"$from": "item"} and run.result(last) == 2266


def test_items_go_through_a_chain_and_some_may_fail(served):
    job = Job(params={"BY": "10"}, serial="chain", overlap="replace", stop_on_failure=True)
    numbers = job.each("numbers", h.echo, [1, "two", 3], parallel=2)
    added = job.items_may_fail(job.then_each("added", h.add, numbers, 100), 1)
    seen = job.task("seen", h.echo, added)
    cells = job.matrix("cells", h.echo, {"V": ["3.10"], "OS": ["a", "b"]})
    broken = job.may_fail(job.task("broken", h.fail, "boom"))
    run = served.client.submit_job(job)
    assert run.result(added) == run.result(seen) == [101, None, 103] and run.result(broken) is None
    assert run.result(cells) == [{"V": "3.10", "OS": "a"}, {"V": "3.10", "OS": "b"}]
    assert run.again({"BY": "20"}).wait().params == {"BY": "20"}


def test_a_commands_condition_is_its_if(served):
    job = Job()
    job.task("maybe", TaskSpec.command("true", condition="false", queue="nobody"))
    run = served.client.submit_job(job)
    assert served.client.task(next(run.tasks()).id).info().condition == "false"
    run.cancel()


def test_a_failed_job_names_its_task_and_cleans_up(served):
    job = Job()
    broken = job.task("broken", h.fail, "boom")
    job.task("anyway", h.add, 1, after=[broken], always=True)
    job.cleanup(h.add.spec(2))
    run = served.client.submit_job(job)
    with pytest.raises(leasehold.JobFailed) as caught:
        run.result(broken)
    assert "KeyError: 'boom'" in str(caught.value.__cause__)
    assert {task.name for task in run.tasks(state="succeeded")} == {"anyway", "cleanup"}


def test_mistakes_in_a_job_are_found_before_it_is_sent():
    job = Job()
    first = job.task("first", h.add, 1)
    with pytest.raises(ValueError, match="already has"):
        job.task("first", h.add, 1)
    with pytest.raises(ValueError, match="another job"):
        Job().task("second", h.add, first)
    with pytest.raises(TypeError, match="do not fit add"):
        job.task("second", h.add, first, 1, 2)
    job.task("second", h.add, first)
    job.commit(h.add, first)
    with pytest.raises(ValueError, match="commit gets only"):
        Schedule(job, every="1d")


def test_a_task_is_found_by_its_key(served):
    key = ODD + "&tenant=x+y"
    run = h.add.options(key=key).submit_sync(1)
    other = h.add.options(key=key, tenant="keyed").submit_sync(2)
    assert [task.id for task in served.client.tasks(key=key)] == [run.id]
    assert served.client.find(key, int).result() == 2
    assert served.client.find(key, tenant="keyed").id == other.id
    assert h.add.options(tenant="keyed").find_sync(key).result() == 3
    with pytest.raises(leasehold.NotFound, match="'nobody'"):
        h.add.find_sync("nobody")
    with pytest.raises(leasehold.NotFound, match="outbox"):
        h.add.find_sync("nobody", wait=0.1)
    with pytest.raises(leasehold.Error, match="not of 'total'"):
        h.total.find_sync(key)
    with pytest.raises(TypeError, match="a key is a string"):
        served.client.find(None)
