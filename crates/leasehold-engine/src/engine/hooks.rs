//! The hooks, and how far each has read the feed. The engine stores them in order, and spares their events.

use std::collections::{BTreeMap, BTreeSet};

use leasehold_model::limits::HOOKS;
use leasehold_model::{Refusal, code};
use leasehold_record::{EntryKind, EntryWrite, HookProgress, HookRecord};

#[derive(Default)]
pub(super) struct Hooks {
    all: BTreeMap<String, HookRecord>,
    /// The names that have changed since the last batch was sealed.
    unsaved: BTreeSet<String>,
}

fn no_such(name: &str) -> Refusal {
    Refusal::new(code::NOT_FOUND, format!("there is no hook named {name:?}"))
}

impl Hooks {
    /// Takes in a hook that is stored, and says whether it could be read.
    pub(super) fn load(&mut self, name: &str, body: &str) -> bool {
        serde_json::from_str(body).map(|hook| self.all.insert(name.into(), hook)).is_ok()
    }

    pub(super) fn all(&self) -> Vec<HookRecord> {
        self.all.values().cloned().collect()
    }

    /// The new hook gets the events after this cursor.
    pub(super) fn add(&mut self, mut hook: HookRecord, cursor: u64) -> Result<(), Refusal> {
        let name = hook.spec.name.clone();
        if self.all.contains_key(&name) {
            let message =
                format!("there is a hook named {name:?} already: remove it, or choose another name");
            return Err(Refusal::new(code::CONFLICT, message));
        }
        if self.all.len() >= HOOKS {
            return Err(Refusal::new(
                code::TOO_LARGE,
                format!("there are {HOOKS} hooks already: remove some"),
            ));
        }
        hook.progress.cursor = cursor;
        self.unsaved.insert(name.clone());
        self.all.insert(name, hook);
        Ok(())
    }

    pub(super) fn remove(&mut self, name: String) -> Result<(), Refusal> {
        self.all.remove(&name).ok_or_else(|| no_such(&name))?;
        self.unsaved.insert(name);
        Ok(())
    }

    pub(super) fn advance(&mut self, name: String, id: u64, progress: HookProgress) -> Result<(), Refusal> {
        let hook = self.all.get_mut(&name).filter(|hook| hook.id == id).ok_or_else(|| no_such(&name))?;
        if progress.cursor >= hook.progress.cursor {
            hook.progress = progress;
            self.unsaved.insert(name);
        }
        Ok(())
    }

    /// The cursor of the hook that is furthest behind.
    pub(super) fn slowest(&self) -> Option<u64> {
        self.all.values().map(|hook| hook.progress.cursor).min()
    }

    pub(super) fn take_writes(&mut self) -> impl Iterator<Item = EntryWrite> {
        let encode =
            |hook| serde_json::to_string(hook).expect("strings, times and numbers are always serializable");
        let (unsaved, all) = (std::mem::take(&mut self.unsaved), &self.all);
        unsaved.into_iter().map(move |name| EntryWrite {
            kind: EntryKind::Hook,
            body: all.get(&name).map(encode),
            name,
        })
    }
}
