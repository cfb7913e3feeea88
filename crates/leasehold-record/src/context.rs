//! A task's context: its saved values, its mailbox and its events, which are stored in rows of their own.
//!
//! The engine keeps none of it in memory. It reads what a request needs in a lookup, and writes on the answer.

use leasehold_model::{Message, Saved, TaskEvent, TaskId};
use leasehold_wire::Totals;

/// The changes of one commit to one task's context. A store makes them in the order of these fields.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ContextWrite {
    /// The task. It is stored already, and has [`Course::has_context`](crate::Course::has_context) from this batch on.
    pub task: TaskId,
    /// Whether to remove all its saved values, and to count them out as [`Totals::forget_all`] does.
    pub forgets_all: bool,
    /// The names of saved values to remove.
    pub forgotten: Vec<String>,
    /// Values to save, each in place of any that has its name. No name comes twice.
    pub saved: Vec<Saved>,
    /// The numbers of messages to remove from the mailbox. None is among `sent`.
    pub taken: Vec<u64>,
    /// Messages to add to the mailbox.
    pub sent: Vec<Message>,
    /// Events to add.
    pub events: Vec<TaskEvent>,
    /// What the task has afterwards. It is absent only if nothing but `forgets_all` is set.
    pub totals: Option<Totals>,
}

impl ContextWrite {
    /// One that changes nothing.
    pub const fn new(task: TaskId) -> Self {
        Self {
            task,
            forgets_all: false,
            forgotten: Vec::new(),
            saved: Vec::new(),
            taken: Vec::new(),
            sent: Vec::new(),
            events: Vec::new(),
            totals: None,
        }
    }
}

/// What a lookup asks of one task's context.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ContextQuestion {
    /// The task's sequence number. The task need not exist.
    pub task: u64,
    /// What is saved under these names, without the values. No name comes twice.
    pub names: Vec<String>,
    /// The oldest message in the mailbox that has one of these topics.
    pub topics: Vec<String>,
    /// Whether that message is to come with its value.
    pub wants_value: bool,
}

/// The answer to a [`ContextQuestion`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FoundContext {
    /// The task's sequence number.
    pub task: u64,
    /// What it has in all. For a task without a context, that is nothing.
    pub totals: Totals,
    /// Those of the names that are saved.
    pub saved: Vec<Saved>,
    /// The message. It lacks a value that was wanted only if earlier answers of the lookup have
    /// [`Self::VALUE_BYTES_PER_LOOKUP`] of values already.
    pub message: Option<Message>,
}

impl FoundContext {
    /// Past this, one lookup reads no further message's value.
    pub const VALUE_BYTES_PER_LOOKUP: usize = 4 << 20;
}
