// Orders of frames that a real worker gives only by chance.

import assert from "node:assert/strict";
import { test } from "node:test";
import { Attempt } from "../dist/host/attempt.js";

/** Starts the handler, and gives the heads of the frames that it sends, and a promise of its end. */
function start(run) {
  const heads = [];
  const port = { send: (head) => heads.push(JSON.parse(head)), flush() {} };
  let attempt;
  const ended = new Promise((resolve) => {
    attempt = new Attempt(1, port, () => ({ exclusive: false }), resolve);
  });
  attempt.start({ run }, "null");
  return { attempt, heads, ended };
}

test("a step does not begin if the stop is read together with its leave to run", async () => {
  let hasBegun = false;
  const { attempt, heads, ended } = start(async (ctx) => {
    await ctx.step("paid", () => {
      hasBegun = true;
      return new Promise(() => {});
    });
  });
  attempt.onReply(1, '"run"');
  attempt.onStop("stopped");
  await new Promise(setImmediate);
  assert.equal(hasBegun, false);
  await ended;
  assert.deepEqual(
    heads.map(({ type }) => type),
    ["call", "stopping", "withdraw", "stopped"],
  );
});
