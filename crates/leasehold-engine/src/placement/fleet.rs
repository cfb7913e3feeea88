//! All the workers, indexed by the queues in which they have a free slot.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use leasehold_model::WorkerId;
use slab::Slab;

use super::{Line, Worker, WorkerKey};

/// The share of a worker's slots that are busy, out of `u32::MAX`.
type Load = u32;

/// The workers that take work from one queue, for all tenants or for the same one.
#[derive(Default)]
struct Crew {
    members: BTreeSet<WorkerKey>,
    /// Those with a free slot, by the place of the queue in their preference, and then by load.
    free: BTreeMap<usize, BTreeSet<(Load, WorkerKey)>>,
}

#[derive(Default)]
struct Crews {
    shared: Crew,
    /// By tenant.
    confined: HashMap<Arc<str>, Crew>,
}

impl Crews {
    fn of(&mut self, worker: &Worker) -> &mut Crew {
        match worker.offer.tenant.as_deref() {
            None => &mut self.shared,
            Some(tenant) => self.confined.entry(tenant.into()).or_default(),
        }
    }
}

struct Member {
    worker: Worker,
    /// The queues whose crews it is in.
    queues: Vec<Arc<str>>,
    /// The load that those crews have for it, if it has a free slot.
    load: Option<Load>,
}

#[derive(Default)]
pub(crate) struct Fleet {
    members: Slab<Member>,
    by_id: HashMap<WorkerId, WorkerKey>,
    crews: HashMap<Arc<str>, Crews>,
}

impl std::ops::Index<WorkerKey> for Fleet {
    type Output = Worker;

    fn index(&self, key: WorkerKey) -> &Worker {
        &self.members[key.index()].worker
    }
}

impl Fleet {
    pub(crate) fn find(&self, id: WorkerId) -> Option<WorkerKey> {
        self.by_id.get(&id).copied()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (WorkerKey, &Worker)> {
        self.members.iter().map(|(key, member)| (WorkerKey::at(key), &member.worker))
    }

    /// Adds a worker. It gets no work until it is enlisted.
    pub(crate) fn insert(&mut self, worker: Worker) -> WorkerKey {
        let id = worker.holder.map(|holder| holder.worker);
        let key = WorkerKey::at(self.members.insert(Member { worker, queues: Vec::new(), load: None }));
        self.by_id.extend(id.map(|id| (id, key)));
        key
    }

    pub(crate) fn remove(&mut self, key: WorkerKey) -> Worker {
        self.discharge(key);
        let worker = self.members.remove(key.index()).worker;
        worker.holder.map(|holder| self.by_id.remove(&holder.worker));
        worker
    }

    /// Changes a worker, and keeps the index of free slots true to it.
    pub(crate) fn edit<R>(&mut self, key: WorkerKey, change: impl FnOnce(&mut Worker) -> R) -> R {
        let member = &mut self.members[key.index()];
        let result = change(&mut member.worker);
        let (busy, slots) = (member.worker.busy_slots() as u64, u64::from(member.worker.offer.slots));
        let load = (busy < slots).then(|| (busy * u64::from(Load::MAX) / slots) as Load);
        self.set_load(key, load);
        result
    }

    fn set_load(&mut self, key: WorkerKey, load: Option<Load>) {
        let member = &mut self.members[key.index()];
        let before = std::mem::replace(&mut member.load, load);
        if before == load {
            return;
        }
        for (preference, queue) in member.queues.iter().enumerate() {
            let crew = self.crews.get_mut(queue).expect("a member's crew exists").of(&member.worker);
            let free = crew.free.entry(preference).or_default();
            before.map(|load| free.remove(&(load, key)));
            free.extend(load.map(|load| (load, key)));
        }
    }

    /// Puts a worker into the crews of the queues that it offers to serve.
    pub(crate) fn enlist(&mut self, key: WorkerKey) {
        self.discharge(key);
        let member = &mut self.members[key.index()];
        for queue in &member.worker.offer.queues {
            let queue: Arc<str> = queue.as_str().into();
            if self.crews.entry(queue.clone()).or_default().of(&member.worker).members.insert(key) {
                member.queues.push(queue);
            }
        }
        self.edit(key, |_| ());
    }

    /// Takes a worker out of its crews.
    pub(crate) fn discharge(&mut self, key: WorkerKey) {
        self.set_load(key, None);
        let member = &mut self.members[key.index()];
        for queue in std::mem::take(&mut member.queues) {
            let crews = self.crews.get_mut(&queue).expect("a member's crew exists");
            let crew = crews.of(&member.worker);
            crew.members.remove(&key);
            if let Some(tenant) = member.worker.offer.tenant.as_deref().filter(|_| crew.members.is_empty()) {
                crews.confined.remove(tenant);
            }
            if crews.shared.members.is_empty() && crews.confined.is_empty() {
                self.crews.remove(&queue);
            }
        }
    }

    /// The queues that a worker takes work from now.
    pub(crate) fn queues_of(&self, key: WorkerKey) -> &[Arc<str>] {
        &self.members[key.index()].queues
    }

    /// The workers of a queue that are confined to `tenant`, or else those that serve all.
    fn find_crew(&self, queue: &str, tenant: Option<&str>) -> Option<&Crew> {
        let crews = self.crews.get(queue)?;
        tenant.map_or(Some(&crews.shared), |tenant| crews.confined.get(tenant))
    }

    pub(crate) fn crew(&self, queue: &str, tenant: Option<&str>) -> impl Iterator<Item = WorkerKey> {
        self.find_crew(queue, tenant).into_iter().flat_map(|crew| crew.members.iter().copied())
    }

    /// The tenants that have both tasks in a queue's line and workers of their own for it, in no order.
    pub(crate) fn self_served(&self, queue: &str, line: &Line) -> Vec<Arc<str>> {
        let Some(Crews { confined, .. }) = self.crews.get(queue) else { return Vec::new() };
        // Either side may have thousands.
        if confined.len() <= line.tenants().len() {
            confined.keys().filter(|tenant| line.served_own(tenant).is_some()).cloned().collect()
        } else {
            line.tenants().filter(|tenant| confined.contains_key(*tenant)).cloned().collect()
        }
    }

    /// The places that a queue has in the preferences of workers with a free slot.
    pub(crate) fn preferences(&self, queue: &str, tenant: Option<&str>) -> impl Iterator<Item = usize> {
        let free = self.find_crew(queue, tenant).into_iter().flat_map(|crew| &crew.free);
        free.filter(|(_, workers)| !workers.is_empty()).map(|(preference, _)| *preference)
    }

    /// The workers with a free slot that give a queue this place, the least loaded first.
    pub(crate) fn free(
        &self,
        queue: &str,
        tenant: Option<&str>,
        preference: usize,
    ) -> impl Iterator<Item = WorkerKey> {
        let free = self.find_crew(queue, tenant).and_then(|crew| crew.free.get(&preference));
        free.into_iter().flatten().map(|(_, key)| *key)
    }
}
