//! How a process of an attempt asks its worker for the verbs by which a task keeps its progress.
//!
//! A frame is a length, as four bytes with the highest first, and then that many bytes of JSON. The caller sends
//! requests, and the worker answers each once, in any order:
//!
//! ```text
//! > {"version": 1, "id": 1, "attempt": "9f0c...", "verb": {"step": {"name": "plan"}}}
//! < {"id": 1, "reply": "run"}
//! > {"version": 1, "id": 2, "attempt": "9f0c...", "verb": {"finish": {"step": 1, "value": [1, 2]}}}
//! < {"id": 2, "reply": "done"}
//! ```
//!
//! Each request names its attempt by a secret, so one connection can serve many attempts and many verbs at once.
//! To close it withdraws its requests and abandons its steps.
//!
//! A verb that cannot go on because its attempt is being stopped gets no answer while the attempt lives. Code that
//! pays no heed to errors would otherwise run on, past a wait that is not over or a step that has not run.

mod address;
mod caller;

use std::collections::BTreeMap;

use leasehold_client::{Digest, JobId, Json, Refusal, TaskId};
use serde::{Deserialize, Serialize};

pub(crate) use self::address::Address;
pub use self::caller::{CallError, Caller};

/// The variable that holds the worker's socket and the attempt's secret, with a `#` between them.
pub const CONTEXT_VARIABLE: &str = "LEASEHOLD_CONTEXT";
/// The variable that holds a step's name, for the step's own command.
pub const STEP_VARIABLE: &str = "LEASEHOLD_STEP";

/// It changes only when a verb that exists changes its meaning. A worker refuses a verb that it does not know.
pub(crate) const VERSION: u32 = 1;
/// Leaves room for the largest child, and for a join of all the children that a task may have.
pub(crate) const REQUEST_BYTES: usize = 16 << 20;

/// The worker reads the verb apart from the rest, so that it can answer one that it does not understand.
#[derive(Serialize, Deserialize)]
pub(crate) struct Request<V> {
    pub version: u32,
    pub id: u64,
    pub attempt: String,
    pub verb: V,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Response {
    pub id: u64,
    pub reply: Reply,
}

/// What an attempt asks. Each gets [`Reply::Done`] unless it names other replies, and any can be refused.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(missing_docs, reason = "the fields are the arguments of the verbs in the manual")]
pub enum Verb {
    /// Gets the saved `Value`, or `Run`, which `Finish` or `Abandon` must follow. `inner` says that the step is a
    /// part of another.
    Step {
        name: String,
        #[serde(default)]
        inner: bool,
    },
    /// Saves the result of the step that the request with the id `step` began.
    Finish { step: u64, value: Json },
    /// Ends such a step without a result, which frees its name.
    Abandon { step: u64 },
    /// Saves a value in place of the one that has its name.
    Save { name: String, value: Json },
    /// Gets a `Value` or `Nothing`.
    Load { name: String },
    /// As `Save`, with copies of what these paths and globs name. `here` is the caller's working folder.
    SaveFiles {
        name: String,
        value: Json,
        files: Vec<String>,
        #[serde(default)]
        here: String,
    },
    /// As `Load`, and it puts back the files that were saved with the value.
    LoadFiles {
        name: String,
        #[serde(default)]
        here: String,
    },
    /// Waits until this long after the first attempt came here.
    Sleep { name: String, duration_ms: u64 },
    /// Gets a `Message`, or `Nothing` if the time is up.
    Receive {
        name: String,
        #[serde(default)]
        topics: Vec<String>,
        timeout_ms: Option<u64>,
    },
    /// Gets a `Child`.
    Spawn {
        name: String,
        task: Json,
        #[serde(default)]
        here: String,
    },
    /// Gets `Outputs`.
    Join { children: Vec<TaskId> },
    /// Says how far the attempt has come.
    Progress {
        fraction: f64,
        #[serde(default)]
        text: String,
    },
    /// Adds an event.
    Emit { value: Json },
    /// Waits until a server has all that was saved and emitted.
    Sync,
    /// Ends the attempt, and so gets no answer while that lives.
    RetryAfter {
        duration_ms: u64,
        #[serde(default)]
        message: String,
    },
    /// Gets `Task`.
    Task,
}

/// The answer to a [`Verb`].
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    /// It is done.
    Done,
    /// The step has no result yet, and is to be run.
    Run,
    /// What is saved under the name.
    Value(Json),
    /// There is no value, or no message came in time.
    Nothing,
    /// The message that was taken.
    Message(Received),
    /// The child that has the name.
    Child(TaskId),
    /// The outputs of the children, in the order of the request.
    Outputs(Vec<Json>),
    /// The attempt's task.
    Task(Box<Description>),
    /// Why it was not done.
    Refused(Refusal),
}

/// A message that a `receive` has taken.
#[derive(Debug, Serialize, Deserialize)]
pub struct Received {
    /// Which of the topics it has.
    pub topic: String,
    /// What it says.
    pub value: Json,
}

/// What an attempt may know of its task, apart from its input.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Description {
    /// Its id.
    pub id: TaskId,
    /// The number of this attempt.
    pub attempt: u32,
    /// Whether a failure of this attempt fails the task.
    pub last_try: bool,
    /// Its label.
    pub name: Option<String>,
    /// Its key.
    pub key: Option<String>,
    /// Its queue.
    pub queue: String,
    /// Its job.
    pub job: Option<JobId>,
    /// The schedule that started it or its job.
    pub schedule: Option<String>,
    /// The task that spawned it.
    pub parent: Option<TaskId>,
    /// The folder that it names.
    pub workdir: Option<String>,
    /// The attempt's fresh folder, if it has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub files: Option<String>,
    /// The trees of its own `files`, which it can give to a child.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub trees: Vec<Digest>,
    /// The user's own strings.
    pub meta: BTreeMap<String, String>,
    /// The W3C trace context of this attempt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub traceparent: Option<String>,
}
