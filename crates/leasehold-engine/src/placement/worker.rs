//! One worker: whether it is in touch, what it holds, and whether a task fits on it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use leasehold_model::{Amount, Token, WorkerId};
use leasehold_record::{Grantee, PollId};
use leasehold_wire::{Abilities, Offer};

use super::demand::Label;
use super::{Caution, Demand, Profile, Shape, Tempo, Trait};
use crate::invariant::{Checked, ensure};
use crate::{Caller, Grant, SessionId};

/// The answer to a poll gets no further lease once the tasks in it have this many bytes.
const FULL_POLL_BYTES: usize = 16 << 20;
/// How many trees a worker is taken to have in its cache.
const TREES_REMEMBERED: usize = 256;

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
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Link {
    /// On its stream.
    Session(SessionId),
    /// Not at all. Its leases are reserved until then.
    Away { until: Duration, absence: Absence },
    /// By the reply to one HTTP request. The leases in it will each stand alone.
    Poll(Caller),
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
    /// It has died, and its keeper is delivering its results.
    Delivering,
    /// It is becoming another build.
    Upgrading,
}

/// Whether a worker with a session can start attempts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Readiness {
    /// It will say, once it has been welcomed.
    Unsaid,
    Ready,
    /// It has this problem.
    Unfit(String),
    /// It is about to become another build.
    Upgrading,
}

/// Why the server gives no work to a worker that would take some.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Bars {
    pub is_drained: bool,
    pub is_resting: bool,
}

/// Room that a worker keeps for a task that smaller ones would otherwise starve.
#[derive(Clone)]
pub(crate) struct KeptRoom {
    pub shape: Shape,
    pub profile: Arc<Profile>,
}

