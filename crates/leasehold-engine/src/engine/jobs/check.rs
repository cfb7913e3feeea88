//! Comparing where the steps of jobs stand with their tasks.

use std::collections::BTreeSet;

use leasehold_record::Member;

use super::{Expansion, FanOuts, Job, Phase};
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
        let members =
            self.tasks.values().filter(|task| task.job().is_some() && !self.lacks_job(task)).count();
        ensure!(members == self.jobs.values().map(|job| job.task_count).sum::<usize>(), "a job lacks a task");
        Ok(())
    }

    fn check_job(&self, job: &Job) -> Checked {
        ensure!(job.tasks().count() == job.task_count, "the tasks are miscounted");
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
            let needs_left = step.waits_for().filter(|&need| !is_done(need)).count();
            if step.is_ordinary() {
                ensure!(run.needs_left as usize == needs_left, "{name} miscounts its needs");
                ensure!((run.phase == Phase::Closed) == (needs_left > 0), "{name} is {:?}", run.phase);
                steps_left += usize::from(!is_done(position));
            }
            match run.phase {
                Phase::Closed => {}
                Phase::Done(_) => ensure!(unfinished == 0, "{name} is done before its tasks"),
                Phase::Open => ensure!(unfinished > 0, "{name} is open after its tasks"),
                Phase::Expanding(_) => ensure!(run.tasks.is_empty(), "{name} is expanded twice"),
            }
            if matches!(run.phase, Phase::Open | Phase::Expanding(_)) {
                under_way.insert(position);
            }
        }
        if !job.progress.state.is_final() {
            ensure!((job.steps_left, &job.under_way) == (steps_left, &under_way), "the steps are miscounted");
            let is_stopping = self.is_stopping(job.record.id.seq());
            ensure!(!under_way.is_empty() || is_stopping, "nothing is under way, and the job is not final");
        }
        Ok(())
    }
}
