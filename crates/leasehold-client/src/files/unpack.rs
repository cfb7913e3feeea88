//! Writing entries into a folder, which may have things in it already.
//!
//! Folders are made first and links last, and no link that is there is followed. A large file is written under another
//! name until it is whole, and a later try keeps each blob of it that has its hash.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use futures_util::{StreamExt, TryStreamExt, stream};
use leasehold_model::tree::{Entry, Extent};
use leasehold_model::{Digest, Refusal, code};
use rustix::fs::OFlags;

use super::{BLOBS_AT_ONCE, Supply, Tally, Writing, blocking, path_of, unwritable};
use crate::Error;

/// Writes entries that [`merge`](super::layers::merge) has given. `writing` is for the large files.
pub(crate) async fn write(
    folder: &Path,
    entries: Vec<Entry>,
    supply: &dyn Supply,
    writing: Writing,
    tally: &Tally,
) -> Result<(), Error> {
    let folder = folder.to_owned();
    let plan = Arc::new(blocking(move || Plan::prepare(folder, entries)).await?);
    tally.expect(plan.blobs.iter().map(Wanted::bytes).sum());
    let write_blob = |number: usize| {
        let plan = plan.clone();
        async move {
            let (bytes, written) =
                (supply.blob(plan.blobs[number].digest).await?, plan.blobs[number].bytes());
            blocking(move || plan.write(&plan.blobs[number], &bytes, writing)).await?;
            tally.advance(written);
            Ok::<_, Error>(())
        }
    };
    stream::iter(0..plan.blobs.len())
        .map(write_blob)
        .buffer_unordered(BLOBS_AT_ONCE)
        .try_collect::<()>()
        .await?;
    blocking(move || plan.finish()).await
}

struct Plan {
    folder: PathBuf,
    entries: Vec<Entry>,
    /// In the order in which the files need them.
    blobs: Vec<Wanted>,
    /// The large files that are being written under another name.
    partial: Vec<usize>,
    /// All files get one time, so that `make` finds none newer than another by the order of their arrival.
    time: SystemTime,
    /// The system lets one thread at a time write to a file through the page cache, and has the others spin.
    writing_large: Mutex<()>,
}

/// A blob, and where in which entries it goes.
struct Wanted {
    digest: Digest,
    extents: Vec<(usize, Extent)>,
}

impl Wanted {
    fn bytes(&self) -> u64 {
        self.extents.iter().map(|(_, extent)| extent.range.len() as u64).sum()
    }
}

fn is_large(entry: &Entry) -> bool {
    entry.blobs.len() > 1
}

fn options_for(entry: &Entry) -> OpenOptions {
    let mut options = File::options();
    options.custom_flags((OFlags::NOFOLLOW | OFlags::NONBLOCK).bits() as i32);
    options.mode(if entry.executable { 0o777 } else { 0o666 });
    options
}

/// Makes something at a path, in place of any file or link that is there.
fn replacing<T>(path: &Path, make: impl Fn() -> io::Result<T>) -> io::Result<T> {
    match make() {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => fs::remove_file(path).and_then(|()| make()),
        made => made,
    }
}

/// Whether a file has this stretch of a large entry already.
fn has(file: &File, extent: &Extent, buffer: &mut Vec<u8>) -> bool {
    buffer.resize(extent.range.len(), 0);
    file.read_exact_at(buffer, extent.position).is_ok() && Digest::of(buffer) == extent.blob
}

impl Plan {
    fn prepare(folder: PathBuf, entries: Vec<Entry>) -> Result<Self, Error> {
        fs::create_dir_all(&folder).map_err(|error| unwritable(&folder, &error))?;
        let mut plan = Self {
            folder,
            entries,
            blobs: Vec::new(),
            partial: Vec::new(),
            time: SystemTime::now(),
            writing_large: Mutex::default(),
        };
        plan.make_folders()?;
        let (mut blobs, mut partial, mut numbers) = (Vec::<Wanted>::new(), Vec::new(), HashMap::new());
        for (position, entry) in plan.entries.iter().enumerate().filter(|(_, entry)| entry.is_file()) {
            let lacking = match entry.blobs.len() {
                0 => plan.write_small(entry, &[]).map(|()| None),
                1 => Ok(Some(entry.extents().collect())),
                _ => plan.begin_large(entry),
            };
            let Some(lacking) = lacking.map_err(|error| unwritable(&plan.path(entry), &error))? else {
                continue;
            };
            partial.extend(is_large(entry).then_some(position));
            for extent in lacking {
                let number = *numbers.entry(extent.blob).or_insert_with(|| {
                    blobs.push(Wanted { digest: extent.blob, extents: Vec::new() });
                    blobs.len() - 1
                });
                blobs[number].extents.push((position, extent));
            }
        }
        (plan.blobs, plan.partial) = (blobs, partial);
        Ok(plan)
    }

