//! Why an attempt did not succeed, and why a request was refused.

use serde::{Deserialize, Serialize};

use crate::limits::MESSAGE_BYTES;

/// The codes of failures and refusals. Later versions may add more.
pub mod code {
    /// Failure: the command exited with a status other than 0.
    pub const EXIT_STATUS: &str = "exit_status";
    /// Failure: the command was ended by a signal.
    pub const SIGNAL: &str = "signal";
    /// Failure: the command could not be started.
    pub const SPAWN_FAILED: &str = "spawn_failed";
    /// Failure: the handler returned an error.
    pub const HANDLER_ERROR: &str = "handler_error";
    /// Failure: the handler panicked.
    pub const PANIC: &str = "panic";
    /// Failure: the input is not of the type that the handler or `each` takes.
    pub const BAD_INPUT: &str = "bad_input";
    /// Failure: what the command left in its output file cannot be read as text.
    pub const BAD_OUTPUT: &str = "bad_output";
    /// Failure: the attempt outlasted its `timeout`.
    pub const TIMED_OUT: &str = "timed_out";
    /// Failure: the attempt printed, saved and reported nothing for its `idle_timeout`.
    pub const IDLE_TIMEOUT: &str = "idle_timeout";
    /// Failure: the command passed its `memory` on a worker with `--enforce-memory`.
    pub const OUT_OF_MEMORY: &str = "out_of_memory";
    /// Failure: the worker's keeper or its next incarnation reported its death.
    pub const WORKER_DIED: &str = "worker_died";
    /// Failure: the worker's connection closed and it did not return in time.
    pub const WORKER_DISCONNECTED: &str = "worker_disconnected";
    /// Failure: the worker could not start the attempt or see it through, by no fault of the task's.
    pub const WORKER_FAULT: &str = "worker_fault";
    /// Failure: the lease was not renewed in time.
    pub const LEASE_EXPIRED: &str = "lease_expired";
    /// Failure: the sweep found the attempt open, and no worker holding it.
    pub const ORPHANED: &str = "orphaned";
    /// Failure: the worker handed the task back.
    pub const RELEASED: &str = "released";
    /// Failure: the attempt ended so that its task could wait without a slot. It spends no retry.
    pub const SUSPENDED: &str = "suspended";
    /// Failure: the attempt asked to be tried again later. It spends no retry.
    pub const RETRY_AFTER: &str = "retry_after";
    /// Failure: the `deadline` of the task or of its job has passed.
    pub const DEADLINE: &str = "deadline";
    /// Failure: a later task or job with its `serial` value and `overlap: replace` took its place.
    pub const REPLACED: &str = "replaced";
    /// Failure: the task or job has `overlap: skip`, and another with its `serial` value was unfinished.
    pub const OVERLAP: &str = "overlap";
    /// Failure: a child that the task joined did not succeed.
    pub const CHILD_FAILED: &str = "child_failed";
    /// Failure: the task or its job was cancelled.
    pub const CANCELLED: &str = "cancelled";
    /// Failure: another attempt succeeded first.
    pub const SUPERSEDED: &str = "superseded";
    /// Failure: a task that this one needs did not succeed.
    pub const NEED_FAILED: &str = "need_failed";
    /// Failure: the task's item has failed earlier in its chain.
    pub const ITEM_FAILED: &str = "item_failed";
    /// Failure: the task's `if` has left it out. What needs it goes on.
    pub const CONDITION: &str = "condition";
    /// Failure: the job has `stop_on_failure`, and one of its tasks has failed.
    pub const STOPPED: &str = "stopped";
    /// Failure: two of a task's needs have kept one path with different contents.
    pub const FILES_CONFLICT: &str = "files_conflict";

    /// Failure or refusal: a file is not where it should be, or a server lacks some blobs of a tree.
    pub const FILES_MISSING: &str = "files_missing";
    /// Failure or refusal: a value is past one of the limits.
    pub const TOO_LARGE: &str = "too_large";
    /// Failure or refusal: the task asks for what its worker does not allow, or the caller may not do this.
    pub const FORBIDDEN: &str = "forbidden";
    /// Failure or refusal: a stored record cannot be read, and is set aside. Trying again does not help.
    pub const UNREADABLE: &str = "unreadable";

