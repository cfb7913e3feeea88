//! What goes into a [`Node`](crate::Node), and what comes out.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use leasehold_model::{
    BackfillSpec, Digest, JobId, Json, Kept, Limit, LimitSpec, Refusal, Saved, Schedule, SchedulesChanged,
    TaskId, TaskProgress, TaskSpec, TaskState, Timestamp, Token, TraceParent, Usage, Why, Worker, WorkerId,
};
use leasehold_record::plan::Plan;
use leasehold_record::schedule::Definition;
use leasehold_record::{
    Batch, CacheLookup, Epoch, Found, HookProgress, HookRecord, Lookup, PollId, Receipt, Recovery,
    ReloadPage, RequestKey, Retention, Seat, Span,
};
use leasehold_wire::{FromWorker, Note, Offer, Report, Situation, StopReason, Terms, ToWorker};

use crate::Incident;

/// The time, read twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Now {
    /// From any origin, and never going back. It alone times leases.
    pub mono: Duration,
    /// For records, delays and rates.
    pub wall: Timestamp,
}

/// Names a worker's stream. A node's caller never uses one twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SessionId(pub u64);

/// Names a request that awaits its reply. A node's caller never uses one twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Caller(pub u64);

/// Something that happened. Its content has been validated.
#[derive(Clone, Debug)]
pub enum Input {
    /// A client or a worker asks for something.
    Request(Caller, Request),
    /// The caller of a [`Request::Lease`] has hung up.
    Abandoned(Caller),
    /// A worker has sent a message on its stream.
    Message(SessionId, FromWorker),
    /// A worker's stream has ended.
    Closed(SessionId, Closure),
    /// The store has answered an [`Action::Store`].
    Stored(Call, Result<StoreReply, StoreFault>),
    /// The server is to hand over and stop.
    Shutdown,
}

/// Who ended a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Closure {
    /// The worker, or the network on its way. It may be dead, so it gets only the disconnect grace.
    Worker,
    /// A server: this one, or the standby that forwarded the stream. The worker gets the reconnect grace.
    Server,
}

/// Something to answer. Each says which [`Reply`] it gets.
#[derive(Clone, Debug)]
pub enum Request {
    /// Creates tasks, all or none. Gets a `Receipt`.
    Submit(Vec<Arc<TaskSpec>>, Option<TraceParent>, Option<RequestId>),
    /// Creates a job. Gets a `Receipt`.
    SubmitJob(Arc<Plan>, Option<TraceParent>, Option<RequestId>),
    /// Cancels a task, unless it is final. Gets `Done`.
    Cancel(TaskId),
    /// Cancels a job, unless it is final. Gets `Done`.
    CancelJob(JobId),
    /// Runs a failed or cancelled task again. Gets `Done`.
    Retry(TaskId),
    /// The same for some tasks of one job, at the cost of one. Gets `Outcomes`. One that is unfinished counts as done.
    RetryMembers(JobId, Vec<TaskId>),
    /// The same, and it forgets some or all of what it has saved.
    RetryForgetting(TaskId, Forget),
    /// As `RetryJob`, and the tasks that run again forget all that they have saved.
    RetryJobAfresh(JobId, Option<Arc<Plan>>),
    /// Puts a message with this topic and value in the mailbox of a task that is not final. Gets a `Receipt`.
    Send(TaskId, String, Option<Json>, Option<RequestId>),
    /// Changes the context of a leased attempt's task. Gets `lease_lost` if the attempt may not.
    Change(Token, Box<Change>),
    /// Asks which of these children of a leased attempt's task are not known to be final. Gets `Unfinished`.
    Unfinished(Token, Vec<TaskId>),
    /// Notes how far an attempt has come, in memory alone. Gets `Done`.
    SetProgress(Token, TaskProgress),
    /// Asks how far the open attempts of these tasks have come. Gets `Progress`.
    Progress(Vec<TaskId>),
    /// Runs again what has not succeeded in a job, as an edited plan has it if one is given. Gets `Done`.
    RetryJob(JobId, Option<Arc<Plan>>),
    /// Pauses a queue (true) or resumes it. Gets `Done`.
    Pause(String, bool),
    /// Sets a limit, or removes its setting. Gets `Limits`, with that one.
    SetLimit(String, Option<LimitSpec>),

