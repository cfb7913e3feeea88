//! Files make the whole trip but for the server: from patterns to blobs, and from blobs to another folder.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use leasehold_model::code;
use leasehold_model::limits::BLOB_BYTES;
use leasehold_model::tree::Listing;
use leasehold_wire::Inherited;
use rand::{RngExt, SeedableRng};
use tempfile::{TempDir, tempdir};

use super::index::Index;
use super::select::{Purpose, select};
use super::snapshot::Snapshot;
use super::*;

#[derive(Default)]
struct Blobs {
    all: Mutex<HashMap<Digest, Bytes>>,
    fetched: AtomicU64,
}

impl Supply for Blobs {
    fn blob(&self, digest: Digest) -> BoxFuture<'_, Result<Bytes, Error>> {
        self.fetched.fetch_add(1, Relaxed);
        let found = self.all.lock().unwrap().get(&digest).cloned();
        Box::pin(std::future::ready(found.ok_or(Error::Unreachable("it is gone".into()))))
    }
}

impl Blobs {
    fn add(&self, bytes: &[u8]) -> Digest {
        self.all.lock().unwrap().insert(Digest::of(bytes), Bytes::copy_from_slice(bytes));
        Digest::of(bytes)
    }

    fn put(&self, folder: &Path) -> Digest {
        let found = select(folder, [(0, ".")], Purpose::Keep).unwrap();
        let sink = |_, bytes: &[u8]| {
            self.add(bytes);
            Ok(())
        };
        Snapshot::take(folder, found, &sink).unwrap().kept.tree
    }

    async fn get(&self, files: &Files, folder: &Path) -> Result<(), Error> {
        let entries = layers::merge(files, self).await?;
        unpack::write(folder, entries, self, Writing::Usual, &Tally::default()).await
    }
}

fn only(tree: Digest) -> Files {
    Files { trees: vec![tree], ..Files::default() }
}

fn write(folder: &Path, name: impl AsRef<Path>, content: impl AsRef<[u8]>) {
    let path = folder.join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
}

fn folder_with(files: &[(&str, &str)]) -> TempDir {
    let folder = tempdir().unwrap();
    files.iter().for_each(|(name, content)| write(folder.path(), name, content));
    folder
}

/// The paths that are found, or the mistake.
fn found(folder: &Path, patterns: &[&str], purpose: Purpose) -> String {
    match select(folder, patterns.iter().copied().enumerate(), purpose) {
        Ok(found) => Vec::from_iter(found.iter().map(|it| it.entry.shown())).join(" "),
        Err(mistake) => mistake.cause,
    }
}

