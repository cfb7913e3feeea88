import assert from "node:assert/strict";
import { test } from "node:test";
import { Client } from "leasehold";
import { skip, startPostgres } from "./postgres.js";
import { all, Sandbox } from "./support.js";

test("a takeover submits each task once, and a wait goes on", { skip }, async (t) => {
  const [database, sandbox] = [await startPostgres(t), new Sandbox(t)];
  const first = await sandbox.server([], undefined, database);
  await new Client({ server: first.url }).ready();
  const second = await sandbox.server([], undefined, database);
  const { tasks } = new Client({ server: [first.url, second.url] });
  const gate = await tasks.submit({ receive: "go" });
  const waiting = tasks.wait(gate.id);
  const answered = [];
  const submit = async (_, lane) => {
    for (let n = 0; n < 10; n++) {
      const name = `${lane}/${n}`;
      answered.push(`${name} ${(await tasks.submit({ kind: "nobody", name })).id}`);
      // The other lanes have submits on their way.
      if (answered.length === 90) first.child.kill("SIGKILL");
    }
  };
  await Promise.all(Array.from({ length: 20 }, submit));
  assert.equal((await first.ended).signal, "SIGKILL");

  const listed = (await all(tasks.list())).filter(({ id }) => id !== gate.id);
  assert.deepEqual(listed.map(({ name, id }) => `${name} ${id}`).sort(), answered.sort());
  await tasks.send(gate.id, "go", 7);
  assert.equal((await waiting).output, 7);
});
