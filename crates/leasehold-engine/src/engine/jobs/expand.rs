//! Fanning a step out over the output of another.

use std::ops::Range;

use leasehold_model::limits::{EXPANDED_JOB_BYTES, JOB_TASKS, NEEDS_BYTES};
use leasehold_model::{Failure, Json, TaskState, code};

use super::Phase;
use crate::engine::Engine;

impl Engine {
    /// The step whose output this one waits to fan out over.
    fn awaited_source(&self, seq: u64, position: u32) -> Option<u32> {
        let (step, run) = self.jobs.get(&seq)?.step(position);
        step.source().filter(|_| run.phase == Phase::Expanding)
    }

    /// The tasks whose outputs a step waits for, unless it no longer does.
    pub(in crate::engine) fn items_source(&self, seq: u64, position: u32) -> Option<Range<u64>> {
        let source = self.awaited_source(seq, position)?;
        Some(self.job(seq).step(source).1.tasks.clone())
    }

    pub(in crate::engine) fn expand(&mut self, seq: u64, position: u32, outputs: Option<Vec<Option<Json>>>) {
        let Some(source) = self.awaited_source(seq, position) else { return };
        match self.items(seq, position, source, outputs) {
            Ok(items) => self.make_tasks(seq, position, Some(items)),
            Err(error) => {
                // The step gets one task, which never runs, to carry the error.
                self.make_tasks(seq, position, None);
                self.finish(self.last_task, TaskState::Failed, Some(error));
            }
        }
        self.let_run(seq, position);
    }

    fn items(
        &self,
        seq: u64,
        position: u32,
        source: u32,
        outputs: Option<Vec<Option<Json>>>,
    ) -> Result<Vec<Json>, Failure> {
        let job = self.job(seq);
        let (step, source) = (job.step(position).0, job.step(source).0);
        let name = source.name();
        let too_large = |message: String| Failure::new(code::TOO_LARGE, message);

        let outputs = outputs.ok_or_else(|| {
            too_large(format!(
                "the outputs of {name} have more than {} MiB: pass paths instead of data",
                NEEDS_BYTES >> 20
            ))
        })?;
        let mut outputs = outputs.into_iter().map(Option::unwrap_or_default);
        let items: Vec<Json> = if source.each.is_some() {
            outputs.collect()
        } else {
            let output = outputs.next().unwrap_or_default();
            output.parse().map_err(|_| {
                let start: String = output.as_str().chars().take(80).collect();
                let message = format!(
                    "`each` needs a list, but the output of {name} is {start}: \
                     have it write a JSON array such as [\"a\", \"b\"], and submit the job again"
                );
                Failure::new(code::BAD_INPUT, message)
            })?
        };

        let total =
            job.steps.iter().map(|run| run.tasks.end - run.tasks.start).sum::<u64>() as usize + items.len();
        if total > JOB_TASKS {
            let count = items.len();
            return Err(too_large(format!(
                "the {count} items of {name} would give the job {total} tasks; the limit is {JOB_TASKS}"
            )));
        }
        if step.spec.weight().saturating_mul(items.len()) > EXPANDED_JOB_BYTES {
            let (count, most) = (items.len(), EXPANDED_JOB_BYTES >> 20);
            return Err(too_large(format!(
                "{count} copies of this task would take more than {most} MiB: make its input or env smaller"
            )));
        }
        Ok(items)
    }
}
