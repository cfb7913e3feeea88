//! The least that any of a set of shapes asks for.
//!
//! When a worker is out of memory and every shape needs some, this shows at a glance that none can
//! start, where trying a thousand shapes after each completion would set the pace of dispatch.

use std::collections::{BTreeMap, BTreeSet};

use leasehold_model::Amount;

use super::{Demand, Shape};

#[derive(Default)]
pub(super) struct Floors {
    shapes: usize,
    /// For each resource, the shapes that ask for it, the most modest first.
    asks: BTreeMap<String, BTreeSet<(Amount, Shape)>>,
}

impl Floors {
    pub(super) fn add(&mut self, shape: Shape, demand: &Demand) {
        self.shapes += 1;
        for (name, &amount) in &demand.resources {
            self.asks.entry(name.clone()).or_default().insert((amount, shape));
        }
    }

    pub(super) fn remove(&mut self, shape: Shape, demand: &Demand) {
        self.shapes -= 1;
        for (name, &amount) in &demand.resources {
            let asks = self.asks.get_mut(name).expect("a shape is removed as it was added");
            asks.remove(&(amount, shape));
            if asks.is_empty() {
                self.asks.remove(name);
            }
        }
    }

    /// The least amount of a resource that a shape asks for, if all ask for some.
    pub(super) fn of(&self, resource: &str) -> Option<Amount> {
        let asks = self.asks.get(resource).filter(|asks| asks.len() == self.shapes)?;
        asks.first().map(|(amount, _)| *amount)
    }
}