#[test]
fn patterns_name_what_a_user_of_git_would_expect() {
    let repository = folder_with(&[
        (".git/HEAD", ""),
        (".gitignore", "*.log\ndist/\n"),
        ("p/.leasehold/run.token", ""),
        ("p/a.c", ""),
        ("p/a.log", ""),
        ("p/[x].c", ""),
        ("p/dist/b.log", ""),
        ("p/src/.gitignore", "gen\n!kept.log\n"),
        ("p/src/b.c", ""),
        ("p/src/gen/c.c", ""),
        ("p/src/kept.log", ""),
    ]);
    let base = repository.path().join("p");
    for (patterns, expected) in [
        (&["."][..], "[x].c a.c src/.gitignore src/b.c src/kept.log"),
        (&["*.c"], "[x].c a.c"),
        (&["**/*.c", "./a.c"], "[x].c a.c src/b.c"),
        (&["[x].c"], "[x].c"),
        (&["*/"], "src/.gitignore src/b.c src/kept.log"),
        (&["a.log", "dist", "src/gen/"], "a.log dist/b.log src/gen/c.c"),
        (&["*.log"], "a.log"),
        (&["src/{b,z}.c"], "src/b.c"),
    ] {
        assert_eq!(found(&base, patterns, Purpose::Send), expected, "{patterns:?}");
    }
    assert_eq!(found(&base, &["**/*.log", "*.none"], Purpose::Keep), "a.log dist/b.log src/kept.log");
    assert!(found(&base, &["*.none"], Purpose::Send).starts_with(r#""*.none" matches nothing in"#));
    assert!(found(&base, &["a.c/x"], Purpose::Keep).starts_with(r#"there is no "a.c/x" in"#));
    assert!(found(&base, &["../x"], Purpose::Save).contains("leaves the folder"));
    assert_eq!(found(&base, &["none", "../x", "a.c"], Purpose::Salvage), "a.c");
}

#[test]
fn a_link_is_never_followed_out_of_the_folder() {
    let (outside, folder) =
        (folder_with(&[("secret", "")]), folder_with(&[("lib/real.so", ""), ("other", "")]));
    let link = |target: &Path, name| symlink(target, folder.path().join(name)).unwrap();
    link("real.so".as_ref(), "lib/so.1");
    link("lib/so.1".as_ref(), "so");
    link("circle".as_ref(), "circle");
    assert_eq!(found(folder.path(), &["so", "circle"], Purpose::Send), "circle lib/real.so lib/so.1 so");
    link(outside.path(), "out");
    for (pattern, cause) in [
        (".", "may leave"),
        ("out", "may leave"),
        ("out/secret", "passes through"),
        ("out/*", "passes through"),
    ] {
        assert!(found(folder.path(), &[pattern], Purpose::Keep).contains(cause), "{pattern}");
    }
}

#[tokio::test]
async fn random_trees_arrive_as_they_left() {
    const NAMES: [&[u8]; 8] =
        [b"a", b"a.b", b"-", b" \n\t", b"\xff\xfe", "ünï".as_bytes(), b"*[\\", b".hidden"];
    for seed in 0..12 {
        let mut random = rand::rngs::SmallRng::seed_from_u64(seed);
        let (from, to, blobs) = (tempdir().unwrap(), tempdir().unwrap(), Blobs::default());
        for number in 0..random.random_range(0..600) {
            let names = (0..random.random_range(0..3))
                .map(|_| OsStr::from_bytes(NAMES[random.random_range(0..NAMES.len())]));
            let folder = from.path().join(PathBuf::from_iter(names));
            let path = folder.join(format!("n{number}"));
            fs::create_dir_all(&folder).unwrap();
            match random.random_range(0..200) {
                0 => fs::write(&path, vec![number as u8; BLOB_BYTES + random.random_range(0..2)]).unwrap(),
                1..10 => fs::create_dir(&path).unwrap(),
                10..20 => symlink(OsStr::from_bytes(NAMES[number % NAMES.len()]), &path).unwrap(),
                sort => {
                    fs::write(
                        &path,
                        format!("{number}")
                            .repeat(random.random_range(0..if sort < 30 { 150_000 } else { 9 })),
                    )
                    .unwrap();
                    fs::set_permissions(
                        &path,
                        PermissionsExt::from_mode(if sort % 3 == 0 { 0o700 } else { 0o600 }),
                    )
                    .unwrap();
                }
            }
        }
        blobs.get(&only(blobs.put(from.path())), to.path()).await.unwrap();
        assert_eq!(blobs.put(to.path()), blobs.put(from.path()), "seed {seed}");
        let mut compare = std::process::Command::new("diff");
        assert!(
            compare
                .args(["-r", "--no-dereference"])
                .args([from.path(), to.path()])
                .status()
                .unwrap()
                .success()
        );
    }
}

#[test]
fn a_change_to_one_of_many_files_makes_few_new_blobs() {
    let (folder, blobs) = (tempdir().unwrap(), Blobs::default());
    (0..3000)
        .for_each(|number| write(folder.path(), format!("{}/{number}", number % 30), number.to_string()));
    blobs.put(folder.path());
    let before = blobs.all.lock().unwrap().len();
    write(folder.path(), "10/new", "content");
    blobs.put(folder.path());
    assert!(before > 12, "{before}");
    assert_eq!(blobs.all.lock().unwrap().len() - before, 3);
}

#[test]
fn the_index_spares_reading_only_files_that_are_settled_and_unchanged() {
    let (folder, home) = (folder_with(&[("a", "one")]), tempdir().unwrap());
    let take = |settled_before| {
        let (mut index, shown) = (Index::at(home.path().join("index"), settled_before), AtomicU64::new(0));
        let found = select(folder.path(), [(0, ".")], Purpose::Send).unwrap();
        let sink = |_, bytes: &[u8]| {
            shown.fetch_add((bytes[0] != b'{').into(), Relaxed);
            Ok(())
        };
        let tree = Snapshot::take_with(folder.path(), found, &mut index, &sink).unwrap().kept.tree;
        index.save();
        (tree, shown.into_inner())
    };
    let (early, late) =
        (SystemTime::now() - Duration::from_secs(60), SystemTime::now() + Duration::from_secs(60));
    let tree = take(early).0;
    assert_eq!([take(early), take(late), take(late)], [(tree, 1), (tree, 1), (tree, 0)]);
    fs::write(home.path().join("index"), [7; 96]).unwrap();
    assert_eq!(take(late), (tree, 1));
    write(folder.path(), "a", "other");
    assert_ne!(take(late).0, tree);
}

#[test]
fn a_file_that_changes_after_it_was_hashed_is_not_sent() {
    let folder = folder_with(&[("a", "one")]);
    let found = select(folder.path(), [(0, "a")], Purpose::Send).unwrap();
    let snapshot = Snapshot::take(folder.path(), found, &|_, _| Ok(())).unwrap();
    write(folder.path(), "a", "two");
    assert!(snapshot.read(Digest::of(b"one")).unwrap_err().to_string().starts_with(r#""a" has changed"#));
}

#[tokio::test]
async fn needs_go_over_own_files_and_must_agree_with_each_other() {
    let blobs = Blobs::default();
    let tree = |files| blobs.put(folder_with(files).path());
    let with = |needs: [Digest; 2]| Files {
        trees: vec![tree(&[("a", "own"), ("b/c", "own"), ("d", "own")])],
        inherited: ["x", "y"]
            .into_iter()
            .zip(needs)
            .map(|(need, tree)| Inherited { need: need.into(), trees: vec![tree] })
            .collect(),
        keep: Vec::new(),
    };
    let (folder, first) = (tempdir().unwrap(), tree(&[("a", "same"), ("b", "x")]));
    blobs.get(&with([first, tree(&[("0", "y"), ("a", "same")])]), folder.path()).await.unwrap();
    assert_eq!(
        ["0", "a", "b", "d"].map(|name| fs::read_to_string(folder.path().join(name)).unwrap()),
        ["y", "same", "x", "own"]
    );
    for other in [tree(&[("a", "sane")]), tree(&[("a", "longer")]), tree(&[("a/inner", "")])] {
        let error = blobs.get(&with([first, other]), tempdir().unwrap().path()).await.unwrap_err();
        assert_eq!(error.code(), Some(code::FILES_CONFLICT));
        assert!(error.to_string().contains(r#""x" and "y" have kept "a" with different"#), "{error}");
    }
}

#[tokio::test]
async fn no_tree_writes_outside_its_folder() {
    let (blobs, outside) = (Blobs::default(), folder_with(&[("victim", "safe")]));
    let content = blobs.add(b"evil");
    let file = |path: &str| serde_json::json!({"path": path, "size": 4, "blobs": [content]});
    let tree = |entries: serde_json::Value| {
        only(blobs.add(serde_json::json!({"entries": entries}).to_string().as_bytes()))
    };
    let link = |path: &str, target: &str| serde_json::json!({"path": path, "link": target});
    let folder = outside.path().join("inside");
    for entry in [
        file("../victim"),
        file("/victim"),
        file("a/\u{0}2e\u{0}2e"),
        link("a", ".."),
        link("a", "/"),
        link("a/b", "../c/.."),
    ] {
        assert_eq!(blobs.get(&tree([entry].into()), &folder).await.unwrap_err().code(), Some(code::INVALID));
    }
    // Were `a` to stay a link to the folder, `a/b` would point above it.
    blobs.get(&tree([link("a", "."), link("a/b", "..")].into()), &folder).await.unwrap();
    assert!(!folder.join("a").is_symlink());

    symlink(outside.path(), folder.join("way")).unwrap();
    symlink(outside.path().join("victim"), folder.join("file")).unwrap();
    assert!(
        blobs
            .get(&tree([file("way/victim")].into()), &folder)
            .await
            .unwrap_err()
            .to_string()
            .contains("a link has the name")
    );
    blobs.get(&tree([file("file")].into()), &folder).await.unwrap();
    assert_eq!(fs::read_to_string(outside.path().join("victim")).unwrap(), "safe");
    let short = serde_json::json!({"path": "short", "size": 5, "blobs": [content]});
    assert!(
        blobs
            .get(&tree([short].into()), &folder)
            .await
            .unwrap_err()
            .to_string()
            .contains("ends past its blob")
    );
    assert!(Listing::read(content, b"evil", false).is_err());
}

#[tokio::test]
async fn a_large_file_that_is_written_past_the_page_cache_is_whole_wherever_it_ends() {
    let (from, to, blobs) = (tempdir().unwrap(), tempdir().unwrap(), Blobs::default());
    let content = Vec::from_iter((0..3 * BLOB_BYTES).map(|number| (number % 251) as u8));
    let lengths = [BLOB_BYTES + 1, 2 * BLOB_BYTES + 4096, 3 * BLOB_BYTES - 1, 3 * BLOB_BYTES];
    lengths.iter().for_each(|&length| write(from.path(), length.to_string(), &content[..length]));
    let entries = layers::merge(&only(blobs.put(from.path())), &blobs).await.unwrap();
    unpack::write(to.path(), entries, &blobs, Writing::Direct, &Tally::default()).await.unwrap();
    for length in lengths {
        assert!(fs::read(to.path().join(length.to_string())).unwrap() == content[..length], "{length}");
    }
}

#[tokio::test]
async fn a_large_file_goes_on_from_the_blobs_that_have_arrived() {
    let (from, to, blobs) = (tempdir().unwrap(), tempdir().unwrap(), Blobs::default());
    let content = Vec::from_iter((0..3).flat_map(|byte| vec![byte; BLOB_BYTES]));
    write(from.path(), "large", &content);
    let files = only(blobs.put(from.path()));
    blobs.get(&files, to.path()).await.unwrap();
    let name = Digest::of_parts([&b"large"[..], &[0]]).short();
    fs::remove_file(to.path().join("large")).unwrap();
    write(to.path(), format!(".leasehold-{name:016x}.part"), &content[..2 * BLOB_BYTES + 9]);
    for expected in [2, 1] {
        blobs.fetched.store(0, Relaxed);
        blobs.get(&files, to.path()).await.unwrap();
        assert_eq!(blobs.fetched.load(Relaxed), expected, "the listing is one of them");
    }
    assert!(fs::read(to.path().join("large")).unwrap() == content);
    assert_eq!(fs::read_dir(to.path()).unwrap().count(), 1);
}

#[test]
fn a_walk_finds_each_file_with_its_own_size_in_many_folders_and_in_a_wide_one() {
    let folder = tempdir().unwrap();
    let place = |number: usize| {
        if number < 300 { format!("{}/{number}", number % 100) } else { format!("wide/{number}") }
    };
    let mut wanted = Vec::from_iter((0..5000).map(|number| (place(number), number as u64 % 97)));
    wanted.iter().for_each(|(path, size)| write(folder.path(), path, vec![0; *size as usize]));
    wanted.sort();
    let found = select(folder.path(), [(0, ".")], Purpose::Send).unwrap();
    assert_eq!(Vec::from_iter(found.into_iter().map(|found| (found.entry.path, found.entry.size))), wanted);
}
