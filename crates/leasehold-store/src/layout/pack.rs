//! A pack is one row that holds one part of up to 64 neighbouring tasks.
//!
//! A database spends far more on a row than on its bytes, so a commit writes few, wide rows.

use std::ops::Range;

use super::seal::{SEAL_BYTES, Seal};
use super::{PAGE_TASKS, varint};
use crate::Result;

/// A pack takes no further value that would bring it past this. A larger value has a row to itself,
/// and so is never read for the sake of a neighbour.
const PACK_BYTES: usize = 7500;
/// A pack that is longer than this holds one value, for all its tasks. The rest is for lengths, repeats
/// and the seal.
pub(crate) const LARGE_PACK_BYTES: usize = PACK_BYTES + 100;

/// The parts of a task, or of a step of a plan. A later value of a part replaces an earlier one, except where noted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Part {
    /// Its salt, its time of submission and what made it. A task exists as long as it has this.
    Head = 0,
    /// Its spec without the input, or where that is: see [`SpecPart`](super::spec::SpecPart).
    Spec = 1,
    /// Its progress.
    Progress = 2,
    /// Attempts that have left its progress. These values add up.
    Archive = 3,
    /// Its input, as JSON, or no bytes for none.
    Input = 4,
    /// Its item, as JSON.
    Item = 5,
    /// Its output, as JSON.
    Output = 6,
    /// The command, folder and `meta` of a large spec.
    Content = 7,
    /// The variables of a large spec.
    Env = 8,
    /// Beside a plan's defaults: the job's own `meta`, if that is large.
    JobMeta = 9,
}

impl Part {
    pub const ALL: [Self; 10] = [
        Self::Head,
        Self::Spec,
        Self::Progress,
        Self::Archive,
        Self::Input,
        Self::Item,
        Self::Output,
        Self::Content,
        Self::Env,
        Self::JobMeta,
    ];
}

/// The bit of a task in the masks of its page.
pub(crate) const fn bit(seq: u64) -> u64 {
    1 << (seq % PAGE_TASKS)
}

/// The tasks that a mask stands for, in order.
pub(crate) fn seqs(page: u64, mut mask: u64) -> impl Iterator<Item = u64> {
    std::iter::from_fn(move || {
        let place = (mask != 0).then(|| mask.trailing_zeros())?;
        mask &= mask - 1;
        Some(page.wrapping_mul(PAGE_TASKS) + u64::from(place))
    })
}

/// For each task of `mask`, in order: 0 if its value is the one before, else its length plus 1 and
/// then the value. The tasks of a batch mostly have the same spec, so it is stored once.
#[derive(Debug)]
pub(crate) struct Pack {
    pub page: u64,
    pub mask: u64,
    pub data: Vec<u8>,
}

/// What a checksum has for the page of a plan's pack, whose readers number the pages in their own way.
pub(crate) const PLAN_PAGE: u64 = u64::MAX;

/// Tasks leave a large pack by a change of its mask alone, so there the checksum cannot cover that.
fn seal(page: u64, part: u64, mask: u64, stored_bytes: usize) -> Seal {
    Seal::default().number(page).number(part).number(if stored_bytes > LARGE_PACK_BYTES { 0 } else { mask })
}

impl Pack {
    /// Its data as it is stored.
    pub fn sealed(&self, page: u64, part: u64) -> Vec<u8> {
        seal(page, part, self.mask, SEAL_BYTES + self.data.len()).close(&self.data)
    }

    /// Checks the data as it was stored, and takes the seal off.
    pub fn unseal(&mut self, page: u64, part: u64) -> Result<()> {
        let content = seal(page, part, self.mask, self.data.len()).open(&self.data)?.len();
        self.data.drain(..self.data.len() - content);
        Ok(())
    }

    /// Where each task's value is in `data`, as far as that can be read.
    pub fn ranges(&self) -> impl Iterator<Item = Range<usize>> {
        let (mut rest, mut range) = (self.data.as_slice(), None);
        (0..self.mask.count_ones()).map_while(move |_| {
            if let Some(len) = varint::take(&mut rest).ok()?.checked_sub(1) {
                let len = varint::take_slice(&mut rest, len).ok()?.len();
                let end = self.data.len() - rest.len();
                range = Some(end - len..end);
            }
            range.clone()
        })
    }

