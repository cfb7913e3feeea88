//! Counts of rare events, which show that the seeds reach them.

macro_rules! marks {
    ($($name:ident,)*) => {
        /// Something rare that a simulation should sometimes reach.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[allow(missing_docs, reason = "the names are the descriptions")]
        pub enum Mark {
            $($name,)*
        }

        impl Mark {
            const ALL: &[Self] = &[$(Self::$name),*];
        }
    };
}

marks! {
    CrashBeforeCommit,
    CrashDuringCommit,
    CrashAfterCommit,
    CrashAmidReplies,
    CommitLandedUnconfirmed,
    CommitFencedByEpoch,
    SeatTakenFromLiveServer,
    ReloadCutShort,
    RecoveryOutlastedTakeover,
    StreamForwarded,
    ForwarderLost,
    StaleHelloRefused,
    SubmitRepeated,
    SubmitOvertaken,
    DuplicateKey,
    ReservedLeaseResumed,
    LossAdmitted,
    LostAttemptReclaimed,
    LostByDeath,
    LostByHangUp,
    LostBySilence,
    LostRetriesSpent,
    GrantNeverArrived,
    UnreadPollTakenBack,
    SweepClosedAttempt,
    StaleRunStopped,
    ForgedTokenRefused,
    ResultDeliveredByKeeper,
    ResultInherited,
    ResultOutlivedEpoch,
    DrainOutlastedOutage,
    LargeReportCrossed,
    LargeGrantCrossed,
    ReservationOutlivedHello,
    ProxyRefusedDial,
    WorkerUnfit,
    HandedBack,
    TimedOut,
    Fenced,
    HttpLeaseCompleted,
    CancelledWhileRunning,
    Retried,
    JobCommitted,
    JobCleanedUp,
    JobRetried,
    FannedOutFromOutput,
    RanAfterFailedNeed,
    HedgeWon,
    LimitFull,
    RateSpent,
    SerialWaited,
    PausedWithReadyTasks,
    DeviceAssigned,
    PriorityOvertook,
    WaitExplained,
    ScheduleFired,
    InstantMissed,
    InstantWaitedForRun,
    SkippedWhileReloading,
    StepWentOnWithoutServer,
    NotesDeliveredByKeeper,
    NotesInherited,
    StaleSaveRefused,
    SavesLoadedAfterLoss,
    SavesForgotten,
    LostRetriesRefilled,
    Suspended,
    Postponed,
    MessageWokeTask,
    MessageCameBeforeSuspension,
    MessageRepeated,
    ReceiveTimedOut,
    ApprovedEarly,
    ChildrenWokeParent,
    SpawnRepeated,
    EndPassedDownAfterRestart,
    TaskPassedDeadline,
    JobPassedDeadline,
    Replaced,
    SkippedForOverlap,
    OverlapJudgedAfterReload,
    RefusedForWantOfRoom,
    ItemWentAhead,
    ItemWaitedForPlace,
    ItemFailed,
    FailureAllowed,
    LeftOut,
    JobStopped,
    JobWaitedForTurn,
    JobReplaced,
    JobSkippedForOverlap,
    CommitSparedByReplace,
    JobJudgedAfterReload,
    InstantBackfilled,
    BackfillCompleted,
    FilesKept,
    FilesInherited,
    FilesSentAgain,
    CheckpointSent,
    SuccessWithoutFilesRefused,
    BlobSpared,
    BlobCollected,
    CacheHit,
    FailureFollowedUp,
    HookAdvanced,
    RetryCameAfterDeletion,
    MembersRetried,
    SubmitterTraced,
    WorkerRested,
    WorkerDrained,
    RetryWentToOtherWorker,
    UpgradedUnderRuns,
    RetriedAmidRetention,
    RanOnOwnWorker,
    StartedAhead,
    AheadRecalled,
    RecalledForFreeWorker,
    RecalledForPriority,
    AheadWithdrawn,
    AheadLostWithoutCost,
}

/// How often each [`Mark`] was reached.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Marks([u64; Mark::ALL.len()]);

impl Default for Marks {
    fn default() -> Self {
        Self([0; Mark::ALL.len()])
    }
}

impl Marks {
    /// Every mark with its count, zeros included.
    pub fn iter(&self) -> impl Iterator<Item = (Mark, u64)> {
        Mark::ALL.iter().copied().zip(self.0)
    }

    /// Adds another simulation's counts.
    pub fn add(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(sum, count)| *sum += count);
    }

    pub(crate) fn hit(&mut self, mark: Mark) {
        self.hit_if(true, mark);
    }

    pub(crate) fn hit_if(&mut self, condition: bool, mark: Mark) {
        self.0[mark as usize] += u64::from(condition);
    }
}
