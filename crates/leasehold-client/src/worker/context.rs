//! What a handler knows of its attempt.

use std::collections::BTreeMap;
use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::{Arc, OnceLock};

use leasehold_model::{DEFAULT_NAME, JobId, Json, TaskId, TaskState, Timestamp, code};
use serde::de::DeserializeOwned;

use super::error::HandlerError;
use super::executor::Execution;

/// The attempt that a handler is running. Clones are cheap, and all stand for the same attempt.
#[derive(Clone)]
pub struct Context(Arc<Attempt>);

// Programs may rely on these. The worker catches a handler's panic itself, and goes on with all that a context shares.
impl UnwindSafe for Context {}
impl RefUnwindSafe for Context {}

struct Attempt {
    execution: Execution,
    needs: OnceLock<BTreeMap<String, Json>>,
}

impl Context {
    pub(super) fn new(execution: Execution) -> Self {
        Self(Arc::new(Attempt { execution, needs: OnceLock::new() }))
    }

    pub(super) fn execution(&self) -> &Execution {
        &self.0.execution
    }

    /// What the handler is called with: the task's input, or in a job what that input refers to.
    pub(super) fn argument<I: DeserializeOwned>(
        input: Result<Option<Json>, String>,
    ) -> Result<I, HandlerError> {
        parse(input.map_err(bad_input)?.as_ref(), "the input")
    }

    /// The task.
    pub fn task_id(&self) -> TaskId {
        self.execution().assignment.terms.token.task
    }

    /// The number of this attempt, from 1. It only grows, so a system that the handler writes to can use
    /// it to refuse an attempt that has been replaced.
    pub fn attempt(&self) -> u32 {
        self.execution().assignment.terms.token.attempt
    }

    /// Whether a failure of this attempt fails the task, since it has no `retries` left.
    pub fn is_last_try(&self) -> bool {
        self.execution().assignment.situation.is_last_try
    }

    /// The task's label.
    pub fn name(&self) -> Option<&str> {
        self.execution().assignment.about.name.as_deref()
    }

    /// The `key` that the task was submitted with.
    pub fn key(&self) -> Option<&str> {
        self.execution().assignment.about.key.as_deref()
    }

    /// The task's queue.
    pub fn queue(&self) -> &str {
        self.execution().assignment.about.queue.as_deref().unwrap_or(DEFAULT_NAME)
    }

    /// The value of one of the task's `secrets`, from the worker's [folder](super::WorkerBuilder::secrets). It is hidden in
    /// the attempt's log and in its error, but not in what it saves or returns.
    pub fn secret(&self, name: &str) -> Option<&str> {
        self.execution().secrets.get(name).map(String::as_str)
    }

    /// The submitter's own strings.
    pub fn meta(&self) -> &BTreeMap<String, String> {
        &self.execution().assignment.about.meta
    }

    /// The W3C trace context of this attempt, if its task is in a trace. Make it the parent of the handler's own spans.
    pub fn traceparent(&self) -> Option<&str> {
        self.execution().assignment.about.traceparent.as_deref()
    }

    /// The task's `env`, with its job's parameters. None of these is set in this process.
    pub fn env(&self) -> &BTreeMap<String, String> {
        &self.execution().assignment.env
    }

    /// The name of the schedule that started the task or its job.
    pub fn schedule(&self) -> Option<&str> {
        self.execution().assignment.about.schedule.as_deref()
    }

    /// The task that [spawned](Self::spawn) this one.
    pub fn parent(&self) -> Option<TaskId> {
        self.execution().assignment.about.parent
    }

    /// The job that the task is a part of.
    pub fn job(&self) -> Option<JobId> {
        self.execution().assignment.job
    }

    /// The task's tenant.
    pub fn tenant(&self) -> &str {
        &self.execution().assignment.tenant
    }

    /// The instant of the schedule that started the task.
    pub fn scheduled_at(&self) -> Option<Timestamp> {
        self.execution().assignment.scheduled_at
    }

    /// The name of the worker.
    pub fn worker_name(&self) -> &str {
        &self.execution().worker_name
    }

    /// The attempt's fresh folder, if its task has, keeps or inherits files. The process does not run in it. What `keep`
    /// names is stored from there, and the folder is removed when the attempt ends.
    pub fn files(&self) -> Option<&std::path::Path> {
        self.execution().context.folder()
    }

    /// The units of a device, such as `gpu`, that this attempt has to itself.
    pub fn devices(&self, name: &str) -> &[String] {
        self.execution().assignment.devices.get(name).map_or(&[], Vec::as_slice)
    }

    /// The task's element of an `each`. If it is not a `T`, the error is permanent.
    pub fn item<T: DeserializeOwned>(&self) -> Result<T, HandlerError> {
        match &self.execution().assignment.item {
            None => parse(None, "item").map_err(|_| bad_input("the task has no item: give it `each`".into())),
            item => parse(item.as_ref(), "the item"),
        }
    }

    /// The output of a task that this one needs: a list, if that task has `each`. If there is no such need
    /// or its output is not a `T`, the error is permanent.
    pub fn need<T: DeserializeOwned>(&self, name: &str) -> Result<T, HandlerError> {
        let needs = self.0.needs.get_or_init(|| object(self.execution().assignment.needs.as_ref()));
        match needs.get(name) {
            Some(output) => parse(Some(output), format_args!("the output of {name:?}")),
            None => {
                let known: Vec<_> = needs.keys().collect();
                Err(bad_input(format!("the task has no need named {name:?}: its needs are {known:?}")))
            }
        }
    }

    /// How each of its needs ended, by name. Only a cleanup task and one with `when: always` are told.
    pub fn states(&self) -> BTreeMap<String, TaskState> {
        object(self.execution().assignment.states.as_ref())
    }

    /// Adds a line to the attempt's log. It never waits: the line is sent in the background.
    pub fn log(&self, line: impl fmt::Display) {
        self.execution().log.write(format!("{line}\n").as_bytes());
    }

    /// Waits until the attempt is asked to stop: the task was cancelled or timed out, its lease has passed
    /// on, or the worker is handing it back.
    ///
    /// The handler then has its task's `stop_grace`, by default 5 s, to tidy up before its future is dropped, and whatever it returns
    /// is ignored. A handler that has nothing to tidy can return at once, and so free its slot sooner.
    ///
    /// A handler that is suspended, or handed back at a save, is dropped at once.
    pub async fn stopped(&self) {
        self.execution().stop.cancelled().await;
    }

    /// Whether [`Self::stopped`] has fired, for code that cannot await.
    pub fn is_stopped(&self) -> bool {
        self.execution().stop.is_cancelled()
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context")
            .field("task_id", &self.task_id())
            .field("attempt", &self.attempt())
            .finish_non_exhaustive()
    }
}

/// Reads a value that came with the task. One that is missing reads as `null`.
fn parse<T: DeserializeOwned>(value: Option<&Json>, what: impl fmt::Display) -> Result<T, HandlerError> {
    serde_json::from_str(value.map_or("null", Json::as_str))
        .map_err(|error| bad_input(format!("{what} is not what the handler takes: {error}")))
}

fn bad_input(message: String) -> HandlerError {
    HandlerError::final_with(code::BAD_INPUT, message)
}

fn object<T: DeserializeOwned>(json: Option<&Json>) -> BTreeMap<String, T> {
    json.and_then(|json| json.parse().ok()).unwrap_or_default()
}