    /// Stores a token's record under a name that is free. Gets `Done`.
    AddToken(String, String),
    /// Removes a token that exists. Gets `Done`.
    RemoveToken(String),

    /// Stores a hook under a name that is free. It gets the events from now on. Gets `Done`.
    AddHook(Box<HookRecord>),
    /// Removes a hook that exists. Gets `Done`.
    RemoveHook(String),
    /// Notes how far the hook with this name and id has come. Gets `Done`.
    AdvanceHook(String, u64, Box<HookProgress>),
    /// Gets `Hooks`.
    Hooks,
    /// Has retention delete those of these tasks and jobs that are final, without waiting for their time. Gets `Done`.
    Delete(Vec<TaskId>, Vec<JobId>),

    /// Adds a schedule, or updates it. Gets `Schedules`, with that one.
    SetSchedule(ScheduleKey, Arc<Definition>),
    /// Sets schedules and removes those without a definition, all or none. No key comes twice. Gets `Changed`.
    ChangeSchedules(Vec<(ScheduleKey, Option<Arc<Definition>>)>),
    /// Removes a schedule that exists. Gets `Done`.
    RemoveSchedule(ScheduleKey),
    /// Pauses a schedule (true) or resumes it. Gets `Schedules`, with that one.
    PauseSchedule(ScheduleKey, bool),
    /// Runs a schedule now, with other values for some of its job's parameters. Gets a `Receipt`.
    Trigger(ScheduleKey, BTreeMap<String, String>, Option<TraceParent>, Option<RequestId>),
    /// Begins to run a schedule's past instants. Gets a `Receipt`.
    Backfill(ScheduleKey, BackfillSpec, Option<RequestId>),
    /// Has a schedule's backfill start no more runs. Gets `Schedules`, with that one.
    StopBackfill(ScheduleKey),
    /// Gets `Schedules`, with that one in full.
    Schedule(ScheduleKey),
    /// Gets `Schedules`.
    Schedules(ScheduleFilter),

    /// Takes up to `slots` leases for a worker with no stream, waiting this long for the first. Gets `Grants`.
    Lease(Box<Offer>, Duration, Option<Identity>),
    /// Renews leases that have no stream. Gets `Stops`.
    Renew(Vec<Token>),
    /// Ends an attempt. Gets `Done` if this report stands, and `lease_lost` if not.
    Report(Report),
    /// Asks whether a worker may write to an attempt's log. Gets `Lease` or `lease_lost`.
    CheckLease(Token),
    /// Asks whose blobs a worker may read and write under a lease. Gets `Bearer` or `lease_lost`.
    Bearer(Token),
    /// Says what an attempt has kept, once all its blobs are stored. Gets `Done` or `lease_lost`.
    Keep(Token, Kept),
    /// Asks for some of the tasks after this sequence number that wait to be looked up. Gets `CacheQuestions`.
    CacheQuestions(u64),
    /// Says what the cache has for some of those. Gets `Done`.
    CacheAnswers(Vec<CacheAnswer>),
    /// This incarnation of a worker is dead, and its processes are gone. Gets `Done`.
    Death(WorkerId, u64),

