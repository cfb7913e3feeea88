//! Reads a file that has an item on each line.

use super::{FileError, Located, text};
use crate::check;
use crate::limits::{JOB_TASKS, REQUEST_BYTES, VALUE_BYTES};
use crate::mistake::Mistake;

/// Gives each line as it is, but for its ending and any spaces before that, which nobody sees. Lines of nothing but spaces are passed over.
pub fn read_items(path: &str, bytes: &[u8]) -> Result<Vec<String>, FileError> {
    let at_line =
        |line, mistake: Mistake| FileError { line, column: None, ..Located::from(mistake).in_file(path) };
    check::at_most_bytes(bytes, REQUEST_BYTES).map_err(|mistake| at_line(1, mistake))?;
    let text = text::decode(bytes).map_err(|located| located.in_file(path))?.replace("\r\n", "\n");
    let mut items = Vec::new();
    for (line, item) in (1..).zip(text.split(['\n', '\r'])).filter(|(_, item)| !item.trim().is_empty()) {
        if items.len() == JOB_TASKS {
            return Err(at_line(
                line,
                Mistake::too_large(format!("here the items pass the limit of {JOB_TASKS}; split the file")),
            ));
        }
        check::at_most_bytes(item, VALUE_BYTES)
            .and_then(|()| check::no_nul(item))
            .map_err(|mistake| at_line(line, mistake))?;
        items.push(item.trim_end_matches(' ').to_owned());
    }
    if items.is_empty() {
        return Err(at_line(1, Mistake::invalid("there is no item: put one on each line")));
    }
    Ok(items)
}
