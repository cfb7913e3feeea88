//! Every query, written once for both databases. Each function reads one snapshot.

pub(crate) mod jobs;
pub(crate) mod lists;
pub(crate) mod load;
pub(crate) mod logs;
pub(crate) mod outputs;
pub(crate) mod steps;
pub(crate) mod tallies;
pub(crate) mod tasks;
