//! The file that a worker was started from, which is where it looks for its next build.

use std::convert::Infallible;
use std::ffi::{CString, OsString};
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use tokio::process::Command;

use super::{ABLE, VERSION};

/// How long a build has to say that it can take over.
const PATIENCE: Duration = Duration::from_secs(30);
const TAKE_OVER: &str = "--take-over=";

/// Tells one content of a file from another.
#[derive(PartialEq, Eq)]
pub struct Edition([i64; 5]);

pub struct Program {
    pub path: PathBuf,
    /// The worker's own, the first included.
    arguments: Vec<OsString>,
}

impl Program {
    /// Links are not followed, so that a deploy may point one at another build.
    pub fn find() -> io::Result<Self> {
        let is_own = |argument: &OsString| !argument.as_encoded_bytes().starts_with(TAKE_OVER.as_bytes());
        let (arguments, real) =
            (Vec::from_iter(std::env::args_os().filter(is_own)), std::env::current_exe()?);
        let name = arguments.first().map_or(&*real, Path::new);
        let folders = std::env::var_os("PATH").filter(|_| name.components().count() == 1);
        let on_path = folders.iter().flat_map(std::env::split_paths).map(|folder| folder.join(name));
        let mut candidates = on_path.chain([name.to_owned()]);
        let path = candidates.find(|path| path.canonicalize().is_ok_and(|found| found == real));
        Ok(Self { path: std::path::absolute(path.unwrap_or(real))?, arguments })
    }

    /// The same, for a build that has been told its path by the last.
    pub fn at(path: PathBuf) -> io::Result<Self> {
        Ok(Self { path, ..Self::find()? })
    }

    pub fn edition(&self) -> io::Result<Edition> {
        let it = self.path.metadata()?;
        Ok(Edition([it.dev() as i64, it.ino() as i64, it.size() as i64, it.mtime(), it.mtime_nsec()]))
    }

    /// Has the build at the path check the worker's arguments and the version of its state, and gives which build that was.
    pub async fn ask(&self) -> Result<Edition, String> {
        let edition = self.edition().map_err(|error| format!("cannot be read: {error}"))?;
        let mut command = Command::new(&self.path);
        command.args(self.arguments.iter().skip(1)).arg(format!("--can-take-over={VERSION}"));
        let answer =
            tokio::time::timeout(PATIENCE, command.stdin(Stdio::null()).kill_on_drop(true).output()).await;
        let answer = answer.map_err(|_| format!("has not answered in {PATIENCE:?}"))?;
        let answer = answer.map_err(|error| format!("cannot be run: {error}"))?;
        if answer.status.success() && answer.stdout.trim_ascii() == ABLE.as_bytes() {
            return Ok(edition);
        }
        let complaint = String::from_utf8_lossy(&answer.stderr);
        Err(match complaint.lines().find(|line| line.contains("error")).or(complaint.lines().next()) {
            Some(line) if line.contains("--can-take-over") => {
                "is of a release that cannot take over: restart the worker".into()
            }
            Some(line) => format!("cannot take over: {}", line.escape_debug()),
            None => format!("does not say that it can take over ({})", answer.status),
        })
    }

    /// Becomes the build at the path, which reads its state from this descriptor.
    pub fn execute(&self, state: i32) -> io::Result<Infallible> {
        let text = |word: OsString| CString::new(word.into_vec());
        let arguments = self.arguments.iter().cloned().chain([format!("{TAKE_OVER}{state}").into()]);
        let arguments = arguments.map(text).collect::<Result<Vec<_>, _>>()?;
        Ok(nix::unistd::execv(&text(self.path.clone().into())?, &arguments)?)
    }
}
