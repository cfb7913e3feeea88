//! Finding what paths and globs name in a folder. No link is followed, and no file is opened.

use std::fs::{self, DirEntry, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use globset::{GlobBuilder, GlobMatcher};
use leasehold_model::check_pattern;
use leasehold_model::mistake::{Mistake, Within, quote};
use leasehold_model::tree::{Entry, check_size, path_text};

use super::ignoring::{IGNORE_FILE, Rules};
use super::pending::Pending;

/// A repository's history, and the store of `leasehold run` with its token.
const NEVER_SENT: [&str; 2] = [".git", ".leasehold"];
const GLOB_MARKS: [char; 5] = ['*', '?', '[', '{', '\\'];
/// A chain of links that is longer than this is taken for a circle.
const MOST_LINKS: usize = 40;

type Checked = Result<(), Mistake>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// A task's `files`. What git ignores is left out, and each pattern must match.
    Send,
    /// A checkpoint. Each pattern must match.
    Save,
    /// The `keep` of a success. A glob may match nothing.
    Keep,
    /// The `keep` of a failure. It takes whatever it can.
    Salvage,
}

/// An entry whose content has yet to be read.
pub(crate) struct Found {
    pub entry: Entry,
    /// Its inode, and the times of its last write and change in nanoseconds.
    pub stamp: [u64; 3],
    pub has_other_names: bool,
    /// Where it is, if it has been moved since.
    pub moved_to: Option<PathBuf>,
}

/// What the patterns name, in order of path. A mistake is within the position that comes with its pattern.
pub(crate) fn select<'a>(
    base: &Path,
    patterns: impl IntoIterator<Item = (usize, &'a str)>,
    purpose: Purpose,
) -> Result<Vec<Found>, Mistake> {
    let base = base.canonicalize().map_err(|error| unreadable(base, &error))?;
    let mut selection = Selection { base, purpose, found: Vec::new() };
    let mut tidy_count = 0;
    for (position, pattern) in patterns {
        let added = check_pattern(pattern).and_then(|()| selection.add_pattern(pattern));
        selection.tolerate(added).within(position)?;
        // Patterns may overlap, and must not take memory for that.
        if selection.found.len() > 2 * tidy_count {
            tidy_count = selection.tidy().within(position)?;
        }
    }
    selection.tidy()?;
    Ok(selection.found)
}

fn unreadable(path: &Path, error: &io::Error) -> Mistake {
    Mistake::invalid(format!("cannot read {path:?}: {error}"))
}

fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::InvalidFilename)
}

struct Selection {
    base: PathBuf,
    purpose: Purpose,
    found: Vec<Found>,
}

struct Glob {
    matcher: GlobMatcher,
    only_folders: bool,
    /// How many names a path that it matches can have.
    depth: usize,
}

/// A folder that is still to be looked into.
struct Unread {
    path: PathBuf,
    rules: Option<Rules>,
    /// Whether all that is in it is wanted.
    is_taken: bool,
}

impl Selection {
    fn tidy(&mut self) -> Result<usize, Mistake> {
        self.found.sort_unstable_by(|one, other| one.entry.path.cmp(&other.entry.path));
        self.found.dedup_by(|one, other| one.entry.path == other.entry.path);
        let bytes = self.found.iter().map(|found| found.entry.size).sum();
        check_size(self.found.len() as u64, bytes).map_err(|refusal| Mistake::too_large(refusal.message))?;
        Ok(self.found.len())
    }

    fn tolerate(&self, outcome: Checked) -> Checked {
        if self.purpose == Purpose::Salvage { Ok(()) } else { outcome }
    }

