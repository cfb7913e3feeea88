//! All the workers, indexed by the queues in which they have a free slot.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use leasehold_model::WorkerId;
use slab::Slab;

use super::{Worker, WorkerKey};

/// The share of a worker's slots that are busy, out of `u32::MAX`.
type Load = u32;

/// The workers that take work from one queue.
#[derive(Default)]
struct Crew {
    members: BTreeSet<WorkerKey>,
    /// Those with a free slot, by the place of the queue in their preference, and then by load.
    free: BTreeMap<usize, BTreeSet<(Load, WorkerKey)>>,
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
    crews: HashMap<Arc<str>, Crew>,
}

impl std::ops::Index<WorkerKey> for Fleet {
    type Output = Worker;

    fn index(&self, key: WorkerKey) -> &Worker {
        &self.members[key.0 as usize].worker
    }
}

impl Fleet {
    pub(crate) fn find(&self, id: WorkerId) -> Option<WorkerKey> {
        self.by_id.get(&id).copied()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (WorkerKey, &Worker)> {
        self.members.iter().map(|(key, member)| (WorkerKey(key as u32), &member.worker))
    }

    /// Adds a worker. It gets no work until it is enlisted.
    pub(crate) fn insert(&mut self, worker: Worker) -> WorkerKey {
        let id = worker.holder.map(|holder| holder.worker);
        let key = WorkerKey(self.members.insert(Member { worker, queues: Vec::new(), load: None }) as u32);
        self.by_id.extend(id.map(|id| (id, key)));
        key
    }

    pub(crate) fn remove(&mut self, key: WorkerKey) -> Worker {
        self.discharge(key);
        let worker = self.members.remove(key.0 as usize).worker;
        worker.holder.map(|holder| self.by_id.remove(&holder.worker));
        worker
    }

    /// Changes a worker, and keeps the index of free slots true to it.
    pub(crate) fn edit<R>(&mut self, key: WorkerKey, change: impl FnOnce(&mut Worker) -> R) -> R {
        let member = &mut self.members[key.0 as usize];
        let result = change(&mut member.worker);
        let (busy, slots) = (member.worker.busy_slots() as u64, u64::from(member.worker.offer.slots));
        let load = (busy < slots).then(|| (busy * u64::from(Load::MAX) / slots) as Load);
        self.set_load(key, load);
        result
    }

    fn set_load(&mut self, key: WorkerKey, load: Option<Load>) {
        let member = &mut self.members[key.0 as usize];
        let before = std::mem::replace(&mut member.load, load);
        if before == load {
            return;
        }
        for (preference, queue) in member.queues.iter().enumerate() {
            let crew = self.crews.get_mut(queue).expect("a member's crew exists");
            let free = crew.free.entry(preference).or_default();
            before.map(|load| free.remove(&(load, key)));
            free.extend(load.map(|load| (load, key)));
        }
    }

    /// Puts a worker into the crews of the queues that it offers to serve.
    pub(crate) fn enlist(&mut self, key: WorkerKey) {
        self.discharge(key);
        let member = &mut self.members[key.0 as usize];
        for queue in &member.worker.offer.queues {
            let queue: Arc<str> = queue.as_str().into();
            if self.crews.entry(queue.clone()).or_default().members.insert(key) {
                member.queues.push(queue);
            }
        }
        self.edit(key, |_| ());
    }

    /// Takes a worker out of its crews.
    pub(crate) fn discharge(&mut self, key: WorkerKey) {
        self.set_load(key, None);
        for queue in std::mem::take(&mut self.members[key.0 as usize].queues) {
            let crew = self.crews.get_mut(&queue).expect("a member's crew exists");
            crew.members.remove(&key);
            if crew.members.is_empty() {
                self.crews.remove(&queue);
            }
        }
    }

    /// The queues that a worker takes work from now.
    pub(crate) fn queues_of(&self, key: WorkerKey) -> &[Arc<str>] {
        &self.members[key.0 as usize].queues
    }

    pub(crate) fn crew(&self, queue: &str) -> impl Iterator<Item = WorkerKey> {
        self.crews.get(queue).into_iter().flat_map(|crew| crew.members.iter().copied())
    }

    /// The places that a queue has in the preferences of workers with a free slot.
    pub(crate) fn preferences(&self, queue: &str) -> impl Iterator<Item = usize> {
        let free = self.crews.get(queue).into_iter().flat_map(|crew| &crew.free);
        free.filter(|(_, workers)| !workers.is_empty()).map(|(preference, _)| *preference)
    }

    /// The workers with a free slot that give a queue this place, the least loaded first.
    pub(crate) fn free(&self, queue: &str, preference: usize) -> impl Iterator<Item = WorkerKey> {
        let free = self.crews.get(queue).and_then(|crew| crew.free.get(&preference));
        free.into_iter().flatten().map(|(_, key)| *key)
    }
}
