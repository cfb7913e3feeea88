//! Fleet-wide limits on concurrency and rate.
//!
//! Concurrency is the set of open leases and is never stored, so it cannot leak. A rate's recent
//! starts are stored, so that a restart neither resets it nor stalls it.
//!
//! A name without a setting has that of the longest pattern that it matches, and is counted by itself. There may be
//! a name for every user, so one is in memory only while it has leases, starts that still count, or a sieve to tell.

mod patterns;
mod starts;
mod stored;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use leasehold_model::limits::RATED_NAMES;
use leasehold_model::{Limit, LimitSpec, Rate, Timestamp};
use leasehold_record::EntryKind;

use self::patterns::{Patterns, prefix_of};
use self::starts::Starts;
use super::LeaseKey;
use crate::invariant::{Checked, ensure};

/// A queue, and the tenant whose own workers are meant, if any.
type SieveName = (Arc<str>, Option<Arc<str>>);

#[derive(Clone, Copy)]
enum Setting {
    Known(LimitSpec),
    /// It is stored and cannot be read. It may have been any, so nothing starts.
    Unreadable,
}

/// What a name allows, and why.
#[derive(Clone, Copy)]
struct Rule<'a> {
    setting: Option<Setting>,
    /// The pattern that has the setting.
    pattern: Option<&'a Arc<str>>,
}

impl Rule<'_> {
    fn concurrency(self) -> Option<u32> {
        match self.setting {
            Some(Setting::Known(spec)) => spec.concurrency,
            Some(Setting::Unreadable) => Some(0),
            None => Some(1),
        }
    }

    fn rate(self) -> Option<Rate> {
        let Some(Setting::Known(spec)) = self.setting else { return None };
        spec.rate
    }

    fn is_unreadable(self) -> bool {
        matches!(self.setting, Some(Setting::Unreadable))
    }
}

#[derive(Default)]
struct State {
    /// Its own.
    setting: Option<Setting>,
    leases: BTreeSet<LeaseKey>,
    starts: Starts,
    /// Its place in [`Limits::fading`].
    fades_at: Option<Timestamp>,
    /// The sieves that have shut a gate on it.
    waiting: BTreeSet<SieveName>,
}

impl State {
    fn is_idle(&self) -> bool {
        self.setting.is_none() && self.leases.is_empty() && self.starts.is_empty() && self.waiting.is_empty()
    }
}

/// How a limit is used up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exhausted {
    /// Its stored setting cannot be read.
    Unreadable,
    /// This many attempts are allowed, and are running.
    Concurrency(u32),
    /// This rate allows no start until then.
    Rate(Rate, Timestamp),
}

#[derive(Default)]
pub(crate) struct Limits {
    states: BTreeMap<Arc<str>, State>,
    patterns: Patterns,
    /// The names that have starts and no setting, by when the last of those stops counting.
    fading: BTreeSet<(Timestamp, Arc<str>)>,
    /// The patterns that have changed, each with the first name that may not have been looked at since.
    reviews: BTreeMap<Arc<str>, Arc<str>>,
    /// The entries that are out of date.
    changed: BTreeSet<(EntryKind, Arc<str>)>,
}

impl Limits {
    pub(crate) const UNREADABLE: &str = "its stored setting cannot be read, so nothing starts under it: set it again with `leasehold limit set`";

