//! `step`, `save`, `load` and `emit`, which need no server.

use std::time::Duration;

use leasehold_model::{Json, Refusal, Saved, SavedKind, Timestamp, check_name, code};
use leasehold_wire::{Ending, Note};
use tokio::time::timeout;

use super::memory::Reserved;
use super::state::{Busy, State};
use super::{OpenStep, Verbs};

/// While an attempt is being handed back, a new step waits for those under way to end. They may in turn be waiting
/// for it, in a way that cannot be seen from here, so after this long it runs.
const LONGEST_HOLD: Duration = Duration::from_secs(60);

/// What [`Verbs::begin_step`] has found.
pub enum Begun {
    /// The step has run, with this result.
    Saved(Json),
    /// It is to be run now.
    Run(StepGuard),
}

/// A step that is under way. While it lives, the attempt is neither suspended nor handed back at a save.
///
/// Dropping it saves nothing and frees the name, so that a step that has failed can be tried again.
pub struct StepGuard {
    reserved: Reserved,
    busy: Busy,
    started_at: Timestamp,
}

impl StepGuard {
    /// What [`Verbs::resume_step`] takes.
    pub fn carry(&self) -> OpenStep {
        OpenStep { name: self.reserved.name.clone(), started_at: self.started_at }
    }

    /// Saves the step's result, and waits until that is confirmed. If the attempt is handed back here, it does not
    /// return.
    pub async fn finish(self, value: Json) -> Result<(), Refusal> {
        let Self { reserved, busy, started_at } = self;
        let verbs = busy.0.clone();
        let mut saved = verbs.with_value(&reserved.name, SavedKind::Step, value)?;
        saved.started_at = started_at;
        // After an upgrade, what is saved may still be on its way.
        verbs.ready().await?;
        verbs.confirmation(verbs.write(saved)?).await?;
        reserved.spend();
        verbs.after_save(busy).await
    }
}

impl Verbs {
    /// Gives the result that is saved under the name, or else leave to run the step. An attempt that is stopping
    /// gets no such leave.
    pub async fn begin_step(&self, name: &str) -> Result<Begun, Refusal> {
        self.begin(name, false).await
    }

    /// The same, for a step that is known to be a part of another. A hand-back waits for the outer one to end, so it
    /// must not hold this one up.
    pub async fn begin_inner_step(&self, name: &str) -> Result<Begun, Refusal> {
        self.begin(name, true).await
    }

    /// Goes on with a step that was under way in the worker's last build. If its result was saved there, that stands.
    pub fn resume_step(&self, OpenStep { name, started_at }: OpenStep) -> StepGuard {
        StepGuard { reserved: self.reserve_again(name, SavedKind::Step), busy: self.busy(), started_at }
    }

    async fn begin(&self, name: &str, is_inner: bool) -> Result<Begun, Refusal> {
        let (reserved, saved) = self.reserve(name, SavedKind::Step).await?;
        if let Some(saved) = saved {
            reserved.spend();
            self.state().note_activity();
            return Ok(Begun::Saved(saved.value.unwrap_or_default()));
        }
        self.room().await?;
        let admit = |state: &mut State, must_run: bool| {
            self.hand_back_if_idle(state);
            if self.0.stop.is_cancelled() {
                return Some(Ok(None));
            }
            (must_run || !state.is_leaving).then(|| Ok(Some(Busy::new(self, state))))
        };
        let admitted = match timeout(LONGEST_HOLD, self.until(|state| admit(state, is_inner))).await {
            Ok(admitted) => admitted,
            Err(_) => self.until(|state| admit(state, true)).await,
        };
        match admitted? {
            Some(busy) => Ok(Begun::Run(StepGuard { reserved, busy, started_at: self.now() })),
            None => Err(self.stopping().await),
        }
    }

    /// Saves a value in place of the one that has its name, and waits until that is confirmed. If the attempt is
    /// handed back here, it does not return.
    pub async fn save(&self, name: &str, value: Json) -> Result<(), Refusal> {
        check_name("the name", name)?;
        let saved = self.with_value(name, SavedKind::Value, value)?;
        self.ready().await?;
        let busy = self.busy();
        self.room().await?;
        self.confirmation(self.write(saved)?).await?;
        self.after_save(busy).await
    }

    /// Gives the value, the step's result or the message that is saved under the name.
    pub async fn load(&self, name: &str) -> Result<Option<Json>, Refusal> {
        check_name("the name", name)?;
        self.ready().await?;
        let Some(found) = self.memory().find(name)? else { return Ok(None) };
        match found.saved.kind {
            SavedKind::Value | SavedKind::Step | SavedKind::Message => {
                Ok(Some(found.saved.value.unwrap_or_default()))
            }
            SavedKind::Receiving | SavedKind::Timeout => Ok(None),
            kind => Err(Refusal::new(
                code::CONFLICT,
                format!("{name:?} was saved by `{}`, which leaves no value to load", kind.verb()),
            )),
        }
    }

    /// Adds an event for the task's end user. It waits only if the backlog is full.
    pub async fn emit(&self, value: Json) -> Result<(), Refusal> {
        value.check("the event")?;
        self.ready().await?;
        self.room().await?;
        let mut memory = self.memory();
        memory.totals.emit(&value)?;
        self.post(Note::Emit(value)).map(drop)
    }

    pub(super) fn with_value(&self, name: &str, kind: SavedKind, value: Json) -> Result<Saved, Refusal> {
        value.check(&format!("the value of {name:?}"))?;
        Ok(self.blank(name, kind).with_value(Some(value)))
    }

    /// Saves, and gives the number of the note.
    pub(super) fn write(&self, mut saved: Saved) -> Result<u64, Refusal> {
        let mut memory = self.memory();
        memory.check_verb(&saved.name, saved.kind)?;
        if !memory.count(&mut saved)? {
            return Ok(0);
        }
        let note = self.post(Note::Save(saved.clone()))?;
        memory.keep(saved, note, &self.0.worker.spill_in);
        Ok(note)
    }

    pub(super) async fn after_save(&self, busy: Busy) -> Result<(), Refusal> {
        drop(busy);
        let is_handed_back = {
            let mut state = self.state();
            self.hand_back_if_idle(&mut state);
            matches!(state.verdict, Some(Ending::Released { .. }))
        };
        if is_handed_back { Err(self.stopping().await) } else { Ok(()) }
    }

    fn hand_back_if_idle(&self, state: &mut State) {
        if state.is_leaving && state.busy == 0 {
            self.end_with(state, Ending::Released { started: true });
        }
    }
}
