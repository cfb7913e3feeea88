import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { chownSync, existsSync, readdirSync } from "node:fs";
import { test } from "node:test";
import { App, submitIn } from "leasehold";
import pg from "pg";
import postgres from "postgres";
import { all, BINARY, freePort, Sandbox, until } from "./support.js";

const VERSIONS = "/usr/lib/postgresql";
const programs = (existsSync(VERSIONS) ? readdirSync(VERSIONS) : [])
  .map((version) => `${VERSIONS}/${version}/bin`)
  .find((folder) => existsSync(`${folder}/initdb`));
const skip = !programs && !process.env.LEASEHOLD_TEST_REQUIRE_POSTGRES && "PostgreSQL is not installed";

async function startPostgres(t) {
  const sandbox = new Sandbox();
  // It refuses to run as root.
  const user = process.getuid() === 0 ? { uid: 65534, gid: 65534 } : {};
  if (user.uid) chownSync(sandbox.folder, user.uid, user.gid);
  const run = (name, words) => sandbox.start(`${programs}/${name}`, words.split(" "), {}, user);
  let server;
  t.after(async () => {
    await server?.kill("SIGQUIT");
    await sandbox.close();
  });
  const made = await run("initdb", "-D data -U tester -A trust -E UTF8 -N").ended;
  assert.equal(made.status, 0, made.stderr);
  const port = await freePort();
  server = run("postgres", `-D data -F -h 127.0.0.1 -p ${port} -c unix_socket_directories= -c lc_messages=C`);
  await server.says(/ready to accept connections/);
  return `postgres://tester@127.0.0.1:${port}/postgres`;
}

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

test("a table that no relay could drain is refused before the transaction is touched", async () => {
  const transaction = { query: () => assert.fail("a statement was sent") };
  for (const table of ["", "shop.", "db.shop.outbox", "é".repeat(30), `${"s".repeat(64)}.t`, "a\nb"]) {
    assert.throws(() => execFileSync(BINARY, ["relay", "--schema", "--table", table], { stdio: "ignore" }));
    await assert.rejects(submitIn(transaction, { kind: "k" }, { table }), /NAME or SCHEMA\.NAME/);
  }
});
