import assert from "node:assert/strict";
import { test } from "node:test";
import { Client } from "leasehold";
import { all, Sandbox, standIn } from "./support.js";

const ids = async (items) => (await all(items)).map((item) => item.id);

test("tasks and jobs are found by each filter", async (t) => {
  const { url } = await new Sandbox(t).server();
  const { tasks, jobs, schedules } = new Client({ server: url });
  const meta = { user: "a=b,c&d 語", plan: "pro" };
  const hourAgo = new Date(Date.now() - 3_600_000);
  for (const [work, part, spec, states] of [
    [tasks, "task", { kind: "k" }, ["ready", "cancelled"]],
    [jobs, "job", { tasks: { gate: { receive: "go" } } }, ["running", "cancelled"]],
  ]) {
    const { id: one } = await work.submit({ ...spec, name: "one", key: part, meta });
    const { id: other } = await work.submit({ ...spec, tenant: "t", meta: { plan: "pro" } });
    await work.cancel(other);
    await schedules.set(part, { every: "7d", [part]: spec });
    const fired = (await schedules.trigger(part))[part];
    for (const [filter, expected] of [
      [{ name: "one", tenant: undefined }, [one]],
      [{ key: part }, [one]],
      [{ tenant: "t" }, [other]],
      [{ meta }, [one]],
      [{ meta: { plan: "pro" } }, [other, one]],
      [{ schedule: part }, [fired]],
      [{ state: states }, [fired, other, one]],
      [{ state: ["failed", "cancelled"] }, [other]],
      [{ since: hourAgo }, [fired, other, one]],
      [{ until: hourAgo }, []],
      [{ since: "1h", name: "one" }, [one]],
    ]) {
      assert.deepEqual(await ids(work.list(filter)), expected, JSON.stringify([part, filter]));
    }
  }
  const { id } = await tasks.submit({ kind: "rare" });
  const body = JSON.stringify({ worker: "w", kinds: ["rare"] });
  await fetch(`${url}/v1/leases`, { method: "POST", headers: { "content-type": "application/json" }, body });
  assert.deepEqual(await ids(tasks.list({ kind: "rare" })), [id]);
  assert.deepEqual(await ids(tasks.list({ worker: "w" })), [id]);
});

test("a list, the feed and an action go on past an empty page", async (t) => {
  const { url } = await standIn(t, ({ url }, response) => {
    const isFirst = !/(cursor|after)=7/.test(url);
    const first = { items: [], count: 0, left: 0, reason: null, start: null, next: "7" };
    const second = { items: [{ id: "t1" }], count: 1, left: 2, reason: "why", start: "5", next: null };
    response.end(JSON.stringify(isFirst ? first : second));
  });
  const client = new Client({ server: url });
  const filter = { name: "n" };
  for (const list of [client.tasks.list(filter), client.jobs.list(filter), client.events()]) {
    assert.deepEqual(await ids(list), ["t1"]);
  }
  assert.deepEqual(await client.tasks.retryAll(filter), { count: 1, left: 2, reason: "why", start: "5" });
});

test("an action goes through all its pieces, and from a dry run's start it leaves newer work alone", async (t) => {
  const { tasks, jobs } = new Client({ server: (await new Sandbox(t).server()).url });
  const filter = { kind: "k" };
  await tasks.submitBatch(Array(2100).fill(filter));
  const { count, start } = await tasks.cancelAll({ ...filter, dryRun: true });
  const newer = await tasks.submit(filter);
  assert.deepEqual([count, (await tasks.cancelAll({ ...filter, cursor: start })).count], [2100, 2100]);
  await assert.rejects(tasks.delete(newer.id), { code: "conflict" });

  await jobs.cancel((await jobs.submit({ tasks: { a: filter } })).id);
  const deleted = await tasks.deleteAll(filter);
  assert.deepEqual([deleted.count, deleted.left], [2100, 1]);
  assert.match(deleted.reason, /delete that job/);
  assert.equal((await jobs.deleteAll({ state: "cancelled" })).count, 1);
  assert.deepEqual(await ids(tasks.list()), [newer.id]);
});

test("an action refuses a filter that is missing, empty or misspelt", async (t) => {
  const { tasks } = new Client({ server: (await new Sandbox(t).server()).url });
  const { id } = await tasks.submit({ kind: "k" });
  const flaws = [
    { name: undefined },
    { name: null },
    { name: "" },
    { name: [] },
    { state: [] },
    { meta: {} },
    { meta: { user: undefined } },
    { nmae: "n" },
    { cursor: null },
    { dry_run: true },
  ];
  for (const filter of [undefined, {}, ...flaws.map((flaw) => ({ kind: "k", ...flaw }))]) {
    await assert.rejects(tasks.cancelAll(filter), { code: "invalid" }, JSON.stringify(filter));
  }
  assert.equal((await tasks.get(id)).state, "ready");
});
