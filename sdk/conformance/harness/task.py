"""A task, as the server shows it."""

import re
from datetime import datetime
from typing import Any

from .server import Server
from .waiting import PATIENCE, until


def instant(text: str) -> datetime:
    """A time in RFC 3339, to the second. Python 3.10 reads neither `Z` nor most fractions."""
    return datetime.fromisoformat(re.sub(r"\.\d+", "", text).replace("Z", "+00:00"))


class Task:
    def __init__(self, server: Server, id: str) -> None:
        self.id = id
        self._server = server
        self._path = f"/v1/tasks/{id}"

    def get(self, below: str = "") -> Any:
        return self._server.get(self._path + below)

    def send(self, topic: str, value: object = None) -> None:
        self._server.post(f"{self._path}/messages", {"topic": topic, "value": value})

    def cancel(self) -> None:
        self._server.post(f"{self._path}/cancel")

    def final(self) -> Any:
        task = self.get(f"?wait={PATIENCE:g}s")
        if task["finished_at"] is None:
            raise TimeoutError(f"{self.id} has not ended: {self.get('/why')}, after {task['attempts']}")
        return task

    def output(self) -> Any:
        return self._ended_as("succeeded").get("output")

    def error(self) -> Any:
        return self._ended_as("failed")["error"]

    def _ended_as(self, state: str) -> Any:
        task = self.final()
        if task["state"] != state:
            raise AssertionError(f"expected {state}, but {self.id} is {task['state']}: {task['attempts']}")
        return task

    def outcomes(self) -> list[str | None]:
        return [attempt["outcome"] for attempt in self.get()["attempts"]]

    def ended_attempt(self, number: int = 1) -> Any:
        def look() -> Any:
            attempts = self.get()["attempts"]
            return next((it for it in attempts if it["number"] == number and it["ended_at"]), None)

        return until(look, f"the end of attempt {number} of {self.id}")

    def until_suspended(self) -> None:
        until(lambda: self.get().get("suspensions"), f"{self.id} to be suspended", every=0.05)

    def log(self, attempt: int = 1) -> str:
        """The whole log, once that attempt has ended."""
        self.ended_attempt(attempt)
        return self._server.request("GET", f"{self._path}/logs?attempt={attempt}").decode()

    def saved(self, name: str) -> Any:
        return self.get(f"/saved/{name}").get("value")

    def saved_names(self) -> list[str]:
        return [saved["name"] for saved in self.get("/saved")["items"]]

    def events(self) -> list[Any]:
        return [event.get("value") for event in self.get("/events")["items"]]
