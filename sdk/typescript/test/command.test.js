import assert from "node:assert/strict";
import { existsSync, mkdirSync, symlinkSync } from "node:fs";
import { dirname } from "node:path";
import { test } from "node:test";
import { Client } from "leasehold";
import { all, BINARY, COMMAND, descendants, isAlive, Sandbox, until } from "./support.js";

const appThatSays = (word) => `
  import { existsSync, writeFileSync } from "node:fs";
  import { setTimeout } from "node:timers/promises";
  import { App } from "leasehold";
  export const spare = new App();
  export const app = new App();
  const say = app.task("say", () => ${JSON.stringify(word)});
  app.task("hold", async (ctx) => {
    writeFileSync("held", "");
    while (!existsSync("gate")) await setTimeout(10, null, { signal: ctx.signal });
  });
  app.schedule("nightly", { cron: "0 3 1 1 *" }, say.spec());
  app.onStartup(() => console.log("up", process.pid));
  app.onShutdown(() => setTimeout(10).then(() => console.log("down", process.pid)));`;

async function setUp(t) {
  const sandbox = new Sandbox(t).project();
  sandbox.write("app.js", appThatSays("one"));
  const { url } = await sandbox.server();
  const client = new Client({ server: url });
  const ask = async () => (await client.tasks.wait((await client.tasks.submit({ kind: "say" })).id)).output;
  const hold = async () => {
    const { id } = await client.tasks.submit({ kind: "hold" });
    await until("the handler", () => existsSync(sandbox.path("held")));
    return id;
  };
  const workerInfo = async () => (await all(client.workers()))[0];
  const isDraining = () => until("the drain", async () => (await workerInfo()).state === "draining");
  return { sandbox, url, client, ask, hold, workerInfo, isDraining };
}

test("a worker takes its options, sets its schedules, and drains on SIGTERM", async (t) => {
  const { sandbox, url, client, hold, workerInfo, isDraining } = await setUp(t);
  const worker = sandbox.worker(url, ["./app.js:app", "--processes", "2", "--name", "it's me"]);
  const id = await hold();
  const { name, slots, commands } = await workerInfo();
  assert.deepEqual([name, slots, commands], ["it's me", 100, false]);
  const schedule = await until("the schedule", async () => (await all(client.schedules.list()))[0]);
  assert.equal(schedule.name, "nightly");
  const ended = worker.kill("SIGTERM");
  await isDraining();
  sandbox.write("gate", "");
  const { status, stderr } = await ended;
  assert.deepEqual([status, stderr.match(/^up /gm).length, stderr.match(/^down /gm).length], [0, 2, 2]);
  assert.equal((await client.tasks.get(id)).state, "succeeded");
});

test("a command that is killed leaves no process, and its task is lost at once", async (t) => {
  const { sandbox, url, client, hold } = await setUp(t);
  const worker = sandbox.worker(url, ["./app.js:app"]);
  const id = await hold();
  const family = descendants(worker.child.pid);
  assert(family.length >= 4);
  await worker.kill("SIGKILL");
  await until("their end", () => !family.some(isAlive));
  assert.equal((await client.tasks.get(id)).attempts[0].outcome, "lost");
});

test("a worker is drained and resumed from afar, and is listed once it is gone", async (t) => {
  const { sandbox, url, client, hold } = await setUp(t);
  const name = "a/b c";
  const worker = sandbox.worker(url, ["./app.js:app", "--name", name]);
  const id = await hold();
  assert.equal((await client.drainWorker(name))[0].drained, true);
  assert.equal((await client.resumeWorker(name))[0].state, "connected");
  await worker.kill("SIGKILL");
  const gone = await until("its departure", async () => (await all(client.workers({ gone: true })))[0]?.gone);
  assert.deepEqual([gone.lost_tasks, await all(client.workers())], [[id], []]);
});