    /// Explains a task that exists. Gets `Why`.
    Why(TaskId),
    /// Explains a job that exists. Gets `Why`.
    WhyJob(JobId),
    /// Asks which attempts of these tasks are reserved for an absent worker. Gets `Reserved`.
    Reserved(Vec<TaskId>),
    /// Gets `Done` once all that came before it is stored.
    Barrier,
    /// Gets `Workers`.
    Workers,
    /// Gets `Workers`, with those that are gone.
    KnownWorkers,
    /// Gives the workers of this name no more tasks (true), or gives them tasks again. Gets `Workers`, with those.
    Drain(String, bool),
    /// Asks how many tasks of each of these queues a new worker could start, of one tenant or of all. Gets `Counts`.
    Startable(Vec<String>, Option<String>),
    /// Asks what the open attempts of these tasks have used so far. Gets `Usage`.
    Usage(Vec<TaskId>),
    /// Gets `Limits`, with the first 10,000.
    Limits,
    /// Gets `Limits`, with at most this many of those after this name, and at most 10,000.
    LimitsAfter(Option<String>, usize),
    /// Gets `Paused`.
    Paused,

    /// A `Renew`, `Report`, `CheckLease`, `Bearer`, `Keep`, `Change`, `Unfinished`, `SetProgress`, `Why`, `WhyJob`, `Workers`, `KnownWorkers`, `Limits`
    /// or `LimitsAfter` by someone who is confined to this tenant.
    /// It gets the same reply, less what belongs to other tenants.
    Confined(Arc<str>, Box<Request>),
}

/// What a retry forgets.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Forget {
    /// All that is saved.
    All,
    /// What is saved under these names. Each must exist.
    Names(Vec<String>),
}

/// What an attempt changes in its task's context. Each says which [`Reply`] it gets.
#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "a request has the whole change in a box")]
pub enum Change {
    /// As [`Verb::Write`](leasehold_wire::Verb::Write). Gets `Done` or `Overtaken`.
    Write {
        /// The sequence number of the first note.
        first: Option<u64>,
        /// The notes. What they save is a `step`, `value`, `sleep` or `receiving`, and has its `bytes` right.
        notes: Vec<Note>,
    },
    /// As [`Verb::Receive`](leasehold_wire::Verb::Receive), but it never waits. Gets `Saved` or `Pending`.
    Receive {
        /// The name.
        name: String,
        /// The topics.
        topics: Vec<String>,
        /// How long until it gives up.
        timeout: Option<Duration>,
    },
    /// Submits a child, once for this name. It has its parent's tenant, and by default its queue. Gets `Saved`.
    Spawn {
        /// The name.
        name: String,
        /// The child.
        spec: TaskSpec,
    },
}

/// Who makes a poll.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    /// The worker, and which of its polls this is.
    pub poll: PollId,
    /// Every lease that it has had from an earlier poll and has not reported, if it numbers its polls.
    pub holding: Option<Vec<Token>>,
}

/// Names a schedule.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ScheduleKey {
    /// Whose it is.
    pub tenant: Arc<str>,
    /// Its name within that tenant.
    pub name: Arc<str>,
}

impl ScheduleKey {
    /// The key of a tenant's schedule.
    pub fn new(tenant: &str, name: &str) -> Self {
        Self { tenant: tenant.into(), name: name.into() }
    }
}

/// Which schedules to list.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ScheduleFilter {
    /// Only those of this tenant.
    pub tenant: Option<String>,
    /// Only those with a higher key.
    pub after: Option<ScheduleKey>,
    /// At most this many. Fewer means that there are no more.
    pub limit: usize,
}

/// What makes it safe to repeat a submit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RequestId {
    /// The client's name for the request.
    pub key: RequestKey,
    /// A hash of its body.
    pub digest: u64,
    /// What the client says of earlier copies.
    pub sent: Sent,
}

/// Whether a request has been sent before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sent {
    /// It has not, so it needs no read of the store. A later copy may still have overtaken it.
    First,
    /// A `First` copy may have been.
    Again,
    /// The client never says, so every copy is looked up.
    Unknown,
}

