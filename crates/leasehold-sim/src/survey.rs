//! Many seeds, side by side.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::Mutex;
use std::time::Duration;

use crate::{Marks, Violation, simulate};

/// What came of a range of seeds.
#[derive(Debug, Default)]
pub struct Survey {
    /// How many were simulated.
    pub seeds: u64,
    /// The seeds that failed.
    pub violations: BTreeMap<u64, Violation>,
    /// The rare events that they reached between them.
    pub marks: Marks,
    /// How much time they simulated.
    pub elapsed: Duration,
}

/// Simulates the seeds in order, and starts no more once `most_failures` have failed.
pub fn survey(seeds: Range<u64>, threads: NonZeroUsize, most_failures: usize) -> Survey {
    const UNPOISONED: &str = "a simulation's panic is caught";
    let shared = Mutex::new((seeds, Survey::default()));
    let next = || {
        let (seeds, survey) = &mut *shared.lock().expect(UNPOISONED);
        seeds.next().filter(|_| survey.violations.len() < most_failures)
    };
    let work = || {
        while let Some(seed) = next() {
            let outcome = simulate(seed, false);
            let (_, survey) = &mut *shared.lock().expect(UNPOISONED);
            survey.seeds += 1;
            survey.violations.extend(outcome.violation.map(|violation| (seed, violation)));
            survey.marks.add(&outcome.marks);
            survey.elapsed += outcome.elapsed;
        }
    };
    std::thread::scope(|scope| (0..threads.get()).for_each(|_| drop(scope.spawn(work))));
    shared.into_inner().expect(UNPOISONED).1
}