    fn path(&self, entry: &Entry) -> PathBuf {
        self.folder.join(path_of(&entry.path))
    }

    fn partial_path(&self, entry: &Entry) -> PathBuf {
        let name = Digest::of_parts([entry.path.as_bytes(), &[entry.executable.into()]]).short();
        self.path(entry).with_file_name(format!(".leasehold-{name:016x}.part"))
    }

    fn make_folders(&self) -> Result<(), Error> {
        let mut made = HashSet::new();
        for entry in &self.entries {
            let above = entry.path.match_indices('/').map(|(end, _)| &entry.path[..end]);
            for name in above.chain(entry.folder.then_some(&*entry.path)).filter(|name| made.insert(*name)) {
                let path = self.folder.join(path_of(name));
                match fs::create_dir(&path) {
                    Ok(()) => {}
                    Err(_) if path.symlink_metadata().is_ok_and(|there| there.is_dir()) => {}
                    Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                        let cause =
                            "a file or a link has the name of this folder: move it, or use another folder";
                        return Err(Error::Disk(format!("cannot write {path:?}: {cause}")));
                    }
                    Err(error) => return Err(unwritable(&path, &error)),
                }
            }
        }
        Ok(())
    }

    /// Gives what a large file lacks, or nothing if it is in place already.
    fn begin_large(&self, entry: &Entry) -> io::Result<Option<Vec<Extent>>> {
        let mut buffer = Vec::new();
        let is_alike = |there: fs::Metadata| {
            there.is_file()
                && there.len() == entry.size
                && (there.permissions().mode() & 0o100 != 0) == entry.executable
        };
        if let Ok(file) = options_for(entry).read(true).open(self.path(entry))
            && file.metadata().is_ok_and(is_alike)
            && entry.extents().all(|extent| has(&file, &extent, &mut buffer))
        {
            return Ok(None);
        }
        let file = options_for(entry)
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .open(self.partial_path(entry))?;
        Ok(Some(entry.extents().filter(|extent| !has(&file, extent, &mut buffer)).collect()))
    }

    fn write_small(&self, entry: &Entry, content: &[u8]) -> io::Result<()> {
        let path = self.path(entry);
        let mut file = replacing(&path, || options_for(entry).write(true).create_new(true).open(&path))?;
        // A file that is cut short must not pass for whole.
        file.write_all(content).inspect_err(|_| drop(fs::remove_file(&path)))?;
        file.set_modified(self.time)
    }

    fn write_large(&self, entry: &Entry, content: &[u8], position: u64, writing: Writing) -> io::Result<()> {
        let path = self.partial_path(entry);
        if writing == Writing::Direct && leasehold_disk::write_within(&path, content, position).is_ok() {
            return Ok(());
        }
        let _alone = self.writing_large.lock();
        options_for(entry).write(true).open(path)?.write_all_at(content, position)
    }

    fn write(&self, wanted: &Wanted, bytes: &[u8], writing: Writing) -> Result<(), Error> {
        for (position, extent) in &wanted.extents {
            let entry = &self.entries[*position];
            let past_end = || Refusal::new(code::INVALID, format!("{:?} ends past its blob", entry.shown()));
            let content = bytes.get(extent.range.clone()).ok_or_else(past_end)?;
            let written = if is_large(entry) {
                self.write_large(entry, content, extent.position, writing)
            } else {
                self.write_small(entry, content)
            };
            written.map_err(|error| unwritable(&self.path(entry), &error))?;
        }
        Ok(())
    }

    fn finish(&self) -> Result<(), Error> {
        for entry in self.partial.iter().map(|&position| &self.entries[position]) {
            let (partial, path) = (self.partial_path(entry), self.path(entry));
            let finish = |file: File| file.set_len(entry.size).and_then(|()| file.set_modified(self.time));
            let finished = options_for(entry).write(true).open(&partial).and_then(finish);
            finished.and_then(|()| fs::rename(&partial, &path)).map_err(|error| unwritable(&path, &error))?;
        }
        for (entry, target) in self.entries.iter().filter_map(|entry| Some((entry, entry.link.as_ref()?))) {
            let path = self.path(entry);
            replacing(&path, || symlink(path_of(target), &path))
                .map_err(|error| unwritable(&path, &error))?;
        }
        Ok(())
    }
}
