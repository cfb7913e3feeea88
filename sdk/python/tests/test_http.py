"""The client against peers that are slow, rude or broken."""

import contextlib
import socket
import socketserver
import ssl
import sys
import threading
import time

import pytest
from support import make_certificate

import leasehold
from leasehold import SyncClient, TaskSpec
from leasehold._client import link

STORED = b'HTTP/1.1 200 OK\r\nContent-Length: 11\r\n\r\n{"id":"t1"}'
LARGE = TaskSpec.handler("nobody", "x" * 1_000_000)


@contextlib.contextmanager
def peer(answer, tls=None, buffer=None):
    """Calls `answer` with the socket, a stream that is at the body, and the headers, once per connection."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with contextlib.suppress(OSError):
                sock = tls.wrap_socket(self.request, server_side=True) if tls else self.request
                with sock, sock.makefile("rb") as stream:
                    stream.readline()
                    lines = iter(lambda: stream.readline().decode().strip(), "")
                    answer(sock, stream, dict(line.split(": ", 1) for line in lines))

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        if buffer:
            server.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, buffer)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    "broken",
    [
        b"",
        STORED[:20],
        STORED[:-3],
        b'HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n6\r\n{"id":\r\n',
        b'HTTP/1.0 200 OK\r\nContent-Type: application/json\r\n\r\n{"id":',
        b"HTTP/1.1 408 Request Timeout\r\nConnection: close\r\nContent-Length: 0\r\n\r\n",
    ],
    ids=["nothing", "head", "length", "chunks", "unframed", "408"],
)
def test_an_answer_that_is_cut_off_is_asked_for_again_under_the_same_key(broken):
    keys = []

    def answer(sock, stream, headers):
        stream.read(int(headers["Content-Length"]))
        keys.append(headers["Idempotency-Key"])
        sock.sendall(broken if len(keys) == 1 else STORED)

    with peer(answer) as url:
        assert SyncClient(url).submit(TaskSpec.handler("nobody")).id == "t1"
    assert keys == [keys[0]] * 2


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_refusal_in_the_midst_of_an_upload_is_heard(scheme, tmp_path):
    def answer(sock, stream, headers):
        body = b'{"error":{"code":"forbidden","message":"no"}}'
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        sock.sendall(b"HTTP/1.1 403 Forbidden\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))

    certificate, key = make_certificate(tmp_path)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with (
        peer(answer, tls if scheme == "https" else None) as url,
        pytest.raises(leasehold.Refused, match="no"),
    ):
        SyncClient(url, tls_ca=certificate, retry_for=0).submit_batch([LARGE] * 20)


def test_a_certificate_for_another_name_is_refused(tmp_path):
    certificate, key = make_certificate(tmp_path, "DNS:elsewhere.invalid")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    requests = []
    with peer(lambda *request: requests.append(request), tls) as url:
        client = SyncClient(url, token="secret", tls_ca=certificate)
        with pytest.raises(leasehold.Unreachable, match="mismatch"):
            client.stats()
    assert not requests


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux says how much is still to be sent")
def test_an_upload_that_fills_a_slow_link_is_not_taken_for_a_frozen_server(monkeypatch):
    monkeypatch.setattr(link, "_QUIET", 0.3)
    monkeypatch.setattr(link, "_PROBE_SECONDS", 0.3)

    def answer(sock, stream, headers):
        if "Content-Length" not in headers:
            # The question whether it is alive is stuck behind the upload.
            stream.read()
            return
        left = int(headers["Content-Length"])
        while left and (piece := stream.read1(min(left, 8192))):
            left -= len(piece)
            time.sleep(0.015)
        sock.sendall(STORED)

    with peer(answer, buffer=8192) as url:
        assert SyncClient(url, retry_for=0).submit(LARGE).id == "t1"


def test_a_large_request_has_longer_to_pass_through_a_tunnel(monkeypatch):
    monkeypatch.setattr(link, "_LONGEST_SILENCE", 0.1)

    def answer(sock, stream, headers):
        # A tunnel takes all of it at once, and passes it on slowly.
        stream.read(int(headers["Content-Length"]))
        time.sleep(0.4)
        sock.sendall(STORED)

    with peer(answer) as url:
        assert SyncClient(url, retry_for=0).submit(LARGE).id == "t1"
