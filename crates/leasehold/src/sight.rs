//! What the tasks of some work and all their descendants are doing, in a form that stays small however many they are.

use std::collections::{BTreeMap, HashMap};

use leasehold_client::{Client, Counts, Error, Task, TaskId, TaskQuery, TaskState};

use crate::id::Id;
use crate::pages;

/// A job up to this size is read whole at each look. Of a larger one, only the tasks that run or wait are.
pub const SMALL_JOB: u32 = 100;

/// The oldest few of some tasks, and the count of all.
#[derive(Default)]
pub struct Oldest {
    kept: BTreeMap<u64, Task>,
    pub count: u64,
}

impl Oldest {
    const KEPT: usize = 10;

    pub fn add(&mut self, task: Task) {
        self.count += 1;
        self.kept.insert(task.id.seq(), task);
        if self.kept.len() > Self::KEPT {
            self.kept.pop_last();
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Task> {
        self.kept.values()
    }
}

pub fn is_receiving(task: &Task) -> bool {
    task.waits_for.as_ref().is_some_and(|waits_for| !waits_for.topics.is_empty())
}

/// What one look has found.
#[derive(Default)]
pub struct Sight {
    /// The tasks that wait for a message, children too.
    pub receiving: Oldest,
    /// Those that are suspended for anything else.
    pub suspended: Oldest,
    /// Those that run and have said how far they are.
    pub advancing: Oldest,
    /// All descendants, by state.
    pub children: Counts,
    pub running_children: Oldest,
    pub ready_children: Oldest,
    pub failed_children: Oldest,
    /// The descendants that are unfinished, or have yet to stop.
    pub live_children: Vec<TaskId>,
}

impl Sight {
    fn add(&mut self, task: Task) {
        if is_receiving(&task) {
            self.receiving.add(task);
        } else if task.waits_for.is_some() {
            self.suspended.add(task);
        } else if task.progress.is_some() {
            self.advancing.add(task);
        }
    }

    fn add_child(&mut self, child: Task) {
        if !child.is_final() || child.attempts.iter().any(|attempt| attempt.ended_at.is_none()) {
            self.live_children.push(child.id);
        }
        match child.state {
            TaskState::Running => self.running_children.add(child.clone()),
            TaskState::Ready => self.ready_children.add(child.clone()),
            TaskState::Failed => self.failed_children.add(child.clone()),
            _ => {}
        }
        self.add(child);
    }
}

/// Looks at a task or a job, again and again.
pub struct Lookout<'a> {
    client: &'a Client,
    id: Id,
    /// By each of the work's own tasks that has children.
    families: HashMap<TaskId, Family>,
}

#[derive(Default)]
struct Family {
    counts: Counts,
    /// None of its members was live at the last look, so it is not read again unless the parent goes on.
    is_at_rest: bool,
}

impl<'a> Lookout<'a> {
    pub fn new(client: &'a Client, id: Id) -> Self {
        Self { client, id, families: HashMap::new() }
    }

    /// Has the next look read these tasks' descendants, which it might not find by itself.
    pub fn include(&mut self, parents: &[TaskId]) {
        self.families.extend(parents.iter().map(|&parent| (parent, Family::default())));
    }

    pub async fn look(&mut self) -> Result<Sight, Error> {
        let (client, mut sight) = (self.client, Sight::default());
        let mut see = |task: Task| {
            if task.has_children {
                self.families.entry(task.id).or_default().is_at_rest &= task.is_final();
            }
            sight.add(task);
        };
        match self.id {
            Id::Task(id) => see(client.task(id).await?),
            Id::Job(id) => {
                let (counts, all) = (client.job(id).await?.counts, TaskQuery::default().job(id));
                if counts.total() <= SMALL_JOB.into() {
                    pages::visit_tasks(client, all, &mut see).await?;
                } else {
                    for state in
                        [TaskState::Running, TaskState::Waiting].into_iter().filter(|&it| counts[it] > 0)
                    {
                        pages::visit_tasks(client, all.clone().state(state), &mut see).await?;
                    }
                }
            }
        }
        for (&parent, family) in &mut self.families {
            if !family.is_at_rest {
                *family = Family::read(client, parent, &mut sight).await?;
            }
            family.counts.iter().for_each(|(state, count)| sight.children[state] += count);
        }
        Ok(sight)
    }
}

impl Family {
    async fn read(client: &Client, ancestor: TaskId, sight: &mut Sight) -> Result<Self, Error> {
        let (mut counts, mut parents, live) = (Counts::default(), vec![ancestor], sight.live_children.len());
        while let Some(parent) = parents.pop() {
            let see = |child: Task| {
                counts[child.state] += 1;
                if child.has_children {
                    parents.push(child.id);
                }
                sight.add_child(child);
            };
            pages::visit_tasks(client, TaskQuery::default().parent(parent), see).await?;
        }
        Ok(Self { counts, is_at_rest: sight.live_children.len() == live })
    }
}
