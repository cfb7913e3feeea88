import asyncio
import contextlib
import select
import signal
import socket
import socketserver
import threading
from concurrent.futures import ThreadPoolExecutor

import handlers as h
import pytest
from support import free_port, make_certificate, server_process

import leasehold
from leasehold import SyncClient, TaskSpec
from leasehold._client import link, session


class Relay(socketserver.BaseRequestHandler):
    """Passes bytes to one server. It is a proxy if it is asked to be, and can lose or slow the answers."""

    def handle(self):
        relay, asked = self.server, b""
        with socket.create_connection(relay.target) as far, contextlib.suppress(OSError):
            while ready := select.select([self.request, far], [], [], 20)[0]:
                if not (data := ready[0].recv(relay.piece if ready[0] is far else 65536)):
                    return
                if ready[0] is far:
                    if relay.cuts(asked, data):
                        return
                    self.request.sendall(data)
                elif data.startswith(b"CONNECT "):
                    relay.connects.append(data)
                    self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                else:
                    asked = data
                    far.sendall(data)


@contextlib.contextmanager
def relay_to(url, cuts=lambda asked, answer: False, piece=65536):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as relay:
        relay.daemon_threads, relay.block_on_close = True, False
        relay.target, relay.cuts, relay.piece, relay.connects = (
            ("127.0.0.1", int(url.split(":")[2])),
            cuts,
            piece,
            [],
        )
        relay.url = f"http://127.0.0.1:{relay.server_address[1]}"
        threading.Thread(target=relay.serve_forever, args=[0.01]).start()
        try:
            yield relay
        finally:
            relay.shutdown()


def first_answer_to_each_write():
    cut = set()

    def cuts(asked, answer):
        is_new = not asked.startswith(b"GET") and asked not in cut
        cut.add(asked)
        return is_new

    return cuts


def test_nothing_happens_twice_when_answers_are_lost(served):
    spec = TaskSpec.handler("nobody", queue="lossy")
    with relay_to(served.url, first_answer_to_each_write()) as relay:
        client = SyncClient(relay.url)
        run = client.submit(spec)
        run.send("hello")

        async def concurrently(client):
            await asyncio.gather(*(client.submit(spec) for _ in range(5)))

        asyncio.run(concurrently(leasehold.Client(relay.url)))
        assert len(list(client.tasks(queue="lossy"))) == 6 and len(list(run.messages())) == 1
        failing = client.submit(h.fail.spec("boom"))
        failing.wait()
        failing.retry()
        assert len(failing.wait().attempts) == 2
        client.set_limit("lossy", concurrency=1)
        client.remove_limit("lossy")


def test_a_log_goes_on_from_where_it_broke(served):
    run = h.flood.submit_sync(100)
    run.result()
    whole = "".join(run.logs())
    breaks = []

    def cuts(asked, answer):
        if b"logged" in answer and not breaks:
            breaks.append(asked)
            return True
        return False

    with relay_to(served.url, piece=3) as relay:
        assert "".join(SyncClient(relay.url).task(run.id).logs()) == whole
    with relay_to(served.url, cuts) as relay:
        slow = h.chatter.submit_sync("x")
        pieces = SyncClient(relay.url).task(slow.id).logs(attempt=1, follow=True)
        first = next(pieces)
        slow.send("go")
        assert first + "".join(pieces) == "".join(slow.logs(attempt=1, follow=True)) and breaks


def test_a_restart_is_ridden_out(tmp_path):
    with server_process(tmp_path) as first, ThreadPoolExecutor() as pool:
        client = SyncClient(first.url)
        gate = client.submit(TaskSpec.approval("go"))
        result = pool.submit(gate.result, 60)
        first.kill()
        first.wait()
        sent = pool.submit(gate.send, "go", 7)
        with server_process(tmp_path, port=first.url.split(":")[2]):
            assert (sent.result().number, result.result()) == (1, 7)


def test_a_takeover_submits_each_task_once(postgres):
    with server_process(postgres) as first:
        SyncClient(first.url).ready()
        with server_process(postgres) as second:
            client = leasehold.Client(f"{first.url},{second.url}")

            async def submit(lane):
                for n in range(10):
                    await client.submit(TaskSpec.handler("nobody", name=f"{lane}/{n}"))
                    if (lane, n) == (0, 4):
                        asyncio.get_running_loop().call_later(0.002, first.kill)

            async def main():
                await asyncio.gather(*map(submit, range(20)))
                return [task.name async for task in client.tasks()]

            assert sorted(asyncio.run(main())) == sorted(
                f"{lane}/{n}" for lane in range(20) for n in range(10)
            )
            assert first.wait() == -signal.SIGKILL


def test_a_dead_or_frozen_server_is_left_for_the_next(served, tmp_path, monkeypatch):
    monkeypatch.setattr(link, "_QUIET", 0.2)
    monkeypatch.setattr(link, "_PROBE_SECONDS", 0.5)
    with server_process(tmp_path) as frozen:
        frozen.send_signal(signal.SIGSTOP)
        client = SyncClient(f"127.0.0.1:{free_port()}, {frozen.url}, {served.url}")
        assert client.submit(h.add.spec(1)).result() == 2


def test_a_named_server_that_is_away_is_never_replaced(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LEASEHOLD_SERVER", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("LEASEHOLD_RETRY_FOR", "100ms")
    with pytest.raises(leasehold.Unreachable, match="refused"):
        leasehold.App().task(kind="abs")(lambda n: n).submit_sync(1)
    assert list(tmp_path.iterdir()) == []


def test_tls_a_proxy_and_a_token_that_is_renewed(tmp_path, monkeypatch):
    certificate, key = make_certificate(tmp_path)
    options = ["--tls-cert", certificate, "--tls-key", key]
    with server_process(tmp_path / "store", *options, "--admin-token", "a-secret-of-some-length") as server:
        with pytest.raises(leasehold.Unreachable, match="LEASEHOLD_TLS_CA"):
            SyncClient(server.url).stats()
        with relay_to(server.url) as proxy:
            (tmp_path / "token").write_text("stale\n")
            monkeypatch.setenv("LEASEHOLD_SERVER", server.url)
            monkeypatch.setenv("LEASEHOLD_TLS_CA", str(tmp_path / "cert.pem"))
            monkeypatch.setenv("LEASEHOLD_TOKEN_FILE", str(tmp_path / "token"))
            monkeypatch.setenv("LEASEHOLD_PROXY", proxy.url.replace("//", "//me:p%40ss@"))
            client = leasehold.Client()
            with pytest.raises(leasehold.Refused, match="unauthenticated"):
                asyncio.run(client.stats())
            (tmp_path / "token").write_text("a-secret-of-some-length\n")
            run = asyncio.run(client.submit(TaskSpec.handler("nobody", "é" * 400_000)))
            assert SyncClient().task(run.id).info().input == "é" * 400_000
            assert b"Proxy-Authorization: Basic bWU6cEBzcw==" in proxy.connects[0]


@pytest.mark.parametrize("url", [",", "http://", "ftp://a", "a:99999", "http://a/v1", "http://u:p@a", "a b"])
def test_a_bad_url_is_refused(url):
    with pytest.raises(leasehold.Error, match="URL"):
        SyncClient(url).stats()


def test_words_and_fields_of_later_releases_break_nothing():
    task = {"id": "t", "state": "archived", "submitted_at": "2030-01-01T00:00:00Z", "novel": 1}
    assert session.as_record(leasehold.records.TaskInfo, task).state == "archived"
    assert not session.is_final(task) and session.is_final({**task, "finished_at": task["submitted_at"]})
