//! Putting the trees of a task together.
//!
//! Whatever the trees say, the result has no entry beneath a file or a link. So nothing is ever written through a link.

use std::collections::{BTreeMap, HashSet};

use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use leasehold_model::tree::{Entry, Listing, check_size};
use leasehold_model::{Digest, Refusal, code};
use leasehold_wire::Files;

use super::{BLOBS_AT_ONCE, Supply, blocking};
use crate::Error;

/// An entry, and the need that has kept it.
type Placed = (Entry, usize);

#[derive(Default)]
struct Layer {
    entries: BTreeMap<String, Placed>,
    bytes: u64,
}

/// The entries of a task's folder, in order of path.
pub(crate) async fn merge(files: &Files, supply: &dyn Supply) -> Result<Vec<Entry>, Error> {
    let inherited = merge_inherited(files, supply).await?;
    let mut layer = Layer::default();
    let mut own = listings(Vec::from_iter(files.trees.iter().map(|&tree| (tree, 0))), supply);
    while let Some((entries, _)) = own.try_next().await? {
        entries.into_iter().try_for_each(|entry| layer.put((entry, 0)).map(drop))?;
    }
    blocking(move || {
        inherited.entries.into_values().try_for_each(|placed| layer.put(placed).map(drop))?;
        Ok(layer.entries.into_values().map(|(entry, _)| entry).collect())
    })
    .await
}

async fn merge_inherited(files: &Files, supply: &dyn Supply) -> Result<Layer, Error> {
    let conflict = |(old, one): &Placed, other: usize| {
        let (one, other) = (&files.inherited[*one].need, &files.inherited[other].need);
        let who =
            if one == other { format!("two tasks of {one:?}") } else { format!("{one:?} and {other:?}") };
        let message = format!(
            "{who} have kept {:?} with different contents or execute bits: give each a path of its own",
            old.shown()
        );
        Error::from(Refusal::new(code::FILES_CONFLICT, message))
    };
    let (mut seen, mut trees) = (HashSet::new(), Vec::new());
    for (need, inherited) in files.inherited.iter().enumerate() {
        trees.extend(inherited.trees.iter().filter(|&&tree| seen.insert(tree)).map(|&tree| (tree, need)));
    }
    let (mut layer, mut doubts) = (Layer::default(), Vec::new());
    let mut listings = listings(trees, supply);
    while let Some((entries, need)) = listings.try_next().await? {
        for entry in entries {
            let Some(old) = layer.put((entry.clone(), need))? else { continue };
            let shape = |entry: &Entry| {
                (entry.path.clone(), entry.size, entry.executable, entry.folder, entry.link.clone())
            };
            if shape(&old.0) != shape(&entry) {
                return Err(conflict(&old, need));
            }
            // Equal files differ in their blobs if they share those with different neighbours.
            if (&old.0.blobs, old.0.offset) != (&entry.blobs, entry.offset) {
                doubts.push((old, entry, need));
                check_size(doubts.len() as u64, 0)?;
            }
        }
    }
    drop(listings);
    let mut comparer = Comparer { supply, last: [None, None] };
    for (old, entry, need) in doubts {
        if !comparer.are_equal([&old.0, &entry]).await? {
            return Err(conflict(&old, need));
        }
    }
    Ok(layer)
}

/// The entries of these trees in order, each with the number that its tree came with.
fn listings(
    trees: Vec<(Digest, usize)>,
    supply: &dyn Supply,
) -> impl Stream<Item = Result<(Vec<Entry>, usize), Error>> + Send + Unpin {
    let read = move |digest: Digest, is_part: bool| async move {
        let bytes = supply.blob(digest).await?;
        Ok::<_, Error>(blocking(move || Listing::read(digest, &bytes, is_part)).await?)
    };
    let whole = move |(tree, number): (Digest, usize)| async move {
        let Listing { mut entries, parts } = read(tree, false).await?;
        let mut parts = stream::iter(parts).map(move |part| read(part, true)).buffered(BLOBS_AT_ONCE);
        while let Some(part) = parts.try_next().await? {
            entries.extend(part.entries);
            check_size(entries.len() as u64, 0)?;
        }
        Ok((entries, number))
    };
    stream::iter(trees).map(whole).buffered(BLOBS_AT_ONCE).boxed()
}

impl Layer {
    /// Adds an entry in place of all that is in its way, and gives one of those.
    fn put(&mut self, placed: Placed) -> Result<Option<Placed>, Error> {
        let (entry, _) = &placed;
        let above = entry.path.match_indices('/').map(|(end, _)| &entry.path[..end]);
        let is_no_folder = |path: &&str| self.entries.get(*path).is_some_and(|(entry, _)| !entry.folder);
        let mut in_the_way = Vec::from_iter(above.filter(is_no_folder).map(String::from));
        if !entry.folder {
            // `0` is the character after `/`.
            let beneath = self.entries.range(format!("{}/", entry.path)..format!("{}0", entry.path));
            in_the_way.extend(beneath.map(|(path, _)| path.clone()));
        }
        let mut removed = Vec::from_iter(in_the_way.iter().filter_map(|path| self.entries.remove(path)));
        self.bytes += entry.size;
        removed.extend(self.entries.insert(entry.path.clone(), placed));
        self.bytes -= removed.iter().map(|(entry, _)| entry.size).sum::<u64>();
        check_size(self.entries.len() as u64, self.bytes)?;
        Ok(removed.into_iter().next())
    }
}

/// Compares files of one size. It remembers a blob on each side, since neighbours share theirs.
struct Comparer<'a> {
    supply: &'a dyn Supply,
    last: [Option<(Digest, Vec<u8>)>; 2],
}

impl Comparer<'_> {
    async fn are_equal(&mut self, [one, other]: [&Entry; 2]) -> Result<bool, Error> {
        for (one, other) in Vec::from_iter(one.extents().zip(other.extents())) {
            if (one.blob, &one.range) == (other.blob, &other.range) {
                continue;
            }
            for (last, blob) in self.last.iter_mut().zip([one.blob, other.blob]) {
                if last.as_ref().is_none_or(|(digest, _)| *digest != blob) {
                    // A copy, since the bytes of a supply count against those that may be under way.
                    *last = Some((blob, self.supply.blob(blob).await?.to_vec()));
                }
            }
            let stretch =
                |side: usize, range| self.last[side].as_ref().and_then(|(_, bytes)| bytes.get(range));
            if stretch(0, one.range) != stretch(1, other.range) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
