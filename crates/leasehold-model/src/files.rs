//! What a task says about its files and its cache, and what it has kept.

use std::fmt;

use serde::de::{self, MapAccess, Visitor};
use serde::ser::SerializeMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::check::{self, Checked};
use crate::limits::{FILE_PATTERNS, PATH_BYTES};
use crate::mistake::{Mistake, Within, quote};
use crate::{Digest, TaskSpec};

/// One entry of a task's `files`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FileSource {
    /// A path or a glob on the submitter's machine. A server takes none: the client sends what it names, and puts
    /// a tree in its place.
    Path(String),
    /// Files that have been sent.
    Tree(Digest),
}

impl FileSource {
    #[doc(hidden)]
    pub const fn tree(&self) -> Option<Digest> {
        if let Self::Tree(tree) = self { Some(*tree) } else { None }
    }

    #[doc(hidden)]
    pub fn path(&self) -> Option<&str> {
        if let Self::Path(path) = self { Some(path) } else { None }
    }
}

impl Serialize for FileSource {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Path(path) => serializer.serialize_str(path),
            Self::Tree(tree) => {
                let mut map = serializer.serialize_map(Some(1))?;
                map.serialize_entry("tree", tree)?;
                map.end()
            }
        }
    }
}

impl<'de> Deserialize<'de> for FileSource {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(SourceVisitor)
    }
}

pub(crate) struct SourceVisitor;

impl<'de> Visitor<'de> for SourceVisitor {
    type Value = FileSource;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a path, a glob, or {\"tree\": HASH}")
    }

    fn visit_str<E>(self, path: &str) -> Result<FileSource, E> {
        Ok(FileSource::Path(path.into()))
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<FileSource, A::Error> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Sent {
            tree: Digest,
        }
        Sent::deserialize(de::value::MapAccessDeserializer::new(map)).map(|sent| FileSource::Tree(sent.tree))
    }
}

/// Whether a task may take the result of an earlier one that was just like it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Cache {
    /// It always runs, and its result is not cached. It is written `false`.
    #[default]
    Off,
    /// It runs only if there is no such result. It is written `true`.
    On,
    /// It always runs, and its result replaces the one in the cache. It is written `"refresh"`.
    Refresh,
}

impl From<bool> for Cache {
    fn from(is_on: bool) -> Self {
        if is_on { Self::On } else { Self::Off }
    }
}

impl Serialize for Cache {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Refresh => serializer.serialize_str("refresh"),
            _ => serializer.serialize_bool(*self == Self::On),
        }
    }
}

impl<'de> Deserialize<'de> for Cache {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(CacheVisitor)
    }
}

struct CacheVisitor;

impl Visitor<'_> for CacheVisitor {
    type Value = Cache;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("true, false or \"refresh\"")
    }

    fn visit_bool<E>(self, is_on: bool) -> Result<Cache, E> {
        Ok(is_on.into())
    }

    fn visit_str<E: de::Error>(self, word: &str) -> Result<Cache, E> {
        (word == "refresh")
            .then_some(Cache::Refresh)
            .ok_or_else(|| E::invalid_value(de::Unexpected::Str(word), &self))
    }
}

/// The files that a task has kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Kept {
    /// Their name, which another task can have among its `files`.
    pub tree: Digest,
    /// How many files, links and empty folders they are.
    pub entries: u64,
    /// Their sizes together.
    pub bytes: u64,
}

impl Kept {
    #[doc(hidden)]
    pub const fn new(tree: Digest, entries: u64, bytes: u64) -> Self {
        Self { tree, entries, bytes }
    }
}

impl TaskSpec {
    /// The trees among its `files`.
    #[doc(hidden)]
    pub fn trees(&self) -> impl Iterator<Item = Digest> {
        self.files.iter().filter_map(FileSource::tree)
    }

    /// Whether its attempts get a fresh folder.
    #[doc(hidden)]
    pub const fn has_folder(&self) -> bool {
        !self.files.is_empty() || !self.keep.is_empty() || self.inherits_files
    }
}

/// Checks a task's `files`, `keep` and `cache`.
pub(crate) fn check_fields(task: &TaskSpec) -> Checked {
    check::at_most_entries(task.files.len(), FILE_PATTERNS).within("files")?;
    for (index, source) in task.files.iter().enumerate() {
        source.path().map_or(Ok(()), check_pattern).within(index).within("files")?;
    }
    check::at_most_entries(task.keep.len(), FILE_PATTERNS).within("keep")?;
    for (index, pattern) in task.keep.iter().enumerate() {
        check_pattern(pattern).within(index).within("keep")?;
    }
    let used = [
        ("files", !task.files.is_empty()),
        ("keep", !task.keep.is_empty()),
        ("cache", task.cache.is_some_and(|cache| cache != Cache::Off)),
    ];
    match used.into_iter().find(|&(_, is_used)| is_used && task.receive.is_some()) {
        Some((field, _)) => Err(Mistake::invalid("an approval runs nothing, so remove this").within(field)),
        None => Ok(()),
    }
}

/// Checks that a path or a glob stays inside its folder, and is well formed.
pub fn check_pattern(pattern: &str) -> Checked {
    check::at_most_bytes(pattern, PATH_BYTES)?;
    let cause = if pattern.is_empty() {
        "is empty; for the whole folder, write \".\""
    } else if pattern.contains('\0') {
        "has a NUL character, which no file's name has"
    } else if pattern.starts_with('/') || pattern.starts_with("~/") {
        "is absolute; write it relative to the folder"
    } else if pattern.split('/').any(|part| part == "..") {
        "leaves the folder; name only what is inside it, or move the job file up"
    } else if pattern.starts_with('!') {
        "starts with `!`, which excludes nothing here; use .gitignore, or write ./ before a name like this"
    } else if let Err(error) = globset::Glob::new(pattern) {
        let cause =
            format!("{} is not a glob: {}; put \\ before a special character", quote(pattern), error.kind());
        return Err(Mistake::invalid(cause));
    } else {
        return Ok(());
    };
    Err(Mistake::invalid(format!("{} {cause}", quote(pattern))))
}