/// Why a worker cannot take a task. The first four last as long as the worker and the shape do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Misfit<'a> {
    Lacks(&'a Trait),
    TooSmall(&'a str),
    RunsFirstAttempt,
    HasFailedIt,
    Slots,
    Suspects,
    Strays,
    InUse(&'a str),
    Kept,
}

pub(crate) struct Worker {
    /// Its identity and latest connection. A poll has none.
    pub grantee: Option<Grantee>,
    /// Which poll it is, if it is one that gives an identity.
    pub poll: Option<PollId>,
    pub name: Arc<str>,
    offer: Offer,
    /// Those of its offer.
    traits: Vec<Trait>,
    /// The fleet changes it, since it finds workers by it.
    pub(super) link: Link,
    /// What a poll is to be answered with.
    grants: Vec<Grant>,
    /// Roughly the bytes of that answer.
    grants_weight: usize,
    pub draining: bool,
    pub bars: Bars,
    pub readiness: Readiness,
    /// The reservation that it had at its hello, which stands until it shows that it was welcomed. Or the
    /// one that its keeper has asked for, which stands to its end.
    pub reservation: Option<(Duration, Absence)>,
    /// When it was last heard from.
    pub heard: Duration,
    /// When its timer fires.
    pub timer: Option<Duration>,
    pub leases: BTreeSet<LeaseKey>,
    /// Attempts that it still runs without a lease. They take up slots until they have stopped.
    pub strays: BTreeSet<Token>,
    pub tempo: Tempo,
    /// When to ask it next what it holds.
    pub next_audit: Duration,
    /// The leases that it had when it was asked, until it answers.
    pub audit: Option<Vec<LeaseKey>>,
    /// The fleet changes it, since it lists the workers that have any.
    pub(super) kept: Option<KeptRoom>,
    used: BTreeMap<Arc<str>, u64>,
    used_devices: BTreeSet<(String, String)>,
    suspects: u32,
    last_chances: u32,
    /// The short hashes of the trees that it has lately fetched or stored, oldest first. It is only a hint.
    trees: VecDeque<u64>,
}

impl Worker {
    pub(crate) fn new(grantee: Option<Grantee>, offer: Offer, link: Link, heard: Duration) -> Self {
        Self {
            grantee,
            poll: None,
            name: offer.name.as_str().into(),
            traits: traits_of(&offer),
            offer,
            link,
            grants: Vec::new(),
            grants_weight: 0,
            draining: false,
            bars: Bars::default(),
            readiness: Readiness::Ready,
            reservation: None,
            heard,
            timer: None,
            leases: BTreeSet::new(),
            strays: BTreeSet::new(),
            tempo: Tempo::default(),
            next_audit: Duration::ZERO,
            audit: None,
            kept: None,
            used: BTreeMap::new(),
            used_devices: BTreeSet::new(),
            suspects: 0,
            last_chances: 0,
            trees: VecDeque::new(),
        }
    }

    /// Absent for a poll that gives none.
    pub(crate) fn id(&self) -> Option<WorkerId> {
        self.grantee.map(|grantee| grantee.worker).or(self.poll.map(|poll| poll.worker))
    }

    pub(crate) fn has_tree(&self, tree: u64) -> bool {
        self.trees.contains(&tree)
    }

    pub(crate) fn note_tree(&mut self, tree: u64) {
        self.trees.retain(|&known| known != tree);
        self.trees.push_back(tree);
        self.trees.drain(..self.trees.len().saturating_sub(TREES_REMEMBERED));
    }

    /// Whether the two have the same share of their slots in use.
    pub(crate) fn is_as_loaded_as(&self, other: &Self) -> bool {
        self.busy_slots() as u64 * u64::from(other.offer.slots)
            == other.busy_slots() as u64 * u64::from(self.offer.slots)
    }

    pub(crate) fn offer(&self) -> &Offer {
        &self.offer
    }

    /// The worker must be in no crew meanwhile.
    pub(crate) fn set_offer(&mut self, offer: Offer) {
        (self.name, self.traits, self.offer) = (offer.name.as_str().into(), traits_of(&offer), offer);
    }

    pub(super) fn traits(&self) -> &[Trait] {
        &self.traits
    }

    pub(crate) fn link(&self) -> Link {
        self.link
    }

    pub(crate) fn kept(&self) -> Option<&KeptRoom> {
        self.kept.as_ref()
    }

    /// Adds to the answer of a poll, which takes no more once that is heavy.
    pub(crate) fn add_grant(&mut self, grant: Grant, weight: usize) {
        self.grants.push(grant);
        self.grants_weight += weight;
        if self.grants_weight >= FULL_POLL_BYTES {
            self.offer.slots = self.grants.len() as u32;
        }
    }

    pub(crate) fn into_grants(self) -> Vec<Grant> {
        self.grants
    }

    pub(crate) fn takes_work(&self) -> bool {
        !self.draining
            && self.bars == Bars::default()
            && self.readiness == Readiness::Ready
            && !matches!(self.link, Link::Away { .. })
    }

    /// Whether it takes no work only until it has become its next build, and has said that it is ready.
    pub(crate) fn is_upgrading(&self) -> bool {
        !self.draining
            && match self.link {
                Link::Away { absence, .. } => absence == Absence::Upgrading,
                _ => matches!(self.readiness, Readiness::Upgrading | Readiness::Unsaid),
            }
    }

    pub(crate) fn problem(&self) -> Option<&str> {
        if let Readiness::Unfit(problem) = &self.readiness { Some(problem) } else { None }
    }

    pub(crate) fn busy_slots(&self) -> usize {
        self.grants.len() + self.leases.len() + self.strays.len()
    }

    /// The place of a queue in its order of preference.
    pub(crate) fn preference(&self, queue: &str) -> Option<usize> {
        self.offer.queues.iter().position(|served| served == queue)
    }

    pub(super) fn has(&self, wanted: &Trait) -> bool {
        let has = |it: &Trait| self.traits.binary_search(it).is_ok();
        has(wanted) || (matches!(wanted, Trait::SecretsFor(_)) && has(&Trait::SecretsFor("".into())))
    }

    /// Whether it has that much of a resource in all.
    pub(super) fn owns(&self, resource: &str, amount: Amount) -> bool {
        self.charge(resource, amount) <= self.total(resource)
    }

    /// Whether it runs no task that one of this caution must be kept from.
    pub(super) fn trusts(&self, caution: Caution) -> bool {
        match caution {
            Caution::None => true,
            Caution::Suspect => self.last_chances == 0,
            Caution::LastChance => self.suspects == 0,
        }
    }

    /// Why it could not run a task of a queue that it serves even if it were idle.
    pub(crate) fn never<'a>(&self, key: WorkerKey, demand: &'a Demand, shape: Shape) -> Option<Misfit<'a>> {
        (self.unsuited(demand))
            .or((shape.not_on == Some(key)).then_some(Misfit::RunsFirstAttempt))
            .or_else(|| shape.shuns.has(self.id()).then_some(Misfit::HasFailedIt))
    }

    /// Why it could run no task with this demand.
    pub(crate) fn unsuited<'a>(&self, demand: &'a Demand) -> Option<Misfit<'a>> {
        if let Some(lacking) = demand.traits.iter().find(|wanted| !self.has(wanted)) {
            return Some(Misfit::Lacks(lacking));
        }
        let too_much = demand.resources.iter().find(|(name, amount)| !self.owns(name, *amount));
        too_much.map(|(name, _)| Misfit::TooSmall(name))
    }

    /// Why it cannot take a task now, though it could in time.
    pub(crate) fn not_now<'a>(&self, profile: &'a Profile, shape: Shape) -> Option<Misfit<'a>> {
        if self.busy_slots() >= self.offer.slots as usize {
            return Some(Misfit::Slots);
        }
        if !self.trusts(shape.caution) {
            return Some(Misfit::Suspects);
        }
        profile
            .demand
            .resources
            .iter()
            .find_map(|(name, amount)| self.shortage(name, *amount, profile, shape))
    }

    /// Why a task cannot have that much of a resource now.
    pub(super) fn shortage<'a>(
        &self,
        resource: &'a str,
        amount: Amount,
        profile: &Profile,
        shape: Shape,
    ) -> Option<Misfit<'a>> {
        let kept = self.kept.as_ref().filter(|kept| !self.overrides(kept, profile, shape));
        let kept = kept.and_then(|kept| kept.profile.demand.amount(resource)).unwrap_or_default();
        let (wanted, free) = (self.charge(resource, amount), self.free(resource));
        if !self.strays.is_empty() {
            // What a stray uses is no longer on record.
            Some(Misfit::Strays)
        } else if wanted > free {
            Some(Misfit::InUse(resource))
        } else if wanted > free.saturating_sub(self.charge(resource, kept)) {
            Some(Misfit::Kept)
        } else {
            None
        }
    }

    /// Whether a task may use the room that is kept for another.
    pub(crate) fn overrides(&self, kept: &KeptRoom, profile: &Profile, shape: Shape) -> bool {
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
        let devices = demand.resources.iter().filter(|(name, _)| self.offer.devices.contains_key(&**name));
        let pick = |name, amount| {
            let count = self.charge(name, amount) / Amount::from(1).thousandths();
            self.free_units(name).take(count as usize).cloned().collect()
        };
        devices.map(|(name, amount)| (name.to_string(), pick(name, *amount))).collect()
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

    /// Compares what it is charged with the leases that it should have.
    pub(crate) fn check(&self, leases: &[(LeaseKey, &Demand, Caution, &Devices)]) -> Checked {
        let mut fresh = Self::new(self.grantee, self.offer.clone(), self.link, self.heard);
        for &(lease, demand, caution, devices) in leases {
            fresh.add_lease(lease, demand, caution, devices);
        }
        let charges = |worker: &Self| {
            let used: Vec<_> = worker.used.clone().into_iter().filter(|(_, used)| *used > 0).collect();
            (worker.leases.clone(), used, worker.used_devices.clone(), worker.suspects, worker.last_chances)
        };
        let (found, expected) = (charges(self), charges(&fresh));
        ensure!(found == expected, "worker {} is charged {found:?}, not {expected:?}", self.name);
        ensure!(self.traits == fresh.traits, "worker {} has the traits of another offer", self.name);
        Ok(())
    }
}

