//! What is stored of workers: the names that an operator has drained, and the workers that have gone without a goodbye.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use leasehold_model::{Departure, Refusal, Timestamp, Worker as View, WorkerId, WorkerState, code};
use leasehold_record::{Entry, EntryKind, EntryWrite};
use leasehold_wire::Offer;

use super::Engine;
use crate::invariant::{Checked, ensure};
use crate::placement::{Bars, LeaseKey, Worker, WorkerKey};

const MOST_DRAINS: usize = 10_000;
/// A worker that has gone is listed for this long, unless this many have gone after it.
const LISTED_FOR: Duration = Duration::from_secs(86_400);
const MOST_DEPARTURES: usize = 1000;
const NAMED_LOSSES: usize = 20;
/// How many of a worker's queues, kinds and labels are stored, which bounds an entry to some tens of KiB.
const STORED_NAMES: usize = 16;

#[derive(Default)]
pub(super) struct Roster {
    /// Each name, with what stands for it in the list while no worker has it.
    drains: BTreeMap<String, View>,
    departures: BTreeMap<WorkerId, View>,
    by_age: BTreeSet<(Timestamp, WorkerId)>,
    unsaved_drains: BTreeSet<String>,
    unsaved_departures: BTreeSet<WorkerId>,
}

fn gone_at(view: &View) -> Timestamp {
    view.gone.as_ref().map(|gone| gone.at).unwrap_or_default()
}

/// What is kept of a worker that is not there.
fn remembered(view: &View, gone: Departure) -> View {
    let mut kept = View::new(view.id, WorkerState::Silent);
    (kept.name, kept.tenant, kept.version) = (view.name.clone(), view.tenant.clone(), view.version.clone());
    (kept.slots, kept.commands, kept.gone) = (view.slots, view.commands, Some(gone));
    kept.queues = view.queues.iter().take(STORED_NAMES).cloned().collect();
    kept.kinds = view.kinds.iter().take(STORED_NAMES).cloned().collect();
    kept.labels = view.labels.iter().take(STORED_NAMES).map(|(a, b)| (a.clone(), b.clone())).collect();
    kept
}

impl Roster {
    /// A drain holds even if its body cannot be read. A departure that cannot be read is left out.
    pub(super) fn load(&mut self, Entry { kind, name, body }: Entry) {
        let view = serde_json::from_str::<View>(&body).ok();
        if kind == EntryKind::Drain {
            let mut view =
                view.unwrap_or_else(|| View::new(WorkerId::from_bytes([0; 16]), WorkerState::Silent));
            view.name.clone_from(&name);
            self.drains.insert(name, view);
        } else if let Some(view) = view {
            self.by_age.insert((gone_at(&view), view.id));
            self.departures.insert(view.id, view);
        }
    }

    pub(super) fn is_drained(&self, name: &str) -> bool {
        self.drains.contains_key(name)
    }

    fn add_departure(&mut self, view: View) {
        self.by_age.insert((gone_at(&view), view.id));
        self.unsaved_departures.insert(view.id);
        self.departures.insert(view.id, view);
        if self.by_age.len() > MOST_DEPARTURES {
            let has_lost =
                |id: &WorkerId| self.departures[id].gone.as_ref().is_some_and(|gone| gone.lost > 0);
            // The oldest that has lost no task goes first, so that a storm of idle deaths hides no loss.
            let ids = || self.by_age.iter().map(|(_, id)| *id);
            let least = ids().find(|id| !has_lost(id)).or_else(|| ids().next());
            self.remove_departure(least.expect("there are many"));
        }
    }

    /// One that takes a dead worker's folder under another name leaves that listed.
    pub(super) fn note_return(&mut self, id: WorkerId, name: &str) {
        if self.departures.get(&id).is_some_and(|view| view.name == name) {
            self.remove_departure(id);
        }
    }

    fn remove_departure(&mut self, id: WorkerId) -> Option<View> {
        let view = self.departures.remove(&id)?;
        self.by_age.remove(&(gone_at(&view), id));
        self.unsaved_departures.insert(id);
        Some(view)
    }

    /// A keeper has reported the death of a worker whose connection had closed before.
    pub(super) fn confirm_death(&mut self, id: WorkerId) {
        if let Some(gone) = self.departures.get_mut(&id).and_then(|view| view.gone.as_mut()) {
            gone.cause = "died".into();
            self.unsaved_departures.insert(id);
        }
    }

    pub(super) fn forget_old(&mut self, now: Timestamp) {
        while let Some(&(_, id)) = self.by_age.first().filter(|(at, _)| *at + LISTED_FOR <= now) {
            self.remove_departure(id);
        }
    }

