//! What the commands print. Results go to stdout and all else to stderr.
//!
//! Nothing here panics on a closed pipe, as `println!` does.

mod screen;
mod table;
pub mod text;

pub use screen::Screen;
pub use table::Table;

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use serde::Serialize;

use crate::exit::Failure;

/// The choice between text for people and JSON for programs.
#[derive(clap::Args, Clone, Copy)]
pub struct Format {
    /// Print the result as the HTTP API returns it
    #[arg(long, global = true, help_heading = "Output")]
    pub json: bool,
}

impl Format {
    /// Prints `value` as JSON, or else the lines that `text` makes.
    pub fn print<T: Display>(self, value: &impl Serialize, text: impl FnOnce() -> T) -> Result<(), Failure> {
        if self.json { print_json(value) } else { print(text()) }
    }
}

/// Prints lines of a result, if there are any. A reader that has left, as `head` does, is no error.
pub fn print(lines: impl Display) -> Result<(), Failure> {
    let mut lines = lines.to_string();
    if !lines.is_empty() && !lines.ends_with('\n') {
        lines.push('\n');
    }
    still_open(io::stdout().write_all(lines.as_bytes())).map(drop)
}

/// Prints one value: indented for a terminal, and otherwise on one line.
pub fn print_json(value: &impl Serialize) -> Result<(), Failure> {
    let encode =
        if io::stdout().is_terminal() { serde_json::to_string_pretty } else { serde_json::to_string };
    print(encode(value).map_err(Failure::failed)?)
}

/// Whether the reader is still there after a write.
pub fn still_open(written: io::Result<()>) -> Result<bool, Failure> {
    match written {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        Err(error) => Err(Failure::failed(format!("cannot write the output: {error}"))),
    }
}

/// Tells the user something that is no part of the result.
pub fn note(message: impl Display) {
    if crate::logging::is_json() {
        return tracing::info!("{message}");
    }
    let _ = io::stderr().write_all(format!("{message}\n").as_bytes());
}

/// Points out something that is allowed, but is probably not what the user wants.
pub fn warn(warning: impl Display) {
    let warning = text::safe(&warning.to_string());
    if crate::logging::is_json() {
        return tracing::warn!("{warning}");
    }
    note(format_args!("{} {warning}", console::style("warning:").for_stderr().yellow().bold()));
}
