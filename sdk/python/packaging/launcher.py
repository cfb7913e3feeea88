"""The `leasehold` command of the platform wheel, where this file is `leasehold_bin/__init__.py`."""

import os
import signal
import sys


def main() -> None:
    command, first = [*sys.argv[1:], "", ""][:2]
    if command == "schedules" or (command == "worker" and first and not first.startswith("-")):
        # These name an app. Nothing else imports the SDK, so that the program starts at once.
        from leasehold._cli import main

        main()
    program = os.path.join(os.path.dirname(__file__), "leasehold")
    # Python ignores this signal, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(program, [program, *sys.argv[1:]])