    pub(super) fn take_writes(&mut self) -> Vec<EntryWrite> {
        let encode = |view: &View| serde_json::to_string(view).expect("its maps have text as keys");
        let drains = std::mem::take(&mut self.unsaved_drains).into_iter().map(|name| EntryWrite {
            kind: EntryKind::Drain,
            body: self.drains.get(&name).map(encode),
            name,
        });
        let departures = std::mem::take(&mut self.unsaved_departures).into_iter().map(|id| EntryWrite {
            kind: EntryKind::Departure,
            body: self.departures.get(&id).map(encode),
            name: id.to_string(),
        });
        drains.chain(departures).collect()
    }
}

impl Engine {
    pub(super) fn bars_for(&self, id: Option<WorkerId>, name: &str) -> Bars {
        Bars {
            is_drained: self.roster.is_drained(name),
            is_resting: id.and_then(|id| self.rests_until(id)).is_some(),
        }
    }

    /// Makes a worker's bars true to its name and its id. The caller enlists or discharges it.
    pub(super) fn set_bars(&mut self, key: WorkerKey) {
        let bars = self.bars_for(self.fleet[key].id(), &self.fleet[key].name);
        self.fleet.edit(key, |worker| worker.bars = bars);
    }

    pub(super) fn review_bars(&mut self, is_meant: impl Fn(&Worker) -> bool) {
        let meant =
            Vec::from_iter(self.fleet.iter().filter(|(_, worker)| is_meant(worker)).map(|(key, _)| key));
        for key in meant {
            self.set_bars(key);
            self.enlist_if_willing(key);
        }
    }

    /// Drains or resumes all the workers of a name, and gives them. To resume also ends a rest.
    pub(super) fn set_drained(&mut self, name: String, is_drained: bool) -> Result<Vec<View>, Refusal> {
        let named =
            |engine: &Self| Vec::from_iter(engine.known_workers().into_iter().filter(|it| it.name == name));
        let before = named(self);
        let Some(first) = before.first() else {
            let message = format!("no worker is named {name:?}: `leasehold workers --all` has the names");
            return Err(Refusal::new(code::NOT_FOUND, message));
        };
        if !is_drained {
            self.roster.drains.remove(&name);
            before.iter().for_each(|worker| self.pardon(worker.id));
        } else if self.roster.drains.len() >= MOST_DRAINS && !self.roster.is_drained(&name) {
            let message = format!("{MOST_DRAINS} names are drained already: resume those that are gone");
            return Err(Refusal::new(code::TOO_LARGE, message));
        } else {
            let absent =
                remembered(first, Departure::new(self.clocks.wall(), "has left, having been drained"));
            self.roster.drains.entry(name.clone()).or_insert(absent);
        }
        self.roster.unsaved_drains.insert(name.clone());
        self.review_bars(|worker| *worker.name == *name);
        Ok(named(self))
    }

    /// Lists a worker as gone, with these attempts, until it comes back. `what` goes after its name.
    pub(super) fn note_departure(&mut self, key: WorkerKey, leases: &[LeaseKey], what: &str) {
        let Some(id) = self.fleet[key].grantee.map(|grantee| grantee.worker) else { return };
        // Its exclusive attempts are lost after the others.
        let earlier = self
            .roster
            .remove_departure(id)
            .filter(|view| *view.name == *self.fleet[key].name)
            .and_then(|view| view.gone);
        let mut gone = earlier.unwrap_or_else(|| Departure::new(self.clocks.wall(), what));
        gone.lost = gone.lost.saturating_add(leases.len() as u32);
        let room = NAMED_LOSSES.saturating_sub(gone.lost_tasks.len());
        gone.lost_tasks.extend(leases.iter().take(room).map(|lease| self.task(lease.seq).id));
        let view = Offer::clone(self.fleet[key].offer()).into_view(id, WorkerState::Silent, 0);
        self.roster.add_departure(remembered(&view, gone));
    }

    /// The workers that are there, with those that are gone and those that are drained and absent, by name.
    pub(super) fn known_workers(&self) -> Vec<View> {
        let mut views = self.workers();
        let gone =
            self.roster.departures.values().filter(|view| {
                self.fleet.find(view.id).is_none_or(|key| *self.fleet[key].name != *view.name)
            });
        views.extend(gone.cloned());
        let names = BTreeSet::from_iter(views.iter().map(|view| view.name.clone()));
        views.extend(self.roster.drains.values().filter(|view| !names.contains(&view.name)).cloned());
        views.iter_mut().for_each(|view| view.drained = self.roster.is_drained(&view.name));
        views.sort_by(|a, b| (&a.name, a.id).cmp(&(&b.name, b.id)));
        views
    }

    pub(super) fn check_bars(&self) -> Checked {
        for (_, worker) in self.fleet.iter().filter(|(_, worker)| worker.offer().slots > 0) {
            let expected = self.bars_for(worker.id(), &worker.name);
            ensure!(
                worker.bars == expected,
                "worker {} has {:?}, not {expected:?}",
                worker.name,
                worker.bars
            );
        }
        Ok(())
    }
}
