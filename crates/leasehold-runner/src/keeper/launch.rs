//! Starts a command, or finds out why it cannot start.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use leasehold_client::{Failure, code};
use rustix::fs::Access;
use rustix::io::Errno;

use super::scratch::Files;
use crate::protocol::{Invocation, Verdict};

pub fn launch(
    invocation: &Invocation,
    files: &Files,
    [stdout, stderr]: [OwnedFd; 2],
) -> Result<Child, Verdict> {
    // With no `pre_exec` hook, the standard library uses `posix_spawn`, which copies no page tables.
    let mut command = Command::new(&invocation.program);
    command.args(&invocation.args).process_group(0).stdin(Stdio::null()).stdout(stdout).stderr(stderr);
    command.envs(&invocation.env).env("LEASEHOLD_INPUT", &files.input).env("LEASEHOLD_OUTPUT", &files.output);
    if let Some(workdir) = &invocation.workdir {
        // Only shells correct an inherited `PWD`.
        command.current_dir(workdir);
        if let Ok(absolute) = std::path::absolute(workdir) {
            command.env("PWD", absolute);
        }
    }
    command.spawn().map_err(|error| match Errno::from_io_error(&error) {
        Some(Errno::AGAIN | Errno::NOMEM | Errno::MFILE | Errno::NFILE) => {
            Verdict::WorkerUnfit(format!("the worker cannot start another process: {error}"))
        }
        _ => Verdict::NotStarted(Failure::new(code::SPAWN_FAILED, explain(invocation, &error))),
    })
}

/// The system gives one error for a missing program, a missing interpreter and a missing folder.
fn explain(invocation: &Invocation, error: &io::Error) -> String {
    let Invocation { program, workdir, env, .. } = invocation;
    if let Some(problem) = workdir.as_deref().and_then(workdir_problem) {
        return problem;
    }
    let path = Path::new(workdir.as_deref().unwrap_or(".")).join(program);
    let cause = match Errno::from_io_error(error) {
        Some(Errno::NOENT) if !program.contains('/') && program.contains(' ') => {
            "there is no such program in the worker's PATH; give each argument separately, or the whole \
             command as one string for the shell"
                .into()
        }
        Some(Errno::NOENT) if !program.contains('/') => {
            "there is no such program in the worker's PATH".into()
        }
        Some(Errno::NOENT) if path.exists() => {
            "its interpreter does not exist; check its #! line, also for a Windows line ending".into()
        }
        Some(Errno::NOENT) => "there is no such file on the worker".into(),
        Some(Errno::ACCESS) if path.is_dir() => "it is a folder".into(),
        Some(Errno::ACCESS) => "permission denied; make it executable with `chmod +x`".into(),
        Some(Errno::NOEXEC) => "it is not a program for this machine; a script needs a #! line".into(),
        Some(Errno::TOOBIG) => {
            let longest = env.iter().max_by_key(|(_, value)| value.len());
            let (name, bytes) = longest.map_or(("", 0), |(name, value)| (name, value.len()));
            format!(
                "its arguments and variables are longer than the system allows (the longest variable is \
                 {name}, at {bytes} bytes); pass large values as the task's input"
            )
        }
        None if error.kind() == io::ErrorKind::InvalidInput => {
            let variable = env.iter().find(|(_, value)| value.contains('\0'));
            format!("{} holds a NUL character", variable.map_or("an argument", |(name, _)| name))
        }
        _ => error.to_string(),
    };
    format!("cannot run {program:?}: {cause}")
}

fn workdir_problem(workdir: &str) -> Option<String> {
    let problem = match std::fs::metadata(workdir) {
        Ok(found) if !found.is_dir() => "is not a folder".into(),
        Ok(_) => format!("cannot be entered: {}", rustix::fs::access(workdir, Access::EXEC_OK).err()?),
        Err(error) if error.kind() == io::ErrorKind::NotFound => "does not exist on the worker".into(),
        Err(error) => format!("cannot be entered: {error}"),
    };
    Some(format!("the workdir {workdir:?} {problem}"))
}
