//! Starts a command, or finds out why it cannot start.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use leasehold_client::{Failure, code};
use rustix::fs::Access;
use rustix::io::Errno;
use rustix::process::Pid;

use super::scratch::Files;
use super::spawn::Spawner;
use crate::protocol::{Invocation, Verdict};

pub fn launch(
    spawner: &Spawner,
    invocation: &Invocation,
    files: &Files,
    streams: [OwnedFd; 2],
) -> Result<Pid, Verdict> {
    let Invocation { program, args, env, workdir, own_program, .. } = invocation;
    let given_path = env.get("PATH").map(Into::into).or_else(|| std::env::var_os("PATH"));
    let whole_path = own_program.as_ref().map(|own| own.added_to(given_path.as_deref()));
    let mut env: BTreeMap<&OsStr, &OsStr> =
        env.iter().map(|(name, value)| (name.as_ref(), value.as_ref())).collect();
    env.insert("LEASEHOLD_INPUT".as_ref(), files.input.as_ref());
    env.insert("LEASEHOLD_OUTPUT".as_ref(), files.output.as_ref());
    env.extend(whole_path.as_deref().map(|path| (OsStr::new("PATH"), path)));
    // Only shells correct an inherited `PWD`.
    let absolute = workdir.as_ref().and_then(|workdir| std::path::absolute(workdir).ok());
    env.extend(absolute.as_ref().map(|folder| (OsStr::new("PWD"), folder.as_os_str())));

    let args = args.iter().map(OsStr::new).chain(files.script.as_ref().map(|script| script.as_os_str()));
    let started = match (locate(invocation, given_path.as_deref()), workdir) {
        (Some(path), None) => {
            spawner.spawn(&path, std::iter::once(program.as_ref()).chain(args), &env, &streams)
        }
        (path, _) => {
            let [stdout, stderr] = streams;
            let mut command = Command::new(path.as_deref().unwrap_or(program.as_ref()));
            command.arg0(program).args(args).envs(env).process_group(0);
            command.stdin(Stdio::null()).stdout(stdout).stderr(stderr);
            workdir.as_ref().map(|workdir| command.current_dir(workdir));
            command.spawn().map(|child| Pid::from_child(&child))
        }
    };
    started.map_err(|error| match Errno::from_io_error(&error) {
        Some(Errno::AGAIN | Errno::NOMEM | Errno::MFILE | Errno::NFILE) => {
            Verdict::WorkerUnfit(format!("the worker cannot start another process: {error}"))
        }
        _ => Verdict::NotStarted(Failure::new(code::SPAWN_FAILED, explain(invocation, &error))),
    })
}

/// Finds a program in the command's `PATH`. The system would try to run it from each folder in turn, which
/// costs far more. Whatever is not plain is left to the system, and so is the error.
fn locate(Invocation { program, own_program, .. }: &Invocation, path: Option<&OsStr>) -> Option<PathBuf> {
    if program.contains('/') {
        return Some(program.into());
    }
    if let Some(own) = own_program.as_ref().and_then(|own| own.locate(program)) {
        return Some(own);
    }
    let folders = std::env::split_paths(path?).take_while(|folder| folder.is_absolute());
    folders
        .map(|folder| folder.join(program))
        .find(|path| rustix::fs::access(path, Access::EXEC_OK).is_ok() && path.is_file())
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
        Some(Errno::NOENT)
            if env.iter().any(|(name, _)| name == "LEASEHOLD_FILES") && !program.starts_with('/') =>
        {
            "there is no such file in the task's fresh folder; name it in `files`".into()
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
    let role = if invocation.script.is_some() { ", which the script's #! line or `shell` names" } else { "" };
    format!("cannot run {program:?}{role}: {cause}")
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
