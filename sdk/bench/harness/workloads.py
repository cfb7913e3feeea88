"""What is compared with what, and the ratio that Leasehold aims for."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

ROOT = Path(__file__).resolve().parents[3]

Store = Literal["postgres", "redis", "leasehold-sqlite", "leasehold-postgres"]


@dataclass(frozen=True)
class Subject:
    name: str
    module: str
    store: Store

    @property
    def is_peer(self) -> bool:
        return self.module != "leasehold"


@dataclass(frozen=True)
class Workload:
    submitter: list[str]
    shape: Literal["bulk", "single", "steps"]
    peers: list[Subject]
    target: float

    @property
    def unit(self) -> str:
        return "steps" if self.shape == "steps" else "tasks"

    def matching(self, text: str) -> list[Subject]:
        return [subject for subject in self.peers + LEASEHOLD if text.lower() in subject.name.lower()]


LEASEHOLD = [
    Subject("Leasehold, SQLite", "leasehold", "leasehold-sqlite"),
    Subject("Leasehold, PostgreSQL", "leasehold", "leasehold-postgres"),
]
QUEUES = [
    Subject("pgqueuer", "pgqueuer", "postgres"),
    Subject("taskiq", "taskiq", "redis"),
    Subject("Dramatiq", "dramatiq", "redis"),
    Subject("Celery", "celery", "redis"),
]
PYTHON = [sys.executable, "-m", "systems.submitter"]
NODE = ["node", str(ROOT / "target/sdk-bench/app/submitter.js")]

WORKLOADS = {
    "python-bulk": Workload(PYTHON, "bulk", QUEUES, target=3),
    "python-single": Workload(PYTHON, "single", QUEUES, target=3),
    "python-steps": Workload(PYTHON, "steps", [Subject("DBOS", "dbos", "postgres")], target=5),
    "typescript-bulk": Workload(
        NODE, "bulk", [Subject("graphile-worker", "graphile", "postgres")], target=1.5
    ),
}
