// tsc is the test: it fails on a line that is marked as an error and is none. Nothing here runs.

import { App, type Context, type FailedWork, submitIn } from "leasehold";
import { callHandler } from "leasehold/testing";
import type { PoolClient } from "pg";
import type { Sql } from "postgres";
import { z } from "zod";

type Same<A, B> = (<T>() => T extends A ? 1 : 2) extends <T>() => T extends B ? 1 : 2 ? true : false;
declare function is<Expected>(): <T>(
  value: T,
  ...mismatch: Same<T, Expected> extends true ? [] : [never]
) => void;

const app = new App();
const count = app.task("count", async (_ctx, input: { text: string }) => input.text.length);
const list = app.task("list", { retries: 1 }, (_ctx, folder: string) => [{ text: folder }]);
const sum = app.task("sum", (_ctx, numbers: number[]) => numbers.length);
const scale = app.task("scale", (_ctx, [n, by]: [number, number]) => n * by);
const idle = app.task("idle", async () => {});
const dated = app.task("dated", () => ({ at: new Date(), big: 1n }));
const parsed = app.task("parsed", { input: z.string().transform(Number) }, (_ctx, n) => {
  is<number>()(n);
  return n > 0;
});
const both = app.task(
  "both",
  { input: z.number(), output: z.string().transform(BigInt) },
  (_ctx, n) => `${n}`,
);
// @ts-expect-error The handler does not give what the validator takes.
app.task("wrong", { output: z.string() }, () => 1);
// @ts-expect-error No task has this option.
app.task("wrong", { retrys: 1 }, () => 1);

is<number>()(await (await count.submit({ text: "a" })).result());
is<number>()(await count.options({ key: "k" }).attach("t1").result());
is<null>()(await (await idle.submit()).result());
is<{ at: string; big: number | bigint }>()(await (await dated.submit()).result());
is<boolean>()(await (await parsed.submit("1")).result());
is<bigint>()(await (await both.submit(1)).result());
is<number | undefined>()((await callHandler(count, { text: "a" })).output);
// @ts-expect-error The input has the wrong type.
count.submit({ text: 1 });
// @ts-expect-error The input is missing.
count.submit();
// @ts-expect-error It takes what the validator takes, and not what that gives.
parsed.submit(1);
// @ts-expect-error One of the inputs is wrong.
count.submitBatch([{ text: "a" }, "b"]);
// @ts-expect-error The input is wrong.
callHandler(count, 1);

app.task("guarded", { secrets: ["KEY"], idle_timeout: "5m" }, (ctx) => is<string>()(ctx.secret("KEY")));
// @ts-expect-error A task has only the names of its secrets.
app.task("wrong", { secrets: { KEY: "value" } }, () => 1);

declare const ctx: Context;
is<string>()(await ctx.step("a", async () => new Date()));
is<Date>()(await ctx.step("b", () => new Date(), { schema: z.coerce.date() }));
is<boolean>()(await ctx.receive("c", { schema: z.boolean() }));
is<boolean | undefined>()(await ctx.receive("d", { schema: z.boolean(), timeout: "1d" }));
is<[number, null]>()(await ctx.join([await ctx.spawn("e", count, { text: "" }), await ctx.spawn("f", idle)]));
is<number[]>()(await ctx.join(await Promise.all([[1]].map((all) => ctx.spawn("g", sum, all)))));
// @ts-expect-error The child's input is wrong.
ctx.spawn("h", count, 1);
// @ts-expect-error The child's input is missing.
ctx.spawn("h", count);
// @ts-expect-error A duration has a unit.
ctx.sleep("i", 5000);

const job = app.job("job");
const files = job.task("list", list, "/books");
const counts = job.each("count", count, files);
const total = job.task("sum", sum, counts);
job.task("both", scale, [total, 2]);
job.each("scaled", scale, counts, { input: (item) => [item, total] });
is<number[]>()(await (await job.submit()).result(counts));
// @ts-expect-error The edge's two ends differ.
job.task("wrong", sum, files);
// @ts-expect-error The items are not what the task takes.
job.each("wrong", count, counts);
// @ts-expect-error The second element is a list.
job.each("wrong", scale, counts, { input: (item) => [item, counts] });
// @ts-expect-error That output is no list.
job.each("wrong", count, total);

app.schedule("nightly", { cron: "@daily" }, count.spec({ text: "a" }));
app.schedule("hourly", { every: "1h" }, job);
// @ts-expect-error It needs its input.
app.schedule("wrong", { every: "1h" }, count);

const alert = app.task("alert", (_ctx, failed: FailedWork) => failed.id);
count.options({ on_failure: alert, retain: "1h" });
app.job("job", { on_failure: idle, retain: "1h" });
app.schedule("daily", { every: "1d", on_failure: { run: "true" }, retain: "1h" }, job);
// @ts-expect-error Its handler does not take the failure.
count.options({ on_failure: sum });

const { tasks, jobs, hooks } = app.client;
is<string | undefined>()((await tasks.get("t1")).on_failure?.kind);
tasks.list({ state: ["failed", "cancelled"], kind: "k", meta: { user: "42" }, since: new Date() });
is<number>()((await jobs.deleteAll({ until: "30d", dryRun: true })).count);
is<string>()((await hooks.add("chat", "http://127.0.0.1", { on: ["job.*"] })).secret);
for await (const { cursor } of app.client.events({ after: "now" })) app.client.events({ after: cursor });
// @ts-expect-error An action needs a filter.
tasks.cancelAll();
// @ts-expect-error A job has no kind.
jobs.retryAll({ kind: "k" });

declare const pg: PoolClient;
declare const sql: Sql;
await count.submitIn(pg, { text: "a" });
await sql.begin((transaction) => submitIn(transaction, { run: "true" }));
// @ts-expect-error The input is wrong.
await count.submitIn(pg, 1);
