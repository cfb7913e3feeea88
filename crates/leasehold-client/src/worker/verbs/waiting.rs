//! Waiting in place, and deciding when to suspend the attempt instead.
//!
//! An attempt is suspended when it has been waiting for two seconds in which no step, save, spawn or wait began or
//! ended. Without a server that would free nothing, and a sleep could not end, so it then stays in place.
//!
//! A suspension must not cross with a `receive`. Say the server takes the only message for a call, and the worker
//! meanwhile reports that the task waits for that topic: the mailbox is empty, and the task would never wake. So
//! each call is timed to end when the suspension is due, and the attempt is suspended between calls. If it cannot
//! wait for that, it names nothing to wait for, and the next attempt looks again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use leasehold_model::limits::WAIT_TOPICS;
use leasehold_model::{MAX_DURATION, Refusal, SavedKind, TaskId, Timestamp, code};
use leasehold_wire::{Answer, Ending, Verb, Wait};
use tokio::time::{Instant, sleep, sleep_until};

use super::state::State;
use super::{Verbs, ended};

const IN_PLACE: Duration = Duration::from_secs(2);
/// A wait that will end this soon is seen through.
const MOMENT: Duration = Duration::from_millis(500);
/// How often a wait looks whether what keeps the attempt in place has passed.
const LOOK_INTERVAL: Duration = Duration::from_millis(100);
/// The least time from one call of a wait to its next, should a server not keep them open.
const CALL_INTERVAL: Duration = Duration::from_millis(20);
/// The first calls of a wait need no such pause. A server also ends one as soon as a message may have come.
const QUICK_CALLS: u32 = 4;

/// What a verb waits for, apart from a time.
pub(super) enum Awaited {
    Time,
    Message(Vec<String>),
    Children(Vec<TaskId>),
}

/// The verbs of an attempt that are waiting.
#[derive(Default)]
pub(super) struct Waits {
    last: u64,
    awaited: BTreeMap<u64, Awaited>,
    times: BTreeSet<(Timestamp, u64)>,
    /// How many wait for each topic.
    topics: BTreeMap<String, usize>,
    /// The receives that have a call open, and the joins that have had no answer yet.
    unsure: BTreeSet<u64>,
}

impl Waits {
    pub fn is_empty(&self) -> bool {
        self.awaited.is_empty()
    }

    fn merged(&self) -> Wait {
        if !self.unsure.is_empty() {
            return Wait::default();
        }
        let (mut children, mut smallest_join) = (BTreeSet::new(), usize::MAX);
        for awaited in self.awaited.values() {
            if let Awaited::Children(unfinished) = awaited {
                let unfinished: BTreeSet<TaskId> = unfinished.iter().copied().collect();
                smallest_join = smallest_join.min(unfinished.len());
                children.extend(unfinished);
            }
        }
        if smallest_join == 0 {
            return Wait::default();
        }
        Wait {
            until: self.times.first().map(|&(until, _)| until),
            topics: self.topics.keys().cloned().collect(),
            spare: children.len().saturating_sub(smallest_join) as u32,
            children: children.into_iter().collect(),
        }
    }
}

/// One verb's entry in the [`Waits`].
pub(super) struct Waiter<'a> {
    verbs: &'a Verbs,
    number: u64,
    until: Option<Timestamp>,
}

impl<'a> Waiter<'a> {
    pub fn new(verbs: &'a Verbs, awaited: Awaited, until: Option<Timestamp>) -> Result<Self, Refusal> {
        let mut state = verbs.state();
        state.note_activity();
        let waits = &mut state.waits;
        if let Awaited::Message(topics) = &awaited {
            let new = topics.iter().filter(|topic| !waits.topics.contains_key(*topic)).count();
            if waits.topics.len() + new > WAIT_TOPICS {
                let message = format!(
                    "the attempt would pass the limit of {WAIT_TOPICS} topics that it waits for at once: \
                     let several messages share a topic"
                );
                return Err(Refusal::new(code::TOO_LARGE, message));
            }
            topics.iter().for_each(|topic| *waits.topics.entry(topic.clone()).or_default() += 1);
        }
        waits.last += 1;
        let number = waits.last;
        if !matches!(awaited, Awaited::Time) {
            waits.unsure.insert(number);
        }
        waits.times.extend(until.map(|until| (until, number)));
        waits.awaited.insert(number, awaited);
        Ok(Self { verbs, number, until })
    }

    /// Makes a call, which the server may keep open for so many milliseconds, until the answer is not `Pending`.
    pub async fn poll(mut self, verb: impl Fn(u32) -> Verb) -> Result<Answer, Refusal> {
        let (verbs, mut quick_calls) = (self.verbs, QUICK_CALLS);
        loop {
            let (asked_at, wait_ms) = (Instant::now(), self.begin_call());
            match verbs.ask_unless_stopping(verb(wait_ms)).await? {
                Answer::Pending { until, children } => self.end_call(until, children),
                answer => return Ok(answer),
            }
            // The last of the attempt's calls to end suspends it.
            while verbs.suspend_if_due(&mut verbs.state()) {
                verbs.pause(LOOK_INTERVAL).await?;
            }
            match quick_calls.checked_sub(1) {
                Some(left) => quick_calls = left,
                None => sleep_until(asked_at + CALL_INTERVAL).await,
            }
        }
    }

