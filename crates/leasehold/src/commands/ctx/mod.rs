//! `leasehold ctx`: the verbs by which a task's command keeps its progress.

mod children;
mod forwarding;
mod step;
mod value;

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use leasehold_client::parse_duration;
use leasehold_model::tree::path_text;
use leasehold_runner::context::{CallError, Caller, Reply, Verb};

use crate::exit::{Exit, Failure};
use crate::terminal::{print_json, still_open};

pub const ABOUT: &str = "In a task's command: save steps, wait without a slot, and have children";
const RULE: &str = "\
An attempt always starts from the top, and finds by name what earlier attempts saved.

Status: 1 for no value, no message in time or a child that did not succeed; 2 for bad usage; 125 for any other \
failure. `step` passes on its command's status.";

#[derive(Parser)]
#[command(about = ABOUT, after_help = RULE, max_term_width = 110)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print the output that is saved under a name; if there is none, run a command and save its stdout
    Step(step::Arguments),
    /// Save a value, in place of the one that has its name
    Save {
        /// What to save it under
        name: String,
        /// Any text; with - or, unless there are --files, nothing: all of stdin
        #[arg(allow_hyphen_values = true)]
        value: Option<OsString>,
        /// Save copies of these files, folders and globs too: a large checkpoint
        #[arg(long, value_name = "PATH", num_args = 1..)]
        files: Vec<String>,
    },
    /// Print a saved value, and put back the files that were saved with it; the status is 1 if there is none
    Load {
        /// What it was saved under
        name: String,
    },
    /// Wait without a slot, until this long after the first attempt came here
    Sleep {
        /// What to save the time to wake under
        name: String,
        /// Like 90s, 1h30m or 7d
        #[arg(value_parser = parse_duration)]
        duration: Duration,
    },
    /// Wait without a slot for a message, and print it; the status is 1 if the time is up
    Receive {
        /// What to save the message under
        name: String,
        /// The topic to wait for; may be repeated [default: NAME]
        #[arg(long)]
        topic: Vec<String>,
        /// Give up this long after the first attempt came here [default: never]
        #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
        timeout: Option<Duration>,
        /// Print an object with the message's `topic` and `value`
        #[arg(long)]
        json: bool,
    },
    /// Submit a child, once for its name, and print its id
    Spawn(Box<children::Spawn>),
    /// Wait without a slot for children, and print their outputs as a JSON list; the status is 1 unless all succeed
    Join(children::Join),
    /// Say how far the attempt has come
    Progress {
        /// From 0 to 1, like 0.25 or 3/12
        #[arg(value_parser = fraction, allow_negative_numbers = true)]
        fraction: f64,
        /// A line for people
        #[arg(allow_hyphen_values = true)]
        text: Option<OsString>,
    },
    /// Add an event for the task's end user
    Emit {
        /// JSON, or else text; with - or nothing, all of stdin
        #[arg(allow_hyphen_values = true)]
        value: Option<OsString>,
        /// Emit exactly this string, even if it looks like JSON
        #[arg(long, allow_hyphen_values = true, conflicts_with = "value")]
        text: Option<String>,
    },
    /// Wait until a server has all that this attempt has saved and emitted
    Sync,
    /// End the attempt, and have the task tried again later with no retry spent
    RetryAfter {
        /// Like 30s or 5m; a bare number is seconds
        #[arg(value_parser = parse_duration)]
        duration: Duration,
        /// Why, for `show` and `why`
        #[arg(allow_hyphen_values = true)]
        message: Option<OsString>,
    },
    /// Print this task's id, name, key, queue, schedule, parent and meta as JSON
    Task,
}

/// A script calls `ctx` for every step, so it skips the other commands' parsers. It also has no settings to tidy,
/// and a step's command must get the variables as they were.
pub fn run_if_named() -> Option<Exit> {
    let mut words = std::env::args_os().skip(1);
    words.next().filter(|word| word == "ctx")?;
    Some(run(Arguments::parse_from(std::iter::once("leasehold ctx".into()).chain(words))))
}

