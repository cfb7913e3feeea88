//! Comparing where the steps of jobs stand with their tasks.

use std::collections::BTreeSet;

use leasehold_record::Member;

use super::{Chain, Expansion, FanOuts, Job, Phase};
use crate::engine::Engine;
use crate::invariant::{Checked, ensure};

impl Engine {
    pub(in crate::engine) fn check_jobs(&self) -> Checked {
        let (mut unsaved, mut fan_outs) = (BTreeSet::new(), FanOuts::default());
        for (&seq, job) in &self.jobs {
            self.check_job(job).map_err(|flaw| format!("in {}, {flaw}", job.record.id))?;
            if job.unsaved.is_some() {
                unsaved.insert(seq);
            }
            for (position, run) in (0..).zip(&job.steps) {
                let Phase::Expanding(Expansion { is_reading, items }) = run.phase else { continue };
                let is_asked = self.lookups.expansions().any(|asked| asked == (seq, position));
                ensure!(if is_reading { is_asked } else { items.is_some() }, "a fan-out waits for nothing");
                if let Some(items) = items {
                    fan_outs.insert(job.tenant(), (items, seq, position));
                }
            }
        }
        let listed = BTreeSet::from_iter(self.draft.jobs.iter().copied());
        ensure!(
            listed == unsaved && listed.len() == self.draft.jobs.len(),
            "the next batch lacks a job's change"
        );
        ensure!(
            self.fan_outs == fan_outs,
            "the fan-outs that wait are {fan_outs:?}, not {:?}",
            self.fan_outs
        );
        self.check_job_series()?;
        let members =
            self.tasks.values().filter(|task| task.job().is_some() && !self.lacks_job(task)).count();
        ensure!(members == self.jobs.values().map(|job| job.task_count).sum::<usize>(), "a job lacks a task");
        Ok(())
    }

    fn check_chain(&self, job: &Job, head: u32) -> Checked {
        let steps = (0..job.steps.len() as u32).filter(|&position| job.step(position).1.head == head);
        let (kept, read) = (job.step(head).1.chain.as_deref(), self.read_chain(job, steps.collect()));
        let read = read.map(|chain| Chain { next: kept.map_or(0, |kept| kept.next), ..chain });
        ensure!(kept == read.as_ref(), "is {kept:?}, not {read:?}");
        let (Some(chain), Some(most)) = (kept, job.step(head).0.rules.parallel) else { return Ok(()) };
        if job.step(head).1.phase.has_opened() {
            for index in 0..self.item_count(job, head) {
                let (has_ended, has_place) =
                    (self.has_item_ended(job, chain, index), chain.placed.contains(&index));
                ensure!(!(has_ended && has_place), "keeps a place for item {index}, which has ended");
                let may_wait = index >= chain.next && chain.placed.len() >= most as usize;
                ensure!(has_ended || has_place || may_wait, "gives no place to item {index}");
            }
        }
        Ok(())
    }

    fn check_job(&self, job: &Job) -> Checked {
        ensure!(job.tasks().count() == job.task_count, "the tasks are miscounted");
        let in_line = job.tasks().map(|task| self.task(task)).filter(|task| task.spot().is_some());
        let urgent: BTreeSet<_> = in_line.filter_map(|task| job.entry_of(task)).collect();
        ensure!(urgent == job.urgent, "the urgent tasks are {urgent:?}, not {:?}", job.urgent);
        let is_done = |position: u32| matches!(job.step(position).1.phase, Phase::Done(_));
        let (mut steps_left, mut under_way) = (0, BTreeSet::new());
        for position in 0..job.steps.len() as u32 {
            let (step, run) = job.step(position);
            let (name, tasks) = (&step.name, || run.tasks.clone().map(|task| self.task(task)));
            let is_of_step = |member: Member| (member.job, member.step) == (job.record.id, position);
            ensure!(tasks().all(|task| task.member().is_some_and(is_of_step)), "{name} has another's task");
            let unfinished = tasks().filter(|task| !task.state().is_final()).count();
            if job.progress.state.is_final() {
                ensure!(unfinished == 0, "{name} has an unfinished task, and the job is final");
                continue;
            }
            let prefix = tasks().take_while(|task| task.state().is_final()).count();
            let weight: u64 = tasks().map(|task| u64::from(task.progress().output_weight)).sum();
            let counted = (run.unfinished as usize, run.finished_prefix as usize, run.output_weight);
            ensure!(counted == (unfinished, prefix, weight), "{name} miscounts its tasks");
            let needs_left = job.needs_left(step, is_done, |earlier| job.step(earlier).1.phase.has_opened());
            self.check_chain(job, position).map_err(|flaw| format!("the chain of {name} {flaw}"))?;
            let has_stopped = job.is_halted() || job.progress.cause.is_some();
            ensure!(
                has_stopped || !tasks().any(|task| self.stops_its_job(task)),
                "{name} has failed, and the job goes on"
            );
            if step.is_ordinary() {
                ensure!(run.needs_left == needs_left, "{name} miscounts its needs");
                ensure!((run.phase == Phase::Closed) == (needs_left > 0), "{name} is {:?}", run.phase);
                steps_left += usize::from(!is_done(position));
            }
            match run.phase {
                Phase::Closed => {}
                Phase::Done(_) => ensure!(unfinished == 0, "{name} is done before its tasks"),
                Phase::Open => ensure!(
                    unfinished > 0 || self.is_winding_down(job, position),
                    "{name} is open after its tasks"
                ),
                Phase::Expanding(_) => ensure!(run.tasks.is_empty(), "{name} is expanded twice"),
            }
            if matches!(run.phase, Phase::Open | Phase::Expanding(_)) {
                under_way.insert(position);
            }
        }
        if !job.progress.state.is_final() {
            ensure!((job.steps_left, &job.under_way) == (steps_left, &under_way), "the steps are miscounted");
            let is_stopping = self.is_stopping(job.record.id.seq());
            ensure!(
                !under_way.is_empty() || is_stopping || job.is_held(),
                "nothing is under way, and the job is not final"
            );
        }
        Ok(())
    }
}
