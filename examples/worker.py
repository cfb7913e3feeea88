"""A Leasehold worker that needs only Python's standard library. It counts words.

python3 examples/worker.py &
leasehold submit --kind count-words --input '{"text": "one two three"}'
"""

import http.client
import itertools
import json
import os
import signal
import socket
import sys
import threading
import time
import urllib.error
import urllib.request
import uuid
from collections.abc import Callable
from typing import Any

SERVER = os.environ.get("LEASEHOLD_SERVER", "http://127.0.0.1:7411")
TOKEN = os.environ.get("LEASEHOLD_TOKEN")


class Refused(Exception):
    """The server will never accept this call."""


def count_words(task_input: Any, stop: threading.Event) -> Any:
    """The work. Anything long should look at `stop` now and then, and return once it is set."""
    stop.wait(task_input.get("seconds", 0))
    return {"words": len(task_input["text"].split())}


def call(route: str, body: Callable[[], dict[str, Any]], timeout: float = 10) -> Any:
    """Repeats a call through any outage, with a fresh body each time. Gives None if the lease has passed on."""
    headers = {"Content-Type": "application/json"}
    if TOKEN:
        headers["Authorization"] = f"Bearer {TOKEN}"
    while True:
        request = urllib.request.Request(f"{SERVER}/v1/leases{route}", json.dumps(body()).encode(), headers)
        try:
            with urllib.request.urlopen(request, timeout=timeout) as reply:
                return json.load(reply)
        except urllib.error.HTTPError as error:
            # After a 413 the server has failed the attempt, for an output that is too large.
            if error.code in (409, 413):
                return None
            if error.code < 500 and error.code != 429:
                raise Refused(error.read().decode()) from error
        except (OSError, http.client.HTTPException) as error:
            print(f"no server, trying again: {error}", file=sys.stderr)
        time.sleep(0.5)


def keep(lease: dict[str, Any], stop: threading.Event) -> None:
    """Renews a lease until `stop` is set, and sets it if the server says so."""
    period = lease["ttl_ms"] / 5000
    while not stop.wait(period):
        if call("/renew", lambda: {"tokens": [lease["token"]]}, timeout=period)["stop"]:
            stop.set()


def run(lease: dict[str, Any]) -> None:
    """Runs one attempt, and reports its end."""
    stop = threading.Event()
    threading.Thread(target=keep, args=(lease, stop), daemon=True).start()

    def report(route: str, **fields: Any) -> None:
        body = {"token": lease["token"], **fields}
        try:
            call(route, lambda: body)
        except KeyboardInterrupt:
            # Finished work is delivered before the worker leaves. A second signal ends the wait.
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            call(route, lambda: body)
            raise

    try:
        try:
            output = count_words(lease["input"], stop)
            # A datetime or a NaN is no JSON. That fails this task, and not the worker.
            json.dumps(output, allow_nan=False)
        except Exception as error:  # noqa: BLE001 (whatever goes wrong is the task's failure)
            report("/fail", error=repr(error))
        else:
            if stop.is_set():
                report("/release")
            else:
                report("/complete", output=output)
    except Refused as refusal:
        report("/fail", error=f"the server refused the result: {refusal}")
    finally:
        stop.set()


def serve() -> None:
    """Runs one task at a time. On SIGTERM or Ctrl-C, it hands back the one that it has."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    offer = {"worker": socket.gethostname(), "kinds": ["count-words"], "id": str(uuid.uuid4())}
    polls = itertools.count()

    def ask(**fields: Any) -> Any:
        # It asks only while it holds nothing. So the server takes back whatever went to a reply that was lost,
        # provided that the next request comes before that lease expires: hence the short timeout.
        return call("", lambda: {**offer, "poll": next(polls), "holding": [], **fields}, timeout=7)["leases"]

    lease = None
    try:
        while True:
            for lease in ask(wait="4s"):
                run(lease)
    except KeyboardInterrupt:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        # To release a lease that has been reported changes nothing.
        if lease is not None:
            call("/release", lambda: {"token": lease["token"]})
        # A last poll, for a kind that nobody has, gives back a lease that was on its way.
        ask(kinds=[str(uuid.uuid4())])


if __name__ == "__main__":
    try:
        serve()
    except Refused as refusal:
        sys.exit(f"refused: {refusal}")