pub fn run(Arguments { action }: Arguments) -> Exit {
    let mut worker = Caller::connect()?;
    let text = |text: Option<OsString>| text.unwrap_or_default().to_string_lossy().into_owned();
    let millis = |duration: Duration| duration.as_millis() as u64;
    let as_json = matches!(action, Action::Receive { json: true, .. });
    let is_receive = matches!(action, Action::Receive { .. });
    let verb = match action {
        Action::Step(arguments) => return step::run(arguments, worker),
        Action::Spawn(arguments) => return children::spawn(*arguments, worker),
        Action::Join(arguments) => return children::join(arguments, worker),
        Action::Save { name, value, files } if files.is_empty() => {
            Verb::Save { name, value: value::encode(&value::read(value)?) }
        }
        Action::Save { name, value, files } => {
            let bytes = value.map_or(Ok(Vec::new()), |value| value::read(Some(value)))?;
            Verb::SaveFiles { name, value: value::encode(&bytes), files, here: here() }
        }
        Action::Load { name } => Verb::LoadFiles { name, here: here() },
        Action::Sleep { name, duration } => Verb::Sleep { name, duration_ms: millis(duration) },
        Action::Receive { name, topic, timeout, .. } => {
            Verb::Receive { name, topics: topic, timeout_ms: timeout.map(millis) }
        }
        Action::Progress { fraction, text: line } => Verb::Progress { fraction, text: text(line) },
        Action::Emit { text: Some(text), .. } => {
            Verb::Emit { value: leasehold_client::Json::from_value(&text).map_err(Failure::usage)? }
        }
        Action::Emit { value, text: None } => Verb::Emit { value: value::event(value::read(value)?)? },
        Action::Sync => Verb::Sync,
        Action::RetryAfter { duration, message } => {
            Verb::RetryAfter { duration_ms: millis(duration), message: text(message) }
        }
        Action::Task => Verb::Task,
    };
    match worker.call(verb)? {
        Reply::Done => {}
        Reply::Nothing if is_receive => {
            let message = "the receive has timed out, and later attempts will find the same. To have it wait \
                           again, use `leasehold retry` with --forget and its name";
            eprintln!("{message}");
            return Ok(ExitCode::FAILURE);
        }
        Reply::Nothing => return Ok(ExitCode::FAILURE),
        Reply::Value(value) => write(&value::decode(&value))?,
        Reply::Message(message) if as_json => print_json(&message).map_err(in_context)?,
        Reply::Message(message) => write(&value::plain(&message.value))?,
        Reply::Task(task) => print_json(&task).map_err(in_context)?,
        _ => return Err(unexpected()),
    }
    Ok(ExitCode::SUCCESS)
}

/// The working folder, as a call has it. One that has been removed holds nothing that could be meant.
fn here() -> String {
    path_text(
        std::env::current_dir().unwrap_or_else(|_| "/nonexistent".into()).as_os_str().as_encoded_bytes(),
    )
}

/// A shell cannot divide, so this does.
fn fraction(text: &str) -> Result<f64, &'static str> {
    let number = |text: &str| text.trim().parse::<f64>().ok();
    let fraction = match text.split_once('/') {
        Some((done, all)) => number(done).zip(number(all)).map(|(done, all)| done / all),
        None => number(text),
    };
    fraction.filter(|fraction| (0.0..=1.0).contains(fraction)).ok_or("it is from 0 to 1, like 0.25 or 3/12")
}

fn write(bytes: &[u8]) -> Result<(), Failure> {
    let mut stdout = io::stdout();
    still_open(stdout.write_all(bytes).and_then(|()| stdout.flush())).map(drop).map_err(in_context)
}

/// Keeps a failure from passing for an answer, whose status is 1 too.
fn in_context(failure: Failure) -> Failure {
    match failure {
        Failure::Failed(message) => Failure::Context(message),
        other => other,
    }
}

fn unexpected() -> Failure {
    Failure::Context(
        "the worker's answer does not fit the call: use the `leasehold` that it puts on PATH".into(),
    )
}

impl From<CallError> for Failure {
    fn from(error: CallError) -> Self {
        match error {
            CallError::NoAttempt => Self::usage(error),
            _ => Self::Context(error.to_string()),
        }
    }
}
