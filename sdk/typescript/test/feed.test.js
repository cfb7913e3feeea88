import assert from "node:assert/strict";
import { createHmac } from "node:crypto";
import { test } from "node:test";
import { App, Client } from "leasehold";
import { all, relay, Sandbox, standIn, until } from "./support.js";

const ids = async (items) => (await all(items)).map((item) => item.id);

async function cancelled({ tasks }, fields) {
  const { id } = await tasks.submit({ kind: "k", ...fields });
  await tasks.cancel(id);
  return id;
}

test("the feed is read in order, by type and tenant, and from a cursor", async (t) => {
  const client = new Client({ server: (await new Sandbox(t).server()).url });
  const first = await cancelled(client, { tenant: "a", name: "first" });
  await client.tasks.retry(first);
  const many = await client.tasks.submitBatch(Array(1200).fill({ kind: "many" }));
  await client.tasks.cancelAll({ kind: "many" });

  const events = await all(client.events());
  assert.equal(events.length, 1202);
  assert(events.every(({ cursor }, index) => index === 0 || cursor > events[index - 1].cursor));
  const { type, id, name, tenant, cursor } = events[0];
  assert.deepEqual([type, id, name, tenant], ["task.cancelled", first, "first", "a"]);
  assert.deepEqual(new Set(await ids(client.events({ after: events[1].cursor }))), new Set(many));
  assert.deepEqual(await ids(client.events({ type: ["job.*", "task.retried"] })), [first]);
  assert.deepEqual(await ids(client.events({ tenant: "a", after: cursor })), [first]);
  assert.deepEqual(await ids(client.events({ after: "now" })), []);
  await assert.rejects(all(client.events({ after: 2 ** 50 })), { code: "cursor_expired" });
  await assert.rejects(all(client.events({ type: "task.faild" })), { code: "invalid" });
});

test("a follower from now misses nothing across a lost answer and a killed server", async (t) => {
  const sandbox = new Sandbox(t);
  const server = await sandbox.server();
  const direct = new Client({ server: server.url });
  await cancelled(direct);
  let [hasBegun, hasLost] = [false, false];
  const lossy = await relay(t, server.url, ({ url }, _, response) => {
    hasBegun = true;
    if (hasLost || url.includes("wait=0s")) return false;
    hasLost = true;
    return response.destroy();
  });
  const controller = new AbortController();
  t.after(() => controller.abort());
  const options = { after: "now", follow: true, signal: controller.signal };
  const events = new Client({ server: lossy.url }).events(options);
  const next = events.next();
  await until("the follower", () => hasBegun);
  const one = await cancelled(direct);
  assert.deepEqual([(await next).value.id, hasLost], [one, true]);

  const afterRestart = events.next();
  await server.kill("SIGKILL");
  await sandbox.server([], new URL(server.url).host);
  const other = await cancelled(direct);
  assert.equal((await afterRestart).value.id, other);
  const last = events.next();
  controller.abort(new Error("enough"));
  await assert.rejects(last, /enough/);
});

test("a hook gets its events, signed with its secret", async (t) => {
  const client = new Client({ server: (await new Sandbox(t).server()).url });
  const { hooks } = client;
  const posts = [];
  let status = 500;
  const { url } = await standIn(t, async (request, response) => {
    posts.push({ headers: request.headers, body: Buffer.concat(await all(request)).toString() });
    response.writeHead(status).end();
  });
  const { secret } = await hooks.add("mine", url, { on: "task.cancelled", tenant: "a", dashboard: url });
  await assert.rejects(hooks.add("mine", url), { code: "conflict" });
  await assert.rejects(hooks.test("mine"), /answered 500/);
  status = 200;
  await cancelled(client);
  const id = await cancelled(client, { tenant: "a" });

  const hook = await until("the delivery", async () =>
    (await all(hooks.list())).find((it) => it.delivered_at),
  );
  assert.deepEqual([hook.on, hook.dashboard, hook.secret], [["task.cancelled"], url, undefined]);
  const { headers, body } = posts.at(-1);
  assert.deepEqual(await ids(JSON.parse(body).data), [id]);
  const mac = createHmac("sha256", Buffer.from(secret.replace("whsec_", ""), "base64"));
  mac.update(`${headers["webhook-id"]}.${headers["webhook-timestamp"]}.${body}`);
  assert.equal(headers["webhook-signature"], `v1,${mac.digest("base64")}`);
  await hooks.remove("mine");
  await assert.rejects(hooks.remove("mine"), { code: "not_found" });
});

test("a task, a job and a schedule each take on_failure and retain", async (t) => {
  const app = new App({ server: (await new Sandbox(t).server()).url });
  const { tasks, jobs, schedules } = app.client;
  const alert = app.task("alert", { queue: "alerts" }, () => {});
  const doomed = app.task("doomed", { deadline: "1ms" }, () => {});
  const run = await doomed.options({ on_failure: alert, retain: "1h" }).submit();
  const { on_failure, retain } = await run.get();
  assert.deepEqual([on_failure.kind, retain], ["alert", "1h"]);
  const job = app.job("job", { on_failure: alert, retain: "1s" });
  job.task("a", doomed);
  const { id: jobId } = await job.submit();
  app.schedule("s", { every: "7d", on_failure: { kind: "alert" }, retain: "2h" }, doomed.spec());
  await app.syncSchedules();
  const { task: fired } = await schedules.trigger("s");
  assert.equal((await tasks.get(fired)).retain, "2h");

  await until("the alerts", async () => (await ids(tasks.list({ kind: "alert" }))).length === 3);
  const alerts = await Promise.all((await ids(tasks.list({ kind: "alert" }))).map((id) => tasks.get(id)));
  assert.deepEqual(
    Object.fromEntries(alerts.map(({ input, queue }) => [input.id, [queue, input.schedule]])),
    { [run.id]: ["alerts", null], [jobId]: ["alerts", null], [fired]: ["default", "s"] },
  );
  assert.deepEqual(Object.keys(alerts[0].input).sort(), ["code", "id", "message", "name", "schedule"]);
  await until("the job's expiry", async () => (await all(jobs.list())).length === 0);
});

test("a schedule tells when it is stuck, and when it has last succeeded", async (t) => {
  const client = new Client({ server: (await new Sandbox(t).server()).url });
  const { tasks, schedules } = client;
  await schedules.set("unserved", { every: "1s", task: { kind: "k" } });
  await schedules.set("gate", { every: "7d", task: { receive: "go" } });
  await tasks.send((await schedules.trigger("gate")).task, "go");
  await until("the success", async () => (await schedules.get("gate")).succeeded_at);
  const stuck = await until("the stuck run", async () => (await schedules.get("unserved")).stuck);
  const [event] = await all(client.events({ type: "schedule.stuck" }));
  assert.deepEqual([event.id, event.error.message], ["unserved", stuck]);
});

test("following a task's own events ends with the task", async (t) => {
  const { tasks } = new Client({ server: (await new Sandbox(t).server()).url });
  const { id } = await tasks.submit({ kind: "k" });
  const events = all(tasks.events(id, { follow: true }));
  await tasks.cancel(id);
  assert.deepEqual(await events, []);
});
