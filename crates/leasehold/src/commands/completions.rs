//! `leasehold completions`.

use std::process::ExitCode;

use clap::CommandFactory;

use crate::exit::Exit;
use crate::terminal::print;

#[derive(clap::Args)]
pub struct Arguments {
    /// The shell to print a script for
    shell: clap_complete::Shell,
}

pub fn run(Arguments { shell }: Arguments) -> Exit {
    // The generator would offer the hidden commands too.
    let all = crate::Arguments::command();
    let shown = all.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    let mut command = clap::Command::new("leasehold").version(env!("CARGO_PKG_VERSION")).subcommands(shown);
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "leasehold", &mut script);
    print(String::from_utf8_lossy(&script))?;
    Ok(ExitCode::SUCCESS)
}
