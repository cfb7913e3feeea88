"""A new, empty store on loopback for each measurement. Each syncs a commit before it answers."""

import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from .processes import Failure, running, wait_until
from .workloads import Store

POSTGRES = {
    "listen_addresses": "127.0.0.1",
    "unix_socket_directories": "",
    "fsync": "on",
    "synchronous_commit": "on",
    # The tables stay in memory, and no checkpoint falls within a measurement.
    "shared_buffers": "512MB",
    "max_wal_size": "4GB",
    # Compiling a short query takes longer than running it.
    "jit": "off",
    # There is room for a connection for each of 100 tasks.
    "max_connections": "200",
}
REDIS = {
    "bind": "127.0.0.1",
    "appendonly": "yes",
    "appendfsync": "always",
    # No snapshot or rewrite of the log falls within a measurement.
    "save": "",
    "auto-aof-rewrite-percentage": "0",
}


class Stores:
    def __init__(self, folder: Path, binary: Path) -> None:
        self.folder = folder
        self.binary = binary
        # The caller's own settings must not send the load to another server, or change a store.
        prefixes = ("LEASEHOLD_", "PG", "DBOS", "CELERY_")
        self.environment = {key: value for key, value in os.environ.items() if not key.startswith(prefixes)}

    @contextmanager
    def start(self, store: Store) -> Iterator[tuple[str, Path]]:
        """Gives the store's URL, and a folder that is removed with it."""
        with ExitStack() as stack:
            folder = stack.enter_context(_scratch(self.folder))
            if store == "redis":
                url = self._redis(stack, folder)
            elif store == "postgres":
                url = self._postgres(stack, folder)
            elif store == "leasehold-postgres":
                url = self._leasehold(stack, folder, self._postgres(stack, folder))
            else:
                url = self._leasehold(stack, folder, str(folder / "store"))
            yield url, folder

    def _postgres(self, stack: ExitStack, folder: Path) -> str:
        programs, port, data = _postgres_programs(), _free_port(), folder / "postgres"
        options: dict[str, Any] = {"env": self.environment}
        data.mkdir(mode=0o700)
        # PostgreSQL refuses to run as root.
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            os.chown(data, nobody.pw_uid, nobody.pw_gid)
            options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

        create = [f"{programs}/initdb", "-D", str(data), "-U", "bench", "-A", "trust", "-E", "UTF8", "-N"]
        with running("initdb", [*create, "--no-locale"], folder, **options) as initdb:
            if initdb.child.wait() != 0:
                raise initdb.failure("failed")

        command = [f"{programs}/postgres", "-D", str(data), "-p", str(port)]
        command += [f"--{name}={value}" for name, value in POSTGRES.items()]
        # SIGQUIT skips the last checkpoint, of data that is about to be removed.
        server = stack.enter_context(running("database", command, folder, signal.SIGQUIT, **options))
        probe = [f"{programs}/pg_isready", "-q", "-h", "127.0.0.1", "-p", str(port), "-U", "bench"]
        wait_until(lambda: subprocess.call(probe, env=self.environment) == 0, server)
        return f"postgresql://bench@127.0.0.1:{port}/postgres?sslmode=disable"

    def _redis(self, stack: ExitStack, folder: Path) -> str:
        port = _free_port()
        command = ["redis-server", "--port", str(port)]
        for name, value in REDIS.items():
            command += [f"--{name}", value]
        server = stack.enter_context(running("broker", command, folder))
        wait_until(lambda: "Ready to accept connections" in server.log.read_text(), server)
        return f"redis://127.0.0.1:{port}"

    def _leasehold(self, stack: ExitStack, folder: Path, store: str) -> str:
        port = _free_port()
        command = [str(self.binary), "server", "--store", store, "--listen", f"127.0.0.1:{port}"]
        server = stack.enter_context(running("server", command, folder, env=self.environment))
        wait_until(lambda: _is_ready(port), server)
        return f"http://127.0.0.1:{port}"


@contextmanager
def open_stores(binary: Path) -> Iterator[Stores]:
    with _scratch(None) as folder:
        kind = subprocess.check_output(["stat", "--file-system", "--format=%T", folder], text=True).strip()
        if kind in ("tmpfs", "ramfs"):
            raise Failure(f"{folder.parent} is in memory, where a sync costs nothing: set TMPDIR to a disk")
        yield Stores(folder, binary)


@contextmanager
def _scratch(parent: Path | None) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="leasehold-sdk-bench-", dir=parent) as name:
        # PostgreSQL may run as another user.
        os.chmod(name, 0o755)
        yield Path(name)


def _postgres_programs() -> Path:
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    initdb = shutil.which("initdb") or (debian[-1] if debian else None)
    if initdb is None:
        raise Failure("PostgreSQL is missing: install Debian's `postgresql`, or put `initdb` on PATH")
    return Path(initdb).resolve().parent


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def _is_ready(port: int) -> bool:
    connection = HTTPConnection("127.0.0.1", port, timeout=5)
    try:
        connection.request("GET", "/readyz")
        return connection.getresponse().status == 200
    except OSError:
        return False
    finally:
        connection.close()
