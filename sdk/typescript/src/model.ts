/**
 * What the HTTP API takes and gives. Fields have the names that they have in job files and in the manual.
 * Later servers may add fields and words.
 */

import type { Duration } from "./duration.js";
import type { Task } from "./task.js";

/** One of these words, or one that a later server has added. */
type Open<Known extends string> = Known | (string & Record<never, never>);
type Optional<T> = { [Key in keyof T]?: T[Key] | undefined };

export type TaskState = Open<
  "waiting" | "ready" | "running" | "succeeded" | "failed" | "cancelled" | "skipped"
>;
export type JobState = Open<"running" | "succeeded" | "failed" | "cancelled">;
export type Counts = Partial<Record<TaskState, number>>;

/** Files that a server has, as an entry of `files`. */
export interface Tree {
  tree: string;
}

export interface FileEntry {
  path: string;
  size?: number;
  executable?: boolean;
  folder?: boolean;
  link?: string;
}

/** The input of an `on_failure` task: the error, and the task or the job that has failed with it. */
export interface FailedWork {
  code: string | null;
  message: string | null;
  id: string;
  name: string | null;
  schedule: string | null;
}

/** A declared task that takes a `FailedWork` or nothing, or any task to submit that has no `input`. */
type OnFailure = Task<FailedWork, unknown> | Task<void, unknown> | (TaskSpec & { spec?: never });

/** How a task is run, whatever it runs. docs/tasks.md describes each field. */
export type TaskOptions = Optional<{
  queue: string;
  tenant: string;
  priority: number;
  delay: Duration;
  at: Date | string;
  serial: string;
  overlap: "queue" | "replace" | "skip";
  resources: Record<string, number | string>;
  labels: Record<string, string>;
  limits: string | readonly string[];
  timeout: Duration;
  idle_timeout: Duration;
  deadline: Duration;
  stop_grace: Duration;
  retries: number;
  backoff: Duration;
  lost_retries: number;
  exclusive: boolean;
  hedge_after: Duration;
  name: string;
  key: string;
  meta: Record<string, string>;
  env: Record<string, string>;
  /** Only their names. The values are the worker's, and a handler reads them with `ctx.secret`. */
  secrets: string | readonly string[];
  workdir: string;
  /** Paths and globs in the working folder, which are sent at submit, and trees that have been sent. */
  files: string | readonly (string | Tree)[];
  keep: string | readonly string[];
  cache: boolean | "refresh";
  /** Is submitted once this has failed for good. */
  on_failure: OnFailure;
  /** How long it is kept once it is final, in place of the server's `--retain`. In a job, set it on the job. */
  retain: Duration;
}>;

/** A task to submit. It has exactly one of `kind`, `run` and `receive`. */
export type TaskSpec = TaskOptions &
  Optional<{
    kind: string;
    input: unknown;
    run: string | readonly string[];
    shell: string;
    if: string;
    receive: string;
  }>;

/** How many items may fail: a number, a share like "5%", or `true` for all. */
export type Allowance = number | `${number}%` | boolean;

export type JobEntry = TaskSpec &
  Optional<{
    needs: string | readonly string[];
    when: "succeeded" | "always";
    each:
      | readonly unknown[]
      | { from: string }
      | { with: string }
      | { matrix: Record<string, readonly string[]> };
    parallel: number;
    may_fail: Allowance;
  }>;

export type JobOptions = Optional<{
  tenant: string;
  key: string;
  meta: Record<string, string>;
  env: Record<string, string>;
  /** Defaults by name, with `null` for a required one. A handler finds the values in `ctx.task.env`. */
  params: Record<string, string | null>;
  serial: string;
  overlap: "queue" | "replace" | "skip";
  stop_on_failure: boolean;
  deadline: Duration;
  defaults: TaskSpec;
  /** Is submitted, outside the job, once that has failed. */
  on_failure: OnFailure;
  retain: Duration;
}>;

/** A job to submit, as a job file has it. */
export type JobSpec = JobOptions &
  Optional<{ name: string; commit: TaskSpec; cleanup: TaskSpec }> & { tasks: Record<string, JobEntry> };

