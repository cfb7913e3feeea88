//! The ready tasks of one queue, in fair order.
//!
//! Tenants take turns. Within a tenant a higher priority goes first; at equal priority plain tasks,
//! in order of submission, alternate with the tasks of jobs, which take turns by job.
//!
//! A **lane** is one tenant's tasks of one shape. When a shape is blocked its lanes are parked, and
//! cost nothing until the block is lifted. Then they are woken one at a time, each when the tenant
//! of the one before has had a turn, so that one free slot does not wake ten thousand tenants.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use leasehold_model::Amount;

use super::ages::Ages;
use super::floors::Floors;
use super::{Demand, Profile, Shape};

/// Why no task of a shape can start.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Block {
    /// No worker could run it. Lifted when a worker joins.
    NoWorker,
    /// The workers that could are busy. Lifted when any has room.
    Busy,
    /// This limit is used up.
    Limit(Arc<str>),
}

/// Where in its line a task is.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Spot {
    pub shape: Shape,
    round: u64,
}

/// The task whose turn it is.
pub(crate) struct Candidate {
    pub seq: u64,
    pub shape: Shape,
}

/// Lower goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    priority: Reverse<i32>,
    /// A job gets one task into each round. Plain tasks are all in round 0.
    round: u64,
    seq: u64,
}

const PLAIN: usize = 0;
const IN_JOB: usize = 1;

fn side(job: Option<u64>) -> usize {
    if job.is_some() { IN_JOB } else { PLAIN }
}

#[derive(Default)]
struct Lane {
    tasks: [BTreeSet<Rank>; 2],
    /// For each job with tasks here: the round of its latest, and how many there are.
    jobs: HashMap<u64, (u64, u32)>,
    /// Its place among its shape's parked lanes.
    parked: Option<u64>,
}

/// One tenant's part of the line.
#[derive(Default)]
struct Share {
    /// When it was last served. The lowest goes next.
    turn: u64,
    lanes: BTreeMap<Shape, Lane>,
    /// The first tasks of the lanes that are not parked.
    heads: [BTreeSet<(Rank, Shape)>; 2],
    /// The shapes whose next parked lane is woken when this tenant is served, whatever it starts.
    woken: BTreeSet<Shape>,
    last_side: usize,
    /// The round of the job task that started last, which is where a newly ready job joins in.
    round: u64,
    /// As [`Line::served`], for the workers that are confined to this tenant.
    served: u64,
}

impl Share {
    fn head(&self) -> Option<&(Rank, Shape)> {
        let (next, other) = (self.heads[1 - self.last_side].first(), self.heads[self.last_side].first());
        next.into_iter().chain(other).min_by_key(|(rank, _)| rank.priority)
    }

    /// Changes a lane, and keeps the heads true to it.
    fn edit<R>(&mut self, shape: Shape, change: impl FnOnce(&mut Lane) -> R) -> R {
        let firsts = |lane: &Lane| {
            lane.tasks.each_ref().map(|tasks| tasks.first().copied().filter(|_| lane.parked.is_none()))
        };
        let lane = self.lanes.entry(shape).or_default();
        let before = firsts(lane);
        let result = change(lane);
        for ((heads, before), after) in self.heads.iter_mut().zip(before).zip(firsts(lane)) {
            if before != after {
                before.map(|rank| heads.remove(&(rank, shape)));
                heads.extend(after.map(|rank| (rank, shape)));
            }
        }
        result
    }
}

struct ShapeState {
    demand: Arc<Demand>,
    lanes: usize,
    block: Option<Block>,
    parked: BTreeMap<u64, Arc<str>>,
}

#[derive(Default)]
pub(crate) struct Line {
    shares: HashMap<Arc<str>, Share>,
    /// The tenants that have a lane that is not parked, by turn.
    turns: BTreeMap<u64, Arc<str>>,
    shapes: HashMap<Shape, ShapeState>,
    blocked: BTreeMap<Block, BTreeSet<Shape>>,
    /// Of the shapes that are not blocked.
    floors: Floors,
    last_turn: u64,
    /// When a task with limits last started from this line, so that lines take turns at a limit that they share.
    pub served: u64,
    pub ages: Ages,
}

impl Line {
    pub(crate) fn new(served: u64) -> Self {
        Self { served, ..Self::default() }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.shares.is_empty()
    }