    /// A name that exists is taken as it is written, even if it looks like a glob.
    fn add_pattern(&mut self, pattern: &str) -> Checked {
        let names = Vec::from_iter(pattern.split('/').filter(|name| !matches!(*name, "" | ".")));
        if self.add_named(&PathBuf::from_iter(&names), MOST_LINKS)? {
            return Ok(());
        }
        let place = if self.purpose == Purpose::Keep {
            "the task's folder, which LEASEHOLD_FILES names".into()
        } else {
            format!("{:?}", self.base)
        };
        let Some(plain_names) = names.iter().position(|name| name.contains(GLOB_MARKS)) else {
            return Err(Mistake::invalid(format!("there is no {} in {place}", quote(pattern))));
        };
        let glob = GlobBuilder::new(&names.join("/")).literal_separator(true).build();
        let glob = Glob {
            matcher: glob.map_err(|error| Mistake::invalid(error.to_string()))?.compile_matcher(),
            only_folders: pattern.ends_with('/'),
            depth: if pattern.contains("**") { usize::MAX } else { names.len() },
        };
        let (start, before) = (PathBuf::from_iter(&names[..plain_names]), self.found.len());
        if self.look_at(&start)?.is_some_and(|found| !found.is_file()) {
            self.refuse_links_on(&start)?;
            self.walk(
                Unread { rules: self.rules_above(&start), path: start.clone(), is_taken: false },
                Some(&glob),
            )?;
            // A glob such as `*.log`, all of whose matches are ignored, can only have been meant for those.
            if self.found.len() == before && self.purpose == Purpose::Send {
                self.walk(Unread { rules: None, path: start, is_taken: false }, Some(&glob))?;
            }
        }
        if self.found.len() == before && matches!(self.purpose, Purpose::Send | Purpose::Save) {
            return Err(Mistake::invalid(format!("{} matches nothing in {place}", quote(pattern))));
        }
        Ok(())
    }

    fn look_at(&self, path: &Path) -> Result<Option<Metadata>, Mistake> {
        match fs::symlink_metadata(self.base.join(path)) {
            Err(error) if is_absent(&error) => Ok(None),
            looked => looked.map(Some).map_err(|error| unreadable(path, &error)),
        }
    }

    fn refuse_links_on(&self, folder: &Path) -> Checked {
        match folder.ancestors().find(|above| *above != Path::new("") && self.base.join(above).is_symlink()) {
            Some(link) => Err(Mistake::invalid(format!(
                "it passes through the link {link:?}, and links are not followed: name the link, or the real path"
            ))),
            None => Ok(()),
        }
    }

    fn rules_above(&self, folder: &Path) -> Option<Rules> {
        (self.purpose == Purpose::Send).then(|| Rules::above(&self.base.join(folder), &self.base))
    }

    /// Says whether there is such a path. A link that is named brings what it points to.
    fn add_named(&mut self, path: &Path, links_left: usize) -> Result<bool, Mistake> {
        let Some(metadata) = self.look_at(path)? else { return Ok(false) };
        self.refuse_links_on(path.parent().unwrap_or(path))?;
        let before = self.found.len();
        if metadata.is_dir() {
            self.walk(Unread { rules: self.rules_above(path), path: path.into(), is_taken: true }, None)?;
            // With `dist/*` in a .gitignore, the folder `dist` can only have been named for what is ignored.
            if self.found.len() == before && self.purpose == Purpose::Send && path != Path::new("") {
                self.walk(Unread { rules: None, path: path.into(), is_taken: true }, None)?;
            }
        }
        if self.found.len() == before && !self.add(path, &metadata)? && !metadata.is_dir() {
            return Err(Mistake::invalid(format!("{path:?} is not a file, a folder or a link")));
        }
        if metadata.is_symlink() && links_left > 0 {
            let mut target = path.with_file_name("");
            for step in self.read_link(path)?.components() {
                match step {
                    Component::ParentDir => _ = target.pop(),
                    Component::Normal(name) => target.push(name),
                    _ => {}
                }
            }
            self.add_named(&PathBuf::from_iter(target.components()), links_left - 1)?;
        }
        Ok(true)
    }

    fn read_link(&self, path: &Path) -> Result<PathBuf, Mistake> {
        fs::read_link(self.base.join(path)).map_err(|error| unreadable(path, &error))
    }

