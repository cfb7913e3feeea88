//! The ready tasks of one queue, in fair order.
//!
//! Tenants take turns. Within a tenant a higher priority goes first; at equal priority plain tasks,
//! in order of submission, alternate with the tasks of jobs, which take turns by job.
//!
//! The workers that serve all tenants take from one sieve. Those that are confined to a tenant take from
//! another, over the same lanes, since what stops a task on the former says nothing about the latter. `own`
//! names that tenant wherever it is a parameter.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use leasehold_model::Timestamp;

use super::ages::Ages;
use super::gate::BranchId;
use super::sieve::{Firsts, IN_JOB, PLAIN, Rank, Sieve};
use super::small_set::SmallSet;
use super::{Lift, Obstacle, Profile, Shape, Test, Worker};
use crate::backlog_map::BacklogMap;
use crate::invariant::{Checked, ensure};

/// The most tasks, and the most lanes, that are looked at to say how many are ahead of a task.
const COUNTED_TASKS: usize = 1000;
const COUNTED_LANES: usize = 200;

/// Where in its line a task is.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Spot {
    pub shape: Shape,
    /// Jobs take turns by this. It is 0 for a task that is in none.
    pub round: u64,
}

/// What a line needs to know of a task. None of it may change while the task is in line.
#[derive(Clone, Copy)]
pub(crate) struct Entrant<'a> {
    pub seq: u64,
    pub profile: &'a Profile,
    pub job: Option<u64>,
    pub ready_at: Timestamp,
}

impl Entrant<'_> {
    fn side(&self) -> usize {
        if self.job.is_some() { IN_JOB } else { PLAIN }
    }

    fn rank(&self, round: u64) -> Rank {
        Rank { priority: Reverse(self.profile.priority), round, seq: self.seq }
    }
}

/// Roughly how far back in its line a task is.
pub(crate) struct Ahead {
    /// How many of its tenant's tasks go first.
    pub tasks: usize,
    /// Whether the count was broken off, so that there may be more.
    pub is_least: bool,
    /// How many other tenants take turns.
    pub tenants: usize,
}

/// One tenant's tasks of one shape.
struct Lane {
    tasks: [SmallSet<Rank>; 2],
    /// For each job with tasks here: the round of its latest, and how many there are.
    jobs: BTreeMap<u64, (u64, u32)>,
    /// Where it is in the shared sieve.
    branch: BranchId,
    /// Where it is in its tenant's own sieve, if there is one.
    own_branch: BranchId,
}

impl Lane {
    fn firsts(&self) -> Firsts {
        self.tasks.each_ref().map(SmallSet::first)
    }
}

/// The one root of a tenant's own sieve.
const OWN_ROOT: BranchId = 0;

/// One tenant's part of the line.
struct Share {
    root: BranchId,
    lanes: BacklogMap<Shape, Box<Lane>>,
    /// Made when the tenant's own workers first take from the line.
    own: Option<Box<Sieve>>,
    /// The round of the job task that started last, which is where a newly ready job joins in.
    round: u64,
    /// As [`Line::served`], for the workers that are confined to this tenant.
    served: u64,
}

impl Share {
    /// Changes a lane, which is there only while it has tasks, and keeps the sieves true to it.
    fn edit<R>(&mut self, shared: &mut Sieve, shape: Shape, change: impl FnOnce(&mut Lane) -> R) -> R {
        let lane = self.lanes.entry(shape).or_insert_with(|| {
            let tasks = [SmallSet::new(), SmallSet::new()];
            Box::new(Lane { tasks, jobs: BTreeMap::new(), branch: self.root, own_branch: OWN_ROOT })
        });
        let before = lane.firsts();
        let result = change(lane);
        let after = lane.firsts();
        let own = self.own.as_deref_mut().map(|own| (own, lane.own_branch));
        for (sieve, branch) in own.into_iter().chain([(shared, lane.branch)]) {
            if before == [None; 2] {
                sieve.add_lane(branch);
            }
            sieve.offer(branch, before, after);
            if after == [None; 2] {
                sieve.remove_lane(branch);
            }
        }
        if after == [None; 2] {
            self.lanes.remove(&shape);
        }
        result
    }

