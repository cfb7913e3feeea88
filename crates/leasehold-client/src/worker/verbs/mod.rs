//! The attempt's side of the verbs by which a task keeps its progress, whatever language the attempt is in.
//!
//! An attempt has a copy of all that its task has saved, so `step`, `save`, `load`, `sleep` and `emit` are decided
//! here and reach a server as notes, which the holder delivers in its own time. `receive`, `spawn` and `join` are
//! calls, which need a server's answer.
//!
//! There are two locks. The driver takes only that of the [`State`], under which no file is touched. Whoever needs
//! both takes that of the [`Memory`] first.

mod calls;
mod carrying;
mod files;
mod memory;
mod signs;
mod spill;
mod state;
mod steps;
#[cfg(test)]
mod tests;
mod waiting;

use std::fmt;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use leasehold_model::{MAX_DURATION, Refusal, TaskProgress, Timestamp, Token, code};
use leasehold_wire::{Ending, Situation, Terms};
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

pub(super) use self::carrying::CarriedVerbs;
pub use self::carrying::OpenStep;
use self::memory::Memory;
use self::state::State;
pub use self::steps::{Begun, StepGuard};
use super::depot::{Depot, Space};
use super::event::{Event, Events};
use super::holder::unsupported;

/// The verbs of one attempt. Clones are cheap, and all stand for the same attempt.
///
/// Every verb is cancel-safe: one that is dropped has happened wholly or not at all, and its name may be used again
/// to find out which. Once the attempt has ended, every verb fails.
#[derive(Clone)]
pub struct Verbs(Arc<Attempt>);

struct Attempt {
    token: Token,
    space: Space,
    folder: OnceLock<Box<files::Folder>>,
    situation: Situation,
    /// When the server's clock read `situation.now`.
    granted_at: Instant,
    /// How long the attempt may run from then.
    timeout: Option<Duration>,
    stop: CancellationToken,
    worker: Arc<Surroundings>,
    state: Mutex<State>,
    /// Most attempts save nothing, and so have none.
    memory: OnceLock<Box<Mutex<Memory>>>,
    /// Rung when something that [`Verbs::until`] may wait for has changed.
    changed: Notify,
}

/// What the attempts of one worker share.
pub(super) struct Surroundings {
    pub events: Events,
    pub depot: Arc<Depot>,
    /// Where values go that are too many for memory.
    pub spill_in: PathBuf,
    pub has_session: AtomicBool,
    pub hands_back_at_save: bool,
    /// The weight of all notes that no server has stored.
    pub backlog: AtomicUsize,
}

/// Why the verbs have fired [`Execution::stop`](super::executor::Execution::stop).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StopCause {
    /// The task is to wait without a slot.
    Suspended,
    /// It has asked to be tried again later.
    Postponed,
    /// The worker is draining, and the attempt has reached a save.
    HandedBack,
}

impl Verbs {
    pub(super) fn new(
        terms: Terms,
        tenant: &str,
        situation: Situation,
        is_supported: bool,
        stop: CancellationToken,
        worker: Arc<Surroundings>,
    ) -> Self {
        Self::in_space(terms, Space::of(tenant), situation, is_supported, stop, worker)
    }

    fn in_space(
        Terms { token, timeout, .. }: Terms,
        space: Space,
        mut situation: Situation,
        is_supported: bool,
        stop: CancellationToken,
        worker: Arc<Surroundings>,
    ) -> Self {
        situation.now.get_or_insert_with(Timestamp::now);
        let mut state = State::default();
        (state.is_loading, state.is_supported) = (situation.has_saved, is_supported);
        let (state, memory, changed) = (Mutex::new(state), OnceLock::new(), Notify::new());
        let granted_at = Instant::now();
        Self(Arc::new(Attempt {
            token,
            space,
            folder: OnceLock::new(),
            situation,
            granted_at,
            timeout,
            stop,
            worker,
            state,
            memory,
            changed,
        }))
    }

