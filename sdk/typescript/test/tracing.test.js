import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { Client } from "leasehold";
import { callHandler } from "leasehold/testing";
import { app, header, leaf, nested, TOGETHER, together, tracer } from "./fixtures/traced.js";
import { logOf, Sandbox, SDK, standIn } from "./support.js";

const TRACE = "4bf92f3577b34da6a3ce929d0e0e4736";
const PARENT = `00-${TRACE}-00f067aa0ba902b7-01`;
const GATE = { receive: "go" };
const sandbox = new Sandbox();

/** Gives the header of a new span, and what `work` gives under it. */
const inSpan = (work) =>
  tracer.startActiveSpan("request", async (it) => [header(it.spanContext()), await work()]);

/** A server that takes any submit, and lists the values of `traceparent` in each. */
async function recorder(t) {
  const sent = [];
  const { url } = await standIn(t, (request, response) => {
    sent.push(request.headersDistinct.traceparent ?? []);
    response.end('{"id":"t1"}');
  });
  return { url, sent };
}

before(async () => {
  process.env.LEASEHOLD_SERVER = (await sandbox.server()).url;
  sandbox.worker(process.env.LEASEHOLD_SERVER, [`${SDK}test/fixtures/traced.js`], { TRACEPARENT: PARENT });
});
after(() => sandbox.close());

test("each kind of submit is in the active trace", async () => {
  const { tasks, jobs, schedules } = app.client;
  const job = { name: "traced", tasks: { gate: GATE } };
  await schedules.set("traced", { cron: "0 0 1 1 *", job });
  const first = await jobs.submit(job);
  assert.deepEqual([first.trace_id, (await tasks.submit(GATE)).trace_id], [undefined, undefined]);
  const [parent, records] = await inSpan(async () => [
    await tasks.submit(GATE),
    await tasks.get((await tasks.submitBatch([GATE, GATE]))[1]),
    await jobs.submit(job),
    await jobs.again(first.id),
    await jobs.get((await schedules.trigger("traced")).job),
  ]);
  for (const record of records) assert.equal(record.trace_id, parent.split("-")[1]);
});

test("concurrent attempts, their steps and their cleanups each have their own parent", async () => {
  const traced = await Promise.all(
    Array.from({ length: TOGETHER - 1 }, () => inSpan(() => together.submit())),
  );
  for (const [parent, run] of [...traced, [null, await together.submit()]]) {
    assert.deepEqual(await run.result(), [parent, parent, parent, parent]);
    assert.equal(await logOf(run, { follow: true }), `deferred under ${parent}\n`);
  }
});

test("a handler's own span is the parent of its steps and its submits", async () => {
  const [parent, run] = await inSpan(() => nested.submit());
  const { span, step, submitted } = await run.result();
  assert.deepEqual([step, submitted, span.split("-")[1]], [span, span, parent.split("-")[1]]);
});

test("callHandler runs the handler under the traceparent that it is given", async () => {
  assert.equal((await callHandler(leaf, undefined, { task: { traceparent: PARENT } })).output, PARENT);
});

test("the variable is sent if it is well formed and no span is active", async (t) => {
  const { url, sent } = await recorder(t);
  const { tasks } = new Client({ server: url });
  t.after(() => delete process.env.TRACEPARENT);
  const good = [PARENT, ` ${PARENT}\n`, `01${PARENT.slice(2)}-later`];
  const bad = ["", `${PARENT}-more`, `ff${PARENT.slice(2)}`, PARENT.replace(TRACE, "0".repeat(32))];
  for (const variable of [...good, ...bad, `${PARENT}\r\nAnother: header`]) {
    process.env.TRACEPARENT = variable;
    await tasks.submit(GATE);
    const [own] = await inSpan(() => tasks.submit(GATE));
    assert.deepEqual(sent.splice(0), [good.includes(variable) ? [PARENT] : [], [own]]);
  }
});

test("instrumentation of HTTP sends its own span, as the one header and in the same trace", async (t) => {
  const { url, sent } = await recorder(t);
  const project = new Sandbox(t).project("@opentelemetry");
  project.write(
    "instrumented.cjs",
    `const { HttpInstrumentation } = require("@opentelemetry/instrumentation-http");
    const provider = new (require("@opentelemetry/sdk-trace-node").NodeTracerProvider)();
    provider.register();
    new HttpInstrumentation();
    require("node:http");
    import("leasehold").then(async ({ Client }) => {
      const submit = () => new Client().tasks.submit({ receive: "go" });
      await submit();
      await provider.getTracer("tests").startActiveSpan("request", (span) => {
        console.log(span.spanContext().traceId, span.spanContext().spanId);
        return submit();
      });
    });`,
  );
  const ended = await project.node(["instrumented.cjs"], { LEASEHOLD_SERVER: url, TRACEPARENT: PARENT })
    .ended;
  assert.equal(ended.status, 0, ended.stderr);
  const parents = [PARENT.split("-").slice(1), ended.stdout.trim().split(" ")];
  for (const [index, [traceId, spanId]] of parents.entries()) {
    assert.equal(sent[index].length, 1);
    assert.match(sent[index][0], new RegExp(`^00-${traceId}-(?!${spanId})`));
  }
});

test("without OpenTelemetry a handler passes on its attempt's context, and not its worker's", async (t) => {
  const project = new Sandbox(t).project();
  // The package is a link into the checkout, where it could otherwise find the copy that the tests use.
  project.write(
    "hooks.js",
    `export function resolve(name, context, next) {
      if (name.startsWith("@opentelemetry/")) throw new Error(name + " is not installed");
      return next(name, context);
    }`,
  );
  project.write(
    "hide.js",
    'import { register } from "node:module"; register("./hooks.js", import.meta.url);',
  );
  project.write(
    "app.js",
    `import { App } from "leasehold";
    export const app = new App();
    export const relay = app.task("relay", { queue: "without" }, async (ctx, hops) =>
      hops ? (await relay.submit(hops - 1)).result() : (ctx.task.traceparent ?? "none"));`,
  );
  project.write(
    "main.js",
    'import { relay } from "./app.js"; console.log(await (await relay.submit(1)).result());',
  );
  const [hidden, other] = [
    { NODE_OPTIONS: "--import ./hide.js" },
    `00-${"a".repeat(32)}-${"b".repeat(16)}-01`,
  ];
  project.worker(process.env.LEASEHOLD_SERVER, ["app.js"], { ...hidden, TRACEPARENT: PARENT });
  assert.equal(
    (await project.node(["main.js"], { ...hidden, TRACEPARENT: other }).ended).stdout,
    `${other}\n`,
  );
  assert.equal((await project.node(["main.js"], hidden).ended).stdout, "none\n");
});
