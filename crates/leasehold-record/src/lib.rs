//! What the engine writes to a store and reads back: the contract between the two.
//!
//! Types here that derive `Serialize` may be stored in that form. A new field needs a default.
//!
//! This crate is a part of Leasehold and has no stable API of its own.

mod batch;
mod context;
mod feed;
mod files;
mod job;
mod load;
mod on_failure;
pub mod outline;
pub mod plan;
pub mod schedule;
pub mod stored;
mod task;
mod trace;

pub use batch::{
    Batch, Entry, EntryKind, EntryWrite, Expiry, JobWrite, NewTask, Receipt, RequestKey, RequestRecord,
    Retention, Source, TaskWrite,
};
pub use context::{ContextQuestion, ContextWrite, FoundContext};
pub use feed::{About, EventRecord, HookProgress, HookRecord, Interests, is_called_off};
pub use files::{
    CacheEntry, CacheKey, CacheLookup, CacheVerdict, CacheWrite, Filed, KEY_PARTS, TreeUse, TreeUser,
};
pub use job::{Cause, JobProgress, JobRecord, JobSummary, Turn};
pub use load::{Epoch, Found, Key, Lookup, Recovery, ReloadPage, Seat, Unit};
pub use on_failure::OnFailure;
pub use task::{
    AttemptEnd, AttemptRecord, Course, Firing, Grantee, Member, Origin, Parent, PollId, Progress, Standing,
    Suspension, TaskDetail, TaskHead, TaskRecord,
};
pub use trace::{Span, SpanEnding, Spanned, Trace};
