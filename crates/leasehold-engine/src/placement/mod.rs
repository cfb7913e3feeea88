//! Who goes next, and where.
//!
//! - A **demand** is what a task asks of a worker and of the fleet: traits, resources and limits.
//! - A **shape** is a demand with what the task's history adds to it. Tasks of one shape can run in
//!   the same places.
//! - A **line** is the ready tasks of one queue, in fair order. A **lane** is one tenant's tasks of one
//!   shape in it.
//! - A **sieve** finds the next task of a line, passing over the lanes that are parked behind its gates.
//! - The **fleet** is the workers, with what each has free.

mod ages;
mod demand;
mod fleet;
mod gate;
mod limits;
mod line;
mod lines;
mod obstacle;
mod serial;
mod shunned;
mod sieve;
mod small_set;
mod tempo;
mod worker;

pub(crate) use demand::{Caution, Demand, Profile, Shape, Trait};
pub(crate) use fleet::Fleet;
pub(crate) use gate::{Lift, Test};
pub(crate) use limits::{Exhausted, Limits};
pub(crate) use line::{Ahead, Entrant, Line, Spot};
pub(crate) use lines::{Lines, Pass};
pub(crate) use obstacle::{Obstacle, Survey};
pub(crate) use serial::{SerialKey, Serials};
pub(crate) use shunned::Shunned;
pub(crate) use tempo::Tempo;
pub(crate) use worker::{Absence, Bars, KeptRoom, LeaseKey, Link, Misfit, Readiness, Worker, WorkerKey};
