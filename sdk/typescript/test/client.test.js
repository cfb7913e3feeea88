import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { getEventListeners, once } from "node:events";
import net from "node:net";
import { test } from "node:test";
import { Client } from "leasehold";
import { all, freePort, relay, Sandbox, standIn, until } from "./support.js";

async function post(url, route, body) {
  const headers = { "content-type": "application/json" };
  const answer = await fetch(`${url}/v1/${route}`, { method: "POST", headers, body: JSON.stringify(body) });
  assert.equal(answer.status, 200);
  return answer.json();
}

test("the client has every route of the server's but those for workers and blobs, and each one works", async (t) => {
  const token = "a-token-for-the-tests";
  const server = await new Sandbox(t).server(["--admin-token", token]);
  const seen = [];
  const { url } = await relay(t, server.url, ({ method, url }) => void seen.push(`${method} ${url}`));
  const client = new Client({ server: url, token });
  const { tasks, jobs, schedules, queues, limits, tokens, hooks } = client;
  const names = async (items) => (await all(items)).map((item) => item.name);
  const odd = "a/b ?#%&語";

  const { id } = await tasks.submit({ kind: "k", key: odd, queue: odd });
  assert.equal((await tasks.submitBatch(Array(1200).fill({ kind: "k" }))).length, 1200);
  assert.equal((await all(tasks.list())).length, 1201);
  assert.equal((await all(tasks.list({ queue: odd })))[0].id, id);
  assert.equal((await tasks.send(id, "t", 1)).number, 1);
  assert.deepEqual(await all(tasks.keptFiles(id)), []);
  assert.equal((await tasks.sendByKey(odd, "t", 2)).task, id);
  assert.equal((await all(tasks.messages(id))).length, 2);
  assert.match((await tasks.why(id)).message, /worker/);
  for (const list of [tasks.attempts(id), tasks.saved(id), tasks.events(id), client.workers()]) {
    assert.deepEqual(await all(list), []);
  }
  await all(tasks.logs(id, { attempt: 1 })).catch((error) => assert.equal(error.code, "not_found"));
  await assert.rejects(tasks.load(id, odd), { code: "not_found" });
  await tasks.cancel(id);
  assert.equal((await tasks.wait(id)).state, "cancelled");
  assert.equal((await tasks.retry(id, { fresh: true })).state, "ready");
  await assert.rejects(tasks.submit({ kind: "k", retrys: 1 }), { code: "invalid", message: /retries/ });

  const job = await jobs.submit({ name: "j", tasks: { gate: { receive: "go" } } });
  assert.deepEqual([await names(jobs.list()), await names(jobs.steps(job.id))], [["j"], ["gate"]]);
  assert((await jobs.why(job.id)).reason);
  await jobs.cancel(job.id);
  assert.equal((await jobs.retry(job.id)).state, "running");
  await jobs.send(job.id, "go");
  assert.equal((await jobs.wait(job.id)).state, "succeeded");
  assert.notEqual((await jobs.again(job.id)).id, job.id);

  const spec = { every: "1h", task: { kind: "k" } };
  await schedules.set(odd, spec);
  assert.deepEqual((await schedules.change({ set: { [odd]: spec } })).unchanged, [odd]);
  assert.deepEqual(
    [(await schedules.pause(odd)).paused, (await schedules.resume(odd)).paused],
    [true, false],
  );
  assert((await schedules.trigger(odd)).task);
  assert.deepEqual([await names(schedules.list()), (await schedules.get(odd)).running], [[odd], 1]);
  const range = { from: new Date(Date.now() - 5 * 3600_000), to: new Date() };
  await schedules.backfill(odd, range);
  assert((await schedules.stopBackfill(odd)).backfill.stopped);
  await schedules.remove(odd);
  await assert.rejects(schedules.remove(odd), { code: "not_found" });

  for (const [work, submit] of [
    [tasks, () => tasks.submit({ kind: "k", name: "spare" })],
    [jobs, () => jobs.submit({ name: "spare", tasks: { gate: { receive: "go" } } })],
  ]) {
    const [spare] = [await submit(), await submit()];
    for (const action of ["cancelAll", "retryAll", "cancelAll"]) {
      assert.equal((await work[action]({ name: "spare" })).count, 2);
    }
    await work.delete(spare.id);
    await assert.rejects(work.get(spare.id), { code: "not_found" });
    assert.equal((await work.deleteAll({ name: "spare" })).count, 1);
  }
  assert.equal((await all(client.events({ type: "job.succeeded" })))[0].id, job.id);
  await hooks.add(odd, (await standIn(t, (_, response) => response.end())).url);
  await hooks.test(odd);
  assert.deepEqual(await names(hooks.list()), [odd]);
  await hooks.remove(odd);

  assert.deepEqual([(await queues.pause(odd)).paused, (await queues.resume(odd)).paused], [true, false]);
  assert((await names(queues.list())).includes(odd));
  await tasks.submit({ kind: "k", queue: "scaled" });
  assert.deepEqual(await queues.demand("scaled"), { startable: 1, running: 0, slots: 1 });
  await assert.rejects(client.drainWorker(odd), { code: "not_found" });
  await assert.rejects(client.resumeWorker(odd), { code: "not_found" });
  await limits.set("api", { concurrency: 2 });
  assert.deepEqual(await names(limits.list()), ["api"]);
  await limits.remove("api");
  const reader = new Client({ server: url, token: (await tokens.create("reader", "read")).token });
  await assert.rejects(reader.tasks.submit({ kind: "k" }), { code: "forbidden" });
  assert((await names(tokens.list())).includes("reader"));
  await tokens.revoke("reader");
  assert.equal((await client.stats()).tasks.ready, 1204);
  assert.deepEqual([(await client.ready()).role, (await all(client.servers())).length], ["active", 1]);
  await client.health();
  assert.match(await client.metrics(), /^leasehold_/m);

  const { paths } = await client.openapi();
  const routes = Object.entries(paths).flatMap(([path, methods]) =>
    Object.keys(methods).map((method) => `${method.toUpperCase()} ${path}`),
  );
  const isUsed = (route) =>
    seen.some((it) => RegExp(`^${route.replace(/\{\w+\}/g, "[^/?]+")}(\\?|$)`).test(it));
  assert(routes.length > 40);
  // The content of files travels through the `leasehold` program.
  assert.deepEqual(
    routes.filter((route) => !/\/v1\/(leases|blobs)|\/file$/.test(route) && !isUsed(route)),
    [],
  );
});

