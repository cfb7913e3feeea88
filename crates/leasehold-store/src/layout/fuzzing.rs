//! The fuzz target for packs and for what they hold.

use super::old_plan::OldPlan;
use super::pack::{Pack, Part, bit};
use super::spec::{self, SpecPart};
use super::{outline, task};
use crate::Result;

/// In the place of a part, these stand for a row of `outlines` and one of `plans`.
const OUTLINE: u8 = 10;
const OLD_PLAN: u8 = 11;

/// The input is a part, a mask and a pack's data. Says whether every value in it could be read.
///
/// Data without a seal is taken as schema 1 wrote it, so a fuzzer need not find checksums.
pub fn fuzz_pack(input: &[u8]) -> bool {
    match input {
        [OUTLINE, row @ ..] => round_trip(row, outline::decode, |it, out| *out = outline::encode(it)).is_ok(),
        [OLD_PLAN, row @ ..] => OldPlan::decode(row).and_then(|plan| plan.outline()).is_ok(),
        [part, rest @ ..] => match (Part::ALL.get(usize::from(*part)), rest.split_first_chunk()) {
            (Some(&part), Some((mask, data))) => {
                read_pack(part, Pack { page: 0, mask: u64::from_le_bytes(*mask), data: data.into() })
            }
            _ => false,
        },
        [] => false,
    }
}

fn read_pack(part: Part, mut pack: Pack) -> bool {
    if pack.unseal(0, part as u64).is_err() {
        return false;
    }
    let values: Vec<_> = pack.values().collect();
    let gone = pack.mask & 0x5555_5555_5555_5555;
    let others = values.iter().copied().filter(|(seq, _)| bit(*seq) & gone == 0);
    assert!(pack.without(gone).values().eq(others), "taking tasks out of a pack has changed another");

    let is_whole = values.len() == pack.mask.count_ones() as usize;
    is_whole && values.iter().all(|&(seq, value)| read_value(part, seq, value).is_ok())
}

fn read_value(part: Part, seq: u64, value: &[u8]) -> Result<()> {
    match part {
        Part::Head => round_trip(value, |bytes| task::decode_head(seq, bytes), task::encode_head),
        Part::Progress => round_trip(value, task::decode_progress, task::encode_progress),
        Part::Archive => round_trip(value, task::decode_archive, |it, out| task::encode_archive(it, out)),
        Part::Input | Part::Item | Part::Output | Part::JobMeta => task::decode_json(value).map(drop),
        Part::Content | Part::Env => spec::decode(value).map(drop),
        Part::Spec => match SpecPart::of(value)? {
            SpecPart::Whole(json) | SpecPart::Brief(json) => spec::decode(json).map(|it| _ = it.weight()),
            SpecPart::InPlan(_) => Ok(()),
        },
    }
}

/// What could be read can be written again, and that changes no more on a second trip.
fn round_trip<T>(
    bytes: &[u8],
    decode: impl Fn(&[u8]) -> Result<T>,
    encode: impl Fn(&T, &mut Vec<u8>),
) -> Result<()> {
    let (mut first, mut second) = (Vec::new(), Vec::new());
    encode(&decode(bytes)?, &mut first);
    encode(&decode(&first).expect("what was written is read"), &mut second);
    assert_eq!(first, second);
    Ok(())
}
