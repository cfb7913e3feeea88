//! One worker: whether it is in touch, what it holds, and whether a task fits on it.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use leasehold_model::{Amount, Token};
use leasehold_record::Holder;
use leasehold_wire::Offer;

use super::{Caution, Demand, Profile, Shape};
use crate::{Caller, Grant, SessionId};

/// Names a worker while it is in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct WorkerKey(NonZeroU32);

/// It is never zero, so that the shape which every ready task carries has room for an optional one.
impl WorkerKey {
    pub(super) fn at(index: usize) -> Self {
        Self(NonZeroU32::MIN.saturating_add(index as u32))
    }

    pub(super) fn index(self) -> usize {
        self.0.get() as usize - 1
    }
}

/// Names an open attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct LeaseKey {
    pub seq: u64,
    pub attempt: u32,
}

impl From<Token> for LeaseKey {
    fn from(token: Token) -> Self {
        Self { seq: token.task.seq(), attempt: token.attempt }
    }
}

/// How a worker is reached. All the leases of a worker share this one fate.
pub(crate) enum Link {
    /// On its stream.
    Session(SessionId),
    /// Not at all. Its leases are reserved until then.
    Away { until: Duration, absence: Absence },
    /// By the reply to one HTTP request. The leases in it will each stand alone.
    Poll { caller: Caller, grants: Vec<Grant> },
}

/// Why a worker is away.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Absence {
    /// Its connection closed.
    HungUp,
    /// It stopped sending heartbeats.
    Silent,
    /// The server that it was connected to went away.
    LostServer,
}

/// Keeps room on a worker for a task that smaller ones would otherwise starve.
pub(crate) struct Reservation {
    pub shape: Shape,
    pub profile: Arc<Profile>,
}

