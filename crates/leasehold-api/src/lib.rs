//! What a Leasehold server can be asked to do, whether by HTTP, by gRPC or by the dashboard.
//!
//! ```text
//! operations   one method of `Api` for each; it takes the caller, and begins by naming its rule
//! verbs        carries out what an attempt asks, such as a save or a receive, and bounds a session's calls
//! assignment   adds to a lease what its worker needs in order to run the task
//! cache        looks tasks up for the engine
//! hooks        posts the events of the feed to the URLs that have asked for them
//! indexing     has the store bring its index up to date, in the time that it can spare
//! api          holds the scheduler and the store, which only a caller that has passed a rule can reach
//! files        takes and gives blobs, vouches for trees, and collects what nothing names
//! access       knows the tokens, and what each may do
//! scheduler    the commit loop: it owns the engine's node, gives it inputs, and carries out its actions
//! spans        sends the engine's spans to an OpenTelemetry collector
//! shares       keeps one tenant or token from using up what others need
//! ```
//!
//! Each uses only those below it. This crate is a part of Leasehold and has no stable API of its own.

mod access;
mod api;
mod assignment;
mod cache;
mod collection;
mod files;
mod hooks;
mod indexing;
mod measures;
mod needs_cache;
mod operations;
mod outbound;
mod page;
pub mod policy;
mod refusals;
mod revivals;
mod scheduler;
mod shares;
mod spans;
mod start;
mod verbs;
mod vigil;

pub use access::{Principal, Rule, Secret};
pub use api::{Api, Setup};
pub use files::FileSettings;
pub use leasehold_blobs::{Blobs, copy_folder as copy_blobs};
pub use leasehold_engine::{Closure, Forget, Histogram, Role, Sent, Settings, Vitals};
pub use leasehold_record::outline::Trigger;
pub use leasehold_store::{
    Criteria, LogChunk, Options as StoreOptions, StepAttempt, StepSummary, StepTask, StoreError, backup,
};
pub use measures::{FileMeasures, FleetMeasures, Measures, QueueMeasures, Reads};
pub use operations::actions::Piece;
pub use operations::context::Order;
pub use operations::feed::{FeedQuery, FeedStart};
pub use operations::files::{Owner, Upload};
pub use operations::jobs::{JobQuery, JobStanding};
pub use operations::leases::{Leased, Poller};
pub use operations::logs::{Follow, gap_in_log};
pub use operations::messages::Recipient;
pub use operations::news::News;
pub use operations::request_name::RequestName;
pub use operations::retries::Saves;
pub use operations::sessions::{SessionEnd, SessionInput, SessionOutput};
pub use operations::steps::{Step, Steps, work_of_steps};
pub use operations::tasks::TaskQuery;
pub use page::Paging;
pub use refusals::shutting_down;
pub use shares::{Charge, Party, Pool, Turn};
pub use spans::Collector;
pub use verbs::{Answered, check_wait};