    /// Adds a task. One that has run before keeps its place at the front of its job.
    pub(crate) fn insert(
        &mut self,
        seq: u64,
        profile: &Profile,
        shape: Shape,
        job: Option<u64>,
        ran: bool,
    ) -> Spot {
        let tenant = &profile.tenant;
        if !self.shares.contains_key(tenant) {
            self.last_turn += 1;
            self.shares.insert(
                tenant.clone(),
                Share { turn: self.last_turn, last_side: IN_JOB, served: self.served, ..Share::default() },
            );
        }
        let priority = Reverse(profile.priority);
        let (round, is_new) = self.edit(tenant, |share| {
            let (is_new, current) = (!share.lanes.contains_key(&shape), share.round);
            let round = share.edit(shape, |lane| {
                let round = job.map_or(0, |job| {
                    let peers = lane.tasks[IN_JOB].range(Rank { priority, round: 0, seq: 0 }..).next();
                    let front =
                        peers.filter(|rank| rank.priority == priority).map_or(current, |rank| rank.round);
                    let (latest, count) = lane.jobs.entry(job).or_insert((front, 0));
                    *count += 1;
                    *latest += u64::from(!ran);
                    if ran { front } else { *latest }
                });
                lane.tasks[side(job)].insert(Rank { priority, round, seq });
                round
            });
            (round, is_new)
        });
        if is_new {
            let state = self.shapes.entry(shape).or_insert_with(|| {
                self.floors.add(shape, &profile.demand);
                ShapeState { demand: profile.demand.clone(), lanes: 0, block: None, parked: BTreeMap::new() }
            });
            state.lanes += 1;
        }
        Spot { shape, round }
    }

    /// Takes a task out. If that is to start it, its tenant goes to the back.
    pub(crate) fn remove(&mut self, seq: u64, profile: &Profile, spot: Spot, job: Option<u64>, starts: bool) {
        let Spot { shape, round } = spot;
        let tenant = &profile.tenant;
        self.last_turn += 1;
        let turn = self.last_turn;
        let (emptied, woken, share_is_empty) = self.edit(tenant, |share| {
            let is_empty = share.edit(shape, |lane| {
                lane.tasks[side(job)].remove(&Rank { priority: Reverse(profile.priority), round, seq });
                if let Some(job) = job
                    && let Some((_, count)) = lane.jobs.get_mut(&job)
                {
                    *count -= 1;
                    if *count == 0 {
                        lane.jobs.remove(&job);
                    }
                }
                lane.tasks.iter().all(BTreeSet::is_empty)
            });
            if starts || is_empty {
                share.woken.remove(&shape);
            }
            let woken = if starts { std::mem::take(&mut share.woken) } else { BTreeSet::new() };
            if starts {
                (share.turn, share.last_side) = (turn, side(job));
                share.round = job.map_or(share.round, |_| round);
            }
            (is_empty.then(|| share.lanes.remove(&shape)).flatten(), woken, share.lanes.is_empty())
        });
        if share_is_empty {
            self.shares.remove(tenant);
        }
        if let Some(lane) = &emptied {
            self.forget_lane(shape, lane);
        }
        if starts || emptied.is_some() {
            self.wake_next_lane(shape);
        }
        woken.into_iter().for_each(|shape| self.wake_next_lane(shape));
    }

    fn forget_lane(&mut self, shape: Shape, lane: &Lane) {
        let state = self.shapes.get_mut(&shape).expect("a lane's shape is known");
        lane.parked.map(|place| state.parked.remove(&place));
        state.lanes -= 1;
        if state.lanes == 0 {
            match &state.block {
                Some(block) => _ = self.blocked.get_mut(block).map(|shapes| shapes.remove(&shape)),
                None => self.floors.remove(shape, &state.demand),
            }
            self.shapes.remove(&shape);
        }
    }

    /// The task whose turn it is, among the shapes that are not blocked.
    pub(crate) fn next(&mut self) -> Option<Candidate> {
        loop {
            let (&turn, tenant) = self.turns.first_key_value()?;
            let &(rank, shape) = self.shares[tenant].head().expect("a tenant in turn has a task");
            let state = self.shapes.get_mut(&shape).expect("a lane's shape is known");
            if state.block.is_none() {
                return Some(Candidate { seq: rank.seq, shape });
            }
            let tenant = tenant.clone();
            state.parked.insert(turn, tenant.clone());
            self.edit(&tenant, |share| {
                share.woken.remove(&shape);
                share.edit(shape, |lane| lane.parked = Some(turn));
            });
        }
    }

    /// The tenants that have tasks here, in no order.
    pub(crate) fn tenants(&self) -> impl ExactSizeIterator<Item = &Arc<str>> {
        self.shares.keys()
    }

    /// As `served`, for the workers that are confined to a tenant. Absent if it has no task here.
    pub(crate) fn served_own(&self, tenant: &str) -> Option<u64> {
        self.shares.get(tenant).map(|share| share.served)
    }

    pub(crate) fn has_lane(&self, tenant: &str, shape: Shape) -> bool {
        self.shares.get(tenant).is_some_and(|share| share.lanes.contains_key(&shape))
    }

