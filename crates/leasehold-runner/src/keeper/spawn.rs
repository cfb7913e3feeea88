//! The quick way to start a command.
//!
//! For each child, the standard library copies and sorts the whole environment, and the C library asks after
//! the handler of every signal. This spares both, but cannot change the folder or search the `PATH`.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::spawn::{PosixSpawnAttr, PosixSpawnFileActions, PosixSpawnFlags, posix_spawn};
use nix::sys::signal::SigSet;
use rustix::process::Pid;

/// What all the commands of a reaper have in common.
pub struct Spawner {
    /// This process's variables: each name, and `NAME=value`.
    inherited: Vec<(OsString, CString)>,
    attributes: PosixSpawnAttr,
    null: File,
}

fn variable(name: &OsStr, value: &OsStr) -> io::Result<CString> {
    Ok(CString::new([name.as_bytes(), b"=", value.as_bytes()].concat())?)
}

impl Spawner {
    pub fn new() -> io::Result<Self> {
        let inherited =
            std::env::vars_os().map(|(name, value)| variable(&name, &value).map(|both| (name, both)));
        let mut attributes = PosixSpawnAttr::init()?;
        attributes
            .set_flags(PosixSpawnFlags::POSIX_SPAWN_SETPGROUP | PosixSpawnFlags::POSIX_SPAWN_SETSIGDEF)?;
        attributes.set_sigdefault(&SigSet::all())?;
        Ok(Self {
            inherited: inherited.collect::<io::Result<_>>()?,
            attributes,
            null: File::open("/dev/null")?,
        })
    }

    /// Starts the leader of a new process group, in this process's folder. `args` begins with its name.
    pub fn spawn<'a>(
        &self,
        program: &Path,
        args: impl Iterator<Item = &'a OsStr>,
        env: &BTreeMap<&OsStr, &OsStr>,
        [stdout, stderr]: &[OwnedFd; 2],
    ) -> io::Result<Pid> {
        let args = args.map(|arg| CString::new(arg.as_encoded_bytes())).collect::<Result<Vec<_>, _>>()?;
        let own = env.iter().map(|(name, value)| variable(name, value)).collect::<io::Result<Vec<_>>>()?;
        let inherited = self.inherited.iter().filter(|(name, _)| !env.contains_key(name.as_os_str()));
        let env: Vec<&CStr> = inherited.map(|(_, both)| both).chain(&own).map(CString::as_c_str).collect();
        let mut actions = PosixSpawnFileActions::init()?;
        for (to, from) in (0..).zip([self.null.as_raw_fd(), stdout.as_raw_fd(), stderr.as_raw_fd()]) {
            actions.add_dup2(from, to)?;
        }
        let child = posix_spawn(program, &actions, &self.attributes, &args, &env)?;
        Ok(Pid::from_raw(child.as_raw()).expect("a child's id is positive"))
    }
}
