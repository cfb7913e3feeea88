//! What a command is given: its arguments, its variables and its input.

use leasehold_client::internal::{Assignment, LogWriter};
use leasehold_client::{Json, Run};
use leasehold_model::{interpreter, is_like_sh};

use crate::protocol::{Input, Invocation};

/// Linux passes no argument and no variable of 128 KiB. This leaves room for a variable's name.
pub const MOST_STRING_BYTES: usize = (128 << 10) - 64;
/// By its path, so that a task's own PATH cannot hide it.
const SH: &str = "/bin/sh";

/// Whether commands must not inherit this variable from the worker.
pub fn is_withheld(variable: &str) -> bool {
    const SECRETS: [&str; 6] = ["PROXY", "TOKEN", "ADMIN_TOKEN", "STORE", "DATABASE", "TLS_KEY"];
    /// A worker that was started by a task has that task's.
    const OF_A_TASK: [&str; 19] = [
        "FILES",
        "TASK_ID",
        "TASK_NAME",
        "TASK_KEY",
        "TASK_QUEUE",
        "ATTEMPT",
        "LAST_TRY",
        "WORKER_NAME",
        "JOB_ID",
        "PARENT_ID",
        "ITEM",
        "META",
        "SCHEDULE",
        "SCHEDULED_AT",
        "SCHEDULED_DATE",
        "INPUT",
        "OUTPUT",
        "CONTEXT",
        "STEP",
    ];
    /// They would be read as settings by a `leasehold` that a command runs.
    const OF_THE_WORKER: [&str; 20] = [
        "SECRETS",
        "SECRETS_TENANT",
        "ENFORCE_MEMORY",
        "EXIT_WHEN_IDLE",
        "LIFETIME",
        "CACHE_SIZE",
        "NAME",
        "DIR",
        "SLOTS",
        "QUEUE",
        "DRAIN_TIMEOUT",
        "HAND_BACK_AT_SAVE",
        "HANDLER",
        "HOST",
        "PROCESSES",
        "NO_COMMANDS",
        "ALLOW_ENV",
        "LABEL",
        "RESOURCE",
        "DEVICE",
    ];
    variable == leasehold_model::TraceParent::VARIABLE
        || variable.strip_prefix("LEASEHOLD_").is_some_and(|name| {
            SECRETS.iter().any(|secret| name.starts_with(secret))
                || name.starts_with("DEVICE_")
                || OF_A_TASK.contains(&name)
                || OF_THE_WORKER.contains(&name)
        })
}

/// A program with its arguments, and the script that it is to be given as a file.
type Command = (Vec<String>, Option<String>);

fn command_for(script: String, shell: Option<&str>) -> Command {
    let Some(interpreter) = interpreter(&script, shell) else {
        return match script.len() {
            // `--` lets a script begin with a dash.
            ..=MOST_STRING_BYTES => (vec![SH.into(), "-c".into(), "--".into(), script], None),
            _ => (vec![SH.into()], Some(script)),
        };
    };
    // To GitHub Actions, `{0}` stands for the script's file.
    let mut words: Vec<String> = interpreter.split_whitespace().map(String::from).collect();
    words.pop_if(|last| last == "{0}");
    let takes_text = |last: &String| {
        last == "-c"
            || (is_like_sh(interpreter)
                && last.starts_with('-')
                && !last.starts_with("--")
                && last.ends_with('c'))
    };
    if words.last().is_some_and(takes_text) {
        words.push(script);
        return (words, None);
    }
    (words, Some(script.trim_start().into()))
}

/// Gives a shell's script that names its item a variable of its own, as the environment has no room for it.
fn with_large_item(script: String, shell: Option<&str>, item: Option<&str>) -> Command {
    let interpreter = interpreter(&script, shell).unwrap_or(SH);
    match item.filter(|_| is_like_sh(interpreter) && script.contains("LEASEHOLD_ITEM")) {
        Some(item) => {
            let item = item.replace('\'', r"'\''");
            command_for(format!("unset LEASEHOLD_ITEM; LEASEHOLD_ITEM='{item}'; {script}"), Some(interpreter))
        }
        None => command_for(script, shell),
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
        memory,
        ..
    } = assignment;
    let mut item_text = item.as_ref().map(|item| item.parse::<String>().unwrap_or_else(|_| item.to_string()));
    let large_item = item_text.take_if(|text| text.len() > MOST_STRING_BYTES && !text.contains('\0'));
    if large_item.is_some() {
        // An empty one would make `rm -r data/$LEASEHOLD_ITEM` remove it all.
        item_text = Some("too-large-see-LEASEHOLD_INPUT".into());
        log.write(
            b"leasehold: this item is too large for a program's environment; read it from $LEASEHOLD_INPUT\n",
        );
    }
    let (mut args, script) = match (handler, run) {
        // A task has no say in what runs a handler.
        (Some(script), _) => with_large_item(script, None, large_item.as_deref()),
        (None, Some(Run::Shell(script))) => with_large_item(script, shell.as_deref(), large_item.as_deref()),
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
        own_program: None,
        workdir,
        input: Input { input, item, needs, states },
        fence: None,
        stop_grace,
        memory_limit: memory,
    })
}
