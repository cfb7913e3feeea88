//! A tally counts, for each page of a span, the tasks of one scope in each state.
//!
//! Tallies stand in for indexes: they lead a list or a reload straight to the pages that matter.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::AddAssign;

use leasehold_model::{Counts, TaskState};
use leasehold_record::Standing;

use super::seal::Seal;
use super::varint;
use crate::Result;
use crate::database::{fatal, unreadable};

/// The states by their stored codes.
const STATES: [TaskState; 7] = [
    TaskState::Waiting,
    TaskState::Ready,
    TaskState::Running,
    TaskState::Succeeded,
    TaskState::Failed,
    TaskState::Cancelled,
    TaskState::Skipped,
];
const _: () = assert!(STATES.len() == TaskState::ALL.len(), "a new state needs a stored code");

pub(super) fn state_code(state: TaskState) -> usize {
    STATES.iter().position(|&known| known == state).expect("every state has a code")
}

pub(super) fn state_of(code: usize) -> Result<TaskState> {
    STATES.get(code).copied().ok_or_else(|| unreadable("a state is unknown"))
}

/// A set of counters. Bit 0 is for claimed tasks, and bit 1 + code for each state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Which(pub u64);

impl Which {
    pub const NONE: Self = Self(0);
    pub const CLAIMED: Self = Self(1);

    pub fn states(wanted: impl Fn(TaskState) -> bool) -> Self {
        Self(STATES.into_iter().filter(|&state| wanted(state)).map(|state| 2 << state_code(state)).sum())
    }

    /// The counters that count such a task.
    pub fn of(standing: Standing) -> Self {
        Self(2 << state_code(standing.state) | u64::from(standing.claimed))
    }

    fn has(self, counter: usize) -> bool {
        self.0 >> counter & 1 == 1
    }
}

/// Numbers of tasks, or changes to them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Counters([i64; 1 + STATES.len()]);

/// The bounds keep sums of damaged counters from overflowing.
fn as_count(value: i64) -> u64 {
    value.clamp(0, 1 << 40).cast_unsigned()
}

impl Counters {
    pub fn add(&mut self, which: Which, amount: i64) {
        for (counter, value) in self.0.iter_mut().enumerate() {
            *value = value.wrapping_add(if which.has(counter) { amount } else { 0 });
        }
    }

    pub fn sum(&self, which: Which) -> u64 {
        let counters = self.0.iter().enumerate().filter(|(counter, _)| which.has(*counter));
        counters.map(|(_, &value)| as_count(value)).sum()
    }

    pub fn nonzero(&self) -> Which {
        Which(self.0.iter().enumerate().map(|(counter, &value)| u64::from(value != 0) << counter).sum())
    }

    pub fn counts(&self) -> Counts {
        let mut counts = Counts::default();
        for (state, &value) in STATES.into_iter().zip(&self.0[1..]) {
            counts[state] = as_count(value);
        }
        counts
    }

    /// Writes which counters are not zero, and then those.
    pub fn encode(&self, out: &mut Vec<u8>) {
        varint::put(self.nonzero().0, out);
        self.0.iter().filter(|&&value| value != 0).for_each(|value| varint::put(value.cast_unsigned(), out));
    }

    /// Reads the `totals` of a tally.
    pub fn of_totals(stored: &[u8]) -> Result<Self> {
        Seal::default().open(stored).and_then(|mut bytes| Self::decode(&mut bytes)).map_err(fatal)
    }

    fn decode(bytes: &mut &[u8]) -> Result<Self> {
        let nonzero = Which(varint::take(bytes)?);
        let mut counters = Self::default();
        for (_, value) in counters.0.iter_mut().enumerate().filter(|(counter, _)| nonzero.has(*counter)) {
            *value = varint::take(bytes)?.cast_signed();
        }
        Ok(counters)
    }
}

impl AddAssign for Counters {
    fn add_assign(&mut self, other: Self) {
        self.0.iter_mut().zip(other.0).for_each(|(value, more)| *value = value.wrapping_add(more));
    }
}

/// Counters by page.
#[derive(Clone, Debug, Default)]
pub(crate) struct Pages(pub BTreeMap<u64, Counters>);

impl Pages {
    pub fn add(&mut self, page: u64, counters: Counters) {
        *self.0.entry(page).or_default() += counters;
    }

    pub fn totals(&self) -> Counters {
        let mut totals = Counters::default();
        self.0.values().for_each(|counters| totals += *counters);
        totals
    }

    /// Writes each page that has tasks, as its distance from the one before, and its counters.
    pub fn encode(&self) -> Vec<u8> {
        let (mut out, mut last) = (Vec::new(), 0);
        for (&page, counters) in self.0.iter().filter(|(_, counters)| counters.nonzero() != Which::NONE) {
            varint::put(page - last, &mut out);
            counters.encode(&mut out);
            last = page;
        }
        out
    }

    pub fn add_encoded(&mut self, stored: &[u8]) -> Result<()> {
        let mut bytes = Seal::default().open(stored).map_err(fatal)?;
        let mut page = 0_u64;
        while !bytes.is_empty() {
            page = page.wrapping_add(varint::take(&mut bytes).map_err(fatal)?);
            self.add(page, Counters::decode(&mut bytes).map_err(fatal)?);
        }
        Ok(())
    }
}

/// The tasks that a tally counts. Every task is in one scope of each kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Scope<'a> {
    /// All of them.
    All,
    /// All of them, with a tally for each queue.
    Queues,
    /// Those of a tenant, with a tally for each queue.
    Tenant(&'a str),
    /// Those of the job with this sequence number.
    Job(u64),
}

impl Scope<'_> {
    /// The tasks that are in no job.
    pub const LOOSE: Self = Self::Job(0);
}

/// The stored name.
impl fmt::Display for Scope<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::All => f.write_str("all"),
            Self::Queues => f.write_str("queues"),
            Self::Tenant(tenant) => write!(f, "tenant {tenant}"),
            Self::Job(seq) => write!(f, "job {seq}"),
        }
    }
}
