"""Sending and fetching files. The program `leasehold` does both, so that every language makes the same trees."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Iterable, Mapping
from itertools import groupby
from typing import Any, TypeVar

from .._binary import find_binary
from .._errors import Error, Unreachable
from .._spec import TaskSpec, Tree
from .._values.text import loads
from .session import Session

T = TypeVar("T")

_NO_SERVER_STATUS = 3


async def _run_program(session: Session, *arguments: str) -> Any:
    """Runs it against the session's servers. Its settings go by variables, which `ps` does not show."""
    cluster = await session.link.find(session.waiting)
    settings = cluster.settings
    variables = {
        "SERVER": settings.server,
        "TOKEN": None if settings.token_file else settings.token,
        "TOKEN_FILE": settings.token_file,
        "TLS_CA": "/dev/stdin" if settings.certificates else settings.tls_ca,
        "PROXY": settings.proxy,
        "RETRY_FOR": None if cluster.patience is None else f"{cluster.patience * 1000:.0f}ms",
    }
    env = {name: value for name, value in os.environ.items() if not name.startswith("LEASEHOLD_")}
    env.update({f"LEASEHOLD_{name}": os.fspath(value) for name, value in variables.items() if value})
    command, certificates = [find_binary(), *arguments], (settings.certificates or "").encode()
    ended = await session.waiting.call(
        lambda: subprocess.run(command, input=certificates, env=env, capture_output=True, check=False)
    )
    if ended.returncode == 0:
        return loads(ended.stdout)
    message = ended.stderr.decode(errors="replace").rpartition("error: ")[2].strip()
    raise (Unreachable if ended.returncode == _NO_SERVER_STATUS else Error)(message)


async def send_files(
    session: Session, paths: Iterable[str], folder: str | os.PathLike[str], tenant: str | None
) -> Tree:
    whose = [] if tenant is None else [f"--tenant={tenant}"]
    tree: Tree = await _run_program(session, "put", f"--from={os.fspath(folder)}", *whose, "--", *paths)
    return tree


async def get_files(session: Session, id: str, folder: str | os.PathLike[str]) -> None:
    await _run_program(session, "get", "--json", "--", id, os.fspath(folder))


class Sender:
    """Gives work with trees in place of its paths. What many tasks name is sent once."""

    def __init__(self, session: Session, tenant: str | None = None) -> None:
        self._session = session
        self._tenant = tenant
        self._sent: dict[tuple[str | None, tuple[str, ...]], Tree] = {}

    async def spec(self, spec: TaskSpec[T]) -> TaskSpec[T]:
        return spec._with_fields(await self._task(spec._fields, None)) if "files" in spec._fields else spec

    async def job(self, job: Mapping[str, Any]) -> dict[str, Any]:
        sent, tenant = dict(job), job.get("tenant")
        for part in ("defaults", "commit", "cleanup"):
            if part in job:
                sent[part] = await self._task(job[part], tenant)
        if isinstance(job.get("tasks"), Mapping):
            sent["tasks"] = {name: await self._task(task, tenant) for name, task in job["tasks"].items()}
        return sent

    async def schedule(self, schedule: Mapping[str, Any]) -> dict[str, Any]:
        if "job" in schedule:
            return {**schedule, "job": await self.job(schedule["job"])}
        return {**schedule, "task": await self._task(schedule["task"], None)}

    async def _task(self, task: Any, tenant: str | None) -> Any:
        """What is not well formed is left for the server to name."""
        files = task.get("files") if isinstance(task, Mapping) else None
        if not isinstance(files, str | list | tuple):
            return task
        tenant = task.get("tenant") or tenant or self._tenant
        entries: list[object] = []
        for are_paths, run in groupby([files] if isinstance(files, str) else files, _is_path):
            alike = tuple(run)
            entries.extend([await self._tree(alike, tenant)] if are_paths else alike)
        return {**task, "files": entries}

    async def _tree(self, paths: tuple[str, ...], tenant: str | None) -> Tree:
        if (tenant, paths) not in self._sent:
            self._sent[tenant, paths] = await send_files(self._session, paths, ".", tenant)
        return self._sent[tenant, paths]


def _is_path(entry: object) -> bool:
    return isinstance(entry, str)
