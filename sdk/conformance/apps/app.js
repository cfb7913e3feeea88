/** The suite's app for the TypeScript SDK. ../README.md says what each kind and action must do. */

import { execSync } from "node:child_process";
import { appendFileSync, existsSync, readFileSync, writeFileSync, writeSync } from "node:fs";
import { setTimeout as delay } from "node:timers/promises";
import { inspect } from "node:util";
import { App, PermanentError, RetryAfter } from "../../typescript/dist/index.js";

export const app = new App();
const POLL_MS = 20;

const Order = {
  "~standard": {
    version: 1,
    vendor: "conformance",
    validate: (value) =>
      Number.isInteger(value?.count)
        ? { value }
        : { issues: [{ message: "expected an integer", path: ["count"] }] },
  },
};

const mark = (path) => appendFileSync(path, `${process.pid}\n`);

app.onStartup(async () => {
  if (existsSync("no-startup")) throw new Error("the model is missing");
  await delay(POLL_MS);
  mark("startup");
});

app.onShutdown(async () => {
  await delay(POLL_MS);
  mark("shutdown");
});

app.task("echo", (_ctx, value) => value);
app.task("describe", (ctx) => ctx.task);
app.task("typed", { input: Order, queue: "orders" }, (_ctx, order) => order.count);
app.task("script", (ctx, action) => run(ctx, action));

/** `signal` gives up a wait. */
async function run(ctx, [name, ...rest], signal) {
  return (await actions(ctx, signal)[name](...rest)) ?? null;
}

const actions = (ctx, signal) => ({
  step: (name, action) => ctx.step(name, () => run(ctx, action)),
  save: async (name, action) => ctx.save(name, await run(ctx, action)),
  async load(name) {
    const value = await ctx.load(name);
    return value === undefined ? "nothing" : value;
  },
  save_file(name, text) {
    writeFileSync(`${ctx.files}/${name}`, text);
    return ctx.save(name, null, { files: [name] });
  },
  load_file: (name) => ctx.load(name).then(() => readFileSync(`${ctx.files}/${name}`, "utf8")),
  load_order: (name) => ctx.load(name, { schema: Order }),
  sleep: (name, ms) => ctx.sleep(name, `${ms}ms`, { signal }),
  async receive(name, topics, ms) {
    const message = await ctx.receiveAny(name, topics, {
      timeout: ms === null ? undefined : `${ms}ms`,
      signal,
    });
    return message && [message.topic, message.value];
  },
  async children(children) {
    const spawned = [];
    for (const [name, kind, input] of children) spawned.push(await ctx.spawn(name, { kind, input }));
    return ctx.join(spawned, { signal });
  },
  progress: (fraction, text) => ctx.progress(fraction, text),
  emit: async (action) => ctx.emit(await run(ctx, action)),
  sync: () => ctx.sync(),

  async series(...all) {
    const results = [];
    for (const action of all) results.push(await run(ctx, action));
    return results;
  },
  together: (...all) => Promise.all(all.map((action) => run(ctx, action))),
  catch: (action) => run(ctx, action).catch((error) => ({ caught: error.code ?? null })),
  give_up: (ms, wait) =>
    run(ctx, wait, AbortSignal.timeout(ms)).catch((error) => {
      if (error.name !== "TimeoutError") throw error;
    }),
  on_stop: (action, cleanup) =>
    run(ctx, action).catch(async (error) => {
      if (ctx.signal.aborted) await run(ctx, cleanup);
      throw error;
    }),
  never_end(action) {
    ctx.defer(() => new Promise(() => {}));
    return run(ctx, action);
  },
  before_attempt: (number, action) => (ctx.task.attempt < number ? run(ctx, action) : null),

  throw(message) {
    throw new Error(message);
  },
  fail(code, message) {
    throw new PermanentError(message, { code });
  },
  retry_after(ms, why) {
    throw new RetryAfter(`${ms}ms`, why);
  },
  crash(status, words) {
    writeSync(2, words);
    process.exit(status);
  },

  value: (value) => value,
  text: (length) => "x".repeat(length),
  unstorable: () => ({ ratio: Number.NaN }),
  pid: () => process.pid,
  edition: () => "first edition",
  secret: (name) => ctx.secret(name),
  with_secret: (name, [verb, ...rest]) =>
    run(ctx, [
      verb,
      ...rest.map((it) => (typeof it === "string" ? it.split("$SECRET").join(ctx.secret(name)) : it)),
    ]),
  inspect: () =>
    inspect([ctx, ctx.task, process.env], {
      showHidden: true,
      getters: true,
      depth: null,
      maxStringLength: null,
    }),
  log: (line) => console.log(line),
  mark,
  pause: (ms) => delay(ms, null, { signal: ctx.signal }),
  async gate(path) {
    while (!existsSync(path)) await delay(POLL_MS, null, { signal: ctx.signal });
  },
  async linger(told, path) {
    ctx.signal.addEventListener("abort", () => mark(told));
    while (!existsSync(path)) await delay(POLL_MS);
  },
  block(begun, path) {
    mark(begun);
    while (!existsSync(path)) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, POLL_MS);
  },
  ignore_stop: () => new Promise(() => {}),
  shell: (command) => execSync(command, { stdio: "inherit" }),
  submit: async (kind, input) => (await app.client.tasks.submit({ kind, input, queue: ctx.task.queue })).id,
});
