//! The lines of all queues, and which of them dispatch has to look at.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use leasehold_record::{EntryKind, EntryWrite};

use super::{Entrant, Fleet, Lift, Line, Shape, Spot, WorkerKey};
use crate::backlog_map::BacklogMap;
use crate::invariant::{Checked, ensure};

/// One go at filling the free slots of some workers from one line. Passes are made in this order, so every
/// worker's first queue is served before anyone's second.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Pass {
    /// The place that the workers give the queue among theirs.
    pub preference: usize,
    /// When the line last got a place under a limit.
    served: u64,
    is_shared: bool,
    pub queue: Arc<str>,
    /// The tenant that the workers are confined to, if they are.
    pub own: Option<Arc<str>>,
}

/// A queue has a line exactly while it has a task that may start.
#[derive(Default)]
pub(crate) struct Lines {
    all: BacklogMap<Arc<str>, Box<Line>>,
    /// Queues in which something may have become able to start.
    stirred: BTreeSet<Arc<str>>,
    paused: BTreeSet<Arc<str>>,
    /// The queues that have been paused or resumed since the last batch was sealed.
    unsaved: BTreeSet<Arc<str>>,
    /// Whether the last dispatch broke off before it was through.
    is_behind: bool,
    /// How many tasks with limits have started.
    limited_starts: u64,
}

impl Lines {
    pub(crate) fn get(&self, queue: &str) -> Option<&Line> {
        self.all.get(queue).map(Box::as_ref)
    }

    pub(crate) fn get_mut(&mut self, queue: &str) -> Option<&mut Line> {
        self.all.get_mut(queue).map(Box::as_mut)
    }

    /// In no order.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&Arc<str>, &Line)> {
        self.all.iter().map(|(queue, line)| (queue, &**line))
    }

    pub(crate) fn join(&mut self, task: Entrant<'_>, shape: Shape, has_run: bool) -> Spot {
        let queue = &task.profile.queue;
        self.stir(queue);
        let line = self.all.entry(queue.clone()).or_insert_with(|| Box::new(Line::new(self.limited_starts)));
        line.insert(task, shape, has_run)
    }

    /// Moves the turns on, for a task that is about to leave its line to start.
    pub(crate) fn note_start(&mut self, task: Entrant<'_>, spot: Spot, on_own: bool) {
        let has_limits = !task.profile.demand.limits.is_empty();
        self.limited_starts += u64::from(has_limits);
        let line = self.all.get_mut(&task.profile.queue).expect("a task with a spot has a line");
        line.note_start(task, spot, on_own, has_limits.then_some(self.limited_starts));
    }

    pub(crate) fn leave(&mut self, task: Entrant<'_>, spot: Spot) {
        let line = self.all.get_mut(&task.profile.queue).expect("a task with a spot has a line");
        line.remove(task, spot);
        if line.is_empty() {
            self.all.remove(&task.profile.queue);
        }
    }

    /// Has the next dispatch look at a queue.
    pub(crate) fn stir(&mut self, queue: &Arc<str>) {
        if !self.stirred.contains(queue) {
            self.stirred.insert(queue.clone());
        }
    }

    /// Stirs the queues of a worker that may be able to take more than before.
    pub(crate) fn stir_for(&mut self, fleet: &Fleet, key: WorkerKey) {
        for queue in fleet.queues_of(key) {
            if let Some(line) = self.all.get_mut(queue) {
                line.lift_for(&fleet[key]);
                self.stir(queue);
            }
        }
    }

    /// Lifts the gates of one sieve that were shut until this event, and stirs its queue.
    pub(crate) fn lift(&mut self, queue: &Arc<str>, own: Option<&str>, event: &Lift) {
        if let Some(line) = self.all.get_mut(queue) {
            line.lift(own, event);
            self.stir(queue);
        }
    }

    pub(crate) fn is_stirred(&self, queue: &str) -> bool {
        self.stirred.contains(queue)
    }

    /// The passes that the stirred queues call for, in order. Those queues are then at rest.
    pub(crate) fn take_passes(&mut self, fleet: &Fleet) -> Vec<Pass> {
        self.is_behind = false;
        let mut passes = Vec::new();
        for queue in std::mem::take(&mut self.stirred) {
            let Some(line) = self.get(&queue).filter(|_| !self.is_paused(&queue)) else { continue };
            for own in fleet.self_served(&queue, line).into_iter().map(Some).chain([None]) {
                let served = line.served(own.as_deref()).unwrap_or_default();
                for preference in fleet.preferences(&queue, own.as_deref()) {
                    let (is_shared, queue, own) = (own.is_none(), queue.clone(), own.clone());
                    passes.push(Pass { preference, served, is_shared, queue, own });
                }
            }
        }
        passes.sort_unstable();
        passes
    }

    /// Leaves passes to the next dispatch.
    pub(crate) fn put_off(&mut self, passes: &[Pass]) {
        passes.iter().for_each(|pass| self.stir(&pass.queue));
        self.is_behind = true;
    }

    pub(crate) fn is_behind(&self) -> bool {
        self.is_behind
    }

    pub(crate) fn is_paused(&self, queue: &str) -> bool {
        self.paused.contains(queue)
    }

    pub(crate) fn paused(&self) -> Vec<String> {
        self.paused.iter().map(ToString::to_string).collect()
    }

    /// Takes in a pause that is stored.
    pub(crate) fn load_pause(&mut self, queue: Arc<str>) {
        self.paused.insert(queue);
    }

    pub(crate) fn set_paused(&mut self, queue: Arc<str>, paused: bool) {
        if paused {
            self.paused.insert(queue.clone());
        } else {
            self.paused.remove(&queue);
            self.stir(&queue);
        }
        self.unsaved.insert(queue);
    }

    pub(crate) fn take_writes(&mut self) -> impl Iterator<Item = EntryWrite> {
        std::mem::take(&mut self.unsaved).into_iter().map(|queue| {
            let body = self.is_paused(&queue).then(|| "{}".into());
            EntryWrite { kind: EntryKind::Pause, name: queue.to_string(), body }
        })
    }

    /// Compares the lines with the tasks that have a spot.
    pub(crate) fn check<'a>(&self, tasks: impl Iterator<Item = (Entrant<'a>, Spot)>) -> Checked {
        let mut by_queue = BTreeMap::<&str, Vec<_>>::new();
        for (task, spot) in tasks {
            by_queue.entry(&task.profile.queue).or_default().push((task, spot));
        }
        ensure!(
            by_queue.len() == self.all.len(),
            "{} queues have lines, not {}",
            self.all.len(),
            by_queue.len()
        );
        for (queue, tasks) in by_queue {
            let line = self.get(queue).ok_or_else(|| format!("queue {queue} has tasks and no line"))?;
            line.check(&tasks).map_err(|flaw| format!("in queue {queue}, {flaw}"))?;
        }
        Ok(())
    }
}
