//! Finding the task whose turn it is, at a cost that does not grow with the tasks that cannot start.
//!
//! When a lane's first task cannot start, the lane is put behind a [gate](super::gate) that stands for the
//! reason, and stays there. Each tenant has a tree of **branches**, one for each gate that has lanes of that
//! tenant behind it. A branch knows the first task among its lanes and its sub-branches, and offers that
//! one to its parent, unless it is **parked**. So parking one branch passes over all the lanes behind it,
//! and waking it brings them all back in their order, each in a few steps.
//!
//! Lifting a gate wakes nothing by itself. A parked branch is woken when its tenant's turn would come, so
//! one free place under a limit does not wake ten thousand tenants.
//!
//! Take 100,000 tasks with `limits: [db, customer-N]`, where `db` allows one. The first starts. Each of the
//! others is tried once, finds `db` used up, and is put behind the one gate for `db`. When the first ends,
//! that gate is lifted, the branch is woken, and it offers task 2, which starts. It then offers task 3,
//! which finds `db` used up. Its lane is behind that gate already, so the gate is shut and the branch is
//! parked. That is two tries for each start, however many wait. Had task 3 been stopped by `customer-3`
//! instead, its lane alone would have gone behind a gate for that limit, within the one for `db`.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use slab::Slab;

use super::gate::{BranchId, GateId, Gates};
use super::small_set::SmallSet;
use super::{Lift, Obstacle, Test};
use crate::backlog_map::BacklogMap;
use crate::invariant::{Checked, ensure};

/// A task's place among its tenant's. Lower goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    pub priority: Reverse<i32>,
    /// A job gets one task into each round. Plain tasks are all in round 0.
    pub round: u64,
    pub seq: u64,
}

/// The side of plain tasks, and that of the tasks of jobs. At equal priority they alternate.
pub(super) const PLAIN: usize = 0;
pub(super) const IN_JOB: usize = 1;

/// The first task on each side.
pub(super) type Firsts = [Option<Rank>; 2];

/// A gate with no more lanes than this is not worth staying behind, once another reason holds a lane up.
/// Otherwise each customer's own gate could come to have a gate for `db` within it.
const FEW_LANES: u32 = 8;

enum Place {
    /// At the top of a tenant's tree.
    Root {
        /// When the tenant was last served. The lowest goes next.
        turn: u64,
        last_side: usize,
    },
    Gate {
        parent: BranchId,
        gate: GateId,
        /// The turn that its tenant had when it was parked.
        parked: Option<u64>,
    },
}

struct Branch {
    place: Place,
    /// What its lanes, and its sub-branches that are not parked, offer.
    offers: [SmallSet<Rank>; 2],
    /// How many lanes are behind it, at any depth.
    lanes: u32,
}

impl Branch {
    fn new(place: Place) -> Self {
        Self { place, offers: [SmallSet::new(), SmallSet::new()], lanes: 0 }
    }

    fn firsts(&self) -> Firsts {
        match self.place {
            Place::Gate { parked: Some(_), .. } => [None; 2],
            _ => self.offers.each_ref().map(SmallSet::first),
        }
    }

    /// Its turn, if it is a root that has a task to offer.
    fn turn(&self) -> Option<u64> {
        match self.place {
            Place::Root { turn, .. } if self.offers.iter().any(|offers| !offers.is_empty()) => Some(turn),
            _ => None,
        }
    }
}

/// The lanes that one set of workers takes from, in fair order.
#[derive(Default)]
pub(super) struct Sieve {
    branches: Slab<Branch>,
    children: BacklogMap<(BranchId, GateId), BranchId>,
    gates: Gates,
    /// The roots that have a task to offer, by turn.
    turns: BTreeMap<u64, BranchId>,
}

impl Sieve {
    fn branch(&self, id: BranchId) -> &Branch {
        &self.branches[id as usize]
    }

    /// The branch and those above it that are at gates, from the inside out.
    fn way_up(&self, id: BranchId) -> impl Iterator<Item = (BranchId, GateId)> {
        let mut next = id;
        std::iter::from_fn(move || match self.branch(next).place {
            Place::Root { .. } => None,
            Place::Gate { parent, gate, .. } => Some((std::mem::replace(&mut next, parent), gate)),
        })
    }

    fn way_down(&self, id: BranchId) -> Vec<(BranchId, GateId)> {
        let mut way: Vec<_> = self.way_up(id).collect();
        way.reverse();
        way
    }

