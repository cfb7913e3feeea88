// graphile-worker, with the batching that its guide to performance describes. It deletes a job that is done.
import { Logger, makeWorkerUtils, run } from "graphile-worker";
import { setting, url, work } from "./common.js";

const concurrentJobs = setting("jobs", 24);
const worker = {
  connectionString: url,
  concurrentJobs,
  // It warns of a pool that is smaller than the number of jobs.
  maxPoolSize: concurrentJobs + 1,
  // One query fetches this many jobs. By default each job has its own.
  localQueue: { size: setting("local_queue", 2000) },
  // The jobs that end within this many milliseconds share a commit.
  completeJobBatchDelay: setting("complete_delay", 50),
};
// A table this young has no statistics, and the planner may sort the whole backlog for each fetch.
const PLANNER = setting("index_scans", 1) ? ["enable_seqscan", "enable_bitmapscan"] : [];

// By default it logs a line for each job.
const logger = new Logger(() => (level, message) => level === "error" && console.error(message));

export async function connect() {
  const utils = await makeWorkerUtils({ connectionString: url, logger });
  const query = (sql) => utils.withPgClient((client) => client.query(sql));
  await utils.migrate();
  for (const scan of PLANNER) await query(`ALTER DATABASE postgres SET ${scan} = off`);
  return {
    worker: [process.execPath, import.meta.filename],
    submitBatch: (payloads) => utils.addJobs(payloads.map((payload) => ({ identifier: "noop", payload }))),
    finished: async () => (await query("SELECT 1 FROM graphile_worker._private_jobs LIMIT 1")).rowCount === 0,
  };
}

if (process.argv[1] === import.meta.filename) {
  // Its own handling ends the process by the signal, which would lose the tally.
  process.on("SIGTERM", () => process.exit());
  await run({ preset: { worker }, logger, taskList: { noop: work }, crontab: "", noHandleSignals: true });
}
