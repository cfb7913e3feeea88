//! The refusals that any operation may meet.

use leasehold_model::{Refusal, code};
use leasehold_store::StoreError;

pub(crate) fn invalid(message: impl Into<String>) -> Refusal {
    Refusal::new(code::INVALID, message)
}

pub(crate) fn from_store(error: StoreError) -> Refusal {
    match error {
        StoreError::Unreadable(message) => Refusal::new(code::UNREADABLE, message),
        error => Refusal::new(code::UNAVAILABLE, format!("the store is unavailable: {error}")),
    }
}

/// For a request that this server will not see to its end.
pub fn shutting_down() -> Refusal {
    Refusal::new(code::UNAVAILABLE, "the server is shutting down")
}
