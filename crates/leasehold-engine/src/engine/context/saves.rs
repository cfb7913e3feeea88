//! Saving values and events, making children under a name, and forgetting.

use std::collections::BTreeMap;

use leasehold_model::{Refusal, Saved, SavedKind, TaskEvent, TaskId, TaskSpec, Token, code};
use leasehold_record::TreeUser;
use leasehold_wire::{Note, Totals, name_taken};

use crate::engine::Engine;
use crate::{Forget, Reply};

/// All but the value, which may have a megabyte.
fn head(saved: &mut Saved) -> Saved {
    let value = saved.value.take();
    let head = saved.clone();
    saved.value = value;
    head
}

impl Engine {
    /// Stores all the notes that are new, or none.
    pub(super) fn write(
        &mut self,
        token: Token,
        first: Option<u64>,
        notes: Vec<Note>,
    ) -> Result<Reply, Refusal> {
        let (now, known) = (self.clocks.wall(), self.contexts.known(token.task)?);
        let mut totals = known.totals;
        let mut repeated = 0;
        if let Some(first) = first {
            let had = if totals.last_note.0 == token.attempt { totals.last_note.1 } else { 0 };
            if first.saturating_add(notes.len() as u64) <= had {
                return Ok(Reply::Overtaken);
            }
            repeated = had.saturating_add(1).saturating_sub(first).min(notes.len() as u64) as usize;
            // A worker that keeps a counter for each verb would otherwise lose a note without a word.
            if repeated == 1 && matches!(&notes[..], [only] if only.digest() != totals.last_digest) {
                return Ok(Reply::Overtaken);
            }
            if let Some(last) = notes[repeated..].last() {
                totals.last_note = (token.attempt, first.saturating_add(notes.len() as u64 - 1));
                totals.last_digest = last.digest();
            }
        }
        let (mut saved, mut events) = (BTreeMap::<String, Saved>::new(), Vec::new());
        for note in notes.into_iter().skip(repeated) {
            match note {
                Note::Save(mut new) => {
                    new.attempt = token.attempt;
                    // A worker's clock lags by the time that its grant took. A message that is here by now is in time.
                    if new.kind == SavedKind::Receiving {
                        new.until = new.until.map(|until| until.max(now));
                    }
                    let old = saved.get(&new.name).or_else(|| known.saved.get(&new.name));
                    if totals.save(&mut new, old)? {
                        saved.insert(new.name.clone(), new);
                    }
                }
                Note::Emit(value) => {
                    events.push(TaskEvent::new(totals.emit(&value)?, token.attempt, now, value))
                }
            }
        }
        if totals == known.totals && saved.is_empty() {
            return Ok(Reply::Done);
        }
        self.keep(token, totals, saved.into_values());
        if !events.is_empty() {
            self.draft.add_weight(events.iter().map(|event| event.value.as_str().len()).sum());
            self.contexts.unsaved(token.task).write.events.extend(events);
            self.notify(token.task);
        }
        Ok(Reply::Done)
    }

    /// Stores what an attempt has saved, which `totals` has counted in.
    pub(super) fn keep(&mut self, token: Token, totals: Totals, saved: impl ExactSizeIterator<Item = Saved>) {
        let (id, seq, has_advanced) = (token.task, token.task.seq(), saved.len() > 0);
        self.edit_context(id, totals);
        for mut saved in saved {
            self.meters.saves += 1;
            self.draft.add_weight(saved.name.len() + saved.bytes as usize);
            let known = self.contexts.known.get_mut(&seq).expect("it was changed just now");
            let old = known.saved.insert(saved.name.clone(), head(&mut saved));
            if saved.files.is_some() || old.is_some_and(|old| old.files.is_some()) {
                let (user, tenant) =
                    (TreeUser::Saved(seq, saved.name.clone()), self.task(seq).profile.tenant.clone());
                self.draft.set_trees(user, tenant, saved.files.into_iter().collect());
            }
            self.contexts.unsaved(id).saved.insert(saved.name.clone(), saved);
        }
        // A task that gets somewhere has not been killing its workers. An attempt that is presumed lost keeps that
        // one loss, which is its claim to be given back.
        let progress = self.task(seq).progress();
        let losses = if has_advanced { u32::from(progress.reclaimable().is_some()) } else { progress.losses };
        if !progress.course.has_saved || losses != progress.losses {
            let (progress, _) = self.edit(seq);
            (progress.course.has_saved, progress.losses) = (true, losses);
            self.settle(seq);
        }
    }

    /// The child and its name are stored in one commit, so a child is made once.
    pub(super) fn spawn(&mut self, token: Token, name: String, spec: TaskSpec) -> Result<Reply, Refusal> {
        let (now, known) = (self.clocks.wall(), self.contexts.known(token.task)?);
        match known.saved.get(&name) {
            Some(old) if old.kind == SavedKind::Child => return Ok(Reply::Saved(Box::new(old.clone()))),
            Some(old) => return Err(name_taken(old, SavedKind::Child)),
            None => {}
        }
        let (mut totals, mut saved) = (known.totals, Saved::new(name, SavedKind::Child, token.attempt, now));
        totals.save(&mut saved, None)?;
        saved.child = Some(self.create_child(token.task.seq(), token.attempt, spec)?);
        self.keep(token, totals, [saved.clone()].into_iter());
        Ok(Reply::Saved(Box::new(saved)))
    }

    pub(in crate::engine) fn retry_forgetting(&mut self, id: TaskId, forget: Forget) -> Result<(), Refusal> {
        self.find_task(id).ok_or_else(|| Refusal::no_such("task", id))?;
        let Forget::Names(mut names) = forget else {
            self.retry(id)?;
            self.forget_all(id.seq());
            return Ok(());
        };
        let known = self.contexts.known(id)?;
        if let Some(name) = names.iter().find(|name| !known.saved.contains_key(*name)) {
            let message =
                format!("task {id} has saved nothing under {name:?}: `leasehold show {id}` lists its names");
            return Err(Refusal::new(code::NOT_FOUND, message));
        }
        self.retry(id)?;
        let known = self.contexts.known(id)?;
        let mut totals = known.totals;
        names.retain(|name| known.saved.remove(name).inspect(|old| totals.forget(old)).is_some());
        let unsaved = self.edit_context(id, totals);
        unsaved.saved.retain(|name, _| !names.contains(name));
        unsaved.write.forgotten.extend(names);
        Ok(())
    }

    /// Drops all that a task has saved, as it is run again.
    pub(in crate::engine) fn forget_all(&mut self, seq: u64) {
        let task = self.task(seq);
        let (id, has_saved) = (task.id, task.progress().course.has_saved);
        if !has_saved {
            return;
        }
        self.contexts.forgetful.insert(seq);
        if let Some(known) = self.contexts.known.get_mut(&seq) {
            known.totals.forget_all();
            known.saved.clear();
        }
        let unsaved = self.contexts.unsaved(id);
        unsaved.saved.clear();
        unsaved.write.forgets_all = true;
        if let Some(totals) = &mut unsaved.write.totals {
            totals.forget_all();
        }
    }
}
