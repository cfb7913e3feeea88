"""Submits inside your own PostgreSQL transaction, for `leasehold relay` to pass on.

A rollback submits nothing, and a commit submits once. `leasehold relay --schema` prints the table.
"""

from __future__ import annotations

import inspect
import re
import uuid
from typing import Any

from ._spec import TaskSpec, require_key, require_spec

__all__ = ["submit", "submit_sync"]

_TABLE = "leasehold_outbox"
# The relay's limits. PostgreSQL would cut a longer name off, and might find another table by the rest.
_SCHEMA_BYTES = 63
_TABLE_BYTES = 58
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_PUNCTUATION = re.compile(r"[^\w\x80-\U0010ffff]", re.ASCII)


async def submit(connection: object, spec: TaskSpec[Any], *, table: str = _TABLE) -> str:
    """Adds the task's row, and gives the key by which `task.find` finds the task.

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
    # The relay would set a row with a bad key aside, long after the caller could be told.
    return f"outbox/{uuid.uuid4()}" if key is None else require_key(key)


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
    insert, task = f"INSERT INTO {_quoted(table)} (key, task) VALUES ", spec._json.decode()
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


def _quoted(table: str) -> str:
    """It takes the names that `leasehold relay --table` takes, and means the same tables."""
    parts = table.split(".")
    limits = [_SCHEMA_BYTES, _TABLE_BYTES][-len(parts) :]
    fits = all(0 < len(part.encode()) <= most for part, most in zip(parts, limits, strict=False))
    if len(parts) > 2 or not fits or _CONTROL.search(table):
        raise ValueError(
            f"{table!r} is no table's name: write NAME or SCHEMA.NAME, with 1 to {_TABLE_BYTES} bytes in NAME"
        )
    return ".".join(map(_identifier, parts))


def _identifier(name: str) -> str:
    """Punctuation goes as PostgreSQL's escapes, since drivers take `%` or `:` for a parameter in quotes too."""
    escaped = _PUNCTUATION.sub(lambda mark: f"\\{ord(mark[0]):04x}", name)
    return f'"{name}"' if escaped == name else f'U&"{escaped}"'