/// The answer to a [`Request`].
#[derive(Clone, Debug, PartialEq)]
pub enum Reply {
    /// It is done and stored.
    Done,
    /// What has come of each part of the request, in order.
    Outcomes(Vec<Result<(), Refusal>>),
    /// What a submit made.
    Receipt(Receipt),
    /// The lease is good. If the server times its attempt, that has this long left.
    Lease(Option<Duration>),
    /// The lease is good.
    Bearer {
        /// Its task's tenant.
        tenant: Arc<str>,
        /// Whether its attempt has been told to stop.
        is_stopping: bool,
    },
    /// Tasks that wait to be looked up, in order.
    CacheQuestions(Vec<CacheQuestion>),
    /// What is saved under a name. It has its value only if this request has saved it.
    Saved(Box<Saved>),
    /// A note with a higher sequence number is stored, so these were passed over.
    Overtaken,
    /// No message has come. The receive gives up at this time.
    Pending(Option<Timestamp>),
    /// Children, in the order asked.
    Unfinished(Vec<TaskId>),
    /// How far tasks have come, for those that have said.
    Progress(Vec<(TaskId, TaskProgress)>),
    /// What attempts have used, by task and number, for those whose workers have said.
    Usage(Vec<(TaskId, u32, Usage)>),
    /// A number for each thing that was asked about, in order.
    Counts(Vec<u64>),
    /// New leases.
    Grants(Vec<Grant>),
    /// The attempts to stop. The other leases are renewed.
    Stops(Vec<(Token, StopReason)>),
    /// The reason for a wait.
    Why(Why),
    /// Attempts, by task and number.
    Reserved(Vec<(TaskId, u32)>),
    /// The workers, by name.
    Workers(Vec<Worker>),
    /// Limits, by name.
    Limits(Vec<Limit>),
    /// The hooks, by name.
    Hooks(Vec<HookRecord>),
    /// The paused queues, by name.
    Paused(Vec<String>),
    /// Schedules, by tenant and name.
    Schedules(Vec<Schedule>),
    /// What some changes to schedules came to.
    Changed(SchedulesChanged),
}

/// A new lease. The engine keeps no inputs or outputs, so whoever sends it adds them.
#[derive(Clone, Debug, PartialEq)]
pub struct Grant {
    /// The lease.
    pub terms: Terms,
    /// What the task's needs have come to. The tasks of one step share it.
    pub needs: Option<Arc<[Need]>>,
    /// Whether that list is this task's alone, because it has the task before it in its chain.
    pub has_own_needs: bool,
    /// Whether the task is its job's cleanup, which must run even if its needs' outputs are too large to pass on.
    pub is_cleanup: bool,
    /// What its attempt is told.
    pub situation: Situation,
    /// Whether its item is an object of variables.
    pub has_variables: bool,
    /// The units of each device that are this attempt's.
    pub devices: BTreeMap<String, Vec<String>>,
    /// The span under which the attempt is to put its own. The box keeps a grant small.
    pub trace: Option<Box<TraceParent>>,
}

/// A step of a job, as a task that needs it sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Need {
    /// The step's name.
    pub name: String,
    /// The sequence numbers of its tasks.
    pub tasks: Range<u64>,
    /// Whether it fans out, so that its output is the list of its tasks' outputs.
    pub fans_out: bool,
    /// How it ended, for a task that may run though it has not succeeded.
    pub state: Option<TaskState>,
    /// Of a fan-out that may fail or has an `if`: each item that has not succeeded, by its index.
    pub lapses: Option<Arc<[(u32, TaskState)]>>,
    /// The trees that its tasks have kept, if they pass on any.
    pub kept: Option<Arc<[Digest]>>,
}

impl Need {
    /// What each of its trees adds to a grant.
    pub const TREE_BYTES: usize = 67;
}

/// A task that waits to be looked up in the cache.
#[derive(Clone, Debug, PartialEq)]
pub struct CacheQuestion {
    /// The task.
    pub task: TaskId,
    /// Comes back with the answer.
    pub ticket: u64,
    /// As [`Grant::needs`].
    pub needs: Option<Arc<[Need]>>,
    /// As [`Grant::is_cleanup`].
    pub is_cleanup: bool,
}

