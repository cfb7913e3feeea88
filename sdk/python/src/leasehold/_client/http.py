"""As much of HTTP/1.1 as a server and the proxies before it speak.

It is here because a submit through the usual libraries takes several times as long as the server does.
"""

from __future__ import annotations

import socket
import ssl
import weakref
from collections.abc import Awaitable, Callable

from .._values.text import loads
from .waiting import is_ready

# Waits until the socket can be written, if the flag is set, or else read. It raises `OSError` to give up.
Wait = Callable[[socket.socket, bool], Awaitable[None]]

_READ_BYTES = 64 << 10
_MOST_HEAD_BYTES = 64 << 10
_MOST_BODY_BYTES = 256 << 20


class Connection:
    """It carries one exchange at a time. Whatever goes wrong is an `OSError`."""

    def __init__(self, sock: socket.socket) -> None:
        sock.setblocking(False)
        self._socket = sock
        # In a cycle of garbage the socket could be finalized before this is, and would then warn.
        weakref.finalize(self, sock.close).atexit = False
        self._buffer = bytearray()
        self.status = 0
        self.headers: dict[bytes, bytes] = {}
        # What is still to come of the body, unless that is in chunks or ends with the connection.
        self._length: int | None = None
        self._is_chunked = False
        self._has_ended = False
        self._is_kept = False

    def close(self) -> None:
        self._socket.close()

    __del__ = close

    def is_finished(self) -> bool:
        """Whether another exchange may follow."""
        return self._has_ended and self._is_kept and not self._buffer

    def is_hung_up(self) -> bool:
        return is_ready(self._socket, False, 0)

    async def exchange(self, message: bytes, wait: Wait) -> None:
        """Sends a request, and reads the head of its answer."""
        self._has_ended = False
        try:
            await self._send(message, wait)
            # An answer is never there at once, so reading first would only waste a call.
            await wait(self._socket, False)
        except (BrokenPipeError, ConnectionResetError, ssl.SSLEOFError):
            # A server that refuses a request early hangs up on the rest, and its answer says why.
            await self._read_head(wait)
            self._is_kept = False
        else:
            await self._read_head(wait)

    async def body(self, wait: Wait) -> bytes:
        pieces, size = [], 0
        while piece := await self.piece(wait):
            pieces.append(piece)
            size += len(piece)
            if size > _MOST_BODY_BYTES:
                raise OSError("its answer has more than 256 MiB")
        body = b"".join(pieces)
        if (
            self._length is None
            and not self._is_chunked
            and b"json" in self.headers.get(b"content-type", b"")
        ):
            # It ends with the connection, so only its content can show that it was cut off.
            try:
                loads(body)
            except ValueError:
                raise ConnectionError("its answer was cut off") from None
        return body

    async def piece(self, wait: Wait) -> bytes:
        """The next part of the body, which is empty only at the end. A chunk comes whole."""
        if self._has_ended:
            return b""
        if self._is_chunked:
            size = _number((await self._until(b"\r\n", wait)).partition(b";")[0], 16)
            if size > _MOST_BODY_BYTES:
                raise OSError("its answer has more than 256 MiB")
            if size > 0:
                while len(self._buffer) < size + 2:
                    await self._fill(wait)
                return self._take(size + 2)[:-2]
            while await self._until(b"\r\n", wait):
                pass
            self._has_ended = True
            return b""
        if self._length is None:
            self._has_ended = not self._buffer and not await self._receive(wait)
            return self._take(len(self._buffer))
        if not self._buffer:
            await self._fill(wait)
        piece = self._take(self._length)
        self._length -= len(piece)
        self._has_ended = self._length == 0
        return piece

    async def _send(self, message: bytes, wait: Wait) -> None:
        rest = memoryview(message)
        while rest:
            try:
                rest = rest[self._socket.send(rest[:_READ_BYTES]) :]
            except (BlockingIOError, ssl.SSLWantWriteError):
                await wait(self._socket, True)
            except ssl.SSLWantReadError:
                await wait(self._socket, False)

    async def _read_head(self, wait: Wait) -> None:
        self.status = 0
        while self.status < 200:
            first, *lines = (await self._until(b"\r\n\r\n", wait)).split(b"\r\n")
            if not first.startswith(b"HTTP/1."):
                raise OSError("it does not speak plain HTTP: check the port, and whether it wants https")
            self.status = _number(first[9:12], 10)
        fields = (line.lower().partition(b":") for line in lines)
        headers = self.headers = {name: value.strip() for name, _, value in fields}
        length = b"0" if self.status in (204, 304) else headers.get(b"content-length")
        self._is_chunked = b"chunked" in headers.get(b"transfer-encoding", b"")
        self._length = None if length is None or self._is_chunked else _number(length, 10)
        self._has_ended = self._length == 0
        is_framed = self._is_chunked or length is not None
        is_closing = b"close" in headers.get(b"connection", b"") or first.startswith(b"HTTP/1.0")
        self._is_kept = is_framed and not is_closing

    async def _until(self, mark: bytes, wait: Wait) -> bytes:
        while (end := self._buffer.find(mark)) < 0:
            if len(self._buffer) > _MOST_HEAD_BYTES:
                raise OSError("its answer is not HTTP")
            await self._fill(wait)
        return self._take(end + len(mark))[:end]

    def _take(self, count: int) -> bytes:
        taken = bytes(self._buffer[:count])
        del self._buffer[:count]
        return taken

    async def _fill(self, wait: Wait) -> None:
        if not await self._receive(wait):
            raise ConnectionError("it closed the connection")

    async def _receive(self, wait: Wait) -> bool:
        while True:
            try:
                data = self._socket.recv(_READ_BYTES)
            except (BlockingIOError, ssl.SSLWantReadError):
                await wait(self._socket, False)
            except ssl.SSLWantWriteError:
                await wait(self._socket, True)
            else:
                self._buffer += data
                return bool(data)


def _number(text: bytes, base: int) -> int:
    try:
        number = int(text, base)
    except ValueError:
        number = -1
    if number < 0:
        raise OSError("its answer is not HTTP")
    return number
