//! What tasks keep, who names which trees, and which worker is likely to have their bytes.
//!
//! An attempt stores its files first, and then **offers** their tree. It becomes the task's with the attempt's report,
//! if that counts. So an attempt that is superseded or lost leaves nothing, and a success without files is none.

use std::collections::BTreeSet;
use std::sync::Arc;

use leasehold_model::{Digest, Kept, Outcome, Refusal, Token};
use leasehold_record::{Filed, TreeUser};

use super::Engine;
use super::outcome::lease_lost;
use super::task::Task;
use crate::Reply;
use crate::placement::{LeaseKey, WorkerKey};

/// The size of a task's own tree is not known here, and is taken to be this.
const USUAL_TREE_BYTES: u64 = 1 << 20;
/// How many equally loaded workers are compared.
const WORKERS_COMPARED: usize = 64;

impl Engine {
    pub(super) fn show_bearer(&self, token: Token) -> Result<Reply, Refusal> {
        self.check_lease(token)?;
        let is_stopping = self.open_attempt(token).is_some_and(|attempt| attempt.stopping.is_some());
        Ok(Reply::Bearer { tenant: self.task(token.task.seq()).profile.tenant.clone(), is_stopping })
    }

    /// Notes the files that an attempt has stored, which the caller has found whole.
    pub(super) fn offer_files(&mut self, token: Token, kept: Kept) -> Result<(), Refusal> {
        self.check_lease(token)?;
        let (seq, task) = (token.task.seq(), self.task(token.task.seq()));
        if task.state().is_final() {
            return Err(lease_lost(token));
        }
        let others = task.progress().attempts.iter().map(|attempt| attempt.number);
        let others = Vec::from_iter(others.filter(|&number| number != token.attempt));
        self.edit_filed(seq, |filed| {
            filed.offered.retain(|(number, _)| others.contains(number));
            filed.offered.push((token.attempt, kept));
        });
        if let Some(worker) = self.leases.get(token.into()).and_then(|lease| lease.worker) {
            self.fleet.edit(worker, |worker| worker.note_tree(kept.tree.short()));
        }
        Ok(())
    }

    pub(super) fn offered(&self, key: LeaseKey) -> Option<Kept> {
        let offered = &self.task(key.seq).progress().course.filed.as_ref()?.offered;
        offered.iter().find(|(number, _)| *number == key.attempt).map(|(_, kept)| *kept)
    }

    /// An attempt has ended. One that is lost keeps its offer, since its report may yet come.
    pub(super) fn settle_offer(&mut self, key: LeaseKey, outcome: Outcome, counts: bool) {
        let is_result = counts && matches!(outcome, Outcome::Succeeded | Outcome::Failed | Outcome::TimedOut);
        let offered = self.offered(key).filter(|_| outcome != Outcome::Lost);
        let is_outdated = is_result && self.task(key.seq).progress().kept().is_some();
        if offered.is_some() || is_outdated {
            self.edit_filed(key.seq, |filed| {
                filed.offered.retain(|(number, _)| *number != key.attempt);
                filed.kept = if is_result { offered } else { filed.kept };
            });
        }
    }

    /// The only way to change what a task has filed, so that the store learns which trees it names.
    pub(super) fn edit_filed(&mut self, seq: u64, change: impl FnOnce(&mut Filed)) {
        let filed = Arc::make_mut(self.edit(seq).0.course.filed.get_or_insert_default());
        let before = BTreeSet::from_iter(filed.trees());
        change(filed);
        let trees = BTreeSet::from_iter(filed.trees());
        if trees != before {
            let tenant = self.task(seq).profile.tenant.clone();
            self.draft.set_trees(TreeUser::Filed(seq), tenant, trees);
        }
    }

    /// Has the store keep the trees that something new names, if there are any.
    pub(super) fn name_trees(&mut self, user: TreeUser, tenant: &str, trees: impl Iterator<Item = Digest>) {
        let mut trees = trees.peekable();
        if trees.peek().is_some() {
            self.draft.set_trees(user, tenant.into(), trees.collect());
        }
    }

    /// The short hashes of the first trees that a task is given, each with its size.
    fn trees_of(&self, task: &Task) -> Vec<(u64, u64)> {
        let own = task.profile.trees.iter().map(|&tree| (tree, USUAL_TREE_BYTES));
        own.chain(self.first_inherited(task).iter().map(|kept| (kept.tree.short(), kept.bytes + 1))).collect()
    }

    /// Of the first worker and those of the others that are no more loaded, the one that has most of a task's bytes.
    pub(super) fn warmest(
        &self,
        task: &Task,
        first: WorkerKey,
        others: impl Iterator<Item = WorkerKey>,
    ) -> WorkerKey {
        let trees = self.trees_of(task);
        let lacks = |key: &WorkerKey| -> u64 {
            trees.iter().filter(|(tree, _)| !self.fleet[*key].has_tree(*tree)).map(|(_, bytes)| bytes).sum()
        };
        let equals = others
            .take(WORKERS_COMPARED)
            .take_while(|&key| self.fleet[key].is_as_loaded_as(&self.fleet[first]));
        [first].into_iter().chain(equals).min_by_key(lacks).unwrap_or(first)
    }

    /// A worker is about to fetch a task's files.
    pub(super) fn note_trees(&mut self, seq: u64, worker: WorkerKey) {
        for (tree, _) in self.trees_of(self.task(seq)) {
            self.fleet.edit(worker, |worker| worker.note_tree(tree));
        }
    }
}
