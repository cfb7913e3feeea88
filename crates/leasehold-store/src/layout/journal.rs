//! The journal holds the changes to the tallies that have not been folded into them yet.
//!
//! A commit appends one row to it, and so updates no tally however many tenants it touches.

use super::tally::{Counters, Scope, Which};
use super::varint;
use crate::Result;

/// Some tasks of one page that have passed from some counters to others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Move<'a> {
    pub page: u64,
    pub from: Which,
    pub to: Which,
    /// 0 for none.
    pub job: u64,
    pub tenant: &'a str,
    pub queue: &'a str,
}

impl<'a> Move<'a> {
    /// The scope and the queue of each tally that counts these tasks.
    pub fn tallies(&self) -> [(Scope<'a>, &'a str); 4] {
        [
            (Scope::All, ""),
            (Scope::Queues, self.queue),
            (Scope::Tenant(self.tenant), self.queue),
            (Scope::Job(self.job), ""),
        ]
    }

    /// What it does to their counters.
    pub fn change(&self, tasks: i64) -> Counters {
        let mut change = Counters::default();
        change.add(self.from, tasks.wrapping_neg());
        change.add(self.to, tasks);
        change
    }
}

/// Encodes moves, with equal neighbours as one.
#[derive(Default)]
pub(crate) struct Moves<'a> {
    bytes: Vec<u8>,
    run: Option<(Move<'a>, u64)>,
}

impl<'a> Moves<'a> {
    /// Adds the move of one task.
    pub fn push(&mut self, next: Move<'a>) {
        match &mut self.run {
            _ if next.from == next.to => {}
            Some((run, tasks)) if *run == next => *tasks += 1,
            _ => {
                self.end_run();
                self.run = Some((next, 1));
            }
        }
    }

    fn end_run(&mut self) {
        if let Some((run, tasks)) = self.run.take() {
            for number in [tasks, run.page, run.from.0, run.to.0, run.job] {
                varint::put(number, &mut self.bytes);
            }
            varint::put_text(run.tenant, &mut self.bytes);
            varint::put_text(run.queue, &mut self.bytes);
        }
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.end_run();
        self.bytes
    }
}

/// Calls `visit` with each move and its number of tasks.
pub(crate) fn decode<'a>(mut bytes: &'a [u8], mut visit: impl FnMut(Move<'a>, i64)) -> Result<()> {
    let bytes = &mut bytes;
    while !bytes.is_empty() {
        let tasks = varint::take(bytes)?.cast_signed();
        let next = Move {
            page: varint::take(bytes)?,
            from: Which(varint::take(bytes)?),
            to: Which(varint::take(bytes)?),
            job: varint::take(bytes)?,
            tenant: varint::take_text(bytes)?,
            queue: varint::take_text(bytes)?,
        };
        visit(next, tasks);
    }
    Ok(())
}