    fn walk(&mut self, start: Unread, glob: Option<&Glob>) -> Checked {
        let (mut unread, before) = (vec![start], self.found.len());
        let mut pending = Pending::default();
        while let Some(folder) = unread.pop() {
            let read = self.read_folder(folder, glob, &mut unread).map(|files| pending.add(files));
            self.tolerate(read)?;
            if pending.is_full() || unread.is_empty() {
                self.add_pending(std::mem::take(&mut pending))?;
            }
            check_size((self.found.len() - before) as u64, 0)
                .map_err(|refusal| Mistake::too_large(refusal.message))?;
        }
        Ok(())
    }

    fn add_pending(&mut self, pending: Pending) -> Checked {
        for (path, looked) in pending.look() {
            let added = match looked {
                Ok(metadata) => self.add(&path, &metadata).map(drop),
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
                Err(error) => Err(unreadable(&path, &error)),
            };
            self.tolerate(added)?;
        }
        Ok(())
    }

    /// Adds the folders in it to `unread`, and gives whatever else is wanted of it.
    fn read_folder(
        &mut self,
        folder: Unread,
        glob: Option<&Glob>,
        unread: &mut Vec<Unread>,
    ) -> Result<Vec<(PathBuf, DirEntry)>, Mistake> {
        let mut files = Vec::new();
        let whole_path = self.base.join(&folder.path);
        let children: Vec<DirEntry> = match fs::read_dir(&whole_path).and_then(Iterator::collect) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(files),
            read => read.map_err(|error| unreadable(&folder.path, &error))?,
        };
        if children.is_empty()
            && folder.is_taken
            && let Some(found) = self.look_at(&folder.path)?
        {
            self.add(&folder.path, &found)?;
        }
        let has_rules = || children.iter().any(|child| child.file_name() == IGNORE_FILE);
        let rules =
            folder.rules.map(|rules| if has_rules() { rules.with_those_of(&whole_path) } else { rules });
        let may_descend = glob.is_some_and(|glob| folder.path.components().count() + 1 < glob.depth);
        for child in children {
            let (name, is_folder) = (child.file_name(), child.file_type().is_ok_and(|sort| sort.is_dir()));
            if (self.purpose == Purpose::Send && NEVER_SENT.iter().any(|never| name == *never))
                || rules
                    .as_ref()
                    .is_some_and(|rules| !rules.is_empty() && rules.ignore(&child.path(), is_folder))
            {
                continue;
            }
            let path = folder.path.join(name);
            let matches = |glob: &Glob| (is_folder || !glob.only_folders) && glob.matcher.is_match(&path);
            let is_taken = folder.is_taken || glob.is_some_and(matches);
            if is_folder && (is_taken || may_descend) {
                unread.push(Unread { path, rules: rules.clone(), is_taken });
            } else if is_taken {
                files.push((path, child));
            }
        }
        Ok(files)
    }

    /// Says whether it has got an entry. The folder itself, a socket, a pipe and a device get none.
    fn add(&mut self, path: &Path, metadata: &Metadata) -> Result<bool, Mistake> {
        let mut entry = Entry::default();
        entry.path = path_text(path.as_os_str().as_bytes());
        if metadata.is_file() {
            (entry.size, entry.executable) = (metadata.len(), metadata.mode() & 0o100 != 0);
        } else if metadata.is_symlink() {
            entry.link = Some(path_text(self.read_link(path)?.as_os_str().as_bytes()));
        } else if metadata.is_dir() && !entry.path.is_empty() {
            entry.folder = true;
        } else {
            return Ok(false);
        }
        entry.check_without_blobs().map_err(|refusal| Mistake::invalid(refusal.message))?;
        let nanoseconds =
            |seconds: i64, rest: i64| seconds.wrapping_mul(1_000_000_000).wrapping_add(rest) as u64;
        let written = nanoseconds(metadata.mtime(), metadata.mtime_nsec());
        let stamp = [metadata.ino(), written, nanoseconds(metadata.ctime(), metadata.ctime_nsec())];
        self.found.push(Found { entry, stamp, has_other_names: metadata.nlink() > 1, moved_to: None });
        Ok(true)
    }
}
