//! An attempt's verbs, as they pass to the worker's next build.
//!
//! Little has to pass. All its notes are stored by then, so the next build loads what is saved as a later attempt would.
//! A verb that is under way is dropped, and whoever serves its caller begins it again.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use leasehold_model::{SavedKind, Timestamp, Token};
use leasehold_wire::{Situation, Terms};
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::files::Folder;
use super::{Space, Surroundings, Verbs};

#[derive(Serialize, Deserialize)]
pub(in crate::worker) struct CarriedVerbs {
    space: Space,
    folder: Option<Folder>,
    pub situation: Situation,
    /// What is left of it.
    pub timeout: Option<Duration>,
    is_supported: bool,
    last_note: u64,
    /// The names that may not be used again.
    spent: Vec<(String, SavedKind)>,
}

impl CarriedVerbs {
    pub fn folder(&self) -> Option<&Path> {
        Some(&self.folder.as_ref()?.path)
    }
}

/// What a step that is under way needs in order to go on in the next build.
#[derive(Clone, Serialize, Deserialize)]
pub struct OpenStep {
    pub(super) name: String,
    pub(super) started_at: Timestamp,
}

impl Verbs {
    /// The lease of the attempt.
    pub fn token(&self) -> Token {
        self.0.token
    }

    /// Whether it has been told to stop, by the worker or by its own verbs.
    pub(in crate::worker) fn is_stopping(&self) -> bool {
        self.0.stop.is_cancelled()
    }

    /// The attempt runs on code that has been replaced. If the worker's drains hand attempts back at their next save,
    /// so is this one.
    pub fn retire(&self) {
        if self.0.worker.hands_back_at_save {
            self.leave_at_save();
        }
    }

    pub(in crate::worker) fn carry(&self) -> CarriedVerbs {
        let (spent, now) = (self.memory().spent_names(), self.now());
        let state = self.state();
        // A `receive` or a `spawn` saves with no note.
        let has_saved = self.0.situation.has_saved || state.last_note > 0 || state.last_call > 0;
        CarriedVerbs {
            space: self.0.space,
            folder: self.0.folder.get().map(|folder| Folder::clone(folder)),
            situation: Situation {
                now: Some(now),
                has_saved: has_saved && state.is_supported,
                ..self.0.situation
            },
            timeout: self.0.timeout.map(|timeout| timeout.saturating_sub(self.0.granted_at.elapsed())),
            is_supported: state.is_supported,
            last_note: state.last_note,
            spent,
        }
    }

    pub(in crate::worker) fn take_over(
        terms: Terms,
        carried: CarriedVerbs,
        stop: CancellationToken,
        worker: Arc<Surroundings>,
    ) -> Self {
        let verbs =
            Self::in_space(terms, carried.space, carried.situation, carried.is_supported, stop, worker);
        if let Some(folder) = carried.folder {
            let _ = verbs.0.folder.set(Box::new(folder));
        }
        verbs.memory().spend_names(carried.spent);
        let (mut state, last) = (verbs.state(), carried.last_note);
        (state.last_note, state.confirmed, state.stored) = (last, last, last);
        drop(state);
        verbs
    }
}
