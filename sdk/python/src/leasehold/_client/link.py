"""The rule by which a client's calls find a server, retry and fail over."""

from __future__ import annotations

import dataclasses
import logging
import math
import os
import random
import socket
import ssl
import threading
import weakref
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import Any, TypeVar

from .._errors import Error, Refused, Unreachable, refusal
from .._values.text import loads
from . import settings as defaults
from .http import Connection, Wait
from .request import Request
from .servers import Cluster, Server
from .settings import Hosting, Settings
from .waiting import Waiting, unsent_bytes

T = TypeVar("T")

_FIRST_PAUSE = 0.02
_LONGEST_PAUSE = 0.5
_PATIENCE = 60.0
_WAITING_PATIENCE = 86_400.0
# Well within the hour for which a server remembers an idempotency key.
_LONGEST_WRITE_PATIENCE = 1800.0
# A server that is quiet for this long is asked whether it is alive, since a frozen one never hangs up.
_QUIET = 3.0
_PROBE_SECONDS = 4.0
# Behind a load balancer another server may answer that question, so there is a limit all the same.
_LONGEST_SILENCE = 60.0
# A tunnel or a proxy may take a request at once and pass it on slowly, so a large one is given longer.
_SLOWEST_BYTES_PER_SECOND = 4 << 10
_LONGEST_UPLOAD = 300.0
_LARGE_BYTES = 16 << 10

_log = logging.getLogger("leasehold")
_links: weakref.WeakSet[Link] = weakref.WeakSet()


class Try:
    """One try of a request, on one server."""

    def __init__(self, waiting: Waiting, cluster: Cluster, server: Server, request: Request) -> None:
        self._waiting = waiting
        self._cluster = cluster
        self._server = server
        self._request = request
        self.is_sent = False

    async def open(self, request: Request, wait: Wait) -> Connection:
        """Gives a connection on which the body of a success is still to be read."""
        cluster, server = self._cluster, self._server
        connection = server.take() or await self._waiting.call(server.dial)
        authorization = cluster.authorization
        try:
            self.is_sent = True
            await connection.exchange(request.message(server, authorization), wait)
            server.checked_at, server.is_silent = monotonic(), False
            if connection.status < 300:
                return connection
            error = _refusal(server, connection.status, await connection.body(wait))
        except BaseException:
            connection.close()
            raise
        server.put_back(connection)
        if connection.status == 401:
            cluster.authorization = cluster.settings.authorization()
            if cluster.authorization != authorization:
                return await self.open(request, wait)
        raise error

    async def read(self, request: Request, wait: Wait) -> bytes:
        connection = await self.open(request, wait)
        try:
            return await connection.body(wait)
        finally:
            self.release(connection)

    def release(self, connection: Connection) -> None:
        self._server.put_back(connection)

    async def wait(self, sock: socket.socket, writing: bool) -> None:
        request = self._request
        upload = min(request.size / _SLOWEST_BYTES_PER_SECOND, _LONGEST_UPLOAD)
        end = min(request.deadline, monotonic() + request.held_for + upload + _LONGEST_SILENCE)
        unsent = unsent_bytes(sock) if request.size > _LARGE_BYTES else 0
        while not await self._waiting.until_ready(sock, writing, max(0.0, min(end - monotonic(), _QUIET))):
            earlier, unsent = unsent, unsent and unsent_bytes(sock)
            # A server that is taking the upload is alive, and a question would only queue behind that.
            if monotonic() >= end or (unsent >= earlier and await self._is_frozen()):
                raise TimeoutError("it does not answer")

    async def _is_frozen(self) -> bool:
        async def wait(sock: socket.socket, writing: bool) -> None:
            if not await self._waiting.until_ready(sock, writing, _PROBE_SECONDS):
                raise TimeoutError

        server = self._server
        # One call asks for all that are waiting.
        if monotonic() - server.checked_at > _QUIET / 2:
            server.checked_at = monotonic()
            try:
                await self.read(Request.at("/healthz"), wait)
            except TimeoutError:
                server.is_silent = True
            except (OSError, Error):
                # Whatever is there is not frozen, and may yet finish the request that it has.
                pass
        return server.is_silent


