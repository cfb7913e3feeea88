//! Puts `leasehold` on the `PATH` of commands, and no other program.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

const NAME: &str = "leasehold";
/// In the worker's folder. It holds nothing but a link.
const FOLDER: &str = "own-program";
/// Where shells look when there is no `PATH`.
const USUAL_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// A folder that holds this program.
#[derive(Clone, Serialize, Deserialize)]
pub enum OwnProgram {
    /// It holds nothing else, and so goes first: another `leasehold` might be too old to have the verbs.
    Alone(String),
    /// It is where the program is installed, and so goes last.
    AmongOthers(String),
}

impl OwnProgram {
    /// Makes a link in the worker's folder, unless that can hold none or cannot be named in a `PATH`.
    pub fn provide(dir: &Path) -> Option<Self> {
        let for_path = |folder: &Path| folder.to_str().filter(|text| !text.contains(':')).map(String::from);
        let folder = dir.join(FOLDER);
        let link = || {
            Self::withdraw(dir);
            fs::create_dir_all(&folder)?;
            std::os::unix::fs::symlink(running_file()?, folder.join(NAME))
        };
        match for_path(&folder).filter(|_| link().is_ok()) {
            Some(folder) => Some(Self::Alone(folder)),
            None => for_path(std::env::current_exe().ok()?.parent()?).map(Self::AmongOthers),
        }
    }

    /// Removes the link, which means nothing once the worker has ended.
    pub fn withdraw(dir: &Path) {
        let folder = dir.join(FOLDER);
        let _ = fs::remove_file(folder.join(NAME));
        let _ = fs::remove_dir(folder);
    }

    /// Where a program of this name is, if it is this one and comes before all others.
    pub fn locate(&self, program: &str) -> Option<PathBuf> {
        match self {
            Self::Alone(folder) if program == NAME => Some(Path::new(folder).join(NAME)),
            _ => None,
        }
    }

    pub fn added_to(&self, path: Option<&OsStr>) -> OsString {
        let path = path.unwrap_or(USUAL_PATH.as_ref());
        match self {
            Self::Alone(folder) => [folder.as_ref(), path],
            Self::AmongOthers(folder) => [path, folder.as_ref()],
        }
        .join(OsStr::new(":"))
    }
}

/// On Linux this path leads to the worker's own build, even after an upgrade has replaced or removed its file.
fn running_file() -> io::Result<PathBuf> {
    // Other processes may not follow that link of a program that was given privileges.
    #[cfg(target_os = "linux")]
    if rustix::process::dumpable_behavior() == Ok(rustix::process::DumpableBehavior::Dumpable) {
        return Ok(Path::new("/proc").join(fs::read_link("/proc/self")?).join("exe"));
    }
    std::env::current_exe()
}
