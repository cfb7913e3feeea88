//! Reads a batch file: one task on each line, in JSON.

use super::{FileError, Located, json, text};
use crate::limits::BATCH_TASKS;
use crate::mistake::Mistake;
use crate::{TaskSpec, check};

/// Reads JSON lines, and checks every task. `path` is only for messages.
pub fn read_batch(path: &str, bytes: &[u8]) -> Result<Vec<TaskSpec>, FileError> {
    read_batch_with(path, bytes, |task| task)
}

/// Like [`read_batch`], but `adjust` may change each task before it is checked.
pub fn read_batch_with(
    path: &str,
    bytes: &[u8],
    mut adjust: impl FnMut(TaskSpec) -> TaskSpec,
) -> Result<Vec<TaskSpec>, FileError> {
    let text = text::decode(bytes).map_err(|located| located.in_file(path))?;
    let mut tasks = Vec::new();
    for (number, line) in (1..).zip(text.lines()) {
        // Files that were joined with `cat` keep their byte order marks.
        let line = line.trim_start_matches('\u{feff}');
        if line.trim().is_empty() {
            continue;
        }
        let task = read_line(line, tasks.len()).map(&mut adjust).and_then(|task| {
            check::task(&task)?;
            Ok(task)
        });
        tasks.push(task.map_err(|located| FileError { line: number, ..located.in_file(path) })?);
    }
    if tasks.is_empty() {
        return Err(Located::from(Mistake::invalid(format!("the file has no tasks; {SHAPE}"))).in_file(path));
    }
    Ok(tasks)
}

const SHAPE: &str = "a batch has one whole task on each line, such as {\"run\": \"make\"}";

fn read_line(line: &str, tasks_before: usize) -> Result<TaskSpec, Located> {
    if tasks_before == BATCH_TASKS {
        let cause = format!("here the batch passes the limit of {BATCH_TASKS} tasks; split the file");
        return Err(Mistake::too_large(cause).into());
    }
    json::parse(line).map_err(|mut located| {
        if !(line.trim().starts_with('{') && line.trim().ends_with('}')) {
            located.mistake.cause = format!("not a JSON object; {SHAPE}");
        }
        located
    })
}