    fn own_sieve(&mut self) -> &mut Sieve {
        self.own.get_or_insert_with(|| {
            let mut sieve = Box::<Sieve>::default();
            assert_eq!(sieve.add_root(0), OWN_ROOT);
            for lane in self.lanes.values() {
                sieve.add_lane(OWN_ROOT);
                sieve.offer(OWN_ROOT, [None; 2], lane.firsts());
            }
            sieve
        })
    }
}

#[derive(Default)]
pub(crate) struct Line {
    shares: BacklogMap<Arc<str>, Share>,
    shared: Sieve,
    last_turn: u64,
    /// When a task with limits last started from this line, so that lines take turns at a limit that they share.
    served: u64,
    ages: Ages,
}

impl Line {
    pub(super) fn new(served: u64) -> Self {
        Self { served, ..Self::default() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.shares.is_empty()
    }

    /// When the task that has been ready for longest became so.
    pub(crate) fn oldest(&self) -> Option<Timestamp> {
        self.ages.oldest()
    }

    /// Adds a task. One that has run before keeps its place at the front of its job.
    pub(super) fn insert(&mut self, task: Entrant<'_>, shape: Shape, has_run: bool) -> Spot {
        self.ages.insert(task.ready_at);
        let share = self.shares.entry(task.profile.tenant.clone()).or_insert_with(|| {
            self.last_turn += 1;
            let root = self.shared.add_root(self.last_turn);
            Share { root, lanes: BacklogMap::default(), own: None, round: 0, served: self.served }
        });
        let (current, priority) = (share.round, Reverse(task.profile.priority));
        share.edit(&mut self.shared, shape, |lane| {
            let round = task.job.map_or(0, |job| {
                let peer = lane.tasks[IN_JOB].first_from(Rank { priority, round: 0, seq: 0 });
                let front = peer.filter(|rank| rank.priority == priority).map_or(current, |rank| rank.round);
                let (latest, count) = lane.jobs.entry(job).or_insert((front, 0));
                *count += 1;
                *latest += u64::from(!has_run);
                if has_run { front } else { *latest }
            });
            lane.tasks[task.side()].insert(task.rank(round));
            Spot { shape, round }
        })
    }

    pub(crate) fn move_to_round(&mut self, task: Entrant<'_>, spot: Spot, round: u64) -> Spot {
        let share = self.shares.get_mut(&task.profile.tenant).expect("a tenant with tasks has a share");
        share.edit(&mut self.shared, spot.shape, |lane| {
            lane.tasks[task.side()].remove(task.rank(spot.round));
            lane.tasks[task.side()].insert(task.rank(round));
        });
        Spot { round, ..spot }
    }

    /// Moves the turns on, for a task that is about to start. A start on a tenant's own worker does not use
    /// up its turn at the shared ones. `served` is given if the task has limits.
    pub(super) fn note_start(&mut self, task: Entrant<'_>, spot: Spot, on_own: bool, served: Option<u64>) {
        let share = self.shares.get_mut(&task.profile.tenant).expect("a tenant with tasks has a share");
        if task.job.is_some() {
            share.round = spot.round;
        }
        if on_own {
            share.own_sieve().served(OWN_ROOT, 0, task.side());
            share.served = served.unwrap_or(share.served);
        } else {
            self.last_turn += 1;
            self.shared.served(share.root, self.last_turn, task.side());
            self.served = served.unwrap_or(self.served);
        }
    }

    pub(super) fn remove(&mut self, task: Entrant<'_>, spot: Spot) {
        self.ages.remove(task.ready_at);
        let share = self.shares.get_mut(&task.profile.tenant).expect("a tenant with tasks has a share");
        share.edit(&mut self.shared, spot.shape, |lane| {
            lane.tasks[task.side()].remove(task.rank(spot.round));
            if let Some(job) = task.job {
                let (_, count) = lane.jobs.get_mut(&job).expect("a job's tasks in a lane are counted");
                *count -= 1;
                if *count == 0 {
                    lane.jobs.remove(&job);
                }
            }
        });
        if share.lanes.is_empty() {
            self.shared.remove_root(share.root);
            self.shares.remove(&task.profile.tenant);
        }
    }

    /// The sieve that some workers take from, unless they never have.
    fn sieve(&mut self, own: Option<&str>) -> Option<&mut Sieve> {
        match own {
            None => Some(&mut self.shared),
            Some(tenant) => self.shares.get_mut(tenant)?.own.as_deref_mut(),
        }
    }

    /// The task whose turn it is, among the lanes that are not parked.
    pub(crate) fn next(&mut self, own: Option<&str>) -> Option<u64> {
        match own {
            None => self.shared.next(),
            Some(tenant) => self.shares.get_mut(tenant)?.own_sieve().next(),
        }
    }

    /// A lane's sieve, the root and the branch that it has there, and what it offers.
    fn lane_in(
        &mut self,
        tenant: &str,
        shape: Shape,
        on_own: bool,
    ) -> Option<(&mut Sieve, BranchId, &mut BranchId, Firsts)> {
        let share = self.shares.get_mut(tenant)?;
        let lane = share.lanes.get_mut(&shape)?;
        let firsts = lane.firsts();
        Some(match on_own {
            true => (share.own.as_deref_mut()?, OWN_ROOT, &mut lane.own_branch, firsts),
            false => (&mut self.shared, share.root, &mut lane.branch, firsts),
        })
    }

    /// Passes over the lane of the last candidate, and all those that the same obstacle holds up. `find` is
    /// given the arguments of [`Survey::obstacle`](super::Survey::obstacle).
    pub(crate) fn park(
        &mut self,
        tenant: &str,
        shape: Shape,
        on_own: bool,
        find: impl FnOnce(&[Test], usize) -> Obstacle,
    ) {
        let (sieve, root, branch, firsts) = self.lane_in(tenant, shape, on_own).expect("it was just offered");
        let (tests, crowded) = sieve.tests(*branch);
        *branch = sieve.park(root, *branch, firsts, find(&tests, crowded));
    }

    /// Takes a lane from behind its gates, because it is an exception to what they stand for.
    pub(crate) fn bring_forward(&mut self, tenant: &str, shape: Shape, on_own: bool) {
        if let Some((sieve, root, branch, firsts)) = self.lane_in(tenant, shape, on_own) {
            sieve.move_lane(firsts, std::mem::replace(branch, root), root);
        }
    }

    /// Brings forward, in the shared sieve, the lane of this shape whose tenant is first in turn. This looks
    /// at every tenant.
    pub(crate) fn bring_first_forward(&mut self, shape: Shape) {
        let having = self.shares.iter().filter(|(_, share)| share.lanes.contains_key(&shape));
        if let Some((tenant, _)) = having.min_by_key(|(_, share)| self.shared.turn_of(share.root)) {
            self.bring_forward(&tenant.clone(), shape, false);
        }
    }

    pub(crate) fn lift(&mut self, own: Option<&str>, event: &Lift) {
        if let Some(sieve) = self.sieve(own) {
            sieve.lift(event);
        }
    }

    /// Lifts the gates that wait for one of a worker's traits.
    pub(crate) fn lift_for(&mut self, worker: &Worker) {
        if let Some(sieve) = self.sieve(worker.offer().tenant.as_deref()).filter(|sieve| sieve.any_is_shut())
        {
            worker.traits().iter().for_each(|it| sieve.lift(&Lift::Trait(it.clone())));
        }
    }

    /// The tenants that have tasks here, in no order.
    pub(super) fn tenants(&self) -> impl ExactSizeIterator<Item = &Arc<str>> {
        self.shares.keys()
    }

    /// When a task with limits last started from this line. Absent if the tenant has no task here.
    pub(super) fn served(&self, own: Option<&str>) -> Option<u64> {
        own.map_or(Some(self.served), |tenant| self.shares.get(tenant).map(|share| share.served))
    }

    /// For each lane, of one tenant or of all, one of its tasks and how many it has. They come in no order.
    pub(crate) fn lanes(&self, tenant: Option<&str>) -> impl Iterator<Item = (u64, usize)> {
        let all = tenant.is_none().then(|| self.shares.values()).into_iter().flatten();
        let shares = tenant.and_then(|tenant| self.shares.get(tenant)).into_iter().chain(all);
        shares.flat_map(|share| share.lanes.values()).filter_map(|lane| {
            let first = lane.firsts().into_iter().flatten().next()?;
            Some((first.seq, lane.tasks.iter().map(SmallSet::len).sum()))
        })
    }

    pub(crate) fn has_lane(&self, tenant: &str, shape: Shape) -> bool {
        self.shares.get(tenant).is_some_and(|share| share.lanes.contains_key(&shape))
    }

    /// Counts the tasks before this one, in its own lane and in those that wait only for room on a worker.
    pub(crate) fn ahead_of(&self, task: Entrant<'_>, spot: Spot) -> Ahead {
        let (rank, share) = (task.rank(spot.round), &self.shares[&task.profile.tenant]);
        let others = share.lanes.iter().take(COUNTED_LANES).filter(|(shape, _)| **shape != spot.shape);
        let rivals = (others.map(|(_, lane)| lane))
            .filter(|lane| self.shared.awaited(lane.branch).all(|event| *event == Lift::Pass));
        let (mut higher, mut before, mut alternating) = (0, 0, 0);
        for lane in std::iter::once(&share.lanes[&spot.shape]).chain(rivals) {
            let (own, other) = (&lane.tasks[task.side()], &lane.tasks[1 - task.side()]);
            let left = COUNTED_TASKS.saturating_sub(higher + before);
            for earlier in own.iter().take_while(|earlier| *earlier < rank).take(left) {
                *(if earlier.priority < rank.priority { &mut higher } else { &mut before }) += 1;
            }
            let left = COUNTED_TASKS.saturating_sub(higher + alternating);
            for rival in other.iter().take_while(|rival| rival.priority <= rank.priority).take(left) {
                *(if rival.priority < rank.priority { &mut higher } else { &mut alternating }) += 1;
            }
        }
        Ahead {
            tasks: higher + before + alternating.min(before),
            is_least: higher + before >= COUNTED_TASKS || share.lanes.len() > COUNTED_LANES,
            tenants: self.shares.len() - 1,
        }
    }

    /// The events that a lane waits for, in the sieve of the shared workers or of its tenant's own.
    pub(crate) fn awaited(&self, tenant: &str, shape: Shape, on_own: bool) -> Vec<&Lift> {
        let share = &self.shares[tenant];
        let lane = &share.lanes[&shape];
        match (on_own, &share.own) {
            (false, _) => self.shared.awaited(lane.branch).collect(),
            (true, own) => own.iter().flat_map(|own| own.awaited(lane.own_branch)).collect(),
        }
    }

    /// Compares the line with the tasks that should be in it.
    pub(super) fn check(&self, tasks: &[(Entrant<'_>, Spot)]) -> Checked {
        let (mut expected, mut in_jobs, mut ages) = (BTreeSet::new(), BTreeMap::new(), Ages::default());
        for (task, spot) in tasks {
            expected.insert((&*task.profile.tenant, spot.shape, task.side(), task.rank(spot.round)));
            ages.insert(task.ready_at);
            if let Some(job) = task.job {
                *in_jobs.entry((&*task.profile.tenant, spot.shape, job)).or_insert(0) += 1;
            }
        }
        let (mut listed, mut counted) = (BTreeSet::new(), BTreeMap::new());
        for (tenant, share) in &self.shares {
            ensure!(!share.lanes.is_empty(), "tenant {tenant} has a share and no lane");
            for (&shape, lane) in &share.lanes {
                ensure!(lane.firsts() != [None; 2], "tenant {tenant} has an empty lane");
                for side in [PLAIN, IN_JOB] {
                    listed.extend(lane.tasks[side].iter().map(|rank| (&**tenant, shape, side, rank)));
                }
                counted.extend(lane.jobs.iter().map(|(&job, &(_, count))| ((&**tenant, shape, job), count)));
            }
            if let Some(own) = &share.own {
                own.check(share.lanes.values().map(|lane| (OWN_ROOT, lane.own_branch, lane.firsts())))?;
            }
        }
        ensure!(listed == expected, "the line has {listed:?}, not {expected:?}");
        ensure!(counted == in_jobs, "the line counts {counted:?} of its jobs, not {in_jobs:?}");
        ensure!(ages == self.ages, "the line has the wrong ages");
        let shares = self.shares.values();
        self.shared.check(
            shares
                .flat_map(|share| share.lanes.values().map(|lane| (share.root, lane.branch, lane.firsts()))),
        )
    }
}
