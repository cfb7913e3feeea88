//! What a command is given: its arguments, its variables and its input.

use leasehold_client::internal::Assignment;
use leasehold_client::{Json, Run};

use crate::protocol::{Input, Invocation};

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

/// `script` is the handler of the task's kind. Returns `None` if there is nothing to run.
pub fn invocation(assignment: Assignment, script: Option<String>, worker_name: &str) -> Option<Invocation> {
    let Assignment {
        terms,
        run,
        input,
        item,
        needs,
        states,
        mut env,
        workdir,
        job,
        scheduled_at,
        devices,
        ..
    } = assignment;
    let (program, args) = match script.map(Run::Shell).or(run)? {
        // By its path, so that a task's own PATH cannot hide it. `--` lets a script begin with a dash.
        Run::Shell(script) => ("/bin/sh".to_owned(), vec!["-c".to_owned(), "--".to_owned(), script]),
        Run::Args(mut args) => ((!args.is_empty()).then(|| args.remove(0))?, args),
    };

    let token = terms.token;
    let item_text = |item: &Json| item.parse::<String>().unwrap_or_else(|_| item.to_string());
    let facts = [
        ("TASK_ID", Some(token.task.to_string())),
        ("ATTEMPT", Some(token.attempt.to_string())),
        ("WORKER_NAME", Some(worker_name.to_owned())),
        ("JOB_ID", job.map(|job| job.to_string())),
        ("ITEM", item.as_ref().map(item_text)),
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
        env,
        workdir,
        input: Input { input, item, needs, states },
        fence: None,
    })
}
