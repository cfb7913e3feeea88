//! What the other crates of Leasehold need of the worker. None of it is a stable API.

pub use leasehold_proto::names::Names;
pub use leasehold_proto::renewable::can_read_again;
pub use leasehold_wire::{Assignment, Ending, Terms};

pub use crate::files::{Consignment, Tally, check_job_files, fetch_kept};
pub use crate::worker::clock::boot_time;
pub use crate::worker::death::report_death;
pub use crate::worker::executor::{Execution, Executor, Fence};
pub use crate::worker::folder::Folder;
pub use crate::worker::handler::oversized_output;
pub use crate::worker::handover::{Halted, Handover, Upgrader, as_any_path, as_base64};
pub use crate::worker::holder::{
    Action, ContextAction, Fatal, Grant, Hindrance, Holder, HolderConfig, Leases,
};
pub use crate::worker::log::LogWriter;
pub use crate::worker::mask::Masking;
pub use crate::worker::verbs::{Begun, OpenStep, StepGuard, StopCause, Verbs, postponed};

/// Has a client look names up with these, so that a test can make that slow.
pub fn with_names(builder: crate::ClientBuilder, names: Names) -> crate::ClientBuilder {
    builder.names(names)
}
