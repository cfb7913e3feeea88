//! No submit, retry or fan-out takes the unfinished tasks past the server's bound, or past a tenant's share.

use leasehold_model::{DEFAULT_NAME, ON_FAILURE_OF, TaskState, code};
use leasehold_record::Turn;

use super::{Checker, Verdict, View};
use crate::facts::{Commit, Fact};
use crate::marks::{Mark, Marks};
use crate::store::{Store, TaskRow};

pub struct Admission;

/// Checks one bound, on the tasks of one tenant or of all.
fn check(store: &Store, commit: &Commit, tenant: Option<&str>, most: u64) -> Verdict {
    let counts = |row: &&TaskRow| {
        !row.progress.state.is_final() && tenant.is_none_or(|tenant| row.spec().tenant_or_default() == tenant)
    };
    let added = || {
        let new = commit
            .tasks
            .iter()
            .filter(|(_, before)| before.as_ref().is_none_or(|it| it.progress.state.is_final()));
        new.map(|(seq, _)| &store.tasks[seq]).filter(counts)
    };
    // A commit, a cleanup and an `on_failure` are made whatever the bounds.
    let is_hook = |row: &&TaskRow| {
        store.step_of(row).is_some_and(|step| !step.is_ordinary())
            || row.spec().meta.contains_key(ON_FAILURE_OF)
    };
    let hooks = added().filter(is_hook).count();
    let unfinished = store.live().filter(counts).count() - hooks;
    if added().count() == hooks || unfinished as u64 <= most {
        return Ok(());
    }
    let fans_out = added().any(|row| store.step_of(row).is_some_and(|step| step.source().is_some()));
    let was_moving =
        |row: &TaskRow| row.progress.state != TaskState::Waiting && !commit.wrote(row.id().seq());
    let stood_still = !store.live().filter(counts).any(was_moving);
    let is_in_line = |row: &&TaskRow| {
        row.record
            .origin
            .member
            .and_then(|it| store.job(it.job))
            .is_some_and(|job| job.progress.turn != Turn::Has)
    };
    let in_line = store.live().filter(counts).filter(is_in_line).count();
    let was_within = (unfinished + hooks).saturating_sub(added().count() + in_line) as u64 <= most;
    ensure!(
        fans_out && stood_still && was_within,
        "{unfinished} tasks of {tenant:?} are unfinished, and {most} may be"
    );
    Ok(())
}

impl Checker for Admission {
    fn committed(&mut self, view: &View, commit: &Commit, _: &mut Marks) -> Verdict {
        // A server counts only what it has reloaded.
        if !commit.provenance.reloaded {
            return Ok(());
        }
        let (store, settings) = (view.store(), &view.history.settings);
        check(store, commit, None, settings.max_unfinished)?;
        let share = (settings.max_unfinished * u64::from(settings.tenant_share)).div_ceil(100);
        let tenants = commit.tasks.iter().map(|(seq, _)| store.tasks[seq].spec().tenant_or_default());
        let mut tenants: Vec<&str> = tenants.filter(|tenant| *tenant != DEFAULT_NAME).collect();
        tenants.dedup();
        tenants.into_iter().try_for_each(|tenant| check(store, commit, Some(tenant), share))
    }

    fn observe(&mut self, _: &View, fact: &Fact, marks: &mut Marks) -> Verdict {
        let is_refusal =
            matches!(fact, Fact::Answered(_, _, Err(refusal)) if refusal.code == code::OVERLOADED);
        marks.hit_if(is_refusal, Mark::RefusedForWantOfRoom);
        Ok(())
    }
}
