"""The feed, hooks, `on_failure` and `retain`."""

import asyncio
import contextlib
import http.server
import itertools
import queue
import threading

import handlers as h
import pytest
from standardwebhooks import Webhook, WebhookVerificationError
from support import free_port, server_process, until

import leasehold
from leasehold import Job, Schedule, SyncClient, TaskSpec
from leasehold._client.request import Request
from leasehold.records import FailedWork

GATE = TaskSpec.approval("go")


def cancelled(client, **options):
    return client.submit(TaskSpec.approval("go", **options)).cancel().id


class Receiver(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body, status = self.rfile.read(int(self.headers["Content-Length"])), self.server.status
        self.send_response(status)
        self.send_header("Content-Length", "0")
        self.end_headers()
        self.server.posts.put((body, dict(self.headers), status))

    def log_message(self, *arguments):
        pass


@pytest.fixture
def receiver():
    with http.server.HTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.posts, server.status = queue.Queue(), 200
        server.url = f"http://127.0.0.1:{server.server_port}/hook"
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        yield server
        server.shutdown()
        thread.join()


def test_events_come_in_order_over_pages_and_from_a_cursor(leasehold_server):
    client = leasehold_server.client
    runs = client.submit_batch([GATE] * 1100)
    client.act_on_tasks("cancel", until="0s")
    other = cancelled(client, tenant="other", name="last")
    events = list(client.events())
    assert {event.id for event in events[:-1]} == {run.id for run in runs} and len(events) == 1101
    assert [event.cursor for event in events] == sorted({event.cursor for event in events})
    assert list(client.events(after=events[-3].cursor)) == events[-2:]
    [last] = client.events(tenant="other", type=["job.*", "task.cancelled"])
    assert (last.id, last.type, last.name, last.error.code) == (other, "task.cancelled", "last", "cancelled")
    assert list(client.events(type="job.*")) == list(client.events(after="now")) == []


def test_a_cursor_or_a_type_that_the_feed_lacks_is_refused(leasehold_server):
    for follow in (False, True):
        with pytest.raises(leasehold.Refused) as caught:
            next(leasehold_server.client.events(after=10**9, follow=follow))
        assert caught.value.code == "cursor_expired"
    with pytest.raises(leasehold.Refused, match="no type of event"):
        next(leasehold_server.client.events(type="task.exploded"))


def test_following_from_now_waits_at_a_fixed_cursor(leasehold_server, monkeypatch):
    cancelled(leasehold_server.client)
    held, message = [], Request.message

    def spy(request, *arguments):
        if request.held_for:
            held.append(request.parameters["after"])
        return message(request, *arguments)

    async def main():
        with contextlib.closing(leasehold.Client(leasehold_server.url)) as client:
            async with contextlib.aclosing(client.events(after="now", follow=True)) as events:
                first = asyncio.ensure_future(anext(events))
                await asyncio.to_thread(until, lambda: held)
                task = await (await client.submit(GATE)).cancel()
                assert (await first).id == task.id

    monkeypatch.setattr(Request, "message", spy)
    asyncio.run(main())
    assert "now" not in held


def test_a_follower_misses_and_repeats_nothing_over_a_restart(tmp_path):
    port = free_port()
    with contextlib.closing(SyncClient(f"http://127.0.0.1:{port}")) as client:
        events = client.events(follow=True)
        with server_process(tmp_path, port=port):
            ids = [cancelled(client)]
            seen = [next(events)]
            ids.append(cancelled(client))
        with server_process(tmp_path, port=port):
            ids.append(cancelled(client))
            seen += itertools.islice(events, 2)
    assert [event.id for event in seen] == ids


def test_a_hooks_messages_are_signed_as_the_specification_says(leasehold_server, receiver):
    client = leasehold_server.client
    hook = client.add_hook(
        "ops", receiver.url, on="task.cancelled", tenant="a", dashboard="http://127.0.0.1/d"
    )
    assert hook.secret not in repr(hook)
    verify = Webhook(hook.secret).verify
    client.test_hook("ops")
    assert verify(*receiver.posts.get(timeout=30)[:2])["type"] == "hook.test"

    cancelled(client, tenant="b")
    id = cancelled(client, tenant="a", name="é")
    body, headers, _ = receiver.posts.get(timeout=30)
    message = verify(body, headers)
    assert [(event["id"], event["name"]) for event in message["data"]] == [(id, "é")]
    assert f"http://127.0.0.1/d/ui/tasks/{id}" in message["text"]
    with pytest.raises(WebhookVerificationError):
        verify(body + b" ", headers)

    [listed] = until(lambda: [hook for hook in client.hooks() if hook.delivered_at])
    assert (listed.on, listed.tenant, listed.backlog, listed.secret) == (["task.cancelled"], "a", 0, None)
    client.remove_hook("ops")
    assert list(client.hooks()) == []
    with pytest.raises(leasehold.NotFound):
        client.remove_hook("ops")


def test_a_message_that_is_refused_is_sent_again(leasehold_server, receiver):
    client, receiver.status = leasehold_server.client, 500
    hook = client.add_hook("ops", receiver.url, on=["task.*"])
    cancelled(client)
    _, first, _ = receiver.posts.get(timeout=30)
    [listed] = until(lambda: [hook for hook in client.hooks() if hook.last_error])
    assert "500" in listed.last_error and listed.backlog == 1
    receiver.status = 200
    body, headers, _ = until(lambda: (post := receiver.posts.get(timeout=30))[2] == 200 and post)
    assert headers["webhook-id"] == first["webhook-id"] and Webhook(hook.secret).verify(body, headers)


def alerted(client, id):
    [task] = until(lambda: list(client.tasks(meta={"on_failure_of": id})))
    return h.alert.attach_sync(task.id).result(timeout=30)


def test_a_handler_hears_of_a_failed_task(served):
    run = h.fail.options(name="pay", on_failure=h.alert, retain=3600).submit_sync("own")
    expected = FailedWork(id=run.id, name="pay", code="no_account", message="no such account")
    assert alerted(served.client, run.id) == expected
    assert (run.info().on_failure["kind"], run.info().retain) == ("alert", "1h")


def test_a_handler_hears_of_a_failed_job(served):
    job = Job("etl", on_failure=TaskSpec.handler("alert"))
    job.task("broken", h.fail, "own")
    run = served.client.submit_job(job)
    failed = alerted(served.client, run.id)
    assert (failed.id, failed.name) == (run.id, "etl")


def test_a_schedule_passes_both_to_its_runs_and_tells_of_its_last_success(served):
    client, yearly = served.client, {"cron": "0 0 1 1 *", "overlap": "allow"}
    client.set_schedule("told", Schedule(h.fail.spec("own"), **yearly, on_failure=h.alert, retain="2h"))
    try:
        id = client.trigger_schedule("told").task
        assert alerted(client, id).schedule == "told"
        assert [(task.id, task.retain) for task in client.tasks(schedule="told")] == [(id, "2h")]
        assert client.set_schedule("told", Schedule(h.add.spec(1), **yearly)).succeeded_at is None
        client.trigger_schedule("told")
        assert until(lambda: client.schedule("told").succeeded_at).tzinfo
    finally:
        client.remove_schedule("told")


def test_work_is_gone_after_its_retain(leasehold_server):
    client, job = leasehold_server.client, Job(retain="1s")
    job.task("gate", GATE)
    client.submit_job(job).cancel()
    cancelled(client, retain="1s")
    kept = cancelled(client)
    until(lambda: not list(client.jobs()) and [task.id for task in client.tasks()] == [kept], 80)


def test_mistakes_in_on_failure_are_found_before_it_is_sent():
    with pytest.raises(TypeError, match="has `@app.task`"):
        h.add.options(on_failure=print)
    with pytest.raises(TypeError, match="is the error"):
        Job(on_failure=h.add.spec(1))
    assert "on_failure" not in repr(h.add.options(on_failure=h.alert).options(on_failure=None).spec(1))
