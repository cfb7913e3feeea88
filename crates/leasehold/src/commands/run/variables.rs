//! Keeps a resumed job from mixing two runs' data.
//!
//! A job is resumed from its file as that is now, and from this command line. Both may differ from what the
//! job began with: an edit of the file is meant, but a `--env` that is left out is not.

use std::collections::BTreeMap;

use leasehold_client::{Client, Job, JobSpec, Task, TaskQuery, TaskSpec};

use super::marks::{Given, is_secret};
use crate::exit::Failure;
use crate::terminal::{note, text, warn};
use crate::{job_tasks, pages, task_options};

/// A variable whose value would not be the one that the job had.
pub struct Difference {
    name: String,
    before: Option<String>,
    now: Now,
}

enum Now {
    /// The command line gives it.
    Given,
    /// The file gives it, to the whole job.
    InFile,
    /// The file gives it to this task, so the task does not show what the job had.
    Own,
    Absent,
}

/// The entry of the file that a task stands for.
fn entry<'a>(spec: &'a JobSpec, task: &Task) -> Option<&'a TaskSpec> {
    let name = job_tasks::step_name(task.name.as_deref()?);
    let step = spec.tasks.iter().find(|(known, _)| known == name).map(|(_, step)| &step.task);
    step.or(if name == "commit" { spec.commit.as_ref() } else { spec.cleanup.as_ref() })
}

/// Compares one of the job's tasks with what it would be under `spec`. A secret that is given may differ, since
/// it may have been renewed.
pub async fn differences(
    client: &Client,
    job: &Job,
    spec: &JobSpec,
    options: &TaskSpec,
) -> Result<Vec<Difference>, Failure> {
    const CANDIDATES: u32 = 100;
    let listed = pages::tasks(client, TaskQuery::default().job(job.id), CANDIDATES).await?.items;
    // The fewer variables a task has of its own, the more it shows of the job's.
    let Some(listed) = listed.iter().min_by_key(|task| entry(spec, task).map_or(0, |own| own.env.len()))
    else {
        return Ok(Vec::new());
    };
    let (task, own) = (client.task(listed.id).await?, entry(spec, listed));
    let mut before: BTreeMap<_, _> =
        task.spec.env.into_iter().map(|(name, value)| (name, Some(value))).collect();
    for name in options.env.keys() {
        before.entry(name.clone()).or_default();
    }
    let difference = |(name, before): (String, Option<String>)| {
        let shared = spec.defaults.env.get(&name).or(spec.env.get(&name));
        let now = match shared {
            _ if own.is_some_and(|own| own.env.contains_key(&name)) => Now::Own,
            now if now == before.as_ref() => return None,
            Some(_) if !options.env.contains_key(&name) => Now::InFile,
            Some(_) if is_secret(&name) => return None,
            Some(_) => Now::Given,
            None => Now::Absent,
        };
        Some(Difference { name, before, now })
    };
    Ok(before.into_iter().filter_map(difference).collect())
}

/// Whether a job was started with the values that this command line gives.
pub async fn are_alike(
    client: &Client,
    job: &Job,
    spec: &JobSpec,
    options: &TaskSpec,
) -> Result<bool, Failure> {
    let then = Given::to(job);
    if then.as_ref().is_some_and(|then| *then != Given::by(options)) {
        return Ok(false);
    }
    Ok(differences(client, job, spec, options).await?.iter().all(|difference| match difference.now {
        Now::Given => false,
        // That is an edit of the file, unless it may have been a `--env`.
        Now::InFile | Now::Absent => then.is_some(),
        Now::Own => true,
    }))
}

/// Gives `spec` the variables that the job was given and the command line leaves out.
pub fn carry_over(
    job: &Job,
    differences: Vec<Difference>,
    spec: &mut JobSpec,
    options: &TaskSpec,
) -> Result<(), Failure> {
    let (id, then, mut kept) = (job.id, Given::to(job), TaskSpec::default());
    match (then.as_ref().map(|then| &then.input), &Given::by(options).input) {
        (Some(Some(_)), None) => {
            return Err(Failure::usage(format!("job {id} was given an --input: give it again")));
        }
        (Some(before), now) if before != now => {
            warn(format_args!("the tasks that are kept had another --input"))
        }
        _ => {}
    }
    for Difference { name, before, now } in differences {
        let was_given = then.as_ref().map(|then| then.env.contains(&name));
        match (now, was_given) {
            (Now::Given, _) => warn(format_args!("the tasks that are kept had another value of {name}")),
            (Now::InFile | Now::Absent, Some(true)) | (Now::Absent, None) => {
                note(format_args!("Keeping the job's value of {}.", text::safe(&name)));
                kept.env.extend(before.map(|before| (name, before)));
            }
            (Now::InFile, None) | (Now::Own, Some(true)) if !options.env.contains_key(&name) => {
                return Err(Failure::usage(format!(
                    "job {id} may have another value of {name} than the file: say which to use with -e {name}=VALUE"
                )));
            }
            _ => {}
        }
    }
    task_options::apply(kept, spec);
    Ok(())
}
