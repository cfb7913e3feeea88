//! Finds the packs of some tasks, and fetches their bytes only when those are asked for.
//!
//! So a reader knows how large a value is before it pays for it, and never pays for one that has been replaced.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::Result;
use crate::database::{Row, Snapshot, Value, unreadable, values};
use crate::layout::PAGE_TASKS;
use crate::layout::pack::{LARGE_PACK_BYTES, PLAN_PAGE, Pack, Part, bit, seqs};

/// A pack of at most this size comes with the query that finds it, so a small task takes one round trip.
const INLINE_BYTES: usize = 768;
/// When a pack has to be fetched, about this much of the same part that lies ahead comes with it.
const AHEAD_BYTES: usize = 1 << 20;
/// The packs of earlier attempts that are fetched at first, and at most.
const HISTORY_ROWS: Range<usize> = 8..128;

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

    pub fn iter(&self) -> impl Iterator<Item = u64> {
        self.0.iter().flat_map(|(&page, &mask)| seqs(page, mask))
    }
}

/// A row that has been found.
struct Found {
    id: i64,
    part: Part,
    /// The wanted tasks for which it counts.
    current: u64,
    bytes: usize,
    /// Its data is empty until it has been fetched.
    pack: Pack,
    /// The page that its checksum covers.
    sealed_page: u64,
    /// Present once it has been fetched, and an error if it fails its checksum.
    ranges: Option<Result<Vec<Range<usize>>>>,
}

impl Found {
    const fn is_large(&self) -> bool {
        self.bytes > LARGE_PACK_BYTES
    }

    fn fill(&mut self, data: Vec<u8>) {
        self.pack.data = data;
        let checked = self.pack.unseal(self.sealed_page, self.part as u64);
        self.ranges = Some(checked.map(|()| self.pack.ranges().collect()));
    }

    fn empty(&mut self) {
        (self.pack.data, self.ranges) = (Vec::new(), None);
    }

    fn value(&self, seq: u64) -> Result<&[u8]> {
        let place = (self.pack.mask & (bit(seq) - 1)).count_ones() as usize;
        let ranges = self.ranges.as_ref().map(Result::as_ref).transpose();
        let ranges = ranges
            .map_err(|_| unreadable(format_args!("the pack of its {:?} fails its checksum", self.part)))?;
        let range = ranges.and_then(|ranges| ranges.get(place));
        let range =
            range.ok_or_else(|| unreadable(format_args!("the pack of its {:?} is cut short", self.part)))?;
        Ok(&self.pack.data[range.clone()])
    }
}

/// The packs that hold some parts of some tasks, or of some steps of plans.
pub(crate) struct Packs<'a> {
    snapshot: &'a dyn Snapshot,
    table: &'static str,
    /// By part and page, and within those newest first.
    rows: Vec<Found>,
    /// The wanted tasks that have any of the parts.
    pub present: Wanted,
    /// Whether tasks will be asked for from the newest to the oldest.
    pub backwards: bool,
    /// For each part, the one large pack that is in memory.
    large: [Option<usize>; Part::ALL.len()],
}

/// The query for the rows of one page, whose number in [`Packs`] is `?1`.
fn find_sql(table: &str, page: &str) -> String {
    format!(
        "SELECT ?1, id, part, mask, length(data), CASE WHEN length(data) <= {INLINE_BYTES} THEN data ELSE ?4 END
         FROM {table} WHERE {page} AND (mask & ?2) <> 0 AND ((1 << CAST(part AS INTEGER)) & ?3) <> 0"
    )
}

fn part_mask(parts: &[Part]) -> u64 {
    parts.iter().fold(0, |mask, &part| mask | 1 << part as u64)
}

impl<'a> Packs<'a> {
    pub fn of_tasks(snapshot: &'a dyn Snapshot, wanted: &Wanted, parts: &[Part]) -> Result<Self> {
        let parts = part_mask(parts);
        let sets = wanted.0.iter().map(|(&page, mask)| values![page, mask.cast_signed(), parts, Vec::new()]);
        Self::new(snapshot, "packs", wanted, snapshot.query_each(&find_sql("packs", "page = ?1"), sets)?)
    }

    /// The pages of `wanted` are positions in `pages`, which has the job, revision and page of each.
    pub fn of_plans(
        snapshot: &'a dyn Snapshot,
        pages: &[(u64, u32, u64)],
        wanted: &Wanted,
        parts: &[Part],
    ) -> Result<Self> {
        let parts = part_mask(parts);
        let sets = (0_u64..).zip(pages).map(|(at, &(job, revision, page))| {
            values![at, wanted.mask(at).cast_signed(), parts, Vec::new(), job, revision, page]
        });
        let sql = find_sql("plan_packs", "job = ?5 AND revision = ?6 AND page = ?7");
        Self::new(snapshot, "plan_packs", wanted, snapshot.query_each(&sql, sets)?)
    }

