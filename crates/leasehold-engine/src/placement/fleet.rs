//! All the workers, indexed by how they are reached and by the queues in which they have a free slot.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use leasehold_model::WorkerId;
use slab::Slab;

use super::{KeptRoom, Line, Link, Worker, WorkerKey};
use crate::invariant::{Checked, ensure};
use crate::{Caller, SessionId};

/// The share of a worker's slots that are busy, out of `u32::MAX`.
type Load = u32;

/// Absent if it has no free slot.
fn load_of(worker: &Worker) -> Option<Load> {
    let (busy, slots) = (worker.busy_slots() as u64, u64::from(worker.offer().slots));
    (busy < slots).then(|| (busy * u64::from(Load::MAX) / slots) as Load)
}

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
        match worker.offer().tenant.as_deref() {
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
    by_session: HashMap<SessionId, WorkerKey>,
    by_poll: HashMap<Caller, WorkerKey>,
    /// The polls that have got a lease or have run out of time, and are to be answered after dispatch.
    due_polls: BTreeSet<Caller>,
    /// The workers that keep room for a task.
    keeping: BTreeSet<WorkerKey>,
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

    pub(crate) fn on_session(&self, session: SessionId) -> Option<WorkerKey> {
        self.by_session.get(&session).copied()
    }

    pub(crate) fn on_poll(&self, caller: Caller) -> Option<WorkerKey> {
        self.by_poll.get(&caller).copied()
    }

    /// Has a poll answered after the next dispatch.
    pub(crate) fn make_due(&mut self, caller: Caller) {
        self.due_polls.insert(caller);
    }

    pub(crate) fn due_polls(&self) -> Vec<Caller> {
        self.due_polls.iter().copied().collect()
    }

    /// The workers that keep room, each with what for.
    pub(crate) fn keeping(&self) -> impl Iterator<Item = (WorkerKey, &KeptRoom)> {
        self.keeping.iter().filter_map(|&key| Some((key, self[key].kept()?)))
    }

    /// Has a worker keep room for a task, or for none. Returns what it kept before.
    pub(crate) fn set_kept(&mut self, key: WorkerKey, kept: Option<KeptRoom>) -> Option<KeptRoom> {
        if kept.is_some() {
            self.keeping.insert(key);
        } else {
            self.keeping.remove(&key);
        }
        std::mem::replace(&mut self.members[key.index()].worker.kept, kept)
    }

    pub(crate) fn set_link(&mut self, key: WorkerKey, link: Link) {
        self.forget_link(self[key].link());
        self.members[key.index()].worker.link = link;
        match link {
            Link::Session(session) => _ = self.by_session.insert(session, key),
            Link::Poll(caller) => _ = self.by_poll.insert(caller, key),
            Link::Away { .. } => {}
        }
    }

    fn forget_link(&mut self, link: Link) {
        match link {
            Link::Session(session) => _ = self.by_session.remove(&session),
            Link::Poll(caller) => {
                self.by_poll.remove(&caller);
                self.due_polls.remove(&caller);
            }
            Link::Away { .. } => {}
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (WorkerKey, &Worker)> {
        self.members.iter().map(|(key, member)| (WorkerKey::at(key), &member.worker))
    }

    /// Adds a worker. It gets no work until it is enlisted.
    pub(crate) fn insert(&mut self, worker: Worker) -> WorkerKey {
        let (grantee, link) = (worker.grantee, worker.link());
        let key = WorkerKey::at(self.members.insert(Member { worker, queues: Vec::new(), load: None }));
        if let Some(grantee) = grantee {
            self.by_id.insert(grantee.worker, key);
        }
        self.set_link(key, link);
        key
    }

    pub(crate) fn remove(&mut self, key: WorkerKey) -> Worker {
        self.discharge(key);
        let worker = self.members.remove(key.index()).worker;
        if let Some(grantee) = worker.grantee {
            self.by_id.remove(&grantee.worker);
        }
        self.forget_link(worker.link());
        self.keeping.remove(&key);
        worker
    }

    /// Changes a worker, and keeps the index of free slots true to it.
    pub(crate) fn edit<R>(&mut self, key: WorkerKey, change: impl FnOnce(&mut Worker) -> R) -> R {
        let member = &mut self.members[key.index()];
        let result = change(&mut member.worker);
        let load = load_of(&member.worker);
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
            if let Some(load) = before {
                free.remove(&(load, key));
            }
            if let Some(load) = load {
                free.insert((load, key));
            }
        }
    }

    /// Puts a worker into the crews of the queues that it offers to serve.
    pub(crate) fn enlist(&mut self, key: WorkerKey) {
        self.discharge(key);
        let member = &mut self.members[key.index()];
        for queue in &member.worker.offer().queues {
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
            if let Some(tenant) = member.worker.offer().tenant.as_deref().filter(|_| crew.members.is_empty())
            {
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
    pub(super) fn self_served(&self, queue: &str, line: &Line) -> Vec<Arc<str>> {
        let Some(Crews { confined, .. }) = self.crews.get(queue) else { return Vec::new() };
        // Either side may have thousands.
        if confined.len() <= line.tenants().len() {
            confined.keys().filter(|tenant| line.served(Some(tenant)).is_some()).cloned().collect()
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

    /// The workers of a queue that have a free slot, whatever place they give it.
    pub(super) fn all_free(&self, queue: &str, tenant: Option<&str>) -> impl Iterator<Item = WorkerKey> {
        let free = self.find_crew(queue, tenant).into_iter().flat_map(|crew| crew.free.values());
        free.flatten().map(|(_, key)| *key)
    }

    /// Rebuilds every index from the workers, and compares.
    pub(crate) fn check(&self) -> Checked {
        let (mut members, mut free) = (BTreeSet::new(), BTreeSet::new());
        let (mut ids, mut links) = (0, 0);
        for (key, worker) in self.iter() {
            let (name, tenant) = (&worker.name, worker.offer().tenant.as_deref());
            let by_link = match worker.link() {
                Link::Session(session) => Some(self.on_session(session)),
                Link::Poll(caller) => Some(self.on_poll(caller)),
                Link::Away { .. } => None,
            };
            let by_id = worker.grantee.map(|grantee| self.find(grantee.worker));
            ensure!(
                by_link.into_iter().chain(by_id).all(|found| found == Some(key)),
                "{name} is not indexed"
            );
            (ids, links) = (ids + usize::from(by_id.is_some()), links + usize::from(by_link.is_some()));
            ensure!(
                self.keeping.contains(&key) == worker.kept().is_some(),
                "{name}'s kept room is not indexed"
            );

            let offered: BTreeSet<&str> = worker.offer().queues.iter().map(String::as_str).collect();
            let enlisted = if worker.takes_work() { offered.len() } else { 0 };
            ensure!(self.queues_of(key).len() == enlisted, "{name} is in the wrong crews");
            for (preference, queue) in self.queues_of(key).iter().enumerate() {
                members.insert((&**queue, tenant, key));
                free.extend(load_of(worker).map(|load| (&**queue, tenant, preference, load, key)));
            }
        }
        ensure!(ids == self.by_id.len(), "a worker that is gone is indexed by its id");
        ensure!(links == self.by_session.len() + self.by_poll.len(), "a link that has ended is indexed");
        ensure!(
            self.due_polls.iter().all(|caller| self.by_poll.contains_key(caller)),
            "a poll is gone, and due"
        );

        for (queue, crews) in &self.crews {
            let confined = crews.confined.iter().map(|(tenant, crew)| (Some(&**tenant), crew));
            for (tenant, crew) in confined.chain([(None, &crews.shared)]) {
                for &key in &crew.members {
                    ensure!(members.remove(&(queue, tenant, key)), "the crew of {queue} has one too many");
                }
                for (&preference, workers) in &crew.free {
                    let is_free = |&(load, key)| free.remove(&(queue, tenant, preference, load, key));
                    ensure!(workers.iter().all(is_free), "the crew of {queue} has a wrong free slot");
                }
            }
        }
        ensure!(members.is_empty() && free.is_empty(), "the crews lack {members:?} and {free:?}");
        Ok(())
    }
}
