import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { test } from "node:test";
import { App, Client, submitIn } from "leasehold";
import pg from "pg";
import postgres from "postgres";
import { skip, startPostgres } from "./postgres.js";
import { all, BINARY, freePort, Sandbox, until } from "./support.js";

test("a commit submits once and a rollback nothing, with pg and with postgres.js", { skip }, async (t) => {
  const [database, sandbox] = [await startPostgres(t), new Sandbox(t)];
  const { url } = await sandbox.server();
  const app = new App({ server: url });
  const task = app.task("receipt", { retries: 2 }, () => {});
  const value = { big: 2n ** 70n, text: "it's \0 語" };
  const table = 'shop.Out "box"';
  const [connection, sql] = [new pg.Client(database), postgres(database)];
  const keys = [];
  try {
    await connection.connect();
    await connection.query("CREATE SCHEMA shop");
    for (const words of [[], ["--table", table]]) {
      await connection.query(execFileSync(BINARY, ["relay", "--schema", ...words], { encoding: "utf8" }));
    }
    await connection.query("BEGIN");
    await task.submitIn(connection, "rolled back");
    await connection.query("ROLLBACK; BEGIN");
    keys.push(await task.submitIn(connection, value));
    await connection.query("COMMIT");
    const undone = sql.begin(async (transaction) => {
      await task.submitIn(transaction, "rolled back");
      throw new Error("undo");
    });
    await assert.rejects(undone, /undo/);
    await sql.begin(async (transaction) => {
      keys.push(await task.options({ key: "mine" }).submitIn(transaction, value));
      await task.options({ key: "mine" }).submitIn(transaction, value);
      keys.push(await submitIn(transaction, task.spec(value), { table }));
    });
    const attached = Promise.all(keys.map((key) => task.attachByKey(key)));
    for (const words of [[], ["--table", table]]) {
      sandbox.start(BINARY, ["relay", "--database", database, "--server", url, ...words]);
    }
    for (const [index, run] of (await attached).entries()) assert.equal((await run.get()).key, keys[index]);
    const rows = () => sql`SELECT 1 FROM leasehold_outbox UNION ALL SELECT 1 FROM shop."Out ""box"""`;
    await until("the relays", async () => (await rows()).length === 0);
  } finally {
    await Promise.all([connection.end(), sql.end()]);
  }
  const listed = await all(app.client.tasks.list());
  assert.deepEqual(listed.map(({ key }) => key).sort(), keys.sort());
  for (const { id } of listed) {
    const { input, retries } = await app.client.tasks.get(id);
    assert.deepEqual([input, retries], [value, 2]);
  }
});

// While a test holds the lock, the relay stands between a submit and the deletion of its rows.
const HOLD_DELETIONS = `
  CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql
    AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN OLD; END';
  CREATE TRIGGER hold BEFORE DELETE ON leasehold_outbox FOR EACH ROW EXECUTE FUNCTION hold();`;
const HELD = "SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND objid = 1 AND NOT granted";

test("a commit submits once though the relay and the server are killed", { skip }, async (t) => {
  const [database, sandbox] = [await startPostgres(t), new Sandbox(t)];
  const address = `127.0.0.1:${await freePort()}`;
  const starts = {
    server: () => sandbox.server([], address),
    relay: () => sandbox.start(BINARY, ["relay", "--database", database, "--server", `http://${address}`]),
  };
  const connection = new pg.Client(database);
  const hasRows = async (query) => (await connection.query(query)).rowCount > 0;
  const committed = [];
  let number = 0;
  async function transact() {
    for (const end = number + 30; number < end; number++) {
      await connection.query("BEGIN");
      await submitIn(connection, { kind: "nobody", name: String(number) });
      await connection.query(number % 3 ? "COMMIT" : "ROLLBACK");
      if (number % 3) committed.push(String(number));
    }
  }
  try {
    await connection.connect();
    await connection.query(execFileSync(BINARY, ["relay", "--schema"]) + HOLD_DELETIONS);
    const programs = { server: await starts.server(), relay: starts.relay() };
    for (const isHeld of [true, false]) {
      for (const victims of [["relay"], ["server"], ["server", "relay"]]) {
        if (isHeld) await connection.query("SELECT pg_advisory_lock(1)");
        await transact();
        if (isHeld) await until("the relay to be held", () => hasRows(HELD));
        for (const name of victims) assert.equal((await programs[name].kill("SIGKILL")).signal, "SIGKILL");
        await connection.query("SELECT pg_advisory_unlock_all()");
        await transact();
        for (const name of victims) programs[name] = await starts[name]();
      }
    }
    await until("the relay", async () => !(await hasRows("SELECT 1 FROM leasehold_outbox")));
  } finally {
    await connection.end();
  }
  const listed = await all(new Client({ server: `http://${address}` }).tasks.list());
  assert.deepEqual(listed.map(({ name }) => name).sort(), committed.sort());
});

test("a table that no relay could drain is refused before the transaction is touched", async () => {
  const transaction = { query: () => assert.fail("a statement was sent") };
  for (const table of ["", "shop.", "db.shop.outbox", "é".repeat(30), `${"s".repeat(64)}.t`, "a\nb"]) {
    assert.throws(() => execFileSync(BINARY, ["relay", "--schema", "--table", table], { stdio: "ignore" }));
    await assert.rejects(submitIn(transaction, { kind: "k" }, { table }), /NAME or SCHEMA\.NAME/);
  }
});
