import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { test } from "node:test";
import { Client } from "leasehold";
import { all, BINARY, Sandbox } from "./support.js";

test("files go with tasks, jobs and schedules, and come back", async (t) => {
  const box = new Sandbox(t);
  const { url } = await box.server();
  box.start(BINARY, ["worker", "--server", url, "--dir", "worker"]);
  const [client, before, folder] = [new Client({ server: url }), process.cwd(), box.folder];
  process.chdir(folder);
  t.after(() => process.chdir(before));
  writeFileSync("in", "text");

  const task = { run: "tr a-z A-Z < in > out", files: "in", keep: "out", cache: true };
  const first = await client.tasks.wait((await client.tasks.submit(task)).id);
  assert.deepEqual(
    (await all(client.tasks.keptFiles(first.id))).map(({ path, size }) => [path, size]),
    [["out", 4]],
  );
  const again = await client.tasks.wait((await client.tasks.submitBatch([task]))[0]);
  assert.deepEqual([again.cached, again.kept], [true, first.kept]);
  await client.tasks.getFiles(again.id, "got");
  assert.equal(readFileSync("got/out", "utf8"), "TEXT");

  const tree = await client.sendFiles(["in"], { folder });
  const job = await client.jobs.submit({ defaults: { files: [tree, "i*"] }, tasks: { shout: task } });
  await client.jobs.wait(job.id);
  await client.jobs.getFiles(job.id);
  assert.equal(readFileSync("shout/out", "utf8"), "TEXT");
  assert.deepEqual((await client.schedules.set("files", { every: "100d", task })).task.files, [tree]);
  await assert.rejects(client.tasks.submit({ ...task, files: ["gone"] }), {
    code: "invalid",
    message: /no "gone"/,
  });
});
