//! The kinds of change that each database can make.

/// A change to one table, which is made for many rows. They are applied in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Step {
    /// The journal id that a fold began after, the one that it ends with, last task, last job. The
    /// whole write fails if another fold has landed in between.
    Fold,
    /// Scope, span, queue, nonzero, totals, pages.
    PutTally,
    /// Scope, span, queue.
    DropTally,
    /// Page, mask. It drops the packs of progress that hold no other tasks.
    DropProgress,
    /// Page, part, mask, data.
    AddPack,
    /// Id, mask, data.
    ShrinkPack,
    /// Id, mask. It is for a pack with one value, or one that fails its checksum.
    MaskPack,
    /// Id.
    DropPack,
    /// Page, mask.
    AddDeleted,
    /// Page, mask.
    DropDeleted,
    /// Last task, last job, moves.
    AddJournal,
    /// Seq, salt, tenant, state, cancelled, finished at, head.
    AddJob,
    /// Seq, state, cancelled, finished at.
    SetJob,
    /// Job, revision, page, part, mask, data. One that is there already stays.
    AddPlanPack,
    /// Id.
    DropPlanPack,
    /// Job, revision, steps, data. That of a later revision stays.
    PutOutline,
    /// Seq. It drops the outline, the course and the uses of trees too, and a plan of schema 1.
    DropJob,
    /// Kind, tenant, key, seq, salt.
    PutKey,
    /// Kind, tenant, key, seq. A key that has passed to another seq stays.
    DropKey,
    /// Id, tenant, digest, at, overtook, receipt.
    PutRequest,
    /// Id, tenant.
    DropRequest,
    /// Kind, name.
    DropEntry,
    /// Kind, name, body.
    AddEntry,
    /// Job, data.
    PutJobCourse,
    /// Job.
    DropJobCourse,
    /// Parent, child.
    AddChild,
    /// Parent, child.
    DropChild,
    /// Task, number, value.
    PutAttempt,
    /// Task, first number, last number.
    DropAttempts,
    /// Task. It hides all that the task has saved, and leaves the rows to retention.
    ForgetAll,
    /// Task, name.
    DropSaved,
    /// Task, first number, last number.
    TrimSaved,
    /// Task, name, number, head, value.
    PutSaved,
    /// Task, first number, last number.
    DropMessages,
    /// Task, number, topic, head, value. Here and in the next, a number that is there already is replaced. It comes
    /// twice only if the totals were lost, and that must not fail the commit of every other task.
    AddMessage,
    /// Task, number, value.
    AddEvent,
    /// Task, first number, last number.
    DropEvents,
    /// Task, salt, last name, totals.
    PutContext,
    /// Task.
    DropContext,
    /// Task.
    DropDiscarded,
    /// Task, up to which number.
    PutDiscarded,
    /// Owner, name, tenant, trees.
    PutTreeUse,
    /// Owner, name.
    DropTreeUse,
    /// Owner.
    DropTreeOwner,
    /// Tenant, key, used at, trees, value.
    PutCached,
    /// Tenant, key, used at.
    TouchCached,
    /// Tenant, key.
    DropCached,
    /// Newest, oldest, at, interests, data.
    AddFeed,
    /// The newest cursors of the first and of the last row to take. A write has one of these. The last row stays, empty.
    TrimFeed,
    /// At, owner.
    AddExpiry,
    /// At, owner.
    DropExpiry,
    /// Block.
    DropIndexed,
    /// Bucket, block.
    DropTerms,
    /// Block, unsettled, unread, earliest, latest.
    AddIndexed,
    /// Bucket, block, data.
    AddTerms,
    /// Page.
    AddRevived,
    /// Id.
    DropRevived,
}
