//! The bounds on what a client or a worker may send.

const MIB: usize = 1 << 20;

/// Bytes in a task's input, and in its output.
pub const VALUE_BYTES: usize = MIB;
/// Bytes in the outputs of all that one task needs.
pub const NEEDS_BYTES: usize = 32 * MIB;
/// Bytes in a request or a job file.
pub const REQUEST_BYTES: usize = 32 * MIB;
/// Bytes in a job's tasks once `defaults`, `env` and `each` have been applied to every one.
pub const EXPANDED_JOB_BYTES: usize = 256 * MIB;
/// Levels of nesting in a request or a job file.
pub const NESTING: usize = 64;
/// Tasks in a batch.
pub const BATCH_TASKS: usize = 10_000;
/// Tasks in a job, after `each`.
pub const JOB_TASKS: usize = 100_000;
/// Entries of a job in one chain of `each: {with: ...}`.
pub const CHAIN_STEPS: usize = 100;
/// Parameters of a job.
pub const PARAMS: usize = 64;
/// Bytes in their names and values together.
pub const PARAMS_BYTES: usize = 16 << 10;
/// Instants of one backfill.
pub const BACKFILL_INSTANTS: u64 = 100_000;
/// Bytes in a name or a key.
pub const NAME_BYTES: usize = 255;
/// Entries in `meta`, `labels`, `resources` or `limits`.
pub const MAP_ENTRIES: usize = 32;
/// Bytes kept of the start of an attempt's log, and again of its end, unless a server is told otherwise.
pub const LOG_HALF_BYTES: u64 = 8 * MIB as u64;
/// Bytes kept of an error's message.
pub const MESSAGE_BYTES: usize = 4096;
/// Bytes in one value of `meta`.
pub const META_VALUE_BYTES: usize = 64 << 10;
/// Tokens of one store.
pub const API_TOKENS: usize = 100_000;
/// Slots of one worker.
pub const SLOTS: u32 = 100_000;
/// Entries in a worker's queues, kinds, labels or resources, and units of one device.
pub const OFFER_ENTRIES: usize = 1024;
/// Schedules of all tenants. The active server keeps them all in memory.
pub const SCHEDULES: usize = 250_000;
/// Schedules that one request changes, and so commands in a crontab.
pub const BATCH_SCHEDULES: usize = 10_000;
/// Runs of one schedule that are going, and again its instants that wait for their turn.
pub const SCHEDULE_RUNS: usize = 1000;
/// Limits that have their rate from a pattern, and whose recent starts are remembered.
pub const RATED_NAMES: usize = 250_000;
/// The least that a schedule's `every` can be.
pub const SHORTEST_INTERVAL: std::time::Duration = std::time::Duration::from_millis(100);
/// Names that one task has saved, by any verb.
pub const SAVED_NAMES: u32 = 200_000;
/// Bytes in all that one task has saved.
pub const SAVED_BYTES: u64 = 512 * MIB as u64;
/// Messages that one task has not yet received.
pub const MAILBOX_MESSAGES: u32 = 100_000;
/// Bytes in those messages.
pub const MAILBOX_BYTES: u64 = 256 * MIB as u64;
/// Topics that one task waits for at once.
pub const WAIT_TOPICS: usize = 256;
/// Children of one task.
pub const CHILDREN: u32 = 100_000;
/// Ancestors of one task.
pub const CHILD_DEPTH: u32 = 100;
/// Bytes in one event.
pub const EVENT_BYTES: usize = 16 << 10;
/// Events of one task.
pub const TASK_EVENTS: u64 = 1_000_000;
/// Bytes in those events.
pub const TASK_EVENT_BYTES: u64 = 256 * MIB as u64;
/// Entries in a task's `files`, and in its `keep`.
pub const FILE_PATTERNS: usize = 1024;
/// Bytes in the path of one of a task's files.
pub const PATH_BYTES: usize = 4096;
/// Bytes in a blob. This is a part of the format of trees.
pub const BLOB_BYTES: usize = 4 * MIB;
/// Bytes in one file. The hashes of its blobs fit in one blob.
pub const FILE_BYTES: u64 = 200 << 30;
/// Files, links and empty folders in one tree, and in all that a task is given.
pub const TREE_ENTRIES: u64 = 500_000;
/// Bytes in those files.
pub const TREE_BYTES: u64 = 1 << 40;
/// Trees that one request asks about.
pub const TREES_PER_REQUEST: usize = 1000;
/// Bytes in an `on_failure` task, which the scheduler keeps in memory.
pub const ON_FAILURE_BYTES: usize = 16 << 10;
/// Hooks of one store.
pub const HOOKS: usize = 100;