/// Why a worker cannot take a task. The first five last as long as the worker does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Misfit<'a> {
    Kind,
    Exclusive,
    Label(&'a str),
    TooSmall(&'a str),
    RunsFirstAttempt,
    Slots,
    Suspects,
    Strays,
    InUse(&'a str),
    Reserved,
}

pub(crate) struct Worker {
    /// Its identity and latest connection. A poll has none.
    pub holder: Option<Holder>,
    pub name: Arc<str>,
    pub offer: Offer,
    pub link: Link,
    pub draining: bool,
    /// When it was last heard from.
    pub heard: Duration,
    /// When its timer fires.
    pub timer: Option<Duration>,
    pub leases: BTreeSet<LeaseKey>,
    /// Attempts that it still runs without a lease. They take up slots until they have stopped.
    pub strays: BTreeSet<Token>,
    /// When to ask it next what it holds.
    pub next_audit: Duration,
    /// The leases that it had when it was asked, until it answers.
    pub audit: Option<Vec<LeaseKey>>,
    pub reservation: Option<Reservation>,
    used: BTreeMap<String, u64>,
    used_devices: BTreeSet<(String, String)>,
    suspects: u32,
    last_chances: u32,
}

impl Worker {
    pub(crate) fn new(holder: Option<Holder>, offer: Offer, link: Link, heard: Duration) -> Self {
        Self {
            holder,
            name: offer.name.as_str().into(),
            offer,
            link,
            draining: false,
            heard,
            timer: None,
            leases: BTreeSet::new(),
            strays: BTreeSet::new(),
            next_audit: Duration::ZERO,
            audit: None,
            reservation: None,
            used: BTreeMap::new(),
            used_devices: BTreeSet::new(),
            suspects: 0,
            last_chances: 0,
        }
    }

    pub(crate) fn takes_work(&self) -> bool {
        !self.draining && !matches!(self.link, Link::Away { .. })
    }

    pub(crate) fn busy_slots(&self) -> usize {
        match &self.link {
            Link::Poll { grants, .. } => grants.len(),
            _ => self.leases.len() + self.strays.len(),
        }
    }

    /// The place of a queue in its order of preference.
    pub(crate) fn preference(&self, queue: &str) -> Option<usize> {
        self.offer.queues.iter().position(|served| served == queue)
    }

    /// Why it could not run a task of a queue that it serves even if it were idle.
    pub(crate) fn never<'a>(&self, key: WorkerKey, demand: &'a Demand, shape: Shape) -> Option<Misfit<'a>> {
        if !demand.kind.as_ref().map_or(self.offer.commands, |kind| self.offer.kinds.contains(kind)) {
            return Some(Misfit::Kind);
        }
        if demand.exclusive && !self.offer.exclusive {
            return Some(Misfit::Exclusive);
        }
        let label = demand.labels.iter().find(|(name, value)| self.offer.labels.get(*name) != Some(value));
        let resource =
            || demand.resources.iter().find(|(name, amount)| self.total(name) < self.charge(name, **amount));
        (label.map(|(name, _)| Misfit::Label(name)))
            .or_else(|| resource().map(|(name, _)| Misfit::TooSmall(name)))
            .or((shape.not_on == Some(key)).then_some(Misfit::RunsFirstAttempt))
    }

    /// Why it cannot take a task now, though it could in time.
    pub(crate) fn not_now<'a>(&self, profile: &'a Profile, shape: Shape) -> Option<Misfit<'a>> {
        if self.busy_slots() >= self.offer.slots as usize {
            return Some(Misfit::Slots);
        }
        let rivals = match shape.caution {
            Caution::None => 0,
            Caution::Suspect => self.last_chances,
            Caution::LastChance => self.suspects,
        };
        if rivals > 0 {
            return Some(Misfit::Suspects);
        }
        let kept = self.reservation.as_ref().filter(|kept| !self.overrides(kept, profile, shape));
        profile.demand.resources.iter().find_map(|(name, &amount)| {
            if !self.strays.is_empty() {
                // What a stray uses is no longer on record.
                Some(Misfit::Strays)
            } else if !self.can_spare(name, amount, None) {
                Some(Misfit::InUse(name))
            } else {
                (kept.is_some() && !self.can_spare(name, amount, kept)).then_some(Misfit::Reserved)
            }
        })
    }

    /// Whether that much of a resource is free, besides what is kept for another task.
    pub(crate) fn can_spare(&self, resource: &str, amount: Amount, kept: Option<&Reservation>) -> bool {
        let kept = kept.and_then(|kept| kept.profile.demand.resources.get(resource));
        let kept = kept.map_or(0, |kept| self.charge(resource, *kept));
        self.charge(resource, amount) <= self.free(resource).saturating_sub(kept)
    }

    /// Whether a task may use the room that is kept for another.
    pub(crate) fn overrides(&self, kept: &Reservation, profile: &Profile, shape: Shape) -> bool {
        if kept.profile.queue != profile.queue {
            return self.preference(&profile.queue) < self.preference(&kept.profile.queue);
        }
        kept.shape == shape
            || (kept.profile.tenant == profile.tenant && kept.profile.priority < profile.priority)
    }

    fn total(&self, resource: &str) -> u64 {
        match self.offer.devices.get(resource) {
            Some(units) => Amount::from(units.len() as u64).thousandths(),
            None => self.offer.resources.get(resource).map_or(0, |amount| amount.thousandths()),
        }
    }

    fn free(&self, resource: &str) -> u64 {
        if self.offer.devices.contains_key(resource) {
            return Amount::from(self.free_units(resource).count() as u64).thousandths();
        }
        self.total(resource).saturating_sub(self.used.get(resource).copied().unwrap_or(0))
    }

    /// A device is handed out in whole units.
    fn charge(&self, resource: &str, amount: Amount) -> u64 {
        let unit = if self.offer.devices.contains_key(resource) { Amount::from(1).thousandths() } else { 1 };
        amount.thousandths().div_ceil(unit).saturating_mul(unit)
    }

    fn free_units(&self, device: &str) -> impl Iterator<Item = &String> {
        let is_used =
            move |unit: &String| self.used_devices.iter().any(|used| used.0 == device && used.1 == *unit);
        self.offer.devices.get(device).into_iter().flatten().filter(move |unit| !is_used(unit))
    }

    /// The units that a task with this demand would get.
    pub(crate) fn pick_devices(&self, demand: &Demand) -> BTreeMap<String, Vec<String>> {
        let devices = demand.resources.iter().filter(|(name, _)| self.offer.devices.contains_key(*name));
        let pick = |name, amount| {
            let count = self.charge(name, amount) / Amount::from(1).thousandths();
            self.free_units(name).take(count as usize).cloned().collect()
        };
        devices.map(|(name, amount)| (name.clone(), pick(name, *amount))).collect()
    }

    pub(crate) fn add_lease(
        &mut self,
        lease: LeaseKey,
        demand: &Demand,
        caution: Caution,
        devices: &Devices,
    ) {
        self.leases.insert(lease);
        self.suspects += u32::from(caution != Caution::None);
        self.last_chances += u32::from(caution == Caution::LastChance);
        for (name, amount) in &demand.resources {
            let used = self.used.entry(name.clone()).or_default();
            *used = used.saturating_add(amount.thousandths());
        }
        self.used_devices.extend(units(devices));
    }

    pub(crate) fn remove_lease(
        &mut self,
        lease: LeaseKey,
        demand: &Demand,
        caution: Caution,
        devices: &Devices,
    ) {
        self.leases.remove(&lease);
        self.suspects -= u32::from(caution != Caution::None);
        self.last_chances -= u32::from(caution == Caution::LastChance);
        for (name, amount) in &demand.resources {
            if let Some(used) = self.used.get_mut(name) {
                *used = used.saturating_sub(amount.thousandths());
            }
        }
        for unit in units(devices) {
            self.used_devices.remove(&unit);
        }
    }
}

type Devices = BTreeMap<String, Vec<String>>;

fn units(devices: &Devices) -> impl Iterator<Item = (String, String)> {
    devices.iter().flat_map(|(name, units)| units.iter().map(|unit| (name.clone(), unit.clone())))
}
