// Leasehold, through the SDK's public API, with a server on its defaults.
import { App } from "leasehold";
import { setting, url, work } from "./common.js";

// A slot is held until its result is committed, so many slots make for large commits.
const SLOTS = setting("slots", 5000);

export const app = new App({ server: url });
const noop = app.task("noop", async (_context, payload) => work(payload));

export async function connect() {
  const command = [process.execPath, `${import.meta.dirname}/node_modules/leasehold/dist/cli/main.js`];
  const options = ["--server", url, "--dir", "worker", "--slots", String(SLOTS)];
  return {
    worker: [...command, "worker", import.meta.filename, ...options],
    submitBatch: (payloads) => noop.submitBatch(payloads),
    finished: async (total) => (await app.client.stats()).tasks.succeeded === total,
  };
}