export type ScheduleOptions = ({ cron: string } | { every: Duration } | { at: Date | string }) &
  Optional<{
    timezone: string;
    overlap: "skip" | "queue" | "allow" | "replace";
    missed: "latest" | "skip" | "all";
    /** This and `retain` are those of each run, unless its task or job has its own. */
    on_failure: OnFailure;
    retain: Duration;
  }>;

export type ScheduleSpec = ScheduleOptions & ({ task: TaskSpec } | { job: JobSpec });

export interface Failure {
  /** These are the usual ones. There are more, as for work that is lost or stopped, and a handler's own. */
  code: Open<
    | "handler_error"
    | "bad_input"
    | "bad_output"
    | "exit_status"
    | "signal"
    | "spawn_failed"
    | "timed_out"
    | "idle_timeout"
    | "out_of_memory"
  >;
  message: string;
}

export interface AttemptInfo {
  number: number;
  worker: string;
  outcome: Open<
    "succeeded" | "failed" | "timed_out" | "lost" | "released" | "cancelled" | "superseded"
  > | null;
  lease: string | null;
  exit_code: number | null;
  error: Failure | null;
  started_at: string;
  ended_at: string | null;
  /** What all the processes of a command have used, with the memory in bytes. A handler in a host has none. */
  usage?: { cpu_ms: number; peak_memory: number };
}

export interface TaskInfo extends Omit<TaskSpec, "name" | "at" | "on_failure"> {
  id: string;
  state: TaskState;
  name: string | null;
  job: string | null;
  parent?: string;
  has_children?: boolean;
  schedule?: string;
  scheduled_at?: string;
  at?: string;
  on_failure?: TaskSpec;
  item?: unknown;
  item_preview?: string;
  output?: unknown;
  error: Failure | null;
  attempts: AttemptInfo[];
  submitted_at: string;
  not_before?: string;
  waits_for?: { until?: string; topics?: string[]; children?: number };
  suspensions?: number;
  progress?: { fraction: number; text: string };
  kept?: Tree & { entries: number; bytes: number };
  cached?: boolean;
  cache_note?: string;
  trace_id?: string;
  deadline_at?: string;
  finished_at: string | null;
  duplicate?: boolean;
}

export interface JobInfo {
  id: string;
  name: string | null;
  state: JobState;
  counts: Counts;
  tenant: string;
  key?: string;
  meta?: Record<string, string>;
  params?: Record<string, string>;
  serial?: string;
  schedule?: string;
  scheduled_at?: string;
  submitted_at: string;
  finished_at: string | null;
  deadline_at?: string;
  error?: Failure | null;
  trace_id?: string;
  duplicate?: boolean;
}

export interface JobStep {
  name: string;
  state: TaskState;
  fans_out: boolean;
  queue: string;
  counts: Counts;
}

export interface Why {
  reason: Open<
    | "final"
    | "stopping"
    | "reconnecting"
    | "running"
    | "recovering"
    | "needs"
    | "delayed"
    | "backoff"
    | "serial"
    | "paused"
    | "limit"
    | "no_worker"
    | "no_capacity"
    | "no_room"
    | "sleeping"
    | "receiving"
    | "children"
    | "parallel"
    | "cache"
    | "other_worker"
    | "resting"
  >;
  message: string;
}

export interface Saved {
  name: string;
  kind: Open<"step" | "value" | "sleep" | "receiving" | "message" | "timeout" | "child">;
  number: number;
  value?: unknown;
  bytes: number;
  until?: string;
  topic?: string;
  child?: string;
  /** The tree of a checkpoint of files. */
  files?: string;
  attempt: number;
  started_at: string;
  saved_at: string;
}

export interface Message {
  number: number;
  topic: string;
  value?: unknown;
  bytes: number;
  sent_at: string;
}

export interface Sent {
  task: string;
  number: number;
}

export interface TaskEvent {
  cursor: number;
  attempt: number;
  at: string;
  value: unknown;
}

export type EventType = Open<
  | `task.${"succeeded" | "failed" | "cancelled" | "skipped" | "retried"}`
  | `attempt.${"failed" | "lost"}`
  | `job.${"succeeded" | "failed" | "cancelled" | "retried"}`
  | `schedule.${"missed" | "stuck"}`
  | "worker.died"
