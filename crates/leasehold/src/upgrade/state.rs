//! What one build of a worker leaves for the next, in a file that has no name.

use std::fs::File;
use std::io::{self, BufWriter, Read, Seek};
use std::path::PathBuf;
use std::time::Duration;

use leasehold_client::WorkerId;
use leasehold_client::internal::{Folder, Handover, as_any_path};
use leasehold_runner::{Descriptor, Heritage};
use serde::{Deserialize, Serialize};

/// Later releases read it, so a field that is added needs a default, and any other change a new [`VERSION`](super::VERSION).
#[derive(Serialize, Deserialize)]
pub struct State<H = Handover> {
    #[serde(with = "as_any_path")]
    pub program: PathBuf,
    pub home: Home,
    /// When its `--lifetime` ends, as a reading of `boot_time`.
    pub ends_at: Option<Duration>,
    pub runner: Heritage,
    pub worker: H,
}

/// The worker's folder, with its lock.
#[derive(Serialize, Deserialize)]
pub struct Home {
    #[serde(with = "as_any_path")]
    path: PathBuf,
    lock: Descriptor,
    id: WorkerId,
    incarnation: u64,
}

impl Home {
    pub fn of(folder: &Folder) -> io::Result<Self> {
        let lock = Descriptor::of(folder.lock())?;
        Ok(Self { path: folder.path().into(), lock, id: folder.id(), incarnation: folder.incarnation() })
    }

    pub fn copy(&self) -> io::Result<Self> {
        Ok(Self { path: self.path.clone(), lock: Descriptor::of(&self.lock.0)?, ..*self })
    }

    pub fn into_folder(self) -> Folder {
        Folder::take_over(self.path, self.lock.0.into(), self.id, self.incarnation)
    }
}

/// It holds tokens and secrets, and so stays in memory where it can.
#[cfg(target_os = "linux")]
fn nameless_file() -> io::Result<File> {
    Ok(rustix::fs::memfd_create("leasehold-upgrade", rustix::fs::MemfdFlags::CLOEXEC)?.into())
}

#[cfg(not(target_os = "linux"))]
fn nameless_file() -> io::Result<File> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "an upgrade in place needs Linux"))
}

impl State<&Handover> {
    /// From here on, its descriptors stay open through an `exec`.
    pub fn write(&self) -> io::Result<Descriptor> {
        let mut writer = BufWriter::new(nameless_file()?);
        serde_json::to_writer(&mut writer, self)?;
        let mut file = writer.into_inner()?;
        file.rewind()?;
        Ok(Descriptor(file.into()))
    }
}

impl State {
    pub fn read(descriptor: i32) -> io::Result<Self> {
        let mut bytes = Vec::new();
        File::from(Descriptor::take_over(descriptor)?.0).read_to_end(&mut bytes)?;
        Ok(serde_json::from_slice(&bytes)?)
    }
}
