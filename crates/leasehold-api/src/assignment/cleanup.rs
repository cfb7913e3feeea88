//! Choosing what a cleanup is given when its job's outputs cannot all be passed on. It must run all the same.
//!
//! The store says only whether some outputs fit in a budget, so a stretch of tasks that does not is halved.
//! The first pass gives each task an equal part of the budget. That keeps small outputs, such as the path of
//! a folder to remove, however many large ones come before them. The second spends what is left, in order.

use std::collections::VecDeque;
use std::ops::Range;

use leasehold_engine::Need;
use leasehold_model::limits::NEEDS_BYTES;
use leasehold_model::{Failure, Refusal};

use super::needs::{self, Outputs};
use crate::api::Scope;

/// A pass ends after this many reads, and what it has not come to is left out.
const READS_PER_PASS: usize = 256;
/// It also ends once its reads have covered this many tasks.
const TASKS_PER_PASS: usize = 300_000;
/// The most steps that the note names.
const NAMED_STEPS: usize = 10;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Pass {
    /// It takes larger stretches first, so that it covers the job evenly however soon it ends.
    EqualParts,
    InOrder,
}

struct Choice {
    /// The sequence number of each task of the needs.
    seqs: Vec<u64>,
    outputs: Outputs,
    is_passed: Vec<bool>,
    room: usize,
}

/// The most bytes of outputs that leave a cleanup's grant within the 80 MiB that a worker takes.
///
/// Its job was a request of at most 32 MiB, which covers its own content and each step's name once. The names
/// come a second time with the states, and punctuation takes a few megabytes more.
pub(super) fn budget(needs: &[Need]) -> usize {
    const OUTPUTS_AND_NAMES: usize = 44 << 20;
    let escaped = |need: &Need| need.name.len() + need.name.matches(['"', '\\']).count();
    OUTPUTS_AND_NAMES.saturating_sub(needs.iter().map(escaped).sum()).min(NEEDS_BYTES)
}

/// The outputs, with nothing for those that are left out, and a note that says so.
pub(super) async fn what_fits(
    scope: &Scope,
    needs: &[Need],
    cause: &Failure,
) -> Result<(Outputs, String), Refusal> {
    let seqs: Vec<u64> = needs.iter().flat_map(|need| need.tasks.clone()).collect();
    let count = seqs.len();
    let mut choice =
        Choice { seqs, outputs: vec![None; count], is_passed: vec![false; count], room: budget(needs) };
    choice.take(scope, Pass::EqualParts).await?;
    choice.take(scope, Pass::InOrder).await?;
    let note = note(needs, &choice.is_passed, cause);
    Ok((choice.outputs, note))
}

impl Choice {
    async fn take(&mut self, scope: &Scope, pass: Pass) -> Result<(), Refusal> {
        let left: Vec<usize> = (0..self.seqs.len()).filter(|&place| !self.is_passed[place]).collect();
        // All of them together are known not to fit.
        let mut stretches = VecDeque::from(<[_; 2]>::from(left.split_at(left.len() / 2)));
        stretches.retain(|stretch| !stretch.is_empty());
        let (equal_part, mut reads, mut tasks) = (self.room / self.seqs.len().max(1), 0, 0);
        while reads < READS_PER_PASS
            && tasks < TASKS_PER_PASS
            && let Some(stretch) = stretches.pop_front()
        {
            (reads, tasks) = (reads + 1, tasks + stretch.len());
            let budget = match pass {
                Pass::EqualParts => equal_part * stretch.len(),
                Pass::InOrder => self.room,
            };
            let (front, back) = stretch.split_at(stretch.len() / 2);
            match needs::read(scope, self.ranges(stretch), budget).await? {
                Ok(outputs) => self.keep(stretch, outputs),
                Err(_) if stretch.len() == 1 => {}
                Err(_) if pass == Pass::EqualParts => stretches.extend([front, back]),
                Err(_) => {
                    stretches.push_front(back);
                    stretches.push_front(front);
                }
            }
        }
        Ok(())
    }

    fn ranges(&self, stretch: &[usize]) -> Vec<Range<u64>> {
        let runs = stretch.chunk_by(|&place, &next| self.seqs[place] + 1 == self.seqs[next]);
        runs.map(|run| self.seqs[run[0]]..self.seqs[run[0]] + run.len() as u64).collect()
    }

    fn keep(&mut self, stretch: &[usize], outputs: Outputs) {
        for (&place, output) in stretch.iter().zip(outputs) {
            self.room = self.room.saturating_sub(output.as_ref().map_or(0, |output| output.as_str().len()));
            (self.outputs[place], self.is_passed[place]) = (output, true);
        }
    }
}

fn note(needs: &[Need], is_passed: &[bool], cause: &Failure) -> String {
    let (mut rest, mut steps) = (is_passed, Vec::new());
    for need in needs {
        let own;
        (own, rest) = rest.split_at(need.tasks.clone().count());
        if own.contains(&false) {
            steps.push(&need.name);
        }
    }
    let mut names: Vec<String> = steps.iter().take(NAMED_STEPS).map(|name| format!("{name:?}")).collect();
    if steps.len() > NAMED_STEPS {
        names.push(format!("and {} more", steps.len() - NAMED_STEPS));
    }
    format!(
        "[leasehold: this cleanup gets null for {} of {} outputs, in {}, because {}]\n",
        is_passed.iter().filter(|is_passed| !**is_passed).count(),
        is_passed.len(),
        names.join(", "),
        cause.message,
    )
}
