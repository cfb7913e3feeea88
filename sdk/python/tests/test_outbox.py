import asyncio
import os
import subprocess

import asyncpg
import handlers as h
import psycopg
import pytest
import sqlalchemy
import sqlalchemy.ext.asyncio
import sqlalchemy.orm
from support import running, until

from leasehold import outbox

VALUE = {"text": "a\0b é %s :name $1 '", "number": 2**100}


@pytest.fixture(scope="module")
def database(postgres, served):
    relay = [os.environ["LEASEHOLD_BIN"], "relay"]
    with psycopg.connect(postgres) as connection:
        connection.execute(subprocess.check_output([*relay, "--schema"]))
    with running(*relay, "--database", postgres, "--server", served.url):
        yield postgres


def with_psycopg(url, spec, ending):
    with psycopg.connect(url) as connection:
        key = outbox.submit_sync(connection, spec)
        getattr(connection, ending)()
    return key


def with_sqlalchemy(url, spec, ending):
    engine = sqlalchemy.create_engine(url.replace("://", "+psycopg://"), poolclass=sqlalchemy.NullPool)
    with sqlalchemy.orm.Session(engine) as session:
        key = outbox.submit_sync(session, spec, table="public.leasehold_outbox")
        getattr(session, ending)()
    return key


async def with_async_psycopg(url, spec, ending):
    async with await psycopg.AsyncConnection.connect(url) as connection:
        key = await outbox.submit(connection, spec)
        await getattr(connection, ending)()
    return key


async def with_asyncpg(url, spec, ending):
    async with asyncpg.create_pool(url, min_size=1) as pool, pool.acquire() as connection:
        with pytest.raises(TypeError, match="no transaction"):
            await outbox.submit(pool, spec)
        with pytest.raises(TypeError, match="await outbox.submit"):
            outbox.submit_sync(connection, spec)
        await (transaction := connection.transaction()).start()
        key = await outbox.submit(connection, spec)
        await getattr(transaction, ending)()
    return key


async def with_async_sqlalchemy(url, spec, ending):
    engine = sqlalchemy.ext.asyncio.create_async_engine(
        url.replace("://", "+asyncpg://"), poolclass=sqlalchemy.NullPool
    )
    async with sqlalchemy.ext.asyncio.AsyncSession(engine) as session:
        key = await outbox.submit(session, spec)
        await getattr(session, ending)()
    return key


@pytest.mark.parametrize(
    "submit", [with_psycopg, with_sqlalchemy, with_async_psycopg, with_asyncpg, with_async_sqlalchemy]
)
def test_a_commit_submits_and_a_rollback_does_not(database, served, submit):
    def in_transaction(ending):
        key = submit(database, h.echo.options(tenant=submit.__name__).spec(VALUE), ending)
        return key if isinstance(key, str) else asyncio.run(key)

    in_transaction("rollback")
    key = in_transaction("commit")
    (task,) = until(lambda: list(served.client.tasks(tenant=submit.__name__)))
    assert task.key == key and h.echo.attach_sync(task.id).result() == VALUE


def test_a_task_keeps_its_own_key_and_a_bad_table_is_refused(database):
    assert with_psycopg(database, h.echo.options(key="order-1").spec(1), "commit") == "order-1"
    with psycopg.connect(database) as connection, pytest.raises(ValueError, match="no table's name"):
        outbox.submit_sync(connection, h.echo.spec(1), table='x"; --')
