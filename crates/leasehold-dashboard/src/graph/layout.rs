//! Arranges a directed acyclic graph in columns, from left to right.
//!
//! An edge that skips columns runs through a lane in each, so that it never passes behind a box. All
//! the edges from one box share their lanes.

pub(super) const BOX_HEIGHT: f64 = 56.0;
const COLUMN_GAP: f64 = 44.0;
const ROW_GAP: f64 = 22.0;
const MARGIN: f64 = 28.0;
/// A graph with more boxes, lanes and edges than this cannot be read, and makes a heavy page.
const MOST_PARTS: usize = 2500;

pub(super) struct Layout {
    pub width: f64,
    pub height: f64,
    /// The top left corner of each box, and its width.
    pub boxes: Vec<(f64, f64, f64)>,
    /// The box that each edge comes from and goes to, and its SVG path.
    pub edges: Vec<(usize, usize, String)>,
}

/// A box, or a lane, which has no height.
struct Slot {
    column: usize,
    height: f64,
    /// The slots in the column before that lead here.
    sources: Vec<usize>,
    middle: f64,
}

/// `needs` has, for each box, the earlier boxes that lead to it. A box gets the most of the `widths` in its column.
pub(super) fn arrange(needs: &[Vec<usize>], widths: &[f64]) -> Option<Layout> {
    let edge_count: usize = needs.iter().map(Vec::len).sum();
    let mut slots = Vec::<Slot>::new();
    for needs in needs {
        let column = needs.iter().map(|&need| slots[need].column + 1).max().unwrap_or(0);
        slots.push(Slot { column, height: BOX_HEIGHT, sources: Vec::new(), middle: 0.0 });
    }
    // For each box: itself, and then its lane in each further column.
    let mut trails: Vec<Vec<usize>> = (0..needs.len()).map(|place| vec![place]).collect();
    for (to, needs) in needs.iter().enumerate() {
        for &from in needs {
            let (trail, steps) = (&mut trails[from], slots[to].column - slots[from].column);
            while trail.len() < steps {
                let (column, sources) = (slots[from].column + trail.len(), vec![trail[trail.len() - 1]]);
                trail.push(slots.len());
                slots.push(Slot { column, height: 0.0, sources, middle: 0.0 });
            }
            slots[to].sources.push(trail[steps - 1]);
        }
        if slots.len() + edge_count > MOST_PARTS {
            return None;
        }
    }

    let columns = slots.iter().map(|slot| slot.column + 1).max()?;
    (0..columns).for_each(|column| stack(&mut slots, column));
    let top = slots.iter().map(|slot| slot.middle - slot.height / 2.0).fold(f64::MAX, f64::min);
    slots.iter_mut().for_each(|slot| slot.middle = (slot.middle + MARGIN - top).round());

    // The left edge of each column, and of one more.
    let mut lefts = vec![MARGIN];
    for column in 0..columns {
        let members = slots.iter().zip(widths).filter(|(slot, _)| slot.column == column);
        lefts.push(lefts[column] + members.map(|(_, &width)| width).fold(0.0, f64::max) + COLUMN_GAP);
    }

    let edges = needs.iter().enumerate().flat_map(|(to, needs)| needs.iter().map(move |&from| (from, to)));
    let edge = |(from, to): (usize, usize)| {
        let trail = &trails[from][..slots[to].column - slots[from].column];
        (from, to, path(trail.iter().chain([&to]).map(|&slot| &slots[slot]).collect(), &lefts))
    };
    Some(Layout {
        width: lefts[columns] - COLUMN_GAP + MARGIN,
        height: slots.iter().map(|slot| slot.middle + slot.height / 2.0).fold(0.0, f64::max) + MARGIN,
        boxes: slots[..needs.len()]
            .iter()
            .map(|slot| (slot.middle - BOX_HEIGHT / 2.0, lefts[slot.column], lefts[slot.column + 1]))
            .map(|(top, left, next)| (left, top, next - COLUMN_GAP - left))
            .collect(),
        edges: edges.map(edge).collect(),
    })
}

