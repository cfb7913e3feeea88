import asyncio
import itertools
import os
import signal
import subprocess
from contextlib import ExitStack
from datetime import datetime, timezone
from uuid import uuid4

import asyncpg
import handlers as h
import psycopg
import pytest
import sqlalchemy
import sqlalchemy.ext.asyncio
import sqlalchemy.orm
from support import free_port, running, server_process, until

from leasehold import NotFound, SyncClient, TaskSpec, outbox

VALUE = {"text": "a\0b é %s :name $1 '", "number": 2**100}


@pytest.fixture(scope="module")
def database(postgres, served):
    relay = [os.environ["LEASEHOLD_BIN"], "relay"]
    with psycopg.connect(postgres) as connection:
        connection.execute(subprocess.check_output([*relay, "--schema"]))
    with running(*relay, "--database", postgres, "--server", served.url):
        yield postgres


def with_psycopg(url, spec, ending, table="leasehold_outbox"):
    with psycopg.connect(url) as connection:
        key = outbox.submit_sync(connection, spec, table=table)
        getattr(connection, ending)()
    return key


def with_sqlalchemy(url, spec, ending, table="leasehold_outbox"):
    engine = sqlalchemy.create_engine(url.replace("://", "+psycopg://"), poolclass=sqlalchemy.NullPool)
    with sqlalchemy.orm.Session(engine) as session:
        key = outbox.submit_sync(session, spec, table=table)
        getattr(session, ending)()
    return key


async def with_async_psycopg(url, spec, ending, table="leasehold_outbox"):
    async with await psycopg.AsyncConnection.connect(url) as connection:
        key = await outbox.submit(connection, spec, table=table)
        await getattr(connection, ending)()
    return key


async def with_asyncpg(url, spec, ending, table="leasehold_outbox"):
    async with asyncpg.create_pool(url, min_size=1) as pool, pool.acquire() as connection:
        with pytest.raises(TypeError, match="no transaction"):
            await outbox.submit(pool, spec)
        with pytest.raises(TypeError, match="await outbox.submit"):
            outbox.submit_sync(connection, spec)
        await (transaction := connection.transaction()).start()
        key = await outbox.submit(connection, spec, table=table)
        await getattr(transaction, ending)()
    return key


async def with_async_sqlalchemy(url, spec, ending, table="leasehold_outbox"):
    engine = sqlalchemy.ext.asyncio.create_async_engine(
        url.replace("://", "+asyncpg://"), poolclass=sqlalchemy.NullPool
    )
    async with sqlalchemy.ext.asyncio.AsyncSession(engine) as session:
        key = await outbox.submit(session, spec, table=table)
        await getattr(session, ending)()
    return key


DRIVERS = [with_psycopg, with_sqlalchemy, with_async_psycopg, with_asyncpg, with_async_sqlalchemy]


@pytest.mark.parametrize("submit", DRIVERS)
def test_a_commit_submits_and_a_rollback_does_not(database, served, submit):
    def in_transaction(ending):
        key = submit(database, h.echo.options(tenant=submit.__name__).spec(VALUE), ending)
        return key if isinstance(key, str) else asyncio.run(key)

    in_transaction("rollback")
    key = in_transaction("commit")
    (task,) = until(lambda: list(served.client.tasks(tenant=submit.__name__)))
    assert task.key == key and h.echo.attach_sync(task.id).result() == VALUE


def test_a_task_keeps_its_own_key(database):
    assert with_psycopg(database, h.echo.options(key="order-1").spec(1), "commit") == "order-1"
    with pytest.raises(TypeError, match="a key is a string"):
        with_psycopg(database, h.echo.options(key=17).spec(1), "commit")


@pytest.mark.parametrize("table", ["", "a.", "a.b.c", "a\0b", "é" * 30])
def test_a_table_that_the_relay_would_refuse_is_refused(database, table):
    with pytest.raises(ValueError, match="no table's name"):
        with_psycopg(database, h.echo.spec(1), "commit", table)


def test_a_table_is_named_as_for_the_relay_and_its_tasks_are_awaited(postgres, served):
    table = 'My-Shop.Out "é"; %s %(a)s :key $1 \\:x'
    relay = [os.environ["LEASEHOLD_BIN"], "relay", "--table", table]
    with psycopg.connect(postgres) as connection:
        connection.execute('CREATE SCHEMA "My-Shop"')
        connection.execute(subprocess.check_output([*relay, "--schema"]))
    order = h.Order(uuid4(), datetime.now(timezone.utc), [h.Line(sku="a", count=2)])

    async def result(key):
        return await (await h.first_line.find(key, wait=30)).result()

    async def main():
        keys = [submit(postgres, h.first_line.spec(order), "commit", table) for submit in DRIVERS]
        keys = [key if isinstance(key, str) else await key for key in keys]
        results = asyncio.gather(*map(result, keys))
        with pytest.raises(NotFound):
            await h.first_line.find(keys[0], wait=0.1)
        with running(*relay, "--database", postgres, "--server", served.url):
            return await results

    assert asyncio.run(main()) == [(order.at, order.lines[0])] * len(DRIVERS)


# While a test holds the lock, the relay stands between a submit and the deletion of its rows.
HOLD_DELETIONS = """
CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql
    AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN OLD; END';
CREATE TRIGGER hold BEFORE DELETE ON killed FOR EACH ROW EXECUTE FUNCTION hold();
"""
HELD = "SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND objid = 1 AND NOT granted"


def test_a_commit_submits_once_though_the_relay_and_the_server_are_killed(postgres, tmp_path):
    port, numbers, committed = free_port(), itertools.count(), []
    url, relay = f"http://127.0.0.1:{port}", [os.environ["LEASEHOLD_BIN"], "relay", "--table", "killed"]
    starts = {
        "server": lambda: server_process(tmp_path, port=port),
        "relay": lambda: running(*relay, "--database", postgres, "--server", url),
    }
    with ExitStack() as stack, psycopg.connect(postgres, autocommit=True) as connection:

        def transact():
            for number in itertools.islice(numbers, 30):
                with connection.transaction(force_rollback=number % 3 == 0):
                    outbox.submit_sync(
                        connection, TaskSpec.handler("nobody", name=str(number)), table="killed"
                    )
                if number % 3:
                    committed.append(str(number))

        connection.execute(subprocess.check_output([*relay, "--schema"], text=True) + HOLD_DELETIONS)
        processes = {name: stack.enter_context(start()) for name, start in starts.items()}
        for is_held, victims in itertools.product([True, False], [["relay"], ["server"], list(starts)]):
            if is_held:
                connection.execute("SELECT pg_advisory_lock(1)")
            transact()
            if is_held:
                until(lambda: connection.execute(HELD).fetchone())
            for name in victims:
                processes[name].kill()
                assert processes[name].wait() == -signal.SIGKILL
            connection.execute("SELECT pg_advisory_unlock_all()")
            transact()
            processes |= {name: stack.enter_context(starts[name]()) for name in victims}
        until(lambda: not connection.execute("SELECT 1 FROM killed").fetchone())
        assert sorted(task.name for task in SyncClient(url).tasks()) == sorted(committed)
