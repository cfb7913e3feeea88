import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import handlers
import pytest
from support import ROOT, free_port, until

from leasehold.testing import Server

# It is read before the variables are cleared.
REQUIRE_POSTGRES = bool(os.environ.get("LEASEHOLD_TEST_REQUIRE_POSTGRES"))


def pytest_configure(config):
    binary = shutil.which(os.environ.get("LEASEHOLD_BIN") or ROOT / "target" / "debug" / "leasehold")
    if binary is None:
        raise pytest.UsageError("build the program with `cargo build`, or name it in LEASEHOLD_BIN")
    for name in [name for name in os.environ if name.startswith(("LEASEHOLD_", "OTEL_", "TRACEPARENT"))]:
        del os.environ[name]
    # With `none`, nothing looks at the default port.
    os.environ.update(LEASEHOLD_BIN=os.path.abspath(binary), LEASEHOLD_SERVER="none", LEASEHOLD_LOG="warn")


@pytest.fixture(scope="session")
def served():
    """One server and one worker for `handlers`, shared by the tests that harm neither."""
    with Server() as server:
        server.serve(handlers.app)
        yield server


@pytest.fixture(scope="session")
def postgres():
    """The URL of a throw-away PostgreSQL."""
    found = [shutil.which("initdb"), *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True)]
    if not any(found):
        if REQUIRE_POSTGRES:
            pytest.fail("PostgreSQL is not installed, and LEASEHOLD_TEST_REQUIRE_POSTGRES is set")
        pytest.skip("PostgreSQL is not installed")
    programs, port = Path(next(filter(None, found))).resolve().parent, free_port()
    with tempfile.TemporaryDirectory() as home:
        user = "nobody" if os.getuid() == 0 else None
        if user:
            shutil.chown(home, user)
        quiet = {"cwd": home, "user": user, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        create = [programs / "initdb", "-D", "data", "-U", "tester", "-A", "trust", "-E", "UTF8", "-N"]
        subprocess.run(create, check=True, **quiet)
        start = [programs / "postgres", "-D", "data", "-F", "-h", "127.0.0.1", "-p", str(port), "-k", ""]
        with subprocess.Popen(start, **quiet) as server:
            try:
                ask = [programs / "pg_isready", "-h", "127.0.0.1", "-p", str(port), "-U", "tester"]
                until(lambda: subprocess.run(ask, check=False, **quiet).returncode == 0)
                yield f"postgresql://tester@127.0.0.1:{port}/postgres"
            finally:
                server.send_signal(2)
