/** Sending and fetching files. The program `leasehold` does both, so that every language makes the same trees. */

import { execFile } from "node:child_process";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { findBinary } from "../binary.js";
import { LeaseholdError } from "../errors.js";
import { holdWhileImporting } from "../host/scope.js";
import type { JobSpec, ScheduleSpec, TaskSpec, Tree } from "../model.js";
import type { CallOptions, Link } from "./link.js";

export interface SendOptions extends CallOptions {
  /** Where the paths are. By default, the working folder. */
  folder?: string | undefined;
  tenant?: string | undefined;
}

/** By the program's exit status. */
const CODES: Record<string, string> = { 2: "invalid", 3: "unreachable" };

/** Runs it against the link's servers. Its settings go by variables, which `ps` does not show. */
async function runProgram(link: Link, args: string[], signal: AbortSignal | undefined): Promise<string> {
  const held = holdWhileImporting(args[0] === "put");
  if (held) return held;
  const { server, token, tokenFile, certificates, proxy, retryForMs } = await link.settings();
  const env = Object.fromEntries(
    Object.entries(process.env).filter(([name]) => !name.startsWith("LEASEHOLD_")),
  );
  const folder = certificates && (await mkdtemp(join(tmpdir(), "leasehold-")));
  Object.assign(env, {
    LEASEHOLD_SERVER: server,
    LEASEHOLD_TOKEN: tokenFile ? undefined : token,
    LEASEHOLD_TOKEN_FILE: tokenFile,
    LEASEHOLD_TLS_CA: folder && join(folder, "ca.pem"),
    LEASEHOLD_PROXY: proxy,
    LEASEHOLD_RETRY_FOR: retryForMs === undefined ? undefined : `${retryForMs}ms`,
  });
  try {
    if (folder) await writeFile(join(folder, "ca.pem"), certificates);
    return await new Promise((resolve, reject) => {
      execFile(findBinary(), args, { env, signal, maxBuffer: 1 << 30 }, (error, stdout, stderr) => {
        if (!error) return resolve(stdout);
        const message = stderr.split("error: ").at(-1)?.trim() || error.message;
        reject(
          signal?.aborted ? signal.reason : new LeaseholdError(CODES[`${error.code}`] ?? "files", message),
        );
      });
    });
  } finally {
    if (folder) await rm(folder, { recursive: true, force: true });
  }
}

export async function sendFiles(
  link: Link,
  paths: readonly string[],
  options: SendOptions = {},
): Promise<Tree> {
  const { folder = ".", tenant, signal } = options;
  const whose = tenant === undefined ? [] : [`--tenant=${tenant}`];
  return JSON.parse(
    await runProgram(link, ["put", `--from=${folder}`, ...whose, "--", ...paths], signal),
  ) as Tree;
}

export async function getFiles(
  link: Link,
  id: string,
  folder: string,
  { signal }: CallOptions = {},
): Promise<void> {
  await runProgram(link, ["get", "--", id, folder], signal);
}

/** Gives work with trees in place of its paths. What many tasks name is sent once. */
export class Sender {
  readonly #link: Link;
  readonly #options: SendOptions;
  readonly #sent = new Map<string, Tree>();

  constructor(link: Link, { signal, tenant }: SendOptions = {}) {
    this.#link = link;
    this.#options = { signal, tenant };
  }

  /** What is not well formed is left for the server to name. */
  async task<Task extends TaskSpec | undefined>(task: Task, jobTenant?: string): Promise<Task> {
    const given = typeof task?.files === "string" ? [task.files] : task?.files;
    if (!Array.isArray(given)) return task;
    const tenant = task?.tenant ?? jobTenant ?? this.#options.tenant;
    const files: Tree[] = [];
    let paths: string[] = [];
    for (const [index, entry] of given.entries()) {
      if (typeof entry !== "string") {
        files.push(entry);
        continue;
      }
      paths.push(entry);
      if (typeof given[index + 1] === "string") continue;
      files.push(await this.#tree(paths, tenant));
      paths = [];
    }
    return { ...task, files };
  }

  async job(job: JobSpec): Promise<JobSpec> {
    const sent = { ...job };
    for (const part of ["defaults", "commit", "cleanup"] as const) {
      if (job[part]) sent[part] = await this.task(job[part], job.tenant);
    }
    for (const [name, entry] of Object.entries(job.tasks ?? {})) {
      if (entry?.files === undefined) continue;
      if (sent.tasks === job.tasks) sent.tasks = { ...job.tasks };
      sent.tasks[name] = await this.task(entry, job.tenant);
    }
    return sent;
  }

  async schedule(schedule: ScheduleSpec): Promise<ScheduleSpec> {
    if ("job" in schedule && schedule.job) return { ...schedule, job: await this.job(schedule.job) };
    return "task" in schedule ? { ...schedule, task: await this.task(schedule.task) } : schedule;
  }

  async #tree(paths: string[], tenant: string | undefined): Promise<Tree> {
    const key = JSON.stringify([tenant, paths]);
    const tree = this.#sent.get(key) ?? (await sendFiles(this.#link, paths, { ...this.#options, tenant }));
    this.#sent.set(key, tree);
    return tree;
  }
}