>;

/** Something that has happened to a task, a job, a schedule or a worker. */
export interface FeedEvent {
  cursor: number;
  type: EventType;
  at: string;
  tenant: string | null;
  /** The id of the task, the job or the worker, or the name of the schedule. */
  id: string;
  name: string | null;
  error: Failure | null;
  job?: string;
  schedule?: string;
  attempt?: number;
  worker?: string;
}

export type HookOptions = Optional<{
  /** Types of events, or families such as `"job.*"`. By default, what needs a person. */
  on: EventType | readonly EventType[];
  /** Only the events of this tenant. */
  tenant: string;
  /** The URL at which people reach the dashboard, for links. */
  dashboard: string;
}>;

export interface HookInfo {
  name: string;
  url: string;
  on: EventType[];
  tenant: string | null;
  dashboard: string | null;
  created_at: string;
  backlog: number;
  delivered_at: string | null;
  last_error: string | null;
  expired: number;
}

/** What an action on all that a filter finds has come to, or would. */
export interface Acted {
  count: number;
  /** How many it has found and had to leave as they are. */
  left: number;
  /** Why it has left the first of those. */
  reason: string | null;
  /** The `cursor` at which it began, if it has found any. */
  start: string | null;
}

export interface LogChunk {
  attempt: number;
  text: string;
}

export interface ScheduleEvent {
  at: string;
  until?: string;
  count: number;
  outcome: Open<"queued" | "running" | "succeeded" | "failed" | "cancelled" | "skipped" | "missed">;
  task?: string;
  job?: string;
  reason?: string;
}

export interface Backfill {
  from: string;
  to: string;
  parallel: number;
  left: number;
  running: number;
  succeeded: number;
  failed: number;
  failures?: ScheduleEvent[];
  stopped?: boolean;
  problem?: string;
}

export interface ScheduleInfo {
  name: string;
  tenant: string;
  cron?: string;
  every?: string;
  at?: string;
  timezone: string;
  overlap: Open<"skip" | "queue" | "allow" | "replace">;
  missed: Open<"latest" | "skip" | "all">;
  paused: boolean;
  next: string | null;
  last: ScheduleEvent | null;
  succeeded_at?: string;
  /** Why its run waits, if no connected worker could take that. */
  stuck?: string;
  running: number;
  queued: number;
  counts: { started: number; skipped: number; missed: number };
  problem?: string;
  backfill?: Backfill;
  upcoming?: string[];
  warnings?: string[];
  history?: ScheduleEvent[];
  task?: TaskSpec;
  job?: JobSpec;
}

export type SchedulesChanged = Record<"added" | "updated" | "unchanged" | "removed", string[]>;

export interface WorkerInfo {
  id: string;
  name: string;
  state: Open<"connected" | "draining" | "silent" | "reconnecting">;
  slots: number;
  running: number;
  queues: string[];
  kinds: string[];
  commands: boolean;
  labels: Record<string, string>;
  resources: Record<string, number | string>;
  devices: Record<string, string[]>;
  abilities?: string[];
  tenant?: string;
  problem?: string;
  version?: string;
  secrets?: string[];
  drained?: boolean;
  resting_until?: string;
  /** Is there if it is no longer expected back. `lost` counts its attempts, and `lost_tasks` names the first 20. */
  gone?: { at: string; cause: string; lost: number; lost_tasks: string[] };
}

export interface ServerInfo {
  url: string;
  role: Open<"active" | "standby">;
  epoch: number;
}

export interface QueueInfo {
  name: string;
  paused: boolean;
  counts: Counts;
  startable: number;
}

export interface QueueDemand {
  /** How many tasks a new worker could start now. */
  startable: number;
  running: number;
  /** The sum of those two. */
  slots: number;
}

export interface LimitInfo {
  name: string;
  concurrency: number | null;
  rate: string | null;
  running: number;
  pattern?: string;
  problem?: string;
}

export type Role = Open<"admin" | "submit" | "read" | "worker">;

export interface TokenInfo {
  name: string;
  role: Role;
  tenant: string | null;
  created_at: string;
}
