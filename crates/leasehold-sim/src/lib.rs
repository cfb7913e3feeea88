//! A deterministic simulation of a Leasehold cluster.
//!
//! The real [`Node`](leasehold_engine::Node) and the real lease logic of the worker run over a model
//! network and a model store. One seed picks the cluster, its work and its faults. Checkers watch
//! throughout; then the faults stop, and everything must finish. `docs/simulator.md` says how to use it.
//!
//! ```text
//! simulation   the loop, and the verdict
//! scene        what the seed decides at the start
//! env          true time, chance and the trace; with network, runs and clock, the world that actors share
//! actors       servers, workers, keepers, HTTP workers and clients
//! store        the durable state, and how calls to it fail
//! blobs        the place for files, and the trees that tasks have and keep
//! workloads    what clients ask for, one sort to a file
//! programs     what tasks that keep their progress do
//! faults       what goes wrong
//! checkers     what must hold, one rule to a file
//! ```

mod actors;
mod blobs;
mod checkers;
mod clock;
mod cluster;
mod dice;
mod env;
#[doc(hidden)]
mod facts;
mod faults;
mod marks;
mod network;
mod programs;
mod runs;
mod scene;
mod simulation;
mod slow_links;
#[doc(hidden)]
mod store;
mod survey;
mod words;
mod workloads;

// The scripted stories in `tests/scripts` run over the same store.
#[doc(hidden)]
pub use self::{
    facts::Commit,
    store::{Store, TaskRow},
};
pub use marks::{Mark, Marks};
pub use simulation::{Outcome, Violation, simulate};
pub use survey::{Survey, survey};
