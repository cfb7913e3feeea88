"""A Leasehold worker that needs only Python's standard library. It counts words.

python3 examples/worker.py &
leasehold submit --kind count-words --input '{"text": "one two three"}'
"""

import http.client
import json
import os
import socket
import sys
import threading
import time
import urllib.error
import urllib.request
from typing import Any

SERVER = os.environ.get("LEASEHOLD_SERVER", "http://127.0.0.1:7411")
TOKEN = os.environ.get("LEASEHOLD_TOKEN")


def count_words(task_input: Any, stop: threading.Event) -> Any:
    """The work. Anything long should look at `stop` now and then, and return once it is set."""
    stop.wait(task_input.get("seconds", 0))
    return {"words": len(task_input["text"].split())}


def call(route: str, body: dict[str, Any], timeout: float = 10) -> Any:
    """Repeats a call through any outage. Gives None if the lease has passed on."""
    headers = {"Content-Type": "application/json"}
    if TOKEN:
        headers["Authorization"] = f"Bearer {TOKEN}"
    request = urllib.request.Request(f"{SERVER}/v1/leases{route}", json.dumps(body).encode(), headers)
    while True:
        try:
            with urllib.request.urlopen(request, timeout=timeout) as reply:
                return json.load(reply)
        except urllib.error.HTTPError as error:
            # After a 413 the server has failed the attempt, for an output that is too large.
            if error.code in (409, 413):
                return None
            if error.code < 500 and error.code != 429:
                sys.exit(f"refused: {error.read().decode()}")
        except (OSError, http.client.HTTPException) as error:
            print(f"no server, trying again: {error}", file=sys.stderr)
        time.sleep(0.5)


def keep(lease: dict[str, Any], stop: threading.Event) -> None:
    """Renews a lease until `stop` is set, and sets it if the server says so."""
    period = lease["ttl_ms"] / 5000
    while not stop.wait(period):
        if call("/renew", {"tokens": [lease["token"]]}, timeout=period)["stop"]:
            stop.set()


def run(lease: dict[str, Any]) -> None:
    """Runs one attempt, and reports its end."""
    stop = threading.Event()
    threading.Thread(target=keep, args=(lease, stop), daemon=True).start()
    try:
        route, fields = "/complete", {"output": count_words(lease["input"], stop)}
    except Exception as error:  # noqa: BLE001 (whatever goes wrong is the task's failure)
        route, fields = "/fail", {"error": repr(error)}
    if stop.is_set():
        route, fields = "/release", {}
    call(route, {"token": lease["token"], **fields})
    stop.set()


if __name__ == "__main__":
    offer = {"worker": socket.gethostname(), "kinds": ["count-words"], "wait": "30s"}
    while True:
        for taken in call("", offer, timeout=40)["leases"]:
            run(taken)