    fn begin_call(&self) -> u32 {
        let mut state = self.verbs.state();
        if let Some(Awaited::Message(_)) = state.waits.awaited.get(&self.number) {
            state.waits.unsure.insert(self.number);
        }
        let patience = match self.verbs.left_in_place(&state) {
            _ if state.is_leaving && state.busy == 0 => Duration::ZERO,
            left if !left.is_zero() => left,
            _ if self.verbs.is_due(&state) => Duration::ZERO,
            _ => IN_PLACE,
        };
        let left = self.until.map_or(patience, |until| until.since(self.verbs.now()));
        patience.min(left).as_micros().div_ceil(1000) as u32
    }

    fn end_call(&mut self, until: Option<Timestamp>, unfinished: Vec<TaskId>) {
        let waits = &mut self.verbs.state().waits;
        waits.unsure.remove(&self.number);
        if let Some(Awaited::Children(children)) = waits.awaited.get_mut(&self.number) {
            *children = unfinished;
        } else if let Some(until) = until {
            if let Some(before) = self.until.replace(until) {
                waits.times.remove(&(before, self.number));
            }
            waits.times.insert((until, self.number));
        }
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        let mut state = self.verbs.state();
        state.note_activity();
        let waits = &mut state.waits;
        waits.unsure.remove(&self.number);
        if let Some(until) = self.until {
            waits.times.remove(&(until, self.number));
        }
        let Some(Awaited::Message(topics)) = waits.awaited.remove(&self.number) else { return };
        for topic in topics {
            match waits.topics.get_mut(&topic) {
                Some(count @ 2..) => *count -= 1,
                _ => drop(waits.topics.remove(&topic)),
            }
        }
    }
}

impl Verbs {
    /// Waits until this long after the first attempt to come here did. It does not return if the attempt is suspended.
    pub async fn sleep(&self, name: &str, duration: Duration) -> Result<(), Refusal> {
        let (reserved, saved) = self.reserve(name, SavedKind::Sleep).await?;
        let until = match saved {
            Some(saved) => saved.until.unwrap_or(saved.saved_at),
            None => self.save_time(name, SavedKind::Sleep, duration).await?,
        };
        if self.now() < until {
            let _waiter = Waiter::new(self, Awaited::Time, Some(until))?;
            while self.now() < until {
                self.suspend_if_due(&mut self.state());
                self.pause(until.since(self.now()).min(LOOK_INTERVAL)).await?;
            }
        }
        reserved.spend();
        Ok(())
    }

    /// Saves the time at which a wait that begins now will end.
    pub(super) async fn save_time(
        &self,
        name: &str,
        kind: SavedKind,
        duration: Duration,
    ) -> Result<Timestamp, Refusal> {
        if duration > MAX_DURATION {
            let message = format!("{name:?} would wait for too long: a duration is at most 100 years");
            return Err(Refusal::new(code::INVALID, message));
        }
        let (mut saved, _busy) = (self.blank(name, kind), self.busy());
        // The clock is read in whole milliseconds, and a wait must not be shorter than it was asked to be.
        let until = saved.started_at + duration + Duration::from_millis((!duration.is_zero()).into());
        saved.until = Some(until);
        self.room().await?;
        self.confirmation(self.write(saved)?).await?;
        Ok(until)
    }

    async fn pause(&self, duration: Duration) -> Result<(), Refusal> {
        self.0.stop.run_until_cancelled(sleep(duration)).await;
        if self.0.stop.is_cancelled() {
            return Err(self.stopping().await);
        }
        let state = self.state();
        state.broken.clone().or_else(|| state.has_ended.then(ended)).map_or(Ok(()), Err)
    }

    /// How much longer a wait stays in place. That ends before the attempt's `timeout`, at which a call could be
    /// open: the suspension would then name nothing, and the task would start over and over.
    fn left_in_place(&self, state: &State) -> Duration {
        let left = IN_PLACE.saturating_sub(state.active_at.map_or(Duration::ZERO, |at| at.elapsed()));
        let until_timeout = |timeout: Duration| timeout.saturating_sub(self.0.granted_at.elapsed() + MOMENT);
        self.0.timeout.map_or(left, |timeout| left.min(until_timeout(timeout)))
    }

    /// Whether the attempt has done nothing but wait for long enough.
    fn has_waited(&self, state: &State) -> bool {
        if state.waits.is_empty() || state.busy > 0 {
            return false;
        }
        let left = state.waits.times.first().map_or(Duration::MAX, |(until, _)| until.since(self.now()));
        state.is_leaving || (left > MOMENT && self.left_in_place(state).is_zero())
    }

    fn is_due(&self, state: &State) -> bool {
        let is_heard = self.0.worker.has_session.load(Relaxed) && state.stored >= state.last_save;
        self.has_waited(state) && (is_heard || state.is_leaving)
    }

    /// Says whether a suspension is due, even if it has to wait for a call to end.
    pub(super) fn suspend_if_due(&self, state: &mut State) -> bool {
        let is_due = self.is_due(state);
        if is_due && (state.waits.unsure.is_empty() || state.is_leaving) {
            self.suspend(state);
        }
        is_due
    }

    /// An attempt that is only waiting, in place or for a server to hear of it, must not time out or be fenced for that.
    pub(super) fn suspend_if_waiting(&self, state: &mut State) {
        if state.busy == 0 && !state.waits.is_empty() {
            self.suspend(state);
        }
    }

    fn suspend(&self, state: &mut State) {
        if !self.0.stop.is_cancelled() {
            let wait = state.waits.merged();
            self.end_with(state, Ending::Suspended(Box::new(wait)));
        }
    }
}
