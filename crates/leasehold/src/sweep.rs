//! A sweep: the job that runs one command for each line of a file.

use std::path::PathBuf;

use leasehold_client::{Each, Job, JobSpec, Json, MayFail, Run, StepSpec, TaskSpec};
use leasehold_model::{Digest, read_items};
use leasehold_record::outline::FanOut;

use crate::exit::Failure;
use crate::terminal::warn;
use crate::work;

/// In the `meta` of such a job, with a hash of its items.
const MARK: &str = "leasehold.sweep";
/// In the `meta` of one that `run` has started, with a hash of its command.
const COMMAND: &str = "leasehold.command";

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Sweep options")]
pub struct SweepOptions {
    /// Make a job with a task for each line of this file, which it gets in LEASEHOLD_ITEM; - reads stdin
    #[arg(long, value_name = "FILE", conflicts_with = "file")]
    pub each: Option<PathBuf>,
    /// How many items may be under way at once
    #[arg(long, value_name = "N", requires = "each", value_parser = clap::value_parser!(u32).range(1..))]
    parallel: Option<u32>,
    /// How many items may fail without failing the job: a number, a percentage, or true
    #[arg(long, value_name = "COUNT", requires = "each")]
    may_fail: Option<MayFail>,
}

impl SweepOptions {
    /// The file and its job, which has yet to be told what to run.
    pub fn read(self) -> Result<Option<(PathBuf, JobSpec)>, Failure> {
        let Some(file) = self.each else { return Ok(None) };
        let items = read_items(&work::shown(&file), &work::read_file(&file, "")?).map_err(Failure::usage)?;
        let items: Vec<Json> =
            items.iter().map(Json::from_value).collect::<Result<_, _>>().map_err(Failure::failed)?;
        let FanOut::Items { digest, .. } = FanOut::over(&items) else { unreachable!("these are items") };
        let (mut job, mut step) = (JobSpec::default(), StepSpec::default());
        (step.each, step.parallel, step.may_fail) = (Some(Each::Items(items)), self.parallel, self.may_fail);
        job.tasks.push(("item".into(), step));
        job.meta.insert(MARK.into(), format!("{digest:016x}"));
        Ok(Some((file, job)))
    }
}

pub fn is_spec_of_one(job: &JobSpec) -> bool {
    job.meta.contains_key(MARK)
}

pub fn is_one(job: &Job) -> bool {
    job.meta.contains_key(MARK)
}

/// One file of items may serve several sweeps, so each says what it runs.
pub fn mark_command(job: &mut JobSpec) {
    if let (true, [(_, step)]) = (is_spec_of_one(job), &job.tasks[..]) {
        let command = [&job.defaults, &step.task].map(|task| (&task.run, &task.kind));
        let hash = Digest::of(&serde_json::to_vec(&command).unwrap_or_default()).short();
        job.meta.insert(COMMAND.into(), format!("{hash:016x}"));
    }
}

pub fn has_same_command(job: &Job, spec: &JobSpec) -> bool {
    job.meta.get(COMMAND) == spec.meta.get(COMMAND)
}

/// A sweep can be resumed only with the lines that it had.
pub fn check_items(job: &Job, spec: &JobSpec) -> Result<(), Failure> {
    if is_spec_of_one(spec) && job.meta.get(MARK) != spec.meta.get(MARK) {
        let id = job.id;
        return Err(Failure::failed(format!(
            "the lines have changed since job {id}. Without --resume, a new job runs them all."
        )));
    }
    Ok(())
}

/// Warns of a command that expects its item to be pasted in.
pub fn advise(task: &TaskSpec) {
    let expects_it = match &task.run {
        Some(Run::Args(words)) => words.iter().any(|word| ["{}", "$LEASEHOLD_ITEM"].contains(&word.as_str())),
        Some(Run::Shell(script)) => script.contains("{}") && !script.contains("LEASEHOLD_"),
        _ => false,
    };
    if expects_it {
        warn(
            "nothing is put in place of a word of the command; it gets its item like this: --run 'CMD \"$LEASEHOLD_ITEM\"'",
        );
    }
}