test("a write whose answer is lost has its effect once", async (t) => {
  const server = await new Sandbox(t).server();
  let writes = 0;
  const lossy = await relay(t, server.url, ({ method }, _, response) => {
    return method !== "GET" && ++writes % 2 === 1 && response.destroy();
  });
  const { tasks, schedules } = new Client({ server: lossy.url });
  const { id } = await tasks.submit({ kind: "k" });
  await tasks.send(id, "topic");
  assert.deepEqual([(await all(tasks.list())).length, (await all(tasks.messages(id))).length], [1, 1]);
  await schedules.set("s", { every: "1h", task: { kind: "k" } });
  await schedules.remove("s");
  await tasks.cancel(id);
  assert.equal(writes, 10);
  assert.equal((await tasks.retry(id)).state, "ready");
  assert.equal(writes, 11);
  await tasks.cancel(id);
  await tasks.delete(id);
  assert.deepEqual([writes, await all(tasks.list())], [14, []]);
});

test("submits and waits ride out a killed server, and pass over a dead one in the list", async (t) => {
  const sandbox = new Sandbox(t);
  const first = await sandbox.server();
  const second = `127.0.0.1:${await freePort()}`;
  const { tasks } = new Client({ server: [`http://${second}`, first.url] });
  const { id } = await tasks.submit({ receive: "go" });
  const waiting = tasks.wait(id);
  const submit = (_, index) => tasks.submit({ kind: "k", input: index });
  const submits = Array.from({ length: 300 }, submit);
  await submits[20];
  await first.kill("SIGKILL");
  await sandbox.server([], second);
  await Promise.all(submits);
  await tasks.send(id, "go", 7);
  assert.equal((await waiting).output, 7);
  assert.equal((await all(tasks.list())).length, 301);
});

