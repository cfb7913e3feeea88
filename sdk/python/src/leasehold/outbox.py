"""Submits inside your own PostgreSQL transaction, for `leasehold relay` to pass on.

A rollback submits nothing, and a commit submits once. `leasehold relay --schema` prints the table.
"""

from __future__ import annotations

import inspect
import re
import uuid
from typing import Any

from ._spec import TaskSpec, require_spec

__all__ = ["submit", "submit_sync"]

_TABLE = "leasehold_outbox"


async def submit(connection: object, spec: TaskSpec[Any], *, table: str = _TABLE) -> str:
    """Adds the task's row, and gives the key by which the task can be found.

    It takes a connection of asyncpg, an `async` connection or cursor of psycopg, or an `AsyncSession` or
    `AsyncConnection` of SQLAlchemy.
    """
    if not _is_async(connection):
        raise TypeError(f"a {type(connection).__name__} is not `async`: call `outbox.submit_sync`")
    key = _key(spec)
    await _insert(connection, table, key, spec)
    return key


def submit_sync(connection: object, spec: TaskSpec[Any], *, table: str = _TABLE) -> str:
    """As `submit`, for a connection or a cursor of psycopg, or a `Session` or `Connection` of SQLAlchemy."""
    if _is_async(connection):
        raise TypeError(f"a {type(connection).__name__} is `async`: call `await outbox.submit`")
    key = _key(spec)
    _insert(connection, table, key, spec)
    return key


def _key(spec: TaskSpec[Any]) -> str:
    key = require_spec(spec)._fields.get("key")
    return f"outbox/{uuid.uuid4()}" if key is None else str(key)


def _is_async(connection: object) -> bool:
    cls = type(connection)
    if cls.__name__.endswith(("Pool", "Engine")) or not (
        hasattr(connection, "execute") or hasattr(connection, "cursor")
    ):
        raise TypeError(
            f"a {cls.__name__} has no transaction: give the connection or the session that has yours"
        )
    return "asyncpg" in _packages(connection) or inspect.iscoroutinefunction(
        getattr(connection, "execute", None)
    )


def _packages(connection: object) -> set[str]:
    return {cls.__module__.partition(".")[0] for cls in type(connection).__mro__}


def _insert(connection: Any, table: str, key: str, spec: TaskSpec[Any]) -> Any:
    """The task goes as text, which keeps a driver's own JSON codec from encoding it again."""
    insert, task = f"INSERT INTO {_checked(table)} (key, task) VALUES ", spec._json.decode()
    packages = _packages(connection)
    if "sqlalchemy" in packages:
        import sqlalchemy

        statement = sqlalchemy.text(insert + "(:key, CAST(CAST(:task AS text) AS json))")
        return connection.execute(statement, {"key": key, "task": task})
    if "asyncpg" in packages:
        return connection.execute(insert + "($1, $2::text::json)", key, task)
    if hasattr(connection, "execute"):
        return connection.execute(insert + "(%s, %s::text::json)", (key, task))
    with connection.cursor() as cursor:
        return cursor.execute(insert + "(%s, %s::text::json)", (key, task))


def _checked(table: str) -> str:
    if not re.fullmatch(r"\w+(\.\w+)?", table, re.ASCII):
        raise ValueError(
            f"{table!r} is no table's name: write `NAME` or `SCHEMA.NAME`, in letters, digits and _"
        )
    return ".".join(f'"{part}"' for part in table.split("."))
