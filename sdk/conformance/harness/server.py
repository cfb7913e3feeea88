"""A real server, and its HTTP API."""

import re
import secrets
import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from .exact_json import dumps, loads
from .process import Process
from .waiting import PATIENCE, until

LOOPBACK = "127.0.0.1"


class Server:
    def __init__(self, binary: Path, folder: Path) -> None:
        self.binary = binary
        self.token = secrets.token_hex(24)
        self._folder = folder
        self._port = 0
        self._start()
        self.url = f"http://{LOOPBACK}:{self._port}"

    def _start(self) -> None:
        options = ["--store", "store", "--listen", f"{LOOPBACK}:{self._port}", "--admin-token", self.token]
        self.process = Process([self.binary, "server", *options], self._folder, self.binary)
        try:
            self._port = int(until(self._announcement, "the server to listen")[1])
            until(lambda: self._exchange("GET", "/readyz", None)[0] == 200, "the server to be ready")
        except BaseException:
            self.close()
            raise

    def _announcement(self) -> re.Match[str] | None:
        self.process.check_alive()
        return re.search(rf"http://{re.escape(LOOPBACK)}:(\d+)\D", self.process.output())

    @contextmanager
    def outage(self) -> Iterator[None]:
        """Kills the server, and afterwards starts another with its store and address."""
        self.process.close()
        # This refuses connections, and keeps the port from being given to another program meanwhile.
        with socket.socket() as placeholder:
            placeholder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            placeholder.bind((LOOPBACK, self._port))
            yield
        self._start()

    def close(self) -> None:
        self.process.close()

    def get(self, path: str) -> Any:
        return loads(self.request("GET", path))

    def post(self, path: str, body: object = None) -> Any:
        return loads(self.request("POST", path, dumps({} if body is None else body)))

    def request(self, method: str, path: str, body: bytes | None = None) -> bytes:
        status, reply = self._exchange(method, path, body)
        if status != 200:
            raise RuntimeError(f"{method} {path} got {status}: {reply.decode()}")
        return reply

    def _exchange(self, method: str, path: str, body: bytes | None) -> tuple[int, bytes]:
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        with closing(HTTPConnection(LOOPBACK, self._port, timeout=2 * PATIENCE)) as connection:
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            return response.status, response.read()
