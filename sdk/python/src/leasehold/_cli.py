"""`python -m leasehold`."""

from __future__ import annotations

import argparse
import os
import signal
import sys
from typing import NoReturn

from ._binary import find_binary
from ._errors import Error
from ._loading import Source
from ._local import DEFAULT_SLOTS
from ._reload import watch

_USAGE = f"""\
Usage: python -m leasehold worker MODULE:APP [OPTIONS]
       python -m leasehold schedules MODULE:APP [--prune PREFIX]
       python -m leasehold COMMAND ...

worker     Runs the app's handlers. It takes the options of `leasehold worker`, and these:
             --slots N         Tasks at once, in all [default: {DEFAULT_SLOTS}, or that of --processes]
             --processes N     Python processes, for work that needs the processor [default: 1]
             --reload          Start again when a Python file changes, handing the running tasks back
             --allow-commands  Also run tasks that are shell commands
schedules  Sets the schedules that the app declares. --prune removes the others whose names begin with PREFIX.

Any other command, such as `server` or `list`, is that of `leasehold`.
"""


def main() -> NoReturn:
    command, *arguments = sys.argv[1:] or ["--help"]
    try:
        if command in ("-h", "--help") or (command == "worker" and {"-h", "--help"} & set(arguments)):
            print(_USAGE, flush=True)
            _become([find_binary(), *(["worker"] if command == "worker" else []), "--help"])
        if command == "worker":
            _work(arguments)
        if command == "schedules":
            _set_schedules(arguments)
        _become([find_binary(), command, *arguments])
    except Error as error:
        sys.exit(f"error: {error}")


def worker_command(source: Source, options: list[str]) -> list[str]:
    own = argparse.ArgumentParser(prog="python -m leasehold worker", add_help=False, allow_abbrev=False)
    own.add_argument("--allow-commands", action="store_true")
    own.add_argument("--processes", default=os.environ.get("LEASEHOLD_PROCESSES") or None)
    own.add_argument("--slots", default=os.environ.get("LEASEHOLD_SLOTS") or None)
    known, others = own.parse_known_args(options)
    command = [find_binary(), "worker", "--host", source.host_command(), *others]
    command += [
        "--processes",
        known.processes or "1",
        "--slots",
        known.slots or known.processes or str(DEFAULT_SLOTS),
    ]
    return command if known.allow_commands or "--no-commands" in others else [*command, "--no-commands"]


def _work(arguments: list[str]) -> NoReturn:
    target, *options = [argument for argument in arguments if argument != "--reload"] or ["-"]
    if target.startswith("-"):
        print("error: name the app first, as in `python -m leasehold worker tasks:app`", file=sys.stderr)
        sys.exit(2)
    source = Source.named(target)
    command = worker_command(source, options)
    if "--reload" in arguments:
        sys.exit(watch(command, source.path))
    _become(command)


def _set_schedules(arguments: list[str]) -> NoReturn:
    parser = argparse.ArgumentParser(prog="python -m leasehold schedules")
    parser.add_argument("app", metavar="MODULE:APP")
    parser.add_argument("--prune", metavar="PREFIX", help="remove the others whose names begin with this")
    options = parser.parse_args(arguments)
    app = Source.named(options.app).load()
    # A local store fires no schedules.
    app.client._session.link.start_local = None
    client, declared = app.sync_client, set()
    for name, schedule in app._schedules.items():
        stored = client.set_schedule(name, schedule)
        declared.add((stored.tenant, name))
        print(f"set {name}" + (f", next at {stored.next.isoformat()}" if stored.next else ""))
    if options.prune is not None:
        tenants = {tenant for tenant, _ in declared} or {"default"}
        for stored in [stored for tenant in tenants for stored in client.schedules(tenant=tenant)]:
            if stored.name.startswith(options.prune) and (stored.tenant, stored.name) not in declared:
                client.remove_schedule(stored.name, tenant=stored.tenant)
                print(f"removed {stored.name}")
    sys.exit(0)


def _become(command: list[str]) -> NoReturn:
    # Python ignores this signal, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(command[0], command)
