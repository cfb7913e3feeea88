//! Fleet-wide limits on concurrency and rate.
//!
//! Concurrency is the set of open leases and is never stored, so it cannot leak. A rate's recent
//! starts are stored with the limit, so that a restart neither resets it nor stalls it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Bound;
use std::sync::Arc;

use leasehold_model::{Limit, LimitSpec, Rate, Timestamp};
use leasehold_record::{EntryKind, EntryWrite};
use serde::{Deserialize, Serialize};

use super::LeaseKey;
use crate::invariant::{Checked, ensure};

/// Starts that fall within this fraction of a rate's period are counted together, as of the latest.
/// That bounds the memory of a large rate, and can only make it stricter.
const BUCKETS: u32 = 64;

/// The stored form of a limit that has been set.
#[derive(Serialize, Deserialize)]
struct Setting {
    // Without this, serde would take a field that is missing, or misspelt by damage, for no bound.
    #[serde(deserialize_with = "Option::deserialize")]
    concurrency: Option<u32>,
    #[serde(deserialize_with = "Option::deserialize")]
    rate: Option<Rate>,
    starts: VecDeque<Bucket>,
}

#[derive(Serialize, Deserialize)]
struct Bucket {
    first: Timestamp,
    last: Timestamp,
    count: u32,
}

/// A queue, and the tenant whose own workers are meant, if any.
type SieveName = (Arc<str>, Option<Arc<str>>);

#[derive(Default)]
struct State {
    setting: Option<Setting>,
    leases: BTreeSet<LeaseKey>,
    /// Whether it has a stored setting that cannot be read. That may have been any, so nothing starts.
    is_unreadable: bool,
    /// The sieves that have shut a gate on it.
    waiting: BTreeSet<SieveName>,
}

impl State {
    fn concurrency(&self) -> Option<u32> {
        match &self.setting {
            Some(setting) => setting.concurrency,
            None if self.is_unreadable => Some(0),
            None => Some(1),
        }
    }

    fn view(&self, name: &str) -> Limit {
        let mut limit = Limit::default();
        limit.name = name.to_owned();
        limit.concurrency = self.concurrency();
        limit.rate = self.setting.as_ref().and_then(|setting| setting.rate);
        limit.problem = self.is_unreadable.then(|| Limits::UNREADABLE.into());
        limit.running = self.leases.len() as u32;
        limit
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
    /// The limits whose stored form is out of date.
    changed: BTreeSet<Arc<str>>,
}

impl Limits {
    pub(crate) const UNREADABLE: &str = "its stored setting cannot be read, so nothing starts under it: set it again with `leasehold limit set`";

    /// Takes in a stored setting, and says whether it could be read.
    pub(crate) fn load(&mut self, name: &str, body: &str, now: Timestamp) -> bool {
        let mut setting: Option<Setting> = serde_json::from_str(body).ok();
        // The last server's clock may have been ahead of this one's.
        for bucket in setting.iter_mut().flat_map(|setting| &mut setting.starts) {
            (bucket.first, bucket.last) = (bucket.first.min(now), bucket.last.min(now));
        }
        let is_unreadable = setting.is_none();
        self.states.insert(name.into(), State { setting, is_unreadable, ..State::default() });
        !is_unreadable
    }

    pub(crate) fn set(&mut self, name: &Arc<str>, spec: Option<LimitSpec>) {
        let state = self.states.entry(name.clone()).or_default();
        state.is_unreadable = false;
        let starts = state.setting.take().map(|setting| setting.starts).unwrap_or_default();
        state.setting = spec.map(|spec| Setting { concurrency: spec.concurrency, rate: spec.rate, starts });
        self.changed.insert(name.clone());
    }

    /// Whether another attempt may run, leaving rates aside.
    pub(crate) fn has_room(&self, name: &str) -> bool {
        self.states
            .get(name)
            .is_none_or(|state| state.concurrency().is_none_or(|most| state.leases.len() < most as usize))
    }

    /// The first of these limits that allows no start now.
    pub(crate) fn exhausted<'a>(
        &self,
        names: &'a [Arc<str>],
        now: Timestamp,
    ) -> Option<(&'a Arc<str>, Exhausted)> {
        names.iter().find_map(|name| {
            let state = self.states.get(name)?;
            if state.is_unreadable {
                return Some((name, Exhausted::Unreadable));
            }
            if !self.has_room(name) {
                return Some((name, Exhausted::Concurrency(state.concurrency()?)));
            }
            let setting = state.setting.as_ref()?;
            let rate = setting.rate?;
            let mut counted = 0;
            let decisive = setting.starts.iter().rfind(|bucket| {
                counted += u64::from(bucket.count);
                counted >= u64::from(rate.starts())
            })?;
            let until = decisive.last + rate.per();
            (until > now).then_some((name, Exhausted::Rate(rate, until)))
        })
    }

    /// Counts a start against the rate.
    pub(crate) fn count_start(&mut self, name: &Arc<str>, now: Timestamp) {
        let setting = self.states.get_mut(name).and_then(|state| state.setting.as_mut());
        let Some(Setting { rate: Some(rate), starts, .. }) = setting else { return };
        starts.retain(|bucket| bucket.last + rate.per() > now);
        match starts.back_mut() {
            Some(bucket) if now.since(bucket.first) <= rate.per() / BUCKETS => {
                bucket.last = bucket.last.max(now);
                bucket.count += 1;
            }
            _ => starts.push_back(Bucket { first: now, last: now, count: 1 }),
        }
        self.changed.insert(name.clone());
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
    pub(crate) fn take_waiting(&mut self, name: &str) -> BTreeSet<SieveName> {
        let Some(state) = self.states.get_mut(name) else { return BTreeSet::new() };
        let waiting = std::mem::take(&mut state.waiting);
        if state.setting.is_none() && !state.is_unreadable && state.leases.is_empty() {
            self.states.remove(name);
        }
        waiting
    }

    pub(crate) fn leases(&self, name: &str) -> impl Iterator<Item = LeaseKey> {
        self.states.get(name).into_iter().flat_map(|state| state.leases.iter().copied())
    }

    pub(crate) fn view(&self, name: &str) -> Limit {
        self.states.get(name).unwrap_or(&State::default()).view(name)
    }

    /// The limits that are set or in use, in order, after the one of this name.
    pub(crate) fn views(&self, after: &str) -> impl Iterator<Item = Limit> {
        let later = self.states.range::<str, _>((Bound::Excluded(after), Bound::Unbounded));
        later.map(|(name, state)| state.view(name))
    }

    /// Whether a sieve will be told when a limit may have room.
    pub(crate) fn will_tell(&self, name: &str, sieve: &SieveName) -> bool {
        self.states.get(name).is_some_and(|state| state.waiting.contains(sieve))
    }

    /// Compares the limits with the leases that should count against each.
    pub(crate) fn check(&self, expected: &BTreeSet<(&str, LeaseKey)>) -> Checked {
        let found = self.states.iter().flat_map(|(name, state)| state.leases.iter().map(|&it| (&**name, it)));
        let found: BTreeSet<_> = found.collect();
        ensure!(found == *expected, "the limits count {found:?}, not {expected:?}");
        Ok(())
    }

    pub(crate) fn take_writes(&mut self) -> impl Iterator<Item = EntryWrite> {
        std::mem::take(&mut self.changed).into_iter().map(|name| {
            let setting = self.states.get(&name).and_then(|state| state.setting.as_ref());
            let body =
                setting.map(|setting| serde_json::to_string(setting).expect("a setting is plain data"));
            EntryWrite { kind: EntryKind::Limit, name: name.to_string(), body }
        })
    }
}
