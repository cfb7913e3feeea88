import assert from "node:assert/strict";
import { after, before, describe, test } from "node:test";
import { Decimal } from "leasehold";
import * as tasks from "./fixtures/app.js";
import { all, isAlive, logOf, Sandbox, SDK, until } from "./support.js";

const sandbox = new Sandbox();
const resultOf = async (task, input) => (await task.submit(input)).result();
const hasLogged = (run, text) => until(text, async () => (await logOf(run)).includes(text));
const hasEnded = async (run) => (await run.get()).attempts.at(-1).ended_at;
const hasStopped = (run) => until("its end", () => hasEnded(run));
let firstHost;

async function failureOf(task, input) {
  const run = await task.submit(input);
  const { error, attempts } = await run.wait();
  return { ...error, tries: attempts.length, run };
}

before(async () => {
  const { url } = await sandbox.server(["--admin-token", "a-token-for-the-tests"]);
  Object.assign(process.env, { LEASEHOLD_SERVER: url, LEASEHOLD_TOKEN: "a-token-for-the-tests" });
  sandbox.worker(url, [`${SDK}test/fixtures/app.js`]);
  firstHost = await resultOf(tasks.pid);
});
after(() => sandbox.close());

describe("in one host", { concurrency: true }, () => {
  test("a handler knows its task, on its own queue, and what the start-up hook has loaded", async () => {
    const run = await tasks.describe.options({ key: "k", meta: { a: "b" } }).submit();
    const { id, attempt, queue, meta, model } = await run.result();
    assert.deepEqual([id, attempt, queue, meta, model], [run.id, 1, "other", { a: "b" }, "loaded"]);
    const again = await tasks.describe.options({ key: "k" }).submit();
    assert.deepEqual([again.id, again.duplicate, run.duplicate], [run.id, true, false]);
  });

  test("numbers, odd text and the largest value pass unchanged", async () => {
    const numbers = [2n ** 80n, new Decimal("0.1000000000000000000001"), 0.1];
    assert.deepEqual(await resultOf(tasks.typeOf, numbers), ["BigInt", "Decimal", "Number"]);
    for (const value of [numbers, "\0\n\u2028語😀", "語".repeat(349_000), null]) {
      assert.deepEqual(await resultOf(tasks.echo, value), value);
    }
  });

  test("validators convert the input and the output, and name a bad field with no retry", async () => {
    const output = await resultOf(tasks.checked, { lines: [{ count: 1 }], at: new Date(0) });
    assert.deepEqual(output, { at: new Date(1000), count: 1 });
    const input = await failureOf(tasks.checked, { lines: [{ count: "1" }], at: 0 });
    assert.deepEqual([input.code, input.tries], ["bad_input", 1]);
    assert.match(input.message, /the input does not fit: lines\[0\]\.count: /);
    const empty = await failureOf(tasks.checked, { lines: [], at: 0 });
    assert.deepEqual([empty.code, empty.tries], ["bad_output", 1]);
    assert.match(empty.message, /the output does not fit: count: /);
  });

  test("an output that cannot be stored fails its task", async () => {
    const { code, message, tries } = await failureOf(tasks.unstorable);
    assert.deepEqual([code, tries], ["bad_output", 1]);
    assert.match(message, /rows\[0\]\.seen is of the type Set/);
    assert.equal((await failureOf(tasks.large, 20 << 20)).code, "too_large");
  });

  test("an old saved value that no longer fits names its step", async () => {
    const { message, tries } = await failureOf(tasks.changed);
    assert.match(message, /saved as "quote".* does not fit: total: /);
    assert.equal(tries, 2);
  });

  test("what a handler throws decides about retries, and its stack is in the log", async () => {
    const { message, tries, run } = await failureOf(tasks.throws, "error");
    assert.deepEqual([message, tries], ["RangeError: out of range", 2]);
    assert.match(await logOf(run), /at \S*explode .*app\.js:\d+.*the root/s);
    await assert.rejects(run.result(), { name: "FailedError", code: "handler_error", id: run.id });
    const permanent = await failureOf(tasks.throws, "permanent");
    assert.deepEqual([permanent.code, permanent.tries], ["no_customer", 1]);
    assert.equal((await failureOf(tasks.throws, "null")).message, "null");
    assert.equal(await resultOf(tasks.throws, "later"), 4);
  });

  test("an unhandled rejection or an uncaught exception fails its own attempt", async () => {
    for (const how of ["rejection", "exception"]) {
      assert.equal((await failureOf(tasks.stray, how)).message, `Error: stray ${how}`);
    }
  });

  test("attempts that print at once each get their own lines", async () => {
    const names = Array.from({ length: 20 }, (_, index) => `n${index}`);
    for (const [index, run] of (await tasks.prints.submitBatch(names)).entries()) {
      assert.equal(await logOf(run, { follow: true }), `n${index} 1\nn${index} 2\nn${index} 3\né\n`);
    }
  });

  test("every verb works, and keeps large numbers", async () => {
    const big = 2n ** 70n;
    const run = await tasks.verbs.submit(big);
    await run.send("b", big);
    assert.deepEqual(await run.result(), {
      loaded: big,
      nested: "1970-01-01T00:00:00.000Z",
      second: big,
      twice: "conflict",
      message: { topic: "b", value: big },
      outputs: [big, 3],
    });
    assert.deepEqual((await all(run.events())).at(-1).value, big);
  });

  test("a child that has failed fails its parent with no retry", async () => {
    const { code, message } = await failureOf(tasks.orphaned);
    assert.equal(code, "child_failed");
    assert.match(message, /no such customer/);
  });

  test("a suspension lets a step end, runs no catch or finally, and runs what is deferred", async () => {
    const run = await tasks.guarded.options({ meta: { slow: "2500" } }).submit();
    await until("the suspension", async () => (await run.get()).suspensions);
    await run.send("approval", true);
    await run.result();
    const deferred = "deferred, with the signal aborted: true\n";
    assert.equal(await logOf(run, { attempt: 1, follow: true }), `paid\n${deferred}finally\n${deferred}`);
  });

  test("a cancel does not let a catch run on past a wait either", async () => {
    const run = await tasks.guarded.submit();
    await hasLogged(run, "paid");
    await run.cancel();
    assert.equal(await logOf(run, { follow: true }), "paid\ndeferred, with the signal aborted: true\n");
    await assert.rejects(run.result(), { state: "cancelled" });
  });

  test("when one step of several fails, the others are saved before the attempt ends", async () => {
    assert.deepEqual(await resultOf(tasks.siblings), [1, 2]);
  });

  test("a wait that is given up does not suspend the task", async () => {
    assert.deepEqual(await resultOf(tasks.raced), [1, "given up"]);
  });

  test("a cancel and a timeout abort the signal, and the handler can still save", async () => {
    const cancelled = await tasks.interrupted.submit();
    await hasLogged(cancelled, "started");
    await cancelled.cancel();
    await hasStopped(cancelled);
    const timed = await tasks.interrupted.options({ timeout: "1s" }).submit();
    assert.equal((await timed.wait()).attempts[0].outcome, "timed_out");
    assert.equal((await tasks.app.client.tasks.load(timed.id, "checkpoint")).value, "AbortError");
  });

  test("a cancelled attempt lasts as long as the code beside its wait does", async () => {
    for (const isInStep of [false, true]) {
      const run = await tasks.beside.submit({ file: sandbox.path(`beside ${isInStep}`), isInStep });
      await hasLogged(run, "started");
      await run.cancel();
      await until("its reaction", async () => (await logOf(run)).includes("going on") || hasEnded(run));
      sandbox.write(`beside ${isInStep}`, "");
      assert.equal(await logOf(run, { follow: true }), "started\ngoing on\nended\n");
    }
  });

  test("an exclusive attempt that a stray error has failed lasts as long as its handler", async () => {
    const { message, run } = await failureOf(tasks.strays);
    assert.equal(message, "Error: stray");
    assert.match(await logOf(run), /ended\n$/);
  });

  test("a wait that only a listener of the signal has does not count as running", async () => {
    const run = await tasks.listens.options({ timeout: "1s" }).submit();
    assert.equal(await logOf(run, { follow: true }), "aborted at a Promise\n");
  });

  test("a task is found by its key, in its own tenant, and can be waited for before it exists", async () => {
    const { tasks: client } = tasks.app.client;
    const key = "a/b?c&d=é +%";
    const theirs = tasks.echo.options({ key, tenant: "other" });
    const attached = theirs.attachByKey(key);
    assert.equal(await client.find(key), undefined);
    const run = await tasks.echo.options({ key }).submit("ours");
    await theirs.submit("theirs");
    assert.equal(await (await attached).result(), "theirs");
    const { id, input } = await client.find(key);
    assert.deepEqual([id, input, (await all(client.list({ key }))).length], [run.id, "ours", 1]);
    const signal = AbortSignal.timeout(100);
    await assert.rejects(tasks.submits.attachByKey(key), { code: "conflict" });
    await assert.rejects(tasks.echo.attachByKey("rolled back", { signal }), { name: "TimeoutError" });
    for (const missing of [undefined, ""]) await assert.rejects(client.find(missing), { code: "invalid" });
  });

  test("a handler's client has its worker's server and token", async () => {
    assert.equal(await tasks.echo.attach(await resultOf(tasks.submits)).result(), 1);
  });

  test("a handler's child cannot reach the worker's socket", async () => {
    assert.equal(await resultOf(tasks.readsStdin), "closed\n");
  });

  test("a job that fails runs its cleanup, and has no result", async () => {
    const job = tasks.app.job("doomed");
    const output = job.task("fails", tasks.throws, "permanent");
    job.cleanup(tasks.echo, "tidied");
    const run = await job.submit();
    await assert.rejects(run.result(output), { name: "FailedError", state: "failed" });
    const { id } = (await all(tasks.app.client.tasks.list({ job: run.id }))).find(
      (it) => it.name === "cleanup",
    );
    assert.equal(await tasks.echo.attach(id).result(), "tidied");
  });

  test("items go through a chain, and some may fail", async () => {
    const job = tasks.app.job("chain", { params: { P: "1" }, serial: "chain", stop_on_failure: true });
    const ways = job.each("ways", tasks.echo, ["fine", "permanent", "fine"], { parallel: 2 });
    const tried = job.itemsMayFail(job.thenEach("tried", tasks.throws, ways), 1);
    const seen = job.task("seen", tasks.echo, tried);
    const cells = job.matrix("cells", tasks.echo, { V: ["3.10"], OS: ["a", "b"] });
    const broken = job.mayFail(job.task("broken", tasks.throws, "permanent"));
    const run = await job.submit();
    assert.deepEqual([await run.result(tried), await run.result(seen)], Array(2).fill([1, null, 1]));
    assert.deepEqual(
      (await run.result(cells)).map(({ V, OS }) => V + OS),
      ["3.10a", "3.10b"],
    );
    assert.equal(await run.result(broken), null);
    const again = await tasks.app.client.jobs.again(run.id, { params: { P: "2" } });
    assert.deepEqual((await tasks.app.client.jobs.wait(again.id)).params, { P: "2" });
  });

  test("a job passes outputs along its edges, fans out, and waits for its approval", async () => {
    const job = tasks.app.job("squares");
    const numbers = job.task("range", tasks.range, 12);
    const total = job.task("total", tasks.sum, numbers);
    const shifted = job.each("shift", tasks.sum, numbers, { input: (item) => [item, total, 100] });
    const none = job.each("none", tasks.echo, []);
    const gate = job.add("gate", { receive: "go" }, { needs: [shifted] });
    const literal = job.task("literal", tasks.echo, { $from: "item" }, { needs: [gate] });
    job.commit(tasks.echo, literal);
    const run = await job.submit();
    await run.send("go", true);
    const expected = Array.from({ length: 12 }, (_, index) => index + 166);
    assert.deepEqual(await run.result(shifted), expected);
    assert.deepEqual([await run.result(none), await run.result(literal)], [[], { $from: "item" }]);
    assert.throws(() => tasks.app.job("other").task("a", tasks.echo, total), /not of a task of this job/);
    job.task("nested", tasks.echo, { total });
    await assert.rejects(job.submit(), /cannot be put inside an object/);
  });
});

