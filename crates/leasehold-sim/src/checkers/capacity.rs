//! A task goes only to a worker that suits it, and that has a slot, the resources and the devices free.

use std::collections::BTreeSet;

use leasehold_model::{Amount, TaskSpec, Token};
use leasehold_wire::{Abilities, Offer};

use super::{Checker, Verdict, View};
use crate::env::Party;
use crate::facts::{Commit, Fact};
use crate::marks::{Mark, Marks};

pub struct Capacity;

fn total(offer: &Offer, resource: &str) -> Amount {
    let units = offer.devices.get(resource).map(|units| Amount::from(units.len() as u64));
    units.or(offer.resources.get(resource).copied()).unwrap_or_default()
}

/// Whether the worker could run the task if it were idle.
pub fn suits(offer: &Offer, spec: &TaskSpec) -> bool {
    offer.queues.iter().any(|queue| queue == spec.queue_or_default())
        && offer.tenant.as_deref().is_none_or(|own| own == spec.tenant_or_default())
        && spec.kind.as_ref().map_or(offer.commands, |kind| offer.kinds.contains(kind))
        && (offer.exclusive || spec.exclusive != Some(true))
        && spec.secrets.iter().all(|name| offer.secrets.contains(name))
        && spec.labels.iter().all(|(name, value)| offer.labels.get(name) == Some(value))
        && spec.resources.iter().all(|(name, &amount)| amount <= total(offer, name))
}

fn check_load(view: &View, offer: &Offer, tokens: &[Token]) -> Verdict {
    let name = &offer.name;
    ensure!(tokens.len() <= offer.slots as usize, "{name} has {tokens:?}, and {} slots", offer.slots);
    let leases = || tokens.iter().map(|&token| view.store().lease(token));
    for resource in offer.resources.keys() {
        let amounts = leases().filter_map(|(row, _)| row.spec().resources.get(resource));
        let used: u64 = amounts.map(|amount| amount.thousandths()).sum();
        ensure!(
            used <= total(offer, resource).thousandths(),
            "{name} has too little {resource} for {tokens:?}"
        );
    }
    let mut taken = BTreeSet::new();
    for (device, units) in leases().flat_map(|(_, attempt)| &attempt.devices) {
        let are_free =
            units.iter().all(|unit| offer.devices[device].contains(unit) && taken.insert((device, unit)));
        ensure!(are_free, "{tokens:?} share a {device} on {name}");
    }
    Ok(())
}

impl Checker for Capacity {
    fn committed(&mut self, view: &View, commit: &Commit, marks: &mut Marks) -> Verdict {
        for &token in &commit.granted {
            let (row, attempt) = view.store().lease(token);
            let offer = view.env.scene.offer_of(&attempt.worker);
            ensure!(suits(offer, row.spec()), "{token:?} went to {}, which cannot run it", offer.name);
            let can_load = !row.progress.course.has_saved || offer.abilities.has(Abilities::CONTEXT);
            ensure!(can_load, "{token:?} went to {}, which cannot load what it has saved", offer.name);
            for device in offer.devices.keys() {
                let given = Amount::from(attempt.devices.get(device).map_or(0, Vec::len) as u64);
                let wanted = row.spec().resources.get(device).copied().unwrap_or_default();
                ensure!(given == wanted, "{token:?} got {given} of {device}, not {wanted}");
            }
            marks.hit_if(offer.tenant.is_some(), Mark::RanOnOwnWorker);
            marks.hit_if(!attempt.devices.is_empty(), Mark::DeviceAssigned);
        }
        Ok(())
    }

    /// What really runs counts, with attempts that are stopping or have lost their leases.
    fn observe(&mut self, view: &View, fact: &Fact, _: &mut Marks) -> Verdict {
        let &Fact::Started { run, .. } = fact else { return Ok(()) };
        let party @ Party::Worker(number) = view.env.runs[run].party else { return Ok(()) };
        let running = view.env.runs.alive().filter(|run| run.party == party).map(|run| run.token());
        check_load(view, &view.env.scene.workers[number].offer, &running.collect::<Vec<_>>())
    }
}