/// In order.
fn traits_of(offer: &Offer) -> Vec<Trait> {
    let flags = [(offer.commands, Trait::Commands), (offer.exclusive, Trait::Exclusive)];
    let mut traits: Vec<Trait> = flags.into_iter().filter_map(|(has, it)| has.then_some(it)).collect();
    traits.extend(offer.kinds.iter().map(|kind| Trait::Kind(kind.as_str().into())));
    traits.extend(
        Abilities::FOR_TASKS.into_iter().filter(|word| offer.abilities.has(word)).map(Trait::Ability),
    );
    traits.extend(offer.labels.iter().map(|(name, value)| Trait::Label(Label::new(name, value))));
    let resources = offer.resources.keys().chain(offer.devices.keys());
    traits.extend(resources.map(|name| Trait::Resource(name.as_str().into())));
    let tenant = offer.secrets_tenant.as_deref().unwrap_or_default();
    traits.extend((!offer.secrets.is_empty()).then(|| Trait::SecretsFor(tenant.into())));
    traits.extend(offer.secrets.iter().map(|name| Trait::Secret(name.as_str().into())));
    traits.sort_unstable();
    traits
}

type Devices = BTreeMap<String, Vec<String>>;

fn units(devices: &Devices) -> impl Iterator<Item = (String, String)> {
    devices.iter().flat_map(|(name, units)| units.iter().map(|unit| (name.clone(), unit.clone())))
}
