//! Puts tasks together from their packs.

use std::collections::BTreeMap;
use std::sync::Arc;

use leasehold_model::{Json, TaskId, TaskSpec};
use leasehold_record::{AttemptRecord, Progress, TaskDetail, TaskRecord};

use crate::Result;
use crate::database::{Snapshot, damaged, values};
use crate::layout::pack::{Pack, Part, bit};
use crate::layout::task::{Head, decode_archive, decode_json, decode_progress};
use crate::layout::{PAGE_TASKS, from_json};

/// What the engine needs of a task.
pub(crate) const BRIEF: &[Part] = &[Part::Head, Part::Spec, Part::Progress];
/// What a list shows.
pub(crate) const LISTED: &[Part] = &[Part::Head, Part::Spec, Part::Progress, Part::Archive];

/// A set of tasks, as a mask for each page.
#[derive(Clone, Debug, Default)]
pub(crate) struct Wanted(pub BTreeMap<u64, u64>);

impl Wanted {
    pub fn seqs(seqs: impl IntoIterator<Item = u64>) -> Self {
        let mut masks = BTreeMap::new();
        seqs.into_iter().for_each(|seq| *masks.entry(seq / PAGE_TASKS).or_default() |= bit(seq));
        Self(masks)
    }

    pub fn pages(pages: impl IntoIterator<Item = u64>) -> Self {
        Self(pages.into_iter().map(|page| (page, u64::MAX)).collect())
    }

    pub fn mask(&self, page: u64) -> u64 {
        self.0.get(&page).copied().unwrap_or(0)
    }
}

/// A row of `packs`.
struct StoredPack {
    id: i64,
    part: usize,
    pack: Pack,
}

/// The packs that hold some parts of some tasks.
pub(crate) struct Packs<'a> {
    wanted: &'a Wanted,
    /// By page, and within a page oldest first.
    rows: Vec<StoredPack>,
}

/// The values of one task.
#[derive(Clone, Default)]
pub(crate) struct Values<'a> {
    pub seq: u64,
    latest: [Option<&'a [u8]>; Part::ALL.len()],
    archive: Vec<&'a [u8]>,
}

impl<'a> Packs<'a> {
    pub fn read(snapshot: &dyn Snapshot, wanted: &'a Wanted, parts: &[Part]) -> Result<Self> {
        const SQL: &str = "SELECT id, part, page, mask, data FROM packs
            WHERE page = ?1 AND (mask & ?2) <> 0 AND ((1 << CAST(part AS INTEGER)) & ?3) <> 0";
        let parts: u64 = parts.iter().map(|&part| 1 << part as u64).sum();
        let sets = wanted.0.iter().map(|(&page, mask)| values![page, mask.cast_signed(), parts]);
        let mut rows = Vec::new();
        for mut row in snapshot.query_each(SQL, sets)? {
            let (id, part) = (row.int()?, row.int()?);
            rows.push(StoredPack {
                id,
                part,
                pack: Pack { page: row.int()?, mask: row.bits()?, data: row.bytes()? },
            });
        }
        rows.sort_unstable_by_key(|row| (row.pack.page, row.id));
        Ok(Self { wanted, rows })
    }

    /// Calls `visit` with each wanted task that has any of the parts, in order.
    pub fn visit<'s>(&'s self, mut visit: impl FnMut(&Values<'s>) -> Result<()>) -> Result<()> {
        let mut tasks = vec![Values::default(); PAGE_TASKS as usize];
        for rows in self.rows.chunk_by(|a, b| a.pack.page == b.pack.page) {
            let wanted = self.wanted.mask(rows[0].pack.page);
            for row in rows {
                for value in row.pack.values() {
                    let (seq, value) = value?;
                    if bit(seq) & wanted != 0 {
                        let task = &mut tasks[(seq % PAGE_TASKS) as usize];
                        task.seq = seq;
                        task.latest[row.part] = Some(value);
                        if row.part == Part::Archive as usize {
                            task.archive.push(value);
                        }
                    }
                }
            }
            for task in tasks.iter_mut().filter(|task| task.latest.iter().any(Option::is_some)) {
                visit(&std::mem::take(task))?;
            }
        }
        Ok(())
    }
}

