//! The files of some tasks, between being hashed and being sent.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use leasehold_model::mistake::{Mistake, Within};
use leasehold_model::{Digest, FileSource, JobSpec, TaskSpec};

use super::index::Index;
use super::select::{Purpose, select};
use super::snapshot::Snapshot;
use super::{Courier, Stock, Tally};
use crate::{Client, Error};

/// Trees that have taken the place of paths, and have yet to be sent. Adding to it reads files, and so blocks.
#[derive(Default)]
pub struct Consignment {
    /// Many tasks name the same files.
    known: HashMap<(PathBuf, Vec<String>), Digest>,
    trees: BTreeMap<Option<String>, BTreeSet<Digest>>,
    homes: Homes,
}

/// The snapshot that has each blob.
#[derive(Default)]
struct Homes(HashMap<Digest, Arc<Snapshot>>);

impl Stock for Homes {
    fn size(&self, digest: Digest) -> Option<usize> {
        self.0.get(&digest)?.size(digest)
    }

    fn read(&self, digest: Digest) -> Result<Bytes, Error> {
        self.0[&digest].read(digest)
    }
}

impl Consignment {
    /// Puts trees in place of the task's paths, which are relative to `base`.
    pub fn add_task(&mut self, task: &mut TaskSpec, base: &Path) -> Result<(), Mistake> {
        self.add(&mut task.files, &task.tenant, base)
    }

    /// The same for every task of a job.
    pub fn add_job(&mut self, job: &mut JobSpec, base: &Path) -> Result<(), Mistake> {
        let tenant = job.tenant.clone();
        for_each_task(job, |task| self.add(&mut task.files, &tenant, base))
    }

    fn add(
        &mut self,
        files: &mut Vec<FileSource>,
        tenant: &Option<String>,
        base: &Path,
    ) -> Result<(), Mistake> {
        replace_paths(files, |first, patterns| {
            let tree = self.tree_of(base, first, patterns)?;
            self.trees.entry(tenant.clone()).or_default().insert(tree);
            Ok(tree)
        })
        .within("files")
    }

    fn tree_of(&mut self, base: &Path, first: usize, patterns: &[&str]) -> Result<Digest, Mistake> {
        let key = (base.to_owned(), patterns.iter().map(|&pattern| pattern.to_owned()).collect());
        if let Some(&tree) = self.known.get(&key) {
            return Ok(tree);
        }
        let found = select(base, (first..).zip(patterns.iter().copied()), Purpose::Send)?;
        let mut index = Index::of(base, patterns, &found);
        let snapshot = Snapshot::take_with(base, found, &mut index, &|_, _| Ok(()));
        let snapshot = Arc::new(snapshot.map_err(|error| Mistake::invalid(error.to_string()))?);
        index.save();
        self.homes.0.extend(snapshot.digests().map(|digest| (digest, snapshot.clone())));
        self.known.insert(key, snapshot.kept.tree);
        Ok(snapshot.kept.tree)
    }

    /// Sends what the server lacks. With no trees, it makes no call.
    pub async fn send(self, client: &Client, tally: &Tally) -> Result<(), Error> {
        let stock = Arc::new(self.homes);
        for (tenant, trees) in self.trees {
            Courier::of_client(client, tenant).send(&Vec::from_iter(trees), stock.clone(), tally).await?;
        }
        Ok(())
    }
}

/// Puts one tree in place of each run of paths. `tree_of` is given the position of the first, and the paths.
pub(crate) fn replace_paths<E>(
    files: &mut Vec<FileSource>,
    mut tree_of: impl FnMut(usize, &[&str]) -> Result<Digest, E>,
) -> Result<(), E> {
    let (mut replaced, mut first) = (Vec::new(), 0);
    for run in files.chunk_by(|one, next| one.path().is_some() && next.path().is_some()) {
        replaced.push(match &Vec::from_iter(run.iter().filter_map(FileSource::path))[..] {
            [] => run[0].clone(),
            patterns => FileSource::Tree(tree_of(first, patterns)?),
        });
        first += run.len();
    }
    *files = replaced;
    Ok(())
}

/// Finds the first path of a job that names nothing, or something that cannot be sent. It reads no file's content.
pub fn check_job_files(job: &JobSpec, base: &Path) -> Result<(), Mistake> {
    let mut checked = BTreeSet::new();
    for_each_task(&mut job.clone(), |task| {
        let paths = Vec::from_iter(
            task.files.iter().enumerate().filter_map(|(at, source)| Some((at, source.path()?))),
        );
        if !paths.is_empty()
            && checked.insert(paths.iter().map(|(_, path)| path.to_string()).collect::<Vec<_>>())
        {
            select(base, paths, Purpose::Send).within("files")?;
        }
        Ok(())
    })
}

fn for_each_task(
    job: &mut JobSpec,
    mut visit: impl FnMut(&mut TaskSpec) -> Result<(), Mistake>,
) -> Result<(), Mistake> {
    visit(&mut job.defaults).within("defaults")?;
    for (name, step) in &mut job.tasks {
        visit(&mut step.task).within(name.as_str()).within("tasks")?;
    }
    job.commit.as_mut().map_or(Ok(()), &mut visit).within("commit")?;
    job.cleanup.as_mut().map_or(Ok(()), &mut visit).within("cleanup")
}
