//! Acting on all that a filter finds.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::state::words;

words! {
    /// What to do with the tasks or the jobs that a filter finds.
    Action {
        /// Cancels those that are unfinished.
        Cancel = "cancel",
        /// Runs again those that have failed or were cancelled.
        Retry = "retry",
        /// Erases those that are final.
        Delete = "delete",
    }
}

/// What one piece of an action has come to, or would.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Acted {
    /// How many it has acted on.
    pub count: u64,
    /// How many it has found and had to leave as they are.
    pub left: u64,
    /// Why it has left the first of those.
    pub reason: Option<String>,
    /// The cursor at which this piece begins, if it has found any. An action that starts there leaves newer work alone.
    pub start: Option<String>,
    /// The cursor of the next piece, if there may be one.
    pub next: Option<String>,
}

impl Acted {
    /// Adds the piece that follows.
    #[doc(hidden)]
    pub fn add(&mut self, piece: Self) {
        (self.count, self.left, self.next) = (self.count + piece.count, self.left + piece.left, piece.next);
        self.reason = self.reason.take().or(piece.reason);
        self.start = self.start.take().or(piece.start);
    }
}
