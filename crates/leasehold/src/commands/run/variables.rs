//! Keeps a resumed job from mixing two runs' data.
//!
//! A job is resumed from its file as that is now, and from this command line. Both may differ from what the
//! job began with: an edit of the file is meant, but an option that is left out is not.

use std::collections::{BTreeMap, BTreeSet};

use leasehold_client::{Client, Job, JobSpec, Task, TaskQuery, TaskSpec};

use super::marks::Given;
use crate::exit::Failure;
use crate::terminal::{note, text, warn};
use crate::{job_tasks, pages, task_options};

/// One of a job's tasks, beside what it would be under this file and command line.
pub struct Comparison<'a> {
    job: &'a Job,
    /// The task options of this command line.
    options: &'a TaskSpec,
    /// What the job's own command line had, if that is known.
    then: Option<Given>,
    variables: Vec<Difference>,
    /// The fields that the task has, and would lose.
    lost: Vec<String>,
}

/// A variable whose value may not be the one that the job had.
struct Difference {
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

fn fields(spec: &TaskSpec) -> BTreeSet<String> {
    serde_json::json!(spec).as_object().into_iter().flatten().map(|(name, _)| name.clone()).collect()
}

impl<'a> Comparison<'a> {
    pub async fn of(
        client: &Client,
        job: &'a Job,
        spec: &JobSpec,
        options: &'a TaskSpec,
    ) -> Result<Self, Failure> {
        const CANDIDATES: u32 = 1000;
        let mut this = Self { job, options, then: Given::to(job), variables: Vec::new(), lost: Vec::new() };
        let listed = pages::tasks(client, TaskQuery::default().job(job.id), CANDIDATES).await?.items;
        // The fewer variables a task has of its own, the more it shows of the job's.
        let hidden = |task: &&Task| {
            let own = || entry(spec, task).into_iter().flat_map(|own| own.env.keys());
            (
                own()
                    .filter(|name| options.env.contains_key(*name) || this.was_given(name) == Some(true))
                    .count(),
                own().count(),
            )
        };
        let Some(listed) = listed.iter().min_by_key(hidden) else { return Ok(this) };
        let (mut before, own) =
            (client.task(listed.id).await?.spec, entry(spec, listed).cloned().unwrap_or_default());

        let mut values: BTreeMap<_, _> = options.env.keys().map(|name| (name.clone(), None)).collect();
        values.extend(std::mem::take(&mut before.env).into_iter().map(|(name, value)| (name, Some(value))));
        for (name, before) in values.into_iter().filter(|(name, _)| !job.params.contains_key(name)) {
            let now = match spec.defaults.env.get(&name).or(spec.env.get(&name)) {
                _ if own.env.contains_key(&name) => Now::Own,
                now if now == before.as_ref() => continue,
                Some(_) if options.env.contains_key(&name) => Now::Given,
                Some(_) => Now::InFile,
                None => Now::Absent,
            };
            this.variables.push(Difference { name, before, now });
        }
        (before.run, before.kind, before.receive) = (None, None, None);
        this.lost = fields(&before).difference(&fields(&own.or_defaults(&spec.defaults))).cloned().collect();
        Ok(this)
    }

    fn was_given(&self, name: &str) -> Option<bool> {
        self.then.as_ref().map(|then| then.env.contains(name))
    }

    /// Whether the job was certainly started with the values that this command line gives.
    pub fn is_alike(&self) -> bool {
        self.variables.iter().all(|Difference { name, now, .. }| match now {
            Now::Given => false,
            // That is an edit of the file, unless it may have been a `--env`.
            Now::InFile | Now::Absent => self.then.is_some(),
            Now::Own => !self.options.env.contains_key(name),
        })
    }

    /// Gives `spec` what the job was given and the command line leaves out.
    pub fn carry_over(self, spec: &mut JobSpec) -> Result<(), Failure> {
        let (id, now) = (self.job.id, Given::by(self.options));
        match (self.then.as_ref().map(|then| &then.input), &now.input) {
            (Some(Some(_)), None) => {
                return Err(Failure::usage(format!("job {id} was given an --input: give it again")));
            }
            (Some(before), now) if before != now => warn("the tasks that are kept had another --input"),
            _ => {}
        }
        let mut kept = self
            .then
            .as_ref()
            .map_or_else(TaskSpec::default, |then| now.options.clone().or_defaults(&then.options));
        let mut names: Vec<String> = fields(&kept).difference(&fields(&now.options)).cloned().collect();
        for Difference { name, before, now } in &self.variables {
            match (now, self.was_given(name)) {
                (Now::Given, _) if before.is_none() => {
                    warn(format_args!("the job has had no variable {name} so far"))
                }
                (Now::Given, _) => warn(format_args!("the job has had another value of {name} so far")),
                (Now::InFile | Now::Absent, Some(true)) | (Now::Absent, None) => {
                    names.push(name.clone());
                    kept.env.extend(before.clone().map(|before| (name.clone(), before)));
                }
                (Now::InFile, None) | (Now::Own, Some(true)) if !self.options.env.contains_key(name) => {
                    return Err(Failure::usage(format!(
                        "job {id} may have another value of {name} than the file: say which to use with \
                         -e {name}=VALUE. `leasehold show` on one of its tasks gives its own."
                    )));
                }
                _ => {}
            }
        }
        if !names.is_empty() {
            note(format_args!("Keeping what the job was given: {}.", text::safe(&names.join(", "))));
        }
        if self.then.is_none() && !self.lost.is_empty() {
            let lost = self.lost.join(", ");
            warn(format_args!(
                "the tasks that run again no longer have these, which may have been options: {lost}"
            ));
        }
        task_options::apply(kept, spec);
        Ok(())
    }
}
