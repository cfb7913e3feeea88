//! `leasehold ctx step`.
//!
//! The command's stdout is held back until it is saved. So whatever reads it acts on nothing that a later attempt
//! could see otherwise.

use std::ffi::{OsStr, OsString};
use std::io::{self, Read};
use std::os::unix::process::ExitStatusExt;
use std::process::{ChildStdout, Command, ExitCode, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use leasehold_client::Json;
use leasehold_model::limits::VALUE_BYTES;
use leasehold_runner::context::{Caller, Reply, STEP_VARIABLE, Verb};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::forwarding::Forwarding;
use super::{unexpected, value, write};
use crate::exit::{Exit, Failure};
use crate::terminal::note;

const SIGN_INTERVAL: Duration = Duration::from_millis(100);
/// How soon a failed command is noticed, if something that it has left keeps its stdout open.
const LOOK_INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 250_000_000 };
const READ_BYTES: usize = 64 << 10;
/// What shells give for a command that they cannot run, and for one that they cannot find.
const CANNOT_RUN: u8 = 126;
const NOT_FOUND: u8 = 127;

#[derive(clap::Args)]
pub struct Arguments {
    /// What to save the output under
    name: String,
    /// Save only that the command succeeded, and let it write straight to stdout
    #[arg(long)]
    no_output: bool,
    /// A command and its arguments, run as they are
    #[arg(last = true, required = true, value_name = "CMD")]
    command: Vec<OsString>,
}

pub fn run(arguments: Arguments, mut worker: Caller) -> Exit {
    let inner = std::env::var_os(STEP_VARIABLE).is_some();
    match worker.call(Verb::Step { name: arguments.name.clone(), inner })? {
        Reply::Value(saved) => return write(&value::decode(&saved)).map(|()| ExitCode::SUCCESS),
        Reply::Run => {}
        _ => return Err(unexpected()),
    }
    let (step, mut output) = (worker.last_id(), Output::default());
    let forwarding = Forwarding::begin();
    let (verb, exit) = match attempt(&arguments, &forwarding, &mut output, &mut worker) {
        Ok(value) => (Verb::Finish { step, value }, Ok(ExitCode::SUCCESS)),
        Err(exit) => (Verb::Abandon { step }, exit),
    };
    worker.call(verb)?;
    drop(forwarding);
    write(&output.held)?;
    exit
}

/// Runs the command, and gives what to save, or else how to exit.
fn attempt(
    arguments: &Arguments,
    forwarding: &Forwarding,
    output: &mut Output,
    worker: &mut Caller,
) -> Result<Json, Exit> {
    let Arguments { name, no_output, command: words } = arguments;
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).env(STEP_VARIABLE, name);
    command.stdout(if *no_output { Stdio::inherit() } else { Stdio::piped() });
    let mut child = forwarding.spawn(command).map_err(|error| Ok(not_started(name, &words[0], &error)))?;
    let failed =
        |error| Err(Failure::Context(format!("cannot follow the command of the step {name:?}: {error}")));
    if let Some(pipe) = child.stdout.take() {
        let is_in_vain = || {
            let status = forwarding.try_wait(&mut child)?;
            Ok(status.is_some_and(|status| !status.success() || forwarding.interruption().is_some()))
        };
        // The worker cannot see what is held back, and would take the step for silent.
        let mut told_at = Instant::now();
        let on_output = || {
            if told_at.elapsed() >= SIGN_INTERVAL {
                told_at = Instant::now();
                let _ = worker.call(Verb::Task);
            }
        };
        output.collect(pipe, is_in_vain, on_output).map_err(failed)?;
    }
    let status = forwarding.wait(&mut child).map_err(failed)?;
    if !status.success() {
        return Err(Ok(as_in_a_shell(status)));
    }
    // Many programs answer SIGTERM by tidying up and exiting with 0, with their work half done.
    if let Some(signal) = forwarding.interruption() {
        note(format_args!("The step {name:?} was interrupted, so it was not saved."));
        return Err(Ok(of_signal(signal)));
    }
    let value = value::encode(&output.held);
    if output.has_overflowed || value.as_str().len() > VALUE_BYTES {
        let what = format!("the output of the step {name:?}");
        return Err(Err(value::too_large(&what, ", or give --no-output")));
    }
    Ok(value)
}

/// A command's stdout. Once that is too much to save it is passed on as it comes, and the command is let finish.
#[derive(Default)]
struct Output {
    held: Vec<u8>,
    has_overflowed: bool,
}

impl Output {
    /// Reads to the end, as `$(...)` does, unless that has become pointless.
    fn collect(
        &mut self,
        mut pipe: ChildStdout,
        mut is_in_vain: impl FnMut() -> io::Result<bool>,
        mut on_output: impl FnMut(),
    ) -> io::Result<()> {
        let mut chunk = vec![0; READ_BYTES];
        while !is_in_vain()? {
            if matches!(poll(&mut [PollFd::new(&pipe, PollFlags::IN)], Some(&LOOK_INTERVAL)), Ok(1..)) {
                match pipe.read(&mut chunk)? {
                    0 => return Ok(()),
                    count => self.push(&chunk[..count]),
                }
                on_output();
            }
        }
        let left = rustix::io::ioctl_fionread(&pipe)?;
        pipe.take(left).read_to_end(&mut self.held).map(drop)
    }

    fn push(&mut self, bytes: &[u8]) {
        self.held.extend(bytes);
        self.has_overflowed |= self.held.len() > value::MOST_BYTES;
        if self.has_overflowed {
            // The step fails whether this can be written or not.
            let _ = write(&self.held);
            self.held.clear();
        }
    }
}

fn not_started(name: &str, program: &OsStr, error: &io::Error) -> ExitCode {
    let is_missing = error.kind() == io::ErrorKind::NotFound;
    let hint = if is_missing { "; a shell's function or pipeline needs `sh -c '...'`" } else { "" };
    Failure::failed(format!("the step {name:?} cannot run {program:?}: {error}{hint}")).report();
    ExitCode::from(if is_missing { NOT_FOUND } else { CANNOT_RUN })
}

fn as_in_a_shell(status: ExitStatus) -> ExitCode {
    status.signal().map_or_else(|| ExitCode::from(status.code().unwrap_or(1) as u8), of_signal)
}

fn of_signal(number: i32) -> ExitCode {
    ExitCode::from(128 + number as u8)
}
