//! The fields of a job as a whole, as flags.

use leasehold_client::{JobSpec, Overlap, TaskSpec};

use crate::exit::Failure;
use crate::task_options::{self, pair};

#[derive(clap::Args, Clone, Default, PartialEq)]
#[command(next_help_heading = "Job options")]
pub struct JobOptions {
    /// A value for one of the job's `params`
    #[arg(long = "param", short, value_name = "NAME=VALUE", value_parser = pair)]
    pub params: Vec<(String, String)>,
    /// Jobs with the same value run one at a time, in order; --overlap then applies to the job
    #[arg(long, value_name = "VALUE")]
    job_serial: Option<String>,
    /// At the first failure that is not allowed, cancel the job's other tasks
    #[arg(long)]
    stop_on_failure: bool,
}

impl JobOptions {
    /// Applies these and the task options to a job.
    pub fn apply(&self, mut options: TaskSpec, job: &mut JobSpec) -> Result<(), Failure> {
        job.serial = self.job_serial.clone().or(job.serial.take());
        job.stop_on_failure |= self.stop_on_failure;
        if job.serial.is_some() && options.serial.is_none() {
            job.overlap = options.overlap.take().or(job.overlap);
        }
        let has_series = job
            .tasks
            .iter()
            .map(|(_, step)| &step.task)
            .chain([&job.defaults, &options])
            .any(|task| task.serial.is_some());
        if !has_series && options.overlap.is_some_and(|overlap| overlap != Overlap::Queue) {
            return Err(Failure::usage(
                "--overlap is about the jobs with the same serial value: give --job-serial VALUE",
            ));
        }
        task_options::apply(options, job);
        self.params.iter().try_for_each(|(name, value)| job.set_param(name, value)).map_err(Failure::usage)
    }
}