    /// Adds a tenant. No two may have the same turn.
    pub(super) fn add_root(&mut self, turn: u64) -> BranchId {
        self.branches.insert(Branch::new(Place::Root { turn, last_side: IN_JOB })) as BranchId
    }

    pub(super) fn remove_root(&mut self, root: BranchId) {
        let root = self.branches.remove(root as usize);
        debug_assert_eq!(root.lanes, 0, "a tenant leaves after its last lane");
    }

    /// A tenant's turn, whether or not its lanes are parked. The lowest goes first.
    pub(super) fn turn_of(&self, root: BranchId) -> Option<u64> {
        match self.branch(root).place {
            Place::Root { turn, .. } => Some(turn),
            Place::Gate { .. } => None,
        }
    }

    /// Sends a tenant to the back, because a task on this side has started.
    pub(super) fn served(&mut self, root: BranchId, turn: u64, last_side: usize) {
        self.edit(root, |branch| branch.place = Place::Root { turn, last_side });
    }

    /// Changes a branch, and keeps all that is above it true to what it offers.
    fn edit(&mut self, id: BranchId, change: impl FnOnce(&mut Branch)) {
        let branch = &mut self.branches[id as usize];
        let (before, turn_before) = (branch.firsts(), branch.turn());
        change(branch);
        let (after, turn_after) = (branch.firsts(), branch.turn());
        if let Place::Gate { parent, .. } = branch.place {
            self.offer(parent, before, after);
        } else if turn_before != turn_after {
            if let Some(turn) = turn_before {
                self.turns.remove(&turn);
            }
            if let Some(turn) = turn_after {
                self.turns.insert(turn, id);
            }
        }
    }

    /// Notes that a lane or a sub-branch of this branch offers other tasks than before.
    pub(super) fn offer(&mut self, id: BranchId, before: Firsts, after: Firsts) {
        if before == after {
            return;
        }
        self.edit(id, |branch| {
            for side in [PLAIN, IN_JOB].into_iter().filter(|&side| before[side] != after[side]) {
                branch.offers[side].replace(before[side], after[side]);
            }
        });
    }

    /// Counts a lane that has come to a branch.
    pub(super) fn add_lane(&mut self, mut id: BranchId) {
        loop {
            let branch = &mut self.branches[id as usize];
            branch.lanes += 1;
            let Place::Gate { parent, gate, .. } = branch.place else { return };
            self.gates.enter(gate);
            id = parent;
        }
    }

    /// Forgets a lane that offers nothing any more, and the branches that were there for it alone.
    pub(super) fn remove_lane(&mut self, mut id: BranchId) {
        loop {
            let branch = &mut self.branches[id as usize];
            branch.lanes -= 1;
            let Place::Gate { parent, gate, parked } = branch.place else { return };
            if branch.lanes == 0 {
                self.branches.remove(id as usize);
                self.children.remove(&(parent, gate));
                if let Some(turn) = parked {
                    self.gates.unpark(gate, turn, id);
                }
            }
            self.gates.leave(gate);
            id = parent;
        }
    }

    /// Moves a lane to another branch of its tenant.
    pub(super) fn move_lane(&mut self, firsts: Firsts, from: BranchId, to: BranchId) {
        self.add_lane(to);
        self.offer(from, firsts, [None; 2]);
        self.remove_lane(from);
        self.offer(to, [None; 2], firsts);
    }

    /// The task whose turn it is, among the lanes that are not parked.
    pub(super) fn next(&mut self) -> Option<u64> {
        // Turns only grow, so by the time that a tenant is first, all its branches at open gates are awake.
        let first_turn = |turns: &BTreeMap<u64, BranchId>| turns.keys().next().copied().unwrap_or(u64::MAX);
        while let Some(branch) = self.gates.next_to_wake(first_turn(&self.turns)) {
            self.set_parked(branch, None);
        }
        let root = self.branch(*self.turns.values().next()?);
        let Place::Root { last_side, .. } = root.place else { return None };
        let firsts = root.firsts();
        let in_order = [firsts[1 - last_side], firsts[last_side]].into_iter().flatten();
        in_order.min_by_key(|rank| rank.priority).map(|rank| rank.seq)
    }

    fn set_parked(&mut self, id: BranchId, turn: Option<u64>) {
        let Place::Gate { parent, gate, parked } = self.branch(id).place else { return };
        if let Some(turn) = parked {
            self.gates.unpark(gate, turn, id);
        }
        if let Some(turn) = turn {
            self.gates.park(gate, turn, id);
        }
        self.edit(id, |branch| branch.place = Place::Gate { parent, gate, parked: turn });
    }