    fn rule(&self, name: &str, state: Option<&State>) -> Rule<'_> {
        if let setting @ Some(_) = state.and_then(|state| state.setting) {
            return Rule { setting, pattern: self.patterns.get(name) };
        }
        let pattern = self.patterns.matching(name).next();
        Rule { setting: pattern.and_then(|pattern| self.states[pattern].setting), pattern }
    }

    fn rule_of(&self, name: &str) -> Rule<'_> {
        self.rule(name, self.states.get(name))
    }

    /// Sets a limit or removes its setting. It gives the limits to stir now, and leaves the names that match it
    /// to [`next_to_review`](Self::next_to_review).
    pub(crate) fn set(&mut self, name: &Arc<str>, spec: Option<LimitSpec>) -> Vec<Arc<str>> {
        let state = self.states.entry(name.clone()).or_default();
        state.setting = spec.map(Setting::Known);
        self.changed.insert((EntryKind::Limit, name.clone()));
        if !state.starts.is_empty() {
            self.changed.insert((EntryKind::LimitStarts, name.clone()));
        }
        self.patterns.set(name, spec.is_some());
        if let Some(prefix) = prefix_of(name) {
            self.reviews.insert(name.clone(), prefix.into());
        }
        // Its tasks may have been waiting for one of these to open.
        self.patterns.matching(name).chain([name]).cloned().collect()
    }

    /// A name in memory whose pattern may have changed since it was last stirred.
    pub(crate) fn next_to_review(&mut self) -> Option<Arc<str>> {
        while let Some(mut review) = self.reviews.first_entry() {
            let prefix = prefix_of(review.key()).expect("only a pattern is reviewed");
            let later = self.states.range::<str, _>((Bound::Included(&**review.get()), Bound::Unbounded));
            let mut names = later.map(|(name, _)| name).take_while(|name| name.starts_with(prefix)).cloned();
            let (name, next) = (names.next(), names.next());
            match next {
                Some(next) => review.insert(next),
                None => review.remove(),
            };
            if name.is_some() {
                return name;
            }
        }
        None
    }

    pub(crate) fn is_reviewing(&self) -> bool {
        !self.reviews.is_empty()
    }

    /// The pattern that gives a name its setting.
    pub(crate) fn pattern_of(&self, name: &str) -> Option<&Arc<str>> {
        self.rule_of(name).pattern
    }

    /// The limit that is stirred when this one may have room.
    ///
    /// Under a pattern that lets nothing start, that is the pattern. No lease and no alarm would ever free the
    /// memory of the name itself, if its tasks were cancelled.
    pub(crate) fn awaited<'a>(&'a self, name: &'a Arc<str>) -> &'a Arc<str> {
        let rule = self.rule_of(name);
        rule.pattern.filter(|_| rule.concurrency() == Some(0)).unwrap_or(name)
    }

    /// Whether another attempt may run, leaving rates aside.
    pub(crate) fn has_room(&self, name: &str) -> bool {
        self.rule_of(name).concurrency().is_none_or(|most| self.running(name) < most)
    }

    fn running(&self, name: &str) -> u32 {
        self.states.get(name).map_or(0, |state| state.leases.len() as u32)
    }

    /// The first of these limits that allows no start now.
    pub(crate) fn exhausted<'a>(
        &self,
        names: &'a [Arc<str>],
        now: Timestamp,
    ) -> Option<(&'a Arc<str>, Exhausted)> {
        names.iter().find_map(|name| {
            let state = self.states.get(name);
            let (rule, running) = (self.rule(name, state), state.map_or(0, |state| state.leases.len()));
            if rule.is_unreadable() {
                return Some((name, Exhausted::Unreadable));
            }
            if let Some(most) = rule.concurrency().filter(|&most| running >= most as usize) {
                return Some((name, Exhausted::Concurrency(most)));
            }
            let rate = rule.rate()?;
            let until = state?.starts.next_allowed(rate)?;
            (until > now).then_some((name, Exhausted::Rate(rate, until)))
        })
    }

    /// How many more attempts a limit would let start now.
    pub(crate) fn room(&self, name: &str, now: Timestamp) -> u64 {
        let state = self.states.get(name);
        let rule = self.rule(name, state);
        let at_once = rule.concurrency().map(|most| u64::from(most.saturating_sub(self.running(name))));
        let by_rate =
            rule.rate().map(|rate| state.map_or(rate.starts().into(), |it| it.starts.left(rate, now)));
        if rule.is_unreadable() { 0 } else { at_once.into_iter().chain(by_rate).min().unwrap_or(u64::MAX) }
    }

    /// Counts a start against the rate.
    pub(crate) fn count_start(&mut self, name: &Arc<str>, now: Timestamp) {
        let Some(rate) = self.rule_of(name).rate() else { return };
        let state = self.states.entry(name.clone()).or_default();
        state.starts.count(rate, now);
        let kind = if state.setting.is_some() { EntryKind::Limit } else { EntryKind::LimitStarts };
        self.changed.insert((kind, name.clone()));
        self.tidy(name, now);
        if self.fading.len() > RATED_NAMES
            && let Some((_, first)) = self.fading.first().cloned()
        {
            self.forget_starts(&first);
            self.tidy(&first, now);
        }
    }

    fn forget_starts(&mut self, name: &Arc<str>) {
        self.states.get_mut(name).expect("a limit is known while it has starts").starts = Starts::default();
        self.changed.insert((EntryKind::LimitStarts, name.clone()));
    }

    /// Forgets the starts of a name without a setting once they count no more, and the name with its last use.
    fn tidy(&mut self, name: &Arc<str>, now: Timestamp) {
        let Some(state) = self.states.get(name) else { return };
        let mut fades_at = None;
        if state.setting.is_none() && !state.starts.is_empty() {
            let end = self.rule(name, Some(state)).rate().and_then(|rate| state.starts.end(rate));
            fades_at = end.filter(|&end| end > now);
            if fades_at.is_none() {
                self.forget_starts(name);
            }
        }
        let state = self.states.get_mut(name).expect("it was just found");
        if let Some(at) = std::mem::replace(&mut state.fades_at, fades_at) {
            self.fading.remove(&(at, name.clone()));
        }
        if let Some(at) = fades_at {
            self.fading.insert((at, name.clone()));
        }
        if state.is_idle() {
            self.states.remove(name);
        }
    }

    /// When there are next starts to forget.
    pub(crate) fn next_fade(&self) -> Option<Timestamp> {
        self.fading.first().map(|(at, _)| *at)
    }

    /// Forgets the starts of one name that count no more, and says whether there was one.
    pub(crate) fn fade_one(&mut self, now: Timestamp) -> bool {
        let Some((_, name)) = self.fading.first().filter(|(at, _)| *at <= now).cloned() else { return false };
        self.tidy(&name, now);
        true
    }

    pub(crate) fn hold(&mut self, name: &Arc<str>, lease: LeaseKey) {
        self.states.entry(name.clone()).or_default().leases.insert(lease);
    }

    pub(crate) fn release(&mut self, name: &str, lease: LeaseKey) {
        self.states.get_mut(name).expect("a limit is known while it has leases").leases.remove(&lease);
    }

    pub(crate) fn wait(&mut self, name: &Arc<str>, sieve: SieveName) {
        self.states.entry(name.clone()).or_default().waiting.insert(sieve);
    }

    /// The sieves to look at again now that a limit may have room.
    pub(crate) fn take_waiting(&mut self, name: &Arc<str>, now: Timestamp) -> BTreeSet<SieveName> {
        let Some(state) = self.states.get_mut(name) else { return BTreeSet::new() };
        let waiting = std::mem::take(&mut state.waiting);
        self.tidy(name, now);
        waiting
    }

    pub(crate) fn leases(&self, name: &str) -> impl Iterator<Item = LeaseKey> {
        self.states.get(name).into_iter().flat_map(|state| state.leases.iter().copied())
    }

    pub(crate) fn view(&self, name: &str) -> Limit {
        let (rule, mut limit) = (self.rule_of(name), Limit::default());
        (limit.name, limit.running) = (name.to_owned(), self.running(name));
        (limit.concurrency, limit.rate) = (rule.concurrency(), rule.rate());
        limit.pattern = rule.pattern.map(|pattern| pattern.to_string());
        limit.problem = rule.is_unreadable().then(|| Self::UNREADABLE.into());
        limit
    }

    /// The limits that are set or in use, in order, after the one of this name.
    pub(crate) fn views(&self, after: &str) -> impl Iterator<Item = Limit> {
        let later = self.states.range::<str, _>((Bound::Excluded(after), Bound::Unbounded));
        later.map(|(name, _)| self.view(name))
    }

    /// Whether a sieve will be told when a limit may have room.
    pub(crate) fn will_tell(&self, name: &str, sieve: &SieveName) -> bool {
        self.states.get(name).is_some_and(|state| state.waiting.contains(sieve))
    }

    /// Compares the limits with the leases that should count against each, and finds any that would stay for ever.
    pub(crate) fn check(&self, expected: &BTreeSet<(&str, LeaseKey)>) -> Checked {
        let found = self.states.iter().flat_map(|(name, state)| state.leases.iter().map(|&it| (&**name, it)));
        let found: BTreeSet<_> = found.collect();
        ensure!(found == *expected, "the limits count {found:?}, not {expected:?}");
        let mut fading = BTreeSet::new();
        for (name, state) in &self.states {
            ensure!(!state.is_idle(), "the limit {name} is kept for nothing");
            let fades = state.setting.is_none() && !state.starts.is_empty();
            ensure!(state.fades_at.is_some() == fades, "the starts of the limit {name} are wrongly timed");
            fading.extend(state.fades_at.map(|at| (at, name.clone())));
        }
        ensure!(fading == self.fading, "the starts that fade are {:?}, not {fading:?}", self.fading);
        Ok(())
    }
}
