//! Why a worker could not start or go on, and why a handler failed.

use std::error::Error;
use std::fmt::{self, Write as _};
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use leasehold_model::{Failure, Refusal, code};
use leasehold_wire::Ending;

use super::verbs::postponed;

/// Why a worker could not start, or could not go on. Being unable to reach a server is neither.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum WorkerError {
    /// The builder was given settings that make no sense.
    #[error("{0}")]
    Invalid(String),
    /// A live worker has this folder.
    #[error("another worker is using the folder {}: give each worker a folder of its own", .0.display())]
    FolderInUse(PathBuf),
    /// The folder could not be read or written.
    #[error("cannot use {} as the worker's folder: {cause}", .path.display())]
    #[non_exhaustive]
    Folder {
        /// The folder.
        path: PathBuf,
        /// What went wrong.
        cause: io::Error,
    },
    /// The server will not have this worker as it is.
    #[error("the server refused this worker: {0}")]
    Refused(Refusal),
    /// Another process keeps connecting under this worker's id.
    #[error(
        "another worker is connected under this worker's id, so their folder was probably copied or restored \
         from a backup: start this one with an empty folder"
    )]
    Duplicate,
    /// The system refused a thread or a signal handler.
    #[error("cannot run the worker: {0}")]
    System(io::Error),
}

/// Why a handler failed. `?` makes one from any error, and `.into()` from a string.
///
/// The task is run again if it has `retries` left, unless the error is [permanent](Self::permanent).
pub struct HandlerError {
    failure: Failure,
    retry: Retry,
}

enum Retry {
    Never,
    IfAnyAreLeft,
    After(Duration),
}

impl HandlerError {
    /// A failure that another attempt would only repeat. The task fails at once, whatever its `retries`.
    ///
    /// ```
    /// # use leasehold_client::HandlerError;
    /// fn port(text: &str) -> Result<u16, HandlerError> {
    ///     text.parse().map_err(HandlerError::permanent)
    /// }
    /// assert_eq!(port("http").unwrap_err().to_string(), "invalid digit found in string");
    /// ```
    pub fn permanent(error: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self { retry: Retry::Never, ..Self::from(error) }
    }

    /// Ends the attempt, and has the task tried again after this long. It spends none of the task's `retries`, so give
    /// the task a `deadline` if this could go on for ever.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use leasehold_client::HandlerError;
    /// fn check(status: u16, seconds: u64) -> Result<(), HandlerError> {
    ///     match status {
    ///         429 => Err(HandlerError::retry_after(Duration::from_secs(seconds), "the model is busy")),
    ///         _ => Ok(()),
    ///     }
    /// }
    /// assert_eq!(check(429, 30).unwrap_err().code(), "retry_after");
    /// ```
    pub fn retry_after(after: Duration, reason: impl fmt::Display) -> Self {
        Self { failure: Failure::new(code::RETRY_AFTER, reason.to_string()), retry: Retry::After(after) }
    }

    /// One of [`code`], such as `child_failed` from a [join](crate::Context::join). That of the handler's own errors
    /// is `handler_error`.
    pub fn code(&self) -> &str {
        &self.failure.code
    }

    /// A verb's refusal. Another attempt would make the same mistake, pass the same limit or join the same child.
    pub(super) fn refused(Refusal { code, message, .. }: Refusal) -> Self {
        let lasting = [
            code::INVALID,
            code::CONFLICT,
            code::TOO_LARGE,
            code::FORBIDDEN,
            code::NOT_FOUND,
            code::CHILD_FAILED,
        ];
        let retry = if lasting.contains(&code.as_str()) { Retry::Never } else { Retry::IfAnyAreLeft };
        Self { failure: Failure::new(code, message), retry }
    }

    pub(super) fn final_with(code: &str, message: String) -> Self {
        Self { failure: Failure::new(code, message), retry: Retry::Never }
    }

    pub(super) fn into_ending(self) -> Ending {
        match self.retry {
            Retry::After(after) => postponed(after, &self.failure.message),
            retry => Ending::Failed {
                error: self.failure,
                exit_code: None,
                retry: matches!(retry, Retry::IfAnyAreLeft),
            },
        }
    }
}

impl<E: Into<Box<dyn Error + Send + Sync>>> From<E> for HandlerError {
    fn from(error: E) -> Self {
        let error = error.into();
        Self { failure: Failure::new(code::HANDLER_ERROR, with_causes(&*error)), retry: Retry::IfAnyAreLeft }
    }
}

impl fmt::Display for HandlerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.failure.message)
    }
}

impl fmt::Debug for HandlerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.failure.code, self.failure.message)
    }
}

/// An error's message, followed by those of its causes that it does not already hold.
pub(super) fn with_causes(error: &dyn Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |&cause| cause.source()) {
        let cause = cause.to_string();
        if !text.contains(&cause) {
            let _ = write!(text, ": {cause}");
        }
    }
    text
}
