//! Reads what users write: request bodies, job files and batches.

mod batch;
#[cfg(feature = "schedules")]
mod crontab;
mod field;
mod items;
mod job_file;
mod job_parts;
mod json;
mod spec;
mod text;
mod yaml;

pub use batch::{read_batch, read_batch_with};
#[cfg(feature = "schedules")]
pub use crontab::{Crontab, CrontabEntry, read_crontab, read_crontab_with};
pub(crate) use field::{names_or_null, schedules_by_name};
pub use items::read_items;
pub use job_file::{place_in_job_file, read_job_file, read_job_file_with};
pub use job_parts::NewParams;
pub use json::{read_json, read_task, read_tasks};
pub use text::decode_text;

use crate::Refusal;
use crate::mistake::{Mistake, printable};

/// A mistake in a job file or a batch. It displays as `file:line:column: cause`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}:{line}{}: {refusal}", printable(path), column.map(|column| format!(":{column}")).unwrap_or_default())]
#[non_exhaustive]
pub struct FileError {
    /// The file, as the caller named it.
    pub path: String,
    /// The line, from 1. A mistake of the whole file is on line 1.
    pub line: usize,
    /// The column, in characters from 1, where it is known.
    pub column: Option<usize>,
    /// The field and the cause.
    pub refusal: Refusal,
}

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

impl Located {
    fn in_file(self, path: &str) -> FileError {
        FileError {
            path: path.into(),
            line: self.position.map_or(1, |position| position.line),
            column: self.position.map(|position| position.column),
            refusal: self.mistake.into(),
        }
    }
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