/// Puts each slot of a column as near to level with its sources as its neighbours allow.
fn stack(slots: &mut [Slot], column: usize) {
    let wish = |slot: &Slot| {
        slot.sources.iter().map(|&source| slots[source].middle).sum::<f64>()
            / slot.sources.len().max(1) as f64
    };
    let members = slots.iter().enumerate().filter(|(_, slot)| slot.column == column);
    let mut members: Vec<(usize, f64)> = members.map(|(place, slot)| (place, wish(slot))).collect();
    members.sort_by(|one, other| one.1.total_cmp(&other.1));

    // Packed tight, each slot would have an offset. Neighbours that would overlap form a group, which
    // moves from there by the mean of what its members wish for.
    let (mut offsets, mut groups, mut bottom) = (Vec::new(), Vec::<(f64, usize)>::new(), 0.0);
    for &(place, wish) in &members {
        let offset = bottom + slots[place].height / 2.0;
        bottom += slots[place].height + ROW_GAP;
        offsets.push(offset);
        let (mut sum, mut size) = (wish - offset, 1);
        while let Some((more, others)) =
            groups.pop_if(|(more, others)| *more / *others as f64 > sum / size as f64)
        {
            (sum, size) = (sum + more, size + others);
        }
        groups.push((sum, size));
    }
    let shifts = groups.into_iter().flat_map(|(sum, size)| std::iter::repeat_n(sum / size as f64, size));
    for (((place, _), offset), shift) in members.into_iter().zip(offsets).zip(shifts) {
        slots[place].middle = offset + shift;
    }
}

fn path(slots: Vec<&Slot>, lefts: &[f64]) -> String {
    let mut path = format!("M{} {}", lefts[slots[0].column + 1] - COLUMN_GAP, slots[0].middle);
    for pair in slots.windows(2) {
        let (end, from, to) = (lefts[pair[1].column], pair[0].middle, pair[1].middle);
        if from != to {
            let bend = end - COLUMN_GAP / 2.0;
            path += &format!("H{}C{bend} {from} {bend} {to} {end} {to}", end - COLUMN_GAP);
        }
    }
    path + &format!("H{}", lefts[slots[slots.len() - 1].column])
}

#[cfg(test)]
mod tests {
    use rand::rngs::ChaCha8Rng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn boxes_lie_apart_within_the_drawing_and_after_their_needs() {
        for seed in 0..200 {
            let mut random = ChaCha8Rng::seed_from_u64(seed);
            let needs: Vec<Vec<usize>> = (0..=seed as usize % 25)
                .map(|place| (0..place).filter(|_| random.random_ratio(1, 6)).collect())
                .collect();
            let widths: Vec<f64> = needs.iter().map(|_| random.random_range(100..400).into()).collect();
            let Layout { width, height, boxes, edges } = arrange(&needs, &widths).unwrap();
            for (place, &(x, y, own_width)) in boxes.iter().enumerate() {
                assert!(own_width >= widths[place]);
                assert!(
                    x > 0.0 && y > 0.0 && x + own_width < width && y + BOX_HEIGHT < height,
                    "seed {seed}"
                );
                assert!(boxes[..place].iter().all(|other| other.0 != x || (other.1 - y).abs() > BOX_HEIGHT));
            }
            assert_eq!(edges.len(), needs.iter().map(Vec::len).sum::<usize>());
            assert!(edges.iter().all(|&(from, to, _)| boxes[from].0 + boxes[from].2 < boxes[to].0));
        }
    }

    #[test]
    fn a_thicket_is_not_drawn() {
        let needs: Vec<_> = (0..100).map(|place| (0..place).collect()).collect();
        assert!(arrange(&needs, &[168.0; 100]).is_none());
    }
}
