//! Who goes next, and where.
//!
//! - A **demand** is what a task asks of a worker and of the fleet: a kind, labels, resources, limits.
//! - A **shape** is a demand with what the task's history adds to it. Tasks of one shape can run in
//!   the same places, so when one cannot start, none of them is tried again until that changes.
//! - A **line** is the ready tasks of one queue, in fair order.
//! - The **fleet** is the workers, with what each has free.

mod ages;
mod demand;
mod fleet;
mod floors;
mod limits;
mod line;
mod serial;
mod worker;

pub(crate) use demand::{Caution, Demand, Profile, Profiles, Shape};
pub(crate) use fleet::Fleet;
pub(crate) use limits::{Exhausted, Limits};
pub(crate) use line::{Block, Candidate, Line, Spot};
pub(crate) use serial::{SerialKey, Serials};
pub(crate) use worker::{Absence, LeaseKey, Link, Misfit, Reservation, Worker, WorkerKey};
