//! Saying what is wrong once, however often it is met.

use std::collections::HashSet;

/// Past this many at once, further ones are not said.
const MOST: usize = 100;

/// The troubles that have been logged and have not passed.
#[derive(Default)]
pub struct Troubles(HashSet<String>);

impl Troubles {
    /// Logs the message, unless one with this name has been logged.
    pub fn report(&mut self, name: &str, message: impl std::fmt::Display) {
        if self.0.len() < MOST && self.0.insert(name.into()) {
            tracing::warn!("{message}");
        }
    }

    /// Logs the message if there were any.
    pub fn clear(&mut self, message: &str) {
        if !self.0.is_empty() {
            self.0.clear();
            tracing::info!("{message}");
        }
    }
}
