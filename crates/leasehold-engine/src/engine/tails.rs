//! The cold tails of lines: a long backlog of plain tasks, kept as ranges of sequence numbers.
//!
//! All that the engine knows of a plain ready task is its id, its profile and its age. So those far back in a line need
//! no more than a bit each, and can be made again with no read of the store.
//!
//! A profile with many tasks gets a **tail**. Its **head** is some of those tasks, which are in line as usual. The
//! **cold** ones come after all of them, and are in no line and not among the engine's tasks. Whenever a task leaves
//! the head, the first cold one is warmed and takes its place. Tasks of one profile start in the order of their numbers,
//! so a line always has the task whose turn is next, and dispatch needs to know nothing of tails.
//!
//! A cold task stays charged to its tenant. A request that changes one warms it first, out of turn.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use leasehold_model::{TaskId, Timestamp};

use super::Engine;
use super::task::Task;
use crate::invariant::{Checked, ensure};
use crate::placement::{Profile, Shape, Spot};

/// The range of a stretch. Tasks of other profiles may lie in between, as they do when tenants submit side by side.
const STRETCH_TASKS: u64 = 256;
/// A cold task is taken to be as old as the first of its stretch, which is at most this much older.
const STRETCH_TIME: Duration = Duration::from_secs(1);

/// Some cold tasks of one profile. It is known by the sequence number that its range begins with.
struct Stretch {
    profile: Arc<Profile>,
    salt: u32,
    ready_at: Timestamp,
    present: [u64; STRETCH_TASKS as usize / 64],
}

impl Stretch {
    fn has(&self, offset: u64) -> bool {
        self.present.get((offset / 64) as usize).is_some_and(|word| word >> (offset % 64) & 1 == 1)
    }

    fn flip(&mut self, offset: u64) {
        self.present[(offset / 64) as usize] ^= 1 << (offset % 64);
    }

    fn first_offset(&self) -> Option<u64> {
        let (number, word) = (0..).zip(self.present).find(|(_, word)| *word != 0)?;
        Some(64 * number + u64::from(word.trailing_zeros()))
    }

    fn takes(&self, offset: u64, task: &Task) -> bool {
        offset < STRETCH_TASKS
            && self.salt == task.id.salt()
            && (self.ready_at..self.ready_at + STRETCH_TIME).contains(&task.ready_at)
    }

    fn task(&self, seq: u64) -> Task {
        Task::bare(TaskId::new(seq, self.salt), self.profile.clone(), self.ready_at)
    }
}

/// It exists while its head has a task.
#[derive(Default)]
struct Tail {
    head: BTreeSet<u64>,
    stretches: BTreeSet<u64>,
    cold: u64,
}

#[derive(Default)]
pub(super) struct Tails {
    /// By the address of the profile, of which the ledger keeps one copy.
    all: HashMap<usize, Tail>,
    stretches: BTreeMap<u64, Stretch>,
}

fn address(profile: &Arc<Profile>) -> usize {
    Arc::as_ptr(profile).addr()
}

impl Tails {
    /// The stretch that has a task, with its first number.
    fn find(&self, seq: u64) -> Option<(u64, &Stretch)> {
        let near = self.stretches.range(seq.saturating_sub(STRETCH_TASKS - 1)..=seq);
        near.rev().map(|(first, stretch)| (*first, stretch)).find(|(first, stretch)| stretch.has(seq - first))
    }

    pub(super) fn has(&self, seq: u64) -> bool {
        self.find(seq).is_some()
    }

    /// A cold task as it would be in its line, for a question about it.
    pub(super) fn copy_of(&self, id: TaskId) -> Option<Task> {
        let mut task = Some(self.find(id.seq())?.1.task(id.seq())).filter(|task| task.id == id)?;
        task.set_spot(Spot { shape: Shape::plain(&task.profile), round: 0 });
        Some(task)
    }

    /// For each tail with cold tasks, their profile and number. They come in no order.
    pub(super) fn counts(&self) -> impl Iterator<Item = (&Profile, u64)> {
        self.all
            .values()
            .filter_map(|tail| Some((&*self.stretches[tail.stretches.first()?].profile, tail.cold)))
    }

    fn add(&mut self, task: &Task) {
        let (seq, tail) = (task.id.seq(), self.all.get_mut(&address(&task.profile)).expect("it has a head"));
        tail.cold += 1;
        if let Some(&first) = tail.stretches.range(..seq).next_back()
            && let Some(stretch) = self.stretches.get_mut(&first).filter(|it| it.takes(seq - first, task))
        {
            return stretch.flip(seq - first);
        }
        let (profile, salt, ready_at) = (task.profile.clone(), task.id.salt(), task.ready_at);
        let mut stretch = Stretch { profile, salt, ready_at, present: Default::default() };
        stretch.flip(0);
        tail.stretches.insert(seq);
        self.stretches.insert(seq, stretch);
    }