    /// Says how far the attempt has come. The latest word wins, and may be lost.
    pub fn progress(&self, fraction: f64, text: &str) -> Result<(), Refusal> {
        let progress = TaskProgress::new(fraction, text)?;
        self.refuse_if_hedged()?;
        let mut state = self.state();
        state.signs += 1;
        if state.progress.replace(progress).is_none() {
            self.0.worker.events.send(Event::Progress(self.0.token));
        }
        Ok(())
    }

    /// Stops the attempt, and has the task tried again after this long, with no retry spent. However the executor
    /// then says that it ended, this stands. It does nothing to an attempt that is stopping already.
    pub fn retry_after(&self, after: Duration, message: &str) {
        self.end_with(&mut self.state(), postponed(after, message));
    }

    /// Why the attempt was told to stop, if that came from its own verbs. It is then at rest in a verb that will not
    /// return, or has asked for this, so an executor need give it no time to tidy up.
    pub fn stop_cause(&self) -> Option<StopCause> {
        self.state().verdict.as_ref().map(|ending| match ending {
            Ending::Suspended(_) => StopCause::Suspended,
            Ending::Postponed { .. } => StopCause::Postponed,
            _ => StopCause::HandedBack,
        })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn memory(&self) -> MutexGuard<'_, Memory> {
        self.0.memory.get_or_init(Box::default).lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The time on the server's clock. It is behind by as long as the grant took to arrive.
    fn now(&self) -> Timestamp {
        self.0.situation.now.unwrap_or(Timestamp::EPOCH) + self.0.granted_at.elapsed()
    }

    /// Waits until `test` gives something, or the attempt has ended.
    async fn until<T>(
        &self,
        mut test: impl FnMut(&mut State) -> Option<Result<T, Refusal>>,
    ) -> Result<T, Refusal> {
        // A replay never has to wait, and would otherwise keep its thread to itself.
        tokio::task::coop::consume_budget().await;
        loop {
            let changed = pin!(self.0.changed.notified());
            {
                let mut state = self.state();
                if state.has_ended {
                    return Err(ended());
                }
                if let Some(found) = test(&mut state) {
                    return found;
                }
            }
            changed.await;
        }
    }

    /// Waits until all that the task has saved is here.
    async fn ready(&self) -> Result<(), Refusal> {
        self.refuse_if_hedged()?;
        self.until(|state| match &state.broken {
            _ if !state.is_supported => Some(Err(unsupported())),
            Some(refusal) => Some(Err(refusal.clone())),
            None => (!state.is_loading).then_some(Ok(())),
        })
        .await
    }

    fn refuse_if_hedged(&self) -> Result<(), Refusal> {
        if !self.0.situation.is_hedged {
            return Ok(());
        }
        let message = "a task with `hedge_after` may run twice at once, so it cannot save, wait, spawn, emit or \
                       give its progress: remove `hedge_after`";
        Err(Refusal::new(code::INVALID, message))
    }

    /// Stops the attempt, and has it reported as this.
    fn end_with(&self, state: &mut State, verdict: Ending) {
        if !self.0.stop.is_cancelled() && !state.has_ended {
            state.verdict = Some(verdict);
            self.0.stop.cancel();
            self.0.changed.notify_waiters();
        }
    }

    /// What a verb gives that cannot go on because the attempt is stopping. If the verbs have stopped it, that comes
    /// only once it has ended, for the sake of a task that a handler has left behind.
    async fn stopping(&self) -> Refusal {
        let refusal = Refusal::new(code::LEASE_LOST, "the attempt has been told to stop");
        let waited = self.until(|state| state.verdict.is_none().then_some(Ok(()))).await;
        waited.err().unwrap_or(refusal)
    }
}

impl fmt::Debug for Verbs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Verbs").field("task", &self.0.token.task).finish_non_exhaustive()
    }
}

/// The end of an attempt that asks to be tried again later, within the bounds of its parts.
pub fn postponed(after: Duration, message: &str) -> Ending {
    let message = Refusal::new(code::RETRY_AFTER, message).message;
    Ending::Postponed { after: after.min(MAX_DURATION), message }
}

fn ended() -> Refusal {
    Refusal::new(code::LEASE_LOST, "the attempt has ended")
}