/// The answer to a [`CacheQuestion`].
#[derive(Clone, Debug, PartialEq)]
pub struct CacheAnswer {
    /// The task.
    pub task: TaskId,
    /// That of the question.
    pub ticket: u64,
    /// Its key, and whether that was found.
    pub lookup: CacheLookup,
    /// The output that was found.
    pub output: Option<Json>,
    /// The files that were found, and are whole.
    pub kept: Option<Kept>,
}

/// Something for a node's caller to do, in order.
///
/// Whatever an action rests on is in the store by the time that the node returns it.
#[derive(Clone, Debug)]
pub enum Action {
    /// Call the store, and give its answer back as [`Input::Stored`]. Calls may run side by side.
    Store(Call, StoreCall),
    /// Send a message on a stream, unless that has ended.
    Send(SessionId, ToWorker<Grant>),
    /// End a stream, unless it has ended.
    Close(SessionId, Refusal),
    /// Answer a request, unless its caller has gone.
    Reply(Caller, Result<Reply, Refusal>),
    /// The node has dropped its memory: end every stream and refuse every request that it was given.
    DropAll(Refusal),
    /// Tell whoever waits on this task that it has a new message or event, or that a child has ended while an
    /// attempt of it is open.
    Notify(TaskId),
    /// Ask for [`Request::CacheQuestions`] and answer them, until none is left.
    Consult,
    /// Export a span, if that can be done without waiting.
    Export(Box<Span>),
    /// Tell the operator.
    Log(Incident),
}

/// Ties a store's answer to the call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call {
    /// Grows whenever the node changes its role, so that it can ignore answers to what it was before.
    pub(crate) term: u64,
    pub(crate) purpose: Purpose,
    pub(crate) began: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// Observing, registering, recovering or resigning: a node has one such call at a time.
    Role,
    Beat,
    Commit,
    Prune,
    Read,
}

/// A method of the store, with its arguments.
#[derive(Clone, Debug)]
pub enum StoreCall {
    /// Gets `Seat`.
    Observe,
    /// Gets `Registered`.
    Register(Seat),
    /// Gets `Recovery`.
    Recover,
    /// Gets `Done`.
    Beat(Epoch),
    /// Gets `Done`.
    Commit(Epoch, Batch),
    /// Gets `Pruned`. It never runs beside a commit.
    Prune(Epoch, Retention),
    /// Gets `Done`.
    Resign(Option<Epoch>),
    /// Gets `Page`.
    ReloadJobs {
        /// Where to go on.
        after: u64,
        /// Where to stop.
        last: u64,
    },
    /// Gets `Page`.
    ReloadTasks {
        /// Where to go on.
        after: u64,
        /// Where to stop.
        last: u64,
    },
    /// Gets `Found`.
    Lookup(Lookup),
}

/// What a [`StoreCall`] returned.
#[derive(Clone, Debug)]
pub enum StoreReply {
    /// It is done.
    Done,
    /// A step of retention is done. True if there is more to delete.
    Pruned(bool),
    /// Who is active.
    Seat(Seat),
    /// This server is active.
    Registered(Epoch),
    /// What is needed before serving.
    Recovery(Recovery),
    /// Some unfinished work.
    Page(ReloadPage),
    /// The answers to a lookup.
    Found(Found),
}

/// Why a [`StoreCall`] failed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StoreFault {
    /// Another server has registered.
    Deposed,
    /// Anything else. A write may or may not have happened.
    Failed(String),
}

/// Counts of rare events since the server started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RareEvents {
    /// Attempts that ended as `lost`.
    pub lost: u64,
    /// Reserved leases whose workers came back in time.
    pub reconnected: u64,
    /// Lost attempts that their workers got back.
    pub reclaimed: u64,
    /// Attempts that the sweep closed because their workers did not hold them.
    pub swept_closed: u64,
    /// Attempts that the sweep stopped because their workers had no lease on them.
    pub swept_stopped: u64,
    /// Claimed tasks that the sweep found in the store and not in memory.
    pub swept_adopted: u64,
}
