//! `leasehold ctx spawn` and `leasehold ctx join`.

use std::process::ExitCode;

use leasehold_client::{FileSource, Json, Run, TaskId, TaskSpec, code};
use leasehold_runner::context::{CallError, Caller, Description, Reply, Verb};

use super::{here, in_context, unexpected, write};
use crate::exit::{Exit, Failure};
use crate::task_options::TaskOptions;
use crate::terminal::print_json;
use crate::work::read_file;

#[derive(clap::Args)]
pub struct Spawn {
    /// What to save the child's id under
    #[arg(value_name = "NAME")]
    saved_as: String,
    /// A command and its arguments, run as they are
    #[arg(last = true, value_name = "CMD", conflicts_with_all = ["run", "kind"])]
    command: Vec<String>,
    #[command(flatten)]
    options: TaskOptions,
}

#[derive(clap::Args)]
pub struct Join {
    /// The ids that `spawn` printed; - reads them from stdin
    #[arg(value_name = "ID")]
    children: Vec<String>,
}

pub fn spawn(Spawn { saved_as, command, options }: Spawn, mut worker: Caller) -> Exit {
    let mut child = options.into_spec();
    if !command.is_empty() {
        child.run = Some(Run::Args(command));
    }
    if child.run.is_none() && child.kind.is_none() && child.receive.is_none() {
        return Err(Failure::usage(
            "the child has nothing to do: give `-- CMD ARG...`, --run, --kind or --receive",
        ));
    }
    child.validate().map_err(Failure::usage)?;
    child.name.get_or_insert_with(|| saved_as.clone());
    if child.run.is_some() {
        let Reply::Task(parent) = worker.call(Verb::Task)? else { return Err(unexpected()) };
        inherit_folder(&mut child, &parent);
    }
    let task = Json::from_value(&child).map_err(Failure::usage)?;
    let Reply::Child(id) = worker.call(Verb::Spawn { name: saved_as, task, here: here() })? else {
        return Err(unexpected());
    };
    write(format!("{id}\n").as_bytes())?;
    Ok(ExitCode::SUCCESS)
}

/// So `./script.sh` means to the child what it means to its parent. Another queue's workers may lack the folder.
fn inherit_folder(child: &mut TaskSpec, parent: &Description) {
    child.files.splice(..0, parent.trees.iter().copied().map(FileSource::Tree));
    let is_on_same_queue = child.queue.as_ref().is_none_or(|queue| *queue == parent.queue);
    let has_same_folder = if parent.files.is_some() {
        !parent.trees.is_empty()
    } else {
        is_on_same_queue && !child.has_folder()
    };
    if child.workdir.is_none() && has_same_folder {
        child.workdir.clone_from(&parent.workdir);
    }
}

pub fn join(Join { children: mut lists }: Join, mut worker: Caller) -> Exit {
    if lists == ["-"] {
        lists = vec![String::from_utf8_lossy(&read_file("-".as_ref(), "")?).into_owned()];
    }
    let id = |word: &str| word.parse::<TaskId>().map_err(Failure::usage);
    let children = lists.iter().flat_map(|list| list.split_whitespace()).map(id).collect::<Result<_, _>>()?;
    match worker.call(Verb::Join { children }) {
        Ok(Reply::Outputs(outputs)) => print_json(&outputs).map_err(in_context)?,
        Ok(_) => return Err(unexpected()),
        Err(CallError::Refused(refusal)) if refusal.code == code::CHILD_FAILED => {
            return Err(Failure::failed(refusal));
        }
        Err(error) => return Err(error.into()),
    }
    Ok(ExitCode::SUCCESS)
}
