//! Why a call did not succeed.

use leasehold_model::Refusal;

/// Why a call did not succeed. A task that fails is not an error of the call that waits for it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting or an argument is wrong, and nothing was sent.
    #[error("{0}")]
    Invalid(String),
    /// A server answered that it did not carry out the request.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// No active server answered in time. A request that was sent may have been carried out.
    #[error("no server reached: {0}")]
    Unreachable(String),
    /// The answer was not one that a Leasehold server gives.
    #[error("unexpected answer: {0}")]
    Protocol(String),
    /// A file could not be written on this machine.
    #[error("{0}")]
    Disk(String),
}

impl Error {
    /// The [`code`](crate::code) of a refusal.
    pub fn code(&self) -> Option<&str> {
        match self {
            Self::Refused(refusal) => Some(&refusal.code),
            _ => None,
        }
    }
}

/// The innermost cause, which is the one that says something to a user.
pub(crate) fn root_cause(mut error: &(dyn std::error::Error + 'static)) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}
