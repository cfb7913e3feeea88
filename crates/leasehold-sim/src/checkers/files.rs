//! No task succeeds without its files stored, none starts without all of its own, and collection takes no blob that
//! is still named. A task that is cached has the result of one that ran.

use leasehold_engine::Grant;
use leasehold_model::{Digest, Outcome, TaskSpec, TaskState, code};
use leasehold_record::CacheVerdict;
use leasehold_record::outline::Trigger;
use leasehold_wire::Abilities;

use super::{Checker, Verdict, View};
use crate::blobs::{blobs_of, tree_made_by};
use crate::facts::{Commit, Fact};
use crate::marks::{Mark, Marks};
use crate::store::{Store, TaskRow};

pub struct Files;

/// Read from the task itself, and not from what the engine says that it names.
fn trees_of<'a>(store: &'a Store, row: &'a TaskRow) -> impl Iterator<Item = Digest> {
    let saved = store.context(row.id().seq()).into_iter().flat_map(|context| context.saved.values());
    let filed = row.progress.course.filed.iter().flat_map(|filed| filed.trees());
    row.spec().trees().chain(filed).chain(saved.filter_map(|saved| saved.files))
}

fn check_success(view: &View, row: &TaskRow, marks: &mut Marks) -> Verdict {
    let (id, store, kept) = (row.id(), view.store(), row.progress.kept());
    if let Some(&CacheVerdict::Hit(source)) = row.progress.cache_verdict() {
        let source = store.task(source).expect("no task is pruned");
        let key =
            |row: &TaskRow| Some(row.progress.course.filed.as_ref()?.lookup.as_ref()?.key.as_ref()?.whole);
        let result = |row: &TaskRow| (row.progress.state, key(row), row.output.clone(), row.progress.kept());
        let is_alike = result(source) == result(row) || store.is_cleanup(source);
        let is_own = source.spec().tenant_or_default() == row.spec().tenant_or_default();
        ensure!(is_alike && is_own, "{id} is cached, and does not have the result of {}", source.id());
        marks.hit(Mark::CacheHit);
    } else if !row.spec().keep.is_empty() && row.spec().receive.is_none() {
        let winner =
            row.attempts().filter(|it| it.outcome() == Some(Outcome::Succeeded)).max_by_key(|it| it.number);
        let made = winner.map(|attempt| tree_made_by(row.token(attempt), 0));
        ensure!(
            kept.map(|kept| kept.tree) == made,
            "{id} has succeeded with {kept:?}, and its attempt made {made:?}"
        );
        marks.hit(Mark::FilesKept);
    }
    Ok(())
}

fn check_start(view: &View, grant: &Grant, worker: &str, marks: &mut Marks) -> Verdict {
    let (store, token) = (view.store(), grant.terms.token);
    let row = store.lease(token).0;
    let is_able = view.env.scene.offer_of(worker).abilities.has(Abilities::FILES);
    ensure!(is_able || !row.spec().has_folder(), "{token:?} started on {worker}, which knows no files");
    let needs = grant.needs.as_deref().unwrap_or_default();
    let is_stable = !view.history.was_ever_retried(row)
        && store.step_of(row).is_some_and(|it| it.trigger != Trigger::Cleanup);
    for need in needs.iter().filter(|_| is_stable) {
        let told = need.kept.as_deref().unwrap_or_default();
        let tasks = need.tasks.clone().map(|seq| &store.tasks[&seq]);
        for kept in tasks
            .filter(|need| need.progress.state == TaskState::Succeeded)
            .filter_map(|it| it.progress.kept())
        {
            ensure!(
                row.spec().has_folder() && told.contains(&kept.tree),
                "{token:?} lacks what {} has kept",
                need.name
            );
            marks.hit(Mark::FilesInherited);
        }
        ensure!(
            told.iter().all(|&tree| view.env.blobs.can_give(tree)),
            "{token:?} cannot fetch the files of {}",
            need.name
        );
    }
    ensure!(
        row.spec().trees().all(|tree| view.env.blobs.can_give(tree)),
        "{token:?} cannot fetch its own files"
    );
    Ok(())
}

impl Checker for Files {
    fn committed(&mut self, view: &View, commit: &Commit, marks: &mut Marks) -> Verdict {
        let store = view.store();
        for (seq, before) in &commit.tasks {
            let row = &store.tasks[seq];
            let lacking = trees_of(store, row).find(|&tree| !view.env.blobs.can_give(tree));
            ensure!(lacking.is_none(), "{} names the tree {lacking:?}, which is not stored", row.id());
            let had_succeeded =
                before.as_ref().is_some_and(|before| before.progress.state == TaskState::Succeeded);
            if row.progress.state == TaskState::Succeeded && !had_succeeded {
                check_success(view, row, marks)?;
            }
        }
        let mut causes = commit.closed.iter().filter_map(|(_, attempt)| attempt.end.as_ref()?.error.as_ref());
        marks.hit_if(causes.any(|cause| cause.code == code::FILES_MISSING), Mark::SuccessWithoutFilesRefused);
        Ok(())
    }

    fn observe(&mut self, view: &View, fact: &Fact, marks: &mut Marks) -> Verdict {
        let store = view.store();
        match *fact {
            Fact::Started { run, .. } => {
                check_start(view, &view.env.runs[run].grant, &view.env.runs[run].party.to_string(), marks)
            }
            Fact::Collected(blob) if !view.env.blobs.live.contains(&blob) => {
                let plans = store.jobs.values().flat_map(|job| job.plan().specs()).flat_map(TaskSpec::trees);
                let tasks = store.tasks.values().flat_map(|row| trees_of(store, row));
                let mut named =
                    tasks.chain(plans).chain(store.trees_of_schedules()).chain(store.cached_trees());
                let tree = named.find(|&tree| blobs_of(tree).contains(&blob));
                ensure!(tree.is_none(), "the blob {blob} is deleted, and {tree:?} is still named");
                marks.hit(Mark::BlobCollected);
                Ok(())
            }
            _ => Ok(()),
        }
    }
}
