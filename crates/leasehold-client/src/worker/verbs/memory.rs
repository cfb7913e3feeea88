//! An attempt's copy of what its task has saved, and the names that it has used.

use std::collections::BTreeMap;
use std::path::Path;

use leasehold_model::{Json, Refusal, Saved, SavedKind, Timestamp, check_name, code};
use leasehold_wire::{Totals, name_taken};

use super::Verbs;
use super::spill::{Extent, Spill};

/// Values past this many bytes go to a file.
const HELD_BYTES: usize = 4 << 20;
/// A value this small takes less memory than its name and times do.
const SMALL_BYTES: usize = 128;

#[derive(Default)]
pub(super) struct Memory {
    pub totals: Totals,
    entries: BTreeMap<String, Entry>,
    /// The names that a verb of this attempt is using or has used, each with whether that verb has come to its end.
    used: BTreeMap<String, (SavedKind, bool)>,
    pub held_bytes: usize,
    spill: Option<Box<Spill>>,
}

struct Entry {
    saved: Saved,
    /// Where its value is, if not in `saved`.
    extent: Option<Extent>,
    note: u64,
}

/// What is saved under a name.
pub(super) struct Found {
    pub saved: Saved,
    /// The note of this attempt that saved it, or 0.
    pub note: u64,
}

impl Memory {
    pub fn find(&self, name: &str) -> Result<Option<Found>, Refusal> {
        let Some(entry) = self.entries.get(name) else { return Ok(None) };
        let mut saved = entry.saved.clone();
        if let (Some(extent), Some(spill)) = (entry.extent, &self.spill) {
            saved.value = Some(spill.read(extent).map_err(|error| {
                let message = format!("the worker cannot read its copy of {name:?} from its disk: {error}");
                Refusal::new(code::WORKER_FAULT, message)
            })?);
        }
        Ok(Some(Found { saved, note: entry.note }))
    }

    /// Applies the rules that the server will apply.
    pub fn count(&mut self, new: &mut Saved) -> Result<bool, Refusal> {
        self.totals.save(new, self.entries.get(&new.name).map(|entry| &entry.saved))
    }

    /// Keeps a value in place of any that has its name. If the disk will not take it, memory does.
    pub fn keep(&mut self, mut saved: Saved, note: u64, spill_in: &Path) {
        let length = |saved: &Saved| saved.value.as_ref().map_or(0, |value| value.as_str().len());
        if let Some(old) = self.entries.remove(&saved.name) {
            self.held_bytes -= length(&old.saved);
            if let (Some(extent), Some(spill)) = (old.extent, &mut self.spill) {
                spill.free(extent);
            }
        }
        let is_too_much = length(&saved) > SMALL_BYTES && self.held_bytes + length(&saved) > HELD_BYTES;
        let extent = saved.value.as_ref().filter(|_| is_too_much).and_then(|it| self.spill(it, spill_in));
        if extent.is_some() {
            saved.value = None;
        }
        self.held_bytes += length(&saved);
        self.entries.insert(saved.name.clone(), Entry { saved, extent, note });
    }

    fn spill(&mut self, value: &Json, folder: &Path) -> Option<Extent> {
        if self.spill.is_none() {
            self.spill = Spill::create(folder).ok().map(Box::new);
        }
        self.spill.as_mut()?.write(value).ok()
    }

    pub fn spent_names(&self) -> Vec<(String, SavedKind)> {
        let spent = self.used.iter().filter(|(_, (_, is_spent))| *is_spent);
        spent.map(|(name, (kind, _))| (name.clone(), *kind)).collect()
    }

    pub fn spend_names(&mut self, names: Vec<(String, SavedKind)>) {
        self.used.extend(names.into_iter().map(|(name, kind)| (name, (kind, true))));
    }

    /// Refuses a name that belongs to another verb.
    pub fn check_verb(&self, name: &str, wanted: SavedKind) -> Result<(), Refusal> {
        let had = self
            .entries
            .get(name)
            .map(|entry| entry.saved.kind)
            .or(self.used.get(name).map(|(kind, _)| *kind));
        match had.filter(|had| had.verb() != wanted.verb()) {
            Some(had) => Err(name_taken(&Saved::new(name.into(), had, 0, Timestamp::EPOCH), wanted)),
            None => Ok(()),
        }
    }
}

/// A name that a verb is using. Unless the verb comes to its end, the name is free again when this is dropped.
pub(super) struct Reserved {
    verbs: Verbs,
    pub name: String,
    is_spent: bool,
}

impl Reserved {
    pub fn spend(mut self) {
        self.is_spent = true;
    }
}

impl Drop for Reserved {
    fn drop(&mut self) {
        let used = &mut self.verbs.memory().used;
        if !self.is_spent {
            used.remove(&self.name);
        } else if let Some((_, is_spent)) = used.get_mut(&self.name) {
            *is_spent = true;
        }
    }
}

impl Verbs {
    /// Takes a name for a verb that may use it once in an attempt, and gives what is saved under it.
    pub(super) async fn reserve(
        &self,
        name: &str,
        kind: SavedKind,
    ) -> Result<(Reserved, Option<Saved>), Refusal> {
        let verb = kind.verb();
        check_name("the name", name)?;
        self.ready().await?;
        let found = {
            let mut memory = self.memory();
            memory.check_verb(name, kind)?;
            if memory.used.contains_key(name) {
                let message = format!(
                    "this attempt has used {name:?} for a `{verb}` already: give each a name of its own, such as \
                     one with the number of the round in it"
                );
                return Err(Refusal::new(code::CONFLICT, message));
            }
            let found = memory.find(name)?;
            if found.is_none() {
                // A step that could not be saved had better not run.
                let mut totals = memory.totals;
                totals.save(&mut self.blank(name, kind), None)?;
            }
            memory.used.insert(name.into(), (kind, false));
            found
        };
        let reserved = Reserved { verbs: self.clone(), name: name.into(), is_spent: false };
        let Some(Found { saved, note }) = found else { return Ok((reserved, None)) };
        // The verb that saved it may have been dropped before it was confirmed.
        self.confirmation(note).await?;
        Ok((reserved, Some(saved)))
    }

    /// Takes a name again that a verb had under the worker's last build.
    pub(super) fn reserve_again(&self, name: String, kind: SavedKind) -> Reserved {
        self.memory().used.insert(name.clone(), (kind, false));
        Reserved { verbs: self.clone(), name, is_spent: false }
    }

    pub(super) fn blank(&self, name: &str, kind: SavedKind) -> Saved {
        Saved::new(name.into(), kind, self.0.token.attempt, self.now())
    }
}