test("SIGHUP reaches a worker that has no module, and one under --reload", async (t) => {
  const { sandbox, url, client, workerInfo } = await setUp(t);
  for (const words of [[], ["./app.js:app", "--reload"]]) {
    const worker = sandbox.worker(url, words);
    await until("the worker", workerInfo);
    worker.child.kill("SIGHUP");
    await worker.says(/upgraded: /);
    const work = words.length > 0 ? { kind: "say" } : { run: "true" };
    const { state, attempts } = await client.tasks.wait((await client.tasks.submit(work)).id);
    assert.deepEqual([state, "usage" in attempts[0]], ["succeeded", "run" in work]);
    assert.equal((await worker.kill("SIGTERM")).status, 0);
    await until("its goodbye", async () => !(await workerInfo()));
  }
});

test("under npx, one Ctrl-C drains and does not hand back, and killing npx stops the worker", async (t) => {
  const { sandbox, url, client, ask, hold, isDraining } = await setUp(t);
  const words = ["--offline", "leasehold", "worker", "./app.js:app", "--server", url, "--dir", "worker"];
  const interrupted = sandbox.start("npx", words, {}, { detached: true });
  const id = await hold();
  process.kill(-interrupted.child.pid, "SIGINT");
  await isDraining();
  sandbox.write("gate", "");
  await interrupted.ended;
  assert.equal((await client.tasks.get(id)).state, "succeeded");

  const killed = sandbox.start("npx", words);
  await ask();
  const family = descendants(killed.child.pid);
  await killed.kill("SIGKILL");
  await until("their end", () => !family.some(isAlive));
});

test("--reload follows edits, and outlasts one that does not parse", async (t) => {
  const { sandbox, url, ask, hold } = await setUp(t);
  const worker = sandbox.worker(url, ["./app.js:app", "--reload"]);
  assert.equal(await ask(), "one");
  await hold();
  sandbox.write("app.js", "export const = ;");
  await worker.says(/SyntaxError.*after the next edit/s);
  sandbox.write("gate", "");
  sandbox.write("app.js", appThatSays("two"));
  assert.equal(await ask(), "two");
  assert.equal((await worker.kill("SIGTERM")).status, 0);
});

test("a module that cannot be served ends the worker with the cause", async (t) => {
  const { sandbox, url, client } = await setUp(t);
  const start =
    'import { App } from "leasehold"; const app = new App(); const task = app.task("a", () => {});';
  sandbox.write("submits.js", `${start} await task.submit();`);
  sandbox.write("hook.js", `${start} app.onStartup(() => Promise.reject(new Error("no model")));`);
  const cases = [
    ["./nowhere.js", /there is no file/],
    ["./app.js", /has several apps/],
    ["./app.js:other", /exports no App named "other"/],
    ["./submits.js", /submits while a worker imports it/],
    ["./hook.js", /no model/],
  ];
  for (const [target, message] of cases) {
    const { status, stderr } = await sandbox.worker(url, [target]).ended;
    assert.match(stderr, message);
    assert(status > 0);
  }
  assert.deepEqual(await all(client.tasks.list()), []);
});

test("other subcommands go to the binary, which is never taken to be this command", async (t) => {
  const sandbox = new Sandbox(t).project();
  mkdirSync(sandbox.path("bin"));
  const env = { LEASEHOLD_BIN: "", PATH: `${sandbox.path("node_modules/.bin")}:${sandbox.path("bin")}` };
  assert.match((await sandbox.node([COMMAND, "--version"], env).ended).stderr, /`leasehold` is missing/);
  symlinkSync(BINARY, sandbox.path("bin/leasehold"));
  assert.match((await sandbox.node([COMMAND, "--version"], env).ended).stdout, /^leasehold \d/);
  assert.equal((await sandbox.node([COMMAND, "no-such-command"]).ended).status, 2);
  const wrong = { LEASEHOLD_BIN: dirname(BINARY) };
  assert.match((await sandbox.node([COMMAND, "--version"], wrong).ended).stderr, /LEASEHOLD_BIN is/);
});
