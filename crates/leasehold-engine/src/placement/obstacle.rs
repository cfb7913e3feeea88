//! Working out the broadest reason for which a task cannot start, so that it holds for many lanes at once.

use std::sync::Arc;

use leasehold_model::{Amount, Timestamp};

use super::{Caution, Fleet, Lift, Limits, Pass, Profile, Shape, Test, Trait, Worker, WorkerKey};

/// The gate at which a lane is to be parked.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Obstacle {
    /// How many of the gates that the lane is behind lead to it.
    pub depth: usize,
    /// The tests of the gates from there on. If there are none, it is the last of those, and the lane stays.
    pub further: Vec<Test>,
    pub until: Lift,
}

/// A task that has just failed to start, with all that decided it.
pub(crate) struct Survey<'a> {
    pub profile: &'a Profile,
    pub shape: Shape,
    pub pass: &'a Pass,
    pub fleet: &'a Fleet,
    pub limits: &'a Limits,
    pub now: Timestamp,
    /// The workers of the pass that have a free slot and are not silent.
    pub free: Vec<WorkerKey>,
}

/// What is asked of the workers.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Horizon {
    /// Whether any worker of the queue could run the task if it were idle.
    Ever,
    /// Whether any worker of this pass can run it now.
    Now,
}

/// The leading one bit of an amount, then its leading two, and so on up to the amount itself.
///
/// Lanes that ask for different amounts share these as thresholds. So whatever a worker has free, all the
/// lanes that ask for more are behind at most one gate for each bit.
fn thresholds(amount: Amount) -> impl Iterator<Item = Amount> {
    let whole = amount.thousandths();
    let bits = (0..u64::BITS).rev().filter(move |bit| whole >> bit & 1 == 1 || (whole, *bit) == (0, 0));
    bits.map(move |bit| Amount::from_thousandths(whole >> bit << bit))
}

impl Survey<'_> {
    /// The obstacle for a lane that is behind gates with these tests. If it is none of those, the lane
    /// stays behind the first `crowded` of them.
    pub(crate) fn obstacle(&self, tests: &[Test], crowded: usize) -> Obstacle {
        let demand = &self.profile.demand;
        let known = tests.iter().enumerate().find_map(|(at, test)| Some((at, self.fails_alone(test)?)));
        if let Some((at, until)) = known {
            return Obstacle { depth: at + 1, further: Vec::new(), until };
        }
        let limits = demand.limits.iter().cloned().map(Test::Limit);
        let mut singles = limits.chain(demand.traits.iter().cloned().map(Test::Has));
        if let Some((until, test)) = singles.find_map(|test| Some((self.fails_alone(&test)?, test))) {
            return Obstacle { depth: crowded, further: vec![test], until };
        }

        let crew = || self.fleet.crew(&self.pass.queue, self.pass.own.as_deref());
        let (horizon, workers, until) =
            if crew().any(|key| self.fleet[key].never(key, demand, self.shape).is_none()) {
                (Horizon::Now, self.free.clone(), Lift::Pass)
            } else {
                (Horizon::Ever, crew().collect(), Lift::Join)
            };
        let (mut left, mut past_crowded) = (workers, Vec::new());
        for at in 0..=tests.len() {
            if at == crowded {
                past_crowded.clone_from(&left);
            }
            if let Some(test) = tests.get(at) {
                left.retain(|&key| self.passes(key, test, horizon));
                if left.is_empty() {
                    return Obstacle { depth: at + 1, further: Vec::new(), until };
                }
            }
        }
        let mut further = self.rule_out(past_crowded, horizon);
        further.retain(|test| !tests[..crowded].contains(test));
        Obstacle { depth: crowded, further, until }
    }

    /// The event to wait for, if this is a test that fails whatever the others are, and that has an event
    /// of its own.
    fn fails_alone(&self, test: &Test) -> Option<Lift> {
        match test {
            Test::Limit(name) => {
                self.limits.exhausted(std::slice::from_ref(name), self.now)?;
                Some(Lift::Limit(self.limits.awaited(name).clone()))
            }
            // A worker whose secrets are for all tenants could not name each one's event.
            Test::Has(Trait::SecretsFor(_)) => None,
            Test::Has(wanted) => {
                let mut free = self.fleet.all_free(&self.pass.queue, self.pass.own.as_deref());
                (!free.any(|key| self.fleet[key].has(wanted))).then(|| Lift::Trait(wanted.clone()))
            }
            _ => None,
        }
    }

    /// Tests of the task that none of these workers passes all of.
    fn rule_out(&self, mut left: Vec<WorkerKey>, horizon: Horizon) -> Vec<Test> {
        let demand = &self.profile.demand;
        // Traits come first even where they rule out nobody. A lane for other workers must not be passed
        // over with this one, or it would never get to have room kept on them.
        let mut tests = vec![Test::Suits(demand.traits.clone())];
        tests.extend(self.shape.not_on.map(Test::NotOn));
        tests.extend((!self.shape.shuns.is_empty()).then_some(Test::NotAmong(self.shape.shuns)));
        if horizon == Horizon::Now && self.shape.caution != Caution::None {
            tests.push(Test::Trusts(self.shape.caution));
        }
        for at in 0..tests.len() {
            left.retain(|&key| self.passes(key, &tests[at], horizon));
            if left.is_empty() {
                tests.truncate(at + 1);
                return tests;
            }
        }

        let test_of = |name: &Arc<str>, amount| match horizon {
            Horizon::Ever => Test::Owns(name.clone(), amount),
            Horizon::Now => Test::Spares(name.clone(), amount),
        };
        let having = |workers: &[WorkerKey], test: &Test| {
            workers.iter().filter(|&&key| self.passes(key, test, horizon)).count()
        };
        let mut scarcest_first: Vec<_> = demand.resources.iter().collect();
        scarcest_first.sort_by_cached_key(|(name, amount)| having(&left, &test_of(name, *amount)));
        for (name, amount) in scarcest_first {
            let enough = having(&left, &test_of(name, *amount));
            for threshold in thresholds(*amount) {
                if left.len() == enough {
                    break;
                }
                let test = test_of(name, threshold);
                left.retain(|&key| self.passes(key, &test, horizon));
                tests.push(test);
            }
        }
        assert!(left.is_empty(), "a task that cannot start fails some test on every worker");
        tests
    }

    fn passes(&self, key: WorkerKey, test: &Test, horizon: Horizon) -> bool {
        let worker: &Worker = &self.fleet[key];
        match test {
            Test::Limit(_) => true,
            Test::Has(wanted) => worker.has(wanted),
            Test::Suits(traits) => traits.iter().all(|wanted| worker.has(wanted)),
            Test::NotOn(other) => key != *other,
            Test::NotAmong(shunned) => !shunned.has(worker.id()),
            Test::Owns(name, amount) => worker.owns(name, *amount),
            Test::Trusts(_) | Test::Spares(..) if horizon == Horizon::Ever => true,
            Test::Trusts(caution) => worker.trusts(*caution),
            Test::Spares(name, amount) => worker.shortage(name, *amount, self.profile, self.shape).is_none(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thresholds_rise_to_the_amount_a_bit_at_a_time() {
        let of =
            |whole| thresholds(Amount::from_thousandths(whole)).map(Amount::thousandths).collect::<Vec<_>>();
        assert_eq!(of(0b1_0110), [0b1_0000, 0b1_0100, 0b1_0110]);
        assert_eq!((of(0), of(1), of(1 << 63)), (vec![0], vec![1], vec![1 << 63]));
    }
}
