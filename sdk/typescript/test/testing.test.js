import assert from "node:assert/strict";
import { test } from "node:test";
import { App, RetryAfter } from "leasehold";
import { callHandler, startTestServer } from "leasehold/testing";
import * as tasks from "./fixtures/app.js";
import { isAlive, logOf } from "./support.js";

const app = new App();
const double = app.task("double", (_ctx, n) => 2 * n);
const flow = app.task("flow", async (ctx, n) => {
  const plan = await ctx.step("plan", () => n);
  await ctx.sleep("rest", "30d");
  const [doubled] = await ctx.join([await ctx.spawn("child", double, plan)]);
  await ctx.emit(doubled);
  return [doubled, await ctx.receive("approval"), await ctx.receive("extra", { timeout: "3d" })];
});

test("a call in this process takes saved values, messages and children's outputs", async () => {
  const waiting = await callHandler(flow, 2);
  assert.deepEqual(waiting, {
    state: "waiting",
    saved: { plan: 2 },
    events: [4],
    spawned: { child: { kind: "double", input: 2 } },
  });
  const messages = { approval: [true] };
  assert.deepEqual((await callHandler(flow, 9, { saved: waiting.saved, messages })).output, [4, true, null]);
  assert.deepEqual((await callHandler(flow, 9, { children: { child: 1 }, messages })).output, [
    1,
    true,
    null,
  ]);
});

test("it rejects with what the handler throws, and is stopped by a signal", async () => {
  await assert.rejects(callHandler(tasks.throws, "error"), RangeError);
  await assert.rejects(callHandler(tasks.throws, "later"), RetryAfter);
  assert.equal((await callHandler(tasks.throws, "later", { task: { attempt: 4 } })).output, 4);
  await assert.rejects(callHandler(tasks.checked, { lines: 1 }), /lines: /);
  await assert.rejects(callHandler(tasks.orphaned), { code: "child_failed" });
  const inner = app.task("inner", (ctx) => ctx.step("step", () => ctx.receive("answer")));
  await assert.rejects(callHandler(inner), /no message/);
  const stoppable = app.task("stoppable", async (ctx) => {
    await new Promise((resolve) => ctx.signal.addEventListener("abort", resolve));
    await ctx.save("at", 1);
  });
  const controller = new AbortController();
  const stopping = callHandler(stoppable, undefined, { signal: controller.signal });
  controller.abort();
  assert.deepEqual(await stopping, { state: "stopped", saved: { at: 1 }, events: [], spawned: {} });
});

// `console` spells it in its own way.
const secrets = { KEY: 'sésame \\ "open"', OTHER: "unasked" };

test("a task and its children get just the secrets that they ask for", async (t) => {
  t.mock.method(console, "error", () => {});
  assert.deepEqual((await callHandler(tasks.secretive, null, { secrets })).output, [secrets.KEY]);
  await assert.rejects(callHandler(tasks.secretive, "OTHER", { secrets }), { code: "invalid" });
  await assert.rejects(callHandler(tasks.secretive, "KEY"), /"KEY": give its value in `secrets`/);
});

test("it gives what a real server gives", async (t) => {
  const server = await startTestServer(tasks.app, { secrets });
  t.after(server.stop);
  const secretive = await tasks.secretive.submit(null);
  assert.deepEqual([await secretive.result(), await logOf(secretive)], [[secrets.KEY], "{ key: '***' }\n"]);
  const run = await tasks.verbs.submit(2n ** 70n);
  await run.send("a", 1);
  assert.deepEqual(
    (await callHandler(tasks.verbs, 2n ** 70n, { messages: { a: [1] } })).output,
    await run.result(),
  );
  const host = await (await tasks.pid.submit()).result();
  await server.stop();
  assert(!isAlive(host));
});