class Link:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.cluster: Cluster | None = None
        # Gives the line that `leasehold local` prints. Only an app has one.
        self.start_local: Callable[[], dict[str, Any]] | None = None
        self._lock = threading.Lock()
        self._has_warned = False
        _links.add(self)

    async def find(self, waiting: Waiting) -> Cluster:
        return self.cluster or await waiting.call(lambda: self._find(None))

    async def send(self, waiting: Waiting, request: Request) -> bytes:
        async def once(attempt: Try, is_repeat: bool) -> bytes:
            async with waiting.turn(request.held_for > 0):
                if is_repeat and request.look is not None:
                    look, has_happened = request.look
                    if has_happened(seen := await attempt.read(look, attempt.wait)):
                        return seen
                return await attempt.read(request, attempt.wait)

        return await self._persist(waiting, request, once)

    async def open(self, waiting: Waiting, request: Request) -> tuple[Try, Connection]:
        async def once(attempt: Try, is_repeat: bool) -> tuple[Try, Connection]:
            return attempt, await attempt.open(request, attempt.wait)

        return await self._persist(waiting, request, once)

    async def _persist(
        self, waiting: Waiting, request: Request, once: Callable[[Try, bool], Awaitable[T]]
    ) -> T:
        cluster = await self.find(waiting)
        failing_since, pause, is_repeat = math.inf, _FIRST_PAUSE, False
        while True:
            failures: list[tuple[Server, OSError]] = []
            for server in cluster.servers:
                attempt = Try(waiting, cluster, server, request)
                try:
                    answer = await once(attempt, is_repeat)
                except Refused as refused:
                    refused._was_repeated = is_repeat
                    raise refused.with_traceback(None) from None
                except OSError as error:
                    is_repeat = is_repeat or attempt.is_sent
                    failures.append((server, error))
                    cluster.leave(server)
                else:
                    self._has_warned = False
                    return answer
            now = monotonic()
            failing_since = min(failing_since, now)
            cause = "; ".join(f"{server.url}: {error}" for server, error in failures)
            left = min(failing_since + self.patience(request), request.deadline) - now
            is_distrust = all(isinstance(error, ssl.SSLCertVerificationError) for _, error in failures)
            # It takes two rounds, since the first failure has the certificates read again.
            if is_distrust and not is_repeat and now > failing_since:
                raise Unreachable(f"{cause}. Name its authority in `tls_ca` or LEASEHOLD_TLS_CA")
            if left <= 0:
                doubt = (
                    " (the request may have been carried out)"
                    if is_repeat and request.method != "GET"
                    else ""
                )
                raise Unreachable(f"no server answers: {cause}{doubt}")
            if now - failing_since > _LONGEST_PAUSE and not self._has_warned:
                self._has_warned = True
                _log.warning("leasehold: no server is answering; still trying (%s)", cause)
            await waiting.sleep(min(pause * random.uniform(0.5, 1), left))
            pause = min(2 * pause, _LONGEST_PAUSE)
            if cluster.is_local:
                cluster = await self._replace(waiting, cluster)

    def patience(self, request: Request) -> float:
        patience = self.cluster.patience if self.cluster else None
        if patience is None:
            patience = _WAITING_PATIENCE if request.is_patient else _PATIENCE
        return patience if request.method == "GET" else min(patience, _LONGEST_WRITE_PATIENCE)

    async def _replace(self, waiting: Waiting, lost: Cluster) -> Cluster:
        """The program that served the local store may have ended, and then this one takes over."""
        return await waiting.call(lambda: self._find(lost))

    def _find(self, lost: Cluster | None) -> Cluster:
        if Hosting.is_importing:
            raise Error(
                "a worker imports this module to find its handlers, so it must not call a server while it is "
                'imported: put that code under `if __name__ == "__main__":`, or in an `@app.on_startup` hook'
            )
        with self._lock:
            if self.cluster is None or self.cluster is lost:
                self.cluster = self._choose(is_local=lost is not None)
            return self.cluster

    def _choose(self, is_local: bool) -> Cluster:
        settings = self.settings.completed()
        if not is_local and settings.server != "none":
            cluster = Cluster(
                dataclasses.replace(settings, server=settings.server or defaults.DEFAULT_SERVER)
            )
            if settings.server or not self.start_local or not _refuses(cluster.servers[0]):
                return cluster
        if self.start_local is None:
            raise Error("the server is `none`, and only an `App` can serve a local store: name a server")
        local = self.start_local()
        settings = Settings(server=local["server"], token=local["token"], retry_for=settings.retry_for)
        return Cluster(settings, is_local=True, is_joined=local["joined"])


def _refuses(server: Server) -> bool:
    try:
        server.dial().close()
    except OSError as error:
        return isinstance(error, ConnectionRefusedError)
    return False


def _refusal(server: Server, status: int, body: bytes) -> Exception:
    """An `OSError` means that another try may fare better."""
    try:
        error = loads(body)["error"]
        code, message = error["code"], error["message"]
    except (ValueError, LookupError, TypeError):
        if status in (408, 502, 503, 504):
            # A load balancer that has given up on a kept connection, or has no server to pass the request to.
            return OSError(f"it answered {status}")
        return Error(f"{server.url} answered {status}, and not as Leasehold does: {body[:200]!r}")
    return OSError(message) if code == "unavailable" else refusal(code, message)


def _after_fork() -> None:
    for link in _links:
        # The thread that held it is not in the child.
        link._lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
