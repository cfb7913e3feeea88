"""The socket to the worker."""

from __future__ import annotations

import asyncio
import contextvars
import json
import os
import socket
import struct
import threading
import traceback
from collections.abc import Callable
from time import monotonic
from typing import Any

Receiver = Callable[[dict[str, Any], bytearray], None]

# It is held while frames are written. A thread is interrupted only by one that holds it, so none is torn.
WRITING = threading.RLock()

_LENGTH = struct.Struct(">I")
_BURST_SECONDS = 0.001
_READ_BYTES = 96 << 10
_parse_head = json.JSONDecoder().raw_decode


class Channel:
    """Writes block, from any thread. The worker always reads, so that only slows a handler that floods it."""

    _loop: asyncio.AbstractEventLoop

    def __init__(self) -> None:
        # A duplicate is not inherited, and children get an empty stdin.
        self._socket = socket.socket(fileno=os.dup(0))
        self._socket.setblocking(True)
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), 0)
        self._loop_thread = threading.get_ident()
        self._context = contextvars.Context()
        self._incoming = bytearray()
        self._outgoing: list[bytes] = []
        self._is_flush_due = False
        self._is_writing = False
        self._written_at = 0.0
        self.is_open = True

    def disown(self) -> None:
        """In the child of a fork."""
        self.is_open = False
        self._socket.close()

    def first_head(self) -> dict[str, Any]:
        heads: list[dict[str, Any]] = []
        (length,) = _LENGTH.unpack(self._exactly(_LENGTH.size))
        self._incoming += _LENGTH.pack(length) + self._exactly(length)
        self._deliver(lambda head, body: heads.append(head))
        return heads[0]

    def listen(self, loop: asyncio.AbstractEventLoop, receiver: Receiver) -> None:
        self._loop = loop
        loop.add_reader(self._socket, self._read, receiver)
        # uvloop has just turned this off.
        self._socket.setblocking(True)

    def send(self, frame: bytes) -> None:
        """In a burst, it is written with the others of this turn of the loop.

        A thread that may be interrupted must call `send_now`, or it could leave a flush due that never comes.
        """
        self._outgoing.append(_LENGTH.pack(len(frame)) + frame)
        if monotonic() - self._written_at > _BURST_SECONDS:
            # The rest of the turn may be long, as when handlers compute on the loop.
            with WRITING:
                self._write()
        elif not self._is_flush_due:
            self._is_flush_due = True
            if threading.get_ident() == self._loop_thread:
                self._loop.call_soon(self.flush, context=self._context)
            else:
                self._loop.call_soon_threadsafe(self.flush, context=self._context)

    def send_now(self, frame: bytes) -> None:
        self._outgoing.append(_LENGTH.pack(len(frame)) + frame)
        with WRITING:
            self._write()

    def flush(self) -> None:
        self._is_flush_due = False
        with WRITING:
            self._write()

    def _write(self) -> None:
        # A finalizer or a signal's handler may print in the midst of this.
        if self._is_writing:
            return
        self._is_writing = True
        try:
            while count := len(self._outgoing):
                data = b"".join(self._outgoing[:count])
                del self._outgoing[:count]
                self._socket.sendall(data)
                self._written_at = monotonic()
        except OSError:
            _leave()
        finally:
            self._is_writing = False

    def _exactly(self, count: int) -> bytes:
        data = self._socket.recv(count, socket.MSG_WAITALL)
        if len(data) < count:
            _leave()
        return data

    def _read(self, receiver: Receiver) -> None:
        try:
            data = self._socket.recv(_READ_BYTES, socket.MSG_DONTWAIT)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            _leave()
        self._incoming += data
        self._deliver(receiver)

    def _deliver(self, receiver: Receiver) -> None:
        incoming, done, size = self._incoming, 0, len(self._incoming)
        try:
            while size - done >= 4:
                start = done + 4
                end = start + _LENGTH.unpack_from(incoming, done)[0]
                if end > size:
                    break
                done = end
                newline = incoming.index(10, start, end)
                receiver(_parse_head(incoming[start:newline].decode())[0], incoming[newline + 1 : end])
        except BaseException:  # noqa: BLE001
            # The frame's attempt would wait for ever. The worker gives a host's attempts up if that ends.
            try:
                os.write(2, traceback.format_exc().encode(errors="replace"))
            finally:
                os._exit(1)
        del incoming[:done]


def _leave() -> None:
    """The worker is gone, and its tasks may already be running elsewhere."""
    os._exit(1)
