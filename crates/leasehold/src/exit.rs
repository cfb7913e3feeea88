//! How a command ends: its message and its exit status.

use std::fmt::Display;
use std::process::ExitCode;

use console::style;
use leasehold_client::Error;

use crate::terminal::{note, text};

/// The end of a command. `Ok` carries a status too, for work that ran and failed.
pub type Exit = Result<ExitCode, Failure>;

/// Why a command could not do what it was asked.
#[derive(Clone, Debug)]
pub enum Failure {
    /// The work failed or the request was refused: status 1.
    Failed(String),
    /// Bad usage or a bad file: status 2.
    Usage(String),
    /// No server was reached: status 3.
    NoServer(String),
    /// `ctx` could not do its verb: status 125, which a script can tell from an answer and from a step's own.
    Context(String),
    /// The user would not wait: the status by which shells know the signal.
    Interrupted(ExitCode),
}

impl Failure {
    pub fn failed(message: impl Display) -> Self {
        Self::Failed(message.to_string())
    }

    pub fn usage(message: impl Display) -> Self {
        Self::Usage(message.to_string())
    }

    /// Prints the message and gives the status.
    pub fn report(self) -> ExitCode {
        let (status, message) = match self {
            Self::Failed(message) => (1, message),
            Self::Usage(message) => (2, message),
            Self::NoServer(message) => (3, message),
            Self::Context(message) => (125, message),
            Self::Interrupted(status) => return status,
        };
        if crate::logging::is_json() {
            tracing::error!("{message}");
            return ExitCode::from(status);
        }
        note(format_args!(
            "{} {}",
            style("error:").for_stderr().red().bold(),
            text::safe_lines(&message, "")
        ));
        ExitCode::from(status)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Invalid(_) => Self::usage(error),
            // A server is there, and the cause has its own remedy.
            Error::Unreachable(ref cause) if cause.contains(" TLS") => Self::NoServer(error.to_string()),
            Error::Unreachable(_) | Error::Protocol(_) => Self::NoServer(format!(
                "{error}\nStart one with `leasehold server`, or name one with --server. If one runs there, check its \
                 log, its path prefix and any proxy between."
            )),
            _ => Self::failed(error),
        }
    }
}
