//! The work that `run` and `submit` are given: a command, a handler's task, a job file or a sweep.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use leasehold_client::{Cache, JobSpec, Run, TaskSpec};
use leasehold_model::{limits, read_job_file_with};
use leasehold_record::plan::Plan;

use crate::advice::Advice;
use crate::exit::Failure;
use crate::job_options::JobOptions;
use crate::sweep::{self, SweepOptions};
use crate::task_options::TaskOptions;
use crate::terminal::text;

#[derive(clap::Args)]
pub struct WorkArguments {
    /// A job file, in YAML or JSON; - reads stdin
    #[arg(conflicts_with = "receive")]
    pub file: Option<PathBuf>,
    /// A command and its arguments, run as they are
    #[arg(last = true, value_name = "CMD", conflicts_with_all = ["file", "run", "kind", "receive"])]
    pub command: Vec<String>,
    /// Run the tasks that have `cache` even if it has their results, and replace those
    #[arg(long)]
    pub no_cache: bool,
    #[command(flatten)]
    pub sweep: SweepOptions,
    #[command(flatten)]
    pub job: JobOptions,
    #[command(flatten)]
    pub options: TaskOptions,
}

/// Work that has been checked.
pub enum Work {
    Task(Box<TaskSpec>),
    /// The file of a sweep is that of its items.
    Job {
        file: PathBuf,
        job: Box<JobSpec>,
    },
}

impl Work {
    /// Every part of it that holds a task's fields. The first is the one that the others fall back on.
    pub fn specs(&mut self) -> Box<dyn Iterator<Item = &mut TaskSpec> + '_> {
        match self {
            Self::Task(task) => Box::new([&mut **task].into_iter()),
            Self::Job { job, .. } => {
                let steps = job.tasks.iter_mut().map(|(_, step)| &mut step.task);
                Box::new(
                    [&mut job.defaults]
                        .into_iter()
                        .chain(steps)
                        .chain(&mut job.commit)
                        .chain(&mut job.cleanup),
                )
            }
        }
    }

    /// Shows `change` each task that a failure would make.
    pub fn for_each_on_failure(&mut self, mut change: impl FnMut(&mut TaskSpec)) {
        self.specs().filter_map(|spec| spec.on_failure.as_deref_mut()).for_each(&mut change);
        if let Self::Job { job, .. } = self {
            job.on_failure.iter_mut().for_each(change);
        }
    }

    /// The folder that its paths are relative to.
    pub fn folder(&self) -> PathBuf {
        match self {
            Self::Job { file, job } if !sweep::is_spec_of_one(job) => folder_of(file),
            _ => ".".into(),
        }
    }
}

/// The folder of a job file, or for a pipe the present one.
pub fn folder_of(file: &Path) -> PathBuf {
    let is_in_a_folder = file.is_file() && !is_stdin(file) && file != Path::new("/dev/stdin");
    Path::new(".").join(file.parent().filter(|_| is_in_a_folder).unwrap_or(Path::new("")))
}

/// What `--no-cache` does to a task.
pub fn bypass_cache(task: &mut TaskSpec) {
    task.cache = task.cache.map(|cache| if cache == Cache::On { Cache::Refresh } else { cache });
}

impl WorkArguments {
    pub fn is_a_job(&self) -> bool {
        self.file.is_some() || self.sweep.each.is_some()
    }

    pub fn read(self) -> Result<Work, Failure> {
        let work = self.read_unfilled()?;
        if let Work::Job { file, job } = &work {
            check_whole(file, job)?;
        }
        Ok(work)
    }

    /// The same, but a job may still lack the values of required parameters.
    pub fn read_unfilled(self) -> Result<Work, Failure> {
        let no_cache = self.no_cache;
        let mut work = self.read_as_written()?;
        work.specs().filter(|_| no_cache).for_each(bypass_cache);
        Ok(work)
    }

    fn read_as_written(self) -> Result<Work, Failure> {
        let mut task = self.options.into_spec();
        if let Some(file) = self.file {
            let job = read_job(&file, &task, &self.job)?;
            return Ok(Work::Job { file, job: Box::new(job) });
        }
        if !self.command.is_empty() {
            task.run = Some(Run::Args(self.command));
        }
        if task.run.is_none() && task.kind.is_none() && task.receive.is_none() {
            return Err(Failure::usage(
                "there is nothing to run: give a job FILE, `-- CMD ARG...`, --run, --kind or --receive",
            ));
        }
        if let Some((file, mut job)) = self.sweep.read()? {
            self.job.apply(task.clone(), &mut job)?;
            check_whole(&file, &job)?;
            Advice::on_job(&job, &task.env).give();
            sweep::advise(&task);
            return Ok(Work::Job { file, job: Box::new(job) });
        }
        if self.job != JobOptions::default() {
            return Err(Failure::usage(
                "--param, --job-serial and --stop-on-failure are for a job: give a FILE or --each",
            ));
        }
        task.validate().map_err(Failure::usage)?;
        Advice::on_task(&task).give();
        Ok(Work::Task(Box::new(task)))
    }
}

/// Reads a job file, applies the options to it, and checks the outcome.
pub fn read_job(path: &Path, options: &TaskSpec, job_options: &JobOptions) -> Result<JobSpec, Failure> {
    let bytes = read_file(path, "; to run a command, put `--` before it")?;
    let mut applied = Ok(());
    let job =
        read_job_file_with(&shown(path), &bytes, |job| applied = job_options.apply(options.clone(), job));
    applied?;
    job.map_err(Failure::usage).inspect(|job| Advice::on_job(job, &options.env).give())
}

/// Checks a job as a server would.
pub fn check_whole(file: &Path, job: &JobSpec) -> Result<(), Failure> {
    Plan::of(job)
        .map(drop)
        .map_err(|refusal| Failure::usage(format!("{}: {refusal}", text::safe(&shown(file)))))
}

/// Reads a file, or stdin, to one byte past the limit: enough for its reader to refuse it.
pub fn read_file(path: &Path, hint_if_missing: &str) -> Result<Vec<u8>, Failure> {
    let read = || {
        let source: Box<dyn Read> =
            if is_stdin(path) { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
        let mut bytes = Vec::new();
        source.take(limits::REQUEST_BYTES as u64 + 1).read_to_end(&mut bytes).map(|_| bytes)
    };
    read().map_err(|error: io::Error| {
        let like_a_command = error.kind() == io::ErrorKind::NotFound && path.extension().is_none();
        let hint = if like_a_command { hint_if_missing } else { "" };
        Failure::usage(format!("cannot read {}: {error}{hint}", shown(path)))
    })
}

pub fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

/// The name by which messages call a file.
pub fn shown(path: &Path) -> String {
    if is_stdin(path) { "<stdin>".into() } else { path.to_string_lossy().into_owned() }
}
