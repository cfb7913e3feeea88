import assert from "node:assert/strict";
import { chmodSync, cpSync, existsSync, mkdirSync } from "node:fs";
import { createServer } from "node:net";
import { test } from "node:test";
import { isListening } from "../dist/local.js";
import { BINARY, descendants, freePort, isAlive, listen, Sandbox, SDK, until } from "./support.js";

const EXAMPLES = `${SDK}../../examples/typescript`;
const DECLARE = `
  import { App, isHost } from "leasehold";
  export const app = new App();
  export const pid = app.task("pid", () => process.pid);
  app.onShutdown(() => console.log("the hook has run"));`;
const SERVE = `${DECLARE}
  console.log("host", await (await pid.submit()).result());
  for await (const line of process.stdin) console.log("again", await (await pid.submit()).result());`;

test("the hello runs from the two tarballs, installed outside the checkout", async (t) => {
  const sandbox = new Sandbox(t);
  // Compressing a debug build would take longer than all the other tests together.
  const launcher = sandbox.write("launcher", `#!/bin/sh\nexec '${BINARY.replaceAll("'", "'\\''")}' "$@"\n`);
  chmodSync(launcher, 0o755);
  const packed = await sandbox.node([`${SDK}scripts/pack.js`, "packed", launcher]).ended;
  assert.equal(packed.status, 0, packed.stderr);
  sandbox.write("package.json", '{"type": "module"}');
  const install = [
    "install",
    "--offline",
    "--cache",
    "cache",
    "--no-audit",
    ...packed.stdout.trim().split("\n"),
  ];
  const installed = await sandbox.start("npm", install).ended;
  assert.equal(installed.status, 0, installed.stderr);
  cpSync(`${EXAMPLES}/hello.js`, sandbox.path("hello.js"));
  const env = { LEASEHOLD_BIN: "" };
  const { stdout, stderr, status } = await sandbox.node(["hello.js"], env).ended;
  assert.deepEqual([stdout, status], ["Hello, world!\n", 0]);
  assert.match(stderr, /^leasehold: there is no server.*\.leasehold[^\n]*\n$/);
  const listed = await sandbox.start("node_modules/.bin/leasehold", ["list"], env).ended;
  assert.equal(listed.stdout.match(/succeeded/g).length, 1);
});

test("the agent runs from TypeScript, with no server and under a worker, and pays once", async (t) => {
  const sandbox = new Sandbox(t).project("zod", "tsx");
  for (const name of ["agent.ts", "ask.ts"]) cpSync(`${EXAMPLES}/${name}`, sandbox.path(name));
  const ask = async (answer, env, beforeAnswer) => {
    const script = sandbox.node(["node_modules/tsx/dist/cli.mjs", "ask.ts"], env);
    await script.says(/A report from notes on tides and notes on winds\nSend it/);
    await beforeAnswer?.();
    script.child.stdin.end(answer);
    return (await script.ended).stdout;
  };
  assert.match(await ask("n\n"), /declined/);

  const { url } = await sandbox.server();
  sandbox.worker(url, ["./agent.ts"]);
  let agent;
  const isSuspended = async () => {
    agent = (await (await fetch(`${url}/v1/tasks`)).json()).items.find(({ kind }) => kind === "agent");
    return agent.waits_for?.topics;
  };
  const env = { LEASEHOLD_SERVER: url };
  assert.match(await ask("y\n", env, () => until("its wait", isSuspended)), /sent to ada@example.com/);
  const { stdout } = await sandbox.start(BINARY, ["logs", "--all", agent.id], env).ended;
  assert.deepEqual(stdout.match(/paying.*|mailing/g), [
    "paying for: a plan",
    "paying for: a draft",
    "mailing",
  ]);
});

test("a script that submits later, from a function, submits once and waits for the hooks", async (t) => {
  const sandbox = new Sandbox(t).project();
  sandbox.write("define.js", "export const define = (app, kind) => app.task(kind, () => kind);");
  sandbox.write("tasks.js", DECLARE);
  sandbox.write(
    "main.js",
    `import { define } from "./define.js";
    import { app } from "./tasks.js";
    const task = define(app, process.argv[2]);
    setTimeout(async () => {
      console.log(await (await task.submit()).result(), (await app.client.stats()).tasks.succeeded);
      await app.task("late", () => {}).submit().catch((error) => console.log(error.message));
      await task.options({ queue: "q" }).submit().catch((error) => console.log(error.message));
    }, 50);`,
  );
  const { stdout, stderr, status } = await sandbox.node(["main.js", "named"]).ended;
  assert.match(stdout, /^named 1\n.*without the kind "late".*\n.*not serve the queue "q"/);
  assert.match(stderr, /the hook has run/);
  assert.equal(status, 0);
});

