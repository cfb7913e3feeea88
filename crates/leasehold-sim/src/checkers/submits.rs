//! However often a submit is repeated it creates its work once, and a key names one task or job.

use std::collections::BTreeSet;

use leasehold_engine::{Reply, Request, Sent};
use leasehold_model::ON_FAILURE_OF;
use leasehold_record::{JobRecord, Receipt};

use super::{Checker, Verdict, View};
use crate::facts::{Commit, Fact};
use crate::marks::{Mark, Marks};
use crate::store::TaskRow;

#[derive(Default)]
pub struct Submits {
    /// Workloads give every task and job a name of its own.
    names: BTreeSet<Option<String>>,
    /// Whether it is a job's, the tenant, and the key.
    keys: BTreeSet<(bool, String, String)>,
}

impl Submits {
    fn created(
        &mut self,
        is_job: bool,
        name: &Option<String>,
        tenant: &str,
        key: &Option<String>,
    ) -> Verdict {
        ensure!(self.names.insert(name.clone()), "{name:?} was created twice");
        let is_free = key.as_ref().is_none_or(|key| self.keys.insert((is_job, tenant.into(), key.clone())));
        ensure!(is_free, "{name:?} was created though the key {key:?} was taken");
        Ok(())
    }
}

impl Checker for Submits {
    fn committed(&mut self, view: &View, commit: &Commit, _: &mut Marks) -> Verdict {
        for (seq, _) in commit.jobs.iter().filter(|(_, before)| before.is_none()) {
            let row = &view.store().jobs[seq];
            if let JobRecord { firing: None, .. } = &row.record {
                let plan = row.plan();
                self.created(true, &plan.name, plan.tenant(), &plan.key)?;
            }
        }
        let new = commit.tasks.iter().filter(|(_, before)| before.is_none());
        let is_submitted = |row: &&TaskRow| {
            let follows_failure = row.spec().meta.contains_key(ON_FAILURE_OF);
            row.job().is_none()
                && row.record.origin.firing.is_none()
                && row.parent.is_none()
                && !follows_failure
        };
        for row in new.map(|(seq, _)| &view.store().tasks[seq]).filter(is_submitted) {
            self.created(false, &row.spec().name, row.spec().tenant_or_default(), &row.spec().key)?;
        }
        Ok(())
    }

    fn observe(&mut self, view: &View, fact: &Fact, marks: &mut Marks) -> Verdict {
        let Fact::Answered(_, asked, Ok(Reply::Receipt(receipt))) = fact else { return Ok(()) };
        let store = view.store();
        let request_id = match (&asked.request, receipt) {
            (Request::Submit(specs, _, request_id), _) => {
                ensure!(receipt.tasks().count() == specs.len(), "{receipt:?} is for {} tasks", specs.len());
                for (spec, (id, duplicate)) in specs.iter().zip(receipt.tasks()) {
                    let stored = store.tasks[&id.seq()].spec();
                    let has_its_key =
                        spec.key.is_some() && (&stored.key, &stored.tenant) == (&spec.key, &spec.tenant);
                    ensure!(
                        if duplicate { has_its_key } else { stored == &**spec },
                        "{id} is not {:?}",
                        spec.name
                    );
                    marks.hit_if(duplicate, Mark::DuplicateKey);
                }
                request_id
            }
            (Request::SubmitJob(plan, _, request_id), &Receipt::Job { id, duplicate }) => {
                let stored = store.jobs[&id.seq()].plan();
                let has_its_key =
                    plan.key.is_some() && (&stored.key, stored.tenant()) == (&plan.key, plan.tenant());
                ensure!(
                    if duplicate { has_its_key } else { stored.name == plan.name },
                    "{id} is not {:?}",
                    plan.name
                );
                request_id
            }
            (Request::Trigger(.., request_id), Receipt::Trigger(_))
            | (Request::Backfill(.., request_id), Receipt::Backfill)
            | (Request::Send(.., request_id), Receipt::Message { .. }) => request_id,
            (request, _) => return Err(format!("{request:?} got {receipt:?}")),
        };
        let Some(request_id) = request_id else { return Ok(()) };
        let record = store.requests.get(&request_id.key).filter(|record| record.receipt == *receipt);
        let record =
            record.ok_or_else(|| format!("{:?} got a receipt that is not stored", request_id.key.id))?;
        marks.hit_if(request_id.sent == Sent::Again && !record.overtook, Mark::SubmitRepeated);
        marks.hit_if(request_id.sent == Sent::First && record.overtook, Mark::SubmitOvertaken);
        Ok(())
    }
}