    /// A tenant's next task for its own workers. Blocks tell of the shared workers, so they do not count.
    pub(crate) fn next_of(&self, tenant: &str, passed: &BTreeSet<Shape>) -> Option<Candidate> {
        let share = self.shares.get(tenant)?;
        let lanes = share.lanes.iter().filter(|(shape, _)| !passed.contains(shape));
        let firsts = lanes.flat_map(|(shape, lane)| {
            [PLAIN, IN_JOB].into_iter().filter_map(move |side| {
                let rank = lane.tasks[side].first()?;
                Some((rank.priority, side == share.last_side, *rank, *shape))
            })
        });
        firsts.min().map(|(_, _, rank, shape)| Candidate { seq: rank.seq, shape })
    }

    /// Moves on the turns within a tenant, for a task that is about to start on its own worker.
    pub(crate) fn note_own_start(&mut self, tenant: &str, spot: Spot, job: Option<u64>, served: Option<u64>) {
        let share = self.shares.get_mut(tenant).expect("a tenant with tasks has a share");
        share.last_side = side(job);
        share.round = job.map_or(share.round, |_| spot.round);
        share.served = served.unwrap_or(share.served);
    }

    /// Passes over the shape of the last candidate until the block is lifted.
    pub(crate) fn block(&mut self, shape: Shape, block: Block) {
        let state = self.shapes.get_mut(&shape).expect("a candidate's shape is known");
        state.block = Some(block.clone());
        self.floors.remove(shape, &state.demand);
        self.blocked.entry(block).or_default().insert(shape);
    }

    pub(crate) fn lift(&mut self, block: &Block) {
        for shape in self.blocked.remove(block).unwrap_or_default() {
            let state = self.shapes.get_mut(&shape).expect("a blocked shape is known");
            state.block = None;
            self.floors.add(shape, &state.demand);
            self.wake_next_lane(shape);
        }
    }

    fn wake_next_lane(&mut self, shape: Shape) {
        let state = self.shapes.get_mut(&shape).filter(|state| state.block.is_none());
        if let Some((_, tenant)) = state.and_then(|state| state.parked.pop_first()) {
            self.edit(&tenant, |share| {
                share.woken.insert(shape);
                share.edit(shape, |lane| lane.parked = None);
            });
        }
    }

    /// Changes a share, and keeps the turns true to it.
    fn edit<R>(&mut self, tenant: &Arc<str>, change: impl FnOnce(&mut Share) -> R) -> R {
        let in_turn = |share: &Share| share.head().map(|_| share.turn);
        let share = self.shares.get_mut(tenant).expect("a tenant with tasks has a share");
        let before = in_turn(share);
        let result = change(share);
        let after = in_turn(share);
        if before != after {
            before.map(|turn| self.turns.remove(&turn));
            self.turns.extend(after.map(|turn| (turn, tenant.clone())));
        }
        result
    }

    pub(crate) fn is_blocked(&self, shape: Shape) -> bool {
        self.shapes.get(&shape).is_some_and(|state| state.block.is_some())
    }

    /// How much of a resource every shape that is not blocked asks for at least, if all ask for some.
    pub(crate) fn floor(&self, resource: &str) -> Option<Amount> {
        self.floors.of(resource)
    }

    /// Whether some task of this shape waits for nothing but room on a worker.
    pub(crate) fn wants_room(&self, shape: Shape) -> bool {
        self.shapes.get(&shape).is_some_and(|state| matches!(state.block, None | Some(Block::Busy)))
    }

    /// How many of its tenant's tasks go before this one, and how many other tenants take turns.
    pub(crate) fn ahead_of(
        &self,
        seq: u64,
        profile: &Profile,
        spot: Spot,
        job: Option<u64>,
    ) -> (usize, usize) {
        let rank = Rank { priority: Reverse(profile.priority), round: spot.round, seq };
        let first_of = |priority| Rank { priority, round: 0, seq: 0 };
        let lanes = self.shares.get(&profile.tenant).into_iter().flat_map(|share| &share.lanes);
        let (mut higher, mut before, mut alternating) = (0, 0, 0);
        for (_, lane) in lanes.filter(|(shape, _)| **shape == spot.shape || self.wants_room(**shape)) {
            let (own, other) = (&lane.tasks[side(job)], &lane.tasks[1 - side(job)]);
            let level = first_of(rank.priority);
            higher += own.range(..level).count() + other.range(..level).count();
            before += own.range(level..rank).count();
            alternating += other.range(level..).take_while(|other| other.priority == rank.priority).count();
        }
        (higher + before + alternating.min(before), self.shares.len().saturating_sub(1))
    }
}
