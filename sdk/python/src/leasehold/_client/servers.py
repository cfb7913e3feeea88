"""The addresses at which a cluster can be reached, and the connections that are kept to each."""

from __future__ import annotations

import base64
import collections
import contextlib
import os
import socket
import ssl
import time
from urllib.parse import quote, unquote, urlsplit

from .._errors import Error
from .http import Connection
from .settings import Settings

# A frozen server takes connections, and must not hold up the search for another.
_CONNECT_SECONDS = 3
# A proxy looks the server's name up, and its first name server may be down.
_TUNNEL_SECONDS = 12
# Less than the time after which load balancers tend to drop a quiet connection without a word.
_IDLE_SECONDS = 50
_MOST_IDLE = 128


class Proxy:
    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url if "://" in url else f"http://{url}")
            self.address = (parts.hostname or "", parts.port or 80)
            if parts.scheme != "http" or not parts.hostname or parts.path.strip("/"):
                raise ValueError
        except ValueError:
            # The URL is not quoted, since it may hold a password.
            raise Error("write the proxy's URL like http://USER:PASSWORD@HOST:3128") from None
        secret = base64.b64encode(unquote(f"{parts.username}:{parts.password or ''}").encode()).decode()
        self._authorization = f"Proxy-Authorization: Basic {secret}\r\n" if parts.username else ""

    def tunnel(self, sock: socket.socket, target: str) -> None:
        sock.settimeout(_TUNNEL_SECONDS)
        sock.sendall(f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{self._authorization}\r\n".encode())
        head = b""
        while not head.endswith(b"\r\n\r\n"):
            data = sock.recv(4096)
            if not data or len(head) > 16 << 10:
                break
            head += data
        status = head[9:12].decode("latin-1")
        if status == "407":
            raise OSError("the proxy answered 407: put the right user name and password in its URL")
        if not status.startswith("2"):
            raise OSError(f"the proxy answered {status or 'nothing'} to CONNECT {target}")


class Server:
    def __init__(self, url: str, settings: Settings) -> None:
        if "@" in url:
            raise Error("a server's URL takes no user name or password")
        try:
            parts = urlsplit(url if "://" in url else f"http://{url}")
            self._host = (parts.hostname or "").encode("idna").decode()
            self._port = parts.port or (443 if parts.scheme == "https" else 80)
            is_whole = parts.scheme in ("http", "https") and self._host and " " not in url
            if not is_whole or parts.query or parts.fragment or parts.path.rstrip("/").endswith("/v1"):
                raise ValueError
        except ValueError:
            raise Error(f"{url!r} is no server's URL: write it like http://127.0.0.1:7411") from None
        host = f"[{self._host}]" if ":" in self._host else self._host
        self._target = f"{host}:{self._port}"
        self.authority = (self._target if parts.port else host).encode()
        self.prefix = quote(parts.path.rstrip("/"), safe="/%").encode()
        self.url = f"{parts.scheme}://{parts.netloc}{self.prefix.decode()}"
        self._settings = settings
        self._proxy = Proxy(settings.proxy) if settings.proxy else None
        self._tls = _trust(settings) if parts.scheme == "https" else None
        self._idle: collections.deque[tuple[Connection, float]] = collections.deque(maxlen=_MOST_IDLE)
        self._process = os.getpid()
        # When it last answered or was asked whether it is alive, and whether it then kept silent.
        self.checked_at = 0.0
        self.is_silent = False

    def take(self) -> Connection | None:
        if self._process != os.getpid():
            # After a fork these are the parent's.
            self._process = os.getpid()
            self.close()
        with contextlib.suppress(IndexError):
            while True:
                connection, since = self._idle.pop()
                if time.monotonic() - since < _IDLE_SECONDS and not connection.is_hung_up():
                    return connection
                connection.close()
        return None

    def put_back(self, connection: Connection) -> None:
        if connection.is_finished():
            self._idle.append((connection, time.monotonic()))
        else:
            connection.close()

    def close(self) -> None:
        self._idle.clear()

    def dial(self) -> Connection:
        """It blocks, since looking up a name does."""
        try:
            address = self._proxy.address if self._proxy else (self._host, self._port)
            sock = socket.create_connection(address, _CONNECT_SECONDS)
        except OSError as error:
            if self._proxy:
                raise OSError(f"its proxy: {error}") from None
            raise
        try:
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self._proxy:
                self._proxy.tunnel(sock, self._target)
            if self._tls:
                sock.settimeout(_CONNECT_SECONDS)
                sock = self._tls.wrap_socket(sock, server_hostname=self._host)
        except BaseException as error:
            sock.close()
            if isinstance(error, ssl.SSLCertVerificationError):
                # The file may have been renewed together with the server's certificate.
                self._tls = _trust(self._settings)
            raise
        return Connection(sock)


def _trust(settings: Settings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=settings.tls_ca, cadata=settings.certificates)
    except OSError as error:
        raise Error(f"cannot read the certificates in {settings.tls_ca}: {error}") from None
    # Python 3.13 began to refuse home-made authorities that the command line accepts.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    return context


class Cluster:
    """One or more addresses. Any of them leads to the active server."""

    def __init__(self, settings: Settings, *, is_local: bool = False, is_joined: bool = False) -> None:
        urls = [url.strip() for url in (settings.server or "").split(",") if url.strip()]
        if not urls:
            raise Error("no server is named: give a URL like http://127.0.0.1:7411")
        self.settings = settings
        self.patience = settings.patience()
        self.authorization = settings.authorization()
        # The first is the one that answered last.
        self.servers = [Server(url, settings) for url in urls]
        self.is_local = is_local
        # Whether the local store is served by another program, and so has that one's handlers.
        self.is_joined = is_joined
        self.kinds: set[str] = set()

    def leave(self, server: Server) -> None:
        """With one URL, a new connection lets a load balancer choose anew."""
        server.close()
        self.servers = sorted(self.servers, key=lambda other: other is server)
