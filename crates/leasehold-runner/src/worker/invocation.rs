//! What a command is given: its arguments, its variables and its input.

use leasehold_client::internal::{Assignment, LogWriter};
use leasehold_client::{Json, Run};
use leasehold_model::interpreter;

use crate::protocol::{Input, Invocation};

/// Linux passes no argument and no variable of 128 KiB. This leaves room for a variable's name.
const MOST_STRING_BYTES: usize = (128 << 10) - 64;
/// By its path, so that a task's own PATH cannot hide it.
const SH: &str = "/bin/sh";

/// Whether commands must not inherit this variable from the worker.
pub fn is_withheld(variable: &str) -> bool {
    const SECRETS: [&str; 5] = ["PROXY", "TOKEN", "ADMIN_TOKEN", "STORE", "TLS_KEY"];
    /// A worker that was started by a task has that task's.
    const OF_A_TASK: [&str; 8] =
        ["TASK_ID", "ATTEMPT", "WORKER_NAME", "JOB_ID", "ITEM", "SCHEDULED_AT", "INPUT", "OUTPUT"];
    /// They would be read as settings by a `leasehold` that a command runs.
    const OF_THE_WORKER: [&str; 11] = [
        "NAME",
        "DIR",
        "SLOTS",
        "QUEUE",
        "DRAIN_TIMEOUT",
        "HANDLER",
        "NO_COMMANDS",
        "ALLOW_ENV",
        "LABEL",
        "RESOURCE",
        "DEVICE",
    ];
    variable.strip_prefix("LEASEHOLD_").is_some_and(|name| {
        SECRETS.iter().any(|secret| name.starts_with(secret))
            || name.starts_with("DEVICE_")
            || OF_A_TASK.contains(&name)
            || OF_THE_WORKER.contains(&name)
    })
}

/// A program with its arguments, and the script that it is to be given as a file.
type Command = (Vec<String>, Option<String>);

/// `large_item` is too large for the environment. `sh` can still have it as a variable of its own.
fn command_for(script: String, shell: Option<&str>, large_item: Option<&str>) -> Command {
    match (interpreter(&script, shell), large_item) {
        (Some(words), _) => {
            (words.split_whitespace().map(String::from).collect(), Some(script.trim_start().into()))
        }
        (None, Some(item)) => {
            (vec![SH.into()], Some(format!("LEASEHOLD_ITEM='{}'; {script}", item.replace('\'', r"'\''"))))
        }
        (None, None) if script.len() > MOST_STRING_BYTES => (vec![SH.into()], Some(script)),
        // `--` lets a script begin with a dash.
        (None, None) => (vec![SH.into(), "-c".into(), "--".into(), script], None),
    }
}

/// `handler` is the script of the task's kind. Returns `None` if there is nothing to run.
pub fn invocation(
    assignment: Assignment,
    handler: Option<String>,
    worker_name: &str,
    log: &LogWriter,
) -> Option<Invocation> {
    let Assignment {
        terms,
        run,
        shell,
        input,
        item,
        needs,
        states,
        mut env,
        workdir,
        job,
        scheduled_at,
        devices,
        stop_grace,
        ..
    } = assignment;
    let mut item_text = item.as_ref().map(|item| item.parse::<String>().unwrap_or_else(|_| item.to_string()));
    let large_item = item_text.take_if(|text| text.len() > MOST_STRING_BYTES && !text.contains('\0'));
    if large_item.is_some() {
        log.write(
            b"leasehold: this item is too large for a program's environment; read it from $LEASEHOLD_INPUT\n",
        );
    }
    let (mut args, script) = match (handler, run) {
        // A task has no say in what runs a handler.
        (Some(script), _) => command_for(script, None, large_item.as_deref()),
        (None, Some(Run::Shell(script))) => command_for(script, shell.as_deref(), large_item.as_deref()),
        (None, Some(Run::Args(args))) => (args, None),
        (None, None) => return None,
    };
    let program = (!args.is_empty()).then(|| args.remove(0))?;

    let token = terms.token;
    let facts = [
        ("TASK_ID", Some(token.task.to_string())),
        ("ATTEMPT", Some(token.attempt.to_string())),
        ("WORKER_NAME", Some(worker_name.to_owned())),
        ("JOB_ID", job.map(|job| job.to_string())),
        ("ITEM", item_text),
        ("SCHEDULED_AT", scheduled_at.map(|at| at.to_string())),
    ];
    env.extend(facts.into_iter().filter_map(|(name, value)| Some((format!("LEASEHOLD_{name}"), value?))));
    for (device, units) in devices {
        if device == "gpu" {
            env.insert("CUDA_VISIBLE_DEVICES".to_owned(), units.join(","));
        }
        let name = device.to_ascii_uppercase().replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
        env.insert(format!("LEASEHOLD_DEVICE_{name}"), units.join(","));
    }

    let needs = needs.or_else(|| Json::from_text("{}".to_owned()).ok())?;
    Some(Invocation {
        name: format!("{}.{}", token.task, token.attempt),
        program,
        args,
        script,
        env,
        workdir,
        input: Input { input, item, needs, states },
        fence: None,
        stop_grace,
    })
}
