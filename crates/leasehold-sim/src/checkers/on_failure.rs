//! Work that fails makes its `on_failure` task in that commit, once for each failure, and nothing else makes one.

use leasehold_model::{EventType, ON_FAILURE_OF};
use leasehold_record::{About, is_called_off};

use super::{Checker, Verdict, View};
use crate::facts::Commit;
use crate::marks::{Mark, Marks};

pub struct OnFailure;

impl Checker for OnFailure {
    /// The events show each failure, even one that a retry has undone within the batch.
    fn committed(&mut self, view: &View, commit: &Commit, marks: &mut Marks) -> Verdict {
        let store = view.store();
        let failures = commit.events.iter().filter_map(|event| match (event.kind, &event.about) {
            (EventType::TaskFailed, About::Task(id, _)) => {
                let spec = store.task(*id)?.spec();
                spec.on_failure.as_ref().map(|_| (id.to_string(), spec.tenant_or_default()))
            }
            // A job whose task a user has cancelled pages nobody.
            (EventType::JobFailed, About::Job(id)) if !event.error.as_deref().is_some_and(is_called_off) => {
                let row = store.job(*id)?;
                row.record.outline.policy.on_failure.as_ref().map(|_| (id.to_string(), row.plan().tenant()))
            }
            _ => None,
        });
        let new = commit
            .tasks
            .iter()
            .filter(|(_, before)| before.is_none())
            .map(|(seq, _)| store.tasks[seq].spec());
        let made =
            new.filter_map(|spec| Some((spec.meta.get(ON_FAILURE_OF)?.clone(), spec.tenant_or_default())));
        let (mut failures, mut made) = (Vec::from_iter(failures), Vec::from_iter(made));
        failures.sort_unstable();
        made.sort_unstable();
        ensure!(
            failures == made,
            "{failures:?} have failed with an on_failure, and tasks are made for {made:?}"
        );
        marks.hit_if(!made.is_empty(), Mark::FailureFollowedUp);
        Ok(())
    }
}
