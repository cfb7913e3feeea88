//! The verbs that carry files: checkpoints, and the files of children.
//!
//! A checkpoint is copied to an outbox, and saved as a note that names its tree. A server refuses that note until it
//! has the blobs, and the holder then has them sent. So it reaches a server in its turn, and after any outage.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use leasehold_model::mistake::Within;
use leasehold_model::{Digest, Json, Refusal, SavedKind, TaskSpec, Token, check_name, code};
use leasehold_wire::Files;
use tokio::time::timeout;

use super::{Event, Verbs};
use crate::files::select::{Purpose, select};
use crate::files::{Tally, blocking, invalid, replace_paths};
use crate::worker::depot::deliveries::{as_refusal, send};
use crate::worker::depot::outbox::Outbox;
use crate::worker::depot::{Depot, Space};

/// How often a checkpoint that waits for a server looks whether there still is one.
const LOOK_INTERVAL: Duration = Duration::from_millis(100);
/// The holder counts an attempt's time from a moment before its verbs do.
const HEAD_START: Duration = Duration::from_millis(100);

/// An attempt's fresh folder.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub(super) struct Folder {
    #[serde(with = "crate::worker::handover::as_any_path")]
    pub path: PathBuf,
    /// The task's own `files`.
    trees: Vec<Digest>,
    keep: Vec<String>,
}

/// A checkpoint that no server has stored, with the number of its note.
pub(super) type Checkpoint = (u64, Arc<Outbox>);

impl Verbs {
    /// The attempt's fresh folder, if its task has, keeps or inherits files.
    pub fn folder(&self) -> Option<&Path> {
        self.0.folder.get().map(|folder| &*folder.path)
    }

    /// The trees of the task's own `files`.
    pub fn trees(&self) -> &[Digest] {
        self.0.folder.get().map_or(&[], |folder| &folder.trees)
    }

    /// As [`Self::save`], with copies of some files. `here` is the caller's working folder.
    ///
    /// While there is a server, it returns once that has them. Otherwise it returns once they are safe in the worker's
    /// folder, but first waits if the attempt has more waiting there than the cache would hold.
    pub async fn save_files(
        &self,
        name: &str,
        value: Json,
        paths: &[String],
        here: &Path,
    ) -> Result<(), Refusal> {
        check_name("the name", name)?;
        let mut saved = self.with_value(name, SavedKind::Value, value)?;
        self.ready().await?;
        let (busy, _moving) = (self.busy(), self.moving_files());
        self.room().await?;
        let most = self.depot().cache_bytes();
        self.until_notes(|state| {
            state.checkpoints.iter().map(|(_, outbox)| outbox.bytes()).sum::<u64>() <= most
        })
        .await?;

        let (verbs, paths, here) = (self.clone(), paths.to_vec(), here.to_owned());
        let (tree, outbox) = blocking(move || verbs.pack(&paths, &here, Purpose::Save)).await?;
        saved.files = Some(tree);
        // The driver must find it as soon as there is a note.
        self.state().checkpoints.push((u64::MAX, outbox.clone()));
        let written = self.write(saved);
        let note = {
            let mut state = self.state();
            let own = state.checkpoints.iter_mut().filter(|(_, other)| Arc::ptr_eq(other, &outbox));
            own.for_each(|(note, _)| *note = *written.as_ref().unwrap_or(&0));
            state.release_checkpoints();
            written?
        };
        loop {
            match timeout(LOOK_INTERVAL, self.until_notes(|state| state.stored >= note)).await {
                Ok(stored) => break stored?,
                Err(_) if self.has_session() => {}
                Err(_) => break blocking(move || outbox.sync()).await,
            }
        }
        self.confirmation(note).await?;
        self.after_save(busy).await
    }

    /// As [`Self::load`], and it writes the files that were saved with the value to where they were.
    pub async fn load_files(&self, name: &str, here: &Path) -> Result<Option<Json>, Refusal> {
        let value = self.load(name).await?;
        let tree = self.memory().find(name)?.and_then(|found| found.saved.files);
        if let Some(tree) = tree {
            let _moving = self.moving_files();
            let (_busy, files) = (self.busy(), Files { trees: vec![tree], ..Files::default() });
            let (folder, tally) = (self.folder().unwrap_or(here), Tally::default());
            let unpacking = self.depot().unpack(self.owner(), self.checkpoints(), &files, folder, &tally);
            self.unless_stopping(async { unpacking.await.map_err(as_refusal) }).await?;
        }
        Ok(value)
    }

