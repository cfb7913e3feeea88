"""What a handler sees of its task."""

from datetime import datetime, timedelta, timezone

import pytest

from harness.exact_json import dumps
from harness.task import Task, instant
from harness.waiting import until

pytestmark = pytest.mark.once_per_sdk


def run_job(fleet, tasks):
    """Gives the job's id and its tasks by name, once it has ended."""
    server = fleet.server
    job = server.post("/v1/jobs", {"defaults": {"queue": fleet.queue}, "tasks": tasks})["id"]
    assert server.get(f"/v1/jobs/{job}?wait=30s")["finished_at"]
    return job, {it["name"]: Task(server, it["id"]) for it in server.get(f"/v1/tasks?job={job}")["items"]}


def test_it_sees_what_the_task_was_submitted_with(shared):
    fields = {"name": "naïve 🙂", "key": shared.queue, "tenant": "acme", "meta": {"trace": 'a"b\n'}}
    fields |= {"exclusive": True}
    task = shared.submit("describe", retries=1, resources={"gpu": 1}, **fields)
    seen = task.output()
    expected = fields | {"id": task.id, "attempt": 1, "last_try": False, "queue": shared.queue}
    expected |= {"worker": shared.workers[0].name, "devices": {"gpu": ["left"]}}
    assert {name: seen[name] for name in expected} == expected


def test_what_the_task_lacks_is_empty(shared):
    seen = shared.submit("describe").output()
    lacking = ["name", "key", "meta", "job", "schedule", "scheduled_at", "parent", "item", "needs", "states"]
    assert [name for name in [*lacking, "env", "workdir", "devices"] if seen[name]] == []
    assert (seen["tenant"], seen["last_try"], seen["exclusive"]) == ("default", True, False)


def test_it_sees_its_variables(fleet):
    fleet.add_worker("--allow-env", "REGION")
    assert fleet.submit("describe", env={"REGION": "eu"}).output()["env"] == {"REGION": "eu"}


def test_a_child_sees_its_parent(shared):
    parent = shared.script(["children", [["child", "describe", None]]])
    [[seen]] = parent.output()
    assert (seen["parent"], seen["queue"]) == (parent.id, shared.queue)


def test_it_sees_its_schedule(shared):
    server, name = shared.server, shared.queue
    at = datetime.now(timezone.utc).replace(microsecond=0) + timedelta(seconds=2)
    work = {"at": at.isoformat(), "task": {"kind": "describe", "queue": name}}
    server.request("PUT", f"/v1/schedules/{name}", dumps(work))
    last = until(
        lambda: (server.get(f"/v1/schedules/{name}")["last"] or {}).get("task"), "the schedule to fire"
    )
    seen = Task(server, last).output()
    assert (seen["schedule"], instant(seen["scheduled_at"])) == (name, at)


def test_it_sees_its_item_and_needs(shared):
    items = [{"id": 2**70}, "🙂\0"]
    job, tasks = run_job(
        shared,
        {
            "list": {"kind": "echo", "input": items},
            "each": {"kind": "describe", "each": {"from": "list"}, "needs": "list"},
        },
    )
    for index, item in enumerate(items):
        seen = tasks[f"each[{index}]"].output()
        assert (seen["job"], seen["item"], seen["needs"]) == (job, item, {"list": items})


def test_it_sees_the_states_of_its_needs(shared):
    _, tasks = run_job(
        shared,
        {
            "good": {"kind": "echo", "input": 1},
            "bad": {"kind": "script", "input": ["throw", "no"]},
            "after": {"kind": "describe", "needs": ["good", "bad"], "when": "always"},
        },
    )
    assert tasks["after"].output()["states"] == {"good": "succeeded", "bad": "failed"}


def test_a_jobs_wires_become_its_input(shared):
    wire = {"all": ["item", {"need": "rate"}, {"value": {"$from": "item"}}]}
    _, tasks = run_job(
        shared,
        {
            "rate": {"kind": "echo", "input": 2**70},
            "each": {"kind": "echo", "each": ["a", "b"], "needs": "rate", "input": {"$from": wire}},
            "all": {"kind": "echo", "needs": "each", "input": {"$from": {"need": "each"}}},
        },
    )
    assert tasks["all"].output() == [[item, 2**70, {"$from": "item"}] for item in "ab"]


def test_outside_a_job_a_wire_is_plain_data(shared):
    assert shared.submit("echo", {"$from": "item"}).output() == {"$from": "item"}


def test_its_client_has_the_workers_server_and_token(shared):
    [id] = shared.script(["submit", "echo", "hello"]).output()
    assert Task(shared.server, id).output() == "hello"
