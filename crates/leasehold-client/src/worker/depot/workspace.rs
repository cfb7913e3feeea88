//! An attempt that has a fresh folder: its files are fetched before it runs, and what it keeps is packed afterwards.

use std::path::{Path, PathBuf};
use std::time::Duration;

use leasehold_model::mistake::Within;
use leasehold_model::wording::size;
use leasehold_model::{Failure, code};
use leasehold_wire::{Ending, Files};
use tokio::time::sleep;

use super::outbox::Outbox;
use super::{in_background, remove_folder};
use crate::Error;
use crate::files::select::{Purpose, select};
use crate::files::{Tally, blocking, invalid};
use crate::worker::event::Event;
use crate::worker::executor::Execution;
use crate::worker::verbs::Verbs;

/// A fetch that takes this long shows as the attempt's progress.
const SHOWN_EVERY: Duration = Duration::from_secs(1);

struct Workspace(PathBuf);

impl Drop for Workspace {
    fn drop(&mut self) {
        let folder = std::mem::take(&mut self.0);
        in_background(move || remove_folder(&folder));
    }
}

/// Has `run` run an attempt between the two.
pub(in crate::worker) async fn around<F: Future<Output = Ending>>(
    files: Files,
    execution: Execution,
    run: impl FnOnce(Execution) -> F,
) -> Ending {
    let (verbs, token) = (execution.context.clone(), execution.assignment.terms.token);
    let name = format!("{}.{}.{:04x}", token.task, token.attempt, rand::random::<u16>());
    let workspace = Workspace(verbs.depot().work.join(name));
    match execution.stop.run_until_cancelled(fill(&verbs, &files, &workspace.0)).await {
        None => return Ending::Released { started: false },
        Some(Err(error)) => return without_files(error),
        Some(Ok(())) => verbs.set_folder(workspace.0.clone(), files.trees, files.keep),
    }
    run_in(workspace, execution, run).await
}

/// The same for an attempt that the worker's last build has given its folder.
pub(in crate::worker) async fn within<F: Future<Output = Ending>>(
    execution: Execution,
    run: impl FnOnce(Execution) -> F,
) -> Ending {
    let folder = execution.context.folder().map(Path::to_owned).unwrap_or_default();
    run_in(Workspace(folder), execution, run).await
}

async fn run_in<F: Future<Output = Ending>>(
    workspace: Workspace,
    execution: Execution,
    run: impl FnOnce(Execution) -> F,
) -> Ending {
    let (verbs, token) = (execution.context.clone(), execution.assignment.terms.token);
    let ending = run(execution).await;
    let purpose = match &ending {
        _ if verbs.keep().is_empty() => return ending,
        Ending::Succeeded { .. } => Purpose::Keep,
        Ending::Failed { error, .. } if error.code != code::CONDITION => Purpose::Salvage,
        Ending::Released { started: true } if verbs.is_out_of_time() => Purpose::Salvage,
        _ => return ending,
    };
    let folder = workspace.0.clone();
    match (blocking(move || pack(&verbs, &folder, verbs.keep(), purpose)).await, ending) {
        (Ok(()), ending) => ending,
        (Err(Error::Disk(cause)), Ending::Succeeded { .. }) => lost(&format!("keep its files: {cause}")),
        (Err(error), Ending::Succeeded { exit_code, .. }) => Ending::Failed {
            error: Failure::new(code::FILES_MISSING, error.to_string()),
            exit_code,
            retry: true,
        },
        (Err(error), failure) => {
            tracing::warn!(
                "attempt {} of {} has failed, and nothing of it is kept: {error}",
                token.attempt,
                token.task
            );
            failure
        }
    }
}

async fn fill(verbs: &Verbs, files: &Files, folder: &Path) -> Result<(), Error> {
    let (depot, new_folder, tally) = (verbs.depot().clone(), folder.to_owned(), Tally::default());
    blocking(move || depot.create(&new_folder)).await?;
    let mut filling = std::pin::pin!(verbs.depot().unpack(verbs.owner(), Vec::new(), files, folder, &tally));
    let mut is_shown = false;
    let filled = loop {
        tokio::select! {
            filled = &mut filling => break filled,
            () = sleep(SHOWN_EVERY) => {}
        }
        let (done, total) = tally.read();
        let text = format!("fetching its files: {} of {}", size(done), size(total));
        is_shown = verbs.progress(done as f64 / total.max(1) as f64, &text).is_ok();
    };
    if is_shown {
        let _ = verbs.progress(0.0, "it has its files");
    }
    filled
}

fn pack(verbs: &Verbs, folder: &Path, keep: &[String], purpose: Purpose) -> Result<(), Error> {
    let found = select(folder, keep.iter().map(String::as_str).enumerate(), purpose)
        .within("keep")
        .map_err(invalid)?;
    if found.is_empty() && purpose == Purpose::Salvage {
        return Ok(());
    }
    let (kept, outbox) = Outbox::pack(verbs.depot(), verbs.owner(), folder, found, true)?;
    if !verbs.has_session() {
        outbox.sync();
    }
    verbs.tell_driver(Event::Packed(verbs.owner().0, Box::new((kept.tree, outbox))));
    Ok(())
}

/// How an attempt ends whose files could not be put in place.
fn without_files(error: Error) -> Ending {
    match error {
        Error::Refused(refusal) if refusal.code == code::LEASE_LOST => Ending::Released { started: false },
        Error::Refused(refusal) => Ending::Failed {
            error: Failure::new(refusal.code, refusal.message),
            exit_code: None,
            retry: false,
        },
        other => lost(&format!("give it its files: {other}")),
    }
}

/// The worker is at fault, and another may do better.
fn lost(what: &str) -> Ending {
    tracing::warn!("an attempt is lost, since this worker cannot {what}");
    Ending::Lost { error: Failure::new(code::WORKER_FAULT, format!("the worker cannot {what}")) }
}
