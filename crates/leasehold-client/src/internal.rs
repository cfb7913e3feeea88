//! What the other crates of Leasehold need of the worker. None of it is a stable API.

pub use leasehold_wire::{Assignment, Ending, Terms};

pub use crate::worker::clock::boot_time;
pub use crate::worker::death::report_death;
pub use crate::worker::executor::{Execution, Executor, Fence};
pub use crate::worker::folder::Folder;
pub use crate::worker::holder::{Action, Fatal, Grant, Holder, HolderConfig};
pub use crate::worker::log::LogWriter;
