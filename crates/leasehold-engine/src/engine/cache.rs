//! Tasks with `cache`, which are looked up before they get in line.
//!
//! A key is made from content, which the engine does not keep. So the node's caller asks which tasks wait, works out
//! their keys, reads the store, and brings back what it has found. Meanwhile a task may be cancelled, or edited, or
//! have a need retried. So each wait has a **ticket**, and an answer with any other is dropped.

use std::collections::BTreeMap;
use std::ops::Bound;

use leasehold_model::{Cache, Json, TaskState, WaitReason, Why};
use leasehold_record::{CacheEntry, CacheVerdict};
use rand::RngExt;

use super::Engine;
use super::task::Task;
use crate::invariant::{Checked, ensure};
use crate::{Action, CacheAnswer, CacheQuestion};

/// How many tasks one request is told of.
const QUESTIONS_AT_ONCE: usize = 256;

/// The ticket of each task that waits to be looked up, by its sequence number.
pub(super) type Tickets = BTreeMap<u64, u64>;

impl Task {
    pub(super) fn lacks_cache_verdict(&self) -> bool {
        self.profile.cache != Cache::Off && self.progress().cache_verdict().is_none()
    }
}

impl Engine {
    /// Whether nothing but that keeps it out of line.
    fn awaits_cache(&self, task: &Task) -> bool {
        task.lacks_cache_verdict()
            && task.state() == TaskState::Ready
            && !task.has_open_attempt()
            && !self.lacks_job(task)
            && self.is_next_in_series(task)
    }

    pub(super) fn settle_cache(&mut self, seq: u64) {
        if !self.awaits_cache(self.task(seq)) {
            self.tickets.remove(&seq);
        } else if !self.tickets.contains_key(&seq) {
            // Whoever looks tasks up goes on until none is left.
            if self.tickets.is_empty() {
                self.draft.act(Action::Consult);
            }
            self.tickets.insert(seq, self.rng.random());
        }
    }

    /// What a task's key was made from may change, so it is looked up again before its next attempt, and the result of
    /// one that is open is not cached. The caller settles it.
    pub(super) fn outdate_cache_key(&mut self, seq: u64) {
        self.tickets.remove(&seq);
        if self.task(seq).progress().cache_verdict().is_some() {
            self.edit_filed(seq, |filed| filed.lookup = None);
        }
    }

    pub(super) fn cache_questions(&mut self, after: u64) -> Vec<CacheQuestion> {
        let waiting = self.tickets.range((Bound::Excluded(after), Bound::Unbounded)).take(QUESTIONS_AT_ONCE);
        let waiting = Vec::from_iter(waiting.map(|(&seq, &ticket)| (seq, ticket)));
        let question = |(seq, ticket)| {
            let (task, member) = (self.task(seq).id, self.task(seq).member());
            let given = member.map(|member| self.given_to(member)).unwrap_or_default();
            CacheQuestion { task, ticket, needs: given.needs, is_cleanup: given.is_cleanup }
        };
        waiting.into_iter().map(question).collect()
    }

    pub(super) fn take_cache_answers(&mut self, answers: Vec<CacheAnswer>) {
        for CacheAnswer { task, ticket, lookup, output, kept } in answers {
            let seq = task.seq();
            if self.tickets.get(&seq) != Some(&ticket) {
                continue;
            }
            let is_hit = matches!(lookup.verdict, CacheVerdict::Hit(_));
            self.edit_filed(seq, |filed| {
                (filed.lookup, filed.kept) = (Some(lookup), if is_hit { kept } else { filed.kept });
            });
            if is_hit {
                self.meters.cache_hits += 1;
                self.draft.add_weight(output.as_ref().map_or(0, |output| output.as_str().len()));
                self.succeed(seq, output);
            } else {
                self.meters.cache_misses += 1;
                self.settle(seq);
            }
            self.follow_up();
        }
    }

    /// A task has asked for a message.
    pub(super) fn keep_out_of_cache(&mut self, seq: u64) {
        if self.task(seq).profile.cache != Cache::Off {
            self.edit_filed(seq, |filed| filed.has_received = true);
        }
    }

    /// A task is succeeding with this output. If it has a key, that is cached in the same commit.
    pub(super) fn remember_result(&mut self, seq: u64, output: Option<&Json>) {
        let task = &self.tasks[&seq];
        let Some(filed) = task.progress().course.filed.as_ref().filter(|it| !it.has_received) else { return };
        let Some((Some(key), verdict)) = filed.lookup.as_ref().map(|it| (&it.key, &it.verdict)) else {
            return;
        };
        let (tenant, now) = (&task.profile.tenant, self.clocks.wall());
        let bare = CacheEntry { task: task.id, output: None, kept: None, parts: Vec::new() };
        let result = (!matches!(verdict, CacheVerdict::Hit(_))).then(|| CacheEntry {
            output: output.cloned(),
            kept: filed.kept,
            ..bare.clone()
        });
        self.draft.set_cached(tenant, key.whole, now, result);
        self.draft.set_cached(
            tenant,
            key.lineage,
            now,
            Some(CacheEntry { parts: key.parts.clone(), ..bare }),
        );
    }

    pub(super) fn explain_cache(&self, task: &Task) -> Option<Why> {
        let message =
            "it is being looked up in the cache; if that lasts, the server's log says what it cannot read";
        task.lacks_cache_verdict().then(|| Why::new(WaitReason::Cache, message))
    }

    pub(super) fn check_tickets(&self) -> Checked {
        let waiting = self.tasks.values().filter(|task| self.awaits_cache(task)).map(|task| task.id.seq());
        let waiting = std::collections::BTreeSet::from_iter(waiting);
        ensure!(
            waiting.iter().eq(self.tickets.keys()),
            "{waiting:?} wait for the cache, not {:?}",
            self.tickets
        );
        Ok(())
    }
}
