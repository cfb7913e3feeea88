//! The gates of a sieve: the reasons for which lanes are parked, and the events that end them.
//!
//! Gates form a tree that all tenants share. A gate stands for the tests on the way from the root to it,
//! every one of which each lane behind it must pass. It is shut when they cannot all be passed now.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use leasehold_model::Amount;
use slab::Slab;

use super::small_set::SmallSet;
use super::{Caution, Shunned, Trait, WorkerKey};
use crate::backlog_map::BacklogMap;
use crate::invariant::{Checked, ensure};

pub(super) type GateId = u32;
/// Names a tenant's branch at a gate, or its root.
pub(super) type BranchId = u32;

/// One thing that must be so for a task to start.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Test {
    /// This limit has room.
    Limit(Arc<str>),
    /// The worker has this trait.
    Has(Trait),
    /// The worker has all these traits.
    Suits(Arc<[Trait]>),
    /// The worker is not this one.
    NotOn(WorkerKey),
    /// The worker is none of these.
    NotAmong(Shunned),
    /// The worker has at least this much of a resource in all.
    Owns(Arc<str>, Amount),
    /// The worker runs no task that one of this caution must be kept from.
    Trusts(Caution),
    /// The worker has at least this much of a resource free.
    Spares(Arc<str>, Amount),
}

/// The event after which a gate that is shut may be passable again.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Lift {
    /// This limit may have room.
    Limit(Arc<str>),
    /// A worker with this trait may have a free slot.
    Trait(Trait),
    /// A worker has joined.
    Join,
    /// Dispatch begins another pass.
    Pass,
    /// This gate, which is on the way to it, is lifted.
    Above(GateId),
}

struct Gate {
    parent: Option<GateId>,
    test: Test,
    /// How many lanes are behind it, at any depth. It is forgotten with the last.
    lanes: u32,
    shut_until: Option<Lift>,
    /// The branches that are parked here, each with the turn that its tenant had then.
    parked: SmallSet<(u64, BranchId)>,
}

impl Gate {
    /// The turn at which it has a branch to wake.
    fn due(&self) -> Option<u64> {
        self.parked.first().filter(|_| self.shut_until.is_none()).map(|(turn, _)| turn)
    }
}

#[derive(Default)]
pub(super) struct Gates {
    all: Slab<Gate>,
    by_test: BacklogMap<(Option<GateId>, Test), GateId>,
    shut: BacklogMap<Lift, SmallSet<GateId>>,
    /// The gates that are not shut and still have parked branches, by the turn of the first.
    lifted: BTreeSet<(u64, GateId)>,
}

impl Gates {
    fn get(&self, id: GateId) -> &Gate {
        &self.all[id as usize]
    }

    pub(super) fn test(&self, id: GateId) -> &Test {
        &self.get(id).test
    }

    pub(super) fn lanes(&self, id: GateId) -> u32 {
        self.get(id).lanes
    }

    pub(super) fn shut_until(&self, id: GateId) -> Option<&Lift> {
        self.get(id).shut_until.as_ref()
    }

    pub(super) fn any_is_shut(&self) -> bool {
        !self.shut.is_empty()
    }

    /// The gate for a test behind another gate. The caller lets a lane [`enter`](Self::enter) it.
    pub(super) fn find_or_make(&mut self, parent: Option<GateId>, test: Test) -> GateId {
        *self.by_test.entry((parent, test.clone())).or_insert_with(|| {
            let gate = Gate { parent, test, lanes: 0, shut_until: None, parked: SmallSet::new() };
            self.all.insert(gate) as GateId
        })
    }

    pub(super) fn enter(&mut self, id: GateId) {
        self.all[id as usize].lanes += 1;
    }

    pub(super) fn leave(&mut self, id: GateId) {
        self.all[id as usize].lanes -= 1;
        if self.get(id).lanes > 0 {
            return;
        }
        let gate = self.all.remove(id as usize);
        debug_assert!(gate.parked.is_empty(), "a branch is parked only while it has a lane");
        self.by_test.remove(&(gate.parent, gate.test));
        if let Some(lift) = gate.shut_until {
            let alike = self.shut.get_mut(&lift).expect("a gate that is shut is listed");
            alike.remove(id);
            if alike.is_empty() {
                self.shut.remove(&lift);
            }
        }
    }

