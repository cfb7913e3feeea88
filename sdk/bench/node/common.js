// What is the same for both systems: the payload and the work.
import { statSync, writeFileSync } from "node:fs";

export const url = process.env.BENCH_URL;

/** The default, unless `run --set` gives another value. */
export const setting = (name, fallback) => JSON.parse(process.env.BENCH_SETTINGS)[name] ?? fallback;

/** It has 64 bytes as JSON, and carries its number. */
export const payload = (number) => ({ p: String(number).padStart(56, "0") });

const tally = new Uint8Array(statSync(process.env.BENCH_TALLY).size);
let worked = false;

export function work({ p }) {
  tally[Number(p)] += 1;
  worked = true;
}

// Node cannot map a file, and a write for each task would be most of the work.
process.on("exit", () => {
  if (worked) writeFileSync(process.env.BENCH_TALLY, tally);
});
