//! Reading a row as a task.

use leasehold_client::TaskSpec;
use leasehold_model::limits::REQUEST_BYTES;
use leasehold_model::read_task;

pub struct Row {
    pub id: i64,
    /// The line in which it waits, if it has been refused for now.
    pub held: Option<String>,
    pub bytes: i32,
    pub key: Vec<u8>,
    /// Absent if it is too large to fetch.
    pub task: Option<Vec<u8>>,
}

impl Row {
    /// Its task with its key, or why it can never be submitted.
    pub fn read(&self) -> Result<TaskSpec, String> {
        let Some(json) = &self.task else {
            return Err(format!(
                "the task has {} bytes; the limit is {} MiB",
                self.bytes,
                REQUEST_BYTES >> 20
            ));
        };
        let mut task = read_task(json).map_err(|refusal| refusal.message)?;
        let key = str::from_utf8(&self.key).map_err(|_| "the row's key is not UTF-8")?;
        match &task.key {
            None => {
                task.key = Some(key.into());
                task.validate().map_err(|refusal| format!("the row's {refusal}"))?;
            }
            Some(own) if own == key || is_default(key) => {}
            Some(own) => {
                return Err(format!(
                    "the row's key is {key:?}, but its task's is {own:?}: make them the same"
                ));
            }
        }
        Ok(task)
    }
}

/// Whether a key is of the form that the column's default gives, and so contradicts nothing.
fn is_default(key: &str) -> bool {
    let is_uuid = |text: &str| text.len() == 36 && text.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
    key.strip_prefix("outbox/").is_some_and(is_uuid)
}

/// The line in which a task waits if it is refused for now: that of its series, or else of its tenant.
pub fn line(task: &TaskSpec) -> String {
    let tenant = task.tenant_or_default();
    storable(&match &task.serial {
        Some(serial) => format!("tenant {tenant:?}, serial {serial:?}"),
        None => format!("tenant {tenant:?}"),
    })
}

/// Text that a database of any encoding takes. One character that it refused would fail the whole batch.
pub fn storable(text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            ' '..='~' => plain.push(character),
            _ => plain.extend(character.escape_default()),
        }
    }
    plain
}