    pub(super) fn values(&self) -> impl Iterator<Item = (u64, &[u8])> {
        seqs(self.page, self.mask).zip(self.ranges().map(|range| &self.data[range]))
    }

    /// The pack without the tasks of `mask`. A value that could not be read still cannot.
    pub fn without(&self, mask: u64) -> Self {
        let mut packer = Packer::default();
        for (seq, value) in self.values().filter(|(seq, _)| bit(*seq) & mask == 0) {
            packer.push_within(seq, value, usize::MAX);
        }
        let data = packer.packs.pop().map(|pack| pack.data).unwrap_or_default();
        Self { page: self.page, mask: self.mask & !mask, data }
    }
}

/// Gathers the values of one part into packs.
#[derive(Default)]
struct Packer {
    packs: Vec<Pack>,
    /// Where the last value is in the last pack.
    last: Range<usize>,
}

impl Packer {
    fn push(&mut self, seq: u64, value: &[u8]) {
        self.push_within(seq, value, PACK_BYTES);
    }

    fn push_within(&mut self, seq: u64, value: &[u8], most_bytes: usize) {
        let page = seq / PAGE_TASKS;
        let open = self.packs.last_mut().filter(|pack| pack.page == page && pack.mask < bit(seq));
        let pack = match open {
            Some(pack) if pack.data[self.last.clone()] == *value => {
                pack.mask |= bit(seq);
                pack.data.push(0);
                return;
            }
            Some(pack) if pack.data.len() + value.len() <= most_bytes => pack,
            _ => {
                self.packs.push(Pack { page, mask: 0, data: Vec::new() });
                self.packs.last_mut().expect("one was just pushed")
            }
        };
        pack.mask |= bit(seq);
        varint::put(value.len() as u64 + 1, &mut pack.data);
        self.last = pack.data.len()..pack.data.len() + value.len();
        pack.data.extend_from_slice(value);
    }
}

/// Gathers the values of every part.
#[derive(Default)]
pub(crate) struct Packers {
    shared: [Packer; Part::ALL.len()],
    alone: Vec<(Part, Pack)>,
}

impl Packers {
    pub fn push(&mut self, part: Part, seq: u64, value: &[u8]) {
        self.shared[part as usize].push(seq, value);
    }

    /// Gives the value a pack that holds no other task.
    pub fn push_alone(&mut self, part: Part, seq: u64, value: &[u8]) {
        let mut alone = Packer::default();
        alone.push(seq, value);
        self.alone.extend(alone.packs.into_iter().map(|pack| (part, pack)));
    }

    pub fn finish(self) -> impl Iterator<Item = (Part, Pack)> {
        let of_part = |(part, packer): (Part, Packer)| packer.packs.into_iter().map(move |pack| (part, pack));
        Part::ALL.into_iter().zip(self.shared).flat_map(of_part).chain(self.alone)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unpack(packs: &[Pack]) -> Vec<(u64, &[u8])> {
        packs.iter().flat_map(Pack::values).collect()
    }

    #[test]
    fn a_pack_ends_with_its_page_and_before_a_large_value() {
        let large = vec![7; PACK_BYTES];
        let values: [(u64, &[u8]); 7] =
            [(1, b"a"), (2, b"a"), (3, b""), (4, &large), (5, &large), (63, b"b"), (64, b"b")];
        let mut packer = Packer::default();
        values.iter().for_each(|(seq, value)| packer.push(*seq, value));
        let masks: Vec<_> = packer.packs.iter().map(|pack| (pack.page, pack.mask)).collect();
        assert_eq!(masks, [(0, 0b1110), (0, 0b11_0000), (0, 1 << 63), (1, 1)]);
        assert_eq!(unpack(&packer.packs), values);
    }

    #[test]
    fn a_repeat_outlives_the_value_that_it_repeats() {
        let pack = Pack { page: 0, mask: 0b111, data: vec![2, b'a', 0, 2, b'b'] };
        let rest = [pack.without(0b001)];
        assert_eq!(unpack(&rest), [(1, b"a".as_slice()), (2, b"b")]);
    }

    #[test]
    fn a_pack_that_is_cut_short_keeps_its_first_values_and_all_its_tasks() {
        let rest = [Pack { page: 0, mask: 0b111, data: vec![2, b'a', 2, b'b', 9, 1] }.without(0b001)];
        assert_eq!((unpack(&rest), rest[0].mask), (vec![(1, b"b".as_slice())], 0b110));
    }
}
