//! Keeps a task from having the `serial` value of an ancestor that may be waiting for it.
//!
//! The ancestor keeps its turn while it is suspended, so neither could ever go on. Three things could bring that about in a
//! line of unfinished tasks, and are then refused: a spawn, the retry of any task in the line, and an edit of its job.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use leasehold_model::{Refusal, TaskId, code};
use leasehold_record::outline::Outline;

use super::Engine;
use super::task::Task;

fn not_reloaded(whom: &str) -> Refusal {
    Refusal::new(code::UNAVAILABLE, format!("the server has not yet reloaded the task's {whom}"))
}

fn deadlock(who: &str, ancestor: TaskId, serial: &str, remedy: &str) -> Refusal {
    let message = format!(
        "{who} would wait for ever behind its ancestor {ancestor}, which has the serial value {serial:?}: {remedy}"
    );
    Refusal::new(code::CONFLICT, message)
}

impl Engine {
    /// The serial values of a task and of the unbroken line of unfinished tasks above it, each with the task that has it.
    fn serials_from<'a>(&'a self, mut task: &'a Task) -> Result<Vec<(Arc<str>, TaskId)>, Refusal> {
        let mut serials = Vec::new();
        loop {
            serials.extend(task.serial().map(|(_, value)| (value, task.id)));
            let Some(parent) = task.parent() else { return Ok(serials) };
            match self.find_task(parent.id) {
                Some(parent) if !parent.state().is_final() => task = parent,
                None if self.is_reloading() => return Err(not_reloaded("ancestors")),
                _ => return Ok(serials),
            }
        }
    }

    pub(super) fn check_serial_of_child(&self, parent: &Task, serial: &str) -> Result<(), Refusal> {
        match self.serials_from(parent)?.into_iter().find(|(value, _)| **value == *serial) {
            Some((_, ancestor)) => Err(deadlock("the child", ancestor, serial, "give it another")),
            None => Ok(()),
        }
    }

    /// For a final task in no job that is about to be retried.
    pub(super) fn check_serials_of_kin(&self, task: &Task) -> Result<(), Refusal> {
        if !task.progress().course.has_children && (task.parent().is_none() || task.serial().is_none()) {
            return Ok(());
        }
        self.check_from(task, &self.serials_from(task)?)
    }

    /// For the tasks of a job that are unfinished once these have been retried, with the values that `outline` gives them.
    /// They have no ancestors.
    pub(super) fn check_serials_in_job(
        &self,
        tasks: impl Iterator<Item = u64>,
        outline: &Outline,
        revived: &[u64],
    ) -> Result<(), Refusal> {
        let revived = BTreeSet::from_iter(revived);
        let mut serials = BTreeMap::new();
        for task in tasks.map(|seq| self.task(seq)).filter(|task| task.progress().course.has_children) {
            let Some(member) = task.member() else { continue };
            let brief = outline.steps[member.step as usize].brief;
            let Some(serial) = serials.entry(member.step).or_insert_with(|| outline.brief(brief).serial)
            else {
                continue;
            };
            let is_changed = task.serial().is_none_or(|(_, value)| *value != **serial);
            if revived.contains(&task.id.seq()) || (is_changed && !task.state().is_final()) {
                self.check_from(task, &[(serial.as_str().into(), task.id)])?;
            }
        }
        Ok(())
    }

    /// Refuses if a task, or one of an unbroken line of unfinished tasks below it, has one of these values of another.
    fn check_from(&self, task: &Task, above: &[(Arc<str>, TaskId)]) -> Result<(), Refusal> {
        if above.is_empty() {
            return Ok(());
        }
        if task.progress().course.has_children && self.is_reloading() {
            return Err(not_reloaded("descendants"));
        }
        let mut below = vec![task.id.seq()];
        while let Some(seq) = below.pop() {
            let (id, own) = (self.task(seq).id, self.task(seq).serial().map(|(_, value)| value));
            if let Some((serial, ancestor)) =
                above.iter().find(|(value, ancestor)| own.as_ref() == Some(value) && *ancestor != id)
            {
                let other = if id == task.id { *ancestor } else { id };
                let remedy = format!("let {other} end first, or cancel it");
                return Err(deadlock(&format!("task {id}"), *ancestor, serial, &remedy));
            }
            below.extend(self.families.children_of(seq));
        }
        Ok(())
    }
}