    /// Refusal: the request is malformed.
    pub const INVALID: &str = "invalid";
    /// Refusal: the request has no token, or one that is unknown or revoked.
    pub const UNAUTHENTICATED: &str = "unauthenticated";
    /// Refusal: there is no such task, job or route.
    pub const NOT_FOUND: &str = "not_found";
    /// Refusal: the request does not fit the present state.
    pub const CONFLICT: &str = "conflict";
    /// Refusal: some events after this cursor are no longer kept, or the feed never had it.
    pub const CURSOR_EXPIRED: &str = "cursor_expired";
    /// Refusal: the lease has passed on.
    pub const LEASE_LOST: &str = "lease_lost";
    /// Refusal: the body is not declared as JSON.
    pub const UNSUPPORTED_MEDIA_TYPE: &str = "unsupported_media_type";
    /// Refusal: the server has too much to do. Try again later.
    pub const OVERLOADED: &str = "overloaded";
    /// Refusal: the server has no room for more of this tenant's files.
    pub const NO_ROOM: &str = "no_room";
    /// Refusal: no server is active. Try again later.
    pub const UNAVAILABLE: &str = "unavailable";
}

/// Why an attempt or a task did not succeed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Failure {
    /// For programs: one of [`code`], or a worker's own.
    pub code: String,
    /// For people.
    pub message: String,
}

impl Failure {
    /// What stands for the middle of a message that was too long.
    #[doc(hidden)]
    pub const CUT: &str = " [...] ";

    /// A failure. A message longer than 4 KiB loses its middle.
    pub fn new(code: impl Into<String>, message: impl Into<String>) -> Self {
        Self {
            code: clip(code.into(), crate::limits::NAME_BYTES),
            message: clip(message.into(), MESSAGE_BYTES),
        }
    }

    /// What went wrong, in one line. A command's message ends with the end of its stderr, and a traceback
    /// with its error, so of those it is the last line that tells.
    #[doc(hidden)]
    pub fn headline(&self) -> String {
        /// What Rust and Node.js print after the error itself.
        const AFTERWORDS: [&str; 2] = ["note: run with `RUST_BACKTRACE", "Node.js v"];
        let is_telling = |line: &&str| !line.is_empty() && !AFTERWORDS.iter().any(|it| line.starts_with(it));
        let last_line =
            |text: &str| text.split(['\n', '\r']).map(str::trim).rfind(is_telling).map(String::from);
        let is_of_a_command = [code::EXIT_STATUS, code::SIGNAL].contains(&self.code.as_str());
        let telling = match self.message.split_once(": ") {
            _ if self.message.starts_with("Traceback") => last_line(&self.message),
            Some((status, stderr)) if is_of_a_command => {
                last_line(stderr).map(|line| format!("{status}: {line}"))
            }
            _ => None,
        };
        telling.unwrap_or_else(|| self.message.trim_start().lines().next().unwrap_or_default().into())
    }
}

fn clip(text: String, most: usize) -> String {
    if text.len() <= most {
        return text;
    }
    let half = (most - Failure::CUT.len()) / 2;
    let head = (0..=half).rfind(|&at| text.is_char_boundary(at)).unwrap_or(0);
    let tail = (text.len() - half..text.len()).find(|&at| text.is_char_boundary(at)).unwrap_or(text.len());
    [&text[..head], Failure::CUT, &text[tail..]].concat()
}

/// A server's answer to a request that it did not carry out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[error("{message}")]
#[non_exhaustive]
pub struct Refusal {
    /// For programs: one of [`code`].
    pub code: String,
    /// For people: the cause, and the remedy where there is one.
    pub message: String,
}

impl Refusal {
    /// For a task or a job that does not exist.
    #[doc(hidden)]
    pub fn no_such(what: &str, id: impl std::fmt::Display) -> Self {
        Self::new(
            code::NOT_FOUND,
            format!("there is no {what} {id}; it may be older than the history that is kept"),
        )
    }

    #[doc(hidden)]
    pub fn new(code: impl Into<String>, message: impl Into<String>) -> Self {
        Self { code: code.into(), message: clip(message.into(), MESSAGE_BYTES) }
    }
}
