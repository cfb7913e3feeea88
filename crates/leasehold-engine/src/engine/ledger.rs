//! What each tenant has in memory: how many unfinished tasks, and how many bytes beyond those of a plain task.
//!
//! The ledger also keeps the one copy of each profile, since a profile costs its tenant only once. The sizes
//! here are estimates, which `leasehold-bench neighbours` holds against the server's real memory.

use std::collections::BTreeMap;
use std::ops::{Add, Bound, Sub};
use std::sync::Arc;

use leasehold_model::{TaskSpec, TaskState};

use crate::backlog_map::{BacklogMap, Entry};
use crate::invariant::{Checked, ensure};
use crate::placement::{Demand, Profile};

const TENANT_BYTES: usize = 1024;
/// A tenant's share of a queue's line, and perhaps that line.
const QUEUE_BYTES: usize = 3072;
/// A profile, its demand and its lane, with their entries in maps that have just doubled.
const PROFILE_BYTES: usize = 700;
const LIMIT_NAME_BYTES: usize = 64;

/// An amount of what admission bounds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Usage {
    /// Unfinished tasks.
    pub tasks: u64,
    pub bytes: u64,
    /// Those tasks that are ready or running. Their number has no bound of its own.
    pub moving: u64,
    /// The bytes of the messages of failed attempts, which `bytes` leaves out.
    pub errors: u64,
}

impl Usage {
    pub(super) const ONE_TASK: Self = Self { tasks: 1, bytes: 0, moving: 0, errors: 0 };

    pub(super) fn bytes(bytes: usize) -> Self {
        Self { bytes: bytes as u64, ..Self::default() }
    }

    /// What a task counts for in this state.
    pub(super) fn of_state(state: TaskState) -> Self {
        let is_moving = matches!(state, TaskState::Ready | TaskState::Running);
        Self { tasks: u64::from(!state.is_final()), moving: u64::from(is_moving), ..Self::default() }
    }

    pub(super) fn times(self, count: usize) -> Self {
        let count = count as u64;
        Self {
            tasks: self.tasks * count,
            bytes: self.bytes * count,
            moving: self.moving * count,
            errors: self.errors * count,
        }
    }
}

impl Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            tasks: self.tasks + other.tasks,
            bytes: self.bytes + other.bytes,
            moving: self.moving + other.moving,
            errors: self.errors + other.errors,
        }
    }
}

impl Sub for Usage {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        let less = |ours: u64, theirs| ours.checked_sub(theirs).expect("only what was charged is refunded");
        Self {
            tasks: less(self.tasks, other.tasks),
            bytes: less(self.bytes, other.bytes),
            moving: less(self.moving, other.moving),
            errors: less(self.errors, other.errors),
        }
    }
}

/// Names, each with the number of profiles that have it.
#[derive(Debug, Default, PartialEq, Eq)]
struct Names(BTreeMap<Arc<str>, u32>);

impl Names {
    /// The copy of a name that is here, or else a new one.
    fn copy(names: Option<&Self>, name: &str) -> Arc<str> {
        names.and_then(|names| names.0.get_key_value(name)).map_or_else(|| name.into(), |(it, _)| it.clone())
    }

    /// Says whether the name is new.
    fn add(&mut self, name: &Arc<str>) -> bool {
        let count = self.0.entry(name.clone()).or_default();
        *count += 1;
        *count == 1
    }

    /// Says whether the name is gone.
    fn remove(&mut self, name: &Arc<str>) -> bool {
        let count = self.0.get_mut(name).expect("a name is removed as often as it was added");
        *count -= 1;
        *count == 0 && self.0.remove(name).is_some()
    }
}

#[derive(Debug, Default, PartialEq, Eq)]
struct Account {
    usage: Usage,
    queues: Names,
    limits: Names,
}

impl Account {
    /// Counts a profile's names in or out, and returns the bytes that come or go with it.
    fn count(&mut self, profile: &Profile, change: fn(&mut Names, &Arc<str>) -> bool) -> Usage {
        let mut bytes =
            PROFILE_BYTES + profile.demand.weight() + profile.receive.as_ref().map_or(0, |topic| topic.len());
        bytes += profile.on_failure.as_ref().map_or(0, |own| own.weight());
        if change(&mut self.queues, &profile.queue) {
            bytes += QUEUE_BYTES;
        }
        for name in &profile.demand.limits {
            if change(&mut self.limits, name) {
                bytes += LIMIT_NAME_BYTES + name.len();
            }
        }
        Usage::bytes(bytes)
    }
}

/// A tenant has an account exactly while it is charged for something.
#[derive(Default)]
pub(super) struct Ledger {
    accounts: BacklogMap<Arc<str>, Account>,
    total: Usage,
    /// Each with the number of tasks and jobs that use it.
    profiles: BacklogMap<Arc<Profile>, u32>,
    /// Each with its id, and the number of profiles that have it.
    demands: BacklogMap<Arc<Demand>, (u64, u32)>,
    last_demand_id: u64,
}

impl Ledger {
    pub(super) fn total(&self) -> Usage {
        self.total
    }

