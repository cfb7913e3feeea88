//! What the needs of recently granted steps have come to. All tasks of a fan-out get the same.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use leasehold_engine::Need;
use leasehold_model::{Failure, Json};

const STEPS: usize = 256;
/// It holds the largest needs, and smaller ones beside them.
const BYTES: usize = 48 << 20;

/// What a task is given of its needs.
#[derive(Default)]
pub(crate) struct Passed {
    /// Their outputs, by name.
    pub outputs: Option<Json>,
    /// Their states, for a task that also runs after a failure.
    pub states: Option<Json>,
    /// For a cleanup's log, if outputs were left out.
    pub note: Option<String>,
}

impl Passed {
    pub(crate) fn weight(&self) -> usize {
        self.outputs.iter().chain(&self.states).map(|json| json.as_str().len()).sum()
    }
}

/// That, or why the task cannot run.
pub(crate) type Gathered = Result<Arc<Passed>, Failure>;

/// The engine shares one list of needs among a step's grants, so the list's address is the key. Oldest first.
#[derive(Default)]
pub(crate) struct NeedsCache(Mutex<VecDeque<(Weak<[Need]>, Gathered)>>);

impl NeedsCache {
    /// Without the entries of steps that the engine has done with.
    fn entries(&self) -> MutexGuard<'_, VecDeque<(Weak<[Need]>, Gathered)>> {
        let mut entries = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        entries.retain(|(needs, _)| needs.strong_count() > 0);
        entries
    }

    pub(crate) fn get(&self, needs: &Arc<[Need]>) -> Option<Gathered> {
        let is_same = |known: &Weak<[Need]>| std::ptr::addr_eq(known.as_ptr(), Arc::as_ptr(needs));
        self.entries().iter().find(|(known, _)| is_same(known)).map(|(_, gathered)| gathered.clone())
    }

    pub(crate) fn insert(&self, needs: &Arc<[Need]>, gathered: Gathered) {
        let weight = |gathered: &Gathered| gathered.as_ref().map_or(0, |passed| passed.weight());
        let mut entries = self.entries();
        entries.push_back((Arc::downgrade(needs), gathered));
        let mut bytes: usize = entries.iter().map(|(_, gathered)| weight(gathered)).sum();
        while (entries.len() > STEPS || bytes > BYTES)
            && let Some((_, oldest)) = entries.pop_front()
        {
            bytes -= weight(&oldest);
        }
    }
}
