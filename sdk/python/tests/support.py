"""What the tests share: waiting for conditions, and the processes that they start."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

TESTS = Path(__file__).parent
ROOT = TESTS.parents[2]
EXAMPLES = ROOT / "examples" / "python"


def until(condition, seconds=30):
    end = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < end, "the condition never held"
        time.sleep(0.02)
    return found


def log_of(run, **options):
    return "".join(run.logs(**options))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def processes_in(folder):
    """The live processes that were started in a folder."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (process / "cwd").readlink() == folder:
                found.append(int(process.name))
    return found


@contextlib.contextmanager
def running(*command, cwd=None, stderr=None, **variables):
    options = {"cwd": cwd, "env": {**os.environ, **variables}, "stdout": subprocess.PIPE, "stderr": stderr}
    with subprocess.Popen(list(map(str, command)), text=True, **options) as process:
        try:
            yield process
        finally:
            process.send_signal(signal.SIGCONT)
            process.kill()


def python(*arguments, cwd, **variables):
    command = [sys.executable, *map(str, arguments)]
    environment = {**os.environ, **variables}
    return subprocess.run(
        command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=60, check=False
    )


@contextlib.contextmanager
def server_process(store, *options, port=0):
    command = [os.environ["LEASEHOLD_BIN"], "server", "--store", store, "--listen", f"127.0.0.1:{port}"]
    with running(*command, *options, stderr=subprocess.PIPE) as process:
        process.url = next(line for line in process.stderr if line.startswith("listening on ")).split()[2]
        yield process


def make_certificate(folder, name="IP:127.0.0.1"):
    make = "openssl req -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -subj /CN=test"
    make += f" -addext subjectAltName={name} -keyout key.pem -out cert.pem"
    subprocess.run(make.split(), cwd=folder, check=True, capture_output=True)
    return folder / "cert.pem", folder / "key.pem"