    /// Takes a task out of the stretch that begins at `first`.
    fn take(&mut self, first: u64, seq: u64) -> Task {
        let stretch = self.stretches.get_mut(&first).expect("a tail lists only stretches that exist");
        let tail = self.all.get_mut(&address(&stretch.profile)).expect("a stretch has a tail");
        let task = stretch.task(seq);
        tail.cold -= 1;
        stretch.flip(seq - first);
        if stretch.first_offset().is_none() {
            tail.stretches.remove(&first);
            self.stretches.remove(&first);
        }
        task
    }

    /// If a task is in a head, takes it out, and gives the cold task that has its place.
    fn move_up(&mut self, task: &Task) -> Option<Task> {
        let tail = self.all.get_mut(&address(&task.profile))?;
        tail.head.take(&task.id.seq())?;
        let Some(&first) = tail.stretches.first() else {
            if tail.head.is_empty() {
                self.all.remove(&address(&task.profile));
            }
            return None;
        };
        let next = first + self.stretches[&first].first_offset().expect("no stretch is empty");
        tail.head.insert(next);
        Some(self.take(first, next))
    }

    /// All the cold tasks, for a check.
    pub(super) fn tasks(&self) -> impl Iterator<Item = Task> {
        self.stretches.iter().flat_map(|(first, stretch)| {
            (0..STRETCH_TASKS)
                .filter(|offset| stretch.has(*offset))
                .map(move |offset| stretch.task(first + offset))
        })
    }
}

impl Engine {
    /// Puts a task that has just been made or reloaded into a tail, if it is plain and has many like it. That happens
    /// once to a task, and in the order of their numbers among those that are made and among those that are reloaded.
    pub(super) fn cool(&mut self, seq: u64) {
        let most = self.settings.warm_tasks.max(1);
        let Some(task) = self.tasks.get(&seq).filter(|task| self.tasks.len() > most && task.is_bare()) else {
            return;
        };
        let key = address(&task.profile);
        if task.spot().is_none()
            || (!self.tails.all.contains_key(&key) && self.ledger.uses(&task.profile) <= most)
        {
            return;
        }
        let Tail { head, .. } = self.tails.all.entry(key).or_default();
        if head.len() < most || head.last() > Some(&seq) {
            head.insert(seq);
            // New tasks may have filled the head before a reload brings older ones. They stay in line, in no tail.
            if head.len() > most {
                head.pop_last();
            }
            return;
        }
        let mut task = self.tasks.remove(&seq).expect("it was there just now");
        let spot = task.take_spot().expect("it is in line");
        self.lines.leave(task.entrant(), spot);
        self.tails.add(&task);
    }

    /// A task is about to leave its line.
    pub(super) fn move_tail_up(&mut self, seq: u64) {
        if !self.tails.all.is_empty()
            && let Some(next) = self.tails.move_up(&self.tasks[&seq])
        {
            self.put_in_line(next);
        }
    }

    /// Warms a task out of turn, if it is cold.
    pub(super) fn warm(&mut self, id: TaskId) {
        if let Some((first, _)) = self.tails.find(id.seq()).filter(|(_, stretch)| stretch.salt == id.salt()) {
            let task = self.tails.take(first, id.seq());
            self.put_in_line(task);
        }
    }

    fn put_in_line(&mut self, task: Task) {
        let (seq, shape) = (task.id.seq(), Shape::plain(&task.profile));
        self.tasks.insert(seq, Box::new(task));
        self.join_line(seq, shape, false);
    }

    pub(super) fn check_tails(&self) -> Checked {
        let mut cold = HashMap::<usize, Vec<u64>>::default();
        for task in self.tails.tasks() {
            ensure!(!self.tasks.contains_key(&task.id.seq()), "{} is both warm and cold", task.id);
            cold.entry(address(&task.profile)).or_default().push(task.id.seq());
        }
        for (key, tail) in &self.tails.all {
            let leads = |seq| {
                self.tasks.get(seq).is_some_and(|task| {
                    address(&task.profile) == *key
                        && task.spot().is_some_and(|spot| spot.shape == Shape::plain(&task.profile))
                })
            };
            ensure!(
                !tail.head.is_empty() && tail.head.iter().all(leads),
                "{:?} is no head of a tail",
                tail.head
            );
            let cold = cold.remove(key).unwrap_or_default();
            ensure!(
                tail.head.iter().chain(&cold).is_sorted(),
                "{cold:?} are out of order behind {:?}",
                tail.head
            );
            ensure!(tail.cold == cold.len() as u64, "a tail miscounts {cold:?}");
            let is_full = tail.head.len() == self.settings.warm_tasks.max(1);
            ensure!(cold.is_empty() || is_full, "{cold:?} are cold, though their head has room");
            let own = self.tails.stretches.iter().filter(|(_, stretch)| address(&stretch.profile) == *key);
            ensure!(own.map(|(first, _)| first).eq(&tail.stretches), "a tail lists the wrong stretches");
        }
        ensure!(cold.is_empty(), "{cold:?} are cold, and in no tail");
        Ok(())
    }
}
