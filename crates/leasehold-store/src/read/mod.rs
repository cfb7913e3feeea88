//! Every query, written once for both databases. Each function reads one snapshot.

mod answers;
pub(crate) mod contexts;
pub(crate) mod counts;
pub(crate) mod details;
pub(crate) mod feed;
pub(crate) mod files;
mod index;
pub(crate) mod jobs;
pub(crate) mod lists;
pub(crate) mod load;
pub(crate) mod logs;
pub(crate) mod names;
pub(crate) mod outputs;
pub(crate) mod packs;
mod plans;
pub(crate) mod specs;
pub(crate) mod steps;
pub(crate) mod tallies;
pub(crate) mod tasks;
mod units;
pub(crate) mod whole_plan;

use crate::aside::SetAside;
use crate::database::Snapshot;

/// A snapshot, and where to note what cannot be read in it.
#[derive(Clone, Copy)]
pub(crate) struct View<'a> {
    pub snapshot: &'a dyn Snapshot,
    pub aside: &'a SetAside,
}
