import asyncio
import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import traced
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from support import python, until
from traced import header, tracer

from leasehold import Client, Job, Refused, Schedule, SyncClient, TaskSpec
from leasehold.testing import FakeWorker, Server

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"
PARENT = f"00-{TRACE}-00f067aa0ba902b7-01"
GATE = TaskSpec.approval("go")


@pytest.fixture(scope="module")
def server():
    """Its processes have a TRACEPARENT, which is no task's."""
    with contextlib.ExitStack() as stack:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TRACEPARENT", PARENT)
            server = stack.enter_context(Server())
            server.serve(traced.app)
        yield server


@contextlib.contextmanager
def receiver(answer):
    """An HTTP server on loopback. `answer` gets the path, the headers and the body of each post."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = answer(self.path, self.headers, self.rfile.read(int(self.headers["content-length"])))
            self.send_response(200)
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listener:
        thread = threading.Thread(target=listener.serve_forever, args=[0.02])
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.server_port}"
        finally:
            listener.shutdown()
            thread.join()


def trace_of(span):
    return f"{span.context.trace_id:032x}"


def test_each_kind_of_submit_is_in_the_current_trace(server):
    client, job = server.client, Job("traced")
    job.task("gate", GATE)
    client.set_schedule("traced", Schedule(job, cron="0 0 1 1 *"))
    first = client.submit_job(job)
    assert first.info().trace_id is client.submit(GATE).info().trace_id is None
    with tracer.start_as_current_span("request") as span:
        runs = [
            client.submit(GATE),
            *client.submit_batch([GATE, GATE]),
            client.submit_job(job),
            first.again(),
            client.job(client.trigger_schedule("traced").job),
        ]
    assert [run.info().trace_id for run in runs] == [trace_of(span)] * 6


def test_concurrent_submits_keep_their_own_traces_though_one_is_refused(server):
    client = Client(server.url)

    async def submit_some(number):
        specs = [GATE, TaskSpec.approval("go", key=f"traced/{number}"), GATE]
        with tracer.start_as_current_span("request") if number % 4 else contextlib.nullcontext() as span:
            bad = asyncio.ensure_future(client.submit(TaskSpec.approval("go", queue="no such\nname")))
            runs = await asyncio.gather(*map(client.submit, specs))
        with pytest.raises(Refused):
            await bad
        assert [(await run.info()).trace_id for run in runs] == [span and trace_of(span)] * 3

    async def main():
        await asyncio.gather(*map(submit_some, range(24)))

    asyncio.run(main())


def test_concurrent_submits_of_one_span_still_share_a_request():
    posts = []

    def answer(path, headers, body):
        if not path.endswith("/batch"):
            return b'{"id":"t1"}'
        count = len(json.loads(body)["tasks"])
        posts.append((headers["traceparent"], count))
        return json.dumps({"ids": ["t1"] * count}).encode()

    async def main(client):
        with tracer.start_as_current_span("request") as span:
            await asyncio.gather(*(client.submit(GATE) for _ in range(8)))
        return span

    with receiver(answer) as url:
        client = Client(url)
        # The first call finds the server, in a thread, which would keep the others apart.
        asyncio.run(client.submit(GATE))
        span = asyncio.run(main(client))
    assert posts == [(header(span.context), 8)]


@pytest.mark.parametrize(
    ("variable", "sent"),
    [
        (PARENT, PARENT),
        (f" {PARENT}\n", PARENT),
        (f"01{PARENT[2:]}-later", PARENT),
        (f"{PARENT}-more", None),
        (f"ff{PARENT[2:]}", None),
        (f"{PARENT}\r\nAnother: header", None),
        (PARENT.replace(TRACE, "0" * 32), None),
        ("", None),
    ],
)
def test_the_variable_is_sent_if_it_is_well_formed_and_no_span_is_current(monkeypatch, variable, sent):
    headers = []
    monkeypatch.setenv("TRACEPARENT", variable)
    with receiver(lambda _, given, __: headers.append(given["traceparent"]) or b'{"id":"t1"}') as url:
        SyncClient(url).submit(GATE)
        with tracer.start_as_current_span("request") as span:
            SyncClient(url).submit(GATE)
    assert headers == [sent, header(span.context)]


@pytest.mark.parametrize("task", [traced.on_the_loop, traced.in_a_thread])
def test_concurrent_attempts_and_their_steps_each_have_their_own_parent(server, task):
    runs = {}
    for _ in range(traced.TOGETHER - 1):
        with tracer.start_as_current_span("request") as span:
            runs[header(span.context)] = task.submit_sync()
    runs[None] = task.options(meta={"traceparent": PARENT}).submit_sync()
    for parent, run in runs.items():
        assert run.result(60) == [parent] * 4


def test_a_fake_worker_runs_the_handler_under_the_traceparent_that_it_is_given():
    assert FakeWorker(task={"traceparent": PARENT}).run_sync(traced.leaf) == PARENT
    assert FakeWorker().run_sync(traced.leaf) is None


WITHOUT = """
import os
import leasehold
from leasehold.testing import Server

app = leasehold.App()

@app.task
def relay(ctx, hops: int):
    return relay.submit_sync(hops - 1).result(60) if hops else ctx.task.traceparent

if __name__ == "__main__":
    with Server() as server:
        server.serve(app)
        os.environ["TRACEPARENT"] = os.environ["OTHER"]
        print(relay.submit_sync(1).result(60))
        del os.environ["TRACEPARENT"]
        print(relay.submit_sync(1).result(60))
"""


def test_without_opentelemetry_a_handler_passes_on_its_attempts_context_and_not_its_workers(tmp_path):
    (tmp_path / "opentelemetry.py").write_text("raise ModuleNotFoundError('opentelemetry')")
    (tmp_path / "without.py").write_text(WITHOUT)
    other = f"00-{'a' * 32}-{'b' * 16}-01"
    done = python("without.py", cwd=tmp_path, PYTHONPATH=str(tmp_path), TRACEPARENT=PARENT, OTHER=other)
    assert (done.stdout.split(), done.stderr) == ([other, "None"], "")


def test_the_servers_spans_and_the_programs_make_one_trace(monkeypatch):
    spans = []

    def collect(path, headers, body):
        assert (path, headers["content-type"]) == ("/v1/traces", "application/x-protobuf")
        for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
            spans.extend(span for scope in resource.scope_spans for span in scope.spans)
        return b""

    def child_of(parent, name):
        found = (span for span in list(spans) if (span.parent_span_id.hex(), span.name) == (parent, name))
        span = next(found, None)
        return span and span.span_id.hex()

    def attempt_of(parent, name):
        task = until(lambda: child_of(parent, f"task {name}"))
        return until(lambda: child_of(task, "attempt"))

    def span_id(traceparent):
        return traceparent.split("-")[2]

    with receiver(collect) as url, contextlib.ExitStack() as stack:
        with monkeypatch.context() as patch:
            patch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", url)
            server = stack.enter_context(Server())
        server.serve(traced.app)
        with tracer.start_as_current_span("request") as request:
            run = traced.family.options(name="family").submit_sync()
        told = run.result(60)
        attempt = attempt_of(span_id(header(request.context)), "family")
        assert span_id(told["parent"]) == attempt
        for name, parent in [("spawned", attempt), ("submitted", span_id(told["span"]))]:
            inner_parent = server.client.task(told[name]).result(60)
            assert inner_parent.split("-")[1:3] == [trace_of(request), attempt_of(parent, name)]
        assert {span.trace_id.hex() for span in list(spans)} == {trace_of(request)}
        assert told["span"].split("-")[1] == run.info().trace_id == trace_of(request)