impl<'a> Values<'a> {
    pub fn get(&self, part: Part) -> Option<&'a [u8]> {
        self.latest[part as usize]
    }

    fn require(&self, part: Part) -> Result<&'a [u8]> {
        self.get(part).ok_or_else(|| damaged(format_args!("task {} lacks its {part:?}", self.seq)))
    }

    pub fn head(&self) -> Result<Option<Head>> {
        self.get(Part::Head).map(|bytes| Head::decode(self.seq, bytes)).transpose()
    }

    pub fn progress(&self) -> Result<Progress> {
        decode_progress(self.require(Part::Progress)?)
    }

    pub fn json(&self, part: Part) -> Result<Option<Json>> {
        decode_json(self.get(part).unwrap_or_default())
    }

    pub fn archived(&self) -> Result<Vec<AttemptRecord>> {
        let mut attempts = BTreeMap::new();
        for bytes in &self.archive {
            attempts.extend(decode_archive(bytes)?.into_iter().map(|attempt| (attempt.number, attempt)));
        }
        Ok(attempts.into_values().collect())
    }
}

/// Decodes records, sharing a spec among neighbours that have the same one.
#[derive(Default)]
pub(crate) struct Records<'a> {
    last: Option<(&'a [u8], Arc<TaskSpec>)>,
}

impl<'a> Records<'a> {
    pub fn decode(&mut self, head: Head, values: &Values<'a>) -> Result<TaskRecord> {
        let bytes = values.require(Part::Spec)?;
        let mut spec = match &self.last {
            Some((last, spec)) if *last == bytes => Arc::clone(spec),
            _ => Arc::clone(&self.last.insert((bytes, from_json(bytes)?)).1),
        };
        if let Some(input) = values.json(Part::Input)? {
            Arc::make_mut(&mut spec).input = Some(input);
        }
        let Head { id, mut origin, submitted_at } = head;
        origin.item = values.json(Part::Item)?;
        Ok(TaskRecord { id, spec, origin, submitted_at })
    }
}

/// The wanted tasks that `keep` accepts, in order. What is not among `parts` is left empty.
pub(crate) fn details(
    snapshot: &dyn Snapshot,
    wanted: &Wanted,
    parts: &[Part],
    keep: impl Fn(&Head, &Progress) -> bool,
) -> Result<Vec<TaskDetail>> {
    let packs = Packs::read(snapshot, wanted, parts)?;
    let (mut records, mut details) = (Records::default(), Vec::new());
    packs.visit(|values| {
        let Some(head) = values.head()? else { return Ok(()) };
        let progress = values.progress()?;
        if keep(&head, &progress) {
            let (archived, output) = (values.archived()?, values.json(Part::Output)?);
            details.push(TaskDetail { record: records.decode(head, values)?, progress, archived, output });
        }
        Ok(())
    })?;
    Ok(details)
}

pub(crate) fn task(snapshot: &dyn Snapshot, id: TaskId) -> Result<Option<TaskDetail>> {
    Ok(details(snapshot, &Wanted::seqs([id.seq()]), &Part::ALL, |head, _| head.id == id)?.pop())
}

pub(crate) fn records(snapshot: &dyn Snapshot, seqs: Vec<u64>) -> Result<Vec<TaskRecord>> {
    let wanted = Wanted::seqs(seqs);
    let packs = Packs::read(snapshot, &wanted, &[Part::Head, Part::Spec, Part::Input, Part::Item])?;
    let (mut decoder, mut records) = (Records::default(), Vec::new());
    packs.visit(|values| {
        records.extend(values.head()?.map(|head| decoder.decode(head, values)).transpose()?);
        Ok(())
    })?;
    Ok(records)
}
