//! Reads what users write: request bodies, job files and batches.

mod field;
mod json;
mod spec;
mod text;

pub use json::{read_json, read_task, read_tasks};

use crate::mistake::Mistake;

/// A place in a text. Both count from 1, and the column counts characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Position {
    line: usize,
    column: usize,
}

impl Position {
    /// The place of the character that follows `before`.
    fn after(before: &str) -> Self {
        let last_line = before.rsplit('\n').next().unwrap_or_default();
        Self { line: before.matches('\n').count() + 1, column: last_line.chars().count() + 1 }
    }
}

/// A mistake, with its place in the text where that is known.
#[derive(Debug)]
struct Located {
    mistake: Mistake,
    position: Option<Position>,
}

impl Mistake {
    fn at(self, position: Position) -> Located {
        Located { mistake: self, position: Some(position) }
    }
}

impl From<Mistake> for Located {
    fn from(mistake: Mistake) -> Self {
        Self { mistake, position: None }
    }
}