    /// Changes a gate, and keeps the list of lifted ones true to it.
    fn edit(&mut self, id: GateId, change: impl FnOnce(&mut Gate)) {
        let gate = &mut self.all[id as usize];
        if let Some(turn) = gate.due() {
            self.lifted.remove(&(turn, id));
        }
        change(gate);
        if let Some(turn) = gate.due() {
            self.lifted.insert((turn, id));
        }
    }

    /// Shuts a gate. One that is shut already keeps its reason, which still holds.
    pub(super) fn shut(&mut self, id: GateId, until: Lift) {
        if self.get(id).shut_until.is_none() {
            self.shut.entry(until.clone()).or_insert(SmallSet::new()).insert(id);
            self.edit(id, |gate| gate.shut_until = Some(until));
        }
    }

    /// Opens the gates that were shut until this event. Their branches stay parked until their turns come.
    pub(super) fn lift(&mut self, event: &Lift) {
        let Some(gates) = self.shut.remove(event) else { return };
        for id in gates.iter() {
            self.edit(id, |gate| gate.shut_until = None);
            self.lift(&Lift::Above(id));
        }
    }

    pub(super) fn park(&mut self, id: GateId, turn: u64, branch: BranchId) {
        self.edit(id, |gate| gate.parked.insert((turn, branch)));
    }

    pub(super) fn unpark(&mut self, id: GateId, turn: u64, branch: BranchId) {
        self.edit(id, |gate| gate.parked.remove((turn, branch)));
    }

    /// A branch that is parked at an open gate, and was parked at a turn no later than `latest`.
    pub(super) fn next_to_wake(&mut self, latest: u64) -> Option<BranchId> {
        loop {
            let &(_, id) = self.lifted.first().filter(|(turn, _)| *turn <= latest)?;
            let mut above = std::iter::successors(self.get(id).parent, |&gate| self.get(gate).parent);
            // To wake every tenant here, only to park each one further up, would cost a walk of them all.
            match above.find(|&gate| self.get(gate).shut_until.is_some()) {
                Some(gate) => self.shut(id, Lift::Above(gate)),
                None => return self.get(id).parked.first().map(|(_, branch)| branch),
            }
        }
    }

    /// Compares the gates with the lanes that are behind each, and with the branches that are parked.
    pub(super) fn check(
        &self,
        lanes: &HashMap<GateId, u32>,
        parked: &BTreeSet<(GateId, u64, BranchId)>,
    ) -> Checked {
        let (mut lifted, mut listed, mut shut) = (BTreeSet::new(), BTreeSet::new(), 0);
        for (id, gate) in self.all.iter().map(|(id, gate)| (id as GateId, gate)) {
            let test = &gate.test;
            ensure!(lanes.get(&id) == Some(&gate.lanes), "the gate {test:?} miscounts its lanes");
            ensure!(self.by_test.get(&(gate.parent, test.clone())) == Some(&id), "{test:?} is not indexed");
            lifted.extend(gate.due().map(|turn| (turn, id)));
            listed.extend(gate.parked.iter().map(|(turn, branch)| (id, turn, branch)));
            if let Some(lift) = &gate.shut_until {
                shut += 1;
                let is_listed = self.shut.get(lift).is_some_and(|gates| gates.iter().any(|it| it == id));
                ensure!(is_listed, "nothing would lift the gate {test:?}");
            }
            if let Some(Lift::Above(above)) = gate.shut_until {
                ensure!(self.get(above).shut_until.is_some(), "{test:?} waits for a gate that is open");
            }
        }
        ensure!(self.by_test.len() == self.all.len(), "a gate that is gone is indexed");
        ensure!(
            self.shut.values().flat_map(SmallSet::iter).count() == shut,
            "an open gate is listed as shut"
        );
        ensure!(lifted == self.lifted, "the lifted gates are {lifted:?}, not {:?}", self.lifted);
        ensure!(listed == *parked, "the parked branches are {parked:?}, not {listed:?}");
        Ok(())
    }
}
