//! Runs the commands of a Leasehold worker, and sees to it that none outlives its attempt.
//!
//! This crate is a part of Leasehold and has no stable API of its own.
//!
//! ```text
//! worker                     Runner: reads the output of commands, and tells reapers what to do
//!   `- keeper                keep(): cleans up after a reaper, or the worker, has died
//!        |- reaper           reap(): runs one attempt at a time, and adopts its orphans
//!        |    `- command ...
//!        `- reaper
//!             `- host        runs many attempts of handlers in another language
//! ```
//!
//! The first three are one program, which must answer `keeper DIR` with [`keep`] and `reaper DIR` with [`reap`].
//! Each holds a socket to the worker, and learns of the worker's death when that closes. A command costs
//! one message to a reaper and one back; the keeper takes no part in it. Its verbs go straight to the
//! worker, as [`context`] describes.

mod channel;
pub mod context;
mod descriptor;
mod keeper;
mod mark;
mod own_program;
mod processes;
mod protocol;
mod worker;

use std::io;
use std::path::Path;
use std::process::Command;

pub use descriptor::Descriptor;
pub use keeper::{keep, reap};
pub use protocol::Identity;
#[cfg(feature = "fuzzing")]
pub use worker::fuzz_frames;
pub use worker::{
    AllowedVariable, Confinement, Error, Heritage, HostCommand, Hosts, Offer, Runner, Standstill,
};

/// The subcommand that must call [`keep`].
pub const KEEPER: &str = "keeper";
/// The subcommand that must call [`reap`].
pub const REAPER: &str = "reaper";

/// Starts this very program again, even if its file has been replaced.
fn this_program(subcommand: &str, dir: &Path) -> io::Result<Command> {
    use std::os::unix::process::CommandExt;

    let path = if processes::LISTED { "/proc/self/exe".into() } else { std::env::current_exe()? };
    let mut command = Command::new(path);
    command.arg0("leasehold").arg(subcommand).arg(dir).stdout(std::process::Stdio::null());
    Ok(command)
}
