//! The `leasehold` command: arguments and terminal output.

mod advice;
mod command_worker;
mod commands;
mod connection;
mod embedded;
mod exit;
mod filters;
mod id;
mod items;
mod job_options;
mod job_tasks;
mod log_output;
mod logging;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod name_services;
mod pages;
mod selection;
mod sending;
mod settings;
mod sight;
mod signals;
mod sweep;
mod task_options;
mod terminal;
mod traces;
mod transfer;
mod upgrade;
mod work;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use crate::commands::Command;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A task scheduler for long, expensive work that survives restarts and dead workers.
#[derive(Parser)]
#[command(name = "leasehold", version, max_term_width = 110)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

fn main() -> ExitCode {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    if cfg!(target_feature = "crt-static") {
        name_services::use_only_those_built_in();
    }
    if let Some(exit) = commands::ctx::run_if_named() {
        return exit.unwrap_or_else(exit::Failure::report);
    }
    settings::tidy_variables(Arguments::command);
    Arguments::parse().command.run().unwrap_or_else(exit::Failure::report)
}