test("a log goes on from where it broke, past a gap", async (t) => {
  const server = await new Sandbox(t).server(["--log-limit", "1MiB"]);
  const direct = new Client({ server: server.url });
  const { id } = await direct.tasks.submit({ kind: "k" });
  const [{ token }] = (await post(server.url, "leases", { worker: "w", kinds: ["k"] })).leases;
  for (let part = 0; part < 30; part++) {
    const text = Array.from({ length: 10_000 }, (_, line) => `${part}語${line}\n`).join("");
    await post(server.url, "leases/log", { token, text });
  }
  await post(server.url, "leases/complete", { token });
  let breaks = 0;
  const brittle = await relay(t, server.url, ({ url }, answer, response) => {
    if (!url.includes("/logs")) return false;
    return all(answer).then((chunks) => {
      const body = Buffer.concat(chunks);
      if (body.length <= 300_001) return response.end(body);
      breaks++;
      response.write(body.subarray(0, 300_001), () => response.socket.end());
    });
  });
  const read = async (client) => (await all(client.tasks.logs(id))).map((chunk) => chunk.text).join("");
  const whole = await read(direct);
  assert.match(whole, /bytes cut/);
  assert(whole === (await read(new Client({ server: brittle.url }))));
  assert(breaks >= 3);
});

test("a call ends when its signal is aborted or its time is up, and says what is in doubt", async (t) => {
  const silent = await standIn(t, () => {});
  const controller = new AbortController();
  const { signal } = controller;
  const { tasks } = new Client({ server: silent.url });
  // Some of so many are still queued for a socket.
  const calls = Array.from({ length: 150 }, () => tasks.get("t1", { signal }));
  await once(silent, "request");
  assert.equal(getEventListeners(signal, "abort").length, 1);
  controller.abort(new Error("enough"));
  await Promise.all(calls.map((call) => assert.rejects(call, /enough/)));

  const dead = new Client({ server: `127.0.0.1:${await freePort()}`, retryFor: "50ms" });
  await assert.rejects(dead.tasks.submit({ kind: "k" }), {
    code: "unreachable",
    message: /ECONNREFUSED.*\)$/,
  });
  const gateway = await standIn(t, (_, response) => response.writeHead(502).end("<html>"));
  const behind = new Client({ server: gateway.url, retryFor: "50ms" });
  await assert.rejects(behind.tasks.submit({ kind: "k" }), /502.*may have been carried out/);
  const stranger = await standIn(t, (request, response) => response.end(`<html>${request.url}`));
  const lost = new Client({ server: `${stranger.url}/prefix/` });
  await assert.rejects(lost.stats(), { code: "protocol", message: /\/prefix\/v1\/stats/ });
  await assert.rejects(new Client({ server: "ftp://127.0.0.1" }).stats(), /must be a URL/);
  await assert.rejects(lost.tasks.get(""), { code: "invalid" });
});

test("the variables give TLS, a proxy, and a token file that may be renewed", async (t) => {
  const sandbox = new Sandbox(t);
  const certificate =
    "req -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -subj /CN=test " +
    "-addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem";
  execFileSync("openssl", certificate.split(" "), { cwd: sandbox.folder, stdio: "ignore" });
  const token = "a-token-for-the-tests";
  const { url } = await sandbox.server([
    "--tls-cert",
    "cert.pem",
    "--tls-key",
    "key.pem",
    "--admin-token",
    token,
  ]);
  const tunnels = [];
  const proxy = await standIn(t);
  proxy.on("connect", (request, near) => {
    tunnels.push([request.url, request.headers["proxy-authorization"]]);
    const far = net.connect(new URL(url).port, "127.0.0.1", () => near.write("HTTP/1.1 200 OK\r\n\r\n"));
    near
      .on("error", () => {})
      .pipe(far.on("error", () => near.destroy()))
      .pipe(near);
  });
  await assert.rejects(new Client({ server: url, retryFor: "0s" }).stats(), /self.signed/);

  const before = { ...process.env };
  t.after(() => {
    process.env = before;
  });
  Object.assign(process.env, {
    LEASEHOLD_SERVER: url,
    LEASEHOLD_TLS_CA: sandbox.path("cert.pem"),
    LEASEHOLD_TOKEN_FILE: sandbox.write("token", "stale\n"),
    LEASEHOLD_PROXY: proxy.url.replace("//", "//me:p%40ss@"),
    LEASEHOLD_RETRY_FOR: "0.2",
  });
  const client = new Client();
  await assert.rejects(client.stats(), { code: "unauthenticated" });
  sandbox.write("token", `${token}\n`);
  await until("the server", () => client.stats().catch((error) => assert.equal(error.code, "unreachable")));
  assert.deepEqual(tunnels, [[new URL(url).host, `Basic ${btoa("me:p@ss")}`]]);
  const refused = new Client({ proxy: `http://me:secret@127.0.0.1:${await freePort()}` }).stats();
  await assert.rejects(refused, ({ message }) => /the proxy/.test(message) && !/secret/.test(message));
});
