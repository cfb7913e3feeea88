//! What an attempt's verbs share with the driver, and what the driver tells them.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::Ordering::Relaxed;

use leasehold_model::{Failure, Refusal, TaskProgress, Usage, code, format_duration};
use leasehold_wire::{Answer, Ending, Note};
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::files::Checkpoint;
use super::waiting::Waits;
use super::{Attempt, Event, Verbs, ended};

/// An attempt may always have this much that no server has stored, whatever the others have.
const OWN_BACKLOG: usize = 256 << 10;
const ATTEMPT_BACKLOG: usize = 64 << 20;
const WORKER_BACKLOG: usize = 256 << 20;

#[derive(Default)]
pub(super) struct State {
    /// Whether the server that granted the attempt has the ability `context`.
    pub is_supported: bool,
    pub is_loading: bool,
    /// Why nothing more can be saved.
    pub broken: Option<Refusal>,
    /// The numbers of the last note, of the last that was a save, and of the last that are confirmed and stored.
    pub last_note: u64,
    pub last_save: u64,
    pub confirmed: u64,
    pub stored: u64,
    /// The weight of each note that is not stored, and their sum.
    weights: VecDeque<usize>,
    backlog: usize,
    pub checkpoints: Vec<Checkpoint>,
    pub last_call: u64,
    pub calls: BTreeMap<u64, oneshot::Sender<Result<Answer, Refusal>>>,
    /// What the driver has yet to take.
    pub progress: Option<TaskProgress>,
    /// The steps, saves and spawns that are under way.
    pub busy: usize,
    /// When one of those or a wait last began or ended.
    pub active_at: Option<Instant>,
    pub waits: Waits,
    /// Whether it is to be handed back at its next save.
    pub is_leaving: bool,
    /// How it is to be reported, if the verbs have stopped it.
    pub verdict: Option<Ending>,
    pub has_ended: bool,
    /// Grows with whatever the attempt does through its verbs.
    pub signs: u64,
    /// The verbs that are packing or fetching files.
    pub moving_files: usize,
    /// Its `idle_timeout`, if that has stopped it.
    pub idle_for: Option<std::time::Duration>,
    pub usage: Option<Usage>,
}

impl State {
    /// Lets go of the checkpoints that a server has.
    pub fn release_checkpoints(&mut self) {
        self.checkpoints.retain(|(note, _)| *note > self.stored);
    }

    /// A step, a save, a spawn or a wait has begun or ended.
    pub fn note_activity(&mut self) {
        self.active_at = Some(Instant::now());
        self.signs += 1;
    }
}

/// Keeps the attempt from being suspended or handed back.
pub(super) struct Busy(pub Verbs);

impl Busy {
    pub fn new(verbs: &Verbs, state: &mut State) -> Self {
        state.note_activity();
        state.busy += 1;
        Self(verbs.clone())
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        let mut state = self.0.state();
        state.busy -= 1;
        state.note_activity();
        if state.is_leaving {
            self.0.0.changed.notify_waiters();
        }
    }
}

impl Verbs {
    pub(super) fn busy(&self) -> Busy {
        Busy::new(self, &mut self.state())
    }

    /// Gives a note to the holder, which numbers it as this does.
    pub(super) fn post(&self, note: Note) -> Result<u64, Refusal> {
        let mut state = self.state();
        if let Some(refusal) = state.broken.clone().or_else(|| state.has_ended.then(ended)) {
            return Err(refusal);
        }
        let weight = note.weight();
        state.last_note += 1;
        state.signs += 1;
        if let Note::Save(_) = note {
            state.last_save = state.last_note;
        }
        state.weights.push_back(weight);
        state.backlog += weight;
        self.0.worker.backlog.fetch_add(weight, Relaxed);
        self.0.worker.events.send(Event::Note(self.0.token, Box::new(note)));
        Ok(state.last_note)
    }

    /// Waits until the backlog has room. One that has none holds notes of this attempt, so word of them will come.
    pub(super) async fn room(&self) -> Result<(), Refusal> {
        self.until_notes(|state| {
            state.backlog < OWN_BACKLOG
                || (state.backlog < ATTEMPT_BACKLOG && self.0.worker.backlog.load(Relaxed) < WORKER_BACKLOG)
        })
        .await
    }

    pub(super) async fn confirmation(&self, note: u64) -> Result<(), Refusal> {
        self.until_notes(|state| state.confirmed >= note).await
    }

    /// Waits until a server has committed all that the attempt has saved and emitted so far.
    pub async fn sync(&self) -> Result<(), Refusal> {
        self.ready().await?;
        let _busy = self.busy();
        let last = self.state().last_note;
        self.until_notes(|state| state.stored >= last).await
    }

    pub(super) async fn until_notes(&self, test: impl Fn(&State) -> bool) -> Result<(), Refusal> {
        self.until(|state| if test(state) { Some(Ok(())) } else { state.broken.clone().map(Err) }).await
    }

    /// The holder has confirmed the notes up to one number, and a server has stored those up to another.
    pub(in crate::worker) fn handle_confirmed(&self, confirmed: u64, stored: u64) {
        let mut state = self.state();
        let count = (stored.saturating_sub(state.stored) as usize).min(state.weights.len());
        let freed: usize = state.weights.drain(..count).sum();
        state.backlog -= freed;
        self.0.worker.backlog.fetch_sub(freed, Relaxed);
        (state.confirmed, state.stored) = (confirmed, stored);
        state.release_checkpoints();
        self.0.changed.notify_waiters();
    }

    /// No further note will be stored.
    pub(in crate::worker) fn handle_refused(&self, refusal: Refusal) {
        self.state().broken.get_or_insert(refusal);
        self.0.changed.notify_waiters();
    }

    pub(in crate::worker) fn handle_answer(&self, call: u64, answer: Result<Answer, Refusal>) {
        if let Some(caller) = self.state().calls.remove(&call) {
            let _ = caller.send(answer);
        }
    }

    pub(in crate::worker) fn take_progress(&self) -> Option<TaskProgress> {
        self.state().progress.take()
    }

    /// The worker is draining, and hands its attempts back at their next save.
    pub(in crate::worker) fn leave_at_save(&self) {
        let mut state = self.state();
        state.is_leaving = !self.0.situation.is_at_most_once;
        self.suspend_if_due(&mut state);
    }

    /// The holder wants the attempt stopped.
    pub(in crate::worker) fn stop(&self) {
        let mut state = self.state();
        self.suspend_if_waiting(&mut state);
        self.0.stop.cancel();
        self.0.changed.notify_waiters();
    }

    /// The executor has ended. Gives what to report.
    pub(in crate::worker) fn conclude(&self, ending: Ending) -> Ending {
        let mut state = self.state();
        state.has_ended = true;
        state.calls.clear();
        self.0.changed.notify_waiters();
        match (state.verdict.clone(), ending) {
            (Some(verdict @ Ending::Postponed { .. }), _)
            | (Some(verdict), Ending::Released { .. } | Ending::Fenced) => verdict,
            (None, Ending::Released { started: true }) if state.idle_for.is_some() => {
                let limit = format_duration(state.idle_for.unwrap_or_default());
                let message =
                    format!("it printed, saved and reported nothing for its idle_timeout of {limit}");
                Ending::Failed {
                    error: Failure::new(code::IDLE_TIMEOUT, message),
                    exit_code: None,
                    retry: true,
                }
            }
            (_, ending) => ending,
        }
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        if let Ok(State { backlog: backlog @ 1.., .. }) = self.state.get_mut() {
            self.worker.backlog.fetch_sub(*backlog, Relaxed);
        }
    }
}
