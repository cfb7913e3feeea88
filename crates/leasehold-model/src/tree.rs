//! The format in which files travel and are stored. It is a promise to stored data, and docs/files.md describes it.
//!
//! Everything is a **blob** of at most [`BLOB_BYTES`], named by its hash. A large file is cut into blobs, and small
//! ones share one. A **tree** is a blob of JSON that lists [`Entry`]s, or that names the **parts** which do.
//! So no request is large, a transfer that breaks loses one blob at most, and a change sends only the blobs around it.

use std::fmt::Write as _;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::limits::{BLOB_BYTES, FILE_BYTES, PATH_BYTES, TREE_BYTES, TREE_ENTRIES};
use crate::{Digest, Refusal, code};

/// The content of a tree's blob. It has `entries` or `parts`, and a part has no parts.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Listing {
    /// Files, links and empty folders.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub entries: Vec<Entry>,
    /// The blobs that list them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub parts: Vec<Digest>,
}

/// A file, a symbolic link or a folder among a task's files.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(rename = "FileEntry"))]
#[non_exhaustive]
pub struct Entry {
    /// Where it is, with `/` between the names. A byte that is not UTF-8 is written as NUL and two hexadecimal digits.
    pub path: String,
    /// A file's bytes.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub size: u64,
    /// Whether a file may be run.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub executable: bool,
    /// Whether it is a folder. One that has anything in it needs no entry.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub folder: bool,
    /// What it points to, if it is a link.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub link: Option<String>,
    /// The blobs that hold a file: one for each 4 MiB.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub blobs: Vec<Digest>,
    /// Where a file starts in its blob, if it has only one.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub offset: u64,
}

fn is_zero(number: &u64) -> bool {
    *number == 0
}

/// A stretch of a blob that is a stretch of a file.
pub struct Extent {
    /// The blob.
    pub blob: Digest,
    /// Where in it.
    pub range: Range<usize>,
    /// Where in the file.
    pub position: u64,
}

fn invalid(message: String) -> Refusal {
    Refusal::new(code::INVALID, message)
}

impl Listing {
    /// Reads and checks a blob that came from anywhere. A `part` may name no others.
    pub fn read(name: Digest, bytes: &[u8], is_part: bool) -> Result<Self, Refusal> {
        let listing: Self = serde_json::from_slice(bytes)
            .map_err(|error| invalid(format!("the blob {name} is not a tree: {error}")))?;
        if !listing.parts.is_empty() && (is_part || !listing.entries.is_empty()) {
            return Err(invalid(format!(
                "the tree {name} has entries or parts, and a part has only entries"
            )));
        }
        listing.entries.iter().try_for_each(Entry::check)?;
        Ok(listing)
    }

    /// Its blob.
    pub fn to_bytes(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("it has only strings, numbers and lists")
    }
}

impl Entry {
    /// Whether it is neither a link nor a folder.
    pub const fn is_file(&self) -> bool {
        !self.folder && self.link.is_none()
    }

    /// Its path for people, with `\xff` for a byte that is not UTF-8.
    #[doc(hidden)]
    pub fn shown(&self) -> String {
        self.path.replace('\0', "\\x")
    }

    /// Where the content of an entry that has been checked is, in order.
    #[doc(hidden)]
    pub fn extents(&self) -> impl Iterator<Item = Extent> {
        (0..).step_by(BLOB_BYTES).zip(&self.blobs).map(|(position, &blob)| {
            let (start, length) =
                (self.offset as usize, (self.size - position).min(BLOB_BYTES as u64) as usize);
            Extent { blob, range: start..start + length, position }
        })
    }

    fn refuse(&self, cause: &str) -> Result<(), Refusal> {
        Err(invalid(format!("{:?} {cause}", self.shown())))
    }

    /// Checks that it stays inside its folder, and that its blobs fit its size.
    #[doc(hidden)]
    pub fn check(&self) -> Result<(), Refusal> {
        self.check_without_blobs()?;
        let fits = self.blobs.len() as u64 == self.size.div_ceil(BLOB_BYTES as u64)
            && (self.offset == 0 || self.offset.saturating_add(self.size) <= BLOB_BYTES as u64);
        if !fits || (!self.is_file() && self.size > 0) || (self.folder && self.link.is_some()) {
            return self.refuse("has fields that do not fit each other: a file has one blob for each 4 MiB");
        }
        Ok(())
    }

    /// What can be checked before a file is read.
    #[doc(hidden)]
    pub fn check_without_blobs(&self) -> Result<(), Refusal> {
        let is_name = |name: &str| !matches!(name, "" | "." | "..");
        if !is_canonical(&self.path) || !self.path.split('/').all(is_name) {
            return self.refuse("is not a path inside the folder, of at most 4096 bytes");
        }
        if self.size > FILE_BYTES {
            let message = format!(
                "{:?} is past the limit of {} GiB for a file: split it",
                self.shown(),
                FILE_BYTES >> 30
            );
            return Err(Refusal::new(code::TOO_LARGE, message));
        }
        match &self.link {
            Some(target) if !stays_inside(&self.path, target) => self.refuse(&format!(
                "is a link to {target:?}, which may leave the folder: leave it out, or put a copy in its place"
            )),
            _ => Ok(()),
        }
    }
}

