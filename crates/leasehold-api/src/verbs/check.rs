//! What a verb must keep to before the engine is given it. The engine checks what depends on the task.

use leasehold_model::limits::{CHILDREN, WAIT_TOPICS};
use leasehold_model::mistake::Within;
use leasehold_model::{Refusal, Saved, SavedKind, TaskId, check, check_name, code};
use leasehold_wire::{BYTES_PER_WRITE, NOTES_PER_WRITE, Note, Wait};

use crate::refusals::invalid;

/// Gives the notes as they are to be stored.
pub(super) fn notes(first: Option<u64>, notes: Vec<Note>) -> Result<Vec<Note>, Refusal> {
    if first == Some(0) {
        return Err(invalid("an attempt's sequence numbers count from 1"));
    }
    let is_heavy = notes.len() > 1 && notes.iter().map(Note::weight).sum::<usize>() > BYTES_PER_WRITE;
    if is_heavy || notes.len() > NOTES_PER_WRITE {
        let kib = BYTES_PER_WRITE >> 10;
        let message =
            format!("one write has a single note, or up to {NOTES_PER_WRITE} in {kib} KiB: split it");
        return Err(Refusal::new(code::TOO_LARGE, message));
    }
    let check = |note| match note {
        Note::Save(given) => saved(given).map(Note::Save),
        Note::Emit(value) => value.check("the event").map(|()| Note::Emit(value)),
    };
    notes.into_iter().map(check).collect()
}

/// Takes only the fields that are the worker's to give. A note can forge no message and no child.
fn saved(given: Saved) -> Result<Saved, Refusal> {
    check_name("the name", &given.name)?;
    let mut saved = Saved::new(given.name, given.kind, 0, given.saved_at);
    saved.started_at = given.started_at.min(given.saved_at);
    match saved.kind {
        SavedKind::Step | SavedKind::Value => {
            if let Some(value) = &given.value {
                value.check(&format!("the value of {:?}", saved.name))?;
            }
            saved.files = given.files.filter(|_| saved.kind == SavedKind::Value);
            Ok(saved.with_value(given.value))
        }
        SavedKind::Sleep | SavedKind::Receiving => {
            let no_time = || invalid(format!("{:?} is a wait, so it needs an `until`", saved.name));
            saved.until = Some(given.until.ok_or_else(no_time)?);
            Ok(saved)
        }
        kind => Err(invalid(format!("a note saves a step, a value or the time of a wait, not a {kind}"))),
    }
}

pub(super) fn receive(name: &str, topics: &[String]) -> Result<(), Refusal> {
    check_name("the name", name)?;
    if topics.is_empty() {
        return Err(invalid("topics: name at least one"));
    }
    Ok(check::names(topics, WAIT_TOPICS).within("topics")?)
}

pub(super) fn children(ids: &[TaskId]) -> Result<(), Refusal> {
    if ids.len() > CHILDREN as usize {
        let message = format!("children: {} are past the limit of {CHILDREN}", ids.len());
        return Err(Refusal::new(code::TOO_LARGE, message));
    }
    Ok(())
}

/// Checks what a suspended task is to wait for.
pub fn wait(wait: &Wait) -> Result<(), Refusal> {
    check::names(&wait.topics, WAIT_TOPICS).within("topics")?;
    children(&wait.children)
}
