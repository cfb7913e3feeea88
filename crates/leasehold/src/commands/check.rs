//! `leasehold check`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use leasehold_client::internal::check_job_files;
use leasehold_client::{Each, JobSpec, TaskSpec};
use leasehold_model::graph;
use serde_json::json;

use super::schedule::check_schedule;
use crate::exit::{Exit, Failure};
use crate::job_options::JobOptions;
use crate::terminal::{Format, print, text};
use crate::{transfer, work};

#[derive(clap::Args)]
pub struct Arguments {
    /// Job files, in YAML or JSON; - reads stdin
    #[arg(value_name = "FILE", required_unless_present = "schema")]
    files: Vec<PathBuf>,
    /// Print the JSON Schema of a job file, for editors
    #[arg(long, conflicts_with = "files")]
    schema: bool,
    #[command(flatten)]
    format: Format,
}

pub fn run(Arguments { files, schema, format }: Arguments) -> Exit {
    if schema {
        print(include_str!("../../job.schema.json").trim_end())?;
    }
    let mut status = ExitCode::SUCCESS;
    for file in files {
        let shown = work::shown(&file);
        match read(&file) {
            Ok(job) => format.print(&json!({"file": shown, "valid": true, "job": job}), || {
                format!("{} is valid: {}", text::safe(&shown), size(&job))
            })?,
            Err(failure) => status = failure.report(),
        }
    }
    Ok(status)
}

fn read(file: &Path) -> Result<JobSpec, Failure> {
    let job = work::read_job(file, &TaskSpec::default(), &JobOptions::default())?;
    check_job_files(&job, &work::folder_of(file)).map_err(|mistake| transfer::in_job_file(file, mistake))?;
    check_schedule(file, job.clone())?;
    Ok(job)
}

fn size(job: &JobSpec) -> String {
    let (mut known, mut open) = (job.commit.iter().chain(&job.cleanup).count(), 0);
    let nodes = graph::resolve(job).map(|graph| graph.nodes).unwrap_or_default();
    for node in &nodes {
        let head = &job.tasks[nodes[node.head as usize].written].1;
        match head.each.as_ref().map_or(Some(1), Each::count) {
            Some(count) => known += count,
            None => open += 1,
        }
    }
    let known = text::plural(known as u64, "task");
    if open == 0 { known } else { format!("{known} and {} sized at run time", text::plural(open, "fan-out")) }
}