    /// Sends what the paths among a child's `files` name, and puts trees in their place.
    pub(super) async fn send_files_of(&self, child: Json, here: &Path) -> Result<Json, Refusal> {
        let spec = Some(&child)
            .filter(|child| child.as_str().contains("\"files\""))
            .and_then(|it| it.parse::<TaskSpec>().ok());
        let Some(mut spec) = spec.filter(|spec| spec.files.iter().any(|source| source.path().is_some()))
        else {
            return Ok(child);
        };
        let (verbs, here) = (self.clone(), here.to_owned());
        let pack = move || {
            let mut packed = Vec::new();
            replace_paths(&mut spec.files, |_, paths| {
                packed.push(verbs.pack(paths, &here, Purpose::Send)?);
                Ok::<_, Refusal>(packed[packed.len() - 1].0)
            })?;
            Ok::<_, Refusal>((spec, packed))
        };
        let (spec, packed) = blocking(pack).await?;
        let ((trees, outboxes), courier): ((Vec<_>, _), _) =
            (packed.into_iter().unzip(), self.depot().courier(self.0.token, false));
        self.unless_stopping(async {
            send(&courier, &trees, outboxes, &Default::default()).await.map_err(as_refusal)
        })
        .await?;
        Json::from_value(&spec).map_err(|error| Refusal::new(code::INVALID, error.to_string()))
    }

    /// Copies files to a new outbox, and blocks meanwhile.
    fn pack(
        &self,
        paths: &[impl AsRef<str>],
        here: &Path,
        purpose: Purpose,
    ) -> Result<(Digest, Arc<Outbox>), Refusal> {
        let base = self.folder().unwrap_or(here);
        let patterns = Vec::from_iter(paths.iter().map(|path| pattern_in(base, here, path.as_ref())));
        let found = select(base, patterns.iter().map(String::as_str).enumerate(), purpose)
            .within("files")
            .map_err(invalid);
        let packed = found.and_then(|found| Outbox::pack(self.depot(), self.owner(), base, found, false));
        packed.map(|(kept, outbox)| (kept.tree, outbox.into())).map_err(as_refusal)
    }

    pub(in crate::worker) fn checkpoints(&self) -> Vec<Arc<Outbox>> {
        self.state().checkpoints.iter().map(|(_, outbox)| outbox.clone()).collect()
    }

    pub(in crate::worker) fn set_folder(&self, path: PathBuf, trees: Vec<Digest>, keep: Vec<String>) {
        let _ = self.0.folder.set(Box::new(Folder { path, trees, keep }));
    }

    /// What its task keeps of its folder.
    pub(in crate::worker) fn keep(&self) -> &[String] {
        self.0.folder.get().map_or(&[], |folder| &folder.keep)
    }

    pub(in crate::worker) fn depot(&self) -> &Arc<Depot> {
        &self.0.worker.depot
    }

    /// Whose its files are.
    pub(in crate::worker) fn owner(&self) -> (Token, Space) {
        (self.0.token, self.0.space)
    }

    pub(in crate::worker) fn has_session(&self) -> bool {
        self.0.worker.has_session.load(Relaxed)
    }

    pub(in crate::worker) fn tell_driver(&self, event: Event) {
        self.0.worker.events.send(event);
    }

    /// Whether it is the attempt's `timeout` or `idle_timeout` that has stopped it.
    pub(in crate::worker) fn is_out_of_time(&self) -> bool {
        let is_idle = self.state().idle_for.is_some();
        self.stop_cause().is_none()
            && (is_idle || self.0.timeout.is_some_and(|it| self.0.granted_at.elapsed() + HEAD_START >= it))
    }
}

/// A path as a caller who is `here` has written it, relative to `base`. For one who is outside, it is so already.
fn pattern_in(base: &Path, here: &Path, path: &str) -> String {
    let real_base = base.canonicalize().unwrap_or_else(|_| base.into());
    let inside = |path: &Path| {
        let rest = path.strip_prefix(base).or_else(|_| path.strip_prefix(&real_base)).ok()?;
        Some(Path::new(".").join(rest).to_str()?.to_owned())
    };
    match inside(here).filter(|folder| folder != "./") {
        _ if path.starts_with('/') => inside(path.as_ref()).unwrap_or_else(|| path.into()),
        Some(folder) if !path.is_empty() => format!("{}/{path}", globset::escape(&folder)),
        _ => path.into(),
    }
}