describe("afterwards", () => {
  test("no handler that was left at a wait is still in memory", async () => {
    const { all, left } = await resultOf(tasks.leaked);
    assert(all >= 3);
    assert.equal(left, 0);
  });

  test("a flood of output is all there, in order", async () => {
    const lines = (await logOf(await tasks.floods.submit(4000), { follow: true })).trimEnd().split("\n");
    assert.deepEqual(lines.map(Number), [...lines.keys()]);
    assert.equal(lines.length, 4000);
  });

  test("a result is not held back by the next handler that blocks the thread", async () => {
    const [first, second] = await tasks.blocks.submitBatch([null, sandbox.path("unblock")]);
    await first.result();
    sandbox.write("unblock", "");
    await second.result();
  });

  test("none of that has cost the host its life, as a handler that ignores a cancel does", async () => {
    assert.equal(await resultOf(tasks.pid), firstHost);
    const [deaf, bystander] = [await tasks.deaf.submit(), await tasks.gated.submit(sandbox.path("gate"))];
    await Promise.all([hasLogged(deaf, "started"), hasLogged(bystander, "started")]);
    await deaf.cancel();
    await until("another attempt", async () => (await bystander.get()).attempts.length > 1);
    sandbox.write("gate", "");
    assert.notEqual(await bystander.result(), firstHost);
  });

  test("code beside a wait that ignores a timeout is killed at the end of the grace", async () => {
    const host = await resultOf(tasks.pid);
    const task = tasks.beside.options({ timeout: "1s", stop_grace: "1s" });
    const run = await task.submit({ file: sandbox.path("never") });
    assert.match(await logOf(run, { follow: true }), /still running at the end of its `stop_grace`/);
    assert(!isAlive(host));
  });

  test("a host that exits is replaced, and the attempt's log has all that it printed", async () => {
    const run = await tasks.exits.submit();
    assert.equal(await run.result(), true);
    assert.equal((await run.get()).attempts[0].error.code, "worker_fault");
    assert.equal(await logOf(run, { attempt: 1 }), "last words\n");
  });
});
