//! The content of recently submitted tasks, so that granting one needs no read of the store.

use leasehold_model::SeqMap;
use leasehold_record::{Batch, TaskRecord};

/// The cache is two generations of this size. When the younger is full the older is dropped, so tasks
/// that wait for long cannot keep newer ones out.
const GENERATION_BYTES: usize = 12 << 20;

#[derive(Default)]
pub(super) struct Recent {
    /// Each record has its weight beside it.
    young: SeqMap<u64, (TaskRecord, usize)>,
    young_bytes: usize,
    old: SeqMap<u64, (TaskRecord, usize)>,
}

fn weight(record: &TaskRecord) -> usize {
    size_of::<TaskRecord>()
        + record.spec.weight()
        + record.origin.item.as_ref().map_or(0, |item| item.as_str().len())
}

impl Recent {
    pub(super) fn note(&mut self, batch: &Batch) {
        for write in &batch.tasks {
            match &write.created {
                Some(record) if !write.progress.state.is_final() => self.insert(record.clone()),
                _ if write.revised.is_some() => _ = self.take(write.id.seq()),
                _ => {}
            }
        }
    }

    fn insert(&mut self, record: TaskRecord) {
        if self.young_bytes >= GENERATION_BYTES {
            std::mem::swap(&mut self.young, &mut self.old);
            self.young.clear();
            self.young_bytes = 0;
        }
        let weight = weight(&record);
        self.young_bytes += weight;
        self.young.insert(record.id.seq(), (record, weight));
    }

    pub(super) fn take(&mut self, seq: u64) -> Option<TaskRecord> {
        let young = self.young.remove(&seq).inspect(|(_, weight)| self.young_bytes -= weight);
        young.or_else(|| self.old.remove(&seq)).map(|(record, _)| record)
    }
}