/// A link may go up through its own folders, and then only down. Any link that it passes on the way down keeps the
/// same rule, so it cannot get out. `a/..` could, if `a` is a link to `.`.
fn stays_inside(path: &str, target: &str) -> bool {
    let names = || target.split('/').filter(|name| !matches!(*name, "" | "."));
    let ups = names().take_while(|name| *name == "..").count();
    is_canonical(target)
        && !target.is_empty()
        && !target.starts_with('/')
        && ups <= path.matches('/').count()
        && names().skip(ups).all(|name| name != "..")
}

/// Whether it is the one way to write some path, so that an escape hides no `/` or `.`.
fn is_canonical(text: &str) -> bool {
    if !text.contains('\0') {
        return text.len() <= PATH_BYTES;
    }
    let bytes = path_bytes(text);
    bytes.len() <= PATH_BYTES && !bytes.contains(&0) && path_text(&bytes) == text
}

/// Writes any path as text.
pub fn path_text(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text += chunk.valid();
        for byte in chunk.invalid() {
            let _ = write!(text, "\0{byte:02x}");
        }
    }
    text
}

/// The path that [`path_text`] has written.
pub fn path_bytes(text: &str) -> Vec<u8> {
    let mut stretches = text.split('\0');
    let mut bytes = Vec::from(stretches.next().unwrap_or_default());
    for stretch in stretches {
        let (digits, rest) = stretch.split_at_checked(2).unwrap_or((stretch, ""));
        bytes.push(u8::from_str_radix(digits, 16).unwrap_or(0));
        bytes.extend(rest.bytes());
    }
    bytes
}

/// Refuses more files than one tree, or one task's folder, may have.
pub fn check_size(entries: u64, bytes: u64) -> Result<(), Refusal> {
    let message = if entries > TREE_ENTRIES {
        format!(
            "the files are past the limit of {TREE_ENTRIES} for one task: name fewer, or put some in an archive"
        )
    } else if bytes > TREE_BYTES {
        format!("the files are past the limit of {} TiB for one task: name fewer", TREE_BYTES >> 40)
    } else {
        return Ok(());
    };
    Err(Refusal::new(code::TOO_LARGE, message))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(entry: serde_json::Value) -> Result<Listing, Refusal> {
        Listing::read(Digest::of(b""), json!({"entries": [entry]}).to_string().as_bytes(), true)
    }

    #[test]
    fn no_path_or_link_leaves_the_folder() {
        for path in [
            "",
            "/a",
            "a/",
            "a//b",
            "./a",
            "../a",
            "a/../b",
            "\u{0}2e\u{0}2e/a",
            "a\u{0}2fb",
            "a\u{0}00",
            "a\u{0}f",
        ] {
            assert!(read(json!({"path": path})).is_err(), "{path:?}");
        }
        for (path, link) in
            [("a", ".."), ("a", "/etc"), ("d/a", "../../x"), ("d/a", "b/../.."), ("a", "b/../c"), ("a", "")]
        {
            assert!(read(json!({"path": path, "link": link})).is_err(), "{path} -> {link}");
        }
        for (path, link) in [("a", "."), ("d/a", "../b/c"), ("d/e/a", "./../../b/"), ("a", "..b")] {
            read(json!({"path": path, "link": link})).unwrap();
        }
    }

    #[test]
    fn any_name_comes_back_as_it_was() {
        for name in [&b"plain"[..], b"\xff", b"a\xc3", b"\xff00\xfe\xe2\x82", "ünï %41 \\x\n".as_bytes()] {
            assert_eq!(path_bytes(&path_text(name)), name);
            read(json!({"path": path_text(name)})).unwrap();
        }
    }

    #[test]
    fn a_files_blobs_must_fit_its_size() {
        let blob = Digest::of(b"");
        for (size, blobs, offset) in
            [(1, 0, 0), (0, 1, 0), (1 << 22, 2, 0), (1 << 22, 1, 1), (1, 1, u64::MAX)]
        {
            let entry = json!({"path": "a", "size": size, "blobs": vec![blob; blobs], "offset": offset});
            assert!(read(entry.clone()).is_err(), "{entry}");
        }
        let listing = read(json!({"path": "a", "size": (1 << 22) + 5, "blobs": [blob, blob]})).unwrap();
        let extents = listing.entries[0].extents().map(|extent| (extent.position, extent.range));
        assert_eq!(Vec::from_iter(extents), [(0, 0..1 << 22), (1 << 22, 0..5)]);
    }
}