test("a local store has the secrets in LEASEHOLD_SECRETS, and refuses a task that asks for another", async (t) => {
  const sandbox = new Sandbox(t).project();
  mkdirSync(sandbox.path("kept"));
  sandbox.write("kept/KEY", "sesame\n");
  sandbox.write(
    "main.js",
    `${DECLARE}
    const open = app.task("open", { secrets: ["KEY"] }, (ctx) => ctx.secret("KEY"));
    console.log(await (await open.submit()).result());
    await open.options({ secrets: "OTHER" }).submit().catch((error) => console.log(error.message));`,
  );
  const { stdout } = await sandbox.node(["main.js"], { LEASEHOLD_SECRETS: "kept" }).ended;
  assert.match(stdout, /^sesame\n.*no secret "OTHER".*LEASEHOLD_SECRETS/);
});

test("a script that is killed leaves no process, and one that had joined it takes over", async (t) => {
  const sandbox = new Sandbox(t).project();
  sandbox.write("serve.js", SERVE);
  const first = sandbox.node(["serve.js"]);
  const [, host] = await first.says(/host (\d+)\n/);
  const second = sandbox.node(["serve.js"]);
  assert.equal((await second.says(/host (\d+)\n/))[1], host);
  const family = descendants(first.child.pid);
  assert(family.includes(Number(host)));
  await first.kill("SIGKILL");
  await until("their end", () => !family.some(isAlive));
  second.child.stdin.end("\n");
  const { stdout, stderr, status } = await second.ended;
  assert.match(stdout, /again \d+/);
  assert.doesNotMatch(stderr, /does not serve/);
  assert.deepEqual([status, stderr.match(/local store/g).length], [0, 1]);
});

test("a script that joins a store is told of the kinds and queues that nothing there serves", async (t) => {
  const sandbox = new Sandbox(t).project();
  sandbox.write("serve.js", SERVE);
  sandbox.write(
    "other.js",
    `${DECLARE}
    const mine = app.task("mine", { queue: "q" }, () => "it has run");
    const run = await mine.submit();
    console.log("submitted");
    console.log(await run.result());`,
  );
  const first = sandbox.node(["serve.js"]);
  await first.says(/host \d+\n/);
  const second = sandbox.node(["other.js"]);
  await second.says(/submitted/);
  first.child.stdin.end();
  const { stdout, stderr } = await second.ended;
  assert.match(stderr, /does not serve the kind "mine" or the queue "q", so such tasks wait/);
  assert.match(stdout, /it has run/);
});

test("a script whose tasks an import does not declare is told so", async (t) => {
  const sandbox = new Sandbox(t).project();
  sandbox.write("main.js", `${DECLARE} if (!isHost()) await app.task("hidden", () => {}).submit();`);
  const { stderr, status } = await sandbox.node(["main.js"]).ended;
  assert.match(stderr, /has not declared hidden/);
  assert.equal(status, 1);
});

test("a script's second copy does not write to the outbox", async (t) => {
  const sandbox = new Sandbox(t).project();
  const insert = 'await pid.submitIn({ query: async () => console.error("inserted") });';
  sandbox.write("main.js", `${DECLARE} ${insert} await pid.submit();`);
  const { stderr } = await sandbox.node(["main.js"]).ended;
  assert.equal(stderr.match(/^inserted/gm).length, 1);
  assert.match(stderr, /submits while a worker imports it/);
});

test("a server that is named is never replaced by a local store", async (t) => {
  const sandbox = new Sandbox(t).project();
  sandbox.write("serve.js", SERVE);
  const env = { LEASEHOLD_SERVER: `http://127.0.0.1:${await freePort()}`, LEASEHOLD_RETRY_FOR: "100ms" };
  assert.match((await sandbox.node(["serve.js"], env).ended).stderr, /no server is answering/);
  assert(!existsSync(sandbox.path(".leasehold")));
});

test("the look for a server tells an open port from a closed one", async (t) => {
  const server = createServer((socket) => socket.destroy());
  t.after(() => server.close());
  assert.equal(await isListening(`http://127.0.0.1:${await listen(server)}`), true);
  assert.equal(await isListening(`http://127.0.0.1:${await freePort()}`), false);
});