    pub(super) fn usage(&self, tenant: &str) -> Usage {
        self.accounts.get(tenant).map_or_else(Usage::default, |account| account.usage)
    }

    /// The limits that a tenant's tasks in memory name, in order, after the one of this name.
    pub(super) fn limits_of(&self, tenant: &str, after: &str) -> impl Iterator<Item = &Arc<str>> {
        let later = (Bound::Excluded(after), Bound::Unbounded);
        let names = self.accounts.get(tenant).map(|account| account.limits.0.range::<str, _>(later));
        names.into_iter().flatten().map(|(name, _)| name)
    }

    fn account(&mut self, tenant: &Arc<str>) -> &mut Account {
        self.accounts.entry(tenant.clone()).or_insert_with(|| {
            let usage = Usage::bytes(TENANT_BYTES);
            self.total = self.total + usage;
            Account { usage, ..Account::default() }
        })
    }

    pub(super) fn charge(&mut self, tenant: &Arc<str>, usage: Usage) {
        if usage != Usage::default() {
            let account = self.account(tenant);
            account.usage = account.usage + usage;
            self.total = self.total + usage;
        }
    }

    pub(super) fn refund(&mut self, tenant: &str, usage: Usage) {
        if usage == Usage::default() {
            return;
        }
        let account = self.accounts.get_mut(tenant).expect("a tenant that was charged has an account");
        account.usage = account.usage - usage;
        self.total = self.total - usage;
        if account.usage == Usage::bytes(TENANT_BYTES) {
            self.total = self.total - account.usage;
            self.accounts.remove(tenant);
        }
    }

    /// The profile of a spec. The caller must [`release`](Self::release) it.
    pub(super) fn acquire(&mut self, spec: &TaskSpec) -> Arc<Profile> {
        let known = self.accounts.get_key_value(spec.tenant_or_default());
        let tenant = known.map_or_else(|| spec.tenant_or_default().into(), |(tenant, _)| tenant.clone());
        let account = known.map(|(_, account)| account);
        let queue = Names::copy(account.map(|account| &account.queues), spec.queue_or_default());
        let demand = Demand::of(spec, |name| Names::copy(account.map(|account| &account.limits), name));
        let demand = self.identify(demand);
        self.share(Arc::new(Profile::new(spec, (tenant, queue), demand)))
    }

    /// The same profile, for workers with the ability `context` alone. The caller must [`release`](Self::release) it.
    pub(super) fn with_context(&mut self, profile: &Profile) -> Arc<Profile> {
        let (demand, demand_id) = self.identify(profile.demand.with_context());
        self.share(Arc::new(Profile { demand, demand_id, ..profile.clone() }))
    }

    /// The shared copy of a demand, and its id.
    fn identify(&mut self, demand: Demand) -> (Arc<Demand>, u64) {
        match self.demands.get_key_value(&demand) {
            Some((known, &(id, _))) => (known.clone(), id),
            None => {
                self.last_demand_id += 1;
                (Arc::new(demand), self.last_demand_id)
            }
        }
    }

    /// One more use of a profile, which the caller must [`release`](Self::release).
    pub(super) fn share(&mut self, profile: Arc<Profile>) -> Arc<Profile> {
        let profile = match self.profiles.entry(profile) {
            Entry::Occupied(mut known) => {
                *known.get_mut() += 1;
                return known.key().clone();
            }
            Entry::Vacant(new) => {
                let profile = new.key().clone();
                new.insert(1);
                profile
            }
        };
        self.demands.entry(profile.demand.clone()).or_insert((profile.demand_id, 0)).1 += 1;
        let usage = self.account(&profile.tenant).count(&profile, Names::add);
        self.charge(&profile.tenant, usage);
        profile
    }

    /// How many tasks and jobs use a profile.
    pub(super) fn uses(&self, profile: &Profile) -> usize {
        self.profiles.get(profile).map_or(0, |uses| *uses as usize)
    }

    pub(super) fn release(&mut self, profile: &Profile) {
        let uses = self.profiles.get_mut(profile).expect("a profile is released as often as it was acquired");
        *uses -= 1;
        if *uses > 0 {
            return;
        }
        self.profiles.remove(profile);
        let (_, uses) = self.demands.get_mut(&profile.demand).expect("a profile's demand is known");
        *uses -= 1;
        if *uses == 0 {
            self.demands.remove(&profile.demand);
        }
        let usage = self.account(&profile.tenant).count(profile, Names::remove);
        self.refund(&profile.tenant, usage);
    }

    /// Compares it with one that has just been charged for all that is in memory.
    pub(super) fn check(&self, fresh: &Self) -> Checked {
        let (found, expected) = ((&self.total, &self.accounts), (&fresh.total, &fresh.accounts));
        ensure!(found == expected, "the ledger has {found:?}, not {expected:?}");
        ensure!(self.profiles == fresh.profiles, "the ledger miscounts the uses of a profile");
        ensure!(self.demands == fresh.demands, "the ledger miscounts the uses of a demand");
        Ok(())
    }
}