    /// The tests of the gates that lead to a branch, and how many of them are worth staying behind.
    pub(super) fn tests(&self, id: BranchId) -> (Vec<Test>, usize) {
        let way = self.way_down(id);
        let crowded = way.iter().take_while(|(_, gate)| self.gates.lanes(*gate) > FEW_LANES).count();
        (way.into_iter().map(|(_, gate)| self.gates.test(gate).clone()).collect(), crowded)
    }

    /// Parks the lane of the last candidate, which is at the branch `at`. Returns where the lane is now.
    pub(super) fn park(
        &mut self,
        root: BranchId,
        at: BranchId,
        firsts: Firsts,
        obstacle: Obstacle,
    ) -> BranchId {
        let Obstacle { depth, further, until } = obstacle;
        let (mut branch, mut gate) = match self.way_down(at)[..depth].last() {
            Some(&(branch, gate)) => (branch, Some(gate)),
            None => (root, None),
        };
        let moves = !further.is_empty();
        for test in further {
            let (parent, inner) = (branch, self.gates.find_or_make(gate, test));
            branch = *self.children.entry((parent, inner)).or_insert_with(|| {
                self.branches.insert(Branch::new(Place::Gate { parent, gate: inner, parked: None }))
                    as BranchId
            });
            gate = Some(inner);
        }
        if moves {
            self.move_lane(firsts, at, branch);
        }
        self.gates.shut(gate.expect("an obstacle is a gate"), until);
        if let Place::Root { turn, .. } = self.branch(root).place {
            self.set_parked(branch, Some(turn));
        }
        if moves { branch } else { at }
    }

    pub(super) fn any_is_shut(&self) -> bool {
        self.gates.any_is_shut()
    }

    pub(super) fn lift(&mut self, event: &Lift) {
        if self.any_is_shut() {
            self.gates.lift(event);
        }
    }

    /// The events that the gates on the way to a branch are shut until.
    pub(super) fn awaited(&self, id: BranchId) -> impl Iterator<Item = &Lift> {
        self.way_up(id).filter_map(|(_, gate)| self.gates.shut_until(gate))
    }

    /// Rebuilds all that is derived from these lanes, each given with its root and its branch, and compares.
    pub(super) fn check(&self, lanes: impl Iterator<Item = (BranchId, BranchId, Firsts)>) -> Checked {
        let mut offers = HashMap::<BranchId, BTreeSet<(usize, Rank)>>::default();
        let mut offer = |to, firsts: Firsts| {
            let sides = firsts.into_iter().enumerate().filter_map(|(side, rank)| Some((side, rank?)));
            offers.entry(to).or_default().extend(sides);
        };
        let (mut at_branch, mut at_gate) = (HashMap::<BranchId, u32>::default(), HashMap::default());
        for (root, branch, firsts) in lanes {
            offer(branch, firsts);
            *at_branch.entry(root).or_default() += 1;
            for (branch, gate) in self.way_up(branch) {
                *at_branch.entry(branch).or_default() += 1;
                *at_gate.entry(gate).or_default() += 1;
            }
        }
        let branches = || self.branches.iter().map(|(id, branch)| (id as BranchId, branch));
        let (mut parked_ones, mut children) = (BTreeSet::new(), BacklogMap::default());
        for (id, branch) in branches() {
            if let Place::Gate { parent, gate, parked } = branch.place {
                offer(parent, branch.firsts());
                children.insert((parent, gate), id);
                parked_ones.extend(parked.map(|turn| (gate, turn, id)));
            }
        }
        for (id, branch) in branches() {
            let listed = [PLAIN, IN_JOB].map(|side| branch.offers[side].iter().map(move |rank| (side, rank)));
            let listed: BTreeSet<_> = listed.into_iter().flatten().collect();
            let expected = offers.remove(&id).unwrap_or_default();
            ensure!(listed == expected, "a branch offers {listed:?}, not {expected:?}");
            ensure!(at_branch.get(&id) == Some(&branch.lanes), "a branch miscounts its lanes");
        }
        ensure!(children == self.children, "the index of branches is wrong");
        let turns: BTreeMap<_, _> =
            branches().filter_map(|(id, branch)| Some((branch.turn()?, id))).collect();
        ensure!(turns == self.turns, "the tenants in turn are {turns:?}, not {:?}", self.turns);
        self.gates.check(&at_gate, &parked_ones)
    }
}