    fn new(
        snapshot: &'a dyn Snapshot,
        table: &'static str,
        wanted: &Wanted,
        found: Vec<Row>,
    ) -> Result<Self> {
        let mut rows = Vec::with_capacity(found.len());
        for mut row in found {
            let (page, id) = (row.int()?, row.int()?);
            // The tasks of a row with a damaged `part` turn out to lack one.
            let Some(&part) = Part::ALL.get(row.bits()? as usize) else { continue };
            let (mask, bytes) = (row.bits()?, row.int()?);
            rows.push(Found {
                id,
                part,
                current: 0,
                bytes,
                pack: Pack { page, mask, data: row.bytes()? },
                sealed_page: if table == "packs" { page } else { PLAN_PAGE },
                ranges: None,
            });
        }
        rows.sort_unstable_by_key(|row| (row.part, row.pack.page, std::cmp::Reverse(row.id)));
        let mut present = Wanted::default();
        for versions in rows.chunk_by_mut(|a, b| (a.part, a.pack.page) == (b.part, b.pack.page)) {
            let page = versions[0].pack.page;
            let (mut open, present) = (wanted.mask(page), present.0.entry(page).or_default());
            for row in versions {
                row.current = row.pack.mask & open;
                *present |= row.current;
                if row.part != Part::Archive {
                    open &= !row.current;
                }
            }
        }
        rows.retain(|row| row.current != 0);
        for row in rows.iter_mut().filter(|row| row.bytes <= INLINE_BYTES) {
            let data = std::mem::take(&mut row.pack.data);
            row.fill(data);
        }
        Ok(Self { snapshot, table, rows, present, backwards: false, large: Default::default() })
    }

    /// The positions in `rows` of one part of one page.
    fn page(&self, seq: u64, part: Part) -> Range<usize> {
        let key = (part, seq / PAGE_TASKS);
        let start = self.rows.partition_point(|row| (row.part, row.pack.page) < key);
        start..start + self.rows[start..].partition_point(|row| (row.part, row.pack.page) == key)
    }

    fn position(&self, seq: u64, part: Part) -> Option<usize> {
        self.page(seq, part).find(|&at| self.rows[at].current & bit(seq) != 0)
    }

    pub fn has(&self, seq: u64, part: Part) -> bool {
        self.position(seq, part).is_some()
    }

    /// The bytes of those values of a task that are large, found without fetching them.
    pub fn large_bytes(&self, seq: u64, parts: &[Part]) -> usize {
        let rows = parts.iter().filter_map(|&part| self.position(seq, part)).map(|at| &self.rows[at]);
        rows.filter(|row| row.is_large()).map(|row| row.bytes).sum()
    }

    /// A task's value of a part.
    pub fn value(&mut self, seq: u64, part: Part) -> Result<Option<&[u8]>> {
        let Some(at) = self.position(seq, part) else { return Ok(None) };
        if self.rows[at].ranges.is_none() {
            if self.rows[at].is_large() {
                if let Some(last) = self.large[part as usize].replace(at) {
                    self.rows[last].empty();
                }
                self.fetch(&[at])?;
            } else {
                self.fetch(&self.ahead(self.page(seq, part), part))?;
            }
        }
        self.rows[at].value(seq).map(Some)
    }

    /// A value that every task has.
    pub fn require(&mut self, seq: u64, part: Part) -> Result<&[u8]> {
        self.value(seq, part)?.ok_or_else(|| unreadable(format_args!("it lacks its {part:?}")))
    }

    /// The small packs that are still to be fetched of a page, and of those that come next.
    fn ahead(&self, page: Range<usize>, part: Part) -> Vec<usize> {
        let next =
            |nth: usize| if self.backwards { page.end.checked_sub(nth + 1) } else { Some(page.start + nth) };
        let (mut chosen, mut bytes) = (Vec::new(), 0);
        for at in (0..).map_while(next) {
            // The small packs of one page are less than the bound, so all those are chosen.
            let Some(row) = self.rows.get(at).filter(|row| row.part == part && bytes < AHEAD_BYTES) else {
                break;
            };
            if row.ranges.is_none() && !row.is_large() {
                chosen.push(at);
                bytes += row.bytes;
            }
        }
        chosen
    }

    fn fetch(&mut self, positions: &[usize]) -> Result<()> {
        let missing = positions.iter().filter(|&&at| self.rows[at].ranges.is_none());
        let sets: Vec<[Value; 2]> = missing.map(|&at| values![at as u64, self.rows[at].id]).collect();
        for mut row in
            self.snapshot.query_each(&format!("SELECT ?1, data FROM {} WHERE id = ?2", self.table), sets)?
        {
            self.rows[row.int::<usize>()?].fill(row.bytes()?);
        }
        Ok(())
    }

    /// Shows `visit` a task's values of [`Part::Archive`], newest first, until it says that it has enough.
    pub fn history(&mut self, seq: u64, mut visit: impl FnMut(&[u8]) -> Result<bool>) -> Result<()> {
        let page = self.page(seq, Part::Archive);
        let positions: Vec<usize> = page.filter(|&at| self.rows[at].current & bit(seq) != 0).collect();
        let (mut rest, mut at_once) = (positions.as_slice(), HISTORY_ROWS.start);
        while let Some(chosen) = rest.split_off(..at_once.min(rest.len())).filter(|chosen| !chosen.is_empty())
        {
            self.fetch(chosen)?;
            for &at in chosen {
                if visit(self.rows[at].value(seq)?)? {
                    return Ok(());
                }
                // The newest are kept for the neighbours that share them.
                if at_once > HISTORY_ROWS.start {
                    self.rows[at].empty();
                }
            }
            at_once = (2 * at_once).min(HISTORY_ROWS.end);
        }
        Ok(())
    }
}
