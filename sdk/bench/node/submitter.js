// The process that submits and holds the clock. `harness/measure.py` says what it reads and prints.
import { createInterface } from "node:readline";
import { setTimeout } from "node:timers/promises";
import { payload } from "./common.js";

const BATCH = 1000;
const BATCHES_IN_FLIGHT = 2;
const POLL_MILLISECONDS = 20;

async function timeRound(client, first, end) {
  let next = first;
  async function takeTurns() {
    while (next < end) {
      const batch = Array.from({ length: Math.min(BATCH, end - next) }, () => payload(next++));
      await client.submitBatch(batch);
    }
  }
  const began = performance.now();
  await Promise.all(Array.from({ length: BATCHES_IN_FLIGHT }, takeTurns));
  while (!(await client.finished(end))) await setTimeout(POLL_MILLISECONDS);
  return (performance.now() - began) / 1000;
}

const { connect } = await import(`./${process.argv[2]}.js`);
const client = await connect();
console.log(JSON.stringify(client.worker));
for await (const line of createInterface({ input: process.stdin })) {
  const [first, end] = line.split(" ").map(Number);
  console.log(String(await timeRound(client, first, end)));
}
process.exit();
