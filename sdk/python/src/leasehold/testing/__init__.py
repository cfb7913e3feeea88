"""For your own tests: a real server, and a way to call a handler without one."""

from ._fake_worker import FakeWorker, WouldWait
from ._server import Server

__all__ = ["FakeWorker", "Server", "WouldWait"]
